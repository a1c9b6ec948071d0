"""References in AArch64 code. A form is the mask and the value that tell an instruction."""

from collections.abc import Iterator

import numpy as np

from binheft.formats.machines.machine import Hits, Machine, Window, Writes, bits, keep_bits, signed
from binheft.model.arrays import (
    NOWHERE,
    Bools,
    Bytes,
    Ints,
    Records,
    among,
    filled,
    ints,
    joined,
    pick,
    sum_by,
)
from binheft.model.image import Image
from binheft.model.platforms import Format
from binheft.model.sections import Class

_ADR, _ADRP = (0x9F000000, 0x10000000), (0x9F000000, 0x90000000)
_ADD, _ADD_SHIFTED, _SUB = ((0xFFC00000, value) for value in (0x91000000, 0x91400000, 0xD1000000))
_LOAD_LITERAL, _LOAD_STORE = (0x3B000000, 0x18000000), (0x3B000000, 0x39000000)
_UNSCALED, _PAIR = (0x3B200000, 0x38000000), (0x3A000000, 0x28000000)
_MOVZ, _MOVK = (0xFF800000, 0xD2800000), (0xFF800000, 0xF2800000)
_B_OR_BL = (0x7C000000, 0x14000000)
# With the lowest bit and the width of the distance: then B.cond, CBZ or CBNZ, TBZ or TBNZ.
_BRANCHES = (
    (_B_OR_BL, 0, 26),
    ((0xFF000010, 0x54000000), 5, 19),
    ((0x7E000000, 0x34000000), 5, 19),
    ((0x7E000000, 0x36000000), 5, 14),
)
_BTI_C, _STACK_POINTER, _STUB_REGISTER = 0xD503245F, 31, 16


class Arm64(Machine):
    scans = reads_sections = knows_offsets = True

    def operands(self, window: Window) -> Iterator[Hits]:
        yield from _nearby(window)
        registers = _Registers(window)
        pages = _pages(window)
        added, accessed = (registers.completed(pages, form) for form in (_ADD, _LOAD_STORE))
        yield from (added, accessed)
        if window.image.fixed_address:
            # The large code model: clang builds an address in quarters, and GCC loads it.
            yield _built_in_quarters(window)
            yield _from_pools(window, Hits.concat(accessed, *_nearby(window)))
        if window.image.format == Format.ELF:
            # GCC counts back from an anchor, which may itself lie past the end of the data.
            offset, distance = self.offsets(window)
            yield registers.offset_from(added, offset[distance < 0], distance[distance < 0])

    def branches(self, window: Window) -> Iterator[Hits]:
        for form, low, count in _BRANCHES:
            offset, word = window.matching(*form)
            yield window.relative(offset, signed(word >> low, count) * 4)

    def settled(self, window: Window) -> Iterator[Hits]:
        yield from self.branches(window)
        yield from _nearby(window)

    def stubs(self, window: Window) -> Hits:
        pages = _pages(window)
        pages = pages.take(window.words[pages.offset // 4] & 31 == _STUB_REGISTER)
        load, slot = _Registers(window).completed(pages, _LOAD_STORE)
        return Hits(load - 4 - 4 * (window.words[load // 4 - 2] == _BTI_C), slot)

    def offsets(self, window: Window) -> tuple[Ints, Ints]:
        offsets, distances = [], []
        for form in (_ADD, _ADD_SHIFTED, _SUB, _LOAD_STORE, _UNSCALED, _PAIR):
            offset, word = window.matching(*form)
            wanted = bits(word, 5, 5) != _STACK_POINTER
            offset, word = offset[wanted], word[wanted]
            offsets.append(offset)
            distances.append(_distance(form, word))
        # The second register of a pair lies just after the first.
        return joined([*offsets, offset]), joined([*distances, distances[-1] + _pair_step(word)])

    def makes_address(self, image: Image, sources: Ints) -> Bools:
        word = image.numbers_at(sources, "<u4")
        return _is(_ADD, word) | _is(_ADR, word)

    def falls_into(self, image: Image, positions: Ints) -> Bools:
        word = image.numbers_at(positions - 4, "<u4")
        # BR or RET, BRK, and UDF.
        stops: Bools = (
            _is(_B_OR_BL, word) | (word >> 25 == 0x6B) | (word >> 24 == 0xD4) | (word < 1 << 16)
        )
        return ~stops

    def blank_operands(self, code: Bytes, sites: Ints) -> None:
        words = code[: len(code) // 4 * 4].view("<u4")
        words[_is(_ADRP, words)] &= 0x9F00001F
        # lld turns an ADRP and ADD into an ADR where the target is near.
        keep_bits(code, sites[_is(_ADR, words[sites // 4])], 0x9F00001F)
        keep_bits(code, sites[_is(_B_OR_BL, words[sites // 4])], 0xFC000000)


def _is(form: tuple[int, int], word: Records) -> Bools:
    mask, value = form
    found: Bools = word & mask == value
    return found


def _distance(form: tuple[int, int], word: Ints) -> Ints:
    """The constant that instructions of this form add to their base register."""
    if form == _UNSCALED:
        return signed(word >> 12, 9)
    if form == _PAIR:
        return signed(word >> 15, 7) * _pair_step(word)
    if form == _LOAD_STORE:
        is_quadword = word & 0x04800000 == 0x04800000
        return bits(word, 10, 12) << np.where(is_quadword, 4, word >> 30)
    return bits(word, 10, 12) * {_ADD: 1, _ADD_SHIFTED: 1 << 12, _SUB: -1}[form]


def _pair_step(word: Ints) -> Ints:
    is_vector = bits(word, 26, 1)
    return 4 << (word >> 31 - is_vector)


def _adr_distance(word: Ints) -> Ints:
    return signed(word >> 5, 19) << 2 | bits(word, 29, 2)


def _nearby(window: Window) -> Iterator[Hits]:
    offset, word = window.matching(*_ADR)
    yield window.relative(offset, _adr_distance(word))
    offset, word = window.matching(*_LOAD_LITERAL)
    yield window.relative(offset, signed(word >> 5, 19) * 4)


def _pages(window: Window) -> Hits:
    """ADRP puts a page in a register, and a later ADD, load or store gives the offset in it."""
    offset, word = window.matching(*_ADRP)
    return Hits(offset, (window.address + offset & ~0xFFF) + (_adr_distance(word) << 12))


def _built_in_quarters(window: Window) -> Hits:
    """A MOVZ and three MOVKs. A mere number has no MOVK for a quarter that is zero."""
    (first, cleared), (later, kept) = window.matching(*_MOVZ), window.matching(*_MOVK)
    row = Writes(first, cleared & 31).last_before(later, kept & 31)
    row, kept = row[row >= 0], kept[row >= 0]
    address = _quarter(cleared) + sum_by(row, _quarter(kept), len(first))
    return Hits(first, address).take(np.bincount(row, minlength=len(first)) == 3)


def _quarter(word: Ints) -> Ints:
    return bits(word, 5, 16) << 16 * bits(word, 21, 2)


def _from_pools(window: Window, loads: Hits) -> Hits:
    """The addresses that these instructions find among the code."""
    image = window.image
    pool = image.sections.at_address(loads.address)
    loads = Hits(loads.offset, image.numbers_at(pool, f"{image.byte_order}i8"))
    return loads.take(image.class_at(pool) == Class.CODE)


class _Registers:
    """Which instruction last wrote each register, reading the code from top to bottom."""

    def __init__(self, window: Window) -> None:
        self._window, words = window, window.words
        arithmetic = _is((0x1C000000, 0x10000000), words) | _is((0x0E000000, 0x0A000000), words)
        single_load = _is((0x3C000000, 0x38000000), words) & (words & 0x00C00000 != 0)
        self._writers = np.flatnonzero(arithmetic | single_load)
        self._writes = Writes(self._writers * 4, words[self._writers] & 31)

    def completed(self, pages: Hits, form: tuple[int, int]) -> Hits:
        offset, word = self._window.matching(*form)
        return self.offset_from(pages, offset, _distance(form, word))

    def offset_from(self, known: Hits, offset: Ints, distance: Ints) -> Hits:
        """Of the instructions at `offset`, those whose base register holds a known address."""
        words = self._window.words
        base = bits(ints(words[offset // 4]), 5, 5)
        rows = np.flatnonzero(among(np.arange(32), words[known.offset // 4] & 31)[base])
        held = filled(len(words), NOWHERE)
        held[known.offset // 4] = known.address
        origin = pick(held[self._writers], self._writes.last_before(offset[rows], base[rows]))
        return Hits(offset[rows], origin + distance[rows]).take(origin != NOWHERE)
