"""Reachability over a directed graph held as arrays."""

from __future__ import annotations

import itertools
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from binheft.graph.edges import Edges
from binheft.model.arrays import NOWHERE, Bools, Ints, distinct, filled, ints, spread

# Below this a level of the search costs less in Python than in numpy's overhead.
_NARROW = 12
# Each further doubt costs a pass over the graph, so past this many any path will do.
_MOST_DOUBTS = 8


@dataclass(frozen=True)
class Graph:
    """The edges of node `n` lead to `target[first[n] : first[n + 1]]`."""

    first: Ints
    target: Ints

    @staticmethod
    def of(count: int, source: Ints, target: Ints) -> Graph:
        """Edges with an end that is NOWHERE, loops and repeats are dropped."""
        source, target = Edges(ints(source), ints(target)).distinct()
        return Graph(np.append(0, np.cumsum(np.bincount(source, minlength=count))), target)

    def __len__(self) -> int:
        return len(self.first) - 1

    @property
    def source(self) -> Ints:
        return np.repeat(np.arange(len(self)), np.diff(self.first))

    @cached_property
    def reverse(self) -> Graph:
        return Graph.of(len(self), self.target, self.source)

    def after(self, node: int) -> Ints:
        return self.target[self.first[node] : self.first[node + 1]]

    def search(self, roots: Ints, avoid: Ints | None = None) -> Ints:
        """Each node's predecessor on a shortest path: itself for a root, NOWHERE if unreached."""
        parent = filled(len(self), NOWHERE)
        if avoid is not None:
            parent[avoid] = avoid
        frontier = distinct(roots[parent[roots] < 0])
        parent[frontier] = frontier
        while len(frontier):
            if len(frontier) < _NARROW:
                frontier = self._narrow_steps(frontier, parent)
                continue
            counts = self.first[frontier + 1] - self.first[frontier]
            reached = self.target[spread(self.first[frontier], counts)]
            new = parent[reached] < 0
            parent[reached[new]] = np.repeat(frontier, counts)[new]
            frontier = distinct(reached[new])
        if avoid is not None:
            parent[avoid] = NOWHERE
        return parent

    def search_preferring(self, sure: Graph, roots: Ints) -> Ints:
        """As `search`, but by paths that have the fewest edges which `sure` lacks."""
        parent, source = sure.search(roots), self.source
        for doubts in itertools.count(1):
            steps = (parent[source] >= 0) & (parent[self.target] < 0)
            if not steps.any():
                break
            graph = sure if doubts < _MOST_DOUBTS else self
            further = graph.search(self.target[steps], avoid=np.flatnonzero(parent >= 0))
            further[self.target[steps]] = source[steps]
            parent = np.where(parent >= 0, parent, further)
        return parent

    def reached(self, roots: Ints, avoid: Ints | None = None) -> Bools:
        return self.search(roots, avoid) >= 0

    def _narrow_steps(self, frontier: Ints, parent: Ints) -> Ints:
        """Search on until a level is wide, or empty."""
        first, targets, parents = self.first.data, self.target.data, parent.data
        level: list[int] = frontier.tolist()
        while 0 < len(level) < _NARROW:
            nodes, level = level, []
            for node in nodes:
                for target in targets[first[node] : first[node + 1]]:
                    if parents[target] < 0:
                        parents[target] = node
                        level.append(target)
        return ints(level)


def path_to(node: int, parent: Ints) -> list[int]:
    """From the root to `node`, by the result of `Graph.search`. Empty if it was not reached."""
    path = [node] if parent[node] >= 0 else []
    while path and parent[path[-1]] != path[-1]:
        path.append(int(parent[path[-1]]))
    return path[::-1]
