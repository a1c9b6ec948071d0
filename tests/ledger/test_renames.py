"""A symbol under a new name is found, and an unrelated one is not taken for it."""

from pathlib import Path

import pytest

from binheft.ledger.analysis import read_ledger
from binheft.ledger.comparison import compare_ledgers
from binheft.model.size import ChangeRow, Query
from tests.planted import compiled

BODY = "{ int sum = 0; for (int i = 0; i < x; i++) sum += i * x + (i >> 3); return sum %s; }"


def table(name: str, size: int) -> str:
    return f"extern const char {name}[{size}] = {{1}};"


def rows(folder: Path, old: str, new: str) -> dict[str, ChangeRow]:
    before, after = (
        read_ledger(compiled(folder, name, "g++ -c", source, ".cpp"))
        for name, source in (("old.o", old), ("new.o", new))
    )
    query = Query(("symbol",), ("code", "rodata"), top=0)
    found = compare_ledgers(before, after, query).rows
    return {row.name: row for row in found if row.owner.named}


@pytest.mark.parametrize(
    ("old", "new", "names"),
    [
        (table("weights", 30000), table("lookup", 30000), ("weights", "lookup")),
        (table("weights", 4096), table("lookup", 4096), ("weights", "lookup")),
        (table("crc_table", 3000), table("kCrcTable", 4000), ("crc_table", "kCrcTable")),
        (
            f"namespace a {{ int run(int x) {BODY % ''} }}",
            f"namespace b {{ int run(int x) {BODY % ''} }}",
            ("a::run(int)", "b::run(int)"),
        ),
        (
            f"int run(int x) {BODY % ''}",
            f"int run(int x, long y) {BODY % '* y'}",
            ("run(int)", "run(int, long)"),
        ),
    ],
)
def test_both_rows_name_the_other(tmp_path: Path, old: str, new: str, names: tuple) -> None:
    found = rows(tmp_path, old, new + table("unrelated", 2500))
    assert {
        name: (row.status, row.renamed_from, row.renamed_to) for name, row in found.items()
    } == {
        names[0]: ("removed", "", names[1]),
        names[1]: ("added", names[0], ""),
        "unrelated": ("added", "", ""),
    }


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (table("weights", 3000), table("lookup", 3001)),
        (table("weights", 3000), table("one", 3000) + table("other", 3000)),
        (table("weights", 8), table("lookup", 8)),
        (
            table("weights", 1024) + table("a", 32) + table("b", 32) + table("c", 32),
            table("a", 32) + table("b", 32) + table("lookup", 1024) + table("c", 32),
        ),
        (
            f"namespace a {{ int apply_all(int x) {BODY % ''} }}",
            f"namespace b {{ int apply_all(int x) {BODY % '* x / (x + 7) * x / (x + 9)'} }}",
        ),
    ],
)
def test_what_only_looks_alike_is_no_rename(tmp_path: Path, old: str, new: str) -> None:
    found = rows(tmp_path, old, new).values()
    assert {row.status for row in found} == {"added", "removed"}
    assert not any(row.renamed_from or row.renamed_to for row in found)


def test_a_whole_namespace_that_moved_is_found_however_large(tmp_path: Path) -> None:
    tables = "".join(table(f"table_{n}", 32 * (1 + n % 7)) for n in range(1500))
    old, new = (f"namespace {name} {{ {tables} }}" for name in ("v1", "v2"))
    found = {
        name: row.renamed_to for name, row in rows(tmp_path, old, new).items() if row.before.vm
    }
    assert found == {f"v1::table_{n}": f"v2::table_{n}" for n in range(1500)}


def test_which_alias_owns_the_bytes_is_no_change(tmp_path: Path) -> None:
    def source(first: str, second: str) -> str:
        return f"{first}: {second}: .fill 8\n.size {first}, 8\n.size {second}, 8\n"

    before = compiled(tmp_path, "a.o", "as", source("_ZN1AC1Ev", "_ZN1AC2Ev"), ".s")
    after = compiled(tmp_path, "b.o", "as", source("_ZN1AC2Ev", "_ZN1AC1Ev"), ".s")
    query = Query(("symbol",), ("code",))
    assert compare_ledgers(read_ledger(before), read_ledger(after), query).rows == ()
