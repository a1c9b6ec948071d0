"""Where the fields of x86-64 instructions lie, for many places at once.

An instruction is prefixes, an opcode on one of four pages, perhaps a ModRM byte with a SIB byte
and a displacement, and perhaps an immediate.
"""

from typing import NamedTuple

import numpy as np

from binheft.model.arrays import Bools, Bytes, Ints, among, ints

LONGEST = 15
_PLAIN, _0F, _0F38, _0F3A = range(4)
_ESCAPE, _VEX2, _VEX3, _EVEX, _SHORT_OPERANDS = 0x0F, 0xC5, 0xC4, 0x62, 0x66


def opcodes(spans: str) -> Bools:
    """For each byte, whether it is among these, which are written as `00-03 63`."""
    table = np.zeros(256, bool)
    for span in spans.split():
        first, _, last = span.partition("-")
        table[int(first, 16) : int(last or first, 16) + 1] = True
    return table


# Both by page and opcode.
_HAS_MODRM = np.array([
    opcodes(
        "00-03 08-0b 10-13 18-1b 20-23 28-2b 30-33 38-3b 63 69 6b 80-81 83-8f c0-c1 c6-c7 d0-d3 "
        "d8-df f6-f7 fe-ff"
    ),
    opcodes("0d 10-1f 28-2f 40-76 78-7f 90-9f a3-a5 ab-b8 ba-c7 d0-fe"),
    opcodes("00-ff"),
    opcodes("00-ff"),
])  # fmt: skip
_IMMEDIATE = np.array([
    1 * opcodes("04 0c 14 1c 24 2c 34 3c 6a-6b 70-80 83 a8 b0-b7 c0-c1 c6 cd e0-e7 eb")
    + 2 * opcodes("c2 ca")
    + 3 * opcodes("c8")
    + 4 * opcodes("05 0d 15 1d 25 2d 35 3d 68-69 81 a9 b8-bf c7 e8-e9")
    + 8 * opcodes("a0-a3"),
    1 * opcodes("70-73 a4 ac ba c2 c4-c6") + 4 * opcodes("80-8f"),
    0 * opcodes("00-ff"),
    1 * opcodes("00-ff"),
])  # fmt: skip
_PREFIXES = opcodes("26 2e 36 3e 40-4f 64-67 f0 f2-f3")
_ESCAPE_LENGTH = 1 * opcodes("0f") + 2 * opcodes("c5") + 3 * opcodes("c4") + 4 * opcodes("62")
_WRITES = opcodes("00-01 08-09 10-11 18-19 20-21 28-29 30-31 86-89 8c 8f c0-c1 c6-c7 d0-d3 fe")


class Fields(NamedTuple):
    """Offsets. A field that an instruction lacks starts where the next one does."""

    displacement: Ints
    immediate: Ints
    end: Ints


def _immediate_size(page: Ints, opcode: Bytes, modrm: Bytes, short: Bools) -> Ints:
    size = _IMMEDIATE[page, opcode]
    test = (page == _PLAIN) & (opcode & 0xFE == 0xF6) & (modrm & 0x30 == 0)
    size[test] = np.where(opcode[test] == 0xF6, 1, 4)
    size[short & (size == 4) & (page == _PLAIN) & (opcode & 0xFE != 0xE8)] = 2
    return ints(size)


def operand_size(modrm: Bytes, sib: Bytes) -> Ints:
    """Of the ModRM byte with the SIB byte and displacement that it asks for."""
    mode, indexed = modrm >> 6, _has_sib(modrm)
    no_base = (mode == 0) & (np.where(indexed, sib, modrm) & 7 == 5)
    return ints(1 + indexed + (mode == 1) + 4 * ((mode == 2) | no_base))


def _has_sib(modrm: Bytes) -> Bools:
    found: Bools = (modrm >> 6 < 3) & (modrm & 7 == 4)
    return found


def decode(code: Bytes, start: Ints) -> Fields:
    """The instruction at each start."""
    at, short, wide = _after_prefixes(code, start)
    first, second = code[at], code[at + 1]
    long_escape = (first == _ESCAPE) & among(second, (0x38, 0x3A))
    page = np.select(
        [long_escape, first == _VEX3, first == _EVEX],
        [_0F38 + ints(second == 0x3A), second & 0x1F, second & 7],
        _ESCAPE_LENGTH[first] > 0,
    )
    page[page > _0F3A] = _0F38
    at += _ESCAPE_LENGTH[first] + long_escape
    opcode, modrm, sib = code[at], code[at + 1], code[at + 2]
    has_modrm = _HAS_MODRM[page, opcode]
    size = _immediate_size(page, opcode, modrm, short & ~wide)
    size[wide & (page == _PLAIN) & (opcode >> 3 == 0x17)] = 8  # MOVABS
    immediate = at + 1 + has_modrm * operand_size(modrm, sib)
    return Fields(at + 1 + has_modrm * (1 + _has_sib(modrm)), immediate, immediate + size)


def _after_prefixes(code: Bytes, start: Ints) -> tuple[Ints, Bools, Bools]:
    """Also whether the prefixes ask for 16-bit operands, and whether for 64-bit ones."""
    at, short, wide = start.copy(), np.zeros(len(start), bool), np.zeros(len(start), bool)
    rows = np.arange(len(at))
    for _ in range(LONGEST - 1):
        if not len(rows := rows[_PREFIXES[code[at[rows]]]]):
            break
        short[rows] |= code[at[rows]] == _SHORT_OPERANDS
        wide[rows] = code[at[rows]] >> 3 == 9
        at[rows] += 1
    return at, short, wide


def operands_at(code: Bytes, start: Ints, place: Ints) -> tuple[Bools, Bools, Bools]:
    """Decoding from each `start`: whether `place` begins a displacement of 32 bits, an immediate,
    and an immediate that only the opcode precedes.

    A start in the middle of an instruction will do: decoding falls into step within a few.
    """
    # Too near the end of the file to decode, it could be either.
    is_displacement = place + 3 * LONGEST >= len(code)
    is_immediate, is_second = is_displacement.copy(), is_displacement.copy()
    rows = np.flatnonzero(~is_displacement)
    decoded, at, last = rows, start[rows], start.copy()
    while len(rows):
        last[rows] = at
        displacement, immediate, at = decode(code, at)
        is_displacement[rows] = (place[rows] == displacement) & (displacement + 4 <= immediate)
        is_immediate[rows] = (place[rows] == immediate) & (immediate < at)
        before = at <= place[rows]
        rows, at = rows[before], at[before]
    is_second[decoded] = _after_prefixes(code, last[decoded])[0] + 1 == place[decoded]
    return is_displacement, is_immediate, is_immediate & is_second


def immediate_length(code: Bytes, modrm: Ints) -> Ints:
    """How many bytes follow the operand at each supposed ModRM byte; -1 if it cannot be one."""
    opcode, second, third = (code[modrm - back] for back in range(1, 4))
    page = _page_before(code, modrm)
    short = (second == _SHORT_OPERANDS) | ((third == _SHORT_OPERANDS) & (second >> 4 == 4))
    return np.where(_HAS_MODRM[page, opcode], _immediate_size(page, opcode, code[modrm], short), -1)


def writes_operand(code: Bytes, modrm: Ints) -> Bools:
    """Whether the instruction of each ModRM byte is one that always stores."""
    writes = _WRITES[code[modrm - 1]]
    writes[writes] = _page_before(code, modrm[writes]) == _PLAIN
    return writes


def _page_before(code: Bytes, modrm: Ints) -> Ints:
    """The likeliest page of the opcode before each ModRM byte, where no start is known."""
    opcode, second, third, fourth, fifth = (code[modrm - back] for back in range(1, 6))
    evex = (fifth == _EVEX) & (fourth & 8 == 0) & (third & 4 == 4)
    page = np.where(fourth == _VEX3, third & 0x1F, np.where(evex, fourth & 7, _PLAIN))
    # No VEX instruction, and hardly an EVEX one, has the opcode of arithmetic with an immediate.
    page[(opcode & 0xFC == 0x80) | (opcode == 0xC7) | (page > _0F3A)] = _PLAIN
    page[(second == _ESCAPE) | (third == _VEX2)] = _0F
    page[(third == _ESCAPE) & (second == 0x38)] = _0F38
    page[(third == _ESCAPE) & (second == 0x3A)] = _0F3A
    # A prefix may be the tail of the instruction before; loads and LEA are far likelier.
    page[((opcode | 6 == 0x8F) & (second >> 4 == 4)) | ~_HAS_MODRM[page, opcode]] = _PLAIN
    return ints(page)
