"""Atoms, the smallest pieces that could be kept or dropped on their own.

They are the ledger's ranges. A symbol or literal is one atom, padding belongs to the atom before
it, and data that has no name is cut again wherever something points at it.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from binheft.formats.unwinding import is_unwind_index
from binheft.ledger.layers import Attribution
from binheft.model.arrays import Bools, Ints, among, containing, distinct, ints, run_starts
from binheft.model.image import Image, Kind
from binheft.model.sections import Class, SectionFlag

DATA_CLASSES = (Class.RODATA, Class.DATA, Class.BSS, Class.TLS)
TEXT_KINDS = (Kind.STRING, Kind.WIDE_STRING)
_SHAPELESS_KINDS = (Kind.JUMP_TABLE, Kind.CONSTANT, Kind.POINTER_TABLE, Kind.UNNAMED)
_ENTRY_KINDS = (Kind.RELOCATION, Kind.SYMBOL_ENTRY)


@dataclass(frozen=True)
class Atoms:
    """Sorted and disjoint. The entries of tables that only describe them are no atoms."""

    position: Ints
    size: Ints
    room: Ints
    """The size with the padding that follows."""
    row: Ints
    """The ledger's range that it starts in. The other columns are that range's."""
    section: Ints
    classes: Ints
    kind: Ints
    inferred: Bools
    symbol: Ints
    """The row of the symbol that names it, or NOWHERE."""

    def __len__(self) -> int:
        return len(self.position)

    @cached_property
    def end(self) -> Ints:
        return self.position + self.size

    @cached_property
    def named(self) -> Bools:
        return self.symbol >= 0

    @cached_property
    def is_code(self) -> Bools:
        return np.equal(self.classes, Class.CODE)

    @cached_property
    def is_data(self) -> Bools:
        return among(self.classes, DATA_CLASSES)

    @cached_property
    def is_text(self) -> Bools:
        """A literal that no symbol names."""
        return among(self.kind, TEXT_KINDS)

    @cached_property
    def shapeless(self) -> Bools:
        """Nothing but references says where it starts and ends."""
        return among(self.kind, _SHAPELESS_KINDS)

    def at(self, positions: Ints) -> Ints:
        return containing(self.position, self._room_end, positions)

    def of_symbols(self, column: Bools) -> Bools:
        """A column of the symbols, as one of the atoms that they name."""
        return np.append(column, False)[self.symbol]

    @cached_property
    def _room_end(self) -> Ints:
        return self.position + self.room


def atoms_of(
    image: Image, ranges: Attribution, pointed_at: Ints, cuts_unsized: bool = False
) -> Atoms:
    """`pointed_at` are positions that are referred to without naming a symbol.

    With `cuts_unsized`, such a reference never means a symbol, so it ends one of unknown size.
    """
    sections = image.sections
    loaded_end = sections.start + sections.vm_size
    listed = is_unwind_index(image)[ranges.section] | among(ranges.kind, _ENTRY_KINDS)
    rows = np.flatnonzero(~listed & (ranges.position < loaded_end[ranges.section]))
    section, kind, symbol = ranges.section[rows], ranges.kind[rows], ranges.symbol[rows]
    start = ints(ranges.position[rows])
    end = np.minimum(start + ranges.size[rows], loaded_end[section])

    # The ledger also cuts where the unit changes, and wherever it can tell data's purpose.
    shapeless = among(kind, _SHAPELESS_KINDS)
    whole = np.where(symbol >= 0, symbol, -1 - np.arange(len(rows)))
    whole = np.where(kind == Kind.FUNCTION, ranges.owner[rows], whole)
    whole[shapeless] = len(ranges.names) + ints(ranges.classes[rows[shapeless]])
    first, end, room_end = joined_runs(start, end, whole, kind == Kind.PADDING)

    divisible = shapeless | (cuts_unsized & ranges.inferred[rows])
    divisible &= ranges.classes[rows] != Class.CODE
    divisible |= sections.has(SectionFlag.SLOTS)[section]
    position, run = cut_at(start[first], end, divisible[first], pointed_at)
    following = np.append(position[1:], sections.span)
    row = rows[np.searchsorted(start, position, "right") - 1]
    opens = position == start[first][run]
    return Atoms(
        position,
        np.minimum(end[run], following) - position,
        np.minimum(room_end[run], following) - position,
        row,
        ints(ranges.section[row]),
        ints(ranges.classes[row]),
        np.where(opens | shapeless[first][run], ranges.kind[row], Kind.CONSTANT),
        ranges.inferred[row],
        np.where(opens, symbol[first][run], -1),
    )


def joined_runs(start: Ints, end: Ints, whole: Ints, padding: Bools) -> tuple[Ints, Ints, Ints]:
    """Join the ranges that touch and are parts of one `whole`, and give each run its padding.

    Returns the first range of each run, the run's end, and the end of the padding after it.
    """
    touches = np.append(False, start[1:] == end[:-1])[: len(start)]
    whole = np.where(padding, np.iinfo(np.int64).min, whole)
    first = np.flatnonzero(run_starts(whole) | ~touches)
    run_end = end[np.append(first[1:], len(start))[: len(first)] - 1]
    padded = np.append((padding & touches)[first[1:]], False)[: len(first)]
    room_end = np.where(padded, np.roll(run_end, -1), run_end)
    solid = ~padding[first]
    return first[solid], run_end[solid], room_end[solid]


def cut_at(start: Ints, end: Ints, divisible: Bools, points: Ints) -> tuple[Ints, Ints]:
    """Where each piece starts once the divisible ranges are cut at `points`, and its range."""
    points = distinct(points)
    inside = containing(start[divisible], end[divisible], points) >= 0
    position = distinct(np.append(start, points[inside]))
    return position, ints(np.searchsorted(start, position, "right")) - 1
