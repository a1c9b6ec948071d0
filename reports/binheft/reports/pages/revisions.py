"""The page of `binheft compare --revisions`."""

from dataclasses import asdict, replace

from binheft.model.history import BuiltPair
from binheft.reports.document import (
    Document,
    Facts,
    Highlights,
)
from binheft.reports.pages.compare import compare_page
from binheft.reports.pages.history import described
from binheft.reports.pages.memory import (
    changes_json,
    memory_comparison_page,
)


def revisions_page(result: BuiltPair) -> Document:
    """The page of the two builds' comparison, with their revisions, memory and time."""
    sizes = compare_page(*result.sizes)
    sides = {"before": result.before, "after": result.after}
    blocks, headline, notes = list(sizes.blocks), sizes.headline, [*sizes.notes, *result.notes]
    data = {**sizes.data, "revisions": {side: asdict(each) for side, each in sides.items()}}
    if result.memory:
        page = memory_comparison_page(result.memory)
        headline = f"{headline.rstrip('.')}. {page.headline}"
        data["metrics"] = changes_json(result.memory.changes)
        data |= {key: page.data[key] for key in ("callers",) if key in page.data}
        blocks += [block for block in page.blocks if not isinstance(block, Highlights)]
        notes += page.notes
    built = [(side.capitalize(), described(each)) for side, each in sides.items()]
    blocks.append(
        Facts(
            "How it was built",
            [*built, ("Command", "; ".join(result.command.splitlines()))],
            detail=True,
        )
    )
    return replace(sizes, headline=headline, blocks=blocks, data=data, notes=notes)
