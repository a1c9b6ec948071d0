"""The questions that we ask of an instruction set, and the steps that several answer them with.

Nothing is disassembled one instruction at a time. Each question is put to a megabyte of code at
once, and a reference is any place that has the shape of one. So a few are false, and those that
are computed in many steps are missed.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np

from binheft.model.arrays import (
    NOWHERE,
    Bools,
    Bytes,
    Ints,
    Records,
    ascending,
    filled,
    indexes,
    ints,
    joined,
)
from binheft.model.frozen import frozen
from binheft.model.image import Image, References

BEFORE, AFTER = 1 << 12, 16
"""Bytes of context round a window: an address may be begun long before it is finished."""
_OFFSET_BITS = 24


class Hits(NamedTuple):
    """The instruction at each offset into a window refers to this address."""

    offset: Ints
    address: Ints

    def take(self, rows: Bools | Ints) -> Hits:
        rows = indexes(rows)
        return Hits(self.offset[rows], self.address[rows])

    @staticmethod
    def concat(*parts: Hits) -> Hits:
        return Hits(joined([p.offset for p in parts]), joined([p.address for p in parts]))


@frozen
class Window:
    """Part of a section of code with its context, which is zeros past the ends of the section."""

    image: Image
    code: Bytes
    position: int
    address: int
    """Both of `code[0]`."""
    low: int = -(2**63)
    high: int = 2**63 - 1
    """Only addresses from `low` up to `high` are wanted, so others need not be given."""

    @cached_property
    def words(self) -> Records:
        return self.code[: len(self.code) // 4 * 4].view("<u4")

    @cached_property
    def halves(self) -> Records:
        return self.code[: len(self.code) // 2 * 2].view("<u2")

    def matching(self, mask: int, value: int) -> tuple[Ints, Ints]:
        """The offset of each aligned word that has these bits, and the word."""
        index = np.flatnonzero((self.words & mask) == value)
        return index * 4, ints(self.words[index])

    def relative(self, offset: Ints, distance: Ints) -> Hits:
        return Hits(offset, self.address + offset + distance)


class Machine:
    """These answers are for an architecture of which we know nothing."""

    scans = False
    """`operands` and `branches` together find the references of linked code."""
    reads_sections = False
    """`settled` finds the references within a section of an object."""
    uses_anchors = True
    """Code takes one address, and reaches the neighbouring variables from there."""
    knows_offsets = False
    """`offsets` tells which neighbours those are."""
    marks_thumb = False
    """The address of a function may have its low bit set."""

    def operands(self, window: Window) -> Iterator[Hits]:
        """The addresses that the code takes, reads or writes."""
        yield from ()

    def branches(self, window: Window) -> Iterator[Hits]:
        """Calls and jumps."""
        yield from ()

    def settled(self, window: Window) -> Iterator[Hits]:
        """What an assembler works out by itself, when both ends are in one section."""
        return self.branches(window)

    def stubs(self, window: Window) -> Hits:
        """Where each stub of a PLT starts, and the slot that it jumps through."""
        return Hits(ints(), ints())

    def offsets(self, window: Window) -> tuple[Ints, Ints]:
        """The instructions that add a constant to a register other than the stack pointer, as
        loads and stores do too, and each constant."""
        return ints(), ints()

    def makes_address(self, image: Image, sources: Ints) -> Bools:
        """Whether each reference leaves its address in a register, where it may be an anchor."""
        return np.ones(len(sources), bool)

    def falls_into(self, image: Image, positions: Ints) -> Bools:
        """Whether the instruction before each position is known to go on to it."""
        return np.zeros(len(positions), bool)

    def misread(
        self, image: Image, found: References, function_start: Ints, lands_on_start: Bools
    ) -> Bools:
        """The scanned references that a closer look shows to be parts of other instructions."""
        return np.zeros(len(found.source), bool)

    def counts_back(self, image: Image, sources: Ints, length: Ints) -> Bools:
        """Whether the code subtracts `length` from the address that each reference gives."""
        return np.zeros(len(sources), bool)

    def blank_operands(self, code: Bytes, sites: Ints) -> None:
        """Zero what depends on where the linker put things, in functions that are laid end to
        end and followed by eight spare bytes. Their references are at `sites`."""
        keep_bits(code, sites, 0)


def keep_bits(code: Bytes, sites: Ints, mask: int) -> None:
    """Zero the other bits of the little-endian word at each site."""
    for index, byte in enumerate(mask.to_bytes(4, "little")):
        code[sites + index] &= byte


def bits(word: Ints, low: int, count: int) -> Ints:
    return word >> low & (1 << count) - 1


def signed(value: Ints, count: int) -> Ints:
    """The low `count` bits as a number in two's complement."""
    sign = 1 << count - 1
    return ((value & 2 * sign - 1) ^ sign) - sign


def scattered(word: Ints, *fields: tuple[int, int]) -> Ints:
    """The number that these (lowest bit, count) fields spell, the most significant first."""
    value = np.zeros_like(word)
    for low, count in fields:
        value = value << count | bits(word, low, count)
    return value


def instruction_starts(looks_long: Bools) -> Bools:
    """Which halfwords start an instruction, where one that looks long takes the next with it."""
    index = np.arange(len(looks_long))
    # Whatever a short-looking halfword is, an instruction starts after it.
    run_start = np.maximum.accumulate(np.where(looks_long, 0, index + 1))
    starts: Bools = (index - np.append(0, run_start)[:-1]) % 2 == 0
    return starts


class Writes:
    """The instructions of a window that put something in a register."""

    def __init__(self, offset: Ints, register: Ints) -> None:
        # Offsets mostly rise, so a radix sort by register leaves the second sort little to do.
        rows = np.argsort(register.astype(np.uint8), kind="stable")
        self._keys = ascending(np.append(np.int32(NOWHERE), _keys(offset, register)[rows]))
        self._row = np.empty(offset.max(initial=0) + 1, np.int32)
        self._row[offset] = np.arange(len(offset))

    def last_before(self, offset: Ints, register: Ints) -> Ints:
        """The row of the write that each of these instructions reads, or NOWHERE."""
        # In order, the search stays in the processor's cache.
        order = np.argsort(register.astype(np.uint8), kind="stable")
        wanted, rows = _keys(offset, register)[order], filled(len(offset), NOWHERE)
        found = self._keys[np.searchsorted(self._keys, wanted) - 1]
        same = np.flatnonzero(found >> _OFFSET_BITS == wanted >> _OFFSET_BITS)
        rows[order[same]] = self._row[found[same] & (1 << _OFFSET_BITS) - 1]
        return rows


def _keys(offset: Ints, register: Ints) -> Ints:
    return (register << _OFFSET_BITS | offset).astype(np.int32)
