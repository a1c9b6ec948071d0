"""Mach-O objects: one file, or all the members of an archive at once."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from binheft.formats.eh_frame import read_frames
from binheft.formats.layout import Members, Section, cover, sections_of
from binheft.formats.macho import linkedit
from binheft.formats.macho.commands import X86, X86_64, Commands, read_commands
from binheft.formats.macho.relocations import addressed, read_relocations
from binheft.formats.macho.sections import HEADERS, label_of, section_row
from binheft.formats.macho.symbols import NO_DEAD_STRIP, SymbolTable
from binheft.formats.macho.unwind import compact_unwind_claims
from binheft.formats.tables import charged, common_sections, entries, member_scopes
from binheft.model.arrays import Bytes, Ints, filled, ints
from binheft.model.errors import MalformedError
from binheft.model.image import Claim, Image, Kind, References
from binheft.model.names import to_text
from binheft.model.platforms import Format
from binheft.model.sections import Class, Sections
from binheft.model.symbols import SymbolFlag, Symbols


class MachOObjects(Image):
    def __init__(self, data: Bytes, members: Members) -> None:
        files = [read_commands(data, members, member) for member in range(len(members))]
        if len({(file.cpu, file.order, file.pointer_size) for file in files}) > 1:
            names = " and ".join(sorted({file.architecture for file in files}))
            raise MalformedError(f"has members for different architectures: {names}")
        rows: list[Section] = []
        tables: list[Section] = []
        for member, file in enumerate(files):
            declared = [section_row(file, header, member) for header in file.sections]
            for row, header in zip(declared, file.sections, strict=True):
                if row.file_size and header.offset + row.file_size > file.size:
                    raise members.truncated(f"section {to_text(label_of(header))}", member)
            rows += declared
            tables += _table_rows(file, declared, member)
        self._members, self._files = members, files
        self._table = table = SymbolTable(data, members, files)
        common = common_sections(table.member[table.common], table.value[table.common])
        super().__init__(
            Format.MACHO,
            files[0].architecture,
            False,
            data,
            cover(Sections.concat([sections_of(rows + tables), common]), data, members),
            files[0].pointer_size,
            files[0].order,
            members=members.name,
        )

    @cached_property
    def symbols(self) -> Symbols:
        table, sections = self._table, self.sections
        position, flags = table.positions(sections), table.flags(sections)
        size = np.where(table.common, table.value, filled(len(table), 0))
        position[table.common] = sections.start[sections.made_up("[common]")]
        scope = member_scopes(self._members, table.member, flags & SymbolFlag.GLOBAL == 0)
        return Symbols(table.name, position, size, flags, table.member, scope)

    @cached_property
    def _relocations(self) -> tuple[References, Ints, Ints]:
        return read_relocations(self._files, self._table, self.sections)

    @cached_property
    def references(self) -> References:
        found = self._relocations[0]
        common = np.flatnonzero(np.append(self._table.common, False)[found.symbol])
        found.target[common] = self.symbols.position[found.symbol[common]]
        return found

    @cached_property
    def entry_points(self) -> Ints:
        """What `__attribute__((used))` keeps."""
        position = self.symbols.position
        return ints(position[(position >= 0) & (self._table.description & NO_DEAD_STRIP != 0)])

    @cached_property
    def claims(self) -> list[Claim]:
        sections = self.sections
        unwind = compact_unwind_claims(self)
        if len(frames := sections.named("__eh_frame")):
            read = read_frames(self._with_frame_pointers(), frames)
            unwind += [read.records, read.exception_tables]
        _, entry, patched = self._relocations
        function = charged(unwind, patched)
        cause = np.where(function < 0, patched, function)
        position = sections.at_offset(entry)
        return [
            *unwind,
            entries(Kind.RELOCATION, "[relocations]", position, linkedit.RELOCATION_SIZE, cause),
            *self._table.claims(sections, self.symbols.position),
        ]

    def _with_frame_pointers(self) -> Image:
        """On x86 the assembler resolves the pointers of __eh_frame, as if it were a linker."""
        if self._files[0].cpu not in (X86, X86_64):
            return self
        sections = addressed(self.sections, self._table)
        return Image(self.format, self.architecture, True, self.data, sections, self.pointer_size)


def _table_rows(file: Commands, declared: list[Section], member: int) -> Iterator[Section]:
    yield Section(HEADERS, Class.OTHER, file.start, file.header_size, member=member)
    for row, header in zip(declared, file.sections, strict=True):
        if header.relocations:
            debug = row.kind == Class.DEBUG
            yield Section(
                "[debug relocations]" if debug else "[relocations]",
                Class.DEBUG if debug else Class.LINKING,
                file.start + header.relocation_table,
                header.relocations * linkedit.RELOCATION_SIZE,
                member=member,
            )
    yield from linkedit.table_rows(file, member)
    yield from linkedit.symbol_rows(file, member)
