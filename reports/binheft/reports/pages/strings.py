"""The report of `binheft strings`."""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from binheft.model.folding import folded
from binheft.model.strings import Status, StringRow, StringsResult
from binheft.model.units import format_size
from binheft.reports.document import (
    Block,
    Cell,
    Column,
    Document,
    Highlight,
    Highlights,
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
    blocks: list[Block] = [
        *_cause_tables([row for row in result.rows if row.doc and row.cause], top)
    ]
    for status in _STATUSES:
        if listed := result.having(status):
            table = _table(f"{_noun(result).capitalize()}: {status}", result, listed, top)
            blocks.append(replace(table, detail=status != "survived"))
    return blocks


def _cause_tables(present: Sequence[StringRow], top: int) -> list[Table]:
    """One for each fix, which is its caption."""
    by_fix: dict[str, dict[str, list[StringRow]]] = defaultdict(lambda: defaultdict(list))
    for row in sorted(present, key=lambda row: -row.size):
        by_fix[row.fix][_for_all_instantiations(row.cause)].append(row)
    columns = (Column("Cause", "name"), Column("Strings", "count"), Column("Size", "bytes"))
    tables: list[Table] = []
    for fix, causes in sorted(by_fix.items(), key=lambda own: -sum(map(_size, own[1].values()))):
        rows = [
            Row(
                (
                    cause if len({row.cause for row in own}) > 1 else own[0].cause,
                    len(own),
                    _size(own),
                )
            )
            for cause, own in sorted(causes.items(), key=lambda cause: -_size(cause[1]))
        ]
        title = "Why doc strings are still there" + " (continued)" * bool(tables)
        shown = folded(rows, top, _other_causes, "causes")
        tables.append(Table(title, columns, shown, caption=fix and f"Fix: {fix}", whole=rows.copy))
    return tables


def _other_causes(name: str, rest: Sequence[Row]) -> Row:
    sums = (sum(int(row.cells[column] or 0) for row in rest) for column in (1, 2))
    return Row((name, *sums), folded=len(rest))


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
    rows = [row for status in statuses for row in folded(result.having(status), top, _others)]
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
        *(("binary",) * any(row.binary for row in result.rows)),
    )


def _others(name: str, rest: Sequence[StringRow]) -> StringRow:
    return StringRow(name, _size(rest), "", "", all(row.doc for row in rest), rest[0].status)


def _table(title: str, result: StringsResult, listed: Sequence[StringRow], top: int) -> Table:
    columns: dict[Column, Callable[[StringRow], Cell]] = {
        Column("Text", "name", longest=_EXCERPT): lambda row: _on_one_line(row.text),
        Column("Size", "bytes"): lambda row: row.size,
        Column("Section", "name"): lambda row: row.section,
    }
    if any(row.cause for row in listed):
        columns[Column("Cause", "name")] = lambda row: row.cause
    else:
        columns[Column("Owner", "name")] = lambda row: row.owner
    if result.located:
        columns[Column("Source", "name")] = lambda row: f"{row.file}:{row.line}" if row.file else ""
    if any(row.binary for row in listed):
        columns[Column("In", "name")] = lambda row: row.binary
    total = Row(["Total", _size(listed), *[""] * (len(columns) - 2)], total=True)

    def rows(top: int) -> list[Row]:
        shown = [
            Row([cell(row) for cell in columns.values()]) for row in folded(listed, top, _others)
        ]
        if len(shown) < len(listed):
            shown[-1] = replace(shown[-1], folded=len(listed) - top)
        return [*shown, total]

    return Table(title, list(columns), rows(top), whole=lambda: rows(0))


def _on_one_line(text: str) -> str:
    """A short text keeps its spaces and line breaks, which may be all that tells it apart."""
    return " ".join(text.split()) if len(text) > _EXCERPT else text


def _noun(result: StringsResult) -> str:
    return "doc strings" if result.docs_only else "strings"


def _amount(rows: Sequence[StringRow], plural: str) -> str:
    noun = plural.removesuffix("s") if len(rows) == 1 else plural
    return f"{len(rows):,} {noun} ({format_size(_size(rows))})"
