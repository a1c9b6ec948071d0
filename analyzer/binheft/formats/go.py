"""The functions of a Go program, from the table that its runtime keeps for tracebacks."""

from __future__ import annotations

import re
from dataclasses import field
from typing import NamedTuple

import numpy as np

from binheft.formats.leb128 import unsigned_run
from binheft.formats.scanning import stored_pointers
from binheft.model.arrays import Bytes, Ints, among, filled, gather, ints
from binheft.model.errors import MalformedError
from binheft.model.frozen import frozen
from binheft.model.image import Claim, Image, Kind, References
from binheft.model.names import Names
from binheft.model.sections import Class
from binheft.model.symbols import SymbolFlag, Symbols

SOURCE = "Go's function table"

_OWN_SECTIONS = (b".gopclntab", b"__gopclntab", b".data.rel.ro.gopclntab")
_GO_SECTIONS = (*_OWN_SECTIONS, b".go.buildinfo", b"__go_buildinfo")
_BUILD_ID = b"\xff Go build ID:"
# The magic of Go 1.18 or 1.20, two zeros, the unit of code addresses and the size of a pointer.
_HEADERS = {
    "<": rb"[\xf0\xf1]\xff\xff\xff\0\0[\1\2\4][\4\x08]",
    ">": rb"\xff\xff\xff[\xf0\xf1]\0\0[\1\2\4][\4\x08]",
}
_NAME_FIELD, _STACK_TABLE_FIELD, _RECORD_SIZE = 4, 16, 40
_LOWEST_CODE_FIELD = 20
"""In words, within the runtime's `moduledata`, which starts with a pointer to the table."""


class _Header(NamedTuple):
    """From `names` on, offsets from the header."""

    functions: int
    files: int
    text: int
    names: int
    units: int
    file_names: int
    code_tables: int
    function_index: int


@frozen
class GoTable:
    """Empty for a program in any other language."""

    functions: Symbols = field(default_factory=Symbols.none)
    claims: tuple[Claim, ...] = ()


def go_table(image: Image) -> GoTable:
    """With only the functions that the symbol table does not name."""
    with image.reading_part(SOURCE):
        if is_go(image):
            return _find(image)
    return GoTable()


def is_go(image: Image) -> bool:
    """A PE has no section of Go's own, but its code starts with the build id."""
    if not image.linked:
        return False
    code = np.flatnonzero(image.sections.of_class(Class.CODE))[:1]
    return bool(image.sections.name.equals(*_GO_SECTIONS).any()) or any(
        image.contents(row)[: len(_BUILD_ID)].tobytes() == _BUILD_ID for row in code
    )


def _find(image: Image) -> GoTable:
    sections = image.sections
    own = sections.name.equals(*_OWN_SECTIONS)
    for row in np.flatnonzero(own if own.any() else sections.of_class(Class.RODATA)).tolist():
        content = image.contents(row)
        for match in re.finditer(_HEADERS[image.byte_order], content.data):
            if header := _header(image, table := content[match.start() :]):
                return _read(
                    image, table, header, int(sections.start[row]) + match.start(), own[row]
                )
    raise MalformedError("it is damaged, or from before Go 1.18")


def _header(image: Image, table: Bytes) -> _Header | None:
    width, count = image.pointer_size, len(_Header._fields)
    if len(table) < 8 + count * width:
        return None
    header = _Header(*table[8:][: count * width].view(f"{image.byte_order}u{width}").tolist())
    offsets = [*header[3:], header.function_index + 8 * header.functions + 4, len(table)]
    return header if header.functions and offsets == sorted(offsets) else None


def _read(image: Image, table: Bytes, header: _Header, position: int, is_section: bool) -> GoTable:
    word = f"{image.byte_order}u4"
    # Pairs of where a function starts and where its record is, then where the last one ends.
    index = ints(table[header.function_index :][: 8 * header.functions + 4].view(word))
    edges, record = index[::2], header.function_index + index[1::2]
    end = int(record.max()) + _RECORD_SIZE
    if end > len(table) or (np.diff(edges) < 0).any():
        raise MalformedError("damaged: its index is out of order or runs past its end")
    names = Names.terminated(
        table[header.names : header.units], ints(gather(table, record + _NAME_FIELD, word))
    )
    stack_tables = ints(gather(table, record + _STACK_TABLE_FIELD, word))
    covered = code_covered(table[header.code_tables : header.function_index], stack_tables) * int(
        table[6]
    )
    room = np.diff(edges)
    size = np.where((covered > 0) & (covered < room), covered, room)
    start = image.sections.at_address(
        _first_function(image, header, position, edges) + edges[:-1] - edges[0]
    )
    functions = Symbols.of(names.packed(), start, size, filled(len(size), SymbolFlag.FUNCTION))
    extent = ints([len(table) if is_section else end])
    claim = Claim(Kind.STRUCTURE, f"[{SOURCE}]", ints([position]), extent)
    wanted = (image.class_at(start) == Class.CODE) & ~among(start, image.symbols.position)
    return GoTable(functions.take(wanted), (claim,))


def code_covered(tables: Bytes, starts: Ints) -> Ints:
    """How far the table at each start reaches, which leaves out the padding after a function.

    A table is pairs of a change of value and a step through the code, and ends with a zero.
    """
    numbers = np.append(unsigned_run(tables), [0, 0])
    first = np.searchsorted(np.flatnonzero(tables < 0x80), starts)
    zeros = np.flatnonzero(numbers == 0)
    last = zeros[np.searchsorted(zeros, first, "right")]
    # The sum of every second number up to each, so that the steps can be taken without the rest.
    sums = np.zeros(len(numbers) + 2, np.int64)
    sums[2::2], sums[3::2] = np.cumsum(numbers[::2]), np.cumsum(numbers[1::2])
    return np.where((starts > 0) & ((last - first) % 2 == 0), sums[last + 1] - sums[first + 1], 0)


def _first_function(image: Image, header: _Header, position: int, edges: Ints) -> int:
    """Its address. The header has none in recent versions, or where the loader is to write it."""
    sections = image.sections
    if image.class_at(sections.at_address(ints([header.text % 2**63])))[0] == Class.CODE:
        return header.text + int(edges[0])
    pointers = References.concat([image.pointers, stored_pointers(image)])
    modules = pointers.source[pointers.target == position]
    lowest = pointers.starting_at(modules + _LOWEST_CODE_FIELD * image.pointer_size).target
    for address in sections.address_of(lowest[image.class_at(lowest) == Class.CODE]):
        return int(address)
    raise MalformedError("nothing says where its code starts")
