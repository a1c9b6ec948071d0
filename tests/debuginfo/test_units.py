"""Units where the plain tables mislead: link-time optimisation, data among code, file symbols."""

import pytest

from binheft.ledger.analysis import read_ledger
from binheft.model.errors import BinheftError
from binheft.model.sections import Class
from binheft.model.size import Companions
from tests.debuginfo.project import MSVC, sizes, write_sources
from tests.tools import run

LINKED_LATE = {
    "one.cpp": """
extern const char first[5000] = {1};
thread_local int counts[70];
namespace one { __attribute__((noinline)) int pick(int x) {
    static int seen[90] = {1};
    if (__builtin_expect(x > 4000, 0)) __builtin_abort();
    return first[x] * seen[x]++ + counts[x]++;
} }
""",
    "two.cpp": """
alignas(64) static const short second[1500] = {2};
namespace one { int pick(int); }
int main(int n, char **) {
    auto twice = [](int x) __attribute__((noinline)) { return second[x] * one::pick(x) + x / 7; };
    return twice(n) + twice(n + second[n]) + one::pick(n);
}
""",
}


def units_of(ledger, *classes):
    """For each symbol, the units that have its bytes of these classes."""
    found = {}
    for kind in classes:
        for symbol, unit in sizes(ledger, "symbol", "unit", only=kind):
            found.setdefault(symbol, set()).add(unit)
    return found


@pytest.mark.parametrize("with_map", [False, True])
@pytest.mark.parametrize(
    "compiler",
    [
        ("g++", "-flto"),
        ("g++", "-flto", "-gdwarf-4"),
        ("clang++-19", "-fuse-ld=lld", "-flto"),
        ("clang++-19", "-fuse-ld=lld", "-flto=thin"),
    ],
    ids=" ".join,
)
def test_link_time_optimisation_keeps_units(tmp_path, compiler, with_map):
    write_sources(tmp_path, LINKED_LATE)
    run(*compiler, "-g", "-O2", *LINKED_LATE, "-Wl,-Map=app.map", "-o", "app", cwd=tmp_path)
    companions = Companions(map_file=tmp_path / "app.map" if with_map else None)
    ledger = read_ledger(tmp_path / "app", companions)
    found = units_of(ledger, Class.CODE, Class.RODATA, Class.DATA)
    expected = {"first": "one", "pick": "one", "second": "two", "main": "two"}
    for word, unit in expected.items():
        named = [units for symbol, units in found.items() if word in symbol]
        assert named and all(units == {f"{unit}.cpp"} for units in named), (word, found)
    assert not any("link-time" in note for note in ledger.notes)


def test_a_map_alone_does_not_name_the_linkers_own_objects(tmp_path):
    write_sources(tmp_path, LINKED_LATE)
    run("g++", "-flto", "-O2", *LINKED_LATE, "-Wl,-Map=app.map", "-o", "app", cwd=tmp_path)
    ledger = read_ledger(tmp_path / "app", Companions(map_file=tmp_path / "app.map"))
    assert units_of(ledger, Class.CODE)["main"] == {"[link-time optimised]"}
    assert sizes(ledger, "symbol", "library")["main", "[link-time optimised]"]


@pytest.mark.parametrize("debug", [(), ("-g",)])
@pytest.mark.parametrize("linker", ["bfd", "gold", "lld", "mold"])
def test_a_stripped_objects_symbols_go_to_no_other_file(tmp_path, linker, debug):
    theirs = "static const char kept[900] = {1}; int theirs(int x) { return kept[x] * x; }"
    ours = "static const char own[40] = {2}; int theirs(); int api(int x) {return theirs(own[x]);}"
    version = "{ global: api; local: *; };"
    write_sources(tmp_path, {"theirs.c": theirs, "ours.c": ours, "version": version})
    run("gcc", "-O1", "-fPIC", "-c", "theirs.c", cwd=tmp_path)
    run("strip", "--strip-debug", "theirs.o", cwd=tmp_path)
    link = ("-shared", f"-fuse-ld={linker}", "-Wl,--version-script=version", "-o", "lib.so")
    run("gcc", *debug, "-O1", "-fPIC", "ours.c", "theirs.o", *link, cwd=tmp_path)
    found = units_of(read_ledger(tmp_path / "lib.so"), Class.CODE, Class.RODATA)
    assert found["kept"] | found["theirs"] <= {"theirs.o", "[unknown unit]"}
    assert found["own"] == {"ours.c" if debug or linker == "bfd" else "[unknown unit]"}


@pytest.mark.parametrize("compiler", ["gcc", "clang-19"])
def test_constants_among_code_have_their_unit(tmp_path, compiler):
    sources = {
        "font.c": "const char font[6000] = {1};",
        "main.c": "extern const char font[]; volatile int i; void _start(void) { i = font[i]; }",
        "script": "SECTIONS { .text 0x10000 : { *(.text*) *(.rodata*) } .bss : { *(.bss*) } }",
    }
    write_sources(tmp_path, sources)
    flags = ("-g", "-Os", "-static", "-nostdlib", "-Wl,-Tscript,--build-id=none")
    run(compiler, *flags, "main.c", "font.c", "-o", "app", cwd=tmp_path)
    assert sizes(read_ledger(tmp_path / "app"), "symbol", "unit")["font", "font.c"] >= 6000


def test_a_reproducible_map_is_taken_unless_it_is_stale(tmp_path):
    def link(size, name):
        source = (
            f"const char t[{size}] = {{1}}; __declspec(dllexport) int f(int i) {{return t[i];}}"
        )
        write_sources(tmp_path, {"a.c": source})
        run(*MSVC[:2], "-O2", "-c", "a.c", cwd=tmp_path)
        flags = ("/dll", "/noentry", "/Brepro", f"/map:{name}.map", f"/out:{name}.dll")
        run("lld-link-19", *flags, "a.o", cwd=tmp_path)

    link(4000, "small")
    link(9000, "large")
    ledger = read_ledger(tmp_path / "small.dll", Companions(map_file=tmp_path / "small.map"))
    assert sizes(ledger, "symbol", "unit")["t", "a.o"] == 4000
    with pytest.raises(BinheftError, match=r"is not the map of small\.dll"):
        read_ledger(tmp_path / "small.dll", Companions(map_file=tmp_path / "large.map"))


def test_code_of_a_library_that_was_compiled_at_link_time_is_not_linked_directly(tmp_path):
    write_sources(tmp_path, LINKED_LATE)
    run("g++", "-flto", "-g", "-O2", "-c", "one.cpp", cwd=tmp_path)
    run("gcc-ar", "rc", "libone.a", "one.o", cwd=tmp_path)
    link = ("two.cpp", "libone.a", "-Wl,-Map=app.map", "-o", "app")
    run("g++", "-flto", "-g", "-O2", *link, cwd=tmp_path)
    ledger = read_ledger(tmp_path / "app", Companions(map_file=tmp_path / "app.map"))
    found = sizes(ledger, "unit", "library", only=Class.CODE)
    assert {library for unit, library in found if unit == "one.cpp"} == {"[link-time optimised]"}
