"""The custom sections that toolchains write: `name`, `linking`, `reloc.*` and `producers`."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from binheft.formats.leb128 import Cursor
from binheft.formats.wasm.module import CUSTOM, Module, WasmSection, vector
from binheft.model.names import to_text

FUNCTION_NAMES, SEGMENT_NAMES = 1, 9
_SEGMENT_INFO, _INIT_FUNCTIONS, _SYMBOL_TABLE = 5, 6, 8
FUNCTION, DATA, _SECTION = 0, 1, 3
WEAK, LOCAL, HIDDEN, UNDEFINED, EXPORTED, _OWN_NAME, NO_STRIP = (
    1 << n for n in (0, 1, 2, 4, 5, 6, 7)
)
_TYPE_INDEX = 6
# Memory addresses, and offsets into a function or section.
_WITH_ADDEND = {3, 4, 5, 8, 9, 11, 14, 15, 16, 17, 21, 22, 23, 25}


class NameEntry(NamedTuple):
    name: bytes
    start: int
    end: int


class SegmentInfo(NamedTuple):
    name: bytes
    alignment_power: int
    flags: int


class LinkingSymbol(NamedTuple):
    kind: int
    flags: int
    name: bytes
    item: int
    """The index of its function or data segment."""
    offset: int
    size: int


def _subsection(cursor: Cursor, wanted: int) -> Cursor:
    while cursor:
        kind, body = cursor.byte(), cursor.part()
        if kind == wanted:
            return body
    return cursor


def _linking(module: Module, wanted: int) -> Cursor:
    cursor = module.body(CUSTOM, b"linking")
    if cursor:
        cursor.number()  # The version.
    return _subsection(cursor, wanted)


def name_map(module: Module, wanted: int) -> dict[int, NameEntry]:
    cursor, names = _subsection(module.body(CUSTOM, b"name"), wanted), {}
    for _ in vector(cursor):
        start, index, name = cursor.at, cursor.number(), cursor.counted()
        names[index] = NameEntry(name, start, cursor.at)
    return names


def segment_info(module: Module) -> dict[int, SegmentInfo]:
    """From an object's `linking` section, or a module's `name` section."""
    cursor = _linking(module, _SEGMENT_INFO)
    listed = {
        n: SegmentInfo(cursor.counted(), cursor.number(), cursor.number()) for n in vector(cursor)
    }
    named = name_map(module, SEGMENT_NAMES)
    return listed or {index: SegmentInfo(entry.name, 0, 0) for index, entry in named.items()}


def linking_symbols(module: Module) -> Iterator[LinkingSymbol]:
    cursor = _linking(module, _SYMBOL_TABLE)
    for _ in vector(cursor):
        kind, flags = cursor.byte(), cursor.number()
        if kind == DATA:
            name = cursor.counted()
            place = [0 if flags & UNDEFINED else cursor.number() for _ in range(3)]
            yield LinkingSymbol(kind, flags, name, *place)
        else:
            index = cursor.number()
            # An import goes by the name that the import section gives it.
            named = kind != _SECTION and (not flags & UNDEFINED or flags & _OWN_NAME)
            yield LinkingSymbol(kind, flags, cursor.counted() if named else b"", index, 0, 0)


def initializer_symbols(module: Module) -> list[int]:
    cursor = _linking(module, _INIT_FUNCTIONS)
    return [(cursor.number(), cursor.number())[1] for _ in vector(cursor)]


def relocations(module: Module, patched: WasmSection) -> Iterator[tuple[int, int]]:
    """The file offset and symbol index of each relocation of one section."""
    for section in module.sections:
        if section.id == CUSTOM and section.name.startswith(b"reloc."):
            cursor = module.cursor(section)
            if cursor.number() != module.sections.index(patched):
                continue
            for _ in vector(cursor):
                kind, offset, symbol = cursor.byte(), cursor.number(), cursor.number()
                if kind in _WITH_ADDEND:
                    cursor.number()
                if kind != _TYPE_INDEX and offset < patched.end - patched.body:
                    yield patched.body + offset, symbol


def producers(module: Module) -> str:
    cursor, tools = module.body(CUSTOM, b"producers"), []
    for _ in vector(cursor):
        field = cursor.counted()
        listed = [cursor.counted() + b" " + cursor.counted() for _ in vector(cursor)]
        tools += listed if field == b"processed-by" else []
    return to_text(b", ".join(tools))
