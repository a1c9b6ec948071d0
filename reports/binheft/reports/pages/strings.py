"""The report of `binheft strings`."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from binheft.model.strings import Status, StringRow, StringsResult
from binheft.model.units import format_size
from binheft.reports.document import (
    Block,
    Cell,
    Column,
    Document,
    Highlight,
    Highlights,
    Paragraph,
    Row,
    Table,
)

_STATUSES: tuple[Status, ...] = ("survived", "added", "removed")
_EXCERPT = 72


def strings_page(result: StringsResult, top: int = 20) -> Document:
    what = _noun(result)
    if result.after_name is None:
        title = f"{what.capitalize()} in {result.name}"
        headline = f"{result.name} holds {_amount(result.rows, what)}."
        docs = [row for row in result.rows if row.doc]
        if docs and not result.docs_only:
            headline += f" Of those, {_amount(docs, 'doc strings')}."
        cards = [
            Highlight(what.capitalize(), len(result.rows), "count"),
            Highlight("Size", result.total()),
        ]
        cards += [Highlight("Documentation", _size(docs))] * (not result.docs_only)
        blocks: list[Block] = [Highlights(cards), _table("", result, result.rows, top)]
    else:
        title = f"{what.capitalize()} from {result.name} to {result.after_name}"
        survived, added, removed = (_amount(result.having(status), what) for status in _STATUSES)
        headline = f"{survived} survived. {removed} left"
        headline += f", and {added} came." if result.having("added") else "."
        cards = [Highlight(status.capitalize(), result.total(status)) for status in _STATUSES]
        blocks = [Highlights(cards), *survivor_blocks(result, top)]
    data = strings_data(result, top)
    fields = _fields(result)
    return Document(title, headline, blocks, data, data["rows"], result.notes, fields=fields)


def survivor_blocks(result: StringsResult, top: int = 20) -> list[Block]:
    """Of a comparison: the causes with their fixes, then the strings of each status."""
    blocks = _cause_blocks([row for row in result.rows if row.doc and row.cause], top)
    for status in _STATUSES:
        if listed := result.having(status):
            table = _table(f"{_noun(result).capitalize()}: {status}", result, listed, top)
            blocks.append(replace(table, detail=status != "survived"))
    return blocks


def _cause_blocks(present: Sequence[StringRow], top: int) -> list[Block]:
    by_cause: dict[tuple[str, str], list[StringRow]] = defaultdict(list)
    for row in present:
        by_cause[_for_all_instantiations(row.cause), row.fix].append(row)
    if not by_cause:
        return []
    ranked = sorted(by_cause.values(), key=lambda group: -_size(group))
    shown = ranked[: top or None]
    fixes = list(dict.fromkeys(group[0].fix for group in shown if group[0].fix))
    rows = []
    for group in shown:
        cause, fix = group[0].cause, group[0].fix
        if any(row.cause != cause for row in group):
            cause = _for_all_instantiations(cause)
        rows.append(
            Row((cause, len(group), _size(group), f"{fixes.index(fix) + 1}" if fix else ""))
        )
    if rest := [row for group in ranked[len(shown) :] for row in group]:
        rows.append(Row((f"[{len(ranked) - len(shown)} other causes]", len(rest), _size(rest), "")))
    columns = (
        Column("Cause", "name"),
        Column("Strings", "count"),
        Column("Size", "bytes"),
        Column("Fix"),
    )
    return [
        Table("Why doc strings are still there", columns, rows),
        *(Paragraph(f"Fix {number}: {fix}") for number, fix in enumerate(fixes, 1)),
    ]


def _for_all_instantiations(cause: str) -> str:
    """Without the arguments of templates."""
    kept, depth = [], 0
    for piece in re.split(r"([<>])", cause):
        depth -= piece == ">" and depth > 0
        kept.append(piece * (depth == 0))
        depth += piece == "<"
    return "".join(kept) if depth == 0 else cause


def _size(rows: Sequence[StringRow]) -> int:
    return sum(row.size for row in rows)


def strings_data(result: StringsResult, top: int = 0) -> dict[str, Any]:
    """`top` rows of each status, and one that stands for the rest."""
    statuses = _STATUSES if result.after_name else (None,)
    fields = _fields(result)
    rows = [row for status in statuses for row in _folded(result.having(status), top)]
    totals = {status or "all": result.total(status) for status in statuses}
    return {
        "totals": totals,
        "rows": [{name: getattr(row, name) for name in fields} for row in rows],
    }


def _fields(result: StringsResult) -> tuple[str, ...]:
    compared = ("status", "cause", "fix") if result.after_name else ()
    return (
        "text",
        "size",
        "section",
        "owner",
        "doc",
        *compared,
        *(("file", "line") * result.located),
    )


def _folded(rows: Sequence[StringRow], top: int) -> Sequence[StringRow]:
    if not 0 < top < len(rows) - 1:
        return rows
    rest = rows[top:]
    size, doc = _size(rest), all(row.doc for row in rest)
    return [*rows[:top], StringRow(f"[{len(rest)} others]", size, "", "", doc, rest[0].status)]


def _table(title: str, result: StringsResult, listed: Sequence[StringRow], top: int) -> Table:
    shown = _folded(listed, top)
    columns: dict[Column, list[Cell]] = {
        Column("Text", "name"): [_excerpt(row.text) for row in shown],
        Column("Size", "bytes"): [row.size for row in shown],
        Column("Section", "name"): [row.section for row in shown],
    }
    if any(row.cause for row in shown):
        columns[Column("Cause", "name")] = [row.cause for row in shown]
    else:
        columns[Column("Owner", "name")] = [row.owner for row in shown]
    if result.located:
        columns[Column("Source", "name")] = [
            f"{row.file}:{row.line}" if row.file else "" for row in shown
        ]
    rows = [Row(cells) for cells in zip(*columns.values(), strict=True)]
    total: list[Cell] = ["Total", _size(listed), *[""] * (len(columns) - 2)]
    return Table(title, list(columns), [*rows, Row(total, total=True)])


def _excerpt(text: str) -> str:
    line = " ".join(text[: 8 * _EXCERPT].split()) if len(text) > _EXCERPT else text
    return line if len(line) <= _EXCERPT else f"{line[: _EXCERPT - 3]}..."


def _noun(result: StringsResult) -> str:
    return "doc strings" if result.docs_only else "strings"


def _amount(rows: Sequence[StringRow], plural: str) -> str:
    noun = plural.removesuffix("s") if len(rows) == 1 else plural
    return f"{len(rows):,} {noun} ({format_size(_size(rows))})"
