"""A snapshot of version 1 shows what changed in a build, and not what changed in binheft."""

from pathlib import Path

import pytest

from binheft.ledger.snapshot import read_snapshot, write_snapshot
from tests.gate.driver import cli, report, value
from tests.tools import by_name, run

FOLDER = Path(__file__).parent / "version1"
BASELINE = FOLDER / "renamed.binheft"


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def built(growth, function="run"):
    source = (FOLDER / "renamed.s").read_text().replace("run", function)
    run("as", "--defsym", f"GROWTH={growth}", "-o", "renamed.o", stdin=source)
    run("ld.lld-19", "-shared", "renamed.o", "-o", "linked.so")
    run("llvm-objcopy-19", "--remove-section", ".comment", "linked.so", "librenamed.so")
    return "librenamed.so"


def test_the_same_file_shows_no_change_though_the_rules_differ():
    library = built(0)
    assert value(library, "rodata") - value(BASELINE, "rodata") == 4000
    for pair in ((BASELINE, library), (library, BASELINE)):
        for views in ("section", "class,kind,symbol", "gpu,unit,symbol"):
            change = report("compare", *pair, f"--by={views}")
            assert change["rows"] == []
            assert {total["delta"] for total in change["totals"].values()} == {0}
    metrics = ("code", "rodata", "stripped", "gpu:compute_90")
    limits = [f"--max-growth={metric}=0" for metric in metrics]
    gate = report("gate", library, "--baseline", BASELINE, *limits)
    assert [check["delta"] for check in gate["budgets"]] == [0] * len(metrics)


def test_a_real_change_is_the_only_one():
    library = built(4096)
    change = report("compare", BASELINE, library, "--by=symbol")
    rows = by_name(change["rows"])
    assert {name: row["delta"]["vm"] for name, row in rows.items()} == {"table": 4096}
    assert change["totals"]["code"]["delta"] + change["totals"]["rodata"]["delta"] == 4096
    assert "written by an earlier binheft" in " ".join(change["notes"])
    assert "stripped" not in change["totals"]
    status, out, err = cli("gate", library, "--baseline", BASELINE, "--max-growth=stripped=1M")
    assert (status, "make the snapshot again" in out + err) == (2, True)


def test_a_function_in_the_place_of_another_takes_its_table_entries_too():
    cli("snapshot", built(0), "--output", "today.binheft")
    library = built(0, function="fly")

    def changes(baseline):
        rows = report("compare", baseline, library, "--by=symbol")["rows"]
        return {row["name"]: (row["status"], row["delta"]) for row in rows}

    assert changes(BASELINE) == changes("today.binheft")
    assert changes(BASELINE).keys() == {"run", "fly"}


def test_a_corrected_extent_is_no_change_since_a_snapshot_from_before_it(monkeypatch):
    def library(size):
        source = f"extern int x; int x; char own[{size}] = {{1}}; int main() {{ return own[x]; }}"
        run("x86_64-w64-mingw32-gcc", "-xc", "-", "-o", "a.exe", stdin=source)
        return "a.exe"

    def changes():
        rows = report("compare", "old.binheft", "a.exe", "--by=symbol")["rows"]
        return {row["name"]: row["delta"]["vm"] for row in rows}

    with monkeypatch.context() as earlier:
        earlier.setattr("binheft.ledger.attribution._ONE_WORD", (b"__dso_handle",))
        earlier.setattr("binheft.ledger.sections.REVISION", 0)
        cli("snapshot", library(4096), "--output", "old.binheft")
    assert _refptr_sizes("old.binheft") != _refptr_sizes("a.exe") == {8}
    assert changes() == {}
    library(8192)
    assert changes() == {"own": 4096}
    assert report("compare", "old.binheft", "a.exe")["totals"]["stripped"]["delta"] == 4096


def _refptr_sizes(path):
    rows = report("size", path, "--by=symbol", "--only=rodata", "--match=^.refptr", "--top=0")
    return {row["vm"] for row in rows["rows"]}


def test_inlined_code_that_was_read_otherwise_is_no_change(monkeypatch):
    source = (
        "static inline int twice(int x) { return 2 * x * x; } int f(int x) { return twice(x); }"
    )
    run("gcc", "-shared", "-g", "-O2", "-xc", "-", "-o", "a.so", stdin=source)
    cli("snapshot", "a.so", "--output", "a.binheft")
    snapshot = read_snapshot(Path("a.binheft"))
    ledger = snapshot.artifacts[0].binaries[0].ledger
    ledger.labels["inlined"] = ledger.labels["symbol"]
    for revision, changed in ((ledger.revision, {"f", "twice"}), (0, set())):
        monkeypatch.setattr(ledger, "revision", revision)
        write_snapshot(snapshot, Path("a.binheft"))
        assert (
            by_name(report("compare", "a.binheft", "a.so", "--by=inlined")["rows"]).keys()
            == changed
        )
