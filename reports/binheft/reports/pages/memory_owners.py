"""Whose the resident memory is, and who called the allocator: tables, charts and JSON rows."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from binheft.model.folding import folded, split_top
from binheft.model.memory import CallerRow, Measurement, ResidentRow
from binheft.reports.document import BarChart, Block, Cell, Column, Row, Series, Table
from binheft.reports.pages.memory_rows import Figures, Nesting, branches_json

RESIDENT_FIELDS = ("file", "resident", "dirty", "clean")

_CHARTED_ROWS = 7


def _folded_callers(rows: Sequence[CallerRow], top: int) -> list[tuple[CallerRow, int]]:
    """Each with the number of rows that it stands for, if it is the one for the others."""

    def merge(name: str, rest: Sequence[CallerRow]) -> CallerRow:
        return CallerRow(name, "", *map(sum, zip(*(row.figures for row in rest), strict=True)))

    shown, rest = map(len, split_top(rows, top))
    return [(row, rest * (at == shown)) for at, row in enumerate(folded(rows, top, merge))]


def callers_table(rows: Sequence[CallerRow], top: int = 20, signed: bool = False) -> Table:
    def shown(top: int) -> list[Row]:
        return [
            Row([row.name, row.module, *row.figures], folded=count)
            for row, count in _folded_callers(rows, top)
        ]

    columns = [
        Column("Function", "name"),
        Column("Module", "name"),
        Column("Allocations", "count", signed),
        *(Column(title, "bytes", signed) for title in ("Allocated", "Zeroed", "Copied")),
    ]
    return Table("Heap by calling function", columns, shown(top), whole=lambda: shown(0))


def callers_json(rows: Sequence[CallerRow], top: int) -> list[dict[str, Any]]:
    return [asdict(row) | ({"folded": n} if n else {}) for row, n in _folded_callers(rows, top)]


def _library_of(measurement: Measurement) -> str | None:
    """The module that was loaded and split, whose rows come first."""
    first = measurement.rows[0] if measurement.phases and measurement.rows else None
    return first.module if first and (first.outer or first.name != first.module) else None


def resident_nesting(measurement: Measurement) -> Nesting:
    first = measurement.rows[0].module if measurement.phases and measurement.rows else None
    return Nesting(
        measurement.options.views,
        lambda row: (row.module != first, -row.figures[1], -(row.figures[0] or 0)),
    )


def change_nesting(views: Sequence[str]) -> Nesting:
    return Nesting(views, lambda row: -max(map(abs, row.figures[1:])))


def resident_fields(figures: Figures) -> dict[str, Cell]:
    file, resident, dirty = figures
    return dict(zip(RESIDENT_FIELDS, (file, resident, dirty, resident - dirty), strict=True))


def resident_chart(measurement: Measurement) -> list[Block]:
    if not measurement.rows:
        return []
    rows = resident_nesting(measurement).branches(measurement.rows, _CHARTED_ROWS)
    rows = [row for row in rows if not row.folded]
    names = [r.name if r.module in ("", r.name) else f"{r.name} in {r.module}" for r in rows]
    _, resident, dirty = zip(*(row.figures for row in rows), strict=True)
    series = [Series("Resident", resident), Series("Of that, dirty", dirty)]
    return [BarChart(f"Most resident, by {measurement.options.views[0]}", "bytes", names, series)]


def resident_tables(measurement: Measurement, top: int) -> list[Block]:
    """A loaded library has a table and a total of its own."""
    nesting, library = resident_nesting(measurement), _library_of(measurement)
    title = f"Resident memory by {', '.join(nesting.views)}"
    total = "Selected" if measurement.options.match else "Total"
    own = [row for row in measurement.rows if library in (None, row.module)]
    rest = [row for row in measurement.rows if library not in (None, row.module)]
    tables = [resident_table(title, nesting, own, top, total)]
    if rest:
        whole = Nesting(("module",), nesting.rank)
        tables.append(resident_table("The rest of the process", whole, rest, top, total))
    return list(tables)


def resident_table(
    title: str,
    nesting: Nesting,
    rows: Sequence[ResidentRow],
    top: int,
    total: str = "Total",
    signed: bool = False,
) -> Table:
    def cells(figures: Figures) -> list[Cell]:
        fields = resident_fields(figures)
        return [fields[name] for name in ("file", "resident", "clean", "dirty")]

    columns = [Column(name, "bytes", signed) for name in ("On disk", "Resident", "Clean", "Dirty")]
    return nesting.table(title, rows, top, columns, cells, total)


def _unread_nesting(measurement: Measurement) -> Nesting:
    return Nesting(measurement.options.views, lambda row: row.figures[1] - row.figures[0])


def unread_table(measurement: Measurement, top: int) -> Table:
    return _unread_nesting(measurement).table(
        "Read-only data that is not resident",
        measurement.unread,
        top,
        [Column(title, "bytes") for title in ("Read-only data", "Not resident")],
        lambda figures: [figures[0], figures[0] - figures[1]],
    )


def unread_json(measurement: Measurement, top: int) -> list[dict[str, Any]]:
    branches = _unread_nesting(measurement).branches(measurement.unread, top)
    return branches_json(branches, lambda figures: {"rodata": figures[0], "resident": figures[1]})
