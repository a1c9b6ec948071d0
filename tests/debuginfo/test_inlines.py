"""The views `inlined` and `source`, against planted sizes and llvm-symbolizer."""

import sys

import pytest

from benchmarks.inlines import agreement
from binheft.debuginfo.dwarf.sections import DwarfSections
from binheft.debuginfo.inlines.read import written_in_dwarf
from binheft.formats.binary import open_binary
from binheft.ledger.analysis import read_ledger
from binheft.model.sections import Class
from binheft.model.size import Companions, Needs
from tests.debuginfo.project import LD64, MACOS, MSVC, sizes, write_sources
from tests.tools import binheft_json, by_name, run

# `.space` makes each copy of `pad` exactly so large, on any machine.
PAD, COPIES = 400, 3
INLINE = "static inline __attribute__((always_inline))"
SOURCES = {
    "pad.h": f'{INLINE} void pad(void) {{ asm volatile("1: nop\\n.space {PAD}-(.-1b)"); }}\n',
    "a.c": '#include "pad.h"\n'
    f"{INLINE} int twice(int x) {{ pad(); pad(); return x * 77; }}\n"
    "int first(int x) { return twice(x) + 1; }\n",
    "b.c": '#include "pad.h"\nint second(int x) { pad(); return x * 3; }\n',
}
UNITS = ("a.c", "b.c")
TEMPLATES = """#include <algorithm>
#include <string>
void tidy(std::string *v, int n) {
  std::stable_sort(v, v + n);
  std::sort(v, v + n, [](auto &a, auto &b) { return a + "!" > b; });
}"""
VIEWS = Needs(("inlined", "source"))


def check_planted(binary, slack=4, **companions):
    ledger = read_ledger(binary, Companions(**companions), VIEWS)
    found = sizes(ledger, "inlined", "source", only=Class.CODE)
    # A compiler may give it the line of a neighbouring instruction too.
    assert 0 <= found["pad", "pad.h"] - PAD * COPIES <= slack, (found, ledger.notes)
    assert 0 < found["second", "b.c"] < PAD


@pytest.mark.parametrize(
    "command",
    [
        "gcc -shared",
        "gcc -shared -gdwarf-4 -gz",
        "gcc -shared -flto",
        "gcc -no-pie -nostdlib -e first",
        "clang-19 -shared -fuse-ld=lld -ffunction-sections -Wl,--gc-sections",
        "clang-19 --target=aarch64-linux-gnu -shared -nostdlib -fuse-ld=lld",
        "clang-19 --target=thumbv7m-none-eabi -nostdlib -e first -Wl,-Ttext=0x8000000",
        "clang-19 --target=aarch64_be-linux-gnu -shared -nostdlib -fuse-ld=lld",
        "clang-19 --target=riscv64-linux-gnu -shared -nostdlib -fuse-ld=lld",
        "x86_64-w64-mingw32-gcc -shared",
    ],
)
def test_linked_files(tmp_path, command):
    write_sources(tmp_path, SOURCES)
    run(*command.split(), "-g", "-O2", *UNITS, "-o", "lib.dll", cwd=tmp_path)
    check_planted(tmp_path / "lib.dll")


def test_webassembly(tmp_path):
    nops = "".join('"nop\\n"' for _ in range(PAD))
    write_sources(
        tmp_path, SOURCES | {"pad.h": f"{INLINE} void pad(void) {{ asm volatile({nops}); }}"}
    )
    link = ("-nostdlib", "-Wl,--no-entry,--export-all", "-o", "lib.wasm")
    run("clang-19", "--target=wasm32", "-g", "-O2", *UNITS, *link, cwd=tmp_path)
    check_planted(tmp_path / "lib.wasm", slack=12)


def test_code_in_ram_below_the_flash(tmp_path):
    script = """SECTIONS {
      .text 0x8000000 : { a.o(.text*) }
      .fast 0x1000 : AT(0x8001000) { b.o(.text*) }
      /DISCARD/ : { *(.ARM.exidx*) }
    }"""
    write_sources(tmp_path, SOURCES | {"script": script})
    run("clang-19", "--target=thumbv7m-none-eabi", "-g", "-O2", "-c", *UNITS, cwd=tmp_path)
    run("arm-none-eabi-ld", "-Tscript", "a.o", "b.o", "-o", "board.elf", cwd=tmp_path)
    check_planted(tmp_path / "board.elf")


def test_a_separate_debug_file(tmp_path):
    write_sources(tmp_path, SOURCES)
    run("gcc", "-shared", "-g", "-O2", *UNITS, "-o", "lib.so", cwd=tmp_path)
    run("objcopy", "--only-keep-debug", "lib.so", "lib.debug", cwd=tmp_path)
    run("objcopy", "--strip-all", "--add-gnu-debuglink=lib.debug", "lib.so", cwd=tmp_path)
    check_planted(tmp_path / "lib.so")


def linked_with_pdb(folder):
    run(*MSVC, "-O2", "-c", *UNITS, cwd=folder)
    link = ("/dll", "/noentry", "/debug", "/export:first", "/export:second", "/out:lib.dll")
    run("lld-link-19", *link, "a.o", "b.o", cwd=folder)
    return folder / "lib.dll"


def test_a_pdb(tmp_path):
    write_sources(tmp_path, SOURCES)
    check_planted(linked_with_pdb(tmp_path))


def test_each_slice_of_a_fat_dsym(tmp_path):
    write_sources(tmp_path, SOURCES)
    for arch in ("arm64", "x86_64"):
        for unit in UNITS:
            target = MACOS[1].replace("arm64", arch)
            run(MACOS[0], target, "-g", "-O2", "-c", unit, "-o", f"{unit}.{arch}.o", cwd=tmp_path)
        link = [word.replace("arm64", arch) for word in LD64]
        run(*link, *(f"{unit}.{arch}.o" for unit in UNITS), "-o", arch, cwd=tmp_path)
        run("dsymutil-19", "--flat", arch, cwd=tmp_path)
    run("llvm-lipo-19", "-create", "arm64", "x86_64", "-output", "lib", cwd=tmp_path)
    run("llvm-lipo-19", "-create", "arm64.dwarf", "x86_64.dwarf", "-output", "dwarf", cwd=tmp_path)
    for arch in ("arm64", "x86_64"):
        check_planted(tmp_path / "lib", debug_file=tmp_path / "dwarf", arch=arch)


@pytest.mark.parametrize(
    "command",
    [
        "gcc -ffunction-sections",
        "gcc -gdwarf-4 -gz",
        "clang-19 --target=aarch64-linux-gnu -ffunction-sections",
        "clang-19 --target=thumbv7m-none-eabi",
        "clang-19 --target=i686-linux-gnu",
    ],
)
def test_archives_of_elf_objects(tmp_path, command):
    write_sources(tmp_path, SOURCES)
    run(*command.split(), "-g", "-O2", "-c", *UNITS, cwd=tmp_path)
    run("llvm-ar-19", "rcs", "lib.a", "a.o", "b.o", cwd=tmp_path)
    check_planted(tmp_path / "lib.a")


@pytest.mark.parametrize(
    ("command", "reason"),
    [
        ((*MSVC, "-c"), "must be linked first"),
        ((*MACOS, "-c"), "must be linked first"),
        (("clang-19", "--target=riscv64-linux-gnu", "-g", "-c"), "must be linked first"),
        (("gcc", "-g", "-gsplit-dwarf", "-shared"), "-gsplit-dwarf"),
        (("gcc", "-shared"), "needs debug information"),
    ],
)
def test_what_cannot_be_read_says_why_and_goes_by_symbol(tmp_path, command, reason):
    write_sources(tmp_path, SOURCES)
    run(*command, "-O2", "b.c", "-o", "out", cwd=tmp_path)
    result = binheft_json("size", tmp_path / "out", "--by=inlined", "--only=code")
    assert by_name(result["rows"])["second"]["vm"] > PAD
    assert any(reason in note for note in result["notes"]), result["notes"]


def test_without_symbolic_dwarf_is_read_and_a_pdb_has_one_note(tmp_path, monkeypatch):
    write_sources(tmp_path, SOURCES)
    monkeypatch.setitem(sys.modules, "symbolic.debuginfo", None)
    run("gcc", "-shared", "-g", "-O2", *UNITS, "-o", "lib.so", cwd=tmp_path)
    check_planted(tmp_path / "lib.so")
    ledger = read_ledger(linked_with_pdb(tmp_path), Companions(), VIEWS)
    assert sum("symbolic" in note for note in ledger.notes) == 1


def test_split_dwarf_still_has_the_lines(tmp_path):
    write_sources(tmp_path, SOURCES)
    run("gcc", "-shared", "-g", "-gsplit-dwarf", "-O2", *UNITS, "-o", "lib.so", cwd=tmp_path)
    ledger = read_ledger(tmp_path / "lib.so", Companions(), VIEWS)
    assert 0 <= sizes(ledger, "source", only=Class.CODE)["pad.h",] - PAD * COPIES <= 4


def test_what_dwz_moved_to_another_file_is_said(tmp_path):
    write_sources(
        tmp_path, {"tidy.cpp": TEMPLATES, "again.cpp": TEMPLATES.replace("tidy", "again")}
    )
    for name in ("tidy", "again"):
        run("g++", "-shared", "-fPIC", "-g", "-O2", f"{name}.cpp", "-o", f"{name}.so", cwd=tmp_path)
    run("dwz", "-m", "shared.debug", "tidy.so", "again.so", cwd=tmp_path)
    ledger = read_ledger(tmp_path / "tidy.so", Companions(), VIEWS)
    assert sum("dwz" in note for note in ledger.notes) == 1


def test_statics_of_one_name_stay_apart_and_survive_a_snapshot(tmp_path):
    source = INLINE + ' void pad(void) {{ asm volatile(".space {}"); }} void {}(void) {{ pad(); }}'
    write_sources(
        tmp_path, {"a.c": source.format(100, "first"), "b.c": source.format(300, "second")}
    )
    run("gcc", "-shared", "-g", "-O2", *UNITS, "-o", "lib.so", cwd=tmp_path)
    run(sys.executable, "-m", "binheft", "snapshot", "lib.so", "-o", "lib.binheft", cwd=tmp_path)
    for file in ("lib.so", "lib.binheft"):
        rows = by_name(binheft_json("size", tmp_path / file, "--by=inlined", "--top=0")["rows"])
        assert (rows["pad (a.c)"]["vm"], rows["pad (b.c)"]["vm"]) == (100, 300)


def check_agreement(binary):
    found = agreement(binary, 2000)
    assert found.described > 0.6 and found.functions >= 0.995 and found.files >= 0.995, found


@pytest.mark.parametrize(
    "command",
    [
        "g++ -O2",
        "g++ -O0",
        "g++ -O2 -gdwarf-2",
        "g++ -O2 -gdwarf-4 -fdebug-types-section -fno-merge-debug-strings",
        "g++ -O2 -gdwarf64 -gno-as-loc-support",
        "g++ -O2 -flto",
        "g++ -O2 -fuse-ld=gold -ffunction-sections -Wl,--icf=all,--gc-sections",
        "clang++-19 -O2",
        "clang++-19 -O2 -gdwarf-4 -fuse-ld=lld -ffunction-sections -Wl,--gc-sections",
        "clang++-19 -O2 -fuse-ld=lld -flto",
    ],
)
def test_templates_agree_with_llvm_symbolizer(tmp_path, command):
    """Both units have the same instances, and the linker drops one's."""
    write_sources(
        tmp_path, {"tidy.cpp": TEMPLATES, "again.cpp": TEMPLATES.replace("tidy", "again")}
    )
    compiler, *flags = command.split()
    sources = ("tidy.cpp", "again.cpp")
    run(compiler, "-shared", "-fPIC", "-g", *flags, *sources, "-o", "lib.so", cwd=tmp_path)
    check_agreement(tmp_path / "lib.so")
    if command == "g++ -O2":
        run("dwz", "lib.so", cwd=tmp_path)
        check_agreement(tmp_path / "lib.so")


def test_code_within_namespaces_and_classes_is_not_leapt_over(tmp_path, monkeypatch):
    monkeypatch.setattr("binheft.debuginfo.dwarf.tree._BYTES_WORTH_A_STEP", 1)
    source = """namespace n {
      auto triple = [](int x) { return x * 3; };
      struct S {
        int m = [] { return 4; }();
        int f(int z) { struct L { int g(int a) { return a * 7; } }; return L{}.g(z); }
      };
      namespace { int hidden(int x) { return [x] { return x; }(); } }
      struct { int one() { return 1; } } unnamed;
    }
    int use(int x) { return n::triple(x) + n::S{}.f(x) + n::hidden(x) + n::unnamed.one(); }"""
    write_sources(tmp_path, {"scopes.cpp": source})
    run("g++", "-shared", "-fPIC", "-g", "scopes.cpp", "-o", "lib.so", cwd=tmp_path)
    image = open_binary(tmp_path / "lib.so").images[0]
    found = written_in_dwarf(image, DwarfSections(image), image.symbols, {"inlined"})["inlined"]
    listed = run("llvm-dwarfdump-19", "--debug-info", "lib.so", cwd=tmp_path)
    assert len(found.position) == listed.count("DW_AT_frame_base") > 7


def test_rust_agrees_with_llvm_symbolizer(tmp_path):
    source = """#[no_mangle] pub extern "C" fn tidy(n: u32) -> u32 {
        let mut v: Vec<u32> = (0..n).map(|x| x.wrapping_mul(77) % 13).collect();
        v.sort();
        v.iter().sum()
    }"""
    write_sources(tmp_path, {"tidy.rs": source})
    run("rustc", "-g", "-O", "--crate-type=cdylib", "tidy.rs", "-o", "lib.so", cwd=tmp_path)
    check_agreement(tmp_path / "lib.so")
