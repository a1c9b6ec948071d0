"""The tables that ELF objects and linked files both have."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from binheft.files import release
from binheft.formats.eh_frame import Frames, read_frames
from binheft.formats.elf import headers as elf
from binheft.formats.elf import relocations
from binheft.formats.elf.descriptors import Descriptors, read_descriptors
from binheft.formats.elf.firmware import (
    is_microcontroller,
)
from binheft.formats.elf.headers import Flavour, Machine, SectionHeaders, Type
from binheft.formats.elf.marks import read_marks
from binheft.formats.elf.switches import optimization_level
from binheft.formats.elf.symbols import SymbolTable, read_symbols
from binheft.formats.elf.unwind import ArmIndex
from binheft.model.arrays import (
    NOWHERE,
    Bytes,
    Ints,
    distinct,
    gather,
    ints,
)
from binheft.model.image import (
    Claim,
    Groups,
    Image,
    Mode,
    Modes,
    Ranges,
    References,
)
from binheft.model.names import to_text
from binheft.model.platforms import Format
from binheft.model.sections import SectionFlag, Sections
from binheft.model.symbols import SymbolFlag, Symbols

_GRP_COMDAT = 1
_MOST_RECORDS = 256


class ElfImage(Image):
    def __init__(
        self, data: Bytes, sections: Sections, flavour: Flavour, headers: SectionHeaders
    ) -> None:
        super().__init__(
            Format.ELF,
            flavour.architecture,
            False,
            data,
            sections,
            flavour.word_size,
            flavour.order,
        )
        self.flavour, self.headers, self.tls_address = flavour, headers, 0

    @cached_property
    def _stored_table(self) -> SymbolTable:
        table = read_symbols(self, self.flavour, self.headers, self.tls_address)
        # An object's relocations lie beside its symbols, and are read next.
        if self.linked:
            release(self.data)
        return table

    @cached_property
    def descriptors(self) -> Descriptors | None:
        if self.flavour.machine != Machine.PPC64 or not len(self.sections.named(".opd")):
            return None
        return read_descriptors(self, self.flavour, self.headers, self._stored_table)

    @cached_property
    def _table(self) -> SymbolTable:
        table = self._stored_table
        return self.descriptors.in_table(table) if self.descriptors else table

    def _to_code(self, found: References) -> References:
        return self.descriptors.in_references(found) if self.descriptors else found

    @cached_property
    def symbols(self) -> Symbols:
        return self._table.symbols

    @cached_property
    def modes(self) -> Modes:
        default = Mode.THUMB if is_microcontroller(self.data, self.headers) else Mode.UNKNOWN
        return read_marks(self, self.flavour, self.headers).modes(self.sections, default)

    @cached_property
    def references(self) -> References:
        return self._static[0]

    @cached_property
    def _static(self) -> tuple[References, list[Claim]]:
        headers = self.headers
        tables = headers.of_type(*elf.STATIC_RELOCATIONS)
        patched = headers.row(headers.member, headers.info)
        tables = tables[~headers.has(elf.SHF_ALLOC)[tables] & (patched[tables] >= 0)]
        tables = tables[headers.has(elf.SHF_ALLOC)[patched[tables]]]
        if not len(tables):
            return References(), []
        found = relocations.read_relocations(self.data, self.flavour, headers, tables)
        section = patched[found.table]
        within = found.offset - headers.address[section]
        inside = (within >= 0) & (within < self.sections.extent[section])
        source = np.where(inside, self.sections.start[section] + within, NOWHERE)
        claims = [found.claim(self.sections, source)]
        if self.linked and self.flavour.machine in (Machine.ARM, Machine.RISCV):
            # The linker wrote over the addends, or relaxed them: a scan of the code knows better.
            return References(), claims
        return self._to_code(
            relocations.static_references(self, found, source, self._table)
        ), claims

    @cached_property
    def _frames(self) -> Frames:
        return read_frames(self, self.sections.named(".eh_frame"))

    @cached_property
    def _arm_index(self) -> ArmIndex:
        return ArmIndex(self, np.flatnonzero(self.sections.name.startswith(b".ARM.exidx")))

    @cached_property
    def claims(self) -> list[Claim]:
        return self._claims_with([])

    def _claims_with(self, dynamic_relocations: list[Claim]) -> list[Claim]:
        return [
            *self._table.claims,
            *self._static[1],
            *dynamic_relocations,
            self._frames.records,
            self._frames.exception_tables,
            *self._arm_index.claims(),
            *([self.descriptors.claim(self)] if self.descriptors else []),
        ]

    @cached_property
    def functions(self) -> Ranges:
        found = self._frames.functions
        return Ranges.concat([found, self._arm_index.functions()]) if self.stripped else found

    @cached_property
    def groups(self) -> Groups:
        headers, word = self.headers, f"{self.byte_order}u4"
        tables = headers.of_type(Type.GROUP)
        tables = tables[headers.size[tables] >= 4]
        tables = tables[gather(self.data, headers.offset[tables], word) & _GRP_COMDAT != 0]
        offsets, counts = headers.entries(tables, 4)
        table = np.repeat(tables, counts)
        section = headers.row(headers.member[table], ints(gather(self.data, offsets, word)))
        signature = self._table.row(headers.link[table], headers.info[table])
        listed = (offsets != headers.offset[table]) & (section >= 0) & (signature >= 0)
        names = self.symbols.name.take(signature[listed])
        # A group may be signed by a section symbol, which goes by its section's name.
        unnamed = np.flatnonzero(names.lengths == 0)
        names = names.replaced(unnamed, headers.name.take(section[listed][unnamed]).packed())
        companion = np.flatnonzero(headers.has(elf.SHF_LINK_ORDER) & (headers.link >= 0))
        return Groups(section[listed], names, companion, headers.link[companion])

    @cached_property
    def compiler(self) -> str:
        comments = (self.contents(section).tobytes() for section in self.sections.named(".comment"))
        lines = {line for comment in comments for line in comment.split(b"\0") if line}
        return "; ".join(map(to_text, sorted(lines)[:8]))

    @cached_property
    def optimization(self) -> str:
        sections = self.sections
        rows = sections.name.equals(b".GCC.command.line", b".debug_str")
        rows &= ~sections.has(SectionFlag.COMPRESSED)
        return optimization_level(map(self.contents, np.flatnonzero(rows)[:_MOST_RECORDS]))

    def members_with_only_ir(self) -> Ints:
        """GCC's slim LTO objects."""
        if not self.headers.name.startswith(b".gnu.lto_").any():
            return ints()
        marks = self.symbols.name.equals(b"__gnu_lto_slim") & self.symbols.has(SymbolFlag.GLOBAL)
        return distinct(self.symbols.member[marks])
