"""The .eh_frame records of ELF, Mach-O and mingw files: which function each one unwinds."""

from __future__ import annotations

from array import array
from typing import NamedTuple

import numpy as np

from binheft.model.arrays import (
    NOWHERE,
    Ints,
    among,
    factorize,
    filled,
    gather,
    ints,
)
from binheft.model.frozen import frozen
from binheft.model.image import Claim, Image, Kind, Ranges, References
from binheft.model.sections import Class

EXCEPTION_TABLES = "[exception tables]"

# DW_EH_PE_*: the low four bits give the type, the next three what it is relative to. The top
# bit says that the pointer leads to a slot, which holds the real one.
_TYPES = {0x2: "u2", 0x3: "u4", 0x4: "u8", 0xA: "i2", 0xB: "i4", 0xC: "i8"}
_ABSOLUTE, _PC_RELATIVE, _RELATIVE_TO, _INDIRECT, _OMITTED = 0x00, 0x10, 0x70, 0x80, 0xFF
_LONGEST_CIE = 256
# Offsets into a record. A CIE has its version where the others have their function.
_CIE_POINTER, _FUNCTION, _AUGMENTATION = 4, 8, 9
_HOLDS_TYPES = (Class.RODATA, Class.DATA, Class.LINKING)


@frozen
class Frames:
    records: Claim
    exception_tables: Claim
    functions: Ranges
    personalities: References
    """From each function that has a routine."""


class _Shared(NamedTuple):
    """What a CIE says of the records that point to it."""

    function_encoding: int = _ABSOLUTE
    table_encoding: int = _OMITTED
    personality: int = NOWHERE


def read_frames(image: Image, sections: Ints) -> Frames:
    section, within = _record_starts(image, sections)
    offset = image.sections.file_offset[section] + within
    position = image.sections.start[section] + within
    word = f"{image.byte_order}u4"
    size = ints(gather(image.data, offset, word)) + 4
    back = ints(gather(image.data, offset + _CIE_POINTER, word))
    # A record that points back to a CIE describes a function; a CIE holds what they share.
    rows = np.flatnonzero((back != 0) & (back <= within + _CIE_POINTER) & (size >= 16))
    function, length, table, personality = (filled(len(offset), NOWHERE) for _ in range(4))

    cie = (offset + _CIE_POINTER - back)[rows]
    codes, firsts = factorize(cie)
    described = [_read_cie(image, int(start)) for start in cie[firsts]]
    for shared in set(described):
        group = rows[np.array([other == shared for other in described])[codes]]
        if not (width := _width(image, shared.function_encoding)):
            continue
        group = group[size[group] >= _FUNCTION + 2 * width]
        function[group] = _pointers(image, position[group] + _FUNCTION, shared.function_encoding)
        extent = offset[group] + _FUNCTION + width
        length[group] = ints(gather(image.data, extent, f"{image.byte_order}u{width}"))
        personality[group] = shared.personality
        if table_width := _width(image, shared.table_encoding):
            # One byte gives the length of the augmentation, which starts with this pointer.
            field = _FUNCTION + 2 * width + 1
            group = group[size[group] >= field + table_width]
            table[group] = _pointers(image, position[group] + field, shared.table_encoding)

    known = (function >= 0) & (length > 0) & (length < image.sections.span)
    return Frames(
        Claim(Kind.UNWIND, "[unwind records]", position, size, function),
        exception_tables(image, table, function),
        Ranges(function[known], length[known]),
        References.between(function, personality).take(known & (personality >= 0)),
    )


def exception_tables(image: Image, table: Ints, function: Ints) -> Claim:
    """A table states no length, but the tables lie end to end."""
    rows = np.flatnonzero(image.sections.in_class(table, Class.UNWIND))
    rows = rows[np.argsort(table[rows], kind="stable")]
    size = image.sections.up_to_next(table[rows])
    return Claim(Kind.UNWIND, EXCEPTION_TABLES, table[rows], size, function[rows])


def caught_types(image: Image, tables: Claim) -> References:
    """From the function of each exception table in a linked image, to the types that it names."""
    start, end = tables.position, tables.position + tables.size
    head = image.numbers_at(start, "<u8")
    # No base for the landing pads, the encoding of the types, and the distance to their end.
    encoding = np.where(head & 0xFF == _OMITTED, head >> 8 & 0xFF, _OMITTED)
    distance, length = _leading_number(head >> 16)
    parts = []
    for each in set(encoding.tolist()):
        width, at = _width(image, each), start + 2 + length + distance
        rows = np.flatnonzero((encoding == each) & (at <= end) & (width > 0))
        # Nothing counts the types, which run back until something else begins. Zero is `...`.
        while len(rows := rows[at[rows] - width > start[rows]]):
            at[rows] -= width
            target = _pointers(image, at[rows], each)
            is_type = among(image.class_at(target), _HOLDS_TYPES)
            if each & _INDIRECT and not image.fixed_address:
                slot = image.pointers.starting_at(target)
                is_type &= (slot.target >= 0) | (slot.symbol >= 0)
            parts.append(References.between(tables.causes[rows], target).take(is_type))
            rows = rows[is_type | (image.numbers_at(at[rows], f"u{width}") == 0)]
    return References.concat(parts)


def _leading_number(word: Ints) -> tuple[Ints, Ints]:
    """The LEB128 number in the low bytes of each word, and how many bytes it takes."""
    value, length, going = np.zeros_like(word), np.zeros_like(word), np.ones(len(word), bool)
    for byte in range(5):
        value |= going * (word >> 8 * byte & 0x7F) << 7 * byte
        length += going
        going &= word >> 8 * byte & 0x80 != 0
    return value, length


def _record_starts(image: Image, sections: Ints) -> tuple[Ints, Ints]:
    """The section of each, and its offset there. Each gives its own length, so this is a walk."""
    starts, counts = array("q"), []
    for section in sections.tolist():
        content, before = image.contents(section), len(starts)
        words = content[: len(content) // 4 * 4].view(f"{image.byte_order}u4")
        lengths, at, last = words.astype(np.uint32).data, 0, len(words) - 1
        while at < last and not (length := lengths[at]) & 3:
            if length:
                starts.append(at)
            at += 1 + (length >> 2)
        if at > last + 1:
            starts.pop()
        counts.append(len(starts) - before)
    return np.repeat(sections, ints(counts)), 4 * np.frombuffer(starts, np.int64)


def _type(image: Image, encoding: int) -> str:
    """As numpy spells it. Empty for an encoding that we do not read."""
    if encoding & _RELATIVE_TO not in (_ABSOLUTE, _PC_RELATIVE):
        return ""
    native = f"{'i' if encoding & _PC_RELATIVE else 'u'}{image.pointer_size}"
    return _TYPES.get(encoding & 0xF, "") if encoding & 0xF else native


def _width(image: Image, encoding: int) -> int:
    return int(_type(image, encoding)[1:] or 0)


def _read_cie(image: Image, offset: int) -> _Shared:
    record = image.data[offset:][:_LONGEST_CIE].tobytes()
    augmentation = record[_AUGMENTATION:].partition(b"\0")[0]
    if not augmentation.startswith(b"z"):
        return _Shared()
    record = record.ljust(2 * _LONGEST_CIE, b"\0")
    at = _AUGMENTATION + len(augmentation) + 1
    # Code and data alignment, return register (one byte in version 1), augmentation length.
    for is_byte in (False, False, record[_FUNCTION] == 1, False):
        while record[at] >= 0x80 and not is_byte:
            at += 1
        at += 1
    shared = _Shared()
    for letter in augmentation[1:8].decode("latin-1"):
        encoding = record[at]
        at += letter in "RLP"
        if letter == "R":
            shared = shared._replace(function_encoding=encoding)
        elif letter == "L":
            shared = shared._replace(table_encoding=encoding)
        elif letter == "P":
            if image.linked and _width(image, encoding):
                field = image.sections.at_offset(ints([offset + at]))
                shared = shared._replace(personality=int(_pointers(image, field, encoding)[0]))
            at += _width(image, encoding & 0xF)
    return shared


def _pointers(image: Image, fields: Ints, encoding: int) -> Ints:
    """The position that the pointer at each of these positions means."""
    sections = image.sections
    if not image.linked:
        return image.references.starting_at(fields).target
    stored = image.numbers_at(fields, image.byte_order + _type(image, encoding))
    address = stored + sections.address_of(fields) if encoding & _PC_RELATIVE else stored
    return np.where(stored == 0, NOWHERE, sections.at_address(address))
