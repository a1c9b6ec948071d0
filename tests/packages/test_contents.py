"""Which files of a folder or package count, what is said of the others, and its limits."""

import gzip
import io
import os
import random
import struct
import tarfile
import zipfile
from functools import partial
from pathlib import Path

import pytest

from benchmarks.corpus import fetch
from binheft.formats.containers import unpacking
from binheft.ledger import parallel
from tests.gate.driver import cli, library, refused, report
from tests.packages.packing import LARGE, SMALL, TARS, file_sizes, packed, saved, size_of, zipped
from tests.tools import binheft, run

POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n"


def skipped(package, *flags):
    return {own["name"]: own["reason"] for own in report("size", package, *flags)["skipped"]}


def test_a_build_folder_counts_each_linked_file_once():
    saved("build/libfoo.so", LARGE)
    saved("build/CMakeFiles/a.out", SMALL)
    run("gcc", "-c", "core.c", "-o", "build/core.o")
    run("objcopy", "--only-keep-debug", LARGE, "build/libfoo.so.debug")
    Path("build/libalias.so").symlink_to("libfoo.so")
    Path("build/loop").symlink_to(".")
    Path("build/libc.so").write_text("GROUP ( libc.so.6 )")
    assert file_sizes("build") == {"libfoo.so": size_of(LARGE)}
    assert skipped("build") == {
        "CMakeFiles": "tool-folder",
        "core.o": "intermediate",
        "libc.so": "linker-script",
    }
    assert cli("gate", "build", "--max=rodata=1M").status == 0
    Path("build/libfoo.so").unlink()
    Path("build/teapot.obj").write_text("v 0 0 0")
    assert list(file_sizes("build")) == ["core.o"]


@pytest.mark.parametrize(
    ("name", "content", "reason"),
    [
        ("libb.so", b"", "not-a-binary"),
        ("libb.so.1.2", POINTER, "not-a-binary"),
        ("B.DLL", b"<html>Not found</html>", "not-a-binary"),
        ("libb.a", POINTER, "not-a-binary"),
        ("b.whl", POINTER, "unreadable"),
        ("b.tar.gz", gzip.compress(bytes(range(200)) * 9)[:-20], "unreadable"),
        ("sample.dat", b"MZ" + bytes(600), "malformed"),
        ("libb.so", "nowhere", "broken-link"),
        ("plugins", "..", "linked-folder"),
    ],
    ids=range(9),
)
def test_what_may_hide_code_is_named_and_stops_a_gate(name, content, reason):
    saved("dist/liba.so", SMALL)
    if isinstance(content, str):
        Path("dist", name).symlink_to(content)
    else:
        saved(f"dist/{name}", content)
    cli("snapshot", "dist", "--output", "dist.binheft")
    for given in ("dist", "dist.binheft"):
        assert skipped(given) == {name: reason}
        status, out, err = cli("gate", given, "--max=rodata=1M")
        assert (status, name in out + err) == (2, True)


def test_a_zip_as_windows_and_macos_write_it():
    entries = {"lib\\": "", "lib\\foo.so": LARGE, "__MACOSX/lib/._foo.so": b"\0\5\x16\7"}
    assert file_sizes(saved("a.ZIP", zipped(entries))) == {"lib/foo.so": size_of(LARGE)}
    assert skipped("a.ZIP") == {"__MACOSX": "tool-folder"}


def test_names_that_a_disk_may_not_take_are_measured_all_the_same(monkeypatch):
    entries = {"d/" * 1500 + "a.so": SMALL, "n" * 300 + ".so": LARGE, "C:/nul.so": SMALL}
    entries |= {"x": SMALL, "x/y.so": LARGE, "Lib.so": SMALL, "lib.so": LARGE}
    # A disk that ignores letter case, as those of Windows and macOS do.
    created = unpacking.Scratch.new
    monkeypatch.setattr(unpacking.Scratch, "new", lambda own, name: created(own, name.lower()))
    assert file_sizes(packed("a.zip", entries)) == {n: size_of(f) for n, f in entries.items()}


def test_a_tar_puts_nothing_outside_its_folder(tmp_path):
    names = ["../../up.so", f"{tmp_path}/absolute.so", "link/through.so"]
    with tarfile.open("a.tar", "w") as archive:
        link = tarfile.TarInfo("link")
        link.type, link.linkname = tarfile.SYMTYPE, str(tmp_path)
        archive.addfile(link)
        for name in names:
            entry = tarfile.TarInfo(name)
            entry.size = size_of(SMALL)
            archive.addfile(entry, io.BytesIO(SMALL.read_bytes()))
    before = sorted(tmp_path.iterdir())
    assert file_sizes("a.tar") == {name.lstrip("/"): size_of(SMALL) for name in names}
    assert sorted(tmp_path.iterdir()) == before


@pytest.mark.parametrize("name", ["a.zip", "a.tar.gz"])
def test_a_pdb_in_the_package_names_its_dll(name):
    files = {f"bin/attach_amd64.{end}": fetch(f"attach_amd64.{end}") for end in ("dll", "pdb")}
    inside = report("size", packed(name, files), "--by=symbol", "--top=5")
    alone = report("size", fetch("attach_amd64.dll"), "--by=symbol", "--top=5")
    assert inside["rows"] == alone["rows"] and "PDB attach_amd64.pdb" in inside["sources"]


def test_arch_picks_an_abi():
    abis = {"arm64-v8a": "aarch64-linux-android", "armeabi-v7a": "armv7-linux-androideabi"}
    for abi, triple in abis.items():
        library(f"{abi}.so", f"--target={triple} -nostdlib -fuse-ld=lld", "clang", a_c="int a;")
    files = {f"lib/{abi}/liba.so": Path(f"{abi}.so") for abi in abis} | {"lib/x86_64/a.so": SMALL}
    cli("snapshot", packed("a.apk", files), "--output", "a.binheft")
    spellings = {"arm64-v8a": ["arm64", "arm64-v8a", "AArch64"], "armeabi-v7a": ["armeabi-v7a"]}
    for given in ("a.apk", "a.binheft"):
        for abi, typed in spellings.items():
            for arch in typed:
                sizes = file_sizes(given, f"--arch={arch}")
                assert sizes == {f"lib/{abi}/liba.so": size_of(f"{abi}.so")}
        assert report("size", given, "--arch=x64")["totals"]["download"] == size_of("a.apk")
        assert "it holds arm64, arm, x86_64" in refused("size", given, "--arch=x86")


def test_packages_nest_up_to_the_limit():
    three = packed("three.tar.gz", {"a.zip": zipped({"b.deb": packed("b.deb", {"a.so": LARGE})})})
    assert file_sizes(three) == {"a.zip/b.deb/a.so": size_of(LARGE)}
    assert "nested more than 3 deep" in refused("size", packed("x.zip", {"c.tgz": three}))
    four = zipped({"a.zip": zipped({"b.zip": zipped({"c.zip": zipped({"a.so": SMALL})})})})
    assert "nested more than 3 deep" in refused("size", saved("four.zip", four))


def test_a_tar_that_is_test_data_does_not_cost_the_package():
    huge = tarfile.TarInfo("a.so")
    huge.size = 17 << 30
    wheel = packed("a.whl", {"a.so": SMALL, "tests/huge.tar": huge.tobuf()})
    assert file_sizes(wheel) == {"a.so": size_of(SMALL)}
    assert skipped(wheel) == {"tests/huge.tar": "unreadable"}


def test_a_package_past_a_limit_is_refused_before_a_binary_is_unpacked(monkeypatch):
    big = bytearray(zipped({"libfoo.so": LARGE}))
    struct.pack_into("<I", big, big.rindex(b"PK\1\2") + 24, 3 << 30)
    outer = packed("a.zip", {"libfoo.so": LARGE} | {f"{n}.zip": bytes(big) for n in range(6)})
    huge = tarfile.TarInfo("a.so")
    huge.size = 17 << 30
    monkeypatch.delattr(unpacking.Contents, "_unpack_zip")
    for package in (outer, saved("a.tgz", gzip.compress(huge.tobuf()))):
        assert "more than the limit of 16.0 GiB" in refused("size", package)
    monkeypatch.setattr(unpacking, "MAX_ENTRIES", 6)
    for package in (outer, packed("a.tar", dict.fromkeys("abcdefg", b""))):
        assert "more than the limit of 6 files" in refused("size", package)


def test_a_bad_package_gets_one_line():
    long_name = tarfile.TarInfo("a")
    long_name.type, long_name.size = tarfile.GNUTYPE_LONGNAME, 1 << 32
    deb = packed("a.deb", {"a.so": SMALL}).read_bytes()
    for content, message in [
        (zipped({"../libfoo.so": LARGE}), "outside its folder"),
        (zipped({"libfoo.so": LARGE, "./libfoo.so": SMALL}), "holds libfoo.so twice"),
        (zipped({"libfoo.so": LARGE}, zipfile.ZIP_LZMA), "unpack the zip first"),
        (zipped({"libfoo.so": LARGE})[:-30], "damaged or truncated zip"),
        (zipped({"libfoo.so": LARGE.read_bytes()[:999]}), "bad/libfoo.so: truncated"),
        (zipped({"a.py": "x"}), "holds no library"),
        (zipped({}), "holds no library"),
        (gzip.compress(SMALL.read_bytes()), "is compressed, and not a tar"),
        (gzip.compress(long_name.tobuf()), "impossible size"),
        (deb[: deb.index(b"data.tar")], "has no data.tar"),
    ]:
        assert message in refused("size", saved("bad", content))


@pytest.mark.parametrize("name", TARS)
def test_a_tar_that_is_cut_short_is_never_a_smaller_one(name):
    whole = packed(name, {"a.so": SMALL, "b.so": LARGE}).read_bytes()
    # A plain tar is also cut between its two files.
    second = whole.rfind(b"\x7fELF") - 512 if name == "a.tar" else len(whole) - 12
    for length in (len(whole) // 2, second):
        assert "truncated" in refused("size", saved("cut", whole[:length]))


def test_a_damaged_zip_gives_the_right_total_or_one_line():
    good, seeded = zipped({"libfoo.so": SMALL}), random.Random(1)
    for _ in range(100):
        content = bytearray(good)
        content[seeded.randrange(-120, 60)] ^= 1 << seeded.randrange(8)
        status, out, err = cli("size", saved("a.zip", content), "--format=json")
        if status:
            assert (status, len(err.splitlines()), "fault in" in err) == (2, 1, False), err
        else:
            assert f'"file": {size_of(SMALL)},' in out


def test_workers_give_what_one_process_does(monkeypatch):
    files = {f"lib{number}.so": (SMALL, LARGE)[number % 2] for number in range(12)}
    package, query = packed("a.whl", files), ("--by=binary,symbol", "--top=0")
    monkeypatch.setattr(parallel, "cores", lambda: 1)
    alone = report("size", package, *query)
    monkeypatch.setattr(parallel, "cores", lambda: 2)
    assert report("size", package, *query) == alone
    packed("a.tar", files)
    for other in ("a.tar", "a.tar.tree"):
        done = binheft("compare", package, other, "--by=symbol")
        assert (done.returncode, done.stderr) == (0, "")
    broken = packed("b.whl", files | {"cut.so": LARGE.read_bytes()[:999]})
    assert "b.whl/cut.so: truncated" in refused("size", broken)


def test_two_jobs_run_at_once(monkeypatch):
    os.mkfifo("pipe")
    monkeypatch.setattr(parallel, "cores", lambda: 2)
    # Opening either end of a pipe waits until the other is open, so no one process can do both.
    jobs = [partial(os.open, "pipe", mode) for mode in (os.O_RDONLY, os.O_WRONLY)]
    assert all(number > 2 for number in parallel.on_all_cores(jobs, [1 << 30] * 2))
