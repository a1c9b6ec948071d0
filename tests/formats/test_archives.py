from pathlib import Path

import pytest

from benchmarks.corpus import fetch
from binheft.ledger.analysis import read_ledger
from binheft.ledger.archives import batched_ledger
from binheft.ledger.comparison import compare_ledgers
from binheft.model.size import Companions, Needs, Query
from tests.gate.driver import cli
from tests.planted import compiled, data_sizes, rows_of
from tests.tools import binheft_json, refusal, run

LONG_NAME = "a_member_with_a_long_name.o"


@pytest.fixture
def objects(tmp_path: Path) -> list[Path]:
    return [
        compiled(tmp_path, "odd.o", "gcc -c", "const char one[1001] = {1};"),
        compiled(tmp_path, LONG_NAME, "gcc -c", "const char two[2002] = {2};"),
    ]


def archived(command: str, members: list[Path]) -> Path:
    folder = members[0].parent
    run(*command.split(), "lib.a", *(path.relative_to(folder) for path in members), cwd=folder)
    return folder / "lib.a"


@pytest.mark.parametrize(
    "command",
    [
        "ar rc",
        "ar rcS",
        "llvm-ar --format=bsd rc",
        "llvm-ar --format=darwin rc",
        "env SYM64_THRESHOLD=1 llvm-ar rc",
    ],
)
def test_every_member_of_each_kind_of_archive(objects: list[Path], command: str) -> None:
    path = archived(command, objects)
    rows = rows_of(path, "member")
    assert (rows["odd.o"]["vm"], rows[LONG_NAME]["vm"]) == (1001, 2002)
    for member in objects:
        assert 60 <= rows[member.name]["file"] - member.stat().st_size < 110
    assert data_sizes(path) == {"one": 1001, "two": 2002}


def test_thin_archive(objects: list[Path]) -> None:
    path = archived("ar rcT", objects)
    rows = rows_of(path, "member")
    assert (rows["odd.o"]["vm"], rows[LONG_NAME]["vm"]) == (1001, 2002)
    objects[0].unlink()
    assert "odd.o: No such file" in refusal("size", path)


def test_a_hybrid_map_is_an_index_and_not_a_member(tmp_path: Path, objects: list[Path]) -> None:
    path = archived("ar rc", objects[:1])
    path.write_bytes(path.read_bytes() + b"/<HYBRIDMAP>/".ljust(48) + b"4".ljust(10) + b"`\n1234")
    assert rows_of(path, "member").keys() == {"odd.o", "[archive]"}


def test_empty_archive(tmp_path: Path) -> None:
    run("ar", "rc", "lib.a", cwd=tmp_path)
    for view in ("section", "symbol", "unit"):
        assert [row["file"] for row in rows_of(tmp_path / "lib.a", view).values()] == [8]


def test_members_of_one_name_both_count(tmp_path: Path, objects: list[Path]) -> None:
    twin = compiled(tmp_path / "other", "odd.o", "gcc -c", "const char three[303] = {3};")
    rows = rows_of(archived("ar qc", [objects[0], twin]), "member")
    assert (rows["odd.o"]["vm"], rows["odd.o #2"]["vm"]) == (1001, 303)


def test_members_of_mixed_formats(tmp_path: Path, objects: list[Path]) -> None:
    targets = {"mips-linux-gnu": 11, "x86_64-windows-msvc": 22, "arm64-apple-macos": 33}
    others = [
        compiled(
            tmp_path, f"m{n}.o", f"clang --target={target} -c", f"const char t{n}[{n}] = {{1}};"
        )
        for target, n in targets.items()
    ]
    (tmp_path / "notes.txt").write_text("not an object")
    path = archived("llvm-ar --format=gnu rc", [*others, *objects, tmp_path / "notes.txt"])
    assert data_sizes(path).items() >= {"t11": 11, "t22": 22, "t33": 33, "one": 1001}.items()
    assert rows_of(path, "section")["[not an object file]"]["file"] == 13


@pytest.mark.parametrize("compiler", ["gcc", "clang"])
def test_lto_objects_are_never_zero_bytes(
    tmp_path: Path, objects: list[Path], compiler: str
) -> None:
    lto = compiled(tmp_path, "lto.o", f"{compiler} -flto -c")
    assert "holds compiler IR" in refusal("size", lto)
    path = archived("ar rcS", [*objects, lto])
    assert rows_of(path, "member")["lto.o"]["file"] == lto.stat().st_size + 60
    assert "lto.o: each holds compiler IR" in " ".join(binheft_json("size", path)["notes"])


@pytest.mark.parametrize("command", ["ar rc", "llvm-ar --format=bsd rc"])
def test_cut_inside_or_between_members(objects: list[Path], command: str) -> None:
    path = archived(command, objects)
    content = path.read_bytes()
    last_header = content.rindex(b"`\n", 0, content.rindex(b"\x7fELF")) - 58
    for length in (len(content) - 100, last_header + 30, last_header):
        path.write_bytes(content[:length])
        assert "lib.a: truncated" in refusal("size", path)


def test_an_archive_of_other_files_is_no_library_of_0_bytes(tmp_path: Path) -> None:
    (tmp_path / "notes.txt").write_text("not an object")
    path = archived("ar rc", [tmp_path / "notes.txt"])
    assert "holds no object file" in cli("size", path).out.splitlines()[0]
    assert "notes.txt: not an object file" in cli("size", path).out
    assert cli("gate", path, "--max=code=1k").status == 2


@pytest.mark.parametrize("name", ["codegen.a", "protobuf.lib"])
def test_a_large_archive_is_read_in_batches_to_the_same_figures(name: str) -> None:
    path, query = fetch(name), Query(by=("class", "symbol", "member"), top=0)
    batched = batched_ledger(path, Companions(), Needs(query.by))
    whole = read_ledger(path, Companions(), Needs(query.by))
    assert batched is not None and len(batched.file) < len(whole.file)
    assert compare_ledgers(whole, batched, query).rows == ()
    assert (batched.totals(), batched.compiler) == (whole.totals(), whole.compiler)
