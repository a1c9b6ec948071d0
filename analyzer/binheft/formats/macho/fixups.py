"""The pointers that dyld writes, from chained fixups: each one holds the distance to the next."""

from __future__ import annotations

import struct
from array import array
from functools import partial
from typing import NamedTuple

import numpy as np

from binheft.formats.layout import read_within
from binheft.formats.macho.commands import Command, Commands
from binheft.model.arrays import NOWHERE, Bytes, Ints, gather, ints, joined
from binheft.model.errors import MalformedError
from binheft.model.names import Names

_HEADER = struct.Struct("<4x6I")
_SEGMENT_FIELDS, _SEGMENT_SIZE = ints([4, 6, 20]), 22
_EMPTY_PAGE = 0xFFFF
_ARM64E, _PLAIN, _PLAIN_OFFSET, _ARM64E_USER, _ARM64E_USER24 = 1, 2, 6, 9, 12
# For each format of the import table: the size of an entry, its word, and where its name starts.
_IMPORTS = {1: (4, "<u4", 9), 2: (8, "<u4", 9), 3: (16, "<u8", 32)}


class Fixups(NamedTuple):
    """Addresses. A rebase has a target, and a bind has a row of `imports`."""

    source: Ints
    target: Ints
    imported: Ints
    imports: Names


def read_chains(data: Bytes, commands: Commands, base: int) -> Fixups | None:
    """None for the formats of 32-bit devices, kernels and firmware."""
    offset, size = commands.fields(Command.DYLD_CHAINED_FIXUPS, 2)
    table = data[commands.start + offset :][:size]
    if size < _HEADER.size:
        raise MalformedError("damaged: the chained fixups have no header")
    starts, imports, strings, count, import_format, compressed = _HEADER.unpack_from(table.data)
    if import_format not in _IMPORTS or compressed:
        return None
    step, word, shift = _IMPORTS[import_format]
    read = partial(read_within, "the table of chained fixups", table)
    segments = int(read(ints([starts]), "<u4")[0])
    if imports + count * step > size or segments > len(commands.segments):
        raise MalformedError("damaged: the chained fixups run past their end")
    names = ints(gather(table, imports + np.arange(count) * step, word) >> shift)
    found = []
    places = read(starts + 4 + 4 * np.arange(segments), "<u4").tolist()
    for segment, place in zip(commands.segments, places, strict=False):
        if not place:
            continue
        page_size, pointer_format, pages = read(starts + place + _SEGMENT_FIELDS, "<u2").tolist()
        if pointer_format not in (_ARM64E, _PLAIN, _PLAIN_OFFSET, _ARM64E_USER, _ARM64E_USER24):
            return None
        first = read(starts + place + _SEGMENT_SIZE + 2 * np.arange(pages), "<u2")
        page = np.flatnonzero(first != _EMPTY_PAGE)
        content = data[commands.start + segment.file_offset :][: segment.file_size]
        at = _walk(content, page * page_size + first[page], (page + 1) * page_size, pointer_format)
        found.append(
            (segment.address + at, *_decode(gather(content, at, "<i8"), pointer_format, base))
        )
    source, target, imported = (joined([part[column] for part in found]) for column in range(3))
    imported[imported >= count] = NOWHERE
    return Fixups(source, target, imported, Names.terminated(table[strings:], names))


def _walk(content: Bytes, firsts: Ints, ends: Ints, pointer_format: int) -> Ints:
    """Follows the chain of each page, in steps of four bytes."""
    mask, stride = (0xFFF, 1) if pointer_format in (_PLAIN, _PLAIN_OFFSET) else (0x7FF, 2)
    upper_halves = content[: len(content) // 4 * 4].view("<u4")[1:]
    steps, visited = ((upper_halves >> 19 & mask) * stride).data, array("q")
    for at, end in zip(
        (firsts // 4).tolist(), (ends // 4).clip(0, len(steps)).tolist(), strict=True
    ):
        while at < end:
            visited.append(at)
            at += steps[at] or end
    return 4 * np.frombuffer(visited, np.int64)


def _decode(word: Ints, pointer_format: int, base: int) -> tuple[Ints, Ints]:
    """The target of each rebase, and the import of each bind."""
    if pointer_format in (_PLAIN, _PLAIN_OFFSET):
        binds, ordinal = word < 0, word & 0xFFFFFF
        target = (word & (1 << 36) - 1) + (base if pointer_format == _PLAIN_OFFSET else 0)
    else:
        signed, binds = word < 0, word >> 62 & 1 == 1
        ordinal = word & (0xFFFFFF if pointer_format == _ARM64E_USER24 else 0xFFFF)
        plain = (word & (1 << 43) - 1) + (0 if pointer_format == _ARM64E else base)
        target = np.where(signed, (word & 0xFFFFFFFF) + base, plain)
    return np.where(binds, NOWHERE, target), np.where(binds, ordinal, NOWHERE)
