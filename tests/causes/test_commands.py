"""Causes as `compare` and the gate show them, for each kind of input."""

import csv
import io
import random
import zipfile

import pytest

from tests.causes.project import GCC, api, build, code_size
from tests.debuginfo.project import LD64, MACOS, MSVC, write_sources
from tests.tools import binheft, binheft_json, refusal, run

HEADER = "extern volatile int seen;\nstatic inline void check(int x) {{ {} }}\n".format
CALLERS = {"api.c": '#include "check.h"\nvolatile int seen;\n' + api(12)}
BEFORE = CALLERS | {"check.h": HEADER("seen = x;")}
AFTER = CALLERS | {"check.h": HEADER("seen = x; seen = seen / x; seen = seen % (x + 9) * 77;")}


def archive(folder):
    run("gcc", "-g", "-O2", "-c", "api.c", cwd=folder)
    run("ar", "rc", "lib", "api.o", cwd=folder)


def dll(folder):
    run(*MSVC, "-O2", "-c", "api.c", cwd=folder)
    run("lld-link-19", "/dll", "/noentry", "/debug", "/opt:noref", "/out:lib", "api.o", cwd=folder)


def dylib(folder):
    run(*MACOS, "-O2", "-c", "api.c", cwd=folder)
    run(*LD64, "api.o", "-o", "lib", cwd=folder)
    run("dsymutil-19", "lib", cwd=folder)


def mingw(folder):
    run("x86_64-w64-mingw32-gcc", "-g", "-O2", "-shared", "api.c", "-o", "lib.dll", cwd=folder)
    (folder / "lib.dll").rename(folder / "lib")


@pytest.mark.parametrize("link", [archive, dll, dylib, mingw])
def test_every_format_names_the_header_against_a_snapshot(tmp_path, link):
    for side, sources in (("old", BEFORE), ("new", AFTER)):
        write_sources(tmp_path / side, sources)
        link(tmp_path / side)
    assert binheft("snapshot", "old/lib", "-o", "old.binheft", cwd=tmp_path).returncode == 0
    result = binheft_json("compare", "old.binheft", "new/lib", "--only=code", cwd=tmp_path)
    causes = result["causes"]
    first = causes["rows"][0]
    assert (first["kind"], first["name"], first["count"]) == ("inlined", "check", 12)
    assert first["source"] == "new/check.h"
    for table in ("rows", "sources"):
        assert sum(row["delta"] for row in causes[table]) == result["totals"]["code"]["delta"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("builds")
    table = "const char {}[3000] = {{1}};".format
    build(folder / "old", BEFORE | {"table.c": table("crc_table")}, *GCC)
    build(folder / "new", AFTER | {"table.c": table("kCrcTable")}, *GCC)
    return folder


def test_the_headline_names_the_cause_unless_told_not_to(folder):
    pair = ("compare", "old/lib.so", "new/lib.so")
    headline = binheft(*pair, cwd=folder).stdout.partition("\n")[0]
    assert "check in new/check.h" in headline and "inlined in 12 functions" in headline
    assert "causes" not in binheft_json(*pair, "--no-causes", cwd=folder)


def test_records_say_what_was_renamed(folder):
    flags = ("--by=symbol", "--only=rodata", "--format=csv")
    text = binheft("compare", "old/lib.so", "new/lib.so", *flags, cwd=folder).stdout
    rows = {row["mangled"]: row for row in csv.DictReader(io.StringIO(text))}
    assert rows["kCrcTable"]["renamed_from"] == "crc_table"
    assert rows["crc_table"]["renamed_to"] == "kCrcTable"


@pytest.mark.parametrize("runs", ["0", "3"])
def test_runs_are_for_revisions(folder, runs):
    line = refusal("compare", "old/lib.so", "new/lib.so", "--runs", runs, cwd=folder)
    assert "--runs is for --revisions" in line


def wheel(path, files):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as package:
        for name, content in files.items():
            package.writestr(name, content)
    return path


def test_a_wheel_that_grows_by_a_data_file_has_changed(folder, tmp_path):
    files = {"pkg/lib.so": (folder / "old/lib.so").read_bytes()}
    old = wheel(tmp_path / "a.whl", files)
    new = wheel(tmp_path / "b.whl", files | {"pkg/weights.bin": random.Random(0).randbytes(50000)})
    headline = binheft("compare", old, new).stdout.partition("\n")[0]
    assert "pkg/weights.bin" in headline and "Its binaries did not change" in headline


def test_a_library_that_a_package_gains_is_one_cause(folder, tmp_path):
    library = (folder / "old/lib.so").read_bytes()
    old = wheel(tmp_path / "a.whl", {"pkg/lib.so": library})
    new = wheel(tmp_path / "b.whl", {"pkg/lib.so": library, "pkg/libdep.so": library})
    rows = binheft_json("compare", old, new)["causes"]["rows"]
    assert [(row["name"], row["delta"]) for row in rows] == [("pkg/libdep.so", len(library))]


def test_namesakes_have_the_names_of_the_symbol_view(tmp_path):
    source = "static const char table[{}] = {{1}}; int {}(int i) {{ return table[i]; }}".format
    for side, size in (("old", 100), ("new", 900)):
        build(tmp_path / side, {"a.c": source(size, "a"), "b.c": source(50, "b")}, *GCC)
    flags = ("--by=symbol", "--only=rodata")
    result = binheft_json("compare", "old/lib.so", "new/lib.so", *flags, cwd=tmp_path)
    assert result["causes"]["rows"][0]["name"] == result["rows"][0]["name"] == "table (a.c)"


def test_a_helper_that_outgrew_inlining_is_named_though_the_code_shrank(tmp_path):
    body, report = "seen = seen / x; seen = seen % (x + 9) * 77;" * 3, "report" * 200
    grown = f"void {report}(void);" + HEADER(f"{body} {report}();")
    grown = grown.replace("static inline", "static __attribute__((noinline))")
    small = HEADER(body).replace("inline", "inline __attribute__((always_inline))")
    old = build(tmp_path / "old", CALLERS | {"check.h": small}, *GCC)
    new = build(tmp_path / "new", CALLERS | {"check.h": grown}, *GCC)
    assert code_size(new) < code_size(old)
    line = binheft("gate", new, "--baseline", old, "--max-growth=vm=0").stdout.partition("\n")[0]
    assert "Largest growth: [linking tables]" in line and "from a change to check in " in line
