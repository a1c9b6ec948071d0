"""A PE executable or DLL."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from binheft.formats import go
from binheft.formats.coff.classes import GCC_VERSION
from binheft.formats.coff.headers import architecture
from binheft.formats.coff.symbols import SymbolTable
from binheft.formats.eh_frame import Frames, read_frames
from binheft.formats.pe.debug import Group, merged_groups, pdb_link
from binheft.formats.pe.directories import (
    BaseRelocations,
    directory_claims,
    tls_callbacks,
    tls_template,
)
from binheft.formats.pe.exports import Exports
from binheft.formats.pe.headers import Directory, read_headers
from binheft.formats.pe.imports import Imports
from binheft.formats.pe.initializers import find_initializers
from binheft.formats.pe.mapping import Mapping
from binheft.formats.pe.sections import HEADERS, pe_sections
from binheft.formats.pe.symbols import table_symbols, with_exports
from binheft.formats.pe.unwind import Unwind
from binheft.model.arrays import NOWHERE, Bytes, Ints, filled, joined
from binheft.model.image import Claim, DebugLink, Image, Kind, Ranges, Recovered, References
from binheft.model.names import to_text
from binheft.model.platforms import Format
from binheft.model.symbols import Symbols

# GCC's version is in `.rdata$zzz`, which sorts last.
_GCC_VERSION_REACH = 1 << 16


class PeImage(Image):
    def __init__(self, data: Bytes) -> None:
        headers = read_headers(data)
        super().__init__(
            Format.PE,
            architecture(int(headers.coff.machine[0])),
            True,
            data,
            pe_sections(data, headers),
            headers.pointer_size,
            base_address=headers.base,
            fixed_address=headers.fixed_address,
            segments=[HEADERS, *headers.coff.section_names.texts()],
        )
        self.headers = headers
        self._mapping = Mapping(data, self.sections, headers)
        if Directory.CLR in headers.directories:
            self.notes.append("This is a .NET assembly: its IL and metadata count as code.")

    @cached_property
    def _table(self) -> SymbolTable:
        return SymbolTable(self.headers.coff)

    @cached_property
    def _exports(self) -> Exports:
        return Exports(self._mapping)

    @cached_property
    def _imports(self) -> list[Imports]:
        kinds = (Directory.IMPORTS, Directory.DELAY_IMPORTS)
        return [Imports(self._mapping, kind) for kind in kinds if kind in self.headers.directories]

    @cached_property
    def _relocations(self) -> BaseRelocations:
        return BaseRelocations(self._mapping)

    @cached_property
    def _unwind(self) -> Unwind:
        return Unwind(self._mapping)

    @cached_property
    def _groups(self) -> list[Group]:
        return list(merged_groups(self._mapping))

    @cached_property
    def _frames(self) -> list[Frames]:
        """32-bit mingw unwinds with DWARF frames."""
        rows = np.flatnonzero(self.sections.name.startswith(b".eh_fram"))
        return [read_frames(self, rows)] if len(rows) else []

    @cached_property
    def symbols(self) -> Symbols:
        """The symbol table's, then the exports that it lacks, then the imports."""
        defined = self._exports.symbols()
        if not self.stripped:
            defined = with_exports(table_symbols(self._table, self.sections), defined)
        return Symbols.concat([defined, *(imports.symbols() for imports in self._imports)])

    @cached_property
    def recovered(self) -> list[Recovered]:
        return [Recovered(go.SOURCE, self._go.functions)]

    @cached_property
    def _go(self) -> go.GoTable:
        return go.go_table(self)

    @cached_property
    def needed(self) -> tuple[str, ...]:
        return tuple(name for imports in self._imports for name in imports.libraries.texts())

    @cached_property
    def stripped(self) -> bool:
        return not self.headers.coff.symbol_count[0]

    @cached_property
    def pointers(self) -> References:
        slots = joined([imports.slots for imports in self._imports])
        symbol = np.arange(len(self.symbols) - len(slots), len(self.symbols))
        imported = References(slots, filled(len(slots), NOWHERE), symbol).take(slots >= 0)
        return References.concat([self._relocations.pointers(), imported])

    @cached_property
    def claims(self) -> list[Claim]:
        sections, claims = self.sections, self._unwind.claims()
        for frames in self._frames:
            claims += [frames.records, frames.exception_tables]
        if not self.stripped:
            position = self.symbols.position[: len(self._table)]
            claims += self._table.claims(
                sections, np.where(self._table.names_section, NOWHERE, position)
            )
        claims += [*self._exports.claims(), self._relocations.claim()]
        for imports in self._imports:
            claims += imports.claims()
        claims += [*directory_claims(self._mapping, self._groups), *self._go.claims]
        # SizeOfRawData is rounded up to the file's alignment.
        padded = (sections.vm_size > 0) & (sections.file_size > sections.vm_size)
        tail = (sections.start + sections.vm_size)[padded]
        return [*claims, Claim(Kind.PADDING, "[padding]", tail, sections.end[padded] - tail)]

    @cached_property
    def functions(self) -> Ranges:
        recorded = self._unwind.functions()
        return self._frames[0].functions if self._frames and not len(recorded.size) else recorded

    @cached_property
    def entry_points(self) -> Ints:
        entry = self._mapping.position(self.headers.entry_point)
        found = np.concatenate([entry, tls_callbacks(self._mapping)])
        return found[found >= 0]

    @property
    def tls_template(self) -> int:
        return tls_template(self._mapping)

    @cached_property
    def initializers(self) -> Ints | None:
        return find_initializers(self, self._mapping, self._groups)

    @cached_property
    def debug_link(self) -> DebugLink:
        link = pdb_link(self._mapping)
        for section in self.sections.named(".gnu_debuglink").tolist():
            content = self.contents(section).tobytes()
            name = content.partition(b"\0")[0]
            check = content[len(name) + 4 & ~3 :][:4]
            return DebugLink(link.identity, to_text(name), int.from_bytes(check, "little"))
        return link

    @cached_property
    def compiler(self) -> str:
        linker = self.headers.linker
        if linker.startswith("GNU"):
            for section in self.sections.named(".rdata").tolist():
                tail = self.contents(section)[-_GCC_VERSION_REACH:].tobytes()
                if versions := GCC_VERSION.findall(tail):
                    return f"{to_text(versions[-1])}, {linker}"
        return linker
