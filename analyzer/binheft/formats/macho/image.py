"""A linked Mach-O image: an executable, a dylib, a bundle, or the file in a dSYM."""

from __future__ import annotations

import struct
from functools import cached_property

import numpy as np

from binheft.formats import go
from binheft.formats.eh_frame import EXCEPTION_TABLES, caught_types, read_frames
from binheft.formats.layout import whole
from binheft.formats.leb128 import unsigned_run
from binheft.formats.macho import dyld, linkedit, objc, stabs
from binheft.formats.macho.commands import (
    EXECUTABLE,
    POSITION_INDEPENDENT,
    Command,
    read_commands,
)
from binheft.formats.macho.fixups import Fixups, read_chains
from binheft.formats.macho.sections import LITERAL_SIZES, Type, type_of
from binheft.formats.macho.segments import linked_sections, loaded_segments, require_contents
from binheft.formats.macho.symbols import EXTERNAL, STAB, SymbolTable
from binheft.formats.macho.unwind import unwind_info_claims
from binheft.formats.stubs import shared_stubs, stub_symbols
from binheft.formats.tables import (
    exported_symbols,
    imported_symbols,
    whole_sections,
    without_prefix,
)
from binheft.model.arrays import (
    NOWHERE,
    Bytes,
    Ints,
    among,
    distinct,
    filled,
    ints,
    joined,
    pick,
    rows_of,
    spread,
)
from binheft.model.image import Claim, DebugLink, Image, Kind, Ranges, Recovered, References
from binheft.model.names import Names
from binheft.model.platforms import Architecture, Format
from binheft.model.sections import Class
from binheft.model.symbols import SymbolFlag, Symbols

_TOOLS = {1: "clang", 2: "swift", 3: "ld64", 4: "ld64.lld"}


class MachOImage(Image):
    def __init__(self, data: Bytes, offset: int, size: int) -> None:
        members = whole(offset, size)
        commands = read_commands(data, members, 0)
        require_contents(commands)
        self._commands, self.table = commands, SymbolTable(data, members, [commands])
        loaded = loaded_segments(commands)
        super().__init__(
            Format.MACHO,
            commands.architecture,
            True,
            data,
            linked_sections(commands, self.table, members),
            commands.pointer_size,
            commands.order,
            next((s.address for s in loaded if s.name == "__TEXT"), 0),
            commands.file_type == EXECUTABLE and not commands.flags & POSITION_INDEPENDENT,
            [segment.name for segment in loaded],
        )
        if commands.is_encrypted:
            self.notes.append(
                "Its code and constants are encrypted, so only sections and symbols are reliable. "
                "Measure the file as it was built."
            )

    @cached_property
    def stabs(self) -> tuple[Names, Ints, Ints]:
        """The name, n_type and n_value of each entry of the debug map, in the table's order."""
        table = self.table
        rows = np.flatnonzero(table.type & STAB)
        return table.spelled.take(rows), table.type[rows], table.value[rows]

    @cached_property
    def _stab_subjects(self) -> Ints:
        return stabs.described(self.table, self.sections)

    @cached_property
    def symbols(self) -> Symbols:
        table = self.table
        position, flags = table.positions(self.sections), table.flags(self.sections)
        scope = stabs.source_files(table, position, self._stab_subjects)
        listed = Symbols.of(table.name, position, filled(len(table), 0), flags, scope=scope)
        # dyld needs only its own tables, so a full strip can take exports and imports out of this.
        parts = [listed]
        if not listed.has(SymbolFlag.EXPORTED).any() and len(
            self.sections.made_up("[export trie]")
        ):
            parts.append(self._trie_symbols())
        if self.stripped and self._fixups:
            parts.append(self._bound_symbols(self._fixups.imports, Symbols.concat(parts)))
        return Symbols.concat(parts)

    def _bound_symbols(self, imports: Names, known: Symbols) -> Symbols:
        names = without_prefix(imports, imports.startswith(b"_")).unique()[1]
        return imported_symbols(names.take(~among(names.hashes(), known.name.hashes())).packed())

    def _trie_symbols(self) -> Symbols:
        names, offsets = dyld.read_export_trie(self.data, self._commands)
        position = np.where(offsets, self.sections.at_address(self.base_address + offsets), NOWHERE)
        names = without_prefix(names, names.startswith(b"_"))
        return exported_symbols(self.sections, names, position)

    @cached_property
    def recovered(self) -> list[Recovered]:
        return [
            Recovered(objc.SOURCE, objc.objc_symbols(self)),
            Recovered(go.SOURCE, self._go.functions),
            Recovered("", self._stubs),
        ]

    @cached_property
    def _go(self) -> go.GoTable:
        return go.go_table(self)

    @cached_property
    def _stubs(self) -> Symbols:
        """The indirect symbol table says which function each one calls."""
        sections, rows = self.sections, self._of_type(Type.SYMBOL_STUBS)
        headers = [self._commands.sections[row] for row in rows]
        size = ints([max(header.stub_size, 4) for header in headers])
        counts = sections.file_size[rows] // size
        index = spread(ints([header.first_indirect for header in headers]), counts)
        tables = sections.made_up(linkedit.INDIRECT_SYMBOLS)
        symbol = self.numbers_at(sections.start[tables].sum() + 4 * index, f"{self.byte_order}u4")
        known = (4 * index < sections.file_size[tables].sum()) & (symbol < len(self.table))
        size = np.repeat(size, counts)
        position = np.repeat(sections.start[rows], counts) + spread(0 * counts, counts) * size
        return stub_symbols(
            self.table.name.take(symbol[known]), b"@stub", position[known], size[known]
        )

    @cached_property
    def needed(self) -> tuple[str, ...]:
        return tuple(self._commands.libraries)

    @cached_property
    def handlers(self) -> References:
        tables = [claim for claim in self.claims if claim.label == EXCEPTION_TABLES]
        return References.concat([caught_types(self, claim) for claim in tables])

    @cached_property
    def stripped(self) -> bool:
        table = self.table
        if ((table.section >= 0) & (table.type & EXTERNAL == 0)).any():
            return False
        # A small library may have had no local symbols to strip.
        starts = self.functions.position
        return not (len(starts) and among(starts, table.positions(self.sections)).all())

    @cached_property
    def _fixups(self) -> Fixups | None:
        if Command.DYLD_CHAINED_FIXUPS in self._commands.others:
            return read_chains(self.data, self._commands, self.base_address)
        if any(self._commands.fields(Command.DYLD_INFO, 8)):
            found = dyld.read_opcodes(self.data, self._commands)
            stored = self._words_at(self.sections.at_address(found.source))
            return found._replace(target=np.where(found.imported < 0, stored, NOWHERE))
        if len(self.sections.made_up("[relocations]")):
            return None
        return Fixups(ints(), ints(), ints(), Names.of())

    def _words_at(self, positions: Ints) -> Ints:
        words = self.numbers_at(positions, f"{self.byte_order}u{self.pointer_size}")
        return np.where(words, words, NOWHERE)

    @cached_property
    def pointers(self) -> References:
        found = self._fixups
        if found is None:
            self.notes.append(
                "Its fixups are of an old or rare kind, so pointers in data are not followed."
            )
            return References()
        # A bind may be to a weak definition of this same image.
        external = np.flatnonzero(self.symbols.has(SymbolFlag.GLOBAL))
        imports = without_prefix(found.imports, found.imports.startswith(b"_"))
        rows = pick(external, rows_of(self.symbols.name.take(external).hashes(), imports.hashes()))
        symbol = pick(rows, found.imported)
        source = self.sections.at_address(found.source)
        target = np.where(
            symbol < 0, self.sections.at_address(found.target), pick(self.symbols.position, symbol)
        )
        return References(source, target, symbol).take(source >= 0)

    @cached_property
    def claims(self) -> list[Claim]:
        sections, table = self.sections, self.table
        claims = []
        for section in sections.named("__unwind_info").tolist():
            claims += unwind_info_claims(self, section)
        if len(frames := sections.named("__eh_frame")):
            read = read_frames(self, frames)
            claims = [read.records, *claims, read.exception_tables]
        cause = np.maximum(self.symbols.position[: len(table)], self._stab_subjects)
        literals = self._of_type(*LITERAL_SIZES)
        return [
            *claims,
            *table.claims(sections, cause),
            shared_stubs(self, self._stubs),
            *self._go.claims,
            whole_sections(Kind.CONSTANT, "[constants]", sections, literals),
        ]

    def _of_type(self, *types: int) -> Ints:
        headers = self._commands.sections
        return ints([row for row, header in enumerate(headers) if type_of(header) in types])

    @cached_property
    def functions(self) -> Ranges:
        """Each reaches the next, since only starts are recorded."""
        sections = self.sections
        rows = sections.made_up(linkedit.FUNCTION_STARTS).tolist()
        steps = joined([unsigned_run(self.contents(row)) for row in rows])
        # The low bit marks Thumb code.
        mask = ~1 if self.architecture.family == Architecture.ARM else ~0
        start = distinct(
            sections.at_address(self.base_address + np.cumsum(steps[steps > 0]) & mask)
        )
        start = start[sections.in_class(start, Class.CODE)]
        return Ranges(start, sections.up_to_next(start))

    def _listed_in(self, kind: Type) -> Ints:
        """The functions that the tables of pointers of this type name."""
        rows = self._of_type(kind)
        if not len(rows):
            return ints()
        if self.fixed_address:
            slots = self.sections.entries(rows, self.pointer_size)
            found = self.sections.at_address(self._words_at(slots))
        else:
            found = self.pointers.target[among(self.sections.index_of(self.pointers.source), rows)]
        return found[found >= 0]

    @cached_property
    def initializers(self) -> Ints:
        found = [self._listed_in(Type.INITIALIZERS)]
        for row in self._of_type(Type.INITIALIZER_OFFSETS).tolist():
            content = self.contents(row)
            offsets = ints(content[: len(content) & ~3].view(f"{self.byte_order}u4"))
            found.append(self.sections.at_address(self.base_address + offsets))
        positions = joined(found)
        return positions[positions >= 0]

    @cached_property
    def entry_points(self) -> Ints:
        body = self._commands.others.get(Command.MAIN, b"")[:8]
        offsets = struct.unpack(f"{self.byte_order}q", body) if len(body) == 8 else ()
        main = self.sections.at_address(ints(offsets) + self.base_address)
        return joined([main[main >= 0], self.initializers, self._listed_in(Type.TERMINATORS)])

    @cached_property
    def debug_link(self) -> DebugLink:
        return DebugLink(self._commands.others.get(Command.UUID, b"")[:16])

    @cached_property
    def compiler(self) -> str:
        *_, count, tool, version = self._commands.fields(Command.BUILD_VERSION, 6)
        if not count or tool not in _TOOLS:
            return ""
        return f"{_TOOLS[tool]} {version >> 16}.{version >> 8 & 0xFF}"
