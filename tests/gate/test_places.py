"""A project reached through links or from a subfolder, and files that must not be lost."""

import os
import shutil
from pathlib import Path

import pytest

from tests.gate.driver import TABLE, budget, cli, configure, library, refused, report, with_table
from tests.tools import binheft, binheft_json, run


def test_init_through_a_link_to_the_project_writes_a_path_within_it(tmp_path, monkeypatch):
    with_table("real/elsewhere/libfoo.so", 64)
    Path("real/build").symlink_to("elsewhere")
    Path("link").symlink_to("real")
    monkeypatch.chdir("real")
    written = report("init", tmp_path / "link/build/libfoo.so")
    assert {limit["path"] for limit in written["limits"]} == {"build/libfoo.so"}
    assert "build/libfoo.so" in cli("gate", "baseline.binheft").out


def test_a_subfolder_pairs_files_of_one_name_as_the_top_does(pair, monkeypatch):
    Path("src").mkdir()
    cli("init", "old/libfoo.so", "build/libfoo.so")
    shutil.copy("build/libfoo.so", "old/libfoo.so")
    for folder in ("src", "../old", "../build"):
        monkeypatch.chdir(folder)
        checks = [own for own in report("gate")["budgets"] if own["metric"] == "global_data"]
        assert sorted(own["delta"] for own in checks) == [0, TABLE], folder


@pytest.mark.parametrize("name", ["binheft.toml", "pyproject.TOML", "baseline.binheft"])
def test_a_report_never_takes_the_place_of_a_config_or_a_baseline(pair, name):
    assert "--output is for" in refused("init", "build/libfoo.so", "--output", name)
    assert not Path(name).exists()


def test_update_with_nothing_but_bans(pair):
    configure('[[forbid]]\npath = "build/libfoo.so"\nimport = "gets"\n')
    assert report("gate", "--update")["limits"] == []


@pytest.mark.parametrize("line", ["true >/dev/null", "true 2>&1", "true; false", "true|cat"])
def test_a_shell_line_is_not_passed_on_as_arguments(line):
    configure(budget("", "rss", max="1G", command=line).replace('path = ""\n', ""))
    assert "needs a shell" in refused("gate")
    assert "needs a shell" in refused("memory", "--before", line, "--after", "true")
    configure(f'[build]\ncommand = "true"\nartifacts = "x"\nrun = "{line}"\n')
    assert "needs a shell" in refused("experiment")


def test_an_operator_in_quotes_is_an_argument():
    result = report("memory", "--runs=1", "--before", "test '|' = \\|", "--after", 'test ">"')
    assert result["metrics"]["rss"]["before"] > 0


def test_init_leaves_the_baseline_of_another_config_alone(pair):
    cli("init", "old/libfoo.so")
    shutil.copy("build/libfoo.so", "old/libfoo.so")
    assert report("init", "old/libfoo.so", "--config=more.toml")["baseline"] == "baseline-2.binheft"
    assert report("gate")["verdict"] == "fail"
    assert report("gate", "--config=more.toml")["verdict"] == "pass"


def test_a_gate_that_passes_can_be_saved_as_a_picture(pair):
    assert cli("gate", "build/libfoo.so", "--max=rodata=1M", "--also=svg=size.svg").status == 0
    assert "40.0 KiB" in Path("size.svg").read_text()


def test_it_says_why_git_showed_no_trailers(pair):
    settings = '[gate]\nallow_waivers = true\nbaseline = "old/libfoo.so"\n'
    configure(settings + budget("build/libfoo.so", "rodata", max_growth=0))
    assert any("not a git repository" in note for note in report("gate")["notes"])
    assert "not a git repository" in refused("gate", "--since=HEAD")


def test_other_letters_in_an_ascii_locale(monkeypatch):
    library("bü/libé.so", table_c='const char* text(void) { return "größer als"; }')
    for name, setting in {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}.items():
        monkeypatch.setenv(name, setting)
    assert binheft("init", "bü/libé.so").returncode == 0
    assert 'path = "bü/libé.so"' in Path("binheft.toml").read_text(encoding="utf-8")
    assert binheft("gate").returncode == 0
    assert binheft("gate", "bü/libé.so", "--forbid=string=größer").returncode == 1
    build = '[build]\ncommand = "cc -shared $CFLAGS table.c -o é.so"\nartifacts = "é.so"\n'
    variant = '[[variant]]\nname = "{0}"\ncflags = "-DX={0}"\nenv.WHO = "{0}"\n'
    configure(build + variant.format("ä") + variant.format("ö"))
    assert [own["name"] for own in binheft_json("experiment")["variants"]] == ["ä", "ö"]


def test_a_name_that_is_not_utf8_gets_a_config_that_can_be_read():
    file = with_table(os.fsdecode(b"lib\xe9.so"), 64)
    assert binheft("init", file).returncode == 0
    assert report("gate")["verdict"] == "pass"


def test_rusts_batches_do_not_pass_for_source_files():
    Path("t.rs").write_text(
        f"static TABLE: [u8; {TABLE}] = [1; {TABLE}];\n"
        '#[no_mangle] pub extern "C" fn table() -> *const u8 { TABLE.as_ptr() }'
    )
    sources = []
    for flags in (["-Cstrip=debuginfo"], ["-g"]):
        run("rustc", "--crate-type=cdylib", *flags, "t.rs")
        cause = report("gate", "libt.so", "--max=rodata=1k")["budgets"][0]["symbols"][0]
        sources.append((cause["name"], cause["source"]))
    assert sources == [("t::TABLE", None), ("t::TABLE", "t.rs")]
