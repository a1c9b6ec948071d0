"""An ELF file, or an archive's ELF objects, as an Image."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from binheft.files import release
from binheft.formats import go, layout
from binheft.formats.eh_frame import Frames, caught_types, read_frames
from binheft.formats.elf import headers as elf
from binheft.formats.elf import minidebug, relocations
from binheft.formats.elf.descriptors import Descriptors, read_descriptors
from binheft.formats.elf.firmware import (
    is_microcontroller,
    read_firmware,
    reservations,
    vector_tables,
)
from binheft.formats.elf.headers import FileHeaders, Flavour, Machine, SectionHeaders, Tag, Type
from binheft.formats.elf.islands import find_islands
from binheft.formats.elf.loading import Loading, SegmentType
from binheft.formats.elf.marks import read_marks
from binheft.formats.elf.patchelf import with_leftovers
from binheft.formats.elf.plt import plt_symbols
from binheft.formats.elf.relocation_types import types_of
from binheft.formats.elf.sections import describe
from binheft.formats.elf.switches import optimization_level
from binheft.formats.elf.symbols import SymbolTable, read_entries, read_symbols
from binheft.formats.elf.unwind import ArmIndex, frame_index
from binheft.formats.layout import Members
from binheft.formats.scanning import stored_pointers, without_thumb_bit
from binheft.formats.stubs import shared_stubs
from binheft.model.arrays import (
    NOWHERE,
    Bytes,
    Ints,
    among,
    distinct,
    filled,
    gather,
    ints,
    narrowed,
)
from binheft.model.errors import MalformedError
from binheft.model.frozen import frozen
from binheft.model.image import (
    Claim,
    DebugLink,
    Groups,
    Image,
    Islands,
    Kind,
    Mode,
    Modes,
    Ranges,
    Recovered,
    References,
)
from binheft.model.names import Names, to_text
from binheft.model.platforms import Architecture, Format
from binheft.model.sections import Class, SectionFlag, Sections
from binheft.model.symbols import SymbolFlag, Symbols

_ARCHITECTURES: dict[int, str] = {member: member.name.lower() for member in Machine}
_GRP_COMDAT = 1
_MOST_RECORDS = 256


def read_elf(data: Bytes, members: Members) -> ElfImage:
    """The members must share a word size, byte order and machine."""
    flavour = elf.flavour_of(data, members)
    files = elf.read_file_headers(data, members, flavour)
    if files.type[0] == elf.ET_CORE:
        raise MalformedError("is a core dump, not a library or program")
    linked = bool(files.type[0] != elf.ET_REL and members.offset[0] == 0)
    loading = Loading(data, flavour, files) if linked else None
    notes = []
    if loading and not files.section_count[0]:
        headers = loading.stand_in_sections()
        notes.append(
            "The file has no section headers: rows are its segments and the loader's tables, "
            "classed by segment permissions, and only dynamic symbols have names."
        )
    else:
        headers = elf.read_section_headers(data, members, flavour, files)
    parts = [describe(headers, linked), _header_rows(files, members, linked)]
    if loading:
        sections = layout.cover(
            Sections.concat(parts), data, layout.whole(0, len(data)), loading.segments
        )
        sections = with_leftovers(sections, data, first_gap=sum(map(len, parts)))
        segments = [*loading.segment_names, "TLS"]
        per_thread = (sections.address == NOWHERE) & (sections.vm_size > 0)
        sections.segment[per_thread] = len(segments) - 1
    else:
        sections = layout.cover(Sections.concat(parts), data, members)
        sections = Sections.concat([sections, _common_rows(data, flavour, headers)])
        segments = []
    return ElfImage(
        Format.ELF,
        _architecture(flavour),
        linked,
        data,
        sections,
        pointer_size=flavour.word_size,
        byte_order=flavour.order,
        base_address=next((s.address - s.file_offset for s in loading.segments), 0)
        if loading
        else 0,
        fixed_address=bool(files.type[0] == elf.ET_EXEC),
        segments=segments,
        members=Names.of() if linked else members.name,
        notes=notes,
        has_section_headers=bool(files.section_count[0]),
        load_address=next((s.address for s in loading.segments), None) if loading else None,
        load_alignment=loading.alignment if loading else None,
        firmware=read_firmware(loading, headers) if loading else None,
        flavour=flavour,
        headers=headers,
        loading=loading,
    )


def _architecture(flavour: Flavour) -> Architecture:
    if flavour.machine in _ARCHITECTURES:
        return Architecture(_ARCHITECTURES[flavour.machine])
    from elftools.elf.enums import ENUM_E_MACHINE

    names = {number: name for name, number in ENUM_E_MACHINE.items() if isinstance(number, int)}
    name = names.get(flavour.machine, f"machine {flavour.machine}")
    return Architecture(name.removeprefix("EM_").lower())


def _header_rows(files: FileHeaders, members: Members, linked: bool) -> Sections:
    member = filled(1, NOWHERE) if linked else np.arange(len(members))
    tables = {
        "[ELF headers]": (0 * member, files.size + 0 * member),
        "[program headers]": (
            files.segments_offset,
            files.segment_count * files.segment_entry_size,
        ),
        "[section headers]": (
            files.sections_offset,
            files.section_count * files.section_entry_size,
        ),
    }
    rows = []
    for name, (offset, size) in tables.items():
        kept = size > 0
        start = (members.offset + offset)[kept]
        rows.append(layout.unloaded(name, start, size[kept], member[kept], Class.OTHER))
    return Sections.concat(rows)


def _common_rows(data: Bytes, flavour: Flavour, headers: SectionHeaders) -> Sections:
    """A common symbol has no section until it is linked into .bss, so each gets a row."""
    entries = read_entries(data, flavour, headers)
    size = np.clip(entries.size[entries.common], 0, layout.MAX_SECTION_SIZE)
    member = entries.each(headers.member)[entries.common]
    rows = layout.unloaded("[common]", 0 * size, 0 * size, member, Class.BSS)
    alignment = np.clip(entries.value[entries.common], 1, 2**32)
    return replace(rows, vm_size=size, alignment=alignment, flags=rows.flags + SectionFlag.WRITABLE)


@frozen
class _Dynamic:
    """What the loader's relocations do."""

    pointers: References
    relative: Ranges
    copies: Ints


@dataclass(eq=False, kw_only=True)
class ElfImage(Image):
    flavour: Flavour
    headers: SectionHeaders
    loading: Loading | None
    _relocation_claims: list[Claim] = field(default_factory=list)

    def forget(self) -> None:
        super().forget()
        self._relocation_claims.clear()

    @cached_property
    def _stored_table(self) -> SymbolTable:
        tls_address = self.loading.tls_address if self.loading else 0
        table = read_symbols(self, self.flavour, self.headers, tls_address)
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
        symbols = self._table.symbols
        if not self.loading or not (self.fixed_address or self.loading.of_type(SegmentType.INTERP)):
            return symbols
        copied = among(symbols.position, self._dynamic.copies) & symbols.has(SymbolFlag.GLOBAL)
        imported = symbols.flags & ~int(SymbolFlag.EXPORTED) | int(SymbolFlag.IMPORTED)
        return replace(symbols, flags=np.where(copied, imported, symbols.flags))

    @cached_property
    def recovered(self) -> list[Recovered]:
        if not self.linked:
            return []
        found = [
            Recovered("MiniDebugInfo", self._mini_symbols()),
            Recovered(go.SOURCE, self._go.functions),
            Recovered("", self._stubs),
            Recovered(
                "", reservations(self, self._table.anchor) if self.firmware else Symbols.none()
            ),
        ]
        return [each for each in found if len(each.symbols)]

    def _mini_symbols(self) -> Symbols:
        for row in self.sections.named(minidebug.SECTION)[:1] if self.stripped else ():
            with self.reading_part(f"MiniDebugInfo ({minidebug.SECTION})"):
                content = minidebug.unpacked(self.contents(row))
                inner = read_elf(content, layout.whole(0, len(content)))
                symbols = inner.symbols
                position = self.sections.at_address(inner.sections.address_of(symbols.position))
                symbols = replace(
                    symbols, position=position, flags=symbols.flags & ~int(SymbolFlag.EXPORTED)
                )
                return symbols.take((position >= 0) & ~among(position, self.symbols.position))
        return Symbols.none()

    @cached_property
    def _go(self) -> go.GoTable:
        return go.go_table(self)

    @cached_property
    def _stubs(self) -> Symbols:
        if not self.linked:
            return Symbols.none()
        stubs = plt_symbols(self)
        # mold names them itself.
        return stubs.take(~among(stubs.position, self.symbols.position))

    @cached_property
    def islands(self) -> Islands:
        if not self.linked:
            return Islands()
        in_ram = self.sections.has(SectionFlag.WRITABLE)
        if self.firmware:
            in_ram &= self.sections.name.equals(
                *(p.section.encode() for p in self.firmware.placements if p.in_ram)
            )
        return find_islands(self, read_marks(self, self.flavour, self.headers), in_ram)

    @cached_property
    def modes(self) -> Modes:
        default = Mode.THUMB if is_microcontroller(self.data, self.headers) else Mode.UNKNOWN
        return read_marks(self, self.flavour, self.headers).modes(self.sections, default)

    @cached_property
    def global_pointer(self) -> int | None:
        if self.flavour.machine == Machine.RISCV or not self.loading:
            return self._table.global_pointer
        sections = self.sections
        tables = np.append(sections.named(".got.plt"), sections.named(".got"))
        return self.loading.tags.get(Tag.PLTGOT) or next(
            iter(sections.address[tables].tolist()), None
        )

    @cached_property
    def needed(self) -> tuple[str, ...]:
        if not self.loading:
            return ()
        table = self.sections.at_address(ints([self.loading.tags.get(Tag.STRTAB, NOWHERE)]))
        starts = ints([value for tag, value in self.loading.dynamic if tag == Tag.NEEDED])
        return tuple(self.texts_at(table + starts * (table >= 0)).texts())

    @cached_property
    def stripped(self) -> bool:
        return self.linked and not len(self.headers.of_type(Type.SYMTAB))

    @cached_property
    def references(self) -> References:
        headers = self.headers
        tables = headers.of_type(*elf.STATIC_RELOCATIONS)
        patched = headers.row(headers.member, headers.info)
        tables = tables[~headers.has(elf.SHF_ALLOC)[tables] & (patched[tables] >= 0)]
        tables = tables[headers.has(elf.SHF_ALLOC)[patched[tables]]]
        if not len(tables):
            return References()
        found = relocations.read_relocations(self.data, self.flavour, headers, tables)
        section = patched[found.table]
        within = found.offset - headers.address[section]
        inside = (within >= 0) & (within < self.sections.extent[section])
        source = np.where(inside, self.sections.start[section] + within, NOWHERE)
        symbol = self._note_entries(found, source)
        if self.linked and self.flavour.machine in (Machine.ARM, Machine.RISCV):
            # The linker wrote over the addends, or relaxed them: a scan of the code knows better.
            return References()
        return self._to_code(
            relocations.static_references(self, self.flavour, found, source, symbol, self._table)
        )

    @cached_property
    def _dynamic(self) -> _Dynamic:
        tables = self.headers.of_type(*relocations.DYNAMIC_FORMS)
        tables = tables[self.headers.has(elf.SHF_ALLOC)[tables]]
        if not self.linked or not len(tables):
            return _Dynamic(References(), Ranges(), ints())
        found = relocations.read_relocations(self.data, self.flavour, self.headers, tables)
        release(self.data)
        source = self.sections.at_address(found.offset)
        symbol = self._note_entries(found, source)
        pointers = relocations.dynamic_references(
            self, self.flavour, found, source, symbol, self._table
        )
        types = types_of(self.flavour.machine)
        unpacked = among(found.type, types.relative) & (found.entry >= 0) & (source >= 0)
        return _Dynamic(
            self._to_code(pointers),
            Ranges(narrowed(source[unpacked]), found.entry_size[unpacked].astype(np.int8)),
            source[among(found.type, types.copy) & (source >= 0)],
        )

    @cached_property
    def pointers(self) -> References:
        return self._dynamic.pointers

    @cached_property
    def relative_relocations(self) -> Ranges:
        found = self._dynamic.relative
        return Ranges(ints(found.position), ints(found.size))

    def _note_entries(self, found: relocations.Relocations, source: Ints) -> Ints:
        """Charge each entry to what it patches, and return the row of the symbol that it names."""
        plain = found.entry >= 0
        entry = self.sections.start[found.table[plain]] + found.entry[plain]
        claim = Claim(
            Kind.RELOCATION, "[relocations]", entry, found.entry_size[plain], source[plain]
        )
        self._relocation_claims.append(claim)
        return self._table.row(self.headers.link[found.table], found.symbol)

    @cached_property
    def _frames(self) -> Frames:
        return read_frames(self, self.sections.named(".eh_frame"))

    @cached_property
    def claims(self) -> list[Claim]:
        _ = self.references, self.pointers
        return [
            *self._table.claims,
            *self._relocation_claims,
            self._frames.records,
            self._frames.exception_tables,
            *frame_index(self),
            *self._arm_index.claims(),
            *self._go.claims,
            shared_stubs(self, self._stubs),
            *([self.descriptors.claim(self)] if self.descriptors else []),
        ]

    @cached_property
    def functions(self) -> Ranges:
        found = self._frames.functions
        if not self.stripped:
            return found
        return Ranges.concat(found, self._arm_index.functions())

    @cached_property
    def _arm_index(self) -> ArmIndex:
        return ArmIndex(self, np.flatnonzero(self.sections.name.startswith(b".ARM.exidx")))

    @cached_property
    def handlers(self) -> References:
        if not self.linked:
            return References()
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
        if not self.linked:
            return None
        return self._listed_in(np.flatnonzero(self.sections.has(SectionFlag.INITIALIZERS)))

    @cached_property
    def entry_points(self) -> Ints:
        if not self.loading:
            return ints()
        tags = self.loading.tags
        addresses = ints([self.loading.file.entry[0], tags.get(Tag.INIT, 0), tags.get(Tag.FINI, 0)])
        called = without_thumb_bit(self, self.sections.at_address(addresses[addresses != 0]))
        if self.firmware:
            called = np.append(called, vector_tables(self, self.firmware, called[:1]))
        called = self.descriptors.followed(called) if self.descriptors else called
        listed = self._listed_in(np.flatnonzero(self.sections.has(SectionFlag.RETAINED)))
        return distinct(np.concatenate([called[called >= 0], listed]))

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
    def debug_link(self) -> DebugLink:
        if not self.loading:
            return DebugLink()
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
