"""The sections of one WebAssembly module, with its functions and data segments."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from binheft.formats.layout import Members
from binheft.formats.leb128 import Cursor
from binheft.model.arrays import NOWHERE, Bytes
from binheft.model.errors import MalformedError
from binheft.model.names import to_text

HEADER_SIZE = 8
CUSTOM, IMPORT, FUNCTION, EXPORT, START, CODE, DATA, DATA_COUNT = 0, 2, 3, 7, 8, 10, 11, 12
_NAMES = (
    b"custom type import function table memory global export start element code data datacount tag"
).split()
_FUNCTION, _TABLE, _MEMORY, _GLOBAL, _TAG = range(5)
_PASSIVE, _NAMES_MEMORY = 1, 2
_END, _GLOBAL_GET, _CONSTANTS = 0x0B, 0x23, (0x41, 0x42)
# `ref` and `ref null` are followed by a heap type.
_REFERENCE_TYPES = (0x63, 0x64)


class WasmSection(NamedTuple):
    """Offsets into the mapped file. The id and size come before `body`, and so does a name."""

    id: int
    name: bytes
    start: int
    body: int
    end: int


class DataSegment(NamedTuple):
    start: int
    size: int
    address: int
    """NOWHERE when the module or its loader chooses it at run time."""


@dataclass
class Module:
    data: Bytes
    start: int
    sections: list[WasmSection] = field(default_factory=list)
    segments: list[DataSegment] = field(default_factory=list)

    def body(self, id: int, name: bytes = b"") -> Cursor:
        """Of a section, or an empty one."""
        for section in self.sections:
            if section.id == id and (id != CUSTOM or section.name == name):
                return self.cursor(section)
        return Cursor(self.data, 0, 0, "")

    def cursor(self, section: WasmSection) -> Cursor:
        return Cursor(self.data, section.body, section.end, f"section {to_text(section.name)}")

    def imports(self) -> Iterator[tuple[bytes, int]]:
        """The name and kind of each."""
        cursor = self.body(IMPORT)
        for _ in vector(cursor):
            _, name, kind = cursor.counted(), cursor.counted(), cursor.byte()
            _skip_import_type(cursor, kind)
            yield name, kind

    def imported_functions(self) -> list[bytes]:
        """They take the first function indices."""
        return [name for name, kind in self.imports() if kind == _FUNCTION]

    def exports(self) -> list[tuple[bytes, int, int]]:
        """The name, kind and index of each."""
        cursor = self.body(EXPORT)
        return [(cursor.counted(), cursor.byte(), cursor.number()) for _ in vector(cursor)]

    def exported_functions(self) -> dict[int, bytes]:
        return {index: name for name, kind, index in reversed(self.exports()) if kind == _FUNCTION}

    def function_edges(self) -> list[int]:
        """Where each body starts, with its size field, and where the last ends."""
        cursor, edges = self.body(CODE), []
        for _ in vector(cursor):
            edges.append(cursor.at)
            cursor.skip(cursor.number())
        return [*edges, cursor.at]


def vector(cursor: Cursor) -> range:
    """The entries of a vector, which an absent section has none of."""
    return range(cursor.number() if cursor else 0)


def read_module(data: Bytes, members: Members, member: int) -> Module:
    start, size = int(members.offset[member]), int(members.size[member])
    if size < HEADER_SIZE:
        raise members.truncated("the WebAssembly header", member)
    version, layer = data[start + 4 : start + HEADER_SIZE].view("<u2")
    if layer:
        raise MalformedError("is a WebAssembly component; measure the core module that is in it")
    if version != 1:
        raise MalformedError(f"is WebAssembly version {version}, and only version 1 exists")
    module = Module(data, start)
    cursor = Cursor(data, start + HEADER_SIZE, start + size, "a section")
    while cursor:
        at, id = cursor.at, cursor.byte()
        name = _NAMES[id] if id < len(_NAMES) else b"section %d" % id
        try:
            body = cursor.part()
        except MalformedError:
            raise members.truncated(f"section {to_text(name)}", member) from None
        name = body.counted() if id == CUSTOM else name
        module.sections.append(WasmSection(id, name, at, body.at, body.end))
    _require_bodies(module, members, member)
    cursor = module.body(DATA)
    module.segments = [_data_segment(cursor) for _ in vector(cursor)]
    return module


def _require_bodies(module: Module, members: Members, member: int) -> None:
    """A file cut between two sections is well formed, unless it has declared what is gone."""
    for declaring, declared in ((FUNCTION, CODE), (DATA_COUNT, DATA)):
        if vector(module.body(declaring)) and not module.body(declared):
            raise members.truncated(f"section {to_text(_NAMES[declared])}", member)


def _data_segment(cursor: Cursor) -> DataSegment:
    mode = cursor.number()
    if mode == _NAMES_MEMORY and cursor.number():
        # Addresses are kept for the first memory only.
        _constant(cursor)
        address = NOWHERE
    else:
        address = NOWHERE if mode == _PASSIVE else _constant(cursor)
    content = cursor.part()
    return DataSegment(content.at, content.end - content.at, address)


def _constant(cursor: Cursor) -> int:
    """The value of an offset expression that is one constant, else NOWHERE."""
    values = []
    while (opcode := cursor.byte()) != _END:
        operand = cursor.number(signed=True) if opcode in (_GLOBAL_GET, *_CONSTANTS) else 0
        bits = 32 if opcode == _CONSTANTS[0] else 63
        values.append(operand % 2**bits if opcode in _CONSTANTS else NOWHERE)
    return values[0] if len(values) == 1 else NOWHERE


def _skip_import_type(cursor: Cursor, kind: int) -> None:
    if kind in (_TABLE, _GLOBAL) and cursor.byte() in _REFERENCE_TYPES:
        cursor.number()
    if kind in (_TABLE, _MEMORY):
        # Limits: the minimum, then a maximum and a page size if their bits are set.
        flags = cursor.number()
        for _ in range(1 + (flags & 0b1001).bit_count()):
            cursor.number()
    if kind in (_GLOBAL, _TAG):
        cursor.byte()
    if kind in (_FUNCTION, _TAG):
        cursor.number()
