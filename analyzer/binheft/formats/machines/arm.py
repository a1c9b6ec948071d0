"""References in 32-bit Arm code, which has two instruction sets: Arm and Thumb.

Both load a 32-bit constant from a pool in the code or build it in halves. It is an address in a
fixed-address image, and otherwise a distance from the program counter or from the GOT.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from binheft.formats.machines.machine import (
    Hits,
    Machine,
    Window,
    Writes,
    bits,
    instruction_starts,
    keep_bits,
    scattered,
    signed,
)
from binheft.model.arrays import Bools, Bytes, Ints, among, gather, ints, joined, pick
from binheft.model.image import Image, Mode
from binheft.model.sections import SectionFlag

_STACK_POINTER, _PROGRAM_COUNTER = 13, 15
_ADDRESS_MASK = 2**32 - 1


class _Uses(NamedTuple):
    """Instructions that each combine a register with a number."""

    offset: Ints
    register: Ints
    number: Ints


def _together(*parts: _Uses) -> _Uses:
    return _Uses(*map(joined, zip(*parts, strict=True)))


class _Instructions:
    """Those of one set in a window. A Thumb one has its first halfword in the upper 16 bits."""

    def __init__(self, window: Window, offset: Ints, word: Ints) -> None:
        self.window, self._offset, self._word = window, offset, word

    def matching(self, mask: int, value: int) -> tuple[Ints, Ints]:
        rows = np.flatnonzero(self._word & mask == value)
        return self._offset[rows], self._word[rows]


class _Thumb(_Instructions):
    def __init__(self, window: Window) -> None:
        halves = ints(window.halves)
        is_code = window.image.modes.allow(Mode.THUMB, window.position + 2 * np.arange(len(halves)))
        index = np.flatnonzero((instruction_starts((halves >= 0xE800) & is_code) & is_code)[:-1])
        super().__init__(window, 2 * index, halves[index] << 16 | halves[index + 1])

    def _aligned(self, offset: Ints, distance: Ints) -> Ints:
        """Distances to data count from the program counter rounded down to a word."""
        return (self.window.address + offset + 4 & ~3) + distance

    def pool_loads(self) -> _Uses:
        offset, word = self.matching(0xF8000000, 0x48000000)
        short = _Uses(offset, bits(word, 24, 3), self._aligned(offset, 4 * bits(word, 16, 8)))
        offset, word = self.matching(0xFF7F0000, 0xF85F0000)
        pool = self._aligned(offset, _up_or_down(word, bits(word, 0, 12)))
        return _together(short, _Uses(offset, bits(word, 12, 4), pool))

    def half_moves(self, upper: bool) -> _Uses:
        offset, word = self.matching(0xFBF08000, 0xF2C00000 if upper else 0xF2400000)
        return _Uses(offset, bits(word, 8, 4), scattered(word, (16, 4), (26, 1), (12, 3), (0, 8)))

    def counter_sums(self) -> _Uses:
        offset, word = self.matching(0xFF780000, 0x44780000)
        return _Uses(offset, scattered(word, (23, 1), (16, 3)), self.window.address + offset + 4)

    def index_registers(self) -> tuple[Ints, Ints]:
        short, word = self.matching(0xFE000000, 0x58000000)
        long, wide = self.matching(0xFFF00FF0, 0xF8500000)
        return np.append(short, long), np.append(bits(word, 22, 3), bits(wide, 0, 4))

    def nearby(self) -> Hits:
        offset, word = self.matching(0xF8000000, 0xA0000000)  # ADR
        return Hits(offset, self._aligned(offset, 4 * bits(word, 16, 8)))

    def branches(self) -> Iterator[Hits]:
        relative = self.window.relative
        for value in (0xF0009000, 0xF000D000):  # B.W and BL
            offset, word = self.matching(0xF800D000, value)
            yield relative(offset, 4 + _far_distance(word))
        offset, word = self.matching(0xF800D001, 0xF000C000)  # BLX
        yield Hits(offset, self._aligned(offset, _far_distance(word)))
        offset, word = self.matching(0xF800D000, 0xF0008000)  # Bcc.W
        distance = signed(scattered(word, (26, 1), (11, 1), (13, 1), (16, 6), (0, 11)), 20)
        yield relative(offset, 4 + 2 * distance).take(bits(word, 23, 3) != 7)
        offset, word = self.matching(0xF8000000, 0xE0000000)  # B
        yield relative(offset, 4 + 2 * signed(word >> 16, 11))
        offset, word = self.matching(0xF0000000, 0xD0000000)  # Bcc
        yield relative(offset, 4 + 2 * signed(word >> 16, 8)).take(bits(word, 25, 3) != 7)

    def offsets(self) -> Iterator[_Uses]:
        for value, scale in ((0x60000000, 4), (0x70000000, 1), (0x80000000, 2)):
            offset, word = self.matching(0xF0000000, value)
            yield _Uses(offset, bits(word, 19, 3), scale * bits(word, 22, 5))
        offset, word = self.matching(0xFE000000, 0x1C000000)  # ADDS from another register
        yield _Uses(offset, bits(word, 19, 3), bits(word, 22, 3))
        offset, word = self.matching(0xF8000000, 0x30000000)  # ADDS
        yield _Uses(offset, bits(word, 24, 3), bits(word, 16, 8))
        offset, word = self.matching(0xFE800000, 0xF8800000)  # Loads and stores
        yield _Uses(offset, bits(word, 16, 4), bits(word, 0, 12))
        offset, word = self.matching(0xFBF08000, 0xF2000000)  # ADDW
        yield _Uses(offset, bits(word, 16, 4), scattered(word, (26, 1), (12, 3), (0, 8)))
        offset, word = self.matching(0xFBE08000, 0xF1000000)  # ADD.W
        rotation, byte = scattered(word, (26, 1), (12, 3), (7, 1)), bits(word, 0, 8)
        constant = np.where(rotation < 8, byte, _rotated(byte | 0x80, rotation))
        yield _Uses(offset, bits(word, 16, 4), constant)
        for mask, value in ((0xFF400000, 0xE9400000), (0xFF200E00, 0xED000A00)):  # LDRD, VLDR
            offset, word = self.matching(mask, value)
            for second in (0, 4):
                distance = _up_or_down(word, 4 * bits(word, 0, 8)) + second
                yield _Uses(offset, bits(word, 16, 4), distance)


class _Arm(_Instructions):
    def __init__(self, window: Window) -> None:
        offset = 4 * np.arange(len(window.words))
        offset = offset[window.image.modes.allow(Mode.ARM, window.position + offset)]
        super().__init__(window, offset, ints(window.words[offset // 4]))

    def _counter(self, offset: Ints) -> Ints:
        return self.window.address + offset + 8

    def pool_loads(self) -> _Uses:
        offset, word = self.matching(0x0F7F0000, 0x051F0000)
        pool = self._counter(offset) + _up_or_down(word, bits(word, 0, 12))
        return _Uses(offset, bits(word, 12, 4), pool)

    def half_moves(self, upper: bool) -> _Uses:
        offset, word = self.matching(0x0FF00000, 0x03400000 if upper else 0x03000000)
        return _Uses(offset, bits(word, 12, 4), scattered(word, (16, 4), (0, 12)))

    def counter_sums(self) -> _Uses:
        parts = []
        # ADD and LDR from the counter, and ADD with the counter last, as lld's stubs have it.
        for mask, value, low in (
            (0x0FFF0FF0, 0x008F0000, 0),
            (0x0FFF0FF0, 0x079F0000, 0),
            (0x0FF00FFF, 0x0080000F, 16),
        ):
            offset, word = self.matching(mask, value)
            parts.append(_Uses(offset, bits(word, low, 4), self._counter(offset)))
        return _together(*parts)

    def index_registers(self) -> tuple[Ints, Ints]:
        offset, word = self.matching(0x0FF00FF0, 0x07900000)
        return offset, bits(word, 0, 4)

    def nearby(self) -> Hits:
        """ADR, and the ADDs and the load that follow it in a stub of the PLT."""
        offset, word = self.matching(0x0FFF0000, 0x028F0000)
        address, words = self._counter(offset) + _constant(word), self.window.words
        going = np.ones(len(offset), bool)
        for ahead in (1, 2, 3):
            word = ints(words.take(offset // 4 + ahead, mode="clip"))
            address += (going & (word >> 12 == 0xE5BCF)) * bits(word, 0, 12)
            going &= word >> 12 == 0xE28CC
            address += going * _constant(word)
        return Hits(offset, address & _ADDRESS_MASK)

    def branches(self) -> Iterator[Hits]:
        offset, word = self.matching(0x0E000000, 0x0A000000)  # B, BL and BLX
        halfword = bits(word, 24, 1) * (word >> 28 == 15)
        yield Hits(offset, self._counter(offset) + 4 * signed(word, 24) + 2 * halfword)

    def offsets(self) -> Iterator[_Uses]:
        offset, word = self.matching(0x0E000000, 0x04000000)  # Words and bytes
        yield _Uses(offset, bits(word, 16, 4), _up_or_down(word, bits(word, 0, 12)))
        offset, word = self.matching(0x0E400090, 0x00400090)  # Halfwords and pairs
        yield _Uses(offset, bits(word, 16, 4), _up_or_down(word, scattered(word, (8, 4), (0, 4))))
        offset, word = self.matching(0x0FE00000, 0x02800000)  # ADD
        yield _Uses(offset, bits(word, 16, 4), _constant(word))
        offset, word = self.matching(0x0F200E00, 0x0D000A00)  # VLDR and VSTR
        yield _Uses(offset, bits(word, 16, 4), _up_or_down(word, 4 * bits(word, 0, 8)))


class Arm(Machine):
    scans = reads_sections = knows_offsets = marks_thumb = True

    def operands(self, window: Window) -> Iterator[Hits]:
        for code in (_Thumb(window), _Arm(window)):
            pools = code.pool_loads()
            yield Hits(pools.offset, pools.number)
            yield code.nearby()
            yield from _addresses(code, _together(_loaded(window, pools), _built(code)))

    def branches(self, window: Window) -> Iterator[Hits]:
        for code in (_Thumb(window), _Arm(window)):
            yield from code.branches()

    def settled(self, window: Window) -> Iterator[Hits]:
        for code in (_Thumb(window), _Arm(window)):
            yield from code.branches()
            yield code.nearby()

    def stubs(self, window: Window) -> Hits:
        code = _Arm(window)
        far = next(_addresses(code, _loaded(window, code.pool_loads())))
        offset, slot = Hits.concat(code.nearby(), far)
        # For callers in Thumb code, `bx pc` and a spare halfword may come first.
        return Hits(offset - 4 * (window.halves[offset // 2 - 2] == 0x4778), slot)

    def offsets(self, window: Window) -> tuple[Ints, Ints]:
        uses = _together(*_Thumb(window).offsets(), *_Arm(window).offsets())
        wanted = ~among(uses.register, (_STACK_POINTER, _PROGRAM_COUNTER))
        return uses.offset[wanted], uses.number[wanted]

    def blank_operands(self, code: Bytes, sites: Ints) -> None:
        """Only branches: a pool's addresses are the same in functions that use the same things."""
        word = ints(gather(code, sites, "<u4"))
        is_thumb = word & 0x8000F800 == 0x8000F000
        is_arm = (word >> 25 == 0x75) & (word & 0xF800 != 0x4800)
        keep_bits(code, sites[is_thumb], 0xD000F800)
        keep_bits(code, sites[is_arm], 0xFF000000)

    def falls_into(self, image: Image, positions: Ints) -> Bools:
        """Of the instructions that end Thumb code's soft-float entry points, or any of Arm's."""
        word = image.numbers_at(positions - 4, "<u4")
        first, last = word & 0xFFFF, word >> 16
        is_long = (first >= 0xE800) & (image.numbers_at(positions - 6, "<u2") < 0xE800)
        # Data processing, as in `eor r1, r1, #0x80000000`; or shifts, moves and arithmetic.
        computes = among(first >> 9, (0x75, 0x78, 0x7A)) & (last < 0x8000)
        in_thumb = np.where(is_long, computes, (last > 0) & (last < 0x4400))
        in_arm = (word >> 26 == 0x38) & (bits(word, 12, 4) != _PROGRAM_COUNTER)
        modes, before = image.modes, positions - 2
        return np.where(
            modes.allow(Mode.THUMB, before), in_thumb, modes.allow(Mode.ARM, before) & in_arm
        )


def _up_or_down(word: Ints, distance: Ints) -> Ints:
    return np.where(bits(word, 23, 1), distance, -distance)


def _rotated(byte: Ints, right: Ints) -> Ints:
    return (byte >> right | byte << 32 - right) & _ADDRESS_MASK


def _constant(word: Ints) -> Ints:
    """The immediate of an Arm instruction that processes data."""
    return _rotated(bits(word, 0, 8), 2 * bits(word, 8, 4))


def _far_distance(word: Ints) -> Ints:
    """Of a Thumb BL or B.W. Two of its bits are stored inverted when the distance is forwards."""
    distance = scattered(word, (26, 1), (13, 1), (11, 1), (16, 10), (0, 11))
    return 2 * signed(distance ^ (1 - bits(word, 26, 1)) * (3 << 21), 24)


def _loaded(window: Window, pools: _Uses) -> _Uses:
    position = window.position + pools.number - window.address
    stored = window.image.numbers_at(position, f"{window.image.byte_order}u4")
    return pools._replace(number=stored)


def _built(code: _Thumb | _Arm) -> _Uses:
    """Each MOVT, with the constant that it and the MOVW before it make."""
    lower, upper = code.half_moves(upper=False), code.half_moves(upper=True)
    row = Writes(lower.offset, lower.register).last_before(upper.offset, upper.register)
    return upper._replace(number=upper.number << 16 | np.append(lower.number, 0)[row])


def _addresses(code: _Thumb | _Arm, constants: _Uses) -> Iterator[Hits]:
    """What the constants mean: first those added to the program counter, then the others."""
    image, writes = code.window.image, Writes(constants.offset, constants.register)
    sums = code.counter_sums()
    row = writes.last_before(sums.offset, sums.register)
    address = pick(constants.number, row) + sums.number & _ADDRESS_MASK
    yield Hits(pick(constants.offset, row), address).take(row >= 0)
    plain = ~among(np.arange(len(constants.offset)), row)
    if image.fixed_address or image.firmware:
        yield Hits(constants.offset, constants.number).take(plain)
    if image.global_pointer is not None:
        indexes = plain & among(np.arange(len(plain)), writes.last_before(*code.index_registers()))
        slots = Hits(constants.offset, image.global_pointer + constants.number).take(indexes)
        sections = image.sections
        yield slots.take(sections.flagged(sections.at_address(slots.address), SectionFlag.SLOTS))
