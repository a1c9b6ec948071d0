"""Nested sums over a ledger's rows: the one group-by behind `size` and `compare`.

Each row has a group in each view, and those groups in order are its *path*. The rows with one
path are a *leaf*. The leaves whose paths start alike are a *node*, and the nodes at one depth
are a *level*.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from itertools import islice, repeat
from typing import NamedTuple, TypeVar

import numpy as np

from binheft.ledger.groupings import Grouping
from binheft.ledger.sums import Figures, Sums
from binheft.model.arrays import (
    Bools,
    Ints,
    combined_codes,
    distinct,
    factorize,
    ints,
    joined,
    run_starts,
    stable_order,
)
from binheft.model.folding import others_name, split_top
from binheft.model.owners import Owner, Role
from binheft.model.size import Breakdown

RowT = TypeVar("RowT")


class Node(NamedTuple):
    """What a row of a result is made from."""

    name: str
    owner: Owner
    figures: Figures
    inferred: bool = False
    instances: int | None = None
    view: str = ""
    group: int = -1
    folded: int = 0


class Level(NamedTuple):
    """The columns have an entry for each node, but for `of_leaf`."""

    of_leaf: Ints
    """The node of each leaf."""
    parent: Ints
    """A node of the level above; 0 at the top."""
    group: Ints


def leaves_of(codes: Sequence[Ints], counts: Sequence[int]) -> tuple[Ints, list[Ints]]:
    """The leaf of each row, and for each view the group of each leaf. Leaves sort by path."""
    if len(codes) == 1:
        return codes[0], [np.arange(counts[0])]
    leaf, first_row = combined_codes(codes)
    return leaf, [own[first_row] for own in codes]


def levels_of(paths: Sequence[Ints]) -> list[Level]:
    """From the sorted paths of the leaves. A node starts wherever a path so far changes."""
    levels = []
    starts = np.zeros(len(paths[0]), bool)
    above = np.zeros(len(paths[0]), np.int64)
    for group in paths:
        starts |= run_starts(group)
        levels.append(Level(np.cumsum(starts) - 1, above[starts], group[starts]))
        above = levels[-1].of_leaf
    return levels


def ranked(shown: Bools, parent: Ints, weights: Sequence[Ints]) -> Ints:
    """The shown nodes by parent, and the heaviest first. A later weight settles ties."""
    nodes = np.flatnonzero(shown)
    for weight in reversed(weights):
        nodes = nodes[stable_order(weight.max(initial=0) - weight[nodes])]
    return nodes[stable_order(parent[nodes])] if parent.any() else nodes


def children_of(parents: Ints, nodes: Ints, parent: Ints) -> Iterator[Ints]:
    """For each of `parents`, its run of `nodes`, which are sorted by their `parent`."""
    above = parent[nodes]
    runs = (above.searchsorted(parents, side).tolist() for side in ("left", "right"))
    return (nodes[first:stop] for first, stop in zip(*runs, strict=True))


def count_distinct(node: Ints, item: Ints, nodes: int) -> Ints:
    """How many different items each node has."""
    span = int(item.max(initial=0)) + 1
    return np.bincount(distinct(ints(node) * span + item) // span, minlength=nodes)


class Tree:
    def __init__(self, groupings: dict[str, Grouping], sizes: Sums, inferred: Bools) -> None:
        """`groupings` are by view, the outermost first. The others have an entry for each row."""
        self._views, self._groupings = list(groupings), list(groupings.values())
        codes = [grouping.codes for grouping in self._groupings]
        self._leaf, self._paths = leaves_of(codes, list(map(len, self._groupings)))
        self._rows = sizes
        self._leaves = sizes.by(self._leaf, len(self._paths[0]))
        self._inferred = distinct(self._leaf[inferred])
        self._levels = levels_of(self._paths)

    def breakdown(self) -> Breakdown:
        kept = np.flatnonzero(self._leaves.any())
        sums = self._leaves.take(kept)
        return Breakdown(
            self._views,
            [grouping.all_texts() for grouping in self._groupings],
            [group[kept] for group in self._paths],
            sums.after,
            sums.before,
            self._inferred_nodes(len(self._levels) - 1)[kept],
        )

    def rows(
        self, top: int, make_row: Callable[[Node, tuple[RowT, ...]], RowT]
    ) -> tuple[RowT, ...]:
        """The nodes that have bytes, or in a comparison that changed, or whose children did."""
        sums = [self._leaves.of_nodes(level.of_leaf) for level in self._levels[:-1]]
        sums.append(self._leaves)
        order = self._order(sums)

        def rows_under(parents: Ints, depth: int) -> list[tuple[RowT, ...]]:
            if depth == len(self._levels):
                return [()] * len(parents)
            siblings = children_of(parents, order[depth], self._levels[depth].parent)
            splits = [split_top(nodes, top, fewest=1) for nodes in siblings]
            shown = joined([own for own, _ in splits])
            nodes = self._nodes(depth, shown, sums[depth])
            rows = map(make_row, nodes, rows_under(shown, depth + 1))
            return [(*islice(rows, len(own)), *fold(rest, depth)) for own, rest in splits]

        def fold(rest: Ints, depth: int) -> Iterator[RowT]:
            if len(rest):
                name, figures = others_name(len(rest)), sums[depth].take(rest).total()
                yield make_row(Node(name, Owner(name, Role.POOL), figures, folded=len(rest)), ())

        return rows_under(ints([0]), 0)[0]

    def _order(self, sums: Sequence[Sums]) -> list[Ints]:
        """For each level, the nodes to show, ranked."""
        order: list[Ints] = []
        with_children = ints()
        for level, own in zip(reversed(self._levels), reversed(sums), strict=True):
            shown = own.changed()
            shown[with_children] = True
            order.insert(0, ranked(shown, level.parent, own.weights()))
            with_children = level.parent[order[0]]
        return order

    def _nodes(self, depth: int, nodes: Ints, sums: Sums) -> Iterator[Node]:
        grouping, group = self._groupings[depth], self._levels[depth].group[nodes]
        # A group may be under many parents, and is demangled once.
        entry, first = factorize(group)
        owners = grouping.owners(group[first])
        texts = grouping.texts(group[first], owners)
        return map(
            Node,
            map(texts.__getitem__, entry.tolist()),
            map(owners.__getitem__, entry.tolist()),
            sums.take(nodes).figures(),
            self._inferred_nodes(depth)[nodes].tolist(),
            repeat(None) if grouping.instances is None else self._count(depth)[nodes].tolist(),
            repeat(self._views[depth]),
            group.tolist(),
        )

    def _inferred_nodes(self, depth: int) -> Bools:
        level = self._levels[depth]
        inferred = np.zeros(len(level.group), bool)
        inferred[level.of_leaf[self._inferred]] = self._groupings[depth].of_symbols
        return inferred

    def _count(self, depth: int) -> Ints:
        level, instances = self._levels[depth], self._groupings[depth].instances
        assert instances is not None
        rows = self._rows.occupied()
        return count_distinct(level.of_leaf[self._leaf[rows]], instances[rows], len(level.group))
