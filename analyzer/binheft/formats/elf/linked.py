"""An ELF library, program or firmware image."""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property

import numpy as np

from binheft.files import release
from binheft.formats import go
from binheft.formats.eh_frame import caught_types
from binheft.formats.elf import headers as elf
from binheft.formats.elf import minidebug, relocations
from binheft.formats.elf.firmware import (
    gathered_tables,
    read_firmware,
    reservations,
    unallocated_note,
    vector_tables,
)
from binheft.formats.elf.headers import Machine, SectionHeaders, Tag, Type
from binheft.formats.elf.islands import find_islands
from binheft.formats.elf.loading import Loading, SegmentType
from binheft.formats.elf.marks import may_mark_data_in_code, read_marks
from binheft.formats.elf.plt import plt_symbols
from binheft.formats.elf.relocation_types import types_of
from binheft.formats.elf.tables import ElfImage
from binheft.formats.elf.unwind import frame_index
from binheft.formats.scanning import stored_pointers, without_thumb_bit
from binheft.formats.stubs import shared_stubs
from binheft.formats.tables import texts_at
from binheft.model.arrays import (
    NOWHERE,
    Ints,
    among,
    distinct,
    ints,
    narrowed,
)
from binheft.model.frozen import frozen
from binheft.model.image import (
    Claim,
    DebugLink,
    Islands,
    Ranges,
    Recovered,
    References,
)
from binheft.model.names import to_text
from binheft.model.sections import SectionFlag, Sections
from binheft.model.symbols import SymbolFlag, Symbols


@frozen
class _Dynamic:
    """What the loader's relocations do."""

    pointers: References
    relative: Ranges
    copies: Ints
    claims: list[Claim]


class LinkedElf(ElfImage):
    def __init__(self, sections: Sections, headers: SectionHeaders, loading: Loading) -> None:
        super().__init__(loading.data, sections, loading.flavour, headers)
        self.linked, self.loading, self.tls_address = True, loading, loading.tls_address
        self.segments = [*loading.segment_names, "TLS"]
        per_thread = (sections.address == NOWHERE) & (sections.vm_size > 0)
        sections.segment[per_thread] = len(self.segments) - 1
        for first in loading.segments[:1]:
            self.load_address, self.base_address = first.address, first.address - first.file_offset
        self.fixed_address = bool(loading.file.type[0] == elf.ET_EXEC)
        self.load_alignment = loading.alignment
        self.has_section_headers = bool(loading.file.section_count[0])
        if not self.has_section_headers:
            self.notes.append(
                "The file has no section headers: rows are its segments and the loader's tables, "
                "classed by segment permissions, and only dynamic symbols have names."
            )
        self.firmware = read_firmware(loading, headers)
        self.notes += unallocated_note(headers) if self.firmware else []

    @cached_property
    def symbols(self) -> Symbols:
        symbols = self._table.symbols
        if not (self.fixed_address or self.loading.of_type(SegmentType.INTERP)):
            return symbols
        copied = among(symbols.position, self._dynamic.copies) & symbols.has(SymbolFlag.GLOBAL)
        imported = symbols.flags & ~int(SymbolFlag.EXPORTED) | int(SymbolFlag.IMPORTED)
        return replace(symbols, flags=np.where(copied, imported, symbols.flags))

    @cached_property
    def stripped(self) -> bool:
        return not len(self.headers.of_type(Type.SYMTAB))

    @cached_property
    def recovered(self) -> list[Recovered]:
        found = [
            Recovered(minidebug.SOURCE, minidebug.mini_symbols(self)),
            Recovered(go.SOURCE, self._go.functions),
            Recovered("", self._stubs),
        ]
        if self.firmware:
            found.append(Recovered("", reservations(self, self._table.anchor)))
        return found

    @cached_property
    def _go(self) -> go.GoTable:
        return go.go_table(self)

    @cached_property
    def _stubs(self) -> Symbols:
        return plt_symbols(self)

    @cached_property
    def claims(self) -> list[Claim]:
        own = (*frame_index(self), *self._go.claims, shared_stubs(self, self._stubs))
        return [*self._claims_with(self._dynamic.claims), *own]

    @cached_property
    def islands(self) -> Islands:
        if not (self.firmware or may_mark_data_in_code(self.data, self.flavour, self.headers)):
            return Islands()
        return find_islands(self, read_marks(self, self.flavour, self.headers))

    @cached_property
    def global_pointer(self) -> int | None:
        if self.flavour.machine == Machine.RISCV:
            return self._table.global_pointer
        tables = np.append(self.sections.named(".got.plt"), self.sections.named(".got"))
        first = next(iter(self.sections.address[tables].tolist()), None)
        return self.loading.tags.get(Tag.PLTGOT, first)

    @cached_property
    def needed(self) -> tuple[str, ...]:
        table = self.sections.at_address(ints([self.loading.tags.get(Tag.STRTAB, NOWHERE)]))
        starts = ints([value for tag, value in self.loading.dynamic if tag == Tag.NEEDED])
        return tuple(texts_at(self, table + starts * (table >= 0)).texts())

    @cached_property
    def _dynamic(self) -> _Dynamic:
        tables = self.headers.of_type(*relocations.DYNAMIC_FORMS)
        tables = tables[self.headers.has(elf.SHF_ALLOC)[tables]]
        if not len(tables):
            return _Dynamic(References(), Ranges(), ints(), [])
        found = relocations.read_relocations(self.data, self.flavour, self.headers, tables)
        release(self.data)
        source = self.sections.at_address(found.offset)
        pointers = relocations.dynamic_references(self, found, source, self._table)
        types = types_of(self.flavour.machine)
        unpacked = among(found.type, types.relative) & (found.entry >= 0) & (source >= 0)
        return _Dynamic(
            self._to_code(pointers),
            Ranges(narrowed(source[unpacked]), found.entry_size[unpacked].astype(np.int8)),
            source[among(found.type, types.copy) & (source >= 0)],
            [found.claim(self.sections, source)],
        )

    @cached_property
    def pointers(self) -> References:
        return self._dynamic.pointers

    @cached_property
    def relative_relocations(self) -> Ranges:
        found = self._dynamic.relative
        return Ranges(ints(found.position), ints(found.size))

    @cached_property
    def handlers(self) -> References:
        frames = self._frames
        types = caught_types(self, frames.exception_tables)
        return References.concat([frames.personalities, types, self._arm_index.handlers()])

    def _listed_in(self, tables: Ints) -> Ints:
        """The functions that these tables of pointers hold."""
        if not len(tables):
            return ints()
        pointers = self._to_code(stored_pointers(self)) if self.fixed_address else self.pointers
        listed = among(self.sections.index_of(pointers.source), tables)
        return pointers.target[listed & (pointers.target >= 0)]

    @cached_property
    def initializers(self) -> Ints | None:
        return self._listed_in(np.flatnonzero(self.sections.has(SectionFlag.INITIALIZERS)))

    @cached_property
    def entry_points(self) -> Ints:
        tags = self.loading.tags
        addresses = ints([self.loading.file.entry[0], tags.get(Tag.INIT, 0), tags.get(Tag.FINI, 0)])
        called = without_thumb_bit(self, self.sections.at_address(addresses[addresses != 0]))
        if self.firmware:
            vectors = vector_tables(self, self.firmware, called[:1])
            called = np.concatenate([called, vectors, gathered_tables(self, self._table.anchor)])
        called = self.descriptors.followed(called) if self.descriptors else called
        listed = self._listed_in(np.flatnonzero(self.sections.has(SectionFlag.RETAINED)))
        return distinct(np.concatenate([called[called >= 0], listed]))

    @cached_property
    def debug_link(self) -> DebugLink:
        headers, loading = self.headers, self.loading
        found = (
            loading.build_id(int(headers.offset[note]), int(headers.size[note]))
            for note in headers.of_type(Type.NOTE)
        )
        identity = next(filter(None, found), b"")
        for section in self.sections.named(".gnu_debuglink"):
            if len(content := self.contents(section)) >= 8:
                name = to_text(content.tobytes().partition(b"\0")[0])
                return DebugLink(identity, name, int(content[-4:].view(f"{self.byte_order}u4")[0]))
        return DebugLink(identity)
