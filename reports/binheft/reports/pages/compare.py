"""The page of `binheft compare`."""

import math
from dataclasses import replace
from typing import Any

from binheft.model.causes import CauseKind, Causes, folded
from binheft.model.folding import others_name, split_top
from binheft.model.ledger import CLASSES
from binheft.model.size import FUNCTION_LABELS, ChangeRow, Chip, Comparison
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
from binheft.reports.pages.causes import (
    cause_json,
    cause_remark,
    cause_text,
    causes_table,
    sources_table,
)
from binheft.reports.pages.delivery import DELIVERY_TITLES, changes_headline, changes_part
from binheft.reports.pages.identity import IDENTITY, identity_cells
from binheft.reports.text import abbreviated, format_figure

_TITLES = DELIVERY_TITLES | METRIC_TITLES
_SELECTABLE = (*CLASSES, "global_data")
_DEFAULT_VIEWS = (("binary",), ("section",), ("slice", "section"))
_SIDES = ("before", "after", "delta")
_IDENTITY = (*IDENTITY, "renamed_from", "renamed_to")
_CHANGE_COLUMNS = [
    Column("Before", "bytes"),
    Column("After", "bytes"),
    Column("Change", "bytes", signed=True),
    Column("Percent", "share", signed=True),
]
_WATERFALL_STEPS, _CAUSES_SHOWN, _CARDS = 10, 10, 6


def compare_page(
    comparison: Comparison, causes: Causes | None = None, files_only: bool = False
) -> Document:
    """With `files_only`, the records of two packages are their files, by what they download."""
    before, after, query = comparison.before, comparison.after, comparison.query
    classes = [name for name in CLASSES if before[name] or after[name]]
    shipped = changes_part(comparison)
    cards = [name for name in ("download", "flash", "ram", *HEADLINE_METRICS) if name in before]
    blocks: list[Block] = [
        Highlights(
            [Highlight(_TITLES[m], after[m], before=before[m]) for m in cards if m in after][
                :_CARDS
            ]
        ),
        *shipped.tables,
        *_cause_tables(causes, query.top),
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
        _totals_table(comparison),
        *([_rows_table(comparison)] if comparison.rows else []),
        GLOSSARY,
    ]
    old, new = comparison.explained
    notes = [*comparison.notes, *(causes.notes if causes else ())]
    if old is not None and new is not None and (before["rodata"] or after["rodata"]):
        was, now = (f"{math.floor(share * 1000) / 10:g}%" for share in (old, new))
        notes.append(f"Read-only data explained: {was} before, {now} after.")
    notes += [INFERRED_NOTE] * any(row.inferred for _, row in walk(comparison.rows))
    page = Document(
        f"{comparison.before_name} → {comparison.after_name}",
        _headline(comparison, causes, bool(shipped.data.get("entries"))),
        blocks,
        {
            "names": {"before": comparison.before_name, "after": comparison.after_name},
            "by": list(query.by),
            "totals": _totals_json(comparison),
            **shipped.data,
            **_causes_json(causes, query.top),
            "rows": [_row_json(row) for row in comparison.rows],
            "explained": {"rodata": {"before": old, "after": new}},
        },
        _change_records(comparison),
        notes,
        fields=_fields(comparison),
    )
    if files_only and (entries := shipped.data.get("entries")):
        return replace(page, records=entries, fields=list(entries[0]))
    return page


def _headline(comparison: Comparison, causes: Causes | None, files_differ: bool) -> str:
    before, after, name = comparison.before, comparison.after, comparison.after_name
    delta = {metric: after[metric] - before[metric] for metric in METRIC_TITLES}
    lead = changes_headline(comparison)
    is_package = any(own.download and own.download.is_package for own in comparison.deliveries)
    if not any(delta.values()) and not comparison.rows and not (causes and causes.rows):
        if lead:
            return lead + " Its binaries did not change." * is_package
        if files_differ:
            return f"The files of {name} changed, but its download and its binaries weigh the same."
        return f"No change: {name} is {format_size(after['file'])} on disk, as before."

    subject = "Its binaries" if lead and is_package else "It" if lead else name
    if delta["file"]:
        share = abs(delta["file"]) / before["file"] if before["file"] else None
        percent = f" ({format_figure(share, 'share')})" if share else ""
        verb = "grew" if delta["file"] > 0 else "shrank"
        sentence = f"{subject} {verb} by {format_size(abs(delta['file']))}{percent} on disk"
    else:
        sentence = f"{subject} {'are' if lead and is_package else 'is'} the same size on disk"
    moved = sorted((c for c in CLASSES if delta[c]), key=lambda c: -abs(delta[c]))[:2]
    parts = [f"{METRIC_TITLES[c].lower()} {format_size(delta[c], signed=True)}" for c in moved]
    sentence += f": {', '.join(parts)}." if parts else "."
    cause = _main_cause(comparison, causes) if causes else ""
    is_asked_for = comparison.query.by not in _DEFAULT_VIEWS or comparison.query.only
    # Beside a plain symbol the row still says where it is. Beside more, it is only more to read.
    has_story = cause and causes and causes.main and cause_remark(causes.main)
    is_told = has_story or (lead and is_package)
    row = _largest_row(comparison) if is_asked_for or not is_told else ""
    return " ".join(filter(None, (lead, sentence, cause, row)))


def _main_cause(comparison: Comparison, causes: Causes) -> str:
    """Nothing where it is unknown, is not what was asked about, or is simply the largest row."""
    query, row, main = comparison.query, comparison.largest, causes.main
    if query.match or (query.only and causes.metric not in _SELECTABLE):
        return ""
    if main and main.is_culprit:
        is_the_row = (
            row
            and query.by[0] in FUNCTION_LABELS
            and row.owner.name == main.name
            and not cause_remark(main)
        )
        return "" if is_the_row else f"The main cause is {cause_text(main)}."
    # Padding or debug information went the other way, and outweighs it.
    if causes.largest and not (main and main.kind is CauseKind.UNKNOWN):
        return f"Its code and data changed most by {cause_text(causes.largest)}."
    return ""


def _largest_row(comparison: Comparison) -> str:
    selected = comparison.query.only or comparison.query.match
    if row := comparison.largest:
        largest = format_size(max(row.delta, key=abs), signed=True)
        among = " among the selected rows" if selected else ""
        return f"The largest change{among} is {abbreviated(_row_name(row), 100)} ({largest})."
    return "None of the selected rows changed." if selected and not comparison.rows else ""


def _cause_tables(causes: Causes | None, top: int) -> list[Table]:
    if not causes or not any(cause.is_culprit for cause in causes.rows):
        return []
    top, title = top and min(top, _CAUSES_SHOWN), _TITLES[causes.metric]
    title = f"What changed the {title if title.isupper() else title.lower()}"
    tables = [causes_table(title, causes, top)]
    if sum(source.kind is CauseKind.FILE for source in causes.sources) > 1:
        tables.append(sources_table(f"{title}, by source file", causes, top))
    return tables


def _causes_json(causes: Causes | None, top: int) -> dict[str, Any]:
    if causes is None:
        return {}
    rows, sources = (
        list(map(cause_json, folded(own, top))) for own in (causes.rows, causes.sources)
    )
    return {
        "causes": {"metric": causes.metric, "delta": causes.delta, "rows": rows, "sources": sources}
    }


def _totals_table(comparison: Comparison) -> Table:
    totals = {name: (own["before"], own["after"]) for name, own in _totals_json(comparison).items()}
    rows = [
        Row([title, *_change(*totals[metric])], metric_depth(metric))
        for metric, title in _TITLES.items()
        if any(totals.get(metric, ()))
        and (metric != "stripped" or totals[metric] != totals["file"])
    ]
    return Table("Totals", [Column("Metric"), *_CHANGE_COLUMNS], rows)


def _totals_json(comparison: Comparison) -> dict[str, dict[str, int]]:
    return {
        metric: {"before": old, "after": new, "delta": new - old}
        for metric, old in comparison.before.items()
        if (new := comparison.after.get(metric)) is not None
    }


def _change(before: int, after: int) -> list[Cell]:
    share = (after - before) / before if before else None
    return [before, after, after - before, share]


def _is_firmware(comparison: Comparison) -> bool:
    return any(row.chip_after for row in comparison.rows)


def _figures(row: ChangeRow) -> dict[str, dict[str, int]]:
    """For each of _SIDES, the row in each measure."""
    before, after = row.before._asdict(), row.after._asdict()
    if row.chip_before and row.chip_after:
        before, after = before | row.chip_before._asdict(), after | row.chip_after._asdict()
    delta = {measure: after[measure] - before[measure] for measure in after}
    return dict(zip(_SIDES, (before, after, delta), strict=True))


def _identity(row: ChangeRow) -> dict[str, str]:
    renames = {"renamed_from": row.renamed_from, "renamed_to": row.renamed_to}
    return identity_cells(row.owner) | renames


def _fields(comparison: Comparison) -> list[str]:
    views = comparison.query.by
    measures = [("file", "vm"), Chip._fields * _is_firmware(comparison)]
    return [
        *path_fields(views),
        "status",
        *(f"{side}_{measure}" for pair in measures for side in _SIDES for measure in pair),
        *_IDENTITY * (views[-1] in FUNCTION_LABELS),
    ]


def _change_records(comparison: Comparison) -> list[dict[str, Cell]]:
    """The innermost rows only, so that a column of changes adds up to the whole change."""
    views = comparison.query.by
    return [
        {
            **path_cells(views, above, row.name),
            "status": row.status,
            **{
                f"{side}_{measure}": size
                for side, sizes in _figures(row).items()
                for measure, size in sizes.items()
            },
            **(_identity(row) if views[-1] in FUNCTION_LABELS else {}),
        }
        for above, row in walk(comparison.rows)
        if not row.children
    ]


def _row_name(row: ChangeRow) -> str:
    if row.renamed_from:
        return f"{row.name} (renamed from {row.renamed_from})"
    return f"{row.name} (renamed to {row.renamed_to})" if row.renamed_to else row.name


def _rows_table(comparison: Comparison) -> Table:
    title = f"By {', '.join(comparison.query.by)}"
    on_disk = any(row.before.file or row.after.file for row in comparison.rows)
    is_firmware = _is_firmware(comparison)
    rows = []
    for above, row in walk(comparison.rows):
        file, vm = _change(row.before.file, row.after.file), _change(row.before.vm, row.after.vm)
        if is_firmware:
            delta = _figures(row)["delta"]
            sizes: list[Cell] = [delta["flash"], delta["ram"], delta["file"]]
            share = vm[-1]
        elif not on_disk:
            *sizes, share = vm
        elif row.before.file or row.after.file:
            sizes, share = [*file[:-1], row.delta.vm], file[-1]
        else:
            sizes, share = [None, None, None, row.delta.vm], vm[-1]
        status = "renamed" if row.renamed_from or row.renamed_to else row.status
        cells = [_row_name(row), *sizes, share if row.status == "changed" else status]
        rows.append(Row(cells, len(above), row.inferred, folded=row.folded))
    name, (*figures, percent) = Column("Name", "name"), _CHANGE_COLUMNS
    if is_firmware:
        figures = [Column(f"{own} change", "bytes", True) for own in ("Flash", "RAM", "File")]
    elif on_disk:
        figures.append(Column("VM change", "bytes", signed=True))
    else:
        title += ", once loaded"
    return Table(title, [name, *figures, percent], rows)


def _waterfall(comparison: Comparison) -> list[Block]:
    moved = [row for row in comparison.rows if row.delta.file]
    # A step under a two-hundredth of the largest would be no more than a line.
    least = max((abs(row.delta.file) for row in moved), default=0) / 200
    moved.sort(key=lambda row: bool(row.folded) or abs(row.delta.file) < least)
    visible = sum(abs(row.delta.file) >= least and not row.folded for row in moved)
    shown, rest = split_top(moved, max(1, min(visible, _WATERFALL_STEPS)))
    steps = [(row.name, row.delta.file) for row in shown]
    if rest:
        count = sum(row.folded or 1 for row in rest)
        steps.append((others_name(count), sum(row.delta.file for row in rest)))
    return [Waterfall("What moved in the file", steps)] if steps else []


def _row_json(row: ChangeRow) -> dict[str, Any]:
    entry: dict[str, Any] = {"name": row.name, "status": row.status, **_figures(row)}
    entry |= {key: text for key, text in _identity(row).items() if text and text != row.name}
    if row.inferred:
        entry["inferred"] = True
    if row.folded:
        entry["folded"] = row.folded
    if row.children:
        entry["children"] = [_row_json(child) for child in row.children]
    return entry
