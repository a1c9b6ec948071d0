"""Columns of sizes, by measure, for one build or for the two of a comparison."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from itertools import repeat
from typing import NamedTuple, TypeVar

import numpy as np

from binheft.model.arrays import Bools, Ints, among, ints, run_starts, sum_by
from binheft.model.frozen import frozen
from binheft.model.image import Kind
from binheft.model.ledger import Ledger
from binheft.model.size import Chip, Measure, Size

T = TypeVar("T")
Columns = dict[Measure, Ints]


class Figures(NamedTuple):
    """One entry of Sums."""

    before: Size
    after: Size
    chip_before: Chip | None
    chip_after: Chip | None
    weight: int


@frozen
class Sums:
    """Until they are summed `by` some codes, each build's columns have that build's rows."""

    before: Columns
    """Empty but in a comparison."""
    after: Columns

    @staticmethod
    def of(ledgers: Sequence[Ledger], kept: Bools | None = None) -> Sums:
        """`kept` is for the rows of each ledger in turn. The others count for nothing."""
        sides = [ledger.sizes() for ledger in ledgers]
        for ledger, side in zip(ledgers, sides, strict=True):
            side[Measure.GAPS] = ledger.vm * (
                among(ledger.kinds, [Kind.PADDING]) & (ledger.file == 0)
            )
        # Flash and RAM are compared only where both builds have them.
        sides = [{m: side[m] for m in side if all(m in own for own in sides)} for side in sides]
        sums = Sums(sides[0] if len(sides) > 1 else {}, sides[-1])
        return sums if kept is None else sums._by_row(kept, np.multiply)

    def by(self, codes: Ints, count: int) -> Sums:
        """`codes` is for the rows of each ledger in turn."""
        return self._by_row(ints(codes), lambda own, column: sum_by(own, column, count))

    def occupied(self) -> Bools:
        """Whether each row of each ledger in turn has any bytes."""
        return np.concatenate([_has_bytes(side) for side in (self.before, self.after) if side])

    def of_nodes(self, node: Ints) -> Sums:
        """`node` is sorted, and counts up from 0."""
        starts = np.flatnonzero(run_starts(node))
        return self._map(lambda column: np.add.reduceat(column, starts))

    def take(self, entries: Ints) -> Sums:
        return self._map(lambda column: column[entries])

    def any(self) -> Bools:
        return _has_bytes(self.after) | (bool(self.before) and _has_bytes(self.before))

    def changed(self) -> Bools:
        """Outside a comparison, whether there are any bytes."""
        return np.logical_or(self._change(Measure.FILE), self._change(Measure.VM))

    def weights(self) -> list[Ints]:
        """What to rank by. Address space that only pads counts last: it costs nothing."""
        file, vm = abs(self._change(Measure.FILE)), self._change(Measure.VM)
        weights = [np.maximum(file, abs(vm - self._change(Measure.GAPS))), abs(vm)]
        if Measure.FLASH in self.after:
            weights.insert(0, abs(self._change(Measure.FLASH)) + abs(self._change(Measure.RAM)))
        return weights

    def figures(self) -> Iterator[Figures]:
        return map(
            Figures,
            _entries(self.before, Size, Measure.FILE, Measure.VM) or repeat(Size(0, 0)),
            _entries(self.after, Size, Measure.FILE, Measure.VM),
            _entries(self.before, Chip, Measure.FLASH, Measure.RAM) or repeat(None),
            _entries(self.after, Chip, Measure.FLASH, Measure.RAM) or repeat(None),
            self.weights()[0].tolist(),
        )

    def total(self) -> Figures:
        return next(self._map(lambda column: column.sum(keepdims=True)).figures())

    def _change(self, measure: Measure) -> Ints:
        return self.after[measure] - self.before[measure] if self.before else self.after[measure]

    def _map(self, change: Callable[[Ints], Ints]) -> Sums:
        before, after = ({m: change(side[m]) for m in side} for side in (self.before, self.after))
        return Sums(before, after)

    def _by_row(self, values: Ints | Bools, change: Callable[..., Ints]) -> Sums:
        old, new = np.split(values, [len(values) - len(self.after[Measure.FILE])])
        return Sums(
            {measure: change(old, column) for measure, column in self.before.items()},
            {measure: change(new, column) for measure, column in self.after.items()},
        )


def _has_bytes(columns: Columns) -> Bools:
    return np.logical_or(columns[Measure.FILE], columns[Measure.VM])


def _entries(columns: Columns, make: Callable[..., T], *measures: Measure) -> list[T]:
    if measures[0] not in columns:
        return []
    return list(map(make, *(columns[measure].tolist() for measure in measures)))
