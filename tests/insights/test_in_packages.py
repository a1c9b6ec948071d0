"""`savings`, `strings` and `why` of a package agree with those of its binaries."""

import zipfile

import pytest

from tests.insights.builds import DEAD_IN_TABLES, TABLES, build
from tests.tools import binheft, binheft_json, refusal

WORDS = """API const char *words(void) { return "WORDS"; }
API const char *both(void) { return "in both"; }"""


def _zipped(path, files):
    with zipfile.ZipFile(path, "w") as package:
        for name, file in files.items():
            package.write(file, name)
    return path


@pytest.fixture(scope="module")
def libraries(tmp_path_factory):
    sources = {
        "old": WORDS.replace("WORDS", "the old text"),
        "new": WORDS.replace("WORDS", "the new text"),
    }
    sources["tables"] = TABLES
    folder = tmp_path_factory.mktemp("packaged")
    return {name: build(folder / name, {"a.c": text}).library for name, text in sources.items()}


@pytest.fixture(scope="module")
def package(libraries, tmp_path_factory):
    files = {"jni/x86_64/libtables.so": libraries["tables"], "p/libwords.so.1": libraries["old"]}
    return _zipped(tmp_path_factory.mktemp("package") / "p-1.whl", files)


@pytest.mark.parametrize("top", ["0", "1"])
def test_savings_add_up(libraries, package, top):
    whole = binheft_json("savings", package, "--top", top)
    parts = [binheft_json("savings", libraries[name])["totals"] for name in ("tables", "old")]
    assert whole["totals"] == {name: sum(part[name] for part in parts) for name in parts[0]}
    for finding in whole["findings"]:
        assert sum(item["bytes"] for item in finding["items"]) == finding["bytes"]
    first = next(f["items"][0] for f in whole["findings"] if f["kind"] == "unreferenced-data")
    assert (first["bytes"], first["binary"]) == (
        DEAD_IN_TABLES["dead_table"],
        "jni/x86_64/libtables.so",
    )


def test_an_android_library_needs_large_pages(package, tmp_path):
    def too_small(path):
        return [
            h["binaries"]
            for h in binheft_json("savings", path)["hints"]
            if h["kind"] == "page-alignment"
        ]

    assert too_small(package) == [["jni/x86_64/libtables.so"]]
    aligned = build(tmp_path, {"a.c": TABLES}, link_flags=["-Wl,-z,max-page-size=16384"]).library
    assert not too_small(_zipped(tmp_path / "a.apk", {"lib/x86_64/a.so": aligned}))


def test_why_finds_the_binary(package):
    assert [link["name"] for link in binheft_json("why", package, "live_table")["chain"]] == [
        "entry",
        "helper",
        "live_table",
    ]
    assert (
        "p-1.whl/p/libwords.so.1"
        in binheft("why", package, "old text", "--format", "markdown").stdout
    )
    assert "no symbol or string" in refusal("why", package, "nowhere")


def test_strings_pair_the_binaries_of_two_releases(libraries, package, tmp_path):
    later = _zipped(tmp_path / "p-2.whl", {"p/libwords.so.2": libraries["new"]})
    rows = binheft_json("strings", package, later)["rows"]
    assert [(row["text"], row["status"], row["binary"]) for row in rows] == [
        ("in both", "survived", "p/libwords.so.2"),
        ("the new text", "added", "p/libwords.so.2"),
        ("the old text", "removed", "p/libwords.so.2"),
    ]


def test_flags_for_one_link_are_refused(libraries, package):
    assert "one link" in refusal("savings", package, "--root", "entry")
    assert "give it alone" in refusal("savings", package, libraries["old"])
