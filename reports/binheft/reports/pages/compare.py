"""The page of `binheft compare`."""

import math
from typing import Any

from binheft.model.ledger import CLASSES
from binheft.model.size import ChangeRow, Comparison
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
    Waterfall,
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
from binheft.reports.text import abbreviated, format_figure

_FIGURES = [f"{side}_{size}" for side in ("before", "after", "delta") for size in ("file", "vm")]
_CHANGE_COLUMNS = [
    Column("Before", "bytes"),
    Column("After", "bytes"),
    Column("Change", "bytes", signed=True),
    Column("Percent", "share", signed=True),
]
_WATERFALL_STEPS = 10


def compare_page(comparison: Comparison) -> Document:
    before, after = comparison.before, comparison.after
    classes = [name for name in CLASSES if before[name] or after[name]]
    blocks: list[Block] = [
        Highlights(
            [Highlight(METRIC_TITLES[m], after[m], before=before[m]) for m in HEADLINE_METRICS]
        ),
        BarChart(
            "Before and after",
            "bytes",
            [METRIC_TITLES[name] for name in classes],
            [
                Series("Before", [before[name] for name in classes]),
                Series("After", [after[name] for name in classes]),
            ],
        ),
        *_waterfall(comparison),
        explorer("Explore", comparison.breakdown),
        Table(
            "Totals",
            [Column("Metric"), *_CHANGE_COLUMNS],
            [
                Row([title, *_change(before[metric], after[metric])], metric_depth(metric))
                for metric, title in METRIC_TITLES.items()
                if metric in before and metric in after and (before[metric] or after[metric])
            ],
        ),
        *([_rows_table(comparison)] if comparison.rows else []),
        GLOSSARY,
    ]
    old, new = comparison.explained
    notes = list(comparison.notes)
    if old is not None and new is not None and (before["rodata"] or after["rodata"]):
        was, now = (f"{math.floor(share * 1000) / 10:g}%" for share in (old, new))
        notes.append(f"Read-only data explained: {was} before, {now} after.")
    notes += [INFERRED_NOTE] * any(row.inferred for _, row in walk(comparison.rows))
    return Document(
        f"{comparison.before_name} → {comparison.after_name}",
        _headline(comparison),
        blocks,
        {
            "names": {"before": comparison.before_name, "after": comparison.after_name},
            "by": list(comparison.query.by),
            "totals": _totals_json(comparison),
            "rows": [_row_json(row) for row in comparison.rows],
            "explained": {"rodata": {"before": old, "after": new}},
        },
        _change_records(comparison),
        notes,
        fields=[*path_fields(comparison.query.by), "status", *_FIGURES],
    )


def _totals_json(comparison: Comparison) -> dict[str, dict[str, int]]:
    return {
        metric: {"before": old, "after": new, "delta": new - old}
        for metric, old in comparison.before.items()
        if (new := comparison.after.get(metric)) is not None
    }


def _change_records(comparison: Comparison) -> list[dict[str, Cell]]:
    """The innermost rows only, so that a column of changes adds up to the whole change."""
    return [
        {
            **path_cells(comparison.query.by, above, row.name),
            "status": row.status,
            **dict(zip(_FIGURES, (*row.before, *row.after, *row.delta), strict=True)),
        }
        for above, row in walk(comparison.rows)
        if not row.children
    ]


def _headline(comparison: Comparison) -> str:
    before, after, name = comparison.before, comparison.after, comparison.after_name
    delta = {metric: after[metric] - before[metric] for metric in before if metric in after}
    if not any(delta.values()) and not comparison.rows:
        return f"No change: {name} is {format_size(after['file'])} on disk, as before."
    if delta["file"]:
        share = abs(delta["file"]) / before["file"] if before["file"] else None
        percent = f" ({format_figure(share, 'share')})" if share else ""
        verb = "grew" if delta["file"] > 0 else "shrank"
        sentence = f"{name} {verb} by {format_size(abs(delta['file']))}{percent} on disk"
    else:
        sentence = f"{name} is the same size on disk"
    moved = sorted((c for c in CLASSES if delta[c]), key=lambda c: -abs(delta[c]))[:2]
    parts = [f"{METRIC_TITLES[c].lower()} {format_size(delta[c], signed=True)}" for c in moved]
    sentence += f": {', '.join(parts)}." if parts else "."
    selected = comparison.query.only or comparison.query.match
    if comparison.rows:
        row = comparison.rows[0]
        largest = format_size(max(row.delta, key=abs), signed=True)
        among = " among the selected rows" if selected else ""
        sentence += f" The largest change{among} is {abbreviated(row.name, 100)} ({largest})."
    elif selected:
        sentence += " None of the selected rows changed."
    return sentence


def _change(before: int, after: int) -> list[Cell]:
    share = (after - before) / before if before else None
    return [before, after, after - before, share]


def _rows_table(comparison: Comparison) -> Table:
    title = f"By {', '.join(comparison.query.by)}"
    on_disk = any(row.before.file or row.after.file for row in comparison.rows)
    rows = []
    for above, row in walk(comparison.rows):
        file, vm = _change(row.before.file, row.after.file), _change(row.before.vm, row.after.vm)
        if not on_disk:
            *sizes, share = vm
        elif row.before.file or row.after.file:
            sizes, share = [*file[:-1], row.delta.vm], file[-1]
        else:
            sizes, share = [None, None, None, row.delta.vm], vm[-1]
        cells = [row.name, *sizes, share if row.status == "changed" else row.status]
        rows.append(Row(cells, len(above), row.inferred))
    *columns, percent = [Column("Name", "name"), *_CHANGE_COLUMNS]
    if not on_disk:
        return Table(f"{title}, once loaded", [*columns, percent], rows)
    return Table(title, [*columns, Column("VM change", "bytes", signed=True), percent], rows)


def _waterfall(comparison: Comparison) -> list[Block]:
    steps = [(row.name, row.delta.file) for row in comparison.rows if row.delta.file]
    # A step under a two-hundredth of the largest would be no more than a line.
    least = max((abs(size) for _, size in steps), default=0) / 200
    shown = [step for step in steps if abs(step[1]) >= least][:_WATERFALL_STEPS]
    if len(steps) > len(shown) + 1:
        rest = sum(size for _, size in steps) - sum(size for _, size in shown)
        steps = [*shown, ("[the rest]", rest)]
    return [Waterfall("What moved in the file", steps)] if steps else []


def _row_json(row: ChangeRow) -> dict[str, Any]:
    entry: dict[str, Any] = {
        "name": row.name,
        "status": row.status,
        "before": row.before._asdict(),
        "after": row.after._asdict(),
        "delta": row.delta._asdict(),
    }
    if row.inferred:
        entry["inferred"] = True
    if row.folded:
        entry["folded"] = row.folded
    if row.children:
        entry["children"] = [_row_json(child) for child in row.children]
    return entry
