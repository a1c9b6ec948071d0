"""The gate's reports, read back by the parsers that CI systems use."""

import csv
import html
import io
import json
import re
from pathlib import Path
from urllib.parse import unquote
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt

from tests.gate.driver import CORE, LOOKUP, TABLE, cli, library, report
from tests.tools import run

HOSTILE = [
    "<script>alert(1)</script>",
    "=cmd()",
    "a|b",
    "::error::x",
    "##[error]x",
    "\x1b[31mred",
    "one\n::warning::two",
    "]]>&%0A`",
]
NEW = "build/libfoo.so"


def shown(name):
    return name.encode("unicode_escape").decode().replace("##[", "\\x23#[")


@pytest.fixture
def hostile():
    """The gate's arguments for a library whose symbols and own name are HOSTILE."""
    arrays = "".join(f"const char s{n}[{900 - n}] = {{1}};" for n in range(len(HOSTILE)))
    Path("a.c").write_text(arrays)
    run("gcc", "-c", "a.c")
    for number, name in enumerate(HOSTILE):
        # objcopy ends the old name at the first `=`, and takes the rest as it is.
        run("objcopy", f"--redefine-sym=s{number}={name}", "a.o")
    file = '::error::<b>a|b,"c" #.so'
    run("gcc", "-shared", "a.o", "-o", file)
    Path("a.o").unlink()
    return "gate", file, "--max=rodata=1", "--forbid=export=*"


def test_hostile_names_stay_text_in_a_log(hostile):
    status, out, err = cli(*hostile, "--github")
    assert status == 1
    assert all(shown(name) in out for name in HOSTILE)
    assert "\x1b" not in out + err and "##[" not in out + err
    assert not [line for line in out.splitlines() if line.lstrip().startswith("::")]
    over_budget, _ = err.splitlines()
    properties, message = re.fullmatch(r"::error (.*?)::(.*)", over_budget).groups()
    assert unquote(properties) == f"title=binheft: rodata of {hostile[1]}"
    assert "," not in properties
    causes = [line.rpartition(" (")[0] for line in unquote(message).split("\n")[1:]]
    assert causes[: len(HOSTILE)] == list(map(shown, HOSTILE))


def test_hostile_names_stay_text_in_markdown_and_html(hostile):
    page = MarkdownIt("commonmark").enable("table").render(cli(*hostile, "--format=markdown").out)
    cells = map(html.unescape, re.findall(r"<td[^>]*><code>(.*?)</code></td>", page))
    assert set(map(shown, HOSTILE)) <= set(cells)
    for text in (page, cli(*hostile, "--format=html").out):
        assert "<script>alert" not in text and "<b>a|b" not in text and "\x1b" not in text


def test_hostile_names_stay_text_in_data_formats(hostile):
    document = json.loads(cli(*hostile, "--format=json").out)
    assert [cause["name"] for cause in document["budgets"][0]["symbols"][:-1]] == HOSTILE
    case = ElementTree.fromstring(cli(*hostile, "--format=junit").out).find("*/testcase")
    assert case.get("classname") == hostile[1]
    assert all(shown(name) in case.find("failure").text for name in HOSTILE)
    rows = list(csv.DictReader(io.StringIO(cli(*hostile, "--format=csv").out)))
    assert [row["path"] for row in rows] == [f"'{hostile[1]}"] * 2
    _, sample, _ = cli(*hostile, "--format=gitlab").out.splitlines()
    path = re.fullmatch(r'binheft_bytes\{path="([^" #]*)",metric="rodata"\} \d+', sample)[1]
    assert unquote(path) == hostile[1]


def test_one_run_writes_every_report(monkeypatch):
    library(NEW, core_c=CORE, table_c=LOOKUP)
    Path("summary.md").write_text("An earlier step.\n")
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", "summary.md")
    limits = ["--max=rodata=1k", "--warn=exported_symbols=1", "--max=code=1M"]
    reports = ["--output=size.xml", "--also=gitlab=metrics.txt", "--also=md=report.md", "--github"]
    status, out, err = cli("gate", NEW, *limits, *reports)
    assert (status, out) == (1, "")

    error, warning = err.splitlines()
    assert error.startswith("::error ") and ",file=table.c,line=1::" in error
    assert warning.startswith("::warning ")
    markdown = Path("report.md").read_text()
    assert markdown.startswith("### ❌ Fail: rodata of build/libfoo.so is 40.0 KiB")
    assert "<details><summary>Budgets" in markdown
    assert Path("summary.md").read_text() == "An earlier step.\n" + markdown
    suite = ElementTree.parse("size.xml").find("testsuite")
    assert (suite.get("tests"), suite.get("failures")) == ("3", "1")
    assert {case.get("name"): [own.tag for own in case] for case in suite} == {
        "rodata": ["failure"],
        "code": [],
        "exported_symbols": ["system-out"],
    }
    metrics = Path("metrics.txt").read_text().splitlines()
    assert f'binheft_bytes{{path="{NEW}",metric="rodata"}} {TABLE}' in metrics
    assert f'binheft_items{{path="{NEW}",metric="exported_symbols"}} 2' in metrics
    assert metrics[-1] == "# EOF"


def test_dozens_of_failures_fit_in_a_comment():
    arrays = "".join(f"const char {'long_name_' * 30}{n}[99] = {{1}};" for n in range(12))
    library("libfoo.so", a_c=arrays)
    bans = [f"--forbid=export={'?' * n}*" for n in range(40)]
    markdown = cli("gate", "libfoo.so", "--max=rodata=1", *bans, "--format=markdown").out
    assert len(markdown.encode()) < 65_536 and "do not fit in a comment" in markdown
    assert markdown.startswith("### ❌ Fail: rodata") and "40 more checks fail" in markdown


def test_long_names_are_shortened_in_a_log_and_whole_in_the_json():
    scope = "::".join(f"a_long_namespace_{number}" for number in range(20))
    source = f"""namespace {scope} {{ template <int N> struct Box {{}}; }}
    template <class T> struct Table {{ static const char cells[900]; }};
    template <class T> const char Table<T>::cells[900] = {{1}};"""
    source += "".join(f"template struct Table<{scope}::Box<{n}>>;" for n in range(15))
    rules = ("--max=rodata=1k", "--forbid=symbol=Table*", "--max=exported_symbols=1")
    file = library("libfoo.so", compiler="g++", a_cpp=source)
    outcome = cli("gate", file, *rules, "--github", "--also=junit=size.xml")
    assert max(map(len, (outcome.out + Path("size.xml").read_text()).splitlines())) < 300
    assert max(map(len, outcome.err.splitlines())) < 600
    assert scope in report("gate", file, *rules)["forbidden"][0]["matches"][0]["name"]
