"""Small binaries of every format, built from the sources here, for tests and the fuzzer."""

import lzma
import shlex
import struct
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

import lz4.block
import zstandard

SOURCES = {
    "a.c": """
#ifdef _WIN32
#define API __declspec(dllexport)
#else
#define API __attribute__((visibility("default")))
#endif
int outside(const void *);
const char d[4000] = {1};
const char unused[704] = {2};
char written[304] = {3};
char zeroed[5008];
int tentative[28] __attribute__((common));
static volatile int first = 1, second = 2;
static const short steps[48] = {1, 2, 3, 5, 8};
const void *volatile pointers[2] = {d + 16, written};
API const char published[208] = {4};
__attribute__((noinline)) static int local(int i) { return outside(steps + i) + first; }
API int reads_d(int i) { return d[i] + zeroed[i] + tentative[i] + local(i); }
API void sets_second(void) { second = 7; }
API int greets(void) { return outside("a literal that greets") + outside(pointers[0]); }
""",
    "b.cpp": """
extern "C" int outside(const void *);
struct Guard { ~Guard() { outside(this); } };
struct Shape { virtual int sides() { return outside(this); } };
__attribute__((noinline)) inline int shared(int i) { return outside(&i) * 3; }
Shape shape;
int started = outside(&shape);
extern "C" int guarded(int i) { Guard guard; return shared(i) + outside(&started); }
""",
    "debian-binary": "2.0\n",
    "outside.c": """
int outside(const void *pointer) { return pointer != 0; }
int main(void) { return 0; }
""",
    "classes.m": """
__attribute__((objc_root_class)) @interface Shape { Class isa; int count; } @end
@implementation Shape
- (int)sides { return count; }
- (int)scaledBy:(int)factor plus:(int)extra { return count * factor + extra; }
+ (int)most { return 12; }
@end
@interface Outside @end
@implementation Outside (Drawing)
- (int)draw:(int)times { return times * 7; }
@end
""",
    "board.ld": """
MEMORY {
  FLASH (rx) : ORIGIN = 0x8000000, LENGTH = 64K
  RAM (rw) : ORIGIN = 0x20000000, LENGTH = 20K
}
SECTIONS {
  .text : { *(.text*) *(.rodata*) } >FLASH
  .data : { *(.data*) *(.sdata*) } >RAM AT>FLASH
  .bss : { *(.bss*) *(.sbss*) *(COMMON) } >RAM
  .stack (NOLOAD) : { . += 1024; _estack = .; } >RAM
}
""",
    # Laid out as Go's linker does, which would give a sample of over a megabyte.
    "go.s": """
.text
text: nop; ret; .balign 16, 0xcc
second: nop; nop; ret; .balign 16, 0xcc
etext:
.section .gopclntab, "a"
table: .long 0xfffffff1; .byte 0, 0, 1, 8
.quad 2, 0, 0, names - table, steps - table, steps - table, steps - table, index - table
names: .asciz "main.first", "main.(*T).second"
steps: .byte 0, 2, 2, 0, 2, 1, 16, 2, 0; .balign 8
index: .long 0, one - index, second - text, two - index, etext - text
one: .long 0, 0, 0, 0, 1, 0, 0, 0, 0, 0, 0
two: .long second - text, 11, 0, 0, 4, 0, 0, 0, 0, 0, 0
.data
.balign 8
.quad table; .zero 152; .quad text
.section .note.GNU-stack
""",
    "host.def": "LIBRARY host.dll\nEXPORTS\noutside\n__CxxFrameHandler3\n__std_terminate\n",
}

_C = "-O1 -c a.c -o $out"
_CXX = "-O1 -fno-rtti -c b.cpp -o $out"
_SPLIT = "-ffunction-sections -fdata-sections"
_APPLE_LINK = "ld64.lld-19 -dylib -platform_version macos 13 13 -undefined dynamic_lookup -o $out"
_BOARD = "-O1 -g -nostdlib -T board.ld -Wl,-e,reads_d,-Map=$out.map a.c outside.c -o $out"
_HOSTED = {
    "arm": "thumbv7-linux-gnueabihf",
    "arm64": "aarch64-linux-gnu",
    "riscv": "riscv64-linux-gnu",
}
_MINGW = "x86_64-w64-mingw32"


def _msvc(name: str, triple: str, machine: str) -> dict[str, str]:
    clang = f"clang-19 --target={triple}-pc-windows-msvc -g -gcodeview"
    inputs = f"a-{name}.obj b-{name}.obj"
    return {
        f"a-{name}.obj": f"{clang} {_SPLIT} {_C}",
        f"b-{name}.obj": f"{clang} {_SPLIT} {_CXX}",
        f"host-{name}.lib": f"llvm-dlltool-19 -m {machine} -d host.def -l $out",
        f"{name}.lib": f"llvm-lib-19 /out:$out {inputs}",
        f"{name}.dll": (
            "lld-link-19 /dll /noentry /debug /opt:ref /export:guarded /safeseh:no /out:$out "
            f"/map:$out.map /lldmap:$out.lldmap {inputs} host-{name}.lib"
        ),
    }


def _apple(cpu: str) -> dict[str, str]:
    clang = f"clang-19 --target={cpu}-apple-macos13 -g"
    inputs = f"a-{cpu}.o b-{cpu}.o"
    link = f"{_APPLE_LINK} -arch {cpu} -map $out.map {inputs}"
    return {
        f"a-{cpu}.o": f"{clang} {_C}",
        f"b-{cpu}.o": f"{clang} {_CXX}",
        f"{cpu}.a": f"llvm-ar-19 --format=darwin rc $out {inputs}",
        f"{cpu}.dylib": f"{link} -fixup_chains",
        f"{cpu}-opcodes.dylib": f"{link} -no_fixup_chains",
    }


_ELF = "gcc -O1 -fPIC -shared a.c b.cpp outside.c -o $out"
_WASM_LINK = "wasm-ld-19 --no-entry --allow-undefined --export-dynamic -o $out a-wasm.o b-wasm.o"

# Each command makes $out. The words of it that name another sample are built first.
RECIPES = {
    "a-elf.o": f"gcc -g {_SPLIT} {_C}",
    "b-elf.o": f"gcc -g {_CXX}",
    "a-mips.o": f"clang-19 --target=mips-linux-gnu -g {_C}",
    "a-crel.o": f"clang-19 -Wa,--crel,--allow-experimental-crel {_C}",
    "elf.a": "ar rc $out a-elf.o b-elf.o",
    "elf.so": f"{_ELF} -g -Wl,-Map=$out.map",
    "dwarf4.so": f"{_ELF} -gdwarf-4 -Wl,--compress-debug-sections=zlib,-z,pack-relative-relocs",
    "lld.so": (
        "clang-19 -O1 -gdwarf-5 -fPIC -shared -fuse-ld=lld a.c b.cpp -o $out "
        "-Wl,-Map=$out.map,--emit-relocs,--pack-dyn-relocs=android"
    ),
    "mold.so": f"{_ELF} -gdwarf-4 -gsplit-dwarf -fuse-ld=mold -Wl,-Map=$out.map",
    "stripped.so": "objcopy --strip-all elf.so $out",
    "elf.debug": "objcopy --only-keep-debug elf.so $out",
    "thin.a": "ar rcTP $out $folder/a-elf.o $folder/b-elf.o",
    "package.zip": f"{shlex.quote(sys.executable)} -m zipfile -c $out stripped.so x64.dll",
    "a.out": "gcc -O1 -fno-pie -no-pie a.c b.cpp outside.c -lstdc++ -o $out",
    "go.elf": "gcc -nostdlib -static -s -Wl,-e,0x401000 go.s -o $out",
    "mini.elf": "objcopy --only-keep-debug -R .debug_* elf.so $out",
    "mini.so": "objcopy --add-section .gnu_debugdata=mini.xz stripped.so $out",
    "thumb.elf": f"arm-none-eabi-gcc -mcpu=cortex-m3 -mthumb {_BOARD}",
    "riscv.elf": f"clang-19 --target=riscv32 -march=rv32imac -fuse-ld=lld {_BOARD}",
    **{
        f"{name}.so": f"clang-19 --target={triple} -O1 -fPIC -shared -nostdlib -fuse-ld=lld -s "
        "a.c b.cpp -o $out"
        for name, triple in _HOSTED.items()
    },
    "b-arm.o": f"clang-19 --target={_HOSTED['arm']} {_CXX}",
    "classes.o": "clang-19 --target=arm64-apple-macos13 -O1 -w -c classes.m -o $out",
    "classes.dylib": f"{_APPLE_LINK} -arch arm64 -fixup_chains -x classes.o",
    "package.tar": "tar -b1 -cf $out stripped.so x64.dll",
    "package.tar.gz": "tar -b1 -czf $out stripped.so x64.dll",
    "data.tar.xz": "tar -cJf $out stripped.so",
    "control.tar.gz": "tar -czf $out host.def",
    "package.deb": "ar rc $out debian-binary control.tar.gz data.tar.xz",
    "package.conda": f"{shlex.quote(sys.executable)} -m zipfile -c $out pkg-a.tar.zst",
    "gpu.o": "objcopy --add-section .nv_fatbin=code.fatbin b-elf.o $out",
    **_msvc("x64", "x86_64", "i386:x86-64"),
    **_msvc("x86", "i686", "i386"),
    **_msvc("woa", "aarch64", "arm64"),
    "a-mingw.obj": f"{_MINGW}-gcc {_C}",
    "b-mingw.obj": f"{_MINGW}-g++ {_SPLIT} {_CXX}",
    "a-big.obj": f"{_MINGW}-gcc -Wa,-mbig-obj {_C}",
    "b-big.obj": f"{_MINGW}-g++ -Wa,-mbig-obj {_SPLIT} {_CXX}",
    "mingw.dll": f"{_MINGW}-gcc -g -O1 -fno-rtti -shared a.c b.cpp outside.c -lstdc++ -o $out",
    **_apple("arm64"),
    **_apple("x86_64"),
    "a-i386.o": f"clang-19 --target=i386-apple-macos10.12 {_C}",
    "fat.dylib": "llvm-lipo-19 -create arm64.dylib x86_64.dylib -output $out",
    "fat64.dylib": "llvm-lipo-19 -create -fat64 arm64.dylib x86_64.dylib -output $out",
    "fat.a": "llvm-lipo-19 -create arm64.a x86_64.a -output $out",
    "a-wasm.o": f"clang-19 --target=wasm32 -D__attribute__(x)= -fvisibility=default {_C}",
    "b-wasm.o": f"clang-19 --target=wasm32 -fvisibility=default {_CXX}",
    "wasm.a": "llvm-ar-19 rc $out a-wasm.o b-wasm.o",
    "module.wasm": _WASM_LINK,
    "stripped.wasm": f"{_WASM_LINK} --strip-all",
}


def _fatbin(folder: Path) -> bytes:
    """An entry of machine code with each kind of compression, and one of PTX."""
    cubin = build("a-elf.o", folder).read_bytes()
    ptx = b".version 8.0\n.visible .entry scale(.param .u64 p)\n{\nret;\n}\n"
    entries = b""
    for kind, flags, content, stored in (
        (2, 0, cubin, cubin),
        (2, 0x2000, cubin, lz4.block.compress(cubin, store_size=False)),
        (2, 0x8000, cubin, zstandard.compress(cubin)),
        (1, 0, ptx, ptx),
    ):
        sizes = (len(stored), len(stored))
        entries += (
            struct.pack("<H2xIQI8xI8xQ8xQ", kind, 64, *sizes, 90, flags, len(content)) + stored
        )
    return struct.pack("<IHHQ", 0xBA55ED50, 1, 16, len(entries)) + entries


_WRITTEN: dict[str, Callable[[Path], bytes]] = {
    "code.fatbin": _fatbin,
    # With room after it, so that a damaged copy can take its place.
    "mini.xz": lambda folder: lzma.compress(build("mini.elf", folder).read_bytes()) + bytes(512),
    "pkg-a.tar.zst": lambda folder: zstandard.compress(build("package.tar", folder).read_bytes()),
}


def build(name: str, folder: Path) -> Path:
    """The path of a sample in `folder`, where it is built unless it is already there."""
    path = folder / name
    if path.exists():
        return path
    if name in SOURCES:
        path.write_text(SOURCES[name])
        return path
    if name in _WRITTEN:
        path.write_bytes(_WRITTEN[name](folder))
        return path
    words = shlex.split(RECIPES[name])
    for word in words:
        made = word.removeprefix("$folder/").rpartition("=")[2]
        if made in SOURCES | RECIPES | _WRITTEN:
            build(made, folder)
    command = [word.replace("$out", name).replace("$folder", str(folder)) for word in words]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"{shlex.join(command)} failed:\n{done.stdout}{done.stderr}")
    return path
