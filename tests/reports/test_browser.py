"""The HTML report in Chromium."""

from dataclasses import replace

import numpy as np
import pytest
from playwright.sync_api import expect, sync_playwright

from binheft.reports.document import (
    FlameGraph,
    Highlight,
    Highlights,
    Level,
    LineChart,
    Row,
    Series,
)
from binheft.reports.render import render
from tests.reports.samples import AWKWARD_NAMES, document, explorer, naming_everywhere, table
from tests.tools import tool

expect.set_options(timeout=30_000)

CHANGES = {
    (".text", "a.c", "grown"): (20_000, 40_000),
    (".text", "a.c", "steady"): (10_000, 10_000),
    (".text", "b.c", "fresh"): (0, 10_000),
    (".rodata", "a.c", "gone"): (25_000, 0),
    (".rodata", "b.c", "table"): (5_000, 5_000),
    (".data", "b.c", "counter"): (10_000, 10_000),
}
BEFORE, AFTER = (list(sizes) for sizes in zip(*CHANGES.values(), strict=True))
COMPARISON = document(explorer(list(CHANGES), AFTER, BEFORE))


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=tool("chromium"))


@pytest.fixture
def opened(browser, tmp_path):
    """Opens a document. Any script error, dialog or request beyond the file fails the test."""
    page = browser.new_page(viewport={"width": 1240, "height": 900})
    file, problems = tmp_path / "report.html", []
    for event in ("pageerror", "console", "dialog"):
        page.on(event, lambda problem: problems.append(problem))
    page.on("request", lambda sent: sent.url == file.as_uri() or problems.append(sent.url))

    def open_document(report):
        file.write_text(render(report, "html"), encoding="utf-8")
        page.goto(file.as_uri())
        expect(page.locator(":is(.explorer, .flames):not([data-ready])")).to_have_count(0)
        return page

    yield open_document
    page.close()
    assert not problems


def first_column(page):
    return page.locator("tbody td:first-child")


def colour_of(locator, style="backgroundColor"):
    """As red, green and blue, whatever colour space the style is in."""
    return locator.evaluate(
        """(node, style) => {
          const canvas = new OffscreenCanvas(1, 1).getContext("2d");
          canvas.fillStyle = getComputedStyle(node)[style];
          canvas.fillRect(0, 0, 1, 1);
          return [...canvas.getImageData(0, 0, 1, 1).data].slice(0, 3);
        }""",
        style,
    )


def tile(page, name):
    return page.locator(f".tile:has(> b:text-is('{name}'))")


def test_names_stay_text(opened):
    names = [*AWKWARD_NAMES, "a\x1b[2J\nb"]
    shown = [*AWKWARD_NAMES, "a\\x1b[2J\\nb"]
    page = opened(naming_everywhere(*names))
    assert page.title() == f"{names[0]} · binheft"
    expect(page.locator("h1")).to_have_text(names[0])
    for selector in (".notes li", ".listing td.name", ".facts dd"):
        assert page.locator(selector).all_text_contents() == shown
    assert set(page.locator(".treemap .tile > b").all_text_contents()) == set(shown)
    assert page.locator(".bars").first.locator("dt").all_text_contents() == shown
    assert page.locator(".flames .tile").count() == len(names) + 1
    page.locator(".listing input").fill("<")
    expect(page.locator(".listing td.name")).to_have_text([name for name in shown if "<" in name])
    assert page.locator("img, [onfocus], script:not([type])").count() == 1


def test_areas_follow_sizes_and_colours_follow_change(opened):
    page = opened(COMPARISON)

    def share(name):
        box, whole = tile(page, name).bounding_box(), page.locator(".treemap").bounding_box()
        return (box["width"] + 4) * (box["height"] + 4) / (whole["width"] * whole["height"])

    shares = [share(name) for name in (".text", ".rodata", ".data")]
    assert shares == pytest.approx([0.6, 0.3, 0.1], abs=0.003)
    page.get_by_role("button", name="Area: change").click()
    assert [share(".text"), share(".rodata")] == pytest.approx([30 / 55, 25 / 55], abs=0.003)
    red, green, _ = colour_of(tile(page, "b.c"))
    assert red > green + 40
    red, green, _ = colour_of(tile(page, "gone"))
    assert green > red + 40


def test_the_keyboard_zooms_in_and_out(opened):
    page = opened(COMPARISON)
    expect(first_column(page)).to_have_text(["gone", "grown", "fresh"])
    page.keyboard.press("/")
    page.keyboard.press("Tab")
    expect(tile(page, ".text")).to_be_focused()
    page.keyboard.press("ArrowRight")
    expect(page.locator(".readout")).to_contain_text("29.3 KiB → 4.88 KiB · -24.4 KiB (-83.3%)")
    page.keyboard.press("Enter")
    expect(page.locator(".crumbs button")).to_have_text(["All", ".rodata"])
    expect(first_column(page)).to_have_text(["gone"])
    page.keyboard.press("Escape")
    expect(page.locator(".crumbs button")).to_have_text(["All"])
    expect(tile(page, ".text")).to_be_focused()


def test_the_explorer_searches_groups_and_sorts(opened):
    page = opened(COMPARISON)
    page.get_by_label("Only what changed").uncheck()
    page.get_by_label("Search names").fill("B.C")
    expect(page.locator(".readout b")).to_contain_text("14.6 KiB → 24.4 KiB")
    page.locator("th").get_by_text("Symbol").click()
    expect(first_column(page)).to_have_text(["counter", "fresh", "table"])
    page.get_by_label("Search names").fill("")
    page.locator(".grouping").get_by_text("Unit").click()
    expect(page.locator("tbody tr").first.locator("td")).to_have_text(
        ["a.c", "53.7 KiB", "48.8 KiB", "-4.88 KiB", "-9.1%"]
    )
    page.get_by_label("Search names").fill("(nothing")
    expect(page.locator(".range")).to_have_text("Nothing matches")


def test_equal_paths_are_added_and_a_click_zooms(opened):
    paths = [(".text", "a.c", "f"), (".text", "a.c", "f"), (".text", "b.c", "g"), (".bss", "", "z")]
    page = opened(document(explorer(paths, [300, 300, 400, 0], None)))
    expect(page.locator("tbody td.figure")).to_have_text(["600 B", "60.0%", "400 B", "40.0%"])
    tile(page, "b.c").click()
    expect(first_column(page)).to_have_text(["g"])
    page.locator(".crumbs").get_by_text("All").click()
    expect(first_column(page)).to_have_text(["f", "g"])


def test_a_symbol_in_two_sections_is_one_row_with_its_main_section(opened):
    paths = [(".text", "a.c", "f"), (".rodata", "a.c", "f"), (".text", "b.c", "g")]
    page = opened(document(explorer(paths, [300, 500, 700], [0, 0, 0])))
    expect(first_column(page)).to_have_text(["f", "g"])
    expect(page.locator("tbody tr").first.locator("td")).to_have_text(
        ["f", ".rodata", "a.c", "0 B", "800 B", "+800 B", "added"]
    )


def test_a_search_finds_what_did_not_change(opened):
    page = opened(COMPARISON)
    expect(page.locator(".range")).to_have_text("1–3 of 3. 3 unchanged are left out.")
    page.get_by_label("Search names").fill("steady")
    expect(first_column(page)).to_have_text(["steady"])


def test_back_goes_one_level_up(opened):
    page = opened(COMPARISON)
    tile(page, ".text").press("Enter")
    tile(page, "a.c").press("Enter")
    expect(page.locator(".crumbs button")).to_have_text(["All", ".text", "a.c"])
    page.go_back()
    expect(page.locator(".crumbs button")).to_have_text(["All", ".text"])
    page.go_forward()
    expect(page.locator(".crumbs button")).to_have_text(["All", ".text", "a.c"])


def test_clearing_a_search_brings_everything_back(opened):
    names = ["odd giant", *(f"{('odd', 'even')[n % 2]} {n}" for n in range(4000))]
    page = opened(document(explorer([(name,) for name in names], [10**5] + [9] * 4000, None)))
    page.get_by_label("Search names").fill("odd")
    tile(page, "2,000 smaller").click()
    expect(page.locator(".range")).to_have_text("1–15 of 2,000")
    page.get_by_label("Search names").fill("")
    expect(page.locator(".range")).to_have_text("1–15 of 4,001")


def test_tiles_take_the_colour_of_their_state(opened):
    plain = explorer([("hot",), ("cold",), ("cold",)], [600, 100, 300], None)
    states = Level("State", ["ran", "resident"], np.array([0, 0, 1]))
    page = opened(document(replace(plain, leaves=lambda: replace(plain.leaves(), states=states))))
    expect(page.locator(".legend span")).to_have_text(["ran", "resident"])
    tile(page, "cold").hover()
    expect(page.locator(".readout b")).to_have_text("400 B · 100 B ran · 300 B resident")
    assert "25%" in tile(page, "cold").get_attribute("style")


def test_a_flame_graph_adds_up_stacks_and_zooms(opened):
    stacks = [("main", "load", "read"), ("main", "load"), ("main", "run")]
    page = opened(document(FlameGraph("Heap", stacks, [500, 250, 250])))
    whole = page.locator(".frames").bounding_box()["width"]
    assert tile(page, "load").bounding_box()["width"] == pytest.approx(0.75 * whole, abs=1)
    tile(page, "load").click()
    assert tile(page, "read").bounding_box()["width"] == pytest.approx(whole * 2 / 3, abs=1)
    expect(tile(page, "run")).to_have_count(0)


def test_a_search_says_what_it_did_not_see_and_hands_over_to_explore(opened):
    rows = [Row([f"row{n}", 9, 1]) for n in range(20)] + [Row(["[7 others]", 7, 7], folded=7)]
    page = opened(document(table(*rows), *COMPARISON.blocks))
    page.get_by_label("Search Rows").fill("fresh")
    expect(page.locator(".listing .range")).to_contain_text("among the rows listed. 7 more are")
    page.get_by_role("button", name="Search Explore").click()
    expect(page.locator(".explorer td.name")).to_have_text(["fresh"])


def test_long_names_are_told_apart_and_open_on_a_click(opened):
    common = ", ".join(["std::vector<int, std::allocator<int>>"] * 40)
    names = [f"void run<{common}, {kind}, {common}>(int)" for kind in ("float", "double")]
    page = opened(document(table(*([name, 1, 1] for name in names))))
    expect(first_column(page)).to_contain_text(["float", "double"])
    assert page.locator("tbody tr").first.bounding_box()["height"] < 60
    page.locator(".clamped").first.click()
    expect(first_column(page).first).to_have_text(names[0])


def test_200_000_symbols_make_a_small_page_that_holds_them_all(opened):
    numbers = range(200_000)
    paths = [(f".s{n % 3}", f"unit{n % 500}.c", f"space::symbol_{n}()") for n in numbers]
    page = opened(document(explorer(paths, [1 + n % 97 for n in numbers], None)))
    expect(page.locator(".range")).to_have_text("1–15 of 200,000")
    expect(page.locator(".readout")).to_contain_text(f"{sum(1 + n % 97 for n in numbers):,} bytes")
    assert page.locator("*").count() < 5000
    page.get_by_label("Search names").fill("symbol_199999(")
    expect(first_column(page)).to_have_text(["space::symbol_199999()"])


def test_a_table_pages_and_sorts_by_value_with_its_total_last(opened):
    rows = [[f"row{number}", number * 100, None] for number in range(60)]
    page = opened(document(table(*rows, Row(["Total", 10**6, 0], total=True))))
    expect(first_column(page)).to_have_count(50)
    page.locator("th").get_by_text("Size").press("Enter")
    expect(first_column(page).first).to_have_text("row59")
    page.get_by_text("Next").click()
    expect(first_column(page)).to_have_text([*(f"row{n}" for n in range(9, -1, -1)), "Total"])


def test_sorting_and_searching_keep_children_with_their_parents(opened):
    rows = [
        Row([f"{parent}{child or ''}", size + child, 0], depth=child > 0)
        for parent, size in (("a", 10), ("b", 20))
        for child in range(7)
    ]
    page = opened(document(table(*rows)))
    page.locator("th").get_by_text("Size").click()
    expect(first_column(page).nth(1)).to_have_text("b6")
    page.get_by_label("Search Rows").fill("3")
    expect(first_column(page)).to_have_text(["b", "b3", "a", "a3"])


def test_dark_follows_the_system_and_the_button_and_reaches_the_charts(opened):
    cards = Highlights([Highlight("File", 3072, before=4096)])
    chart = LineChart("Sizes", "bytes", "commit", ["a1", "b2"], [Series("File", [5, 6])])
    page = opened(document(cards, chart))
    expect(page.locator(".card")).to_have_text("File -1.00 KiB -25.0% 4.00 KiB → 3.00 KiB")

    def brightness():
        label = page.locator(".chart text:visible", has_text="commit")
        return sum(colour_of(page.locator("body"))) > 384, sum(colour_of(label, "fill")) > 384

    assert brightness() == (True, False)
    page.emulate_media(color_scheme="dark")
    assert brightness() == (False, True)
    page.locator("#theme").press("Enter")
    assert brightness() == (True, False)


def test_a_phone_needs_no_sideways_scrolling(opened):
    page = opened(naming_everywhere("x" * 400, "y"))
    page.set_viewport_size({"width": 380, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") <= 380
