"""Handing out an image's bytes in order of trust, so that none is counted twice."""

from dataclasses import field

import numpy as np

from binheft.model.arrays import (
    Bools,
    Ints,
    among,
    ascending,
    containing,
    ints,
    pick,
    spread,
    stable_order,
)
from binheft.model.frozen import frozen
from binheft.model.image import Ranges
from binheft.model.sections import Sections


@frozen
class Pieces(Ranges):
    """Sorted, disjoint ranges."""

    row: Ints = field(default_factory=ints)
    """Which of the ranges asked for each is a part of."""


def first_holders(sections: Sections, position: Ints, size: Ints, points: Ints) -> Ints:
    """For each point, the first to start of the ranges that hold it, or NOWHERE."""
    pieces = Canvas(sections).take(position, size)
    return pick(pieces.row, pieces.at(points))


class Canvas:
    """The ranges that nothing owns yet. Each lies within one section."""

    def __init__(self, sections: Sections) -> None:
        used = sections.extent > 0
        self.starts, self.ends = sections.start[used], sections.end[used]

    def split(self, points: Ints) -> None:
        """So that no free range runs across any of these distinct positions."""
        points = points[(self.gap_of(points) >= 0) & ~among(points, self.starts)]
        if len(points):
            self.starts, self.ends = (
                ascending(np.append(own, points)) for own in (self.starts, self.ends)
            )

    def free(self, where: Bools | slice = slice(None)) -> Ranges:
        return Ranges(self.starts[where], self.ends[where] - self.starts[where])

    def gap_of(self, positions: Ints) -> Ints:
        """The free range that holds each position, or NOWHERE."""
        return containing(self.starts, self.ends, positions)

    def take(self, position: Ints, size: Ints) -> Pieces:
        """Take what is still free of these ranges. Where they overlap, the first to start wins."""
        row = np.flatnonzero((position >= 0) & (size > 0) & (len(self.starts) > 0))
        start = position[row]
        if (start[1:] < start[:-1]).any():
            row = row[stable_order(start)]
            start = position[row]
        end = start + np.minimum(size[row], 1 << 56)
        start[1:] = np.maximum(start[1:], np.maximum.accumulate(end)[:-1])

        first = ints(np.searchsorted(self.ends, start, "right"))
        counts = ints(end > start)
        # Nearly all lie within one gap, and need no second search.
        bounds = self.starts.take(first, mode="clip"), self.ends.take(first, mode="clip")
        other = np.flatnonzero((start < bounds[0]) | (end > bounds[1]))
        counts[other] *= np.searchsorted(self.starts, end[other]) - first[other]
        gap = first
        if not (counts == 1).all():
            gap = spread(first, counts)
            row, start, end = (np.repeat(column, counts) for column in (row, start, end))
        start, end = np.maximum(start, self.starts[gap]), np.minimum(end, self.ends[gap])

        if len(gap):
            self._remove(start, end, int(gap[0]), int(gap[-1]) + 1)
        return Pieces(start, end - start, row)

    def _remove(self, start: Ints, end: Ints, first: int, stop: int) -> None:
        """What stays free starts where a gap did or a piece ends, and ends likewise."""
        starts = ascending(np.concatenate([self.starts[first:stop], end]))
        ends = ascending(np.concatenate([self.ends[first:stop], start]))
        kept = np.flatnonzero(ends > starts)
        self.starts = np.concatenate([self.starts[:first], starts[kept], self.starts[stop:]])
        self.ends = np.concatenate([self.ends[:first], ends[kept], self.ends[stop:]])
