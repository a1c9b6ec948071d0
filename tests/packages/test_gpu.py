"""CUDA code by architecture and by kernel."""

import zlib

import pytest

from tests.gate.driver import cli, refused, report, value
from tests.packages.fatbins import (
    CUBIN,
    ENTRY_HEADER,
    HEADER,
    LZ4,
    PTX,
    SUFFIX_A,
    ZSTD,
    cubin,
    embedded,
    entry,
    fatbin,
)
from tests.packages.packing import packed, saved
from tests.tools import by_name, run

KERNEL = b".visible .entry _Z3addPf(\n\t.param .u64 x\n)\n{\n\t{\n\tmov.u32 %r1, 1;\n\t}\n\tret;\n}"
SOURCE = (
    b"// Generated for the tests of a library that computes nothing at all\n.target sm_90\n"
    b".extern .func (.param .b32 r) vprintf\n(\n.param .b64 a\n)\n;\n" + KERNEL + b"\n"
    b".global .b8 table[2] = {1, 2};\n\0"
)


def kernels(path):
    rows = report("size", path, "--by=gpu,symbol", "--top=0")["rows"]
    return {row["name"]: by_name(row["children"]) for row in rows}


def findings(path):
    return {finding["kind"]: finding for finding in report("savings", path)["findings"]}


@pytest.mark.parametrize(
    ("name", "command", "section"),
    [
        ("a.so", "gcc -shared", ".nv_fatbin"),
        ("a.o", "gcc -c", "__nv_relfatbin"),
        ("a.a", "gcc -c", ".nv_fatbin"),
        ("a.dll", "x86_64-w64-mingw32-gcc -shared -s", ".nv_fatbin"),
        ("a.obj", "x86_64-w64-mingw32-gcc -c", ".nv_fatbin"),
        ("a.fatbin", "", ""),
    ],
)
def test_architectures_and_kernels_in_every_kind_of_file(name, command, section):
    entries = {
        "sm_80": entry(CUBIN, 80, cubin(_Z3addPf=3000, plain=700)),
        "sm_90a": entry(CUBIN, 90, cubin(_Z3addPf=5000), SUFFIX_A),
        "compute_90": entry(PTX, 90, SOURCE),
    }
    first, *others = entries.values()
    content = fatbin(first) + bytes(24) + fatbin(*others)
    if name == "a.a":
        run("ar", "rc", name, embedded("a.o", content, command, section))
    else:
        embedded(name, content, command, section) if command else saved(name, content)
    cli("snapshot", name, "--output", "a.binheft")
    for given in (name, "a.binheft"):
        rows = by_name(report("size", given, "--by=gpu")["rows"])
        for arch, stored in entries.items():
            assert rows[arch]["file"] == value(given, f"gpu:{arch}") == len(stored)
        found = kernels(given)
        assert [found[arch]["add(float*)"]["file"] for arch in entries] == [3000, 5000, len(KERNEL)]
        assert found["sm_80"]["plain"] == {"name": "plain", "file": 700, "vm": 700}
        assert "vprintf" not in found["compute_90"]
    assert "Generated for" not in cli("strings", name).out


@pytest.mark.parametrize("flag", [LZ4, ZSTD])
def test_a_kernel_gets_an_estimated_share_of_a_compressed_entry(flag):
    code = cubin(large=60_000, small=20_000)
    stored = entry(CUBIN, 90, code, flag)
    library = embedded("a.so", fatbin(stored))
    assert report("size", library)["gpu"] == [
        {"name": "sm_90", "entries": 1, "stored": len(stored), "unpacked": len(code)}
    ]
    found = kernels(library)["sm_90"]
    assert found["large"]["file"] == pytest.approx(30_000, rel=0.02)
    assert found["small"]["file"] == pytest.approx(10_000, rel=0.02)
    assert found["large"]["inferred"]


def test_what_does_not_fit_stays_one_row():
    good, unknown = entry(CUBIN, 80, cubin(kernel=900)), entry(77, 90, bytes(400))
    garbled = entry(CUBIN, 90, cubin(kernel=900), ZSTD)
    garbled = garbled[:ENTRY_HEADER] + garbled[ENTRY_HEADER:][::-1]
    boastful = entry(CUBIN, 70, bytes(64), LZ4)
    boastful = boastful[:56] + (1 << 40).to_bytes(8, "little") + boastful[ENTRY_HEADER:]
    content = fatbin(garbled, boastful, unknown) + fatbin(good) + fatbin(good)[:100]
    found = kernels(saved("a.fatbin", content))
    assert found["[unreadable GPU code]"]["[unreadable GPU code]"]["file"] == len(unknown) + 100
    assert found["[GPU code headers]"]["[GPU code headers]"]["file"] == 2 * HEADER
    assert found["sm_80"]["kernel"]["file"] == 900
    assert "binheft does not know" in cli("size", "a.fatbin").out
    assert cli("gate", "a.fatbin", "--max=gpu:sm_80=1M").status == 2
    for arch, stored in (("sm_90", garbled), ("sm_70", boastful)):
        assert found[arch]["[GPU code that was not unpacked]"]["file"] == len(stored) - ENTRY_HEADER


def test_a_new_architecture_and_a_grown_kernel_are_named():
    older = entry(CUBIN, 80, cubin(same=1000, grows=1000))
    old = embedded("old.so", fatbin(older))
    added = entry(CUBIN, 90, cubin(same=1000))
    new = embedded("new.so", fatbin(entry(CUBIN, 80, cubin(same=1000, grows=9000)), added))
    changes = by_name(report("compare", old, new)["gpu"])
    assert (changes["sm_80"]["delta"], changes["sm_90"]["delta"]) == (8000, len(added))
    status, out, _ = cli("gate", new, "--baseline", old, "--max-growth=gpu:SM_80=1k")
    assert (status, "grows" in out) == (1, True)
    assert "sm_80" in refused("gate", old, "--max=gpu:sm_800=1M")


def test_two_builds_of_one_source_show_no_change():
    for name, ids in (("one", "00001a2b 8f68c753 12345"), ("two", "00003c4d fd641055 23456")):
        process, path, number = ids.split()
        space = f"_GLOBAL__N__{path}_4_a_cu_43cf90c4_{number}"
        code = cubin(
            **{f"_ZN{len(space)}{space}6hiddenEPf": 900, f"k_tmpxft_{process}_00000000_7": 64}
        )
        source = f"tmpxft_{process}_00000000-6_a.cudafe1.c"
        embedded(f"{name}.so", fatbin(entry(CUBIN, 90, code)), "gcc -g -shared", source=source)
    assert report("compare", "one.so", "two.so", "--by=gpu,unit,symbol")["rows"] == []
    assert "(anonymous namespace)::hidden(float*)" in kernels("two.so")["sm_90"]


def test_savings_gives_the_download_of_each_architecture():
    entries = [entry(CUBIN, 80, cubin(a=90_000)), entry(CUBIN, 90, cubin(a=150_000), ZSTD)]
    whole = embedded("a.so", fatbin(*entries))
    items = by_name(findings(packed("a.whl", {"a.so": whole}))["gpu-architectures"]["items"])
    for arch, other in (("sm_80", entries[1]), ("sm_90", entries[0])):
        without = embedded("b.so", fatbin(other))
        saving = len(zlib.compress(whole.read_bytes())) - len(zlib.compress(without.read_bytes()))
        assert items[arch]["bytes"] == pytest.approx(saving, rel=0.02)


def test_savings_finds_kernels_that_are_there_twice():
    first = fatbin(*(entry(CUBIN, sm, cubin(twice=4000, namesake=800)) for sm in (80, 90)))
    second = fatbin(*(entry(CUBIN, sm, cubin(twice=4000, namesake=900)) for sm in (80, 90)))
    for path in (embedded("a.so", first + second), saved("a.fatbin", first + second)):
        (item,) = findings(path)["duplicate-kernels"]["items"]
        assert (item["name"], item["bytes"], item["count"]) == ("twice", 2 * 4000, 2)
    assert "duplicate-kernels" not in findings(embedded("b.so", first))
