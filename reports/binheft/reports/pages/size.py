"""The page of `binheft size`."""

import math
from dataclasses import replace
from typing import Any

from binheft.model.ledger import CLASSES
from binheft.model.size import FUNCTION_LABELS, Chip, Size, SizeResult, SizeRow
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
from binheft.reports.pages.delivery import (
    DELIVERY_TITLES,
    ENTRY_FIELDS,
    delivery_part,
    entry_records,
    has_files,
    regions_part,
)
from binheft.reports.pages.identity import IDENTITY, identity_cells
from binheft.reports.pages.size_headline import chip_sums, size_headline

_CHARTED_ROWS, _CARDS = 8, 6
_TITLES = DELIVERY_TITLES | METRIC_TITLES
_KERNEL_NOTE = "In compressed GPU code, each kernel gets a share by its unpacked size."
_REGIONS_NOTE = (
    "The image does not record how large the chip's memories are. GNU ld's map (--map) or "
    "`regions` in the config would show how full each is."
)


def size_page(result: SizeResult, files_only: bool = False) -> Document:
    """With `files_only`, the rows of a package or folder are its files, by what they download."""
    totals, download = result.totals, result.delivery.download
    regions, shipped = (
        regions_part(result.firmware),
        delivery_part(result.delivery, result.query.top),
    )
    data = {
        "name": result.name,
        "format": result.format,
        "architecture": result.architecture,
        "by": list(result.query.by),
        "totals": totals,
        **regions.data,
        **shipped.data,
        "rows": [_row_json(row) for row in result.rows],
        "explained": {"rodata": result.explained, "rodata_named": result.named},
        "sources": list(result.sources),
    }
    title, headline = f"Size of {result.name}", size_headline(result)
    if download and has_files(download) and (files_only or not totals["file"]):
        records = entry_records(download)
        return Document(
            title, headline, shipped.tables, data, records, result.notes, fields=ENTRY_FIELDS
        )

    rows = _rows_table(result)
    classes = sorted((name for name in CLASSES if totals[name]), key=lambda name: -totals[name])
    first = [name for name in ("download", "flash", "ram") if name in totals]
    is_whole = not (result.query.only or result.query.match)
    # Whoever chose a view wants it first.
    is_default = result.query.by in (("binary",), ("section",), ("slice", "section"))
    blocks: list[Block] = [
        Highlights([_card(name, totals[name]) for name in (*first, *HEADLINE_METRICS)][:_CARDS]),
        *regions.tables,
        BarChart(
            "By class",
            "bytes",
            [METRIC_TITLES[name] for name in classes],
            [Series("Size", [totals[name] for name in classes])],
        ),
        _largest(result),
        explorer("Explore", result.breakdown),
        *shipped.tables * (is_whole and is_default),
        rows,
        *[replace(table, detail=True) for table in shipped.tables] * (is_whole and not is_default),
        *[_totals_table(totals)] * is_whole,
        GLOSSARY,
    ]
    notes = [_explanation(result), *result.notes]
    notes += [INFERRED_NOTE] * any(row.approximate for row in rows.rows)
    notes += [_KERNEL_NOTE] * any(row.approximate for row in rows.rows if result.delivery.gpu)
    if result.firmware and not result.firmware.regions and "region" not in result.query.by:
        notes.append(_REGIONS_NOTE)
    notes += ["No row matches --only and --match."] * (not result.rows)
    fields = _fields(result)
    return Document(title, headline, blocks, data, _size_records(result), notes, fields=fields)


def _fields(result: SizeResult) -> list[str]:
    views = result.query.by
    return [
        *path_fields(views),
        *("file", "vm", "inferred"),
        *["count"] * (views[-1] == "family"),
        *("flash", "ram") * bool(result.firmware),
        *IDENTITY * (views[-1] in FUNCTION_LABELS),
    ]


def _size_records(result: SizeResult) -> list[dict[str, Cell]]:
    """The innermost rows only, so that a column adds up to the file."""
    views = result.query.by
    counted, of_symbols = views[-1] == "family", views[-1] in FUNCTION_LABELS
    return [
        {
            **path_cells(views, above, row.name),
            "file": row.file,
            "vm": row.vm,
            "inferred": row.inferred,
            **({"count": row.count} if counted else {}),
            **(row.chip._asdict() if row.chip else {}),
            **(identity_cells(row.owner) if of_symbols else {}),
        }
        for above, row in walk(result.rows)
        if not row.children
    ]


def _totals_table(totals: dict[str, int]) -> Table:
    rows = [
        Row([title, totals[name]], metric_depth(name))
        for name, title in _TITLES.items()
        if totals.get(name) and (name != "stripped" or totals[name] != totals["file"])
    ]
    return Table("Totals", [Column("Metric"), Column("Size", "bytes")], rows, detail=True)


def _card(metric: str, size: int) -> Highlight:
    return Highlight(_TITLES[metric], size, remark=f"{size:,} bytes")


def _largest(result: SizeResult) -> BarChart:
    rows = [row for row in result.rows if not row.folded]
    if result.firmware and chip_sums(result).flash:
        where, sizes = "in flash", [(row.name, row.chip.flash) for row in rows if row.chip]
    elif result.selected.file:
        where, sizes = "on disk", [(row.name, row.file) for row in rows]
    else:
        where, sizes = "once loaded", [(row.name, row.vm) for row in rows]
    largest = sorted((pair for pair in sizes if pair[1]), key=lambda pair: -pair[1])[:_CHARTED_ROWS]
    return BarChart(
        f"Largest {where}, by {result.query.by[0]}",
        "bytes",
        [name for name, _ in largest],
        [Series("Size", [size for _, size in largest])],
    )


def _rows_table(result: SizeResult) -> Table:
    counted = "family" in result.query.by
    whole = result.totals["file"] or 1

    def cells(name: str, size: Size, chip: Chip | None, count: int | None) -> list[Cell]:
        figures = [*chip, size.file] if chip else [size.file, size.file / whole, size.vm]
        return [name, *figures, *[count] * counted]

    rows = [
        Row(
            cells(_name_with_aliases(row), Size(row.file, row.vm), row.chip, row.count),
            len(above),
            row.inferred,
            folded=row.folded,
        )
        for above, row in walk(result.rows)
    ]
    total = "Selected" if result.query.only or result.query.match else "Total"
    sums = cells(total, result.selected, chip_sums(result) if result.firmware else None, None)
    figures = [Column("File", "bytes"), Column("Of file", "share"), Column("VM", "bytes")]
    if result.firmware:
        figures = [Column("Flash", "bytes"), Column("RAM", "bytes"), figures[0]]
    return Table(
        f"By {', '.join(result.query.by)}",
        [Column("Name", "name"), *figures, *[Column("Count", "count")] * counted],
        [*rows, Row(sums, total=True)],
    )


def _name_with_aliases(row: SizeRow) -> str:
    if not row.aliases:
        return row.name
    more = f" and {len(row.aliases) - 1} more" if len(row.aliases) > 1 else ""
    return f"{row.name} (also {row.aliases[0]}{more})"


def _row_json(row: SizeRow) -> dict[str, Any]:
    entry: dict[str, Any] = {"name": row.name, "file": row.file, "vm": row.vm}
    if row.chip:
        entry |= row.chip._asdict()
    # Only what the name does not say already.
    entry |= {
        key: text for key, text in identity_cells(row.owner).items() if text and text != row.name
    }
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
