"""Names and extents that no symbol table gives, against the tools or the unstripped file."""

import lzma
import re

import pytest

from binheft.formats import go
from binheft.formats.elf import minidebug
from binheft.formats.rtti import rtti_symbols
from binheft.formats.unwinding import unwind_edges
from binheft.model.arrays import ints
from binheft.model.image import References
from binheft.model.symbols import SymbolFlag, Symbols
from tests.formats.oracle import edges, image_of, names_with, nm
from tests.planted import compiled, rows_of
from tests.tools import binheft, binheft_json, run

CALLS = "int first(int), second(int), third(int); int f(int i) { return first(second(third(i))); }"
CLANG = "clang-19 -fuse-ld=lld --target="
THROWS = """
struct Wanted {}; struct Other {}; void work();
extern "C" __attribute__((noinline)) int catcher() {
    try { work(); } catch (Wanted) { return 1; }
    return 0;
}
extern "C" void thrower() { throw Other(); }
__attribute__((noinline)) void work() { thrower(); asm(""); }
int main() { return catcher(); }
"""


def recovered(path):
    """The address and size of each name."""
    image = image_of(path)
    symbols = Symbols.concat([each.symbols for each in image.recovered])
    places = zip(image.sections.address_of(symbols.position), symbols.size, strict=True)
    return dict(zip(symbols.name.texts(), places, strict=True))


@pytest.mark.parametrize(
    ("command", "objdump"),
    [
        ("gcc", "objdump"),
        ("gcc -fcf-protection -Wl,-z,ibtplt", "objdump"),
        ("gcc -m32", "objdump"),
        ("gcc -fuse-ld=lld", "objdump"),
        ("aarch64-linux-gnu-gcc", "aarch64-linux-gnu-objdump"),
        (f"{CLANG}aarch64-linux-gnu", "aarch64-linux-gnu-objdump"),
        ("arm-none-eabi-gcc -mcpu=cortex-a7", "arm-none-eabi-objdump"),
        ("arm-none-eabi-gcc -mcpu=arm7tdmi -mthumb", "arm-none-eabi-objdump"),
        (f"{CLANG}riscv64-linux-gnu", "riscv64-unknown-elf-objdump"),
    ],
)
def test_plt_stubs_are_objdumps(tmp_path, command, objdump):
    path = compiled(tmp_path, "a.so", f"{command} -shared -fPIC -nostdlib -s", CALLS)
    listed = re.findall(r"(\w+) <(\w+@plt)>:", run(objdump, "-d", path))
    starts = sorted(int(address, 16) for address, _ in listed)
    assert len(listed) == 3
    assert recovered(path) == {name: (int(at, 16), starts[1] - starts[0]) for at, name in listed}


@pytest.mark.parametrize("command", [f"{CLANG}thumbv7a-linux-gnueabihf", "gcc -fuse-ld=mold"])
def test_plt_stubs_that_objdump_cannot_name(tmp_path, command):
    path = compiled(tmp_path, "a.so", f"{command} -shared -fPIC -nostdlib -s", CALLS)
    rows = rows_of(path, "symbol", "--only", "code")
    assert [rows[f"{name}@plt"]["vm"] for name in ("first", "second", "third")] == [16] * 3


def test_macho_stubs_are_those_of_the_indirect_table(sample):
    path = sample("arm64.dylib")
    listing = run("llvm-objdump-19", "--macho", "--indirect-symbols", path)
    stubs = listing.split("Indirect symbols for (__TEXT,__stubs)")[1].split("Indirect")[0]
    listed = re.findall(r"0x(\w+) +\d+ _(\w+)", stubs)
    assert listed
    assert recovered(path) == {f"{name}@stub": (int(at, 16), 12) for at, name in listed}


def test_mini_debug_info_names_the_functions(sample):
    listed = {name: (value, size) for name, _, value, size in nm(sample("elf.so"))}
    assert recovered(sample("mini.so"))["local"] == listed["local"]
    assert (
        rows_of(sample("mini.so"), "symbol", "--only", "code")["local"]["vm"] == listed["local"][1]
    )


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (lzma.compress(b"\x7fELF" + bytes(3 << 20), preset=0), "limit of 2 MiB"),
        (lzma.compress(b"\x7fELF" + bytes(99), preset=0)[:-20], "whole ELF file"),
        (b"not compressed at all", "damaged"),
    ],
    ids=["too large", "cut short", "not xz"],
)
def test_unreadable_mini_debug_info_is_a_note(sample, tmp_path, monkeypatch, content, cause):
    monkeypatch.setattr(minidebug, "MOST_UNPACKED", 2 << 20)
    (tmp_path / "mini").write_bytes(content)
    run("objcopy", "--add-section=.gnu_debugdata=mini", sample("stripped.so"), "a.so", cwd=tmp_path)
    image = image_of(tmp_path / "a.so")
    assert "MiniDebugInfo" not in [each.source for each in image.recovered if len(each.symbols)]
    assert re.search(f"MiniDebugInfo.*could not be read.*{cause}", image.notes[0])


@pytest.mark.parametrize("linker", ["go", "gcc"])
def test_stripped_go_has_the_functions_of_its_symbol_table(tmp_path, monkeypatch, linker):
    monkeypatch.setenv("GOCACHE", str(tmp_path / "cache"))
    (tmp_path / "a.go").write_text('package main\nfunc main() { println("hello") }\n')
    # The C compiler's linker puts its own code first.
    external = ["-ldflags=-linkmode=external -extldflags=-no-pie"] * (linker == "gcc")
    run("go", "build", *external, "-o", "full", "a.go", cwd=tmp_path)
    run("strip", "full", "-o", "stripped", cwd=tmp_path)
    listed = {(at, size) for name, kind, at, size in nm(tmp_path / "full") if kind in "Tt"}
    found = {n: place for n, place in recovered(tmp_path / "stripped").items() if "@" not in n}
    assert len(found) > 900
    assert len(set(found.values()) - listed) < 10
    addresses = "".join(f"{address:#x}\n" for address, _ in found.values())
    named = run("go", "tool", "addr2line", tmp_path / "full", stdin=addresses).splitlines()[::2]
    assert named == list(found)
    rows = rows_of(tmp_path / "stripped", "symbol")
    sections = rows_of(tmp_path / "stripped", "section")
    assert rows["[Go's function table]"]["vm"] == sections[".gopclntab"]["vm"]


def test_go_without_a_start_of_text_in_its_header(sample):
    assert recovered(sample("go.elf")) == {
        "main.first": (0x401000, 2),
        "main.(*T).second": (0x401010, 3),
    }


def test_go_of_a_version_that_we_cannot_read_says_so(sample, tmp_path):
    older = sample("go.elf").read_bytes().replace(b"\xf1\xff\xff\xff", b"\xfa\xff\xff\xff")
    (tmp_path / "old").write_bytes(older)
    assert "before Go 1.18" in binheft("size", tmp_path / "old").stdout


def test_go_tables_of_steps():
    tables = ints([0, 2, 5, 0, 2, 0x81, 1, 4, 3, 0]).astype("u1")
    assert go.code_covered(tables, ints([1, 4, 0])).tolist() == [5, 129 + 3, 0]


@pytest.mark.parametrize("lists", ["-objc_relative_method_lists", "-no_objc_relative_method_lists"])
def test_objective_c_is_named_as_before_stripping(sample, tmp_path, lists):
    link = "ld64.lld-19 -dylib -arch arm64 -platform_version macos 13 13 -undefined dynamic_lookup"
    run(*link.split(), lists, "-no_exported_symbols", sample("classes.o"), "-o", tmp_path / "full")
    run("llvm-strip-19", tmp_path / "full", "-o", tmp_path / "stripped")
    listed = {name.removeprefix("_"): value for name, _, value, _ in nm(tmp_path / "full")}
    found = {name: address for name, (address, _) in recovered(tmp_path / "stripped").items()}
    wanted = {name for name in listed if re.match(r"[-+]\[|_?OBJC_(META)?CLASS_(RO_)?\$", name)}
    assert {"-[Outside(Drawing) draw:]", "+[Shape most]", "OBJC_CLASS_$_Shape"} < wanted
    assert {name: found.get(name) for name in wanted} == {name: listed[name] for name in wanted}


def test_stripped_arm_has_the_functions_of_its_unwind_index(tmp_path):
    command = f"{CLANG}thumbv7a-linux-gnueabihf -O1 -shared -nostdlib -fvisibility=hidden"
    path = compiled(tmp_path, "a.so", f"{command} -Wl,--no-merge-exidx-entries", THROWS, ".cpp")
    starts = {value & ~1 for _, kind, value, size in nm(path) if kind == "t" and size}
    run("llvm-strip-19", path)
    names = rows_of(path, "symbol", "--only", "code")
    assert {f"[function at {start:#010x}]" for start in starts} <= names.keys()


@pytest.mark.parametrize(
    "command",
    [
        "g++ -no-pie -fno-pie",
        "g++ -pie -fpie",
        "g++ -c",
        "clang-19 --target=thumbv7m-none-eabi -fexceptions -c",
        "arm-none-eabi-g++ -mcpu=cortex-m3 -mthumb -nostdlib "
        "-Wl,-e,main,--unresolved-symbols=ignore-all",
    ],
)
def test_a_function_keeps_its_exception_table_and_what_it_catches(tmp_path, command):
    image = image_of(compiled(tmp_path, "a.out", f"{command} -O1", THROWS, ".cpp"))
    found = unwind_edges(image, image.references)
    found = found.take(found.source >= 0)
    tables = found.take(
        image.sections.name.startswith(b".gcc_except", b".ARM.extab")[
            image.sections.index_of(found.target)
        ]
    )
    assert "catcher" in {source for source, _ in edges(image, tables)}
    if image.linked:
        pairs = edges(image, References.between(found.source, found.target).take(found.target >= 0))
        types = {
            (source, target.removeprefix("DW.ref.")) for source, target in pairs if "_ZTI" in target
        }
        assert types == {("catcher", "_ZTI6Wanted+0")}


def test_a_copied_variable_is_an_import_and_no_export(tmp_path):
    source = '#include <stdio.h>\nint main(void) { return fputs("ab", stderr); }'
    path = compiled(tmp_path, "a.out", "gcc", source)
    assert re.search(r"R_X86_64_COPY.* stderr", run("readelf", "-rW", path))
    image = image_of(path)
    assert {name.partition("@")[0] for name in names_with(image, SymbolFlag.IMPORTED)} == {"stderr"}
    assert "stderr" not in names_with(image, SymbolFlag.EXPORTED)


def test_what_patchelf_leaves_behind_is_named(tmp_path):
    source = "".join(f"int exported_function_{n}(void) {{ return 0; }}" for n in range(300))
    path = compiled(tmp_path, "a.so", "gcc -s -shared -fPIC", source)
    before = rows_of(path, "section")
    run("patchelf", "--add-needed", "libextra.so", path)
    left = rows_of(path, "section")["[left by patchelf]"]["file"]
    assert "[left by patchelf]" not in before
    assert before[".dynstr"]["file"] <= left < before[".dynstr"]["file"] + 8192
    assert image_of(path).needed[0] == "libextra.so"


@pytest.mark.parametrize("page", [4096, 16384])
def test_what_the_loader_is_told(tmp_path, page):
    command = f"gcc -shared -fPIC -Wl,--no-as-needed,-z,max-page-size={page} -lm"
    path = compiled(tmp_path, "a.so", command, "static int a; int *table[] = {&a, &a, &a};")
    image, listing = image_of(path), run("readelf", "-drW", path)
    assert image.load_alignment == page
    assert list(image.needed) == re.findall(r"NEEDED.*\[(.*)\]", listing)
    assert image.relative_relocations.size.tolist() == [24] * listing.count("R_X86_64_RELATIVE")


@pytest.mark.parametrize(
    ("command", "level"),
    [
        ("gcc -g -O1 -Os", "-Os"),
        ("gcc -g", "-O0"),
        ("gcc -frecord-gcc-switches -O3", "-O3"),
        ("clang-19 -frecord-command-line -Oz", "-Oz"),
        ("clang-19 -g -O2", ""),
        ("gcc -O2", ""),
    ],
)
def test_the_optimization_level_is_given_only_where_recorded(tmp_path, command, level):
    assert image_of(compiled(tmp_path, "a.so", f"{command} -shared", CALLS)).optimization == level


def test_each_nameless_webassembly_function_is_a_row(sample):
    path = sample("stripped.wasm")
    count = len(re.findall(r"(?m)^\w+ <.*>:$", run("llvm-objdump-19", "-d", sample("module.wasm"))))
    rows = binheft_json("size", path, "--by", "symbol", "--only", "code", "--top", "0")["rows"]
    assert len(rows) == count


def test_type_information_has_the_size_that_its_symbol_had(tmp_path):
    source = (
        "struct Aa { virtual ~Aa(); }; struct Bb { virtual ~Bb(); }; struct One : Aa { ~One(); };"
        "struct Both : Aa, Bb { ~Both(); };"
        "Aa::~Aa() {} Bb::~Bb() {} One::~One() {} Both::~Both() {}"
    )
    path = compiled(tmp_path, "a.so", "g++ -shared -fPIC -fvisibility=hidden", source, ".cpp")
    sizes = {name: size for name, _, _, size in nm(path) if name.startswith("_ZTI")}
    run("strip", path)
    image = image_of(path)
    found = rtti_symbols(image, image.pointers)
    assert len(set(sizes.values())) == 3
    assert sizes.items() <= dict(zip(found.name.texts(), found.size.tolist(), strict=True)).items()


def test_32_bit_x86_literals_go_to_the_function_that_counts_from_the_got(tmp_path):
    source = 'const char *greet(void) { return "a literal of some length"; }'
    path = compiled(tmp_path, "a.so", "gcc -m32 -O1 -shared -fPIC -nostdlib -s", source)
    assert rows_of(path, "symbol", "--only", "rodata")["greet"]["vm"] == 25


def test_imports_by_ordinal_have_names(tmp_path):
    for library, ordinal in (("ws2_32", 4), ("other", 7)):
        definition = f"LIBRARY {library}.dll\nEXPORTS\nfrom_{library} @{ordinal} NONAME\n"
        (tmp_path / "a.def").write_text(definition)
        run("llvm-dlltool-19", "-mi386:x86-64", "-d", "a.def", "-l", f"{library}.lib", cwd=tmp_path)
    source = "int from_ws2_32(), from_other(); int f(void) { return from_ws2_32() + from_other(); }"
    compiled(tmp_path, "a.obj", "clang-19 --target=x86_64-pc-windows-msvc -c", source)
    run(
        *["lld-link-19", "/dll", "/noentry", "/export:f", "a.obj", "ws2_32.lib", "other.lib"],
        cwd=tmp_path,
    )
    image = image_of(tmp_path / "a.dll")
    assert names_with(image, SymbolFlag.UNDEFINED) == {"connect", "ordinal 7"}
    assert set(image.needed) == {"ws2_32.dll", "other.dll"}


def test_a_stripped_module_keeps_its_imports_and_exports(sample):
    image = image_of(sample("stripped.wasm"))
    assert "outside" in names_with(image, SymbolFlag.UNDEFINED)
    assert {"memory", "reads_d"} <= names_with(image, SymbolFlag.EXPORTED)
