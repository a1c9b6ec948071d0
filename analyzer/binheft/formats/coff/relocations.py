"""The relocations of COFF objects. Their addends are in the bytes that they patch."""

from __future__ import annotations

import numpy as np

from binheft.files import release
from binheft.formats.coff.headers import AMD64, ARM64, ARM64EC, ARM64X, ARMNT, I386
from binheft.formats.coff.sections import RELOCATION, RelocationTables
from binheft.formats.coff.symbols import SymbolTable
from binheft.formats.machines.machine import scattered, signed
from binheft.formats.machines.x86_encoding import immediate_length
from binheft.formats.tables import inside, nearest, owners
from binheft.model.arrays import NOWHERE, Ints, among, gather, ints, pick, spread
from binheft.model.columns import Columns
from binheft.model.frozen import frozen
from binheft.model.sections import Class, Sections

_ARM64 = (ARM64, ARM64EC, ARM64X)
# The types whose addend is a little-endian integer. Its low 32 bits span any section.
_PLAIN_ADDEND = {
    AMD64: (1, 2, 3, 4, 5, 6, 7, 8, 9, 11),
    I386: (6, 7, 11, 20),
    ARMNT: (1, 2, 10, 15),
    **dict.fromkeys(_ARM64, (1, 2, 8, 14, 17)),
}
_AMD64_REL32 = 4
_RIP_RELATIVE = 5
_ARM64_PAGE, _ARM64_ADR = 4, 5
# These hold only the low 12 bits of an addend that the ADRP before them has in full.
_ARM64_PAGE_OFFSETS = (6, 7)


@frozen
class Relocations(Columns):
    """Those of loaded sections."""

    entry: Ints
    """The file offset of each."""
    section: Ints
    source: Ints
    target: Ints
    symbol: Ints


def read_relocations(
    tables: RelocationTables, symbols: SymbolTable, sections: Sections
) -> Relocations:
    headers = symbols.headers
    count = np.where(sections.vm_size[: len(tables.count)] > 0, tables.count, 0)
    # The entry that holds an extended count patches nothing.
    skipped = (count > 0) & (count != headers.sections["relocations"])
    count = count - skipped
    entry = spread(tables.offset + skipped * RELOCATION.itemsize, count, RELOCATION.itemsize)
    stored, section = gather(headers.data, entry, RELOCATION), owners(count)
    member = headers.section_member[section]
    offset = ints(stored["offset"]) - headers.sections["address"][section]
    source = inside(sections, section, offset)
    symbol = symbols.row_of(member, ints(stored["symbol"]))
    place = sections.file_offset[section] + offset
    place[(offset < 0) | (offset + 4 > sections.file_size[section])] = NOWHERE
    machine, kind = headers.machine[member], ints(stored["type"])
    addend, partial = _addends(symbols, machine, kind, place)

    by_section = pick(ints(symbols.names_section), symbol) == 1
    # GNU as and clang subtract the bytes that follow the operand; MSVC has types for them.
    operands = by_section & (machine == AMD64) & (kind == _AMD64_REL32) & (place >= 0)
    operands &= sections.classes[section] == Class.CODE
    operands[operands] = headers.data[place[operands] - 1] & 0xC7 == _RIP_RELATIVE
    addend[operands] += np.maximum(immediate_length(headers.data, place[operands] - 1), 0)
    # The second word of an x64 .pdata record is the end of its function, where the next starts.
    addend -= sections.label.equals(b".pdata")[section] & (machine == AMD64) & (offset % 12 == 4)
    # `table[i - 1]` still means `table`.
    addend = np.where(by_section, addend, np.maximum(addend, 0))
    target = nearest(sections, pick(symbols.section, symbol), pick(symbols.value, symbol) + addend)
    target[partial[by_section[partial]]] = NOWHERE
    release(headers.data)
    keep = (source >= 0) & (symbol >= 0)
    return Relocations(entry, section, source, target, symbol).take(keep)


def _addends(symbols: SymbolTable, machine: Ints, kind: Ints, place: Ints) -> tuple[Ints, Ints]:
    """Each addend, and the rows for which it cannot be known."""
    word = np.zeros(len(place), np.int64)
    word[place >= 0] = gather(symbols.headers.data, place[place >= 0], "<i4")
    addend = np.zeros(len(place), np.int64)
    for code in set(symbols.headers.machine.tolist()) & set(_PLAIN_ADDEND):
        plain = (machine == code) & among(kind, _PLAIN_ADDEND[code])
        addend[plain] = word[plain]
    arm64 = np.flatnonzero(among(machine, _ARM64))
    pages = arm64[among(kind[arm64], (_ARM64_PAGE, _ARM64_ADR))]
    addend[pages] = signed(scattered(word[pages], (5, 19), (29, 2)), 21)
    return addend, arm64[among(kind[arm64], _ARM64_PAGE_OFFSETS)]
