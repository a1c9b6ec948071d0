"""The report of `binheft why`."""

from typing import Any

from binheft.model.savings import Link, Step, Why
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
from binheft.reports.pages.identity import IDENTITY, identity_cells
from binheft.reports.pages.savings import items_data, items_table, short_origin
from binheft.reports.text import abbreviated

_STEPS = {
    Step.REFERENCE: "refers to",
    Step.UNWINDING: "unwinds with",
    Step.GROUP: "is kept with",
    Step.GUESS: "may use (a guess)",
}


def why_page(why: Why, top: int = 0) -> Document:
    """`top` folds the lists further, but for those that HTML searches."""
    cards = [
        Highlight("Its own size", why.subject.size),
        Highlight("Would leave the file with it", why.file, approximate=not why.exact),
        Highlight("Would leave memory with it", why.vm, approximate=not why.exact),
    ]
    blocks: list[Block] = [Highlights(cards)]
    if why.chain:
        blocks.append(_chain_table(why))
    if why.referrers:
        blocks.append(items_table("Everything that refers to it", why.referrers, top))
    if why.guessed_referrers:
        caption = (
            "No reference from these was found, but one lands close by, or they run on into it."
        )
        blocks.append(items_table("What may use it", why.guessed_referrers, top, caption=caption))
    blocks.append(items_table("What would leave with it", why.retained, top))
    data = {
        "symbol": _link_data(why.subject),
        "root": why.root,
        "chain": [_link_data(link) for link in why.chain],
        "referrers": items_data(why.referrers),
        "guessed_referrers": items_data(why.guessed_referrers),
        "retained": {"file": why.file, "vm": why.vm, "items": items_data(why.retained)},
        "exact": why.exact,
    }
    records = [{"step": step, **_link_data(link)} for step, link in enumerate(why.chain)]
    fields = ("step", "name", "size", "section", "origin", "via", *IDENTITY)
    return Document(
        f"Why it is in {why.name}", _headline(why), blocks, data, records, why.notes, fields=fields
    )


def _link_data(link: Link) -> dict[str, Any]:
    data = {"name": link.name, "size": link.size, "section": link.section, "origin": link.origin}
    return {**data, "via": link.via and link.via.value, **identity_cells(link.owner)}


def _chain_table(why: Why) -> Table:
    columns: dict[Column, list[Cell]] = {
        Column("Step"): [why.root, *(_STEPS[link.via] for link in why.chain if link.via)],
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
    if any(link.via == Step.GUESS for link in why.chain):
        reason += ", if a guess on the way is right"
    return f"{name} is kept because {reason}. It would take {leaving} with it."
