"""Whose the resident memory and the heap are: tables, charts and JSON rows."""

from collections.abc import Callable, Sequence
from dataclasses import asdict
from typing import Any, TypeVar

from binheft.model.memory import (
    CallerRow,
    Measurement,
    ResidentRow,
)
from binheft.reports.document import (
    BarChart,
    Block,
    Cell,
    Column,
    Row,
    Series,
    Table,
)

_CHARTED_ROWS = 7
_R = TypeVar("_R", ResidentRow, CallerRow)


def callers_table(rows: Sequence[CallerRow], top: int = 20, signed: bool = False) -> Table:
    columns = [
        Column("Function", "name"),
        Column("Module", "name"),
        Column("Allocations", "count", signed),
        *(Column(title, "bytes", signed) for title in ("Allocated", "Zeroed", "Copied")),
    ]
    shown = [Row([row.name, row.module, *row.figures]) for row in _folded(rows, top)]
    return Table("Heap by calling function", columns, shown)


def resident_chart(rows: Sequence[ResidentRow], view: str | None) -> list[Block]:
    largest = rows[:_CHARTED_ROWS]
    names = [r.name if r.module in ("", r.name) else f"{r.name} in {r.module}" for r in largest]
    series = [
        Series("Resident", [row.resident for row in largest]),
        Series("Of that, dirty", [row.dirty for row in largest]),
    ]
    return [BarChart(f"Most resident, by {view}", "bytes", names, series)] if view else []


def _folded(rows: Sequence[_R], top: int) -> list[_R]:
    if not top or len(rows) <= top + 1:
        return list(rows)
    kept, rest = list(rows[:top]), rows[top:]
    sums = [sum(filter(None, column)) for column in zip(*(r.figures for r in rest), strict=True)]
    kept.append(type(rest[0])(f"[{len(rest):,} others]", "", *sums))
    return kept


def rows_json(
    rows: Sequence[_R], top: int, fields: Callable[[_R], dict[str, Any]]
) -> list[dict[str, Any]]:
    entries = list(map(fields, _folded(rows, top)))
    if len(entries) < len(rows):
        entries[-1]["folded"] = len(rows) - top
    return entries


def resident_json(row: ResidentRow) -> dict[str, Any]:
    return {**asdict(row), "clean": row.clean}


def unread_json(row: ResidentRow) -> dict[str, Any]:
    return {"name": row.name, "module": row.module, "rodata": row.file, "resident": row.resident}


def _owner_table(title: str, view: str, columns: list[Column], rows: list[Row]) -> Table:
    """Each row starts with a name and its module. What was not split has only one of them."""
    if view == "module" or len({row.cells[1] for row in rows} - {""}) == 1:
        shown = [Row([row.cells[0], *row.cells[2:]], total=row.total) for row in rows]
        only = f" of {rows[0].cells[1]}" if view != "module" else ""
        return Table(title, [Column(view.capitalize() + only, "name"), *columns], shown)
    shown = []
    for row in rows:
        name, module, *figures = row.cells
        owner = [name, ""] if module in ("", name) else [module, name]
        shown.append(Row([*owner, *figures], total=row.total))
    names = [Column("Module", "name"), Column(view.capitalize(), "name")]
    return Table(title, [*names, *columns], shown)


def resident_tables(measurement: Measurement, view: str, top: int) -> list[Block]:
    """A loaded library, whose rows are first, has a table and a total of its own."""
    rows, library = measurement.rows, measurement.rows[0].module
    if not measurement.phases or rows[0].name == library:
        return [resident_table(f"Resident memory by {view}", rows, view, top)]
    own, rest = ([row for row in rows if (row.module == library) == ours] for ours in (True, False))
    return [
        resident_table(f"Resident memory by {view}", own, view, top),
        resident_table("The rest of the process", rest, "module", top),
    ]


def resident_table(
    title: str, rows: Sequence[ResidentRow], view: str, top: int, signed: bool = False
) -> Table:
    def cells(row: ResidentRow) -> list[Cell]:
        return [row.name, row.module, row.file, row.resident, row.clean, row.dirty]

    file, resident, dirty = (sum(row.figures[at] or 0 for row in rows) for at in range(3))
    total = ResidentRow("Total", "", None if signed else file, resident, dirty)
    return _owner_table(
        title,
        view,
        [Column(title, "bytes", signed) for title in ("On disk", "Resident", "Clean", "Dirty")],
        [*(Row(cells(row)) for row in _folded(rows, top)), Row(cells(total), total=True)],
    )


def unread_table(rows: Sequence[ResidentRow], view: str, top: int) -> Table:
    return _owner_table(
        "Read-only data that is not resident",
        view,
        [Column(title, "bytes") for title in ("Read-only data", "Not resident")],
        [Row([r.name, r.module, r.file, (r.file or 0) - r.resident]) for r in _folded(rows, top)],
    )
