"""The report of `binheft why`."""

from dataclasses import asdict

from binheft.model.savings import Why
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
from binheft.reports.pages.savings import items_data, items_table, short_origin
from binheft.reports.text import abbreviated


def why_page(why: Why) -> Document:
    cards = [
        Highlight("Its own size", why.subject.size),
        Highlight("Would leave the file with it", why.file),
        Highlight("Would leave memory with it", why.vm),
    ]
    blocks: list[Block] = [Highlights(cards)]
    if why.chain:
        blocks.append(_chain_table(why))
    if why.referrers:
        blocks.append(items_table("Everything that refers to it", why.referrers))
    blocks.append(items_table("What would leave with it", why.retained))
    data = {
        "symbol": asdict(why.subject),
        "root": why.root,
        "chain": [asdict(link) for link in why.chain],
        "referrers": items_data(why.referrers),
        "retained": {"file": why.file, "vm": why.vm, "items": items_data(why.retained)},
        "exact": why.exact,
    }
    records = [{"step": step, **asdict(link)} for step, link in enumerate(why.chain)]
    fields = ("step", "name", "size", "section", "origin")
    return Document(
        f"Why it is in {why.name}", _headline(why), blocks, data, records, why.notes, fields=fields
    )


def _chain_table(why: Why) -> Table:
    columns: dict[Column, list[Cell]] = {
        Column("Step"): [why.root, *["refers to"] * (len(why.chain) - 1)],
        Column("Name", "name"): [link.name for link in why.chain],
        Column("Size", "bytes"): [link.size for link in why.chain],
        Column("Section", "name"): [link.section for link in why.chain],
    }
    if any(link.origin for link in why.chain):
        columns[Column("From", "name")] = [short_origin(link.origin) for link in why.chain]
    rows = [Row(cells) for cells in zip(*columns.values(), strict=True)]
    return Table("Shortest chain from a root", list(columns), rows)


def _headline(why: Why) -> str:
    name = abbreviated(why.subject.name, 100)
    leaving = f"{'' if why.exact else 'about '}{format_size(why.vm)}"
    if not why.chain:
        return f"{name} is unreferenced: no root reaches it. It would take {leaving} with it."
    if len(why.chain) == 1:
        reason = f"it is {why.root}"
    else:
        reason = f"{abbreviated(why.chain[0].name, 100)}, which is {why.root}, reaches it"
    return f"{name} is kept because {reason}. It would take {leaving} with it."
