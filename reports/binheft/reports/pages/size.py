"""The page of `binheft size`."""

import math
from typing import Any

from binheft.model.ledger import CLASSES
from binheft.model.size import SizeResult, SizeRow
from binheft.model.units import format_size
from binheft.reports.document import (
    BarChart,
    Block,
    Cell,
    Column,
    Document,
    Highlight,
    Highlights,
    Row,
    Series,
    Table,
)
from binheft.reports.pages.breakdown import (
    GLOSSARY,
    HEADLINE_METRICS,
    INFERRED_NOTE,
    METRIC_TITLES,
    explorer,
    metric_depth,
    path_cells,
    path_fields,
    walk,
)

_CHARTED_ROWS = 8


def size_page(result: SizeResult) -> Document:
    totals = result.totals
    rows = _rows_table(result)
    classes = sorted((name for name in CLASSES if totals[name]), key=lambda name: -totals[name])
    blocks: list[Block] = [
        Highlights([_card(name, totals[name]) for name in HEADLINE_METRICS]),
        BarChart(
            "By class",
            "bytes",
            [METRIC_TITLES[name] for name in classes],
            [Series("Size", [totals[name] for name in classes])],
        ),
        _largest(result),
        explorer("Explore", result.breakdown),
        rows,
        *([] if result.query.only or result.query.match else [_totals_table(totals)]),
        GLOSSARY,
    ]
    notes = [_explanation(result), *result.notes]
    notes += [INFERRED_NOTE] * any(row.approximate for row in rows.rows)
    notes += ["No row matches --only and --match."] * (not result.rows)
    fields = [*path_fields(result.query.by), "file", "vm", "inferred"]
    return Document(
        f"Size of {result.name}",
        _headline(result),
        blocks,
        {
            "name": result.name,
            "format": result.format,
            "architecture": result.architecture,
            "by": list(result.query.by),
            "totals": totals,
            "rows": [_row_json(row) for row in result.rows],
            "explained": {"rodata": result.explained, "rodata_named": result.named},
            "sources": list(result.sources),
        },
        _size_records(result),
        notes,
        fields=fields + ["count"] * (result.query.by[-1] == "family"),
    )


def _size_records(result: SizeResult) -> list[dict[str, Cell]]:
    """The innermost rows only, so that a column adds up to the file."""
    views = result.query.by
    return [
        {
            **path_cells(views, above, row.name),
            "file": row.file,
            "vm": row.vm,
            "inferred": row.inferred,
            **({"count": row.count} if views[-1] == "family" else {}),
        }
        for above, row in walk(result.rows)
        if not row.children
    ]


def _headline(result: SizeResult) -> str:
    size = {name: format_size(result.totals[name]) for name in HEADLINE_METRICS}
    whole = f"{size['file']} on disk and {size['vm']} loaded"
    if result.query.only or result.query.match:
        file, vm = map(format_size, result.selected)
        return (
            f"The selected rows of {result.name} are {file} on disk and {vm} loaded. "
            f"The whole is {whole}."
        )
    return (
        f"{result.name} ({result.format}, {result.architecture}) is {whole}. It has {size['code']} "
        f"of code and {size['global_data']} of global data, of which {size['rodata']} is read-only."
    )


def _totals_table(totals: dict[str, int]) -> Table:
    rows = [
        Row([title, totals[name]], metric_depth(name))
        for name, title in METRIC_TITLES.items()
        if totals[name]
    ]
    return Table("Totals", [Column("Metric"), Column("Size", "bytes")], rows, detail=True)


def _card(metric: str, size: int) -> Highlight:
    return Highlight(METRIC_TITLES[metric], size, remark=f"{size:,} bytes")


def _largest(result: SizeResult) -> BarChart:
    on_disk = result.selected.file > 0
    sizes = [(row.name, row.file if on_disk else row.vm) for row in result.rows if not row.folded]
    largest = sorted(sizes, key=lambda pair: -pair[1])[:_CHARTED_ROWS]
    return BarChart(
        f"Largest {'on disk' if on_disk else 'once loaded'}, by {result.query.by[0]}",
        "bytes",
        [name for name, _ in largest],
        [Series("Size", [size for _, size in largest])],
    )


def _rows_table(result: SizeResult) -> Table:
    counted = "family" in result.query.by
    whole = result.totals["file"] or 1

    def cells(name: str, file: int, vm: int, count: int | None) -> list[Cell]:
        return [name, file, file / whole, vm, *[count] * counted]

    rows = [
        Row(cells(_name_with_aliases(row), row.file, row.vm, row.count), len(above), row.inferred)
        for above, row in walk(result.rows)
    ]
    total = "Selected" if result.query.only or result.query.match else "Total"
    return Table(
        f"By {', '.join(result.query.by)}",
        [
            Column("Name", "name"),
            Column("File", "bytes"),
            Column("Of file", "share"),
            Column("VM", "bytes"),
            *[Column("Count", "count")] * counted,
        ],
        [*rows, Row(cells(total, *result.selected, None), total=True)],
    )


def _name_with_aliases(row: SizeRow) -> str:
    if not row.aliases:
        return row.name
    more = f" and {len(row.aliases) - 1} more" if len(row.aliases) > 1 else ""
    return f"{row.name} (also {row.aliases[0]}{more})"


def _row_json(row: SizeRow) -> dict[str, Any]:
    entry: dict[str, Any] = {"name": row.name, "file": row.file, "vm": row.vm}
    if row.inferred:
        entry["inferred"] = True
    if row.count is not None:
        entry["count"] = row.count
    if row.aliases:
        entry["aliases"] = list(row.aliases)
    if row.folded:
        entry["folded"] = row.folded
    if row.children:
        entry["children"] = [_row_json(child) for child in row.children]
    return entry


def _explanation(result: SizeResult) -> str:
    if result.explained is None or result.named is None:
        return (
            "Read-only data was not traced to its owners in a file this large; --by symbol does so."
        )
    sources = f"Names come from: {', '.join(result.sources) or 'the contents alone'}."
    if not result.totals["rodata"]:
        return sources
    # Rounded down, so that 100% means all of it.
    explained, named = (math.floor(share * 1000) / 10 for share in (result.explained, result.named))
    return (
        f"{explained:g}% of read-only data is explained (a symbol, string, table or padding), and "
        f"{named:g}% has a named owner. {sources}"
    )
