"""Two things with one name stay two, in every view and comparison."""

from pathlib import Path

import pytest

from binheft.ledger.analysis import analyse, read_ledger
from binheft.ledger.comparison import compare_ledgers
from binheft.ledger.views import size_result
from binheft.model.owners import Role
from binheft.model.size import Needs, Query
from tests.planted import compiled
from tests.tools import run

STATIC = "static const char table[%d] = {1}; int get_%s(int i) { return table[i]; }"


def sizes(path: Path, view: str = "symbol", only: str = "rodata") -> dict[str, int]:
    rows = size_result(read_ledger(path, needs=Needs((view,))), Query((view,), (only,), top=0)).rows
    return {row.name: row.vm for row in rows if row.owner.named}


def changes(before: Path, after: Path, view: str = "symbol", only: str = "rodata") -> dict:
    old, new = (read_ledger(path, needs=Needs((view,))) for path in (before, after))
    rows = compare_ledgers(old, new, Query((view,), (only,), top=0)).rows
    return {row.name: (row.status, row.delta.vm) for row in rows if row.owner.named}


def utils(root: Path, command: str, **tables: int) -> list[Path]:
    """An object called util.o, from a util.c, in each of these folders."""
    root.mkdir()
    return [
        compiled(root / folder, "util.o", f"{command} -c", STATIC % (size, folder))
        for folder, size in tables.items()
    ]


def library(root: Path, flags: str, **tables: int) -> Path:
    run("gcc", "-shared", *utils(root, f"gcc -fPIC {flags}", **tables), "-o", root / "lib.so")
    return root / "lib.so"


def archive(root: Path, command: str, **tables: int) -> Path:
    run("llvm-ar", "qc", root / "lib.a", *utils(root, command, **tables))
    return root / "lib.a"


def test_statics_of_files_with_one_base_name_follow_their_folders(tmp_path: Path) -> None:
    before = library(tmp_path / "old", "-g", x=4096, y=1024)
    assert sizes(before) == {"table (x/util.c)": 4096, "table (y/util.c)": 1024}
    after = library(tmp_path / "new", "-g", y=4096, w=512, x=1024)
    assert changes(before, after) == {
        "table (x/util.c)": ("changed", -3072),
        "table (y/util.c)": ("changed", 3072),
        "table (w/util.c)": ("added", 512),
    }


def test_without_debug_information_they_follow_link_order_and_size(tmp_path: Path) -> None:
    before = library(tmp_path / "old", "", x=4096, y=1024)
    assert sizes(before) == {"table (util.c)": 4096, "table (util.c) #2": 1024}
    assert changes(before, library(tmp_path / "swapped", "", x=1024, y=4096)) == {
        "table (util.c)": ("changed", -3072),
        "table (util.c) #2": ("changed", 3072),
    }
    less = library(tmp_path / "less", "", y=1024)
    assert changes(before, less) == {"table (util.c) #2": ("removed", -4096)}
    (row,) = compare_ledgers(
        *map(read_ledger, (before, less)), Query(("symbol",), ("rodata",), "^table")
    ).rows
    assert (row.owner.name, row.owner.scope, row.owner.ordinal) == ("table", "util.c", 1)


@pytest.mark.parametrize(
    "command", ["gcc", "clang --target=arm64-apple-macos", "clang --target=x86_64-pc-windows-msvc"]
)
def test_archive_members_with_one_name(tmp_path: Path, command: str) -> None:
    before = archive(tmp_path / "old", command, x=4096, y=1024)
    after = archive(tmp_path / "new", command, x=1024, y=4096)
    for view in ("member", "unit"):
        assert sizes(before, view) == {"util.o": 4096, "util.o #2": 1024}
    for view in ("member", "unit", "symbol"):
        assert sorted(changes(before, after, view).values()) == [
            ("changed", -3072),
            ("changed", 3072),
        ]
    less = archive(tmp_path / "less", command, y=1024)
    for view in ("member", "symbol"):
        assert list(changes(before, less, view).values()) == [("removed", -4096)]


@pytest.mark.parametrize("target", ["x86_64-linux-gnu", "x86_64-pc-windows-msvc"])
def test_copies_are_one_row_and_rival_definitions_two(tmp_path: Path, target: str) -> None:
    source = 'extern "C" { inline const char shared[64] = {1}; extern const char rival[%d] = {1};'
    source += "const char *get() { return shared; } }"
    command = f"clang++ --target={target} -std=c++17 -c"
    members = [compiled(tmp_path, f"m{n}.o", command, source % n, ".cpp") for n in (32, 96)]
    run("llvm-ar", "qc", tmp_path / "lib.a", *members)
    assert sizes(tmp_path / "lib.a") == {"shared": 128, "rival (m32.o)": 32, "rival (m96.o)": 96}


def test_overlays_at_one_address(tmp_path: Path) -> None:
    script = """SECTIONS { .text 0x1000 : { *(.text) }
        OVERLAY 0x20000 : AT(0x4000) {
            .one { *x/util.o(.rodata) } .two { *y/util.o(.rodata) } } }"""
    (tmp_path / "overlays.ld").write_text(script)
    command = "arm-none-eabi-gcc -mcpu=cortex-m3 -mthumb -g -nostdlib"

    def image(name: str, **tables: int) -> Path:
        objects = utils(tmp_path / name, command, **tables)
        flags = ["-Toverlays.ld", "-Wl,-e,get_x", "-o", f"{name}.elf"]
        run(*command.split(), *objects, *flags, cwd=tmp_path)
        return tmp_path / f"{name}.elf"

    before, after = image("old", x=4096, y=1024), image("new", x=1024, y=4096)
    assert len({line.split()[0] for line in run("nm", before).splitlines() if "table" in line}) == 1
    assert sizes(before) == {"table (x/util.c)": 4096, "table (y/util.c)": 1024}
    units = {Path(unit).parent.name: size for unit, size in sizes(before, "unit").items()}
    assert units == {"x": 4096, "y": 1024}
    for view in ("section", "symbol", "unit"):
        assert sorted(delta for _, delta in changes(before, after, view).values()) == [-3072, 3072]


def test_rust_instantiations_are_rows_of_their_own(tmp_path: Path) -> None:
    def build(name: str, *counts: int) -> Path:
        source = """#[inline(never)] fn fill<const N: usize>(x: &mut u64) {
            for i in 0..N { unsafe { std::ptr::write_volatile(x, i as u64) } } }"""
        calls = "".join(f"fill::<{count}>(x);" for count in counts)
        command = f"rustc -O --crate-type=lib --crate-name=app --emit=obj -Cmetadata={name}"
        return compiled(
            tmp_path, f"{name}.o", command, f"{source} pub fn run(x: &mut u64) {{{calls}}}", ".rs"
        )

    def listed(path: Path) -> list[int]:
        lines = [line.split() for line in run("nm", "-S", path).splitlines() if "fill" in line]
        return sorted((int(line[1], 16) for line in lines), reverse=True)

    before, rebuilt, more = build("a", 2, 9, 5), build("b", 2, 9, 5), build("c", 2, 9, 7, 5)
    found = sizes(before, only="code")
    assert [found[f"app::fill{suffix}"] for suffix in ("", " #2", " #3")] == listed(before)
    assert changes(before, rebuilt, only="code") == {}
    (new,) = set(listed(more)) - set(listed(before))
    grown = changes(before, more, only="code")
    assert [row for name, row in grown.items() if "fill" in name] == [("added", new)]


@pytest.mark.parametrize("flags", ["-c", "-shared -fPIC -nostdlib -g"])
def test_a_cold_part_is_its_function(tmp_path: Path, flags: str) -> None:
    source = "int f(int x) { if (x < 0) __builtin_trap(); return x; }"
    before = compiled(tmp_path / "old", "a.bin", f"gcc -O2 {flags}", source)
    after = compiled(tmp_path / "new", "a.bin", f"gcc -O1 {flags}", source)
    assert "f.cold" in run("nm", before)
    assert [(name, row[0]) for name, row in changes(before, after, only="code").items()] == [
        ("f", "changed")
    ]


def test_a_function_is_one_row_of_the_inlined_view(tmp_path: Path) -> None:
    source = """static int twice(int x) { return x * x + 7; }
    int f(int x) { if (x < 0) __builtin_trap(); return twice(x); }"""
    ledger = read_ledger(
        compiled(tmp_path, "a.so", "gcc -O2 -g -shared", source), needs=Needs(("inlined",))
    )
    rows = size_result(ledger, Query(("inlined",), match=r"^(f|twice)\b")).rows
    assert [row.name for row in rows] == ["f", "twice"]


def test_rows_and_ranges_have_the_same_owners(tmp_path: Path) -> None:
    (analysis,) = analyse(archive(tmp_path / "a", "gcc", x=4096, y=1024))
    rows = size_result(analysis.ledger, Query(("symbol",), ("rodata",))).rows
    ranges = analysis.attribution.at(
        analysis.symbols.position[analysis.symbols.name.equals(b"table")]
    )
    assert list(zip(analysis.names(ranges), analysis.owners(ranges), strict=True)) == [
        (row.name, row.owner) for row in rows
    ]
    assert [tuple(row.owner) for row in rows] == [
        ("table", Role.NAMED, "table", "util.c", "util.o", ordinal) for ordinal in (0, 1)
    ]


def test_a_name_in_brackets_may_be_a_real_one(tmp_path: Path) -> None:
    source = '.section .rodata\n"[string]": .fill 40, 1, 1\n.size "[string]", 40\n'
    path = compiled(tmp_path, "a.o", "as", source, ".s")
    assert sizes(path) == {"[string]": 40}


def test_rust_messages_stay_with_their_users_when_rebuilt(tmp_path: Path) -> None:
    messages = {f"say{n}": f"message number {n} goes on" + " and on" * n for n in range(8)}
    shared = "words that every one of them has"
    function = """#[inline(never)] pub fn %s(x: bool) -> &'static str {
        if x { "%s" } else { "%s" } }"""
    source = "".join(function % (name, shared, text) for name, text in messages.items())
    source += f"#[no_mangle] static A: [fn(bool) -> &'static str; 8] = [{','.join(messages)}];"
    command = "rustc --crate-type=cdylib --crate-name=app -Cmetadata="
    before, after = (compiled(tmp_path, f"{n}.so", command + n, source, ".rs") for n in "ab")
    assert changes(before, after) == {}
    found = sizes(before)
    extra = sorted(found[f"app::{name}"] - len(text) for name, text in messages.items())
    assert extra[:6] == [0] * 6
    assert extra[-1] >= len(shared)
