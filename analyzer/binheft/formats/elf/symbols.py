"""ELF symbol tables, read in bulk."""

from __future__ import annotations

from enum import IntEnum

import numpy as np

from binheft.formats.elf import headers as elf
from binheft.formats.elf.headers import Flavour, Machine, SectionHeaders, Type
from binheft.model.arrays import (
    NOWHERE,
    Bools,
    Bytes,
    Ints,
    among,
    flags_of,
    gather,
    ints,
    offsets_of,
    pick,
    spread,
)
from binheft.model.frozen import frozen
from binheft.model.image import Claim, Image, Kind
from binheft.model.names import Names
from binheft.model.sections import Sections
from binheft.model.symbols import SymbolFlag, Symbols

_SHN_ABS, _SHN_COMMON = 0xFFF1, 0xFFF2
# SHN_X86_64_LCOMMON and SHN_MIPS_SCOMMON: common symbols bound for .lbss and .sbss.
_OTHER_COMMON: dict[int, int] = {Machine.X86_64: 0xFF02, Machine.MIPS: 0xFF03}
_STB_LOCAL, _STB_GLOBAL = 0, 1
_STV_DEFAULT, _STV_PROTECTED = 0, 3

# Names that linkers give to the edges of sections. They own none of what follows.
_EDGES = (
    b"__bss_start", b"__etext", b"__TMC_END__", b"__TMC_LIST__",
    b"__data_start", b"__start_", b"__stop_", b"__init_array_", b"__fini_array_",
    b"__preinit_array_", b"_bss_end__", b"__bss_end", b"__end__", b"__global_pointer$",
    b"__GNU_EH_FRAME_HDR", b"_DYNAMIC", b"_GLOBAL_OFFSET_TABLE_", b"__EH_FRAME_", b"__ehdr_start",
    b"__data_end", b"__exidx_",
)  # fmt: skip
# These also start ordinary names, so they must match in full.
_SHORT_EDGES = (
    b"_edata", b"_end", b"_etext", b"data_start", b"end", b"_stext", b"_sdata", b"_sbss", b"_ebss",
)  # fmt: skip


class SymbolType(IntEnum):
    NONE = 0
    OBJECT = 1
    FUNCTION = 2
    SECTION = 3
    FILE = 4
    TLS = 6
    INDIRECT_FUNCTION = 10


@frozen
class Entries:
    """Every entry of every symbol table, as stored."""

    tables: Ints
    counts: Ints
    entry_size: int
    name_offset: Ints
    value: Ints
    size: Ints
    info: Bytes
    other: Bytes
    section: Ints
    """The number within its member; 0 for none, as for absolute and common symbols."""
    undefined: Bools
    common: Bools
    absolute: Bools

    @property
    def type(self) -> Bytes:
        return self.info & np.uint8(0xF)

    @property
    def is_function(self) -> Bools:
        return among(self.type, (SymbolType.FUNCTION, SymbolType.INDIRECT_FUNCTION))

    @property
    def is_local(self) -> Bools:
        return among(self.info >> 4, (_STB_LOCAL,))

    def names(self, data: Bytes, headers: SectionHeaders) -> Names:
        table = self.each(headers.link)
        return elf.strings_in(data, headers.offset, headers.size, table, self.name_offset)

    def each(self, of_table: Ints) -> Ints:
        """A column of the section headers, repeated for each entry of each table."""
        return np.repeat(of_table[self.tables], self.counts)


def entry_layout(flavour: Flavour) -> np.dtype[np.void]:
    if flavour.word_size == 8:
        return flavour.record(name="u4", info="u1", other="u1", shndx="u2", value="u8", size="u8")
    return flavour.record(name="u4", value="u4", size="u4", info="u1", other="u1", shndx="u2")


def read_entries(data: Bytes, flavour: Flavour, headers: SectionHeaders) -> Entries:
    layout = entry_layout(flavour)
    tables = headers.of_type(Type.SYMTAB, Type.DYNSYM)
    offsets, counts = headers.entries(tables, layout.itemsize)
    stored = gather(data, offsets, layout)
    number = ints(stored["shndx"])
    section = np.where(number < elf.SHN_LORESERVE, number, 0)
    firsts = dict(zip(tables.tolist(), offsets_of(counts).tolist(), strict=True))
    for extension in headers.of_type(Type.SYMTAB_SHNDX).tolist():
        if (first := firsts.get(int(headers.link[extension]))) is not None:
            large = gather(data, headers.entries(ints([extension]), 4)[0], f"{flavour.order}u4")
            rows = np.flatnonzero(number[first : first + len(large)] == elf.SHN_XINDEX)
            section[first + rows] = large[rows]
    return Entries(
        tables,
        counts,
        layout.itemsize,
        ints(stored["name"]),
        ints(stored["value"]),
        ints(stored["size"]),
        stored["info"].copy(),
        stored["other"].copy(),
        section,
        number == 0,
        (number == _SHN_COMMON) | (number == _OTHER_COMMON.get(flavour.machine, _SHN_COMMON)),
        number == _SHN_ABS,
    )


@frozen
class SymbolTable:
    symbols: Symbols
    anchor: Ints
    """The position that each entry stands for in a relocation, section symbols included."""
    is_section: Bools
    global_pointer: int | None
    """Where RISC-V's gp points."""
    claims: list[Claim]
    first: Ints
    count: Ints
    """For each section, the rows of the entries that it holds."""

    def row(self, table: Ints, index: Ints) -> Ints:
        """The row of entry `index` of the section `table`, or NOWHERE."""
        valid = (index > 0) & (index < pick(self.count, table))
        return np.where(valid, self.first[table] + index, NOWHERE)


def anchors(
    image: Image, flavour: Flavour, headers: SectionHeaders, entries: Entries, tls_address: int
) -> Ints:
    """The position of each entry, or NOWHERE."""
    sections, per_thread = image.sections, entries.type == SymbolType.TLS
    value = entries.value + per_thread * tls_address
    if flavour.machine in (Machine.ARM, Machine.MIPS):
        # The low bit of a function's address selects Thumb or microMIPS code.
        value &= ~ints(entries.is_function)
    if not image.has_section_headers:
        return np.where((entries.section > 0) & ~per_thread, sections.at_address(value), NOWHERE)
    section = headers.row(entries.each(headers.member), entries.section)
    within = value - headers.address[section]
    inside = (section >= 0) & (within >= 0) & (within <= sections.extent[section])
    anchor = np.where(inside, sections.start[section] + within, NOWHERE)
    if not image.linked:
        anchor[entries.common] = sections.start[sections.made_up("[common]")]
    return anchor


def _owns_nothing(name: Names, entries: Entries, linked: bool) -> Bools:
    kind = entries.type
    hidden: Bools = among(kind, (SymbolType.SECTION, SymbolType.FILE)) | (name.lengths == 0)
    rows = np.flatnonzero((entries.size == 0) & ~entries.is_function)
    labels = name.take(rows)
    # `$t`, `$d` and `$x` tell code from data, also in the middle of a function.
    hidden[rows] |= labels.startswith(b"$") & (entries.is_local & (kind == SymbolType.NONE))[rows]
    if linked:
        hidden[rows] |= labels.startswith(*_EDGES) | labels.equals(*_SHORT_EDGES)
        hidden[rows] |= labels.endswith(b"_end") & ~entries.is_local[rows]
    return hidden


def read_symbols(
    image: Image, flavour: Flavour, headers: SectionHeaders, tls_address: int
) -> SymbolTable:
    data, sections, linked = image.data, image.sections, image.linked
    entries = read_entries(data, flavour, headers)
    name = entries.names(data, headers)
    anchor = anchors(image, flavour, headers, entries, tls_address)
    shared = ~entries.is_local
    visible = among(entries.other & 3, (_STV_DEFAULT, _STV_PROTECTED))
    exported = shared & visible & ~entries.undefined
    if linked:
        exported &= entries.each(headers.type) == Type.DYNSYM
        # The name of a version is an absolute symbol of value 0.
        exported &= (anchor >= 0) | (entries.absolute & (entries.value != 0))
    flags = {
        SymbolFlag.FUNCTION: entries.is_function,
        SymbolFlag.GLOBAL: shared,
        SymbolFlag.WEAK: (entries.info >> 4 > _STB_GLOBAL) | entries.common,
        SymbolFlag.EXPORTED: exported,
        SymbolFlag.UNDEFINED: entries.undefined & (name.lengths > 0),
        SymbolFlag.UNSIZED: entries.size == 0,
        SymbolFlag.LABEL: name.startswith(b".L"),
    }
    symbols = Symbols.of(
        name,
        np.where(_owns_nothing(name, entries, linked), NOWHERE, anchor),
        np.clip(entries.size, 0, sections.span),
        flags_of(flags),
        None if linked else entries.each(headers.member),
        _scopes(name, entries, entries.type == SymbolType.FILE, ~shared & visible),
    )
    count = np.zeros(len(headers.type), np.int64)
    count[entries.tables] = entries.counts
    claims = _claims(headers, entries, sections, symbols)
    is_section = entries.type == SymbolType.SECTION
    pointers = entries.value[name.equals(b"__global_pointer$")].tolist()
    return SymbolTable(
        symbols, anchor, is_section, next(iter(pointers), None), claims, offsets_of(count), count
    )


def _scopes(name: Names, entries: Entries, is_file: Bools, is_static: Bools) -> Names:
    """A file entry comes before the local symbols of that file."""
    starts_scope = is_file.copy()
    starts_scope[offsets_of(entries.counts)[entries.counts > 0]] = True
    return name.take(starts_scope).packed().take(np.cumsum(starts_scope) - 1).only(is_static)


def _claims(
    headers: SectionHeaders, entries: Entries, sections: Sections, symbols: Symbols
) -> list[Claim]:
    """Each symbol pays for its entry and its name."""
    rows = np.flatnonzero(symbols.position >= 0)
    entry = spread(sections.start[entries.tables], entries.counts, entries.entry_size)[rows]
    name = sections.start[entries.each(headers.link)[rows]] + entries.name_offset[rows]
    cause = symbols.position[rows]
    return [
        Claim(Kind.SYMBOL_ENTRY, "[symbol table]", entry, 0 * entry + entries.entry_size, cause),
        Claim(Kind.SYMBOL_ENTRY, "[symbol names]", name, symbols.name.lengths[rows] + 1, cause),
    ]
