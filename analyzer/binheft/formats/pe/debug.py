"""The debug directory: the PDB's identity, and the groups that MSVC's linker merged."""

from __future__ import annotations

import struct
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from binheft.formats.pe.headers import Directory
from binheft.formats.pe.mapping import Mapping
from binheft.model.arrays import Records
from binheft.model.image import DebugLink
from binheft.model.names import to_text

_ENTRY = np.dtype(
    [("versions", "V12"), ("type", "<u4"), ("size", "<u4"), ("rva", "<u4"), ("offset", "<u4")]
)
_CODEVIEW, _GROUPS = 2, 13
_RSDS = struct.Struct("<4s16sI")
_GROUP = struct.Struct("<II")


class Group(NamedTuple):
    """All the input sections of one name, such as `.rdata$r`, as they lie in the image."""

    name: bytes
    rva: int
    size: int


def debug_entries(mapping: Mapping) -> Records:
    return mapping.directory(Directory.DEBUG, _ENTRY)


def pdb_link(mapping: Mapping) -> DebugLink:
    record = _record(mapping, _CODEVIEW)
    if len(record) < _RSDS.size or not record.startswith(b"RSDS"):
        return DebugLink()
    _, guid, age = _RSDS.unpack_from(record)
    return DebugLink(guid, to_text(record[_RSDS.size :].partition(b"\0")[0]), age)


def merged_groups(mapping: Mapping) -> Iterator[Group]:
    """From the IMAGE_DEBUG_TYPE_POGO record, which link.exe writes with or without PGO."""
    record, at = _record(mapping, _GROUPS), 4
    while (end := record.find(b"\0", at + _GROUP.size)) >= 0:
        yield Group(record[at + _GROUP.size : end], *_GROUP.unpack_from(record, at))
        at = end + 4 & ~3


def _record(mapping: Mapping, kind: int) -> bytes:
    entries = debug_entries(mapping)
    for entry in entries[entries["type"] == kind]:
        return mapping.data[int(entry["offset"]) :][: int(entry["size"])].tobytes()
    return b""
