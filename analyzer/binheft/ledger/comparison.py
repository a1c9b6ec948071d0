"""Two ledgers, joined by the views that a query asks for."""

import re
from collections import Counter
from dataclasses import replace
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from binheft.ledger.combine import only_slice
from binheft.ledger.explained import shares_of
from binheft.ledger.groupings import Grouping, Groupings
from binheft.ledger.regions import by_region
from binheft.ledger.renames import find_renames
from binheft.ledger.selection import explorer_views, stand_in_notes, tree_of, with_default_views
from binheft.ledger.tree import Node
from binheft.model.arrays import Ints
from binheft.model.ledger import Labels, Ledger
from binheft.model.names import Names
from binheft.model.size import Breakdown, ChangeRow, Comparison, Query


class JoinedView(NamedTuple):
    grouping: Grouping
    before: Ints
    after: Ints
    """The group of each row of each ledger."""


def compare_ledgers(before: Ledger, after: Ledger, query: Query) -> Comparison:
    before, after, notes = _shared_slices(before, after)
    query = with_default_views(query, after)
    if "region" in query.by:
        before, after = by_region(before, after.firmware), by_region(after, before.firmware)
    groupings = Groupings(with_names_of(before, after), after)
    # They are looked for only once a row could be one.
    renamed = cache(partial(_renamed_symbols, groupings))

    def make_row(node: Node, children: tuple[ChangeRow, ...]) -> ChangeRow:
        row = _change_row(node, children)
        if node.view == "symbol" and node.owner.named and row.status != "changed":
            earlier, later = (names.get(node.group, "") for names in renamed())
            return replace(row, renamed_from=earlier, renamed_to=later) if earlier or later else row
        return row

    def breakdown() -> Breakdown:
        return tree_of(groupings, replace(query, by=explorer_views(query, after))).breakdown()

    notes += [*_unlike(before, after), *_notes_of(before, after)]
    return Comparison(
        before.name,
        after.name,
        query,
        before.totals(),
        after.totals(),
        tree_of(groupings, query).rows(query.top, make_row),
        (shares_of(before).explained, shares_of(after).explained),
        (*notes, *stand_in_notes(query, before, after)),
        breakdown,
        (before.delivery, after.delivery),
        (before.firmware, after.firmware),
    )


def joined_view(before: Ledger, after: Ledger, view: str) -> JoinedView:
    """One view of a comparison, as columns."""
    grouping = Groupings(with_names_of(before, after), after).of(view)
    return JoinedView(grouping, *np.split(grouping.codes, [len(before.file)]))


def _renamed_symbols(groupings: Groupings) -> tuple[dict[int, str], dict[int, str]]:
    """The earlier name of each new group, and the later name of each old one."""
    (before, after), symbols = groupings.ledgers, groupings.of("symbol")
    old, new = find_renames(before, after, symbols)
    texts = symbols.texts(np.append(old, new))
    return (
        dict(zip(new.tolist(), texts[: len(old)], strict=True)),
        dict(zip(old.tolist(), texts[len(old) :], strict=True)),
    )


def _change_row(node: Node, children: tuple[ChangeRow, ...]) -> ChangeRow:
    figures = node.figures
    was, remains = any(figures.before), any(figures.after)
    return ChangeRow(
        node.name,
        "changed" if was and remains else "added" if remains else "removed",
        figures.before,
        figures.after,
        inferred=node.inferred,
        folded=node.folded,
        children=children,
        owner=node.owner,
        chip_before=figures.chip_before,
        chip_after=figures.chip_after,
        weight=figures.weight,
    )


def _shared_slices(before: Ledger, after: Ledger) -> tuple[Ledger, Ledger, list[str]]:
    """A fat file against a thin one is compared in the architecture that both have."""
    old, new = set(before.architectures), set(after.architectures)
    if "binary" in after.labels or len(old & new) != 1 or old == new or min(len(old), len(new)) > 1:
        return before, after, []
    (shared,) = old & new
    note = f"Only {shared} is in both files, so only that slice is compared."
    return only_slice(before, shared), only_slice(after, shared), [note]


def with_names_of(before: Ledger, after: Ledger) -> Ledger:
    """`before`, less the differences that only come from where it was saved or built."""
    labels = dict(before.labels)
    for view in ("member", "library", "unit", "source"):
        if view in labels and view in after.labels:
            old, new = _texts(labels[view]), set(_texts(after.labels[view]).values())
            renamed = _moved_root(set(old.values()), new) if view in ("unit", "source") else {}
            if (own := _file_name(before)) not in new and _file_name(after) in new:
                renamed[own] = _file_name(after)
            changed = {code: renamed[text] for code, text in old.items() if text in renamed}
            names = labels[view].names.replaced(
                np.array(list(changed), int), Names.of(changed.values())
            )
            labels[view] = replace(labels[view], names=names)
    return replace(before, name=after.name, labels=labels)


def _file_name(ledger: Ledger) -> str:
    return ledger.name.replace("\\", "/").rpartition("/")[2]


def _texts(labels: Labels) -> dict[int, str]:
    used = labels.used()
    return dict(zip(used.tolist(), labels.names.take(used).texts(), strict=True))


def _moved_root(old: set[str], new: set[str]) -> dict[str, str]:
    """Units pair up by path, so the folder of one checkout is swapped for that of the other."""
    gone, come = sorted(old - new), sorted(new - old)
    by_tail = {tail: path for path in come for tail in _tails(path)}
    votes = Counter[tuple[str, str]]()
    for path in gone:
        if tail := next(filter(by_tail.__contains__, _tails(path)), None):
            votes[path.removesuffix(tail), by_tail[tail].removesuffix(tail)] += 1
    renamed: dict[str, str] = {}
    for (source, target), _ in votes.most_common(8):
        # A folder that both builds have is no checkout's root: its files really moved.
        if not any(path.startswith(source) for path in new):
            moved = {p: target + p[len(source) :] for p in gone if p.startswith(source)}
            renamed = moved | renamed
    return renamed


def _tails(path: str) -> list[str]:
    """The longest first: `a/b.c`, then `b.c`."""
    parts = path.split("/")
    return ["/".join(parts[first:]) for first in range(len(parts))]


def _unlike(before: Ledger, after: Ledger) -> list[str]:
    return [
        f"The {what} differs: {old} before, {new} after."
        for what, old, new in (
            ("format", before.format, after.format),
            ("architecture", before.architecture, after.architecture),
            ("compiler", before.compiler, after.compiler),
            ("source of names", _kinds_of_source(before), _kinds_of_source(after)),
        )
        if old and new and old != new
    ]


def _kinds_of_source(ledger: Ledger) -> str:
    """Names that only one side has show as added or removed, though nothing changed."""
    return ", ".join(sorted({re.sub(r" (?:in )?\S*[./]\S*", "", text) for text in ledger.sources}))


def _notes_of(before: Ledger, after: Ledger) -> list[str]:
    return [
        *(f"Before: {note}" for note in before.notes if note not in after.notes),
        *(note if note in before.notes else f"After: {note}" for note in after.notes),
    ]
