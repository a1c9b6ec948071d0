"""The forms that DWARF stores a value in, and reading values at many places at once."""

import re
from enum import IntEnum
from functools import cache
from typing import NamedTuple

import numpy as np

from binheft.model.arrays import Bytes, Hashes, Ints, gather, ints

FORM_ADDR, FORM_STRING, FORM_STRP, FORM_INDIRECT = 0x01, 0x08, 0x0E, 0x16
FORM_REF_ADDR, FORM_LINE_STRP, FORM_IMPLICIT_CONST, FORM_RNGLISTX = 0x10, 0x1F, 0x21, 0x23
STRING_INDEX_FORMS = (0x1A, 0x25, 0x26, 0x27, 0x28, 0x1F02)
ADDRESS_INDEX_FORMS = (0x1B, 0x29, 0x2A, 0x2B, 0x2C, 0x1F01)
FORM_UDATA, FORM_REF4, LAST_STANDARD_FORM, FIRST_VENDOR_FORM = 0x0F, 0x13, 0x2C, 0x1F01
UNIT_REFERENCE_FORMS = (0x11, 0x12, FORM_REF4, 0x14, 0x15)
BLOCK_FORMS = (0x09, 0x18)
OFFSET_FORMS = (FORM_STRP, FORM_LINE_STRP, 0x17, 0x1D, 0x1F20, 0x1F21)

_NUL = re.compile(rb"\0")
_LONGEST_STRING = 1 << 16
_ONES = np.uint64(0x0101010101010101)


class Width(IntEnum):
    """In place of a number of bytes, where the value itself says how long it is."""

    BLOCK1, BLOCK2, BLOCK4 = -1, -2, -4
    """Bytes that follow their count, which has so many bytes."""
    BLOCK = -5
    """Bytes that follow their count in LEB128."""
    NUMBER = -6
    STRING = -7
    UNKNOWN = -8


# numpy compares with a plain number much faster.
_BLOCK, _BLOCK4, _STRING = int(Width.BLOCK), int(Width.BLOCK4), int(Width.STRING)
_FORMS_OF_WIDTH: dict[int, tuple[int, ...]] = {
    0: (0x19, FORM_IMPLICIT_CONST),
    1: (0x0B, 0x0C, 0x11, 0x25, 0x29),
    2: (0x05, 0x12, 0x26, 0x2A),
    3: (0x27, 0x2B),
    4: (0x06, 0x13, 0x1C, 0x28, 0x2C),
    8: (0x07, 0x14, 0x20, 0x24),
    16: (0x1E,),
    Width.BLOCK1: (0x0A,),
    Width.BLOCK2: (0x03,),
    Width.BLOCK4: (0x04,),
    Width.BLOCK: BLOCK_FORMS,
    Width.NUMBER: (0x0D, FORM_UDATA, 0x15, 0x1A, 0x1B, 0x22, FORM_RNGLISTX, 0x1F01, 0x1F02),
    Width.STRING: (FORM_STRING,),
}


class Encoding(NamedTuple):
    version: int
    offset_size: int
    address_size: int


class Values(NamedTuple):
    """One attribute of many entries. Where an entry lacks it, the form is 0."""

    form: Ints
    number: Ints
    """Of a block or a string, where it is."""


@cache
def widths_of(encoding: Encoding) -> dict[int, int]:
    """By form."""
    widths = {form: width for width, forms in _FORMS_OF_WIDTH.items() for form in forms}
    widths |= dict.fromkeys(OFFSET_FORMS, encoding.offset_size)
    widths[FORM_ADDR] = encoding.address_size
    widths[FORM_REF_ADDR] = encoding.offset_size if encoding.version > 2 else encoding.address_size
    return widths


def numbers_at(data: Bytes, at: Ints) -> tuple[Ints, Ints]:
    """Each LEB128 number, and where it ends. Like all here, it reads no byte outside `data`."""
    first = data.take(at, mode="clip")
    number, end, rows = first.astype(np.int64), at + 1, (first >= 0x80).nonzero()[0]
    for shift in range(7, 64, 7):
        if not len(rows):
            break
        next_at = end[rows]
        byte = data.take(next_at, mode="clip").astype(np.int64)
        # The 1 takes back the bit that announced this byte.
        number[rows] += byte - 1 << shift
        end[rows] = next_at + 1
        rows = rows[byte >= 0x80]
    return number, end


def fixed_at(data: Bytes, at: Ints, width: Ints | int, order: str) -> Ints:
    """Unsigned numbers of up to eight bytes."""
    spare = (8 * np.maximum(8 - width, 0)).astype(np.uint64)
    words = _words(data, at)
    return ints((words << spare if order == "<" else words.byteswap()) >> spare)


def strings_at(data: Bytes, at: Ints) -> list[bytes]:
    """Cut short where there is no end in reach."""
    view, starts = data.data, at.tolist()
    found = (_NUL.search(view, start, start + _LONGEST_STRING) for start in starts)
    return [
        view[start : nul.start() if nul else start + _LONGEST_STRING].tobytes()
        for start, nul in zip(starts, found, strict=True)
    ]


def value_ends(data: Bytes, at: Ints, width: Ints, order: str) -> Ints:
    """Of values whose `width` is a Width."""
    count, ends = numbers_at(data, at)
    ends += (count & 0xFFFFFFFF) * (width == _BLOCK)
    if len(rows := (width == _STRING).nonzero()[0]):
        ends[rows] = _string_ends(data, at[rows])
    if len(rows := (width >= _BLOCK4).nonzero()[0]):
        size = -width[rows]
        ends[rows] = at[rows] + size + fixed_at(data, at[rows], size, order)
    return ends


def _string_ends(data: Bytes, at: Ints) -> Ints:
    """Past each string's NUL. Most that are stored in an entry are short."""
    words = _words(data, at)
    nuls = words - _ONES & ~words & _ONES << 7
    ends = at + (np.bitwise_count(nuls - 1 & ~nuls) // 8 + 1)
    if len(long := (nuls == 0).nonzero()[0]):
        ends[long] = at[long] + [len(text) + 1 for text in strings_at(data, at[long])]
    return ints(ends)


def _words(data: Bytes, at: Ints) -> Hashes:
    """The eight bytes from each place, with zeros for those past the end."""
    if len(data) < 8:
        data = np.append(data, np.zeros(8, np.uint8))
    inside = np.minimum(at.view(np.uint64), len(data) - 8)
    words: Hashes = gather(data, inside.view(np.int64), "<u8")
    words >>= np.minimum(at.view(np.uint64) - inside, 8) * 8
    return words
