"""Configs as people save and type them, and the commands that write them."""

import codecs
import shutil
import tomllib
import zipfile
from pathlib import Path

import pytest

from binheft.gate import rules
from tests.gate.driver import (
    CORE,
    LOOKUP,
    TABLE,
    budget,
    cli,
    configure,
    git,
    library,
    refused,
    report,
    with_table,
)
from tests.tools import binheft_json, run

NEW = "build/libfoo.so"
VERSION_1 = Path(__file__).with_name("version1.toml")
PLAIN = budget(NEW, "rodata", max="85 KiB")


def limit(*words):
    (check,) = report("gate", *words)["budgets"]
    assert check["value"] == TABLE
    return check["max"]


def test_a_version_1_config_keeps_its_meaning():
    library("old/libfoo.so", core_c=CORE)
    Path("symbols").mkdir()
    library(NEW, "-g -Wl,-Map=symbols/link.txt", core_c=CORE, table_c=LOOKUP)
    run("objcopy", "--only-keep-debug", NEW, "symbols/foo.dbg")
    run("strip", NEW)
    shutil.copy(VERSION_1, "binheft.toml")
    result = binheft_json("gate")
    data, text, memory = result["budgets"]
    limits = [data[key] for key in ("max", "warn", "max_growth", "warn_growth")]
    assert limits == [1_572_864, 85_000, 87_040, 4096]
    assert (data["path"], data["delta"], data["status"]) == ("build/*.so", TABLE, "warn")
    assert data["symbols"][0]["source"] == "table.c"
    assert text["max_growth"] == text["baseline"] // 50
    assert (memory["path"], memory["status"]) == ("true", "pass")
    assert [(ban["kind"], ban["pattern"], ban["status"]) for ban in result["forbidden"]] == [
        ("symbol", "lookup_*", "warn"),
        ("export", "foo_run", "warn"),
        ("export", "foo_private", "pass"),
        ("import", "printf", "pass"),
        ("string", "/home/*", "pass"),
    ]


def test_the_version_1_config_has_every_key():
    tables = tomllib.loads(VERSION_1.read_text())
    later = {"regions", "capacity", "alignment_below"}
    assert set(tables["gate"]) == set(rules._GATE_KEYS) - later
    assert set().union(*tables["budget"]) == set(rules._BUDGET_KEYS) - later - {"headroom"}
    assert set().union(*tables["forbid"]) == set(rules._BAN_KEYS) - later


def test_sizes_read_as_their_author_meant(pair):
    for typed, meant in {
        "85k": 87_040,
        "85 K": 87_040,
        "85 KiB": 87_040,
        "85\N{NO-BREAK SPACE}kib ": 87_040,
        "85 KB": 85_000,
        "85kb": 85_000,
        "85,000": 85_000,
        "85000 bytes": 85_000,
        85_000: 85_000,
        "1.5M": 1_572_864,
        "0x10000": 65_536,
    }.items():
        configure(budget(NEW, "rodata", max=typed))
        assert limit() == limit(NEW, f"--max=rodata={typed}") == meant, typed


@pytest.mark.parametrize(
    "text",
    [
        "\N{BYTE ORDER MARK}" + PLAIN,
        PLAIN.replace("\n", "\r\n"),
        PLAIN.replace("budget", "Budget").replace("max", "MAX").replace("rodata", " ROData"),
        PLAIN.replace("[[budget]]", "[budget]"),
        PLAIN.replace("[[budget]]", "[[tool.binheft.budget]]"),
        PLAIN.replace(f'"{NEW}"', r"'.\build\libfoo.so'"),
    ],
)
def test_a_config_as_it_is_saved(pair, text):
    configure(text)
    assert limit() == 87_040


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("max = 85k", 'put the value in quotes: "85k"'),
        ("max = 85 KiB # a comment", 'put the value in quotes: "85 KiB"'),
        ("max =\N{NO-BREAK SPACE}1", "has a no-break space"),
        ("max = “85k”", "has a left double quotation mark"),
        ("max = 85.000", "is ambiguous"),
        ("max_growth = 0.02", "is ambiguous"),
        ('max = "1,5 MB"', "is ambiguous"),
        ('max = "-1"', "is negative"),
        ('max = "lots"', "is not a size"),
        ("max = true", "must be a number"),
        ("max = 1\nMax = 2", "given twice"),
        ('max = 1\ntotal = "yes"', "true or false"),
        ("max = " + "9" * 5000, "not valid TOML"),
        ("max = " + "[" * 5000, "not valid TOML"),
        ('max = 1\npath = "build\\libfoo.so"', "write / in paths"),
        ('max = 1\npath = "build\\foo.dll"', "write / in paths"),
    ],
    ids=lambda text: text[:30],
)
def test_a_doubtful_value_is_refused_with_its_cause(line, message):
    configure(f'[[budget]]\nmetric = "file"\n{line}\n')
    assert message in refused("gate")


def test_utf_16_is_named():
    Path("binheft.toml").write_text(PLAIN, encoding="utf-16")
    assert "is not UTF-8" in refused("gate")


def test_the_config_is_found_from_a_subfolder_and_none_is_overlooked(pair, monkeypatch):
    in_tool = PLAIN.replace("[[budget", "[[tool.binheft.budget")
    configure('[project]\nname = "foo"\n' + in_tool, "pyproject.toml")
    with monkeypatch.context() as inside:
        inside.chdir("old")
        assert limit() == 87_040
        git("init", "--quiet")
        assert "no binheft.toml is here" in refused("gate")
    configure(in_tool + PLAIN, "pyproject.toml")
    assert "its name is 'tool.binheft.budget'" in refused("gate")
    configure(in_tool + in_tool.replace("binheft", "binhef"), "pyproject.toml")
    assert "did you mean 'tool.binheft'?" in refused("gate")
    configure(in_tool, "pyproject.toml")
    configure(PLAIN)
    assert "both configure binheft" in refused("gate")


def test_init_passes_today_and_replaces_nothing(pair):
    assert cli("init", NEW).status == 0
    written = Path("binheft.toml").read_text()
    assert written.startswith("# ")
    checks = report("gate")["budgets"]
    assert {own["metric"]: own["delta"] for own in checks} == dict.fromkeys(
        ("global_data", "code", "stripped"), 0
    )
    assert report("gate", "--update")["limits"] == []
    assert "has budgets already" in refused("init", NEW)
    assert Path("binheft.toml").read_text() == written


def test_init_adds_to_pyproject_and_follows_a_wheel_to_its_next_version(pair):
    def wheel(version, file):
        with zipfile.ZipFile(f"foo-{version}-py3-none-any.whl", "w") as archive:
            archive.write(file, f"foo/libfoo.so.{version}")
        return Path(archive.filename)

    before = '# Ours.\r\n[project]\r\nname = "foo"\r\n[tool.binheft.build]\r\ncommand = "make"\r\n'
    configure(before, "pyproject.toml")
    old = wheel("1.0", "old/libfoo.so")
    assert cli("init", old).status == 0
    after = Path("pyproject.toml").read_bytes().decode()
    assert after.startswith(before) and after.count("\n") == after.count("\r\n")
    old.unlink()
    wheel("1.1", NEW)
    download, data, *_ = report("gate")["budgets"]
    assert (download["metric"], data["symbols"][0]["name"]) == ("download", "lookup_table")


@pytest.mark.parametrize("table", ["", "tool.binheft."])
@pytest.mark.parametrize("saved", ["plain", "windows"])
def test_update_moves_limits_and_nothing_else(pair, table, saved):
    def config(max, warn):
        text = f"""# Ask before raising these; max = 1 was too tight.
[[{table}budget]]  # data
path = '{NEW}'
metric = "rodata"
Max  = {max}  # why
warn = {warn}
max-growth = "1k"

[{table}gate]
baseline = "base.binheft"
headroom = "10%"

[[{table}forbid]]
import = "puts"

# None at all.
[[{table}budget]]
path = '{NEW}'
metric = "doc_strings"
max = 0
"""
        if saved == "windows":
            return codecs.BOM_UTF8 + text.replace("\n", "\r\n").encode()
        return text.encode()

    Path("binheft.toml").write_bytes(config('"3k"', 1024))
    assert len(report("gate", "--update")["limits"]) == 2
    assert Path("binheft.toml").read_bytes() == config('"46 KiB"', '"44 KiB"')
    assert report("gate")["verdict"] == "pass"
    assert report("gate", "--update")["limits"] == []


def test_update_from_some_of_the_files_loses_nothing():
    with_table("build/liba.so", 1000)
    with_table("build/libb.so", 9000)
    configure('[gate]\nbaseline = "base.binheft"\n' + budget("build/*.so", "rodata", max=1))
    assert report("gate", "--update")["limits"][0]["value"] == 9000
    files = [Path("binheft.toml"), Path("base.binheft")]
    before = [file.read_bytes() for file in files]
    assert report("gate", "--update", "build/liba.so")["limits"] == []
    Path("build/libb.so").write_text("broken")
    refused("gate", "--update")
    assert [file.read_bytes() for file in files] == before


def test_update_of_a_budget_without_a_path_keeps_the_files_that_were_not_given():
    with_table("a.so", 1000)
    with_table("b.so", 9000)
    configure('[gate]\nbaseline = "base.binheft"\n[[budget]]\nmetric = "rodata"\nmax = "20k"')
    cli("snapshot", "a.so", "b.so", "--output=base.binheft")
    kept = report("gate", "--update", "a.so")
    assert (kept["limits"], kept["baseline"]) == ([], None) and "b.so" in kept["notes"][-1]
    Path("b.so").unlink()
    assert report("gate", "--update", "a.so")["notes"] == ["No longer in the baseline: b.so."]
    (note,) = report("gate", "--update", with_table("c.so", 10))["notes"]
    assert note == "c.so takes the place of a.so in the baseline."


def test_update_names_what_leaves_the_baseline():
    with_table("dist/liba.so", 1000)
    with_table("dist/libb.so", 9000)
    with_table("libc.so", 10)
    cli("init", "dist", "libc.so")
    Path("dist/libb.so").unlink()
    run("strip", "libc.so")
    notes = " ".join(report("gate", "--update")["notes"])
    assert "No longer in the baseline: dist/libb.so" in notes and "libc.so shows fewer" in notes


@pytest.mark.parametrize("size", [7 << 10, 300 << 10, 30 << 20])
def test_init_scales_its_limits_to_the_library(size):
    limits = report("init", with_table("libfoo.so", size))["limits"]
    data = {own["limit"]: own["after"] for own in limits if own["metric"] == "global_data"}
    assert size + data["max_growth"] < data["max"] < size * 1.75
    assert size / 1000 <= data["max_growth"] <= size / 7


def test_init_watches_the_unwind_tables_and_not_the_debug_information():
    source = "".join(f"int f{n}(void) {{ return {n}; }}" for n in range(600))
    cli("init", library("libfoo.so", "-fno-asynchronous-unwind-tables", a_c=source))
    library("libfoo.so", "-g -fno-asynchronous-unwind-tables", a_c=source)
    assert report("gate")["verdict"] == "pass"
    library("libfoo.so", "-g", a_c=source)
    assert [own["metric"] for own in report("gate")["budgets"] if own["broken"]] == ["stripped"]
