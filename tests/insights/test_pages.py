"""The pages hand every row to the report, however few they show."""

from pathlib import Path

from binheft.insights.savings import find_savings
from binheft.insights.strings import list_strings
from binheft.reports.document import Table
from binheft.reports.pages.savings import savings_page
from binheft.reports.pages.strings import strings_page
from tests.insights.builds import DEAD_IN_TABLES, TABLES, build
from tests.tools import run


def test_a_finding_has_its_fix_and_all_its_items(tmp_path):
    page = savings_page(find_savings([build(tmp_path, {"a.c": TABLES}).library], top=0), 1)
    table = next(b for b in page.blocks if isinstance(b, Table) and b.title == "Unreferenced data")
    assert len(table.rows) == 2 and "-fdata-sections" in table.caption
    assert {row.cells[0] for row in table.whole()} >= DEAD_IN_TABLES.keys()


def test_all_strings_are_there_to_be_searched():
    listed = list_strings(Path(run("gcc", "-print-file-name=libm.so.6").strip()))
    table = strings_page(listed, 1).blocks[-1]
    assert [row.folded for row in table.rows] == [0, len(listed.rows) - 1, 0]
    assert len(table.whole()) == len(listed.rows) + 1
