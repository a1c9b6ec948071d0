"""Ranges with an owner each: what every reader here collects on its way to Origins."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from binheft.debuginfo.paths import LINKER
from binheft.model.arrays import Bools, Ints, ints, joined, pick, run_starts
from binheft.model.debug import Origins
from binheft.model.frozen import frozen
from binheft.model.sections import Sections


@frozen
class Spans:
    start: Ints
    """An address, a section offset or a position, as whoever made these says."""
    size: Ints
    owner: Ints

    @staticmethod
    def of(start: ArrayLike, size: ArrayLike, owner: ArrayLike) -> Spans:
        """One number for `size` or `owner` stands for every row."""
        zeros = np.zeros(np.shape(start), np.int64)
        return Spans(ints(start), zeros + ints(size), zeros + ints(owner))

    @staticmethod
    def concat(parts: Sequence[Spans]) -> Spans:
        return Spans(
            joined([part.start for part in parts]),
            joined([part.size for part in parts]),
            joined([part.owner for part in parts]),
        )

    def __len__(self) -> int:
        return len(self.start)

    @property
    def end(self) -> Ints:
        return self.start + self.size

    def take(self, rows: Ints | Bools) -> Spans:
        return Spans(self.start[rows], self.size[rows], self.owner[rows])

    def placed(self, positions: Ints, sections: Sections) -> Spans:
        """These spans moved to `positions` and cut to their sections, less those in none."""
        end = pick(sections.end, sections.index_of(positions))
        moved = Spans(positions, np.minimum(self.size, end - positions), self.owner)
        return moved.take((end >= 0) & (self.size >= 0))

    def first_at_each_start(self) -> Spans:
        """Sorted. Of the units that describe one thing, the linker kept the first one's copy."""
        ordered = self.take(ints(np.lexsort((self.owner, self.start))))
        return ordered.take(run_starts(ordered.start))

    def origins(
        self, units: list[str], libraries: list[str] | None = None, exact_pieces: bool = False
    ) -> Origins:
        libraries = libraries or [""] * len(units)
        return Origins(self.start, self.size, self.owner, units, libraries, exact_pieces)

    def made_by_linker(self) -> Origins:
        return Spans.of(self.start, self.size, 0).origins([LINKER], [LINKER])
