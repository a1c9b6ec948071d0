"""The .eh_frame records of ELF, Mach-O and mingw files: which function each one unwinds."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from binheft.model.arrays import NOWHERE, Bytes, Ints, factorize, filled, gather, ints, joined, pick
from binheft.model.frozen import frozen
from binheft.model.image import Claim, Image, Kind, Ranges
from binheft.model.sections import Class

# DW_EH_PE_*: the low four bits give the type, the next three what it is relative to.
_TYPES = {0x2: "u2", 0x3: "u4", 0x4: "u8", 0xA: "i2", 0xB: "i4", 0xC: "i8"}
_ABSOLUTE, _PC_RELATIVE, _OMITTED = 0x00, 0x10, 0xFF
_LONGEST_CIE = 256


@frozen
class Frames:
    records: Claim
    exception_tables: Claim
    functions: Ranges


class _Encodings(NamedTuple):
    function: int = _ABSOLUTE
    exception_table: int = _OMITTED


def read_frames(image: Image, sections: Ints) -> Frames:
    walks = [_record_starts(image.contents(section), image.byte_order) for section in sections]
    section = np.repeat(sections, [len(walk) for walk in walks])
    within = joined(walks)
    offset = image.sections.file_offset[section] + within
    position = image.sections.start[section] + within
    word = f"{image.byte_order}u4"
    size = ints(gather(image.data, offset, word)) + 4
    back = ints(gather(image.data, offset + 4, word))
    # A record that points back to a CIE describes a function; a CIE holds what they share.
    rows = np.flatnonzero((back != 0) & (back <= within + 4) & (size >= 16))
    function, length, table = (filled(len(offset), NOWHERE) for _ in range(3))

    cie = (offset + 4 - back)[rows]
    codes, firsts = factorize(cie)
    encodings = [_read_cie(image, int(start)) for start in cie[firsts]]
    for encoding in set(encodings):
        group = rows[np.array([other == encoding for other in encodings])[codes]]
        dtype = _dtype(image, encoding.function)
        if dtype is None:
            continue
        group = group[size[group] >= 8 + 2 * dtype.itemsize]
        function[group] = _pointers(image, position[group] + 8, encoding.function, dtype)
        length[group] = ints(gather(image.data, offset[group] + 8 + dtype.itemsize, dtype))
        if (table_type := _dtype(image, encoding.exception_table)) is not None:
            # One byte gives the length of the augmentation, which starts with this pointer.
            field = 9 + 2 * dtype.itemsize
            group = group[size[group] >= field + table_type.itemsize]
            fields = position[group] + field
            table[group] = _pointers(image, fields, encoding.exception_table, table_type)

    known = (function >= 0) & (length > 0) & (length < image.sections.span)
    return Frames(
        Claim(Kind.UNWIND, "[unwind records]", position, size, function),
        _exception_tables(image, table, function),
        Ranges(function[known], length[known]),
    )


def _record_starts(content: Bytes, order: str) -> Ints:
    """Each record gives its own length, so this one walk cannot be done in bulk."""
    words = content[: len(content) // 4 * 4].view(f"{order}u4").astype(np.uint32, copy=False)
    lengths = memoryview(words.tobytes()).cast("I")
    starts, at, last = [], 0, len(lengths) - 1
    while at < last:
        length = lengths[at]
        if length & 3 or at + (length >> 2) > last:
            break
        if length:
            starts.append(at)
        at += 1 + (length >> 2)
    return ints(starts) * 4


def _dtype(image: Image, encoding: int) -> np.dtype[np.integer] | None:
    code = _TYPES.get(encoding & 0xF) if encoding & 0xF else f"i{image.pointer_size}"
    if code is None or encoding & 0xF0 not in (_ABSOLUTE, _PC_RELATIVE):
        return None
    return np.dtype(image.byte_order + (code if encoding else f"u{image.pointer_size}"))


def _read_cie(image: Image, offset: int) -> _Encodings:
    version, rest = image.data[offset + 8 : offset + 9], image.data[offset + 9 :][:_LONGEST_CIE]
    augmentation, _, fields = rest.tobytes().partition(b"\0")
    if not augmentation.startswith(b"z"):
        return _Encodings()
    stream = iter(fields)
    # Code and data alignment, return register (one byte in version 1), augmentation length.
    for is_byte in (False, False, version[0] == 1, False):
        while next(stream, 0) >= 0x80 and not is_byte:
            pass
    found = _Encodings()
    for letter in augmentation[1:]:
        if letter == ord("R"):
            found = found._replace(function=next(stream, _OMITTED))
        elif letter == ord("L"):
            found = found._replace(exception_table=next(stream, _OMITTED))
        elif letter == ord("P"):
            personality = _dtype(image, next(stream, 0) & 0xF)
            for _ in range(personality.itemsize if personality else 0):
                next(stream, 0)
    return found


def _pointers(image: Image, fields: Ints, encoding: int, dtype: np.dtype[np.integer]) -> Ints:
    """The position that the pointer at each of these positions means."""
    sections = image.sections
    if not image.linked:
        references = image.references
        order = np.argsort(references.source, kind="stable")
        found = pick(
            order, np.minimum(np.searchsorted(references.source[order], fields), len(order) - 1)
        )
        return np.where(
            pick(references.source, found) == fields, pick(references.target, found), NOWHERE
        )
    stored = ints(gather(image.data, sections.offset_of(fields), dtype))
    address = stored + sections.address_of(fields) if encoding & _PC_RELATIVE else stored
    return np.where(stored == 0, NOWHERE, sections.at_address(address))


def _exception_tables(image: Image, table: Ints, function: Ints) -> Claim:
    """A table states no length, but the tables lie end to end."""
    section = image.sections.index_of(table)
    rows = np.flatnonzero(pick(image.sections.classes, section) == Class.UNWIND)
    rows = rows[np.argsort(table[rows], kind="stable")]
    start = table[rows]
    end = np.minimum(np.append(start[1:], image.sections.span), image.sections.end[section[rows]])
    return Claim(Kind.UNWIND, "[exception tables]", start, end - start, function[rows])
