"""The `stripped` metric, against what the strip programs really leave."""

import pytest

from benchmarks.samples import build
from tests.gate.driver import cli, report, value
from tests.packages.packing import LARGE, SMALL, packed, size_of
from tests.tools import run

MINGW = "x86_64-w64-mingw32-strip"


@pytest.fixture(scope="module")
def samples(tmp_path_factory):
    return tmp_path_factory.mktemp("samples")


def stripped(path, command="strip"):
    run(*command.split(), path, "-o", "stripped")
    return size_of("stripped")


@pytest.mark.parametrize(
    ("name", "command", "tolerance"),
    [
        *((name, "strip", 0) for name in ("elf.so", "lld.so", "mold.so", "dwarf4.so", "mini.so")),
        ("mingw.dll", MINGW, 0),
        ("x64.dll", "llvm-strip", 0),
        # The order of names in a string table decides which of them share their ends.
        *((name, "llvm-strip", 16) for name in ("arm64.dylib", "x86_64.dylib", "fat.dylib")),
        ("module.wasm", "llvm-strip", 32),
        ("elf.a", "strip -S", 300),
        ("arm64.a", "llvm-strip -S", 300),
    ],
)
def test_it_is_what_strip_leaves(samples, name, command, tolerance):
    path = build(name, samples)
    assert abs(report("size", path)["totals"]["stripped"] - stripped(path, command)) <= tolerance


def test_a_segment_that_patchelf_put_after_the_debug_information():
    run("patchelf", "--set-rpath", "/a/long/path" * 40, LARGE)
    assert value(LARGE, "stripped") == pytest.approx(stripped(LARGE), abs=8)


def test_a_package_and_a_gate_on_growth():
    small, large = stripped(SMALL), stripped(LARGE)
    assert value(packed("a.whl", {"a.so": SMALL, "b.so": LARGE}), "stripped") == small + large
    cli("snapshot", SMALL, "--output", "small.binheft")
    gate = report("gate", LARGE, "--baseline=small.binheft", "--max-growth=stripped=1k")
    (check,) = gate["budgets"]
    assert (check["delta"], check["symbols"][0]["name"]) == (large - small, "table")
