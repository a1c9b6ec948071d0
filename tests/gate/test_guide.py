"""A newcomer's first failure, by the commands of docs/gate.md and nothing else."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from binheft.config import read_config
from binheft.gate.rules import read_rules
from tests.gate.driver import CORE, commit, configure, git, report
from tests.tools import ROOT


def blocks(page, language):
    return re.findall(
        rf"^```{language}\n(.*?)^```", (ROOT / "docs" / page).read_text(), re.S | re.M
    )


def follow(commands):
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    done = subprocess.run(
        ["bash", "-ec", commands], env=os.environ | {"PATH": path}, capture_output=True, text=True
    )
    return done.returncode, done.stdout[done.stdout.find("FAIL:") :] + done.stderr


TABLE = "const unsigned char lookup_table[3072] = {1, 2, 3};\n"


@pytest.mark.parametrize(
    ("flag", "source", "table"),
    [
        ("=-g", "src/table.c", TABLE),
        ("=", "src/table.c", TABLE),
        ("=-g", "src/table.cpp", f"namespace foo {{ extern {TABLE} }}"),
    ],
    ids=["as written", "without debug information", "C++"],
)
def test_a_new_table_fails_with_its_name_and_file(flag, source, table):
    start, check, update, waive = blocks("gate.md", "sh")

    def write_project(sources):
        head = "cmake_minimum_required(VERSION 3.16)\nproject(foo)\n"
        Path("CMakeLists.txt").write_text(f"{head}add_library(foo SHARED {sources})\n")

    git("init", "--quiet")
    Path("src").mkdir()
    Path("src/foo.c").write_text(CORE)
    Path(".gitignore").write_text("build")
    write_project("src/foo.c")
    commit("Start")
    assert follow(start.replace("=-g", flag))[0] == 0
    assert follow(check)[0] == 0

    Path(source).write_text(table)
    write_project(f"src/foo.c {source}")
    commit("Add a table")
    status, output = follow(check)
    assert status == 1
    assert f"lookup_table in {source} (+3.00 KiB)" in output.splitlines()[0]
    if (flag, table) == ("=-g", TABLE):
        assert output.startswith(blocks("gate.md", "text")[0])
        assert follow(update + check)[0] == 0
        git("restore", ".")
        assert follow(waive + check)[0] == 0
        configure(Path("binheft.toml").read_text() + blocks("gate.md", "toml")[0])
        assert {own["status"] for own in report("gate")["forbidden"]} == {"pass"}


def test_the_guide_fits_a_page():
    assert len((ROOT / "docs" / "gate.md").read_text().split()) <= 1100


def test_the_example_config_is_read():
    rules = read_rules(read_config(configure("\n".join(blocks("config.md", "toml")))))
    assert [budget.metric for budget in rules.budgets] == ["rodata", "heap_peak"]
    assert rules.budgets[0].limits["max"] == int(1.2 * 2**20)
    assert [ban.name for ban in rules.bans] == ["printf", "__assert_fail"]
