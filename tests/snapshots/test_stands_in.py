"""A snapshot answers as its binary does, and is written with care."""

import errno
import shutil
import zipfile
from pathlib import Path

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from benchmarks.corpus import fetch
from benchmarks.samples import build
from binheft.model.gate import INVENTORY_METRICS
from binheft.model.ledger import CLASSES, METRICS
from binheft.model.size import VIEWS
from tests.gate.driver import cli, refused, report

SAMPLES = ["elf.so", "elf.a", "a-mips.o", "x64.dll", "x86.lib", "mingw.dll", "fat.dylib"]
SAMPLES += ["arm64.a", "module.wasm"]
INPUTS = [*SAMPLES, "attach_amd64.dll", "all.zip"]
# A bare binary goes by the path that it is given as, and only firmware has regions.
SHARED_VIEWS = [view for view in VIEWS if view not in ("binary", "region")]
QUERIES = st.tuples(
    st.lists(st.sampled_from(SHARED_VIEWS), min_size=1, max_size=3, unique=True).map(
        lambda views: f"--by={','.join(views)}"
    ),
    st.sampled_from(["", "global_data", *CLASSES]).map("--only={}".format),
    st.sampled_from(["", "d", r"^\[", "Guard|text"]).map("--match={}".format),
    st.sampled_from([0, 1, 5]).map("--top={}".format),
)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Each input, and its snapshot under the same name in saved/."""
    folder = tmp_path_factory.mktemp("samples")
    for name in ("attach_amd64.dll", "attach_amd64.pdb"):
        shutil.copy(fetch(name), folder)
    with zipfile.ZipFile(folder / "all.zip", "w") as archive:
        for name in SAMPLES:
            archive.write(build(name, folder), f"lib/{name}")
        archive.write(folder / "x64.pdb", "lib/x64.pdb")
    for name in INPUTS:
        assert cli("snapshot", folder / name, "--output", folder / "saved" / name).status == 0
    return folder


def figures(*words):
    document = report(*words)
    return document["totals"], document["rows"]


@settings(max_examples=100)
@given(st.sampled_from(INPUTS), QUERIES)
def test_size_is_the_same(folder, name, query):
    assert figures("size", folder / "saved" / name, *query) == figures(
        "size", folder / name, *query
    )


@settings(max_examples=30)
@given(st.sampled_from(INPUTS), st.sampled_from(INPUTS), QUERIES)
@example("fat.dylib", "arm64.a", ("--by=symbol",))
def test_compare_is_the_same(folder, before, after, query):
    expected = figures("compare", folder / before, folder / after, *query)
    assert figures("compare", folder / "saved" / before, folder / after, *query) == expected
    assert figures("compare", folder / before, folder / "saved" / after, *query) == expected


@pytest.mark.parametrize("name", INPUTS)
def test_no_byte_differs_in_any_view(folder, name):
    views = f"--by={','.join(SHARED_VIEWS)}"
    assert report("compare", folder / "saved" / name, folder / name, views)["rows"] == []
    limits = [f"--max-growth={metric}=0" for metric in (*METRICS, *INVENTORY_METRICS)]
    if not name.endswith((".so", ".dylib")):
        limits.remove("--max-growth=static_initializers=0")
    checks = report("gate", folder / name, "--baseline", folder / "saved" / name, *limits)
    assert [check["delta"] for check in checks["budgets"]] == [0] * len(limits)


def test_one_slice_is_the_same(folder):
    query = ("--by=section,symbol", "--arch=arm64", "--top=0")
    saved = folder / "saved" / "fat.dylib"
    assert figures("size", saved, *query) == figures("size", folder / "fat.dylib", *query)
    assert "has no ppc slice" in refused("size", saved, "--arch=ppc")


def test_the_bytes_depend_on_neither_folder_nor_order(folder, tmp_path, monkeypatch):
    names = ["elf.so", "x64.dll", "all.zip"]
    cli("snapshot", *(folder / name for name in names), "--output", tmp_path / "first")
    for name in [*names, "x64.pdb", "elf.so.map"]:
        shutil.copy(folder / name, tmp_path)
    monkeypatch.chdir(tmp_path)
    cli("snapshot", *reversed(names), "--output", "second")
    assert Path("first").read_bytes() == Path("second").read_bytes()


def test_nothing_good_is_lost(folder, tmp_path, monkeypatch):
    library = Path(shutil.copy(folder / "elf.so", tmp_path))
    assert "is not replaced" in refused("snapshot", folder / "x64.dll", "--output", library)
    saved = Path(shutil.copy(folder / "saved" / "x64.dll", tmp_path / "saved"))
    before = saved.read_bytes()
    write = Path.write_bytes

    def fill_the_disk(path, content):
        write(path, content[:100])
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(Path, "write_bytes", fill_the_disk)
    assert "No space left" in refused("snapshot", library, "--output", saved)
    assert saved.read_bytes() == before
    assert sorted(tmp_path.iterdir()) == [library, saved]


def test_debug_files_are_for_the_binary_beside_a_snapshot(folder):
    saved, binary = folder / "saved" / "x64.dll", folder / "x64.dll"
    assert report("compare", saved, binary, "--by=symbol", "--debug-file", folder)["rows"] == []
    assert "is a snapshot" in refused("size", saved, "--debug-file", folder / "x64.pdb")
    assert "not written to stdout" in refused("snapshot", binary, "--output", "-")
