"""Summing figures of our own over a module's ledger, by nested views as `size` has them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from binheft.ledger.groupings import Grouping, Groupings
from binheft.ledger.selection import checked_query, checked_words, kept_rows
from binheft.ledger.tree import leaves_of
from binheft.model.arrays import Ints, factorize, sum_by
from binheft.model.ledger import Labels, Ledger
from binheft.model.memory import MEMORY_VIEWS
from binheft.model.owners import Owner, Role
from binheft.model.size import Query

_NOT_RESIDENT = Owner("[not resident]", Role.POOL)


class Leaf(NamedTuple):
    outer: tuple[str, ...]
    name: str
    owner: Owner
    figures: list[int]


def checked_views(typed: Sequence[str], match: str | None) -> tuple[str, ...]:
    checked_query((), (), match, 0)
    return checked_words("view", typed, MEMORY_VIEWS)


def leaves(
    ledger: Ledger,
    module: str,
    views: Sequence[str],
    match: str | None,
    columns: Sequence[Ints],
    resident: Ints | None = None,
) -> list[Leaf]:
    """Those with any figure. Given `resident`, the innermost groups that have none become one."""
    known = Groupings(ledger)
    whole = Grouping(Labels.constant(module, len(ledger.file)))
    groupings = {view: whole if view == "module" else known.of(view) for view in views}
    rows = np.any(columns, axis=0)
    if (kept := kept_rows([ledger], groupings, Query(tuple(views), match=match))) is not None:
        rows &= kept
    *_, innermost = groupings.values()
    codes = [grouping.codes[rows] for grouping in groupings.values()]
    if resident is not None:
        absent = sum_by(innermost.codes, resident, len(innermost)) == 0
        codes[-1] = np.where(absent[codes[-1]], len(innermost), codes[-1])
    leaf, paths = leaves_of(codes, [len(grouping) + 1 for grouping in groupings.values()])
    sums = np.column_stack([sum_by(leaf, column[rows], len(paths[0])) for column in columns])
    shown = np.flatnonzero(sums.any(axis=1))
    named = [
        _named(*each) for each in zip(groupings.values(), (p[shown] for p in paths), strict=True)
    ]
    return [
        Leaf(tuple(text for text, _ in outer), name, owner, figures)
        for *outer, (name, owner), figures in zip(*named, sums[shown].tolist(), strict=True)
    ]


def _named(grouping: Grouping, groups: Ints) -> list[tuple[str, Owner]]:
    """Each group is demangled once. One past the last stands for those not resident."""
    entry, first = factorize(groups)
    real = groups[first][groups[first] < len(grouping)]
    owners = grouping.owners(real)
    pairs = [*zip(grouping.texts(real, owners), owners, strict=True)]
    pairs.append((_NOT_RESIDENT.name, _NOT_RESIDENT))
    return [pairs[at] for at in entry.tolist()]
