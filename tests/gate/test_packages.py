"""Directories, wheels and zips."""

from pathlib import Path

import pytest

from benchmarks.corpus import fetch
from binheft.ledger.pairing import pair_paths
from tests.gate.driver import TABLE, budget, cli, configure, report, value
from tests.packages.packing import saved, zipped
from tests.tools import by_name

OLD, NEW = Path("old/libfoo.so"), Path("build/libfoo.so")


@pytest.mark.parametrize(
    "pairs",
    [
        {"a/libort.so.1.22.0": "a/libort.so.1.23.2", "a/libort_shared.so": "a/libort_shared.so"},
        {"libort.1.22.0.dylib": "libort.1.23.dylib", "avcodec-58.dll": "avcodec-60.dll"},
        {"m.libs/libgfortran-040039e1.so.5.0.0": "m.libs/libgfortran-daac5196.so.5.0.0"},
        {"_m.cpython-39-x86_64-linux-gnu.so": "_m.cpython-312-x86_64-linux-gnu.so"},
        {"foo-1.0/x86/foo.so": "foo-1.1/x86/foo.so", "foo-1.0/arm/foo.so": "foo-1.1/arm/foo.so"},
        {"libz.so.1": "libz.so.2", "libz.so.1.3": "libz.so.2.0"},
        {"lib32.so": "build/lib32.so", "lib64.so": "build/lib64.so"},
        {"foo-2.0rc1-py3-none.whl": "foo-2.0-py3-none.whl"},
    ],
)
def test_files_pair_across_versions(pairs):
    before, after = [*pairs, "libgone.so"], ["libnew.so", *reversed(pairs.values())]
    assert pair_paths(before, after) == {new: old for old, new in pairs.items()}


def test_a_doubtful_file_is_not_paired():
    assert pair_paths(["libfoo1.so", "libfoo2.so"], ["libfoo3.so"]) == {}


def test_wheels_compare_and_gate_library_by_library(pair):
    dll = fetch("attach_amd64.dll")
    old = saved("foo-1.0.whl", zipped({"foo/libfoo.so.1.0": OLD, "foo/a.dll": dll, "a.py": "x"}))
    new = saved("foo-1.1.whl", zipped({"foo/libfoo.so.1.1": NEW, "foo/b.pyd": dll, "a.py": "xy"}))
    rows = by_name(report("compare", old, new)["rows"])
    assert {name: (row["status"], row["delta"]["file"]) for name, row in rows.items()} == {
        "foo/libfoo.so.1.1": ("changed", NEW.stat().st_size - OLD.stat().st_size),
        "foo/a.dll": ("removed", -dll.stat().st_size),
        "foo/b.pyd": ("added", dll.stat().st_size),
    }
    assert value(new, "file") == NEW.stat().st_size + dll.stat().st_size
    assert "Only binaries are counted" in cli("gate", new, "--max=file=1G").out
    configure(budget("foo/libfoo.so.*", "rodata", max_growth="1k"))
    cli("snapshot", old, "--output", "old.binheft")
    for baseline in (old, "old.binheft"):
        (check,) = report("gate", new, "--baseline", baseline)["budgets"]
        assert (check["path"], check["delta"]) == ("foo-1.1.whl/foo/libfoo.so.1.1", TABLE)
        assert check["symbols"][0]["name"] == "lookup_table"
