"""The report of `binheft savings`."""

from collections.abc import Sequence
from typing import Any

from binheft.model.savings import Finding, Item, Savings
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

_FIELDS = ("kind", "exact", "counted", "name", "origin", "count", "bytes", "fix")


def savings_page(savings: Savings) -> Document:
    totals = savings.totals
    counted = [finding for finding in savings.findings if finding.counted]
    cards = [
        Highlight("Could leave the file", totals["file"]),
        Highlight("Could leave memory", totals["vm"]),
    ]
    cards += [Highlight(finding.title, finding.bytes) for finding in counted[:2]]
    blocks: list[Block] = [Highlights(cards), *_blocks(savings)]
    if len(counted) > 1:
        sizes = [
            Series("File", [f.file for f in counted]),
            Series("Memory", [f.vm for f in counted]),
        ]
        blocks.insert(2, BarChart("Savings", "bytes", [f.kind for f in counted], sizes))
    records = [
        {"kind": f.kind, "exact": f.exact, "counted": f.counted, **item, "fix": f.fix}
        for f in savings.findings
        for item in items_data(f.items)
    ]
    return Document(
        f"Savings in {savings.name}",
        _headline(savings, counted),
        blocks,
        savings_data(savings),
        records,
        (savings.method, *savings.notes),
        fields=_FIELDS,
    )


def _blocks(savings: Savings) -> list[Block]:
    """The ranking, then each finding's items and fix."""
    counted = [finding for finding in savings.findings if finding.counted]
    costs = [finding for finding in savings.findings if not finding.counted]
    blocks: list[Block] = []
    if counted:
        totals, exact = savings.totals, all(finding.exact for finding in counted)
        total = Row(("Total", totals["file"], totals["vm"], ""), approximate=not exact, total=True)
        blocks.append(_ranking("What could leave", counted, [total]))
    if costs:
        blocks.append(_ranking("Also worth a look (not in the total)", costs, []))
    for finding in savings.findings:
        blocks.append(items_table(finding.title, finding.items, detail=True))
        blocks.append(Paragraph(f"Fix: {finding.fix}"))
    return blocks


def items_table(title: str, items: Sequence[Item], detail: bool = False) -> Table:
    """With the columns that these items have something for."""
    columns: dict[Column, list[Cell]] = {
        Column("Name", "name"): [item.name for item in items],
        Column("Size", "bytes"): [item.bytes for item in items],
    }
    if any(item.count != (item.folded or 1) for item in items):
        columns[Column("Count", "count")] = [item.count for item in items]
    if any(item.origin for item in items):
        columns[Column("From", "name")] = [short_origin(item.origin) for item in items]
    rows = [Row(cells) for cells in zip(*columns.values(), strict=True)]
    return Table(title, list(columns), rows, detail)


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
            "fix": finding.fix,
            "items": items_data(finding.items),
        }
        for finding in savings.findings
    ]
    return {"totals": savings.totals, "findings": findings}


def items_data(items: Sequence[Item]) -> list[dict[str, Any]]:
    return [{"name": i.name, "bytes": i.bytes, "origin": i.origin, "count": i.count} for i in items]


def _ranking(title: str, findings: Sequence[Finding], last: Sequence[Row]) -> Table:
    columns = (
        Column("Finding"),
        Column("File", "bytes"),
        Column("Memory", "bytes"),
        Column("Figure"),
    )
    rows = [
        Row((f.title, f.file, f.vm, "exact" if f.exact else "estimate"), approximate=not f.exact)
        for f in findings
    ]
    return Table(title, columns, [*rows, *last])


def _headline(savings: Savings, counted: Sequence[Finding]) -> str:
    if not counted:
        return f"Nothing to remove was found in {savings.name}."
    totals, first = savings.totals, counted[0]
    about = "" if all(finding.exact for finding in counted) else "about "
    return (
        f"{savings.name} could lose {about}{format_size(totals['file'])} on disk and "
        f"{format_size(totals['vm'])} in memory. Largest: {first.title.lower()}, "
        f"{format_size(first.bytes)}."
    )
