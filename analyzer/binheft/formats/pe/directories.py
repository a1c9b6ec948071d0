"""The smaller directories of a PE: base relocations, TLS, load configuration."""

from __future__ import annotations

import struct

import numpy as np

from binheft.formats.pe.debug import Group, debug_entries
from binheft.formats.pe.headers import Directory
from binheft.formats.pe.mapping import Mapping
from binheft.model.arrays import NOWHERE, Ints, gather, ints, spread
from binheft.model.image import Claim, Kind, References

_BLOCK = struct.Struct("<II")
_HIGHLOW, _DIR64 = 3, 10

_WHOLE = {
    Directory.EXPORTS: (Kind.STRUCTURE, "[export directory]"),
    Directory.RESOURCES: (Kind.STRUCTURE, "[resources]"),
    Directory.EXCEPTIONS: (Kind.UNWIND, "[exception table]"),
    Directory.RELOCATIONS: (Kind.RELOCATION, "[base relocations]"),
    Directory.DEBUG: (Kind.STRUCTURE, "[debug directory]"),
    Directory.TLS: (Kind.STRUCTURE, "[TLS directory]"),
    Directory.IMPORT_ADDRESSES: (Kind.STRUCTURE, "[import address table]"),
    Directory.CLR: (Kind.STRUCTURE, "[CLR header]"),
}
_GROUPS = {
    b".xdata": (Kind.UNWIND, "[unwind data]"),
    b".xdata$x": (Kind.UNWIND, "[C++ exception data]"),
    b".sxdata": (Kind.UNWIND, "[exception handler table]"),
    b".rdata$sxdata": (Kind.UNWIND, "[exception handler table]"),
    b".rdata$voltmd": (Kind.STRUCTURE, "[volatile metadata]"),
    b".rdata$zzzdbg": (Kind.STRUCTURE, "[debug directory]"),
}
# In the load configuration of a 32-bit and a 64-bit image: where a table's address is. Its
# count follows.
_GUARD_TABLES = {4: (80, 104, 112, 164), 8: (128, 160, 176, 264)}
_GUARD_FLAGS = {4: 88, 8: 144}
_SAFE_HANDLERS = 64


class BaseRelocations:
    def __init__(self, mapping: Mapping) -> None:
        self._mapping = mapping
        table = mapping.directory(Directory.RELOCATIONS, np.uint8)
        blocks, at = [], 0
        while at + _BLOCK.size <= len(table):
            page, size = _BLOCK.unpack_from(table.data, at)
            if not _BLOCK.size <= size <= len(table) - at:
                break
            blocks.append((at + _BLOCK.size, (size - _BLOCK.size) // 2, page))
            at += size
        starts, counts, pages = ints(blocks).reshape(-1, 3).T
        entry = spread(starts, counts, 2)
        word = ints(gather(table, entry, "<u2"))
        # Type 0 pads a block.
        used = word >> 12 != 0
        self._entry = entry[used]
        self._type = word[used] >> 12
        self._rva = (np.repeat(pages, counts) + (word & 0xFFF))[used]

    def pointers(self) -> References:
        mapping = self._mapping
        width = mapping.headers.pointer_size
        source = mapping.position(self._rva)
        target = mapping.sections.at_address(mapping.read(self._rva, f"<u{width}"))
        # The other types patch a pair of instructions.
        target[self._type != (_DIR64 if width == 8 else _HIGHLOW)] = NOWHERE
        return References.between(source[source >= 0], target[source >= 0])

    def claim(self) -> Claim:
        start = self._mapping.headers.directories.get(Directory.RELOCATIONS, (0, 0))[0]
        cause = self._mapping.position(self._rva)
        return self._mapping.claim(*_WHOLE[Directory.RELOCATIONS], start + self._entry, 2, cause)


def tls_template(mapping: Mapping) -> int:
    """The RVA of the data that each thread gets a copy of, or 0."""
    pointer = f"<u{mapping.headers.pointer_size}"
    return int(mapping.rva_of(mapping.directory(Directory.TLS, pointer)[:1]).sum())


def tls_callbacks(mapping: Mapping) -> Ints:
    pointer = f"<u{mapping.headers.pointer_size}"
    table = mapping.rva_of(mapping.directory(Directory.TLS, pointer)[3:4])
    return mapping.position(mapping.rva_of(mapping.until_zero(int(table.sum()), pointer)))


def directory_claims(mapping: Mapping, groups: list[Group]) -> list[Claim]:
    """Whole tables, for the bytes that are charged to no symbol."""
    directories, records = mapping.headers.directories, debug_entries(mapping)
    return [
        *_load_configuration(mapping),
        *(mapping.claim(*_WHOLE[key], *directories[key]) for key in _WHOLE if key in directories),
        mapping.claim(*_WHOLE[Directory.DEBUG], records["rva"], records["size"]),
        *(
            mapping.claim(*_GROUPS[name], rva, size)
            for name, rva, size in groups
            if name in _GROUPS
        ),
    ]


def _load_configuration(mapping: Mapping) -> list[Claim]:
    start = mapping.headers.directories.get(Directory.LOAD_CONFIGURATION, (0, 0))[0]
    # The structure's first field is its size. The directory's is fixed at 64 on x86.
    size = int(mapping.read(start, "<u4")[0])
    width = mapping.headers.pointer_size

    def tables(label: str, fields: Ints, entry_size: int) -> Claim:
        fields = start + fields[fields + 2 * width <= size]
        rva = mapping.rva_of(mapping.read(fields, f"<u{width}"))
        count = mapping.read(fields + width, "<u4")
        return mapping.claim(Kind.STRUCTURE, label, rva, count * entry_size)

    # The top four bits of the flags count the bytes that follow each entry's RVA.
    stride = 4 + int(mapping.read(start + _GUARD_FLAGS[width], "<u4")[0] >> 28)
    return [
        mapping.claim(Kind.STRUCTURE, "[load configuration]", start, size),
        tables("[control flow guard]", ints(_GUARD_TABLES[width]), stride),
        tables("[exception handler table]", ints([_SAFE_HANDLERS] if width == 4 else []), 4),
    ]
