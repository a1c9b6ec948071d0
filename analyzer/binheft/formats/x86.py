"""The lengths of x86-64 instructions, for many places at once."""

import numpy as np

from binheft.model.arrays import Bools, Bytes, Ints, among, ints

_LONGEST = 15


def opcode_table(*groups: tuple[int, str]) -> Ints:
    """The length of the immediate after each of these opcodes, and -1 for the rest."""
    table = np.full(256, -1, np.int64)
    for immediate, opcodes in groups:
        for span in opcodes.split():
            first, _, last = span.partition("-")
            table[int(first, 16) : int(last or first, 16) + 1] = immediate
    return table


# The opcodes that have a ModRM byte.
ONE_BYTE = opcode_table(
    (0, "00-03 08-0b 10-13 18-1b 20-23 28-2b 30-33 38-3b 63 84-8f d0-d3 d8-df f6-f7 fe-ff"),
    (1, "6b 80 83 c0-c1 c6"),
    (4, "69 81 c7"),
)
AFTER_0F = opcode_table(
    (0, "0d 10-18 28-2f 40-6f 74-76 78-7f 90-9f a3 a5 ab ad-b8 bb-c1 c3 c7 d0-fe"),
    (1, "70-73 a4 ac ba c2 c4-c6"),
)
# And those that have none, with the prefixes and escapes among the rest.
_BARE = opcode_table(
    (1, "04 0c 14 1c 24 2c 34 3c 6a 70-7f a8 b0-b7 cd e0-e7 eb"),
    (2, "c2 ca"),
    (3, "c8"),
    (4, "05 0d 15 1d 25 2d 35 3d 68 a9 b8-bf e8-e9"),
    (8, "a0-a3"),
)
_BARE_AFTER_0F = opcode_table((0, "05-09 0b 0e 30-37 77 a0-a2 a8-aa c8-cf"), (4, "80-8f"))
_PREFIXES = opcode_table((0, "26 2e 36 3e 40-4f 64-67 f0 f2-f3")) == 0
# How far the opcode is from an instruction's first byte, if that is an escape, VEX or EVEX.
_ESCAPES = np.maximum(opcode_table((1, "0f"), (2, "c5"), (3, "c4"), (4, "62")), 0)


def operands_at(code: Bytes, start: Ints, place: Ints) -> tuple[Bools, Bools]:
    """Decoding from each `start`: whether a displacement begins at `place`, and an immediate.

    A start in the middle of an instruction will do: decoding falls into step within a few.
    """
    # Too near the end of the file to decode, it could be either.
    is_displacement = place + 3 * _LONGEST >= len(code)
    is_immediate = is_displacement.copy()
    rows = np.flatnonzero(~is_displacement)
    at = start[rows]
    while len(rows):
        displacement, immediate, at = _decode(code, at)
        is_displacement[rows] = (place[rows] == displacement) & (displacement < immediate)
        is_immediate[rows] = (place[rows] == immediate) & (immediate < at)
        before = at <= place[rows]
        rows, at = rows[before], at[before]
    return is_displacement, is_immediate


def _decode(code: Bytes, at: Ints) -> tuple[Ints, Ints, Ints]:
    """Where the displacement, the immediate and the next instruction start."""
    at, short, wide = at.copy(), np.zeros(len(at), bool), np.zeros(len(at), bool)
    rows = np.arange(len(at))
    for _ in range(_LONGEST - 1):
        if not len(rows := rows[_PREFIXES[code[at[rows]]]]):
            break
        short[rows] |= code[at[rows]] == 0x66
        wide[rows] = code[at[rows]] >> 3 == 9
        at[rows] += 1

    first, second = code[at], code[at + 1]
    page = ints(_ESCAPES[first] > 0)
    long_escape = (first == 0x0F) & among(second, (0x38, 0x3A))
    page[long_escape] = 2 + (second[long_escape] == 0x3A)
    page = np.where(first == 0xC4, second & 0x1F, np.where(first == 0x62, second & 7, page))
    at += _ESCAPES[first] + long_escape
    opcode, modrm, sib = code[at], code[at + 1], code[at + 2]

    has_modrm = np.where(
        page == 0, ONE_BYTE[opcode] >= 0, (page > 1) | (_BARE_AFTER_0F[opcode] < 0)
    )
    plain = np.maximum(ONE_BYTE, _BARE)[opcode]
    test = (opcode & 0xFE == 0xF6) & (modrm & 0x30 == 0)
    plain[test] = np.where(opcode[test] == 0xF6, 1, 4)
    plain[(plain == 4) & short & ~wide & (opcode & 0xFE != 0xE8)] = 2
    plain[(opcode >> 3 == 0x17) & wide] = 8
    escaped = np.where(page == 1, np.maximum(AFTER_0F, _BARE_AFTER_0F)[opcode], page == 3)
    length = np.maximum(np.where(page == 0, plain, escaped), 0)

    mode, indexed = modrm >> 6, (modrm >> 6 < 3) & (modrm & 7 == 4)
    no_base = (mode == 0) & (np.where(indexed, sib, modrm) & 7 == 5)
    displacement = at + 1 + has_modrm * (1 + indexed)
    immediate = displacement + has_modrm * ((mode == 1) + 4 * ((mode == 2) | no_base))
    return displacement, immediate, immediate + length
