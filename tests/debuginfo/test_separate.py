"""Finding debug files, and refusing those of another build."""

import re
import shutil
from pathlib import Path

import pytest

from binheft.ledger.analysis import read_ledger
from binheft.model.size import Companions, Needs
from tests.debuginfo.project import LD64, MACOS, TABLES, build, check_units, compile_project, sizes
from tests.tools import binheft_json, refusal, run

LINKS = {"debuglink": "-Wl,--build-id=none", "build id": "-Wl,--build-id"}


def split(binary: Path, link: bool = True, objcopy: str = "objcopy") -> Path:
    debug = binary.with_name("symbols.dbg")
    run(objcopy, "--only-keep-debug", binary, debug)
    run(objcopy, "--strip-all", *[f"--add-gnu-debuglink={debug}"] * link, binary)
    return debug


def move(file: Path, target: Path) -> Path:
    target.parent.mkdir(parents=True, exist_ok=True)
    return file.rename(target)


@pytest.mark.parametrize("link", LINKS)
@pytest.mark.parametrize("place", [".", ".debug"])
def test_a_debuglink_is_followed(tmp_path, link, place):
    binary = build(tmp_path, "gcc", "-g", LINKS[link])
    move(split(binary), tmp_path / place / "symbols.dbg")
    assert "debug file symbols.dbg" in check_units(binary).sources
    assert sizes(read_ledger(binary, needs=Needs(("symbol",))), "symbol")["d",] == 4000


def test_a_build_id_is_looked_up_in_an_unpacked_package(tmp_path):
    binary = build(tmp_path, "gcc", "-g", "-Wl,--build-id", "-gz")
    identity = re.search(r"Build ID: (\w+)", run("readelf", "-n", binary))[1]
    root = tmp_path / "package"
    move(
        split(binary, link=False),
        root / f"usr/lib/debug/.build-id/{identity[:2]}/{identity[2:]}.debug",
    )
    check_units(move(binary, root / "usr/bin/app"))


def test_a_mingw_debuglink_is_followed(tmp_path):
    binary = build(tmp_path, "x86_64-w64-mingw32-gcc", "-g", output="app.exe")
    split(binary, objcopy="x86_64-w64-mingw32-objcopy")
    check_units(binary, exact=False)


@pytest.mark.parametrize(("link", "cause"), [("debuglink", "CRC"), ("build id", "build id")])
def test_a_stale_file_is_refused_where_it_would_be_used(tmp_path, link, cause):
    binary = build(tmp_path, "gcc", "-g", LINKS[link])
    right = move(split(binary), tmp_path / "kept/symbols.dbg")
    stale = split(build(tmp_path, "gcc", "-g3", LINKS[link], output="other"))
    message = refusal("size", binary, "--by", "symbol")
    assert str(stale) in message and cause in message and "--debug-file" in message
    assert str(stale) in refusal("size", binary, "--debug-file", stale)
    assert binheft_json("size", binary)["rows"]
    check_units(binary, debug_file=right)
    check_units(binary, debug_file=right.parent)


def test_a_missing_file_is_named(tmp_path):
    binary = build(tmp_path, "gcc", "-g")
    split(binary).unlink()
    notes = binheft_json("size", binary, "--by", "symbol")["notes"]
    assert any("symbols.dbg was not found" in note for note in notes)
    assert "No such file" in refusal("size", binary, "--debug-file", tmp_path / "symbols.dbg")
    assert "holds no debug file" in refusal("size", binary, "--debug-file", tmp_path / "lib")


def test_the_unstripped_file_serves_without_any_link(tmp_path):
    binary = build(tmp_path, "gcc", "-g", "-Wl,--build-id=none")
    original = Path(shutil.copy(binary, tmp_path / "original"))
    debug = split(binary, link=False)
    assert not any("matched by" in note for note in check_units(binary, debug_file=original).notes)
    assert any("matched by" in note for note in check_units(binary, debug_file=debug).notes)
    other = build(
        tmp_path, "gcc", "-g", "-Wl,--build-id=none", "-fstack-protector-all", output="other"
    )
    assert "other sizes or addresses" in refusal("size", binary, "--debug-file", other)


def dylib(folder: Path, *flags: str) -> Path:
    run(*LD64, *compile_project(folder, *MACOS, *flags), "-o", "app.dylib", cwd=folder)
    return folder / "app.dylib"


def test_the_debug_map_names_units_and_libraries(tmp_path):
    ledger = check_units(dylib(tmp_path), exact=False)
    assert sizes(ledger, "library", "symbol")["libb.a", "only_data"] >= TABLES["c.c", "only_data"]


@pytest.mark.parametrize("version", [4, 5])
def test_a_dsym_is_found_and_checked(tmp_path, version):
    binary = dylib(tmp_path, f"-gdwarf-{version}")
    run("dsymutil-19", binary)
    assert sizes(check_units(binary, exact=False), "library", "symbol")["libb.a", "from_b"]
    run("llvm-strip-19", "-x", "-S", binary)
    assert "dSYM app.dylib" in check_units(binary, exact=False).sources
    bundle = move(tmp_path / "app.dylib.dSYM", tmp_path / "kept/renamed.dSYM")
    check_units(binary, exact=False, debug_file=bundle)
    assert "UUID" in refusal("size", dylib(tmp_path, "-fno-inline", "-g0"), "--debug-file", bundle)


def test_objects_take_no_debug_file(tmp_path):
    binary = build(tmp_path, "gcc", "-g")
    assert "is for a linked file" in refusal("size", tmp_path / "a.o", "--debug-file", binary)
    assert read_ledger(tmp_path / "a.o", Companions()).sources
