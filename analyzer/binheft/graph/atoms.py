"""Atoms, the smallest pieces that could be kept or dropped on their own.

They are the ledger's ranges. A symbol or literal is one atom, padding belongs to the atom before
it, and data that has no name is cut again wherever something points at it.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from binheft.formats.unwinding import is_unwind_index
from binheft.ledger.layers import SYMBOL_KINDS, Attribution
from binheft.model.arrays import (
    NOWHERE,
    Bools,
    Bytes,
    Ints,
    among,
    containing,
    distinct,
    ints,
    narrowed,
    run_starts,
)
from binheft.model.image import Image, Kind
from binheft.model.sections import Class, SectionFlag

DATA_CLASSES = (Class.RODATA, Class.DATA, Class.BSS, Class.TLS)
TEXT_KINDS = (Kind.STRING, Kind.WIDE_STRING)
PRINTABLE = among(np.arange(256), [ord("\n"), *range(ord(" "), ord("~") + 1)])
_SHAPELESS_KINDS = (Kind.JUMP_TABLE, Kind.CONSTANT, Kind.POINTER_TABLE, Kind.UNNAMED)
_ENTRY_KINDS = (Kind.RELOCATION, Kind.SYMBOL_ENTRY)


@dataclass(frozen=True)
class Atoms:
    """Sorted and disjoint. The entries of tables that only describe them are no atoms."""

    position: Ints
    size: Ints
    padded_end: Ints
    """The end of the padding that follows it."""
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

    @property
    def end(self) -> Ints:
        return self.position + self.size

    @property
    def room(self) -> Ints:
        return self.padded_end - self.position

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

    @cached_property
    def open_ended(self) -> Bools:
        """A constant whose size is not recorded, so that it seems to hold the nameless after it."""
        return np.asarray(self.named & self.inferred & (self.classes == Class.RODATA))

    def at(self, positions: Ints) -> Ints:
        return containing(self.position, self.padded_end, positions)

    def of_symbols(self, column: Bools) -> Bools:
        """A column of the symbols, as one of the atoms that they name."""
        return np.append(column, False)[self.symbol]


def atoms_of(
    image: Image, ranges: Attribution, pointed_at: Ints, cuts_unsized: bool = False
) -> Atoms:
    """`pointed_at` are positions that are referred to without naming a symbol.

    With `cuts_unsized`, such a reference never means a symbol, so it ends one of unknown size.
    """
    sections = image.sections
    rows, end, padded_end = _wholes(image, ranges)
    start, shapeless = ranges.position[rows], among(ranges.kind[rows], _SHAPELESS_KINDS)
    divisible = shapeless | (cuts_unsized & ranges.inferred[rows])
    divisible &= ranges.classes[rows] != Class.CODE
    divisible |= sections.has(SectionFlag.SLOTS)[ranges.section[rows]]
    position, whole = cut_at(start, end, divisible, pointed_at)
    following = np.append(position[1:], sections.span)
    row = narrowed(ranges.at(position))
    opens = position == start[whole]
    return Atoms(
        position,
        narrowed(np.minimum(end[whole], following) - position),
        np.minimum(padded_end[whole], following),
        row,
        ranges.section[row],
        ranges.classes[row],
        np.where(opens | shapeless[whole], ranges.kind[row], np.int8(Kind.CONSTANT)),
        ranges.inferred[row],
        narrowed(np.where(opens, ranges.symbol[row], NOWHERE)),
    )


def _wholes(image: Image, ranges: Attribution) -> tuple[Ints, Ints, Ints]:
    """Each loaded symbol, literal or stretch of nameless data, as `joined_runs` gives them."""
    loaded_end = image.sections.start + image.sections.vm_size
    listed = is_unwind_index(image)[ranges.section] | among(ranges.kind, _ENTRY_KINDS)
    rows = np.flatnonzero(~listed)
    rows = rows[ranges.position[rows] < loaded_end[ranges.section[rows]]]
    kind, start = ranges.kind[rows], ranges.position[rows]
    end = np.minimum(start + ranges.size[rows], loaded_end[ranges.section[rows]])
    # The ledger also cuts where the unit changes, and wherever it can tell data's purpose.
    whole = np.where(among(kind, (*SYMBOL_KINDS, Kind.FUNCTION)), ranges.owner[rows], -1 - rows)
    shapeless = among(kind, _SHAPELESS_KINDS)
    whole[shapeless] = len(ranges.names) + ints(ranges.classes[rows[shapeless]])
    first, end, padded_end = joined_runs(start, end, whole, kind == Kind.PADDING)
    return rows[first], end, padded_end


def bytes_at(image: Image, positions: Ints, count: int) -> Bytes:
    """A row for each position, of `count` bytes, a multiple of 8. Zeros where the file has none."""
    words = image.numbers_at((positions[:, None] + np.arange(0, count, 8)).ravel(), "i8")
    return words.view(np.uint8).reshape(-1, count)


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
