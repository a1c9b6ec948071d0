"""The numbers that instructions hold, which may be a few letters of a text.

Each finder takes code that is followed by spare bytes, and gives the offset of each number and its
value. As with references, whatever has the shape of such an instruction counts.
"""

from collections.abc import Callable

import numpy as np

from binheft.formats.machines import x86_encoding
from binheft.formats.machines.machine import bits, scattered, signed
from binheft.model.arrays import Bools, Bytes, Ints, gather, ints, joined, looked_up, run_starts
from binheft.model.platforms import Architecture

SPARE = 64
Found = tuple[Ints, Ints]

# Those that move, push or compare an immediate.
_X86_OPCODES = x86_encoding.opcodes("35 3c 3d 68 80 81 b8-bf c6 c7")
_X86_PREFIXES = x86_encoding.opcodes("40-4f 66")
_WASM_CONSTANTS = (0x41, 0x42)
_LONGEST_LEB = 10


def _x86(code: Bytes) -> Found:
    starts = [np.flatnonzero(looked_up(_X86_OPCODES, code[:-SPARE]))]
    for _ in range(2):
        before = starts[-1][starts[-1] > 0] - 1
        starts.append(before[_X86_PREFIXES[code[before]]])
    _, offset, end = x86_encoding.decode(code, joined(starts))
    unused = (8 * (8 - (end - offset))).astype(np.uint64)
    return offset, ints(gather(code, offset, "<u8") << unused >> unused)


def _arm64(code: Bytes) -> Found:
    offset, word = _words(code, 4)
    is_first = word & 0x7F800000 == 0x52800000  # MOVZ
    rows = is_first | (word & 0x7F800000 == 0x72800000)  # MOVK
    part = bits(word[rows], 5, 16) << 16 * bits(word[rows], 21, 2)
    built = _built(offset[rows], word[rows] & 31, is_first[rows], part, steps=4)
    compares = word & 0x7FC0001F == 0x7100001F
    return _together(built, (offset[compares], bits(word[compares], 10, 12)))


def _arm(code: Bytes) -> Found:
    """MOVW with MOVT in either set of instructions, Thumb's MOVS, and the words of a pool."""
    offset, word = _words(code, 4)
    rows = word & 0x0FB00000 == 0x03000000
    is_top, part = bits(word[rows], 22, 1), scattered(word[rows], (16, 4), (0, 12))
    arm = _built(offset[rows], bits(word[rows], 12, 4), is_top == 0, part << 16 * is_top, steps=2)
    pooled = offset, word

    offset, word = _words(code, 2)
    moves = word & 0xF800 == 0x2000
    letters = offset[moves], word[moves] & 0xFF
    rows = word & 0x8000FB70 == 0xF240
    offset, word = offset[rows], word[rows]
    is_top, part = bits(word, 7, 1), scattered(word, (0, 4), (10, 1), (28, 3), (16, 8))
    thumb = _built(offset, bits(word, 24, 4), is_top == 0, part << 16 * is_top, steps=2)
    return _together(arm, thumb, pooled, letters)


def _riscv(code: Bytes) -> Found:
    """LUI with ADDI, each also compressed; and LI."""
    offset, word = _words(code, 2)
    target, source = bits(word, 7, 5), bits(word, 15, 5)
    small, large = signed(scattered(word, (12, 1), (2, 5)), 6), signed(word >> 20, 12)
    adds = word & 0x7077 == 0x13
    shapes = [word & 0x7F == 0x37, word & 0xE003 == 0x6001, adds, word & 0xC003 == 1]
    part = np.select(shapes, [word & 0xFFFFF000, small << 12, large, small])
    rows, loads = np.any(shapes, axis=0), adds & (source == 0)
    register, is_first = np.where(adds, source, target), shapes[0] | shapes[1]
    built = _built(offset[rows], register[rows], is_first[rows], part[rows], steps=2)
    return _together((built[0], built[1] & 0xFFFFFFFF), (offset[loads], large[loads]))


def _wasm(code: Bytes) -> Found:
    offset = np.flatnonzero(np.isin(code[:-SPARE], _WASM_CONSTANTS)) + 1
    value, goes_on = np.zeros(len(offset), np.int64), np.ones(len(offset), bool)
    for index in range(_LONGEST_LEB):
        value |= ints(code[offset + index] & 0x7F) * goes_on << 7 * index
        goes_on &= code[offset + index] >= 0x80
    return offset, value


def _words(code: Bytes, step: int) -> Found:
    offset = np.arange(0, len(code) - 4, step)
    return offset, ints(gather(code, offset, "<u4"))


def _built(offset: Ints, register: Ints, is_first: Bools, part: Ints, steps: int) -> Found:
    """The sum of the parts that so many instructions in turn put into one register."""
    order = np.argsort(register, kind="stable")
    opens = is_first[order] | run_starts(register[order])
    first = np.flatnonzero(opens)
    is_early = np.arange(len(order)) - first[np.cumsum(opens) - 1] < steps
    return offset[order][first], np.add.reduceat(part[order] * is_early, first)


def _together(*parts: Found) -> Found:
    offsets, values = zip(*parts, strict=True)
    return joined(offsets), joined(values)


FINDERS: dict[Architecture, Callable[[Bytes], Found]] = {
    Architecture.X86: _x86,
    Architecture.X86_64: _x86,
    Architecture.ARM: _arm,
    Architecture.ARM64: _arm64,
    Architecture.RISCV: _riscv,
    Architecture.WASM: _wasm,
}
