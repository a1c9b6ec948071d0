"""COFF objects, plain or bigobj: one file, or all the members of an archive at once."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from binheft.formats.coff import classes
from binheft.formats.coff.directives import named_symbols
from binheft.formats.coff.headers import ARMNT, I386, SECTION_HEADER, Headers, architecture
from binheft.formats.coff.relocations import Relocations, read_relocations
from binheft.formats.coff.sections import RELOCATION, RelocationTables, section_rows, table_rows
from binheft.formats.coff.symbols import EXTERNAL, WEAK_EXTERNAL, SymbolTable, may_have_commons
from binheft.formats.coff.unwind import unwind_claims
from binheft.formats.layout import Members, cover
from binheft.formats.tables import (
    charged,
    common_sections,
    entries,
    inside,
    member_scopes,
    whole_sections,
)
from binheft.model.arrays import (
    NOWHERE,
    Bools,
    Bytes,
    Ints,
    among,
    distinct,
    factorize,
    filled,
    ints,
    joined,
    pick,
)
from binheft.model.image import Claim, Groups, Image, Kind, References
from binheft.model.names import Names, to_text
from binheft.model.platforms import Format
from binheft.model.sections import Class, Sections
from binheft.model.symbols import SymbolFlag, Symbols

_NO_DUPLICATES, _ASSOCIATIVE = 1, 5


class CoffObjects(Image):
    def __init__(self, data: Bytes, members: Members) -> None:
        self._headers = headers = Headers.read(data, members)
        self._tables = RelocationTables.read(headers)
        headers.require_contents()
        declared = section_rows(headers)
        self._declared = len(declared)
        tables = table_rows(headers, self._tables, declared.classes)
        rows = Sections.concat([declared, self._common_sections(), *tables])
        del declared, tables
        machine = int(headers.machine[np.argmax(headers.machine != 0)])
        super().__init__(
            Format.COFF,
            architecture(machine),
            False,
            data,
            cover(rows, data, members),
            4 if machine in (I386, ARMNT) else 8,
            members=members.name,
        )

    @cached_property
    def _has_commons(self) -> bool:
        return may_have_commons(self._headers) and bool(self._table.common.any())

    def _common_sections(self) -> Sections:
        if not self._has_commons:
            return common_sections(ints(), ints())
        table = self._table
        return common_sections(ints(table.member[table.common]), table.value[table.common])

    @cached_property
    def _table(self) -> SymbolTable:
        return SymbolTable(self._headers)

    def _named_by(self, directive: bytes) -> Ints:
        """The defined symbols that a directive of any member names."""
        table = self._table
        texts = (self.contents(row).tobytes() for row in self.sections.named(".drectve").tolist())
        wanted = Names.of({name for text in texts for name in named_symbols(text, directive)})
        defined = np.flatnonzero((table.storage == EXTERNAL) & (table.section >= 0))
        found = []
        # On x86, MSVC's directives have the symbol's underscore and GCC's do not.
        for names in (table.spelled, table.name):
            rows = defined[among(names.lengths[defined], wanted.lengths)]
            found.append(rows[among(names.take(rows).hashes(), wanted.hashes())])
        return joined(found)

    @cached_property
    def entry_points(self) -> Ints:
        """What `/INCLUDE:` keeps."""
        position = distinct(self.symbols.position[self._named_by(b"include")])
        return position[position >= 0]

    @cached_property
    def _default(self) -> Ints:
        """For each weak external, the row that it stands for unless another object defines it."""
        table = self._table
        weak = np.flatnonzero((table.storage == WEAK_EXTERNAL) & (table.extra > 0))
        default = filled(len(table), NOWHERE)
        default[weak] = table.row_of(table.member[weak], table.auxiliary(weak, 0, "<u4"))
        return default

    @cached_property
    def symbols(self) -> Symbols:
        table, sections = self._table, self.sections
        flags = table.flags(sections)
        section = np.where(table.owns_bytes(sections), table.section, NOWHERE)
        position = inside(sections, section, table.value)
        section[position < 0] = NOWHERE
        # A COMDAT section with one name in it is all that symbol's.
        rows = np.flatnonzero(section >= 0)
        first, last = filled(len(sections), sections.span), filled(len(sections), 0)
        np.minimum.at(first, section[rows], position[rows])
        np.maximum.at(last, section[rows], position[rows])
        sole = rows[
            (first == last)[section[rows]] & self._is_comdat[section[rows]] & ~table.is_mark[rows]
        ]
        size = filled(len(table), 0)
        size[sole] = sections.end[section[sole]] - position[sole]
        position[table.common] = sections.start[self._declared :][: table.common.sum()]
        size[table.common] = table.value[table.common]
        weak = np.flatnonzero(pick(table.section, self._default) >= 0)
        default = self._default[weak]
        position[weak] = inside(sections, table.section[default], table.value[default])
        size[weak] = size[default]
        flags[weak] &= ~SymbolFlag.UNDEFINED
        flags[weak] |= flags[default] & SymbolFlag.FUNCTION
        flags[(position >= 0) & (size == 0)] |= SymbolFlag.UNSIZED
        flags[self._named_by(b"export")] |= SymbolFlag.EXPORTED
        local = flags & SymbolFlag.GLOBAL == 0
        scope = member_scopes(self._headers.members, table.member, local)
        return Symbols(table.name, position, size, flags, table.member, scope)

    @cached_property
    def _is_comdat(self) -> Bools:
        comdat: Bools = self._headers.sections["flags"] & classes.COMDAT != 0
        return comdat

    @cached_property
    def _relocations(self) -> Relocations:
        return read_relocations(self._tables, self._table, self.sections)

    @cached_property
    def references(self) -> References:
        found, position = self._relocations, self.symbols.position
        # Common symbols and weak externals have a place but no section number.
        numbered = self._table.section[found.symbol] >= 0
        target = np.where(numbered, found.target, position[found.symbol])
        direct = References(found.source, target, found.symbol)
        # A weak external whose default is in another object keeps that too.
        default = self._default[found.symbol]
        elsewhere = (default >= 0) & (target < 0)
        indirect = References(found.source[elsewhere], target[elsewhere], default[elsewhere])
        return References.concat([direct, indirect])

    @cached_property
    def _selections(self) -> tuple[Ints, Ints]:
        """For each declared section: its COMDAT selection, and its parent if associative."""
        table = self._table
        rows = np.flatnonzero(table.defines_section)
        rows = rows[self._is_comdat[table.section[rows]]][::-1]
        high = np.where(table.step[rows] > 18, table.auxiliary(rows, 16, "<u2"), 0)
        number = table.auxiliary(rows, 12, "<u2") | high << 16
        selection, parent = filled(self._declared, 0), filled(self._declared, NOWHERE)
        selection[table.section[rows]] = table.auxiliary(rows, 14, "u1")
        parent[table.section[rows]] = table.section_row(table.member[rows], number)
        return selection, np.where(selection == _ASSOCIATIVE, parent, NOWHERE)

    @cached_property
    def _leader(self) -> Ints:
        """For each COMDAT section, the symbol that names it: the first after the section's own."""
        table = self._table
        rows = np.flatnonzero((table.section >= 0) & ~table.defines_section)
        rows = rows[factorize(table.section[rows])[1]]
        leader = filled(self._declared, NOWHERE)
        leader[table.section[rows]] = rows
        return np.where(self._is_comdat & (self._selections[1] < 0), leader, NOWHERE)

    @cached_property
    def _unwind(self) -> list[Claim]:
        return unwind_claims(self, self._headers, self._relocations, self._owner)

    @cached_property
    def _owner(self) -> Ints:
        """For each COMDAT section, the position of the symbol that it exists for."""
        own, parent = pick(self.symbols.position, self._leader), self._selections[1]
        return np.where(parent >= 0, pick(own, parent), own)

    @cached_property
    def groups(self) -> Groups:
        table, (selection, parent) = self._table, self._selections
        shared = pick(ints(table.storage), self._leader) == EXTERNAL
        comdat = np.flatnonzero(shared & (selection != _NO_DUPLICATES))
        # GCC ties `.pdata$f` and `.xdata$f` to their function by name alone.
        untied = (
            self._is_comdat & (parent < 0) & self.sections.of_class(Class.UNWIND)[: self._declared]
        )
        loose = np.flatnonzero(untied & ~shared)
        function = charged(self._unwind, self.sections.start[loose])
        parent = parent.copy()
        parent[loose] = self.sections.index_of(function)
        companion = np.flatnonzero(parent >= 0)
        return Groups(comdat, table.name.take(self._leader[comdat]), companion, parent[companion])

    @cached_property
    def claims(self) -> list[Claim]:
        sections, table, found = self.sections, self._table, self._relocations
        owner = self._owner
        patched = found.source.copy()
        unwinding = sections.classes[found.section] == Class.UNWIND
        patched[unwinding] = charged(self._unwind, found.source[unwinding])
        symbol = np.where(
            table.names_section | table.is_mark, pick(owner, table.section), self.symbols.position
        )
        relocation = sections.at_offset(found.entry)
        header = sections.at_offset(self._headers.section_entry)
        # MSVC's vtable symbol comes after the pointer to its RTTI.
        lead = np.flatnonzero(
            (self._leader >= 0) & (sections.classes[: self._declared] == Class.RODATA)
        )
        before = owner[lead] - sections.start[lead]
        return [
            *self._unwind,
            entries(
                Kind.VTABLE,
                "[vtables]",
                sections.start[lead],
                before * (before == self.pointer_size),
                owner[lead],
            ),
            entries(Kind.RELOCATION, "[relocations]", relocation, RELOCATION.itemsize, patched),
            entries(Kind.STRUCTURE, "[COFF headers]", header, SECTION_HEADER.itemsize, owner),
            *table.claims(sections, symbol),
            whole_sections(
                Kind.STRUCTURE, "[linker directives]", sections, sections.named(".drectve")
            ),
        ]

    def members_with_only_ir(self) -> Ints:
        """GCC's slim LTO objects."""
        # Their mark is a common symbol.
        if not self._has_commons:
            return ints()
        table = self._table
        marks = table.name.take(table.common).equals(b"__gnu_lto_slim")
        return distinct(table.member[table.common][marks])

    @cached_property
    def compiler(self) -> str:
        sections, table = self.sections, self._table
        for row in sections.named(".rdata$zzz")[:1].tolist():
            if version := classes.GCC_VERSION.search(self.contents(row).tobytes()):
                return to_text(version[0])
        if len(sections.named(".llvm_addrsig")):
            return "clang"
        absolute = np.flatnonzero(table.number < 0)
        builds = table.value[absolute[table.short_names(absolute).equals(b"@comp.id")]] & 0xFFFF
        return f"MSVC build {builds.max()}" if len(builds) else ""
