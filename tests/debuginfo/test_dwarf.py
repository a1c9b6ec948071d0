"""Units from DWARF, against planted sizes, readelf and the linker's map."""

import re
import struct
from collections import Counter
from pathlib import Path

import pytest

from binheft.debuginfo.paths import clean_path
from binheft.formats.binary import open_binary
from binheft.ledger.analysis import read_ledger
from binheft.model.sections import Class
from tests.debuginfo.project import (
    FUNCTIONS,
    SOURCES,
    build,
    check_units,
    compile_project,
    sizes,
    write_sources,
)
from tests.tools import binheft_json, by_name, refusal, run

SECTIONS = ("-ffunction-sections", "-fdata-sections", "-Wl,--gc-sections")


@pytest.mark.parametrize("compiler", ["gcc", "clang-19"])
@pytest.mark.parametrize("version", [2, 3, 4, 5])
@pytest.mark.parametrize("sections", [(), SECTIONS], ids=["plain", "collected"])
def test_every_version_gives_the_same_units(tmp_path, compiler, version, sections):
    check_units(build(tmp_path, compiler, f"-gdwarf-{version}", *sections))


@pytest.mark.parametrize(
    "flags",
    [
        ("gcc", "-gdwarf64"),
        ("clang-19", "-gdwarf64"),
        ("gcc", "-no-pie"),
        ("gcc", "-fdebug-types-section"),
        ("gcc", "-fuse-ld=gold", *SECTIONS),
        ("gcc", "-fuse-ld=mold", *SECTIONS),
        ("clang-19", "-fuse-ld=lld", *SECTIONS),
        ("clang-19", "-fuse-ld=lld", "-gdwarf-4", *SECTIONS),
        ("clang-19", "-gdwarf-aranges"),
    ],
    ids=" ".join,
)
def test_other_flags_and_linkers(tmp_path, flags):
    check_units(build(tmp_path, flags[0], "-g", *flags[1:]))


@pytest.mark.parametrize("compiler", ["gcc", "clang-19"])
@pytest.mark.parametrize("version", [4, 5])
def test_split_dwarf_needs_no_dwo(tmp_path, compiler, version):
    binary = build(tmp_path, compiler, f"-gdwarf-{version}", "-gsplit-dwarf")
    with_files = sizes(check_units(binary), "unit")
    dwos = list(tmp_path.glob("*.dwo"))
    assert len(dwos) == 3
    for dwo in dwos:
        dwo.unlink()
    assert sizes(check_units(binary), "unit") == with_files


@pytest.mark.parametrize("method", ["zlib", "zlib-gnu", "zstd"])
def test_compressed_sections(tmp_path, method):
    binary = build(tmp_path, "gcc", "-g", f"-Wl,--compress-debug-sections={method}")
    stored = re.search(r"debug_info +\S+ +\S+ \S+ (\S+) (.*)", run("readelf", "-SW", binary))
    assert " C " in stored[2] or method == "zlib-gnu"
    found = sizes(check_units(binary), "section", figure="file")
    assert found[".debug_info",] + found[".zdebug_info",] == int(stored[1], 16)


@pytest.mark.parametrize("target", ["mips-linux-gnu", "aarch64_be-linux-gnu", "thumbv7m-none-eabi"])
@pytest.mark.parametrize("version", [4, 5])
def test_other_byte_orders_and_word_sizes(tmp_path, target, version):
    inputs = compile_project(tmp_path, "clang-19", f"--target={target}", f"-gdwarf-{version}")
    run("ld.lld-19", "-e", "main", *inputs, "-o", "app", cwd=tmp_path)
    check_units(tmp_path / "app")


def test_firmware_with_a_function_at_address_zero(tmp_path):
    inputs = compile_project(
        tmp_path, "clang-19", "--target=thumbv7m-none-eabi", "-g", *SECTIONS[:2]
    )
    script = "SECTIONS { .text 0 : { *(.text.from_b) *(.text*) } .rodata : { *(.rodata*) } }"
    (tmp_path / "link.ld").write_text(script)
    run("ld.lld-19", "-Tlink.ld", "--gc-sections", "-emain", *inputs, "-o", "app", cwd=tmp_path)
    assert "00000000 T from_b" in run("llvm-nm-19", tmp_path / "app")
    check_units(tmp_path / "app")


def test_mingw(tmp_path):
    check_units(build(tmp_path, "x86_64-w64-mingw32-gcc", "-g", output="app.exe"), exact=False)


def test_webassembly_functions(tmp_path):
    flags = ("--target=wasm32", "-g", "-nostdlib", "-Wl,--no-entry,--export-all")
    code = sizes(
        read_ledger(build(tmp_path, "clang-19", *flags)), "symbol", "unit", only=Class.CODE
    )
    assert {key for key in code if key[0] in ("count", "from_b")} == {
        ("count", "a.c"),
        ("from_b", "b.c"),
    }


def test_dwz_shared_strings(tmp_path):
    first, second = (build(tmp_path, "gcc", "-gdwarf-4", output=name) for name in ("one", "two"))
    run("dwz", "-m", tmp_path / "common", first, second)
    assert "alt indirect" in run("readelf", "--debug-dump=info", first)
    check_units(first)


def test_units_are_whole_paths(tmp_path):
    rows = by_name(binheft_json("size", build(tmp_path, "gcc", "-g"), "--by", "unit")["rows"])
    assert {str(tmp_path / name) for name in SOURCES} <= rows.keys()


@pytest.mark.parametrize(
    ("name", "folder", "path"),
    [
        ("../src/a.c", "/work/build", "/work/src/a.c"),
        ("/src/a.c", "/work", "/src/a.c"),
        ("..\\a.c", "C:\\work\\build", "C:/work/a.c"),
        ("D:\\a.c", "C:\\work", "D:/a.c"),
        ("./src/a.c", "./build/src", "src/a.c"),
        ("src/lib.rs/@/demo.8f1c-cgu.0", "/demo", "/demo/src/lib.rs"),
    ],
)
def test_paths(name, folder, path):
    assert clean_path(name, folder) == path


@pytest.mark.parametrize("compiler", ["gcc", "clang-19"])
def test_debug_sections_divide_as_in_the_linkers_map(tmp_path, compiler):
    binary = build(tmp_path, compiler, "-gdwarf-5", *SECTIONS[:2], "-Wl,-Map=app.map")
    listed = Counter()
    pattern = r"^ (\.debug_\w+)\s+0x\S+ +0x(\S+) (?:libb\.a\()?(\w)\.o"
    for section, size, stem in re.findall(pattern, (tmp_path / "app.map").read_text(), re.M):
        if section not in (".debug_str", ".debug_line_str"):
            listed[section, f"{stem}.c"] += int(size, 16)
    assert {".debug_loclists", ".debug_rnglists", ".debug_line"} <= {name for name, _ in listed}
    found = sizes(read_ledger(binary), "section", "unit", figure="file")
    assert {key: found[key] for key in listed} == listed


@pytest.mark.parametrize("flags", [("gcc", "-g"), ("gcc", "-g3"), ("clang-19", "-gdwarf-5")])
def test_debug_strings_go_to_the_unit_that_brought_them(tmp_path, flags):
    def names(prefix, count):
        return "".join(f"int {prefix}_{'x' * 90}_{number:03};\n" for number in range(count))

    write_sources(tmp_path, {"a.c": names("a", 100) + "int main(){}", "b.c": names("b", 300)})
    run(*flags, "a.c", "b.c", "-o", "app", cwd=tmp_path)
    found = sizes(read_ledger(tmp_path / "app"), "section", "unit", figure="file")
    assert 300 * 97 <= found[".debug_str", "b.c"] < 300 * 97 + 20
    assert found[".debug_str", "a.c"] >= 100 * 97


@pytest.mark.parametrize("linker", ["lld", "mold"])
def test_debug_strings_in_hash_order_are_not_guessed_at(tmp_path, linker):
    many = "".join(f"int variable_{number};\n" for number in range(3000))
    write_sources(tmp_path, {"a.c": many + "int main(){}", "b.c": many.replace("var", "other")})
    run("gcc", "-g", f"-fuse-ld={linker}", "a.c", "b.c", "-o", "app", cwd=tmp_path)
    found = sizes(read_ledger(tmp_path / "app"), "section", "unit", figure="file")
    assert {unit for section, unit in found if section == ".debug_str"} == {"[unknown unit]"}
    assert found[".debug_info", "b.c"] > 3000 * 15


def test_thread_local_variables(tmp_path):
    a = "__thread int ta[10] = {1}; __thread int za[30]; int main(){}"
    write_sources(tmp_path, {"a.c": a, "b.c": "__thread int tb[20] = {1}; __thread int zb[40];"})
    run("gcc", "-g", "a.c", "b.c", "-o", "app", cwd=tmp_path)
    found = sizes(read_ledger(tmp_path / "app"), "symbol", "unit", only=Class.TLS)
    planted = {("ta", "a.c"): 40, ("za", "a.c"): 120, ("tb", "b.c"): 80, ("zb", "b.c"): 160}
    assert {key: found[key] for key in planted} == planted


def test_constexpr_tables_vtables_and_rtti(tmp_path):
    b = """
    struct Table { int at[500]; };
    constexpr Table squares() {
        Table t{}; for (int i = 0; i < 500; i++) t.at[i] = i * i; return t;
    }
    namespace n { extern constexpr auto kSquares = squares(); }
    struct Base { virtual int f(); };
    struct Derived : Base { int f() override { return n::kSquares.at[7]; } };
    Base *make() { return new Derived; }
    """
    a = """
    struct Base { virtual int f(); };
    int Base::f() { return 1; }
    Base *base() { return new Base; }
    """
    write_sources(tmp_path, {"a.cc": a, "b.cc": b})
    run("g++", "-g", "-O1", "-fPIC", "-shared", "a.cc", "b.cc", "-o", "lib.so", cwd=tmp_path)
    found = sizes(read_ledger(tmp_path / "lib.so"), "symbol", "unit", only=Class.RODATA)
    assert found["_ZN1n8kSquaresE", "b.cc"] == 2000
    for name, unit in (("4Base", "a.cc"), ("7Derived", "b.cc")):
        assert found[f"_ZTV{name}", unit] == 24
        assert found[f"_ZTS{name}", unit] == len(name) + 1


def test_constant_tables_that_are_mostly_zeros(tmp_path):
    table = "namespace t {{ extern const char {}[{}] = {{1}}; }}".format
    write_sources(tmp_path, {"a.cc": table("a", 40960), "b.cc": table("b", 70000)})
    run("g++", "-g", "-O1", "-fPIC", "-shared", "a.cc", "b.cc", "-o", "lib.so", cwd=tmp_path)
    found = sizes(read_ledger(tmp_path / "lib.so"), "unit", only=Class.RODATA)
    assert (found["a.cc",], found["b.cc",]) == (40960, 70000)


def test_a_file_without_debug_information_says_what_would_help(tmp_path):
    ledger = read_ledger(build(tmp_path, "gcc"))
    assert any("-g" in note and "--map" in note for note in ledger.notes)
    assert not any(sizes(ledger, "symbol", "unit")[pair] for pair in FUNCTIONS.items())


def overwrite(binary: Path, section: str, at: int, content: bytes) -> None:
    sections = open_binary(binary).images[0].sections
    with binary.open("r+b") as file:
        file.seek(sections.file_offset[sections.named(section)[0]] + at)
        file.write(content)


def test_damaged_dwarf_is_a_note(tmp_path):
    binary = build(tmp_path, "gcc", "-g")
    overwrite(binary, ".debug_info", 4, b"\x63\x00")
    notes = binheft_json("size", binary, "--by", "unit")["notes"]
    assert any("damaged" in note and "version 99" in note for note in notes)
    assert not any("Build with -g" in note for note in notes)


def test_a_section_that_inflates_past_the_limit_is_refused(tmp_path):
    binary = build(tmp_path, "gcc", "-g", "-Wl,--compress-debug-sections=zlib")
    overwrite(binary, ".debug_info", 8, struct.pack("<Q", 5 << 30))
    message = refusal("size", binary, "--by", "unit")
    assert "app: section .debug_info inflates to 5.00 GiB; the limit is 4.00 GiB" in message
