"""Every command's real report, in Chromium and in Firefox.

Through Selenium: Playwright drives only its own build of Firefox.
"""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from collections import defaultdict
from functools import cache

import pytest
from selenium import webdriver
from selenium.webdriver.support.wait import WebDriverWait

from tests.reports.commands import CASES, exit_code_of, make_project
from tests.tools import ROOT, run, tool

# One run writes both, since the figures of a program differ from run to run.
HTML_AND_JSON = """
import sys
from pathlib import Path
from binheft.cli import main, output
render, page = output.render, Path(sys.argv[1])
def both(document, format):
    page.with_suffix(".json").write_text(render(document, "json"))
    page.write_text(render(document, format))
    return ""
output.render = both
sys.exit(main([sys.argv[2], "--format=html", *sys.argv[3:]]))
"""
ROWS = """
// The JSON leaves these sums and differences to its reader.
const DERIVED = ["Free", "Then", "Private", "Not resident"].map((name) => `[data-title="${name}"]`);
const STATED = `td.figure[title]:not(${DERIVED})`;
const rows = document.querySelectorAll(arguments[0] + " tbody tr:not(.total)");
return Array.from(rows, (row) => {
  const cells = (selector, read) => Array.from(row.querySelectorAll(selector), read);
  return [
    cells("td:not(.figure)", (cell) => cell.firstElementChild?.dataset.whole ?? cell.textContent),
    cells(STATED, (cell) => parseInt(cell.title.replaceAll(",", ""))),
    cells("td.figure", (cell) => cell.textContent),
  ];
});
"""
MISFITS = """
const { clientWidth, scrollWidth } = document.documentElement;
const shown = (selector, misfit) => [...document.querySelectorAll(selector)]
  .filter((each) => each.checkVisibility() && misfit(each.getBoundingClientRect()))
  .map((each) => each.outerHTML);
return [
  ...(scrollWidth > clientWidth ? ["the page"] : []),
  ...shown("td, .bars span, .card dd", (box) => box.right > clientWidth),
  ...shown(".chart text, .chart dt", (box) => box.height < 10),
  ...shown(".clamped", (box) => box.height > 60),
];
"""


def chromium():
    options = webdriver.ChromeOptions()
    options.binary_location, options.enable_bidi = tool("chromium"), True
    for flag in ("headless", "disable-background-networking", "disable-component-update"):
        options.add_argument(f"--{flag}")
    if os.geteuid() == 0:
        options.add_argument("--no-sandbox")
    return webdriver.Chrome(options, webdriver.ChromeService(tool("chromedriver")))


def firefox():
    options = webdriver.FirefoxOptions()
    options.binary_location, options.enable_bidi = tool("firefox-esr"), True
    options.add_argument("-headless")
    driver = shutil.which("geckodriver", path=ROOT / ".cache/tools/bin") or tool("geckodriver")
    return webdriver.Firefox(options, webdriver.FirefoxService(driver))


class Browser:
    def __init__(self, driver):
        self.driver = driver

    def open(self, page, width=1240):
        viewport = {"width": width, "height": 900}
        window = self.driver.current_window_handle
        self.driver.browsing_context.set_viewport(context=window, viewport=viewport)
        self.driver.get(page.as_uri())
        self.until(lambda: not self.all(":is(.explorer, .flames):not([data-ready])"))
        self.driver.execute_async_script(
            "document.querySelectorAll('details').forEach((each) => (each.open = true));"
            "setTimeout(() => requestAnimationFrame(arguments[0]), 50)"
        )

    def all(self, selector):
        return self.driver.find_elements("css selector", selector)

    def rows(self, within):
        """The texts, the exact bytes and the figures as shown, of each row."""
        return self.driver.execute_script(ROWS, within)

    def until(self, condition):
        WebDriverWait(self.driver, 60, 0.05).until(lambda _: condition())

    def search(self, within, text):
        self.all(f"{within} [type=search]")[0].send_keys(text)
        self.until(lambda: len(self.rows(within)) == 1)
        return self.rows(within)[0]


@pytest.fixture(scope="module", params=[chromium, firefox])
def browser(request):
    with request.param() as driver:
        yield Browser(driver)


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    """The page and the JSON of a command line."""
    folder = make_project(tmp_path_factory.mktemp("project"))
    prose = "Computes operator number {0} of the set, element by element, for the inputs given. "
    source = "".join(
        f"const char table{n}[{900 - n}] = {{1}};\n"
        f'const char *doc{n}(void) {{ return "{prose.format(n) * 3}It is called LSTM{n}."; }}\n'
        for n in range(120)
    )
    unsized = 'asm(".section .rodata\\n.globl unsized\\nunsized: .fill 2000,1,7\\n.text");'
    shared = ("-shared", "-fPIC", "-xc", "-")
    run("gcc", *shared, "-o", "many.so", cwd=folder, stdin=source + unsized)

    @cache
    def made(line):
        page = tmp_path_factory.mktemp("report") / "report.html"
        command = [sys.executable, "-c", HTML_AND_JSON, page, *shlex.split(line)]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
        assert done.returncode == exit_code_of(line), done.stderr
        assert os.environ["BINHEFT_CACHE"] not in page.read_text()
        return page, json.loads(page.with_suffix(".json").read_text())

    return made


def figures_by_text(value, found):
    """For each text in the JSON, the numbers of the objects that hold it. Returns its own."""
    if isinstance(value, dict):
        numbers = set().union(*(figures_by_text(inner, found) for inner in value.values()))
        texts = [
            inner[0] if isinstance(inner, list) and inner else inner for inner in value.values()
        ]
        for text in texts:
            if isinstance(text, str):
                found[text] |= numbers
        return numbers
    if isinstance(value, list):
        return set().union(*(figures_by_text(inner, found) for inner in value))
    return {round(value)} if isinstance(value, int | float) else set()


@pytest.mark.parametrize("line", CASES)
def test_the_page_has_the_figures_of_the_json(browser, report, line):
    # The page may hold rows that --top folds in the JSON.
    page, data = report(re.sub(r"--top \d", "--top 0", line))
    anywhere = figures_by_text(data, expected := defaultdict(set))
    browser.open(page)
    compared = 0
    for texts, sizes, _ in browser.rows(".listing"):
        if texts and texts[0] in expected:
            assert set(sizes) - {0} <= expected[texts[0]], texts
        compared += bool(set(sizes) & anywhere - {0})
    assert compared or data.get("verdict") == "unknown"


@pytest.mark.parametrize("width", [390, 640])
@pytest.mark.parametrize("line", CASES)
def test_figures_are_visible_and_text_readable_when_narrow(browser, report, line, width):
    """640 pixels is a laptop's screen at 200%."""
    browser.open(report(line)[0], width)
    assert browser.driver.execute_script(MISFITS) == []


def test_explore_has_the_changes_of_the_json_in_its_order(browser, report):
    page, data = report("compare lib.so many.so --by symbol --top 0")
    changes = {row["name"]: row["delta"]["file"] for row in data["rows"]}
    browser.open(page)
    browser.all(".explorer th.barred button")[0].click()
    rows = [(texts[0], sizes[2]) for texts, sizes, _ in browser.rows(".explorer")]
    assert rows == [(name, changes[name]) for name, _ in rows]
    assert [change for _, change in rows] == sorted(changes.values(), reverse=True)[: len(rows)]


def test_a_row_beyond_the_first_page_is_found(browser, report):
    browser.open(report("size many.so --by symbol --only rodata")[0])
    texts, sizes, _ = browser.search(".explorer", "table119")
    assert (texts[0], sizes) == ("table119", [900 - 119])


def test_the_end_of_a_doc_string_that_top_folded_is_found(browser, report):
    browser.open(report("strings many.so --docs")[0])
    assert browser.search(".listing", "LSTM7.")[0][0].endswith("It is called LSTM7.")


def test_an_inferred_size_is_marked_in_explore(browser, report):
    browser.open(report("size many.so --by symbol --only rodata")[0])
    marked = {texts[0] for texts, _, shown in browser.rows(".explorer") if "~" in shown[0]}
    assert marked == {"unsized"}
