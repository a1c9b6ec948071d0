"""The rows that the HTML report holds for its script, compressed, so that it opens fast."""

import base64
import gzip
import json
from dataclasses import replace
from html import escape
from typing import NamedTuple

import numpy as np
from markupsafe import Markup

from binheft.model.arrays import factorize, filled, sum_by
from binheft.reports.document import FlameGraph, Leaves, Row, Table
from binheft.reports.text import TEXT_UNITS, cell_text, cell_unit, direction, printable

PAGE_ROWS = 50
_PAGE_ROWS_OF_A_WHOLE = 20


class TableRows(NamedTuple):
    first_page: Markup
    length: int
    page_rows: int
    bar_column: int | None
    packed: Markup
    """Every row, as [depth, is a total, rows folded into it, cells, HTML]."""


def table_rows(table: Table) -> TableRows:
    page_rows = PAGE_ROWS
    if table.whole:
        table, page_rows = replace(table, rows=table.whole()), _PAGE_ROWS_OF_A_WHOLE
    bar = _bar_column(table)
    sizes = (row.cells[bar] for row in table.rows if bar is not None and not row.total)
    longest = max((abs(size) for size in sizes if isinstance(size, int | float)), default=0)
    tree, bar = table.tree_column, bar if longest else None
    rows = [_row_html(table, row, tree, bar, longest) for row in table.rows]
    model = [
        (row.depth, row.total, row.folded, row.cells, html)
        for row, html in zip(table.rows, rows, strict=True)
    ]
    first_page = Markup("\n".join(rows[:page_rows]))
    return TableRows(first_page, len(rows), page_rows, bar, _packed_json(model))


def _bar_column(table: Table) -> int | None:
    """The first change in bytes, or else the first size, unless others rank equally with it."""
    sizes = [index for index, column in enumerate(table.columns) if column.unit == "bytes"]
    candidates = [index for index in sizes if table.columns[index].signed] or sizes
    comparable = len(table.rows) > 2 and not any(row.unit for row in table.rows)
    return candidates[0] if comparable and 0 < len(candidates) <= 2 else None


def _row_html(table: Table, row: Row, tree: int, bar: int | None, longest: float) -> str:
    cells = []
    for index, (cell, column) in enumerate(zip(row.cells, table.columns, strict=True)):
        kind = column.unit if column.unit in TEXT_UNITS else "figure"
        content = escape(cell_text(cell, column, row))
        if kind == "name" or column.longest:
            content = f'<div class="clamped{" prose" * (kind == "text")}">{content}</div>'
        attributes = f' style="--depth:{row.depth}"' if index == tree and row.depth else ""
        if cell_unit(column, row) == "bytes" and isinstance(cell, int | float):
            attributes += f' title="{cell:,.0f} bytes"'
        if index == bar:
            share = abs(cell) / longest if isinstance(cell, int | float) and not row.total else 0
            content += f'<i class="bar" style="--share:{share:.3f}"></i>'
        cells.append(f'<td class="{kind} {direction(cell, column)}"{attributes}>{content}</td>')
    return f"""<tr{' class="total"' if row.total else ""}>{"".join(cells)}</tr>"""


def packed_stacks(graph: FlameGraph) -> Markup:
    """Each stack as [frames, size, size before]."""
    frames = ([printable(frame) for frame in stack] for stack in graph.stacks)
    before = graph.sizes if graph.before is None else graph.before
    return _packed_json(list(zip(frames, graph.sizes, before, strict=True)))


def packed_leaves(leaves: Leaves) -> Markup | None:
    """A JSON header's length and text, then columns of float64, of int32, and of lines of text.

    Leaves with one path become one, and those of no size are dropped. None if none is left.
    """
    columns = [
        column
        for measure in leaves.measures
        for column in (measure.after, measure.before)
        if column is not None
    ]
    kept = np.flatnonzero(np.any(columns, axis=0))
    if not len(kept):
        return None
    paths, first = filled(len(kept), 0), kept
    levels = [*leaves.levels, *([leaves.states] if leaves.states else [])]
    for level in levels:
        paths, first = factorize(paths * len(level.names) + level.codes[kept])
    parts = [sum_by(paths, column[kept], len(first)).astype("<f8").tobytes() for column in columns]
    approximate = np.zeros(len(first), "<i4")
    if leaves.approximate is not None:
        approximate[paths[leaves.approximate[kept]]] = 1
    parts.append(approximate.tobytes())
    if leaves.states:
        parts.append(leaves.states.codes[kept[first]].astype("<i4").tobytes())
    texts = []
    for level in leaves.levels:
        all_codes = level.codes[kept[first]]
        codes, examples = factorize(all_codes)
        parts.append(codes.astype("<i4").tobytes())
        names = (printable(level.names[code]) for code in all_codes[examples].tolist())
        texts.append("\n".join(names).encode())
    header = json.dumps(
        {
            "count": len(first),
            "states": leaves.states and {"names": list(map(printable, leaves.states.names))},
            "levels": [
                {"title": level.title, "bytes": len(text)}
                for level, text in zip(leaves.levels, texts, strict=True)
            ],
            "measures": [
                {"title": measure.title, "compared": measure.before is not None}
                for measure in leaves.measures
            ],
        }
    ).encode()
    header += b" " * (-len(header) % 8)
    return _packed(b"".join([len(header).to_bytes(8, "little"), header, *parts, *texts]))


def _packed_json(content: object) -> Markup:
    return _packed(json.dumps(content, default=float).encode())


def _packed(content: bytes) -> Markup:
    return Markup(base64.b64encode(gzip.compress(content, 4, mtime=0)).decode())
