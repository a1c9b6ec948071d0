"""Nested sums over a ledger's rows: the one group-by behind `size` and `compare`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

import numpy as np

from binheft.ledger.groupings import Grouping
from binheft.ledger.painting import stable_order
from binheft.model.arrays import Bools, Ints, distinct, factorize, filled, ints, sum_by
from binheft.model.size import Breakdown

RowT = TypeVar("RowT")


class Node(NamedTuple):
    """What a row of a result is made from."""

    name: str
    sums: list[int]
    inferred: bool
    depth: int = 0
    group: int = -1
    instances: int | None = None
    folded: int = 0


@dataclass
class _Level:
    """The nodes at one depth, sorted by parent."""

    parent: Ints
    group: Ints
    sums: list[Ints]
    inferred: Bools
    instances: Ints | None


class Tree:
    def __init__(
        self, groupings: Sequence[Grouping], columns: Sequence[Ints], inferred: Bools
    ) -> None:
        self._groupings = groupings
        self._levels: list[_Level] = []
        node = groupings[0].codes
        for grouping in groupings:
            if self._levels:
                outer = node
                node, first = factorize(ints(outer) * len(grouping.names) + grouping.codes)
                parent, group = outer[first], grouping.codes[first]
            else:
                parent, group = filled(len(grouping.names), 0), np.arange(len(grouping.names))
            guessed = np.zeros(len(group), bool)
            if grouping.of_symbols:
                guessed[node[inferred]] = True
            sums = [sum_by(node, column, len(group)) for column in columns]
            instances = _count(node, grouping.instances, len(group))
            self._levels.append(_Level(parent, group, sums, guessed, instances))

    def rows(
        self,
        top: int,
        figures: Callable[[list[Ints]], tuple[Ints, Ints]],
        make_row: Callable[[Node, tuple[RowT, ...]], RowT],
    ) -> tuple[RowT, ...]:
        """The nodes whose `figures`, file and vm, are not zero or whose children's are not."""
        ranked: list[tuple[Ints, Ints]] = []
        parents = ints()
        for level in reversed(self._levels):
            file, vm = (abs(figure) for figure in figures(level.sums))
            shown = (file != 0) | (vm != 0)
            shown[parents] = True
            nodes = np.flatnonzero(shown)
            weight = np.maximum(file, vm)[nodes]
            nodes = nodes[stable_order(weight.max(initial=0) - weight)]
            nodes = nodes[stable_order(level.parent[nodes])] if level.parent.any() else nodes
            parents = level.parent[nodes]
            ranked.insert(0, (nodes, parents))

        def children(depth: int, parent: int) -> tuple[RowT, ...]:
            if depth == len(ranked):
                return ()
            level, (nodes, parents) = self._levels[depth], ranked[depth]
            nodes = nodes[parents.searchsorted(parent) : parents.searchsorted(parent, "right")]
            kept, rest = (nodes[:top], nodes[top:]) if top else (nodes, nodes[:0])
            groups = level.group[kept]
            details = zip(
                self._groupings[depth].texts(groups),
                np.column_stack([column[kept] for column in level.sums]).tolist(),
                level.inferred[kept].tolist(),
                [depth] * len(kept),
                groups.tolist(),
                [None] * len(kept) if level.instances is None else level.instances[kept].tolist(),
                strict=True,
            )
            rows = [
                make_row(Node(*detail), children(depth + 1, node))
                for node, detail in zip(kept.tolist(), details, strict=True)
            ]
            if len(rest):
                sums = [int(column[rest].sum()) for column in level.sums]
                name = f"[{len(rest):,} other{'s' * (len(rest) > 1)}]"
                rows.append(make_row(Node(name, sums, False, folded=len(rest)), ()))
            return tuple(rows)

        return children(0, 0)

    def breakdown(self, views: Sequence[str]) -> Breakdown:
        sums = self._levels[-1].sums
        node = leaves = np.flatnonzero(np.any(sums, axis=0))
        codes: list[Ints] = []
        for level in reversed(self._levels):
            codes.insert(0, level.group[node])
            node = level.parent[node]
        names = [grouping.all_texts() for grouping in self._groupings]
        return Breakdown(list(views), names, codes, [column[leaves] for column in sums])


def _count(node: Ints, instances: Ints | None, nodes: int) -> Ints | None:
    if instances is None:
        return None
    span = int(instances.max(initial=0)) + 1
    return np.bincount(distinct(ints(node) * span + instances) // span, minlength=nodes)
