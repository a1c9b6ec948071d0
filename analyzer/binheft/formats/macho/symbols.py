"""The nlist symbol tables of Mach-O files."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from binheft.formats.layout import Members
from binheft.formats.macho.commands import Command, Commands
from binheft.formats.tables import StringTables, entries, inside, owners, without_prefix
from binheft.model.arrays import (
    NOWHERE,
    Bools,
    Bytes,
    Ints,
    flags_of,
    gather,
    ints,
    offsets_of,
    pick,
    spread,
)
from binheft.model.image import Claim, Kind
from binheft.model.names import Names
from binheft.model.sections import Class, Sections
from binheft.model.symbols import SymbolFlag

# Bits of n_type.
STAB, PRIVATE, KIND, EXTERNAL = 0xE0, 0x10, 0x0E, 0x01
_UNDEFINED, _IN_SECTION = 0x0, 0xE
# Bits of n_desc.
NO_DEAD_STRIP, _WEAK_REFERENCE, _WEAK_DEFINITION = 0x20, 0x40, 0x80
_MARKS = (b"l", b"L", b"GCC_except_table")


class SymbolTable:
    """One row an entry, of every member in turn. All members have one word size and byte order."""

    def __init__(self, data: Bytes, members: Members, files: Sequence[Commands]) -> None:
        self.data = data
        order, self.step = files[0].order, files[0].symbol_size
        places = ints([file.fields(Command.SYMTAB, 4) for file in files])
        table, self.counts, strings, self._string_size = places.T
        members.require("the symbol table", table, self.counts * self.step)
        members.require("the string table", strings, self._string_size)
        self._string_table = members.offset + strings
        self.member = owners(self.counts)
        self.entry = spread(members.offset + table, self.counts, self.step)
        fields = {
            "name": "u4",
            "type": "u1",
            "section": "u1",
            "desc": "u2",
            "value": f"u{self.step - 8}",
        }
        stored = gather(data, self.entry, [(name, order + code) for name, code in fields.items()])
        self.name_index, self.value = ints(stored["name"]), ints(stored["value"])
        self.type: Ints = stored["type"].astype(np.int16)
        self.description: Ints = stored["desc"].astype(np.int32)
        number = stored["section"]
        counts = ints([len(file.sections) for file in files])
        placed = (self.type & (STAB | KIND) == _IN_SECTION) & (number > 0)
        placed &= number <= counts[self.member]
        self.section: Ints = np.where(placed, offsets_of(counts)[self.member] + number - 1, NOWHERE)
        self.section_address = ints([header.address for file in files for header in file.sections])

    def __len__(self) -> int:
        return len(self.entry)

    @cached_property
    def spelled(self) -> Names:
        """With the underscore that C names get."""
        strings = StringTables.read(self.data, self._string_table, self._string_size)
        # Index 0 means no name, whatever the table starts with.
        index = np.where(self.name_index, self.name_index, self._string_size[self.member])
        return strings.names(self.member, index)

    @cached_property
    def name(self) -> Names:
        return without_prefix(self.spelled, self.spelled.startswith(b"_"))

    @cached_property
    def is_mark(self) -> Bools:
        """The assembler's labels have no underscore: `l_.str`, `lCPI0_0`, `ltmp1`."""
        marks: Bools = self.spelled.startswith(*_MARKS) & (self.type & EXTERNAL == 0)
        return marks

    @cached_property
    def common(self) -> Bools:
        """Tentative definitions, whose value is their size."""
        common: Bools = (self.type & ~PRIVATE == _UNDEFINED | EXTERNAL) & (self.value > 0)
        return common

    @cached_property
    def offset(self) -> Ints:
        """Of each symbol in its section."""
        return self.value - pick(self.section_address, self.section)

    def positions(self, sections: Sections) -> Ints:
        """NOWHERE for the header's own symbol, which lies before its section, and `ltmp` ones."""
        starts_section = self.is_mark & self.spelled.startswith(b"ltmp")
        return inside(sections, np.where(starts_section, NOWHERE, self.section), self.offset)

    def flags(self, sections: Sections) -> Ints:
        external = self.type & (STAB | EXTERNAL) == EXTERNAL
        defined = self.section >= 0
        weak = self.description & (_WEAK_DEFINITION | _WEAK_REFERENCE)
        # Both bits on a definition let the linker hide it.
        visible = (self.type & PRIVATE == 0) & (weak != _WEAK_DEFINITION | _WEAK_REFERENCE)
        in_code = pick(sections.classes, self.section) == Class.CODE
        flags = {
            SymbolFlag.FUNCTION: in_code & ~self.is_mark,
            SymbolFlag.GLOBAL: external,
            SymbolFlag.WEAK: external & defined & (weak & _WEAK_DEFINITION != 0) | self.common,
            SymbolFlag.EXPORTED: external & visible & (defined | self.common),
            SymbolFlag.UNDEFINED: external & (self.type & KIND == _UNDEFINED) & ~self.common,
            SymbolFlag.UNSIZED: defined,
            SymbolFlag.LABEL: self.is_mark & defined,
        }
        return flags_of(flags)

    def claims(self, sections: Sections, cause: Ints) -> list[Claim]:
        """Each entry and its name, charged to `cause`."""
        room = self._string_size[self.member] - self.name_index
        size = np.where(self.name_index, np.minimum(self.spelled.lengths + 1, room), 0)
        names = sections.at_offset(self._string_table[self.member] + self.name_index)
        size = np.minimum(size, pick(sections.end, sections.index_of(names)) - names)
        kind = Kind.SYMBOL_ENTRY
        return [
            entries(kind, "[symbol table]", sections.at_offset(self.entry), self.step, cause),
            entries(kind, "[string table]", names, size, cause),
        ]
