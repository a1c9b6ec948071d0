"""The file itself: version 1 stays readable, docs/snapshots.md describes it, damage is refused."""

import json
import random
import re
import struct
import tracemalloc
from pathlib import Path

import pytest
import zstandard

from binheft.ledger.snapshot import read_snapshot
from binheft.model.image import Kind
from binheft.model.sections import Class
from tests.gate.driver import cli, refused, report, value
from tests.tools import ROOT, by_name, run

SAMPLE = Path(__file__).parent / "version1" / "sample.binheft"
HEADER = struct.Struct("<12sIQQQ")


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def unpacked(path):
    data = Path(path).read_bytes()
    header = HEADER.unpack_from(data)
    content = zstandard.decompress(data[HEADER.size :])
    return header, json.loads(content[: header[2]]), content[header[2] :]


def repacked(header, index, columns):
    text = index if isinstance(index, bytes) else json.dumps(index).encode()
    frame = zstandard.ZstdCompressor(write_checksum=True).compress(text + columns)
    head = HEADER.pack(*header[:2], len(text), len(columns), header[4])
    Path("made.binheft").write_bytes(head + frame)
    return "made.binheft"


def test_version_1_gives_the_sizes_that_ls_and_size_gave():
    files = {row["name"]: row["file"] for row in report("size", SAMPLE)["rows"]}
    assert files == {
        "libsample.so": 100_280,
        "package/fat.dylib": 148_848,
        "package/sample.lib": 43_980,
    }
    rows = by_name(report("size", SAMPLE, "--by=binary,section", "--top=0")["rows"])
    sections = by_name(rows["libsample.so"]["children"])
    assert [sections[name]["vm"] for name in (".text", ".rodata", ".bss")] == [253, 41_472, 5064]
    rows = by_name(report("size", SAMPLE, "--by=binary,symbol", "--only=global_data")["rows"])
    symbols = {row["name"]: row["vm"] for row in rows["libsample.so"]["children"]}
    planted = {"tables::large": 40_960, "tables::written": 700, "tables::zeroed": 5000}
    assert planted.items() <= symbols.items()
    units = by_name(report("size", SAMPLE, "--by=unit,symbol", "--only=rodata")["rows"])
    assert units["src/sample.cpp"]["children"][0]["vm"] == 300


def test_version_1_answers_every_kind_of_rule():
    Path("binheft.toml").write_text("""
        budget = [
          { path = "libsample.so", metric = "exported_symbols", max = 0 },
          { path = "package/fat.dylib", metric = "exported_symbols", max = 0 },
          { path = "libsample.so", metric = "static_initializers", max = 0 },
          { path = "libsample.so", metric = "doc_strings", max = 0 },
          { path = "libsample.so", metric = "private", max = 0 },
          { command = "./app", metric = "heap_peak", max = 0 },
        ]
        [[forbid]]
        path = "libsample.so"
        symbol = "run_alias"
        export = "doc"
        import = "outside"
        string = ["two tensors", "bare word"]
    """)
    result = report("gate", SAMPLE)
    assert [own["value"] for own in result["budgets"]] == [8, 14, 2, 131, 98_304, 123_456]
    assert [own["matches"][0]["name"][:12] for own in result["forbidden"]] == [
        "run_alias",
        "doc",
        "outside",
        "Computes the",
        "bare word",
    ]


def test_a_reader_written_from_the_docs_reads_a_new_snapshot():
    Path("a.c").write_text("const char table[70000] = {1};")
    run("gcc", "-shared", "a.c", "-o", "liba.so")
    cli("snapshot", "liba.so", "--output", "a.binheft")
    header, index, columns = unpacked("a.binheft")

    def integers(place):
        at, count = place["offset"], place["count"]
        stored = columns[at : at + count * place["width"]]
        return [int.from_bytes(stored[row::count], "little") for row in range(count)]

    def names(place):
        at = place["offset"]
        return [columns[at : (at := at + length)] for length in integers(place["lengths"])]

    assert header[:2] == (b"\x89binheft\r\n\x1a\n", 2)
    assert header[4] == sum(map(int, re.findall(r'"count": (\d+)', json.dumps(index))))
    ledger = index["artifacts"][0]["binaries"][0]["ledger"]
    assert sum(integers(ledger["file"])) == Path("liba.so").stat().st_size
    symbols = ledger["labels"]["symbol"]
    owners = [names(symbols["names"])[code] for code in integers(symbols["codes"])]
    classes = [ledger["class"]["words"][code] for code in integers(ledger["class"]["codes"])]
    assert (b"table", "rodata", 70_000) in zip(owners, classes, integers(ledger["vm"]), strict=True)


def test_the_docs_have_every_key_and_word():
    """Renaming or adding a class or kind changes the format."""
    documented = set(re.findall(r"`(\w+)`", (ROOT / "docs" / "snapshots.md").read_text()))
    index = unpacked(SAMPLE)[1] | {"commands": {}}
    keys = set(re.findall(r'"(\w+)":', json.dumps(index))) - set(index["artifacts"][0]["memory"])
    assert keys | {member.name.lower() for member in (*Class, *Kind)} <= documented


def test_a_file_that_is_not_whole_gets_one_line():
    good = SAMPLE.read_bytes()
    for content, message in [
        (good[:20], "truncated"),
        (good[:-1], "cut short"),
        (good + b"\n", "damaged"),
        (good[:999] + bytes([good[999] ^ 1]) + good[1000:], "checksum"),
        (good.replace(b"\r\n", b"\n"), "line endings were converted"),
        (good[:12] + b"\3" + good[13:], "was written by a newer binheft"),
    ]:
        Path("bad.binheft").write_bytes(content)
        assert message in refused("size", "bad.binheft")
    header, _, columns = unpacked(SAMPLE)
    assert "not JSON" in refused("size", repacked(header, b"[" * 500_000, columns))


@pytest.mark.parametrize(
    ("sizes", "limit"),
    [
        ((65 << 20, 0, 0), "64.0 MiB"),
        ((1, 1 << 30, 0), "1.00 GiB"),
        ((1, 1, 150_000_001), "150,000,000 numbers"),
    ],
)
def test_limits_are_checked_from_the_header_alone(sizes, limit):
    Path("big.binheft").write_bytes(SAMPLE.read_bytes()[:16] + struct.pack("<QQQ", *sizes))
    assert f"at most {limit}" in refused("size", "big.binheft")


def test_a_header_cannot_understate_the_contents():
    header, index, columns = unpacked(SAMPLE)
    assert "does not match" in refused("size", repacked((*header[:4], 10), index, columns))
    huge = zstandard.ZstdCompressor(write_checksum=True).compress(bytes(50 << 20))
    Path("big.binheft").write_bytes(HEADER.pack(*header) + huge)
    assert "does not match" in refused("size", "big.binheft")


def test_any_wrong_value_in_the_index_gives_an_answer_or_one_line():
    def places(node):
        for key in node if isinstance(node, dict) else range(len(node)):
            yield node, key
            if isinstance(node[key], dict | list):
                yield from places(node[key])

    header, index, columns = unpacked(SAMPLE)
    seeded, every = random.Random(1), list(places(index))
    wrong = [None, -1, 0, 1, 7, 2**63, 0.5, float("nan"), True, "", "\ud800", [], {}, [{}]]
    commands = [
        ["size", "--by=binary,class,kind,unit,symbol"],
        ["gate", "--max=doc_strings=1", "--max=rodata=1", "--forbid=symbol=*"],
    ]
    statuses = set()
    for _ in range(300):
        node, key = seeded.choice(every)
        right, node[key] = node[key], seeded.choice(wrong)
        command, *flags = seeded.choice(commands)
        status, out, err = cli(command, repacked(header, index, columns), *flags)
        assert (out == "", len(err.splitlines())) == (status == 2, status == 2)
        statuses.add(status)
        node[key] = right
    assert statuses == {0, 1, 2}


def test_ten_times_the_rows_take_at_most_twelve_times_the_room():
    def room(symbols):
        source = "".join(f"s{number}: .byte 0\n" for number in range(symbols))
        run("as", "-o", "many.o", stdin=source)
        cli("snapshot", "many.o", "--output", "many.binheft")
        assert value("many.binheft", "code") == symbols
        tracemalloc.start()
        snapshot = read_snapshot(Path("many.binheft"))
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert len(snapshot.artifacts[0].binaries[0].ledger.file) >= symbols
        return peak

    assert room(200_000) <= 12 * room(20_000)


def test_what_a_later_release_adds_is_kept_or_named():
    run("as", "-o", "a.o", stdin="table: .fill 100")
    cli("snapshot", "a.o", "--output", "a.binheft")
    header, index, columns = unpacked("a.binheft")
    ledger = index["artifacts"][0]["binaries"][0]["ledger"]
    ledger["labels"]["owning_team"] = {
        "codes": {"offset": len(columns), "count": ledger["file"]["count"], "width": 1},
        "names": {"offset": 0, "lengths": {"offset": len(columns), "count": 1, "width": 1}},
    }
    ledger["a_new_fact"] = 7
    rows = ledger["file"]["count"]
    header, columns = (*header[:4], header[4] + rows + 1), columns + bytes(rows + 1)
    (artifact,) = read_snapshot(Path(repacked(header, index, columns))).artifacts
    assert "owning_team" in artifact.binaries[0].ledger.labels
    ledger["kind"]["words"][0] = "shader"
    assert "newer binheft: it has the kind 'shader'" in refused(
        "size", repacked(header, index, columns)
    )
