"""The download of packages, folders and bare binaries."""

import csv
import io
import os
import zipfile
from pathlib import Path

import pytest

from tests.gate.driver import cli, refused, report, value
from tests.packages.packing import LARGE, PACKAGES, SMALL, noise, packed, saved, size_of, zipped
from tests.tools import by_name

WEIGHTS = 300_000
FILES = {"lib/libt.so": LARGE, "share/blank.txt": bytes(200_000)}


@pytest.mark.parametrize("name", PACKAGES)
def test_every_kind_gives_its_own_size_and_every_file(name):
    package = packed(name, FILES | {"share/weights.bin": noise(WEIGHTS)})
    document = report("size", package)
    totals, entries = document["totals"], by_name(document["entries"])
    assert (totals["download"], totals["file"]) == (size_of(package), size_of(LARGE))
    assert totals["rodata"] == 50_000
    assert sum(entry["download"] for entry in entries.values()) == size_of(package)
    assert entries["share/blank.txt"]["unpacked"] == 200_000
    assert entries["share/weights.bin"]["download"] == pytest.approx(WEIGHTS, rel=0.02)
    assert (entries["share/blank.txt"]["download"] < 1000) == (name != "a.tar")
    assert entries["lib/libt.so"]["estimated"] == name.startswith(("a.tar.", "a.deb", "a.conda"))
    assert "to download and" in cli("size", package).out.splitlines()[0]


@pytest.mark.parametrize("name", ["a.whl", "a.tar.xz", "a.deb"])
def test_a_data_file_is_growth_and_is_named(name):
    old = packed(f"old-{name}", FILES | {"a-1.0.dist-info/METADATA": noise(900, seed=2)})
    files = FILES | {"a-1.1.dist-info/METADATA": noise(900, seed=2), "weights.bin": noise(WEIGHTS)}
    new = packed(name, files)
    cli("snapshot", old, "--output", "old.binheft")
    for baseline in (old, "old.binheft"):
        status, out, _ = cli("gate", new, "--baseline", baseline, "--max-growth=download=100k")
        assert (status, "weights.bin" in out) == (1, True)
        change = report("compare", baseline, new)
        assert change["totals"]["download"]["delta"] == size_of(new) - size_of(old)
        assert sum(own["delta"] for own in change["entries"]) == size_of(new) - size_of(old)
        assert set(by_name(change["entries"])) <= {"weights.bin", "[package headers]"}
        assert "weights.bin" in cli("compare", baseline, new).out.splitlines()[0]


def test_a_moved_file_is_no_growth_and_noise_keeps_its_size():
    alike = {f"lib{number}.so": LARGE for number in range(20)}
    old = packed("old.tar.xz", alike | {"here.bin": noise(WEIGHTS)})
    new = packed("new.tar.xz", alike | {"there.dat": noise(WEIGHTS), "new": noise(90_000, seed=2)})
    assert by_name(report("size", new)["entries"])["new"]["download"] == 90_000
    changes = report("compare", old, new)["entries"]
    assert set(by_name(changes)) <= {"new", "[package headers]"}
    assert min(own[side] for own in changes for side in ("before", "after")) >= 0


def test_the_entries_of_a_zip_are_those_of_its_directory():
    wheel = packed("a.whl", FILES | {"inner.jar": zipped({"libs.so": SMALL}), ".git/x": b"x"})
    listing = csv.DictReader(io.StringIO(cli("size", wheel, "--download", "--format=csv").out))
    found = {row["name"]: (int(row["download"]), int(row["unpacked"])) for row in listing}
    del found["[package headers]"]
    with zipfile.ZipFile(wheel) as archive:
        assert found == {e.filename: (e.compress_size, e.file_size) for e in archive.infolist()}


def test_a_binary_or_folder_is_deflated_only_on_request():
    with zipfile.ZipFile(packed("a.zip", {"large": LARGE, "small": SMALL})) as archive:
        large, small = (entry.compress_size for entry in archive.infolist())
    cli("snapshot", LARGE, "--output", "a.binheft")
    for given in (LARGE, "a.binheft"):
        assert "download" not in report("size", given)["totals"]
        assert report("size", given, "--download")["totals"]["download"] == large
        assert value(given, "download") == large
    saved("dist/a.so", SMALL)
    packed("dist/a.whl", FILES)
    assert value("dist", "download") == small + size_of("dist/a.whl")
    cli("snapshot", "dist", "--output", "dist.binheft")
    assert "--download" in refused("size", "dist.binheft", "--download")


def test_a_package_without_binaries_has_a_download_and_nothing_else():
    wheel = packed("a.whl", {"weights.bin": noise(WEIGHTS)})
    assert "holds no library" in refused("size", wheel)
    cli("snapshot", wheel, "--download", "--output", "a.binheft")
    for given in (wheel, "a.binheft"):
        assert report("size", given, "--download")["totals"]["download"] == size_of(wheel)
        assert value(given, "download") == size_of(wheel)
        assert cli("gate", given, "--max=download=1G", "--max=code=1k").status == 2


def test_a_damaged_library_does_not_cost_the_download():
    wheel = packed("a.whl", {"a.so": SMALL, "cut.so": LARGE.read_bytes()[:999], "b.zip": b"PK\3\4"})
    assert "cut.so: truncated" in refused("size", wheel)
    assert value(wheel, "download") == size_of(wheel)
    skipped = report("size", wheel, "--download")["skipped"]
    assert {own["name"] for own in skipped} == {"cut.so", "b.zip"}


@pytest.mark.parametrize("given", ["a.whl", "a.tar.gz", "a.tar.gz.tree"])
def test_savings_finds_files_that_are_there_twice(given):
    files = {"libt.so": LARGE, "libt.so.1": LARGE, "libt.so.1.2": LARGE, "a.bin": noise(5000)}
    files |= {"b.bin": noise(5000, seed=2), "a/__init__.py": b"\n", "b/__init__.py": b"\n"}
    packed(given.removesuffix(".tree"), files)
    if Path(given).is_dir():
        os.link(f"{given}/a.bin", f"{given}/linked.bin")
    findings = {finding["kind"]: finding for finding in report("savings", given)["findings"]}
    (item,) = findings["duplicate-files"]["items"]
    assert (item["name"], item["bytes"], item["count"]) == ("libt.so", 2 * size_of(LARGE), 3)
