"""The report of `binheft savings`."""

from collections.abc import Callable, Sequence
from dataclasses import asdict
from typing import Any, NamedTuple

from binheft.model.savings import Finding, Hint, Item, LeftOut, Savings, folded_items
from binheft.model.units import format_size
from binheft.reports.document import (
    BarChart,
    Block,
    Cell,
    Column,
    Document,
    Highlight,
    Highlights,
    Paragraph,
    Row,
    Series,
    Table,
)
from binheft.reports.pages.identity import IDENTITY, identity_cells

_FIELDS = (
    "kind",
    "exact",
    "counted",
    "name",
    "origin",
    "count",
    "bytes",
    "fix",
    "lever",
    *IDENTITY,
    "binary",
)
# The API has its columns in this order, and the CSV file in that one.
_RECORD = (*_FIELDS[:4], "bytes", "origin", "count", *_FIELDS[7:])
_NEEDS: dict[LeftOut | None, str] = {
    LeftOut.SOURCE: "a change to the source",
    LeftOut.API: "a smaller API",
    LeftOut.BEHAVIOUR: "a change in behaviour",
    LeftOut.TOOLCHAIN: "another linker or packaging",
    LeftOut.UNCERTAIN: "a relink to confirm it",
}
_COSTS = (LeftOut.PART, LeftOut.DONE, LeftOut.NOT_FLASHED)


class _Side(NamedTuple):
    measure: str
    title: str
    card: str
    phrase: str


_OF_A_FILE = (
    _Side("file", "File", "Could leave the file", "on disk"),
    _Side("vm", "Memory", "Could leave memory", "in memory"),
)
_OF_FIRMWARE = (
    _Side("flash", "Flash", "Could leave flash", "of flash"),
    _Side("ram", "RAM", "Could leave RAM", "of RAM"),
)


def savings_page(savings: Savings, top: int = 0) -> Document:
    """`top` folds the items further, but for those that HTML searches."""
    totals, sides = savings.totals, _sides(savings)
    counted = [finding for finding in savings.findings if finding.counted]
    further = [finding for finding in savings.findings if finding.left_out in _NEEDS]
    costs = [finding for finding in savings.findings if finding.left_out in _COSTS]
    rough = not all(finding.exact for finding in counted)
    cards = [Highlight(side.card, totals[side.measure], approximate=rough) for side in sides]
    cards += [Highlight(f.title, f.bytes, approximate=not f.exact) for f in counted[:2]]
    blocks: list[Block] = [Highlights(cards)]
    if counted:
        total = Row(
            ("Total", *(totals[side.measure] for side in sides), ""), approximate=rough, total=True
        )
        blocks.append(_ranking("What could leave", counted, sides, total))
    if len(counted) > 1:
        series = [Series(side.title, [getattr(f, side.measure) for f in counted]) for side in sides]
        blocks.append(BarChart("Savings", "bytes", [f.title for f in counted], series))
    if further:
        blocks.append(_ranking("What could leave too (not in the total)", further, sides))
    if costs:
        blocks.append(_ranking("Also worth a look (not in the total)", costs, sides))
    blocks += map(_hint, savings.hints)
    blocks += [
        items_table(finding.title, finding.items, top, detail=True, caption=_fix(finding))
        for finding in (*counted, *further, *costs)
    ]
    records: list[dict[str, Any]] = [
        {"kind": f.kind, "exact": f.exact, "counted": f.counted, "fix": f.fix, "lever": f.lever}
        | item
        for f in savings.findings
        for item in items_data(f.items)
    ]
    return Document(
        f"Savings in {savings.name}",
        _headline(savings, counted, further),
        blocks,
        savings_data(savings),
        [{name: record[name] for name in _RECORD} for record in records],
        (savings.method, *savings.notes),
        fields=_FIELDS,
    )


def _sides(savings: Savings) -> Sequence[_Side]:
    return _OF_FIRMWARE if savings.firmware else _OF_A_FILE


def _ranking(title: str, findings: Sequence[Finding], sides: Sequence[_Side], *last: Row) -> Table:
    columns = [
        Column("Finding"),
        *(Column(side.title, "bytes") for side in sides),
        Column("Figure"),
    ]
    columns += [Column("Needs")] * (findings[0].left_out in _NEEDS)
    rows = []
    for own in findings:
        sizes = (getattr(own, side.measure) for side in sides)
        cells = (own.title, *sizes, "exact" if own.exact else "estimate", _NEEDS.get(own.left_out))
        rows.append(Row(cells[: len(columns)], approximate=not own.exact))
    return Table(title, columns, [*rows, *last])


def _fix(finding: Finding) -> str:
    unknown = finding.lever and finding.left_out == LeftOut.PART
    pointer = "binheft shrink measures how much of it goes." if unknown else ""
    return " ".join(filter(None, ("Fix:", finding.fix, finding.price, pointer)))


def _hint(hint: Hint) -> Paragraph:
    pointer = " binheft shrink measures what that saves." if hint.lever else ""
    binaries = f" In: {', '.join(hint.binaries)}" if hint.binaries and not hint.lever else ""
    return Paragraph(f"{hint.fix}{pointer}{binaries}", hint.title)


def items_table(
    title: str, items: Sequence[Item], top: int, detail: bool = False, caption: str = ""
) -> Table:
    """With the columns that these items have something for."""
    columns: dict[Column, Callable[[Item], Cell]] = {
        Column("Name", "name"): lambda item: item.name,
        Column("Size", "bytes"): lambda item: item.bytes,
    }
    if any(item.count != (item.folded or 1) for item in items):
        columns[Column("Count", "count")] = lambda item: item.count
    if any(item.origin for item in items):
        columns[Column("From", "name")] = lambda item: short_origin(item.origin)
    if any(item.binary for item in items):
        columns[Column("In", "name")] = lambda item: item.binary

    def rows(listed: Sequence[Item]) -> list[Row]:
        return [
            Row([cell(item) for cell in columns.values()], folded=item.folded) for item in listed
        ]

    shown = folded_items(items, top) if top else items
    return Table(title, list(columns), rows(shown), detail, caption, lambda: rows(items))


def short_origin(origin: str) -> str:
    """The file and its folder, which is enough to find it. JSON and CSV have the whole path."""
    return "/".join(origin.split("/")[-2:])


def savings_data(savings: Savings) -> dict[str, Any]:
    findings = [
        {
            "kind": finding.kind,
            "title": finding.title,
            "bytes": finding.bytes,
            "file": finding.file,
            "vm": finding.vm,
            "exact": finding.exact,
            "counted": finding.counted,
            "left_out": finding.left_out and finding.left_out.value,
            "fix": finding.fix,
            "lever": finding.lever,
            "price": finding.price,
            "items": items_data(finding.items),
        }
        for finding in savings.findings
    ]
    hints = [{**asdict(hint), "binaries": list(hint.binaries)} for hint in savings.hints]
    return {"totals": savings.totals, "findings": findings, "hints": hints}


def items_data(items: Sequence[Item]) -> list[dict[str, Any]]:
    return [
        {"name": item.name, "bytes": item.bytes, "origin": item.origin, "count": item.count}
        | identity_cells(item.owner)
        | {"binary": item.binary}
        for item in items
    ]


def _headline(savings: Savings, counted: Sequence[Finding], further: Sequence[Finding]) -> str:
    if not counted and not further:
        return f"Nothing to remove was found in {savings.name}."
    if not counted:
        first, needs = further[0], _NEEDS[further[0].left_out]
        return (
            f"No flag is sure to take anything out of {savings.name}. With {needs}: "
            f"{_lower(first.title)}, {format_size(first.bytes)}."
        )
    totals, first = savings.totals, counted[0]
    about = "" if all(finding.exact for finding in counted) else "about "
    sizes = " and ".join(f"{format_size(totals[s.measure])} {s.phrase}" for s in _sides(savings))
    return (
        f"{savings.name} could lose {about}{sizes}. Largest: {_lower(first.title)}, "
        f"{format_size(first.bytes)}."
    )


def _lower(title: str) -> str:
    """For the middle of a sentence. An abbreviation keeps its capitals."""
    return title if title[:2].isupper() else title[0].lower() + title[1:]
