"""ELF relocations of every form, and the references that they stand for."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from binheft.formats.elf import packed
from binheft.formats.elf.headers import Flavour, Machine, SectionHeaders, Type
from binheft.formats.elf.relocation_types import (
    ARM_31_BITS,
    ARM_HALF_MOVES,
    THUMB_HALF_MOVES,
    types_of,
)
from binheft.formats.elf.symbols import SymbolTable, entry_layout
from binheft.formats.machines.machine import scattered, signed
from binheft.formats.machines.x86_encoding import immediate_length
from binheft.formats.scanning import without_thumb_bit
from binheft.model.arrays import (
    NOWHERE,
    Bools,
    Bytes,
    Ints,
    Records,
    among,
    distinct,
    filled,
    gather,
    ints,
    pick,
    spread,
)
from binheft.model.columns import Columns
from binheft.model.errors import MalformedError
from binheft.model.frozen import frozen
from binheft.model.image import Claim, Image, Kind, References
from binheft.model.platforms import Architecture
from binheft.model.sections import Class, Sections

if TYPE_CHECKING:
    from binheft.formats.elf.tables import ElfImage

DYNAMIC_FORMS = (
    Type.RELA, Type.REL, Type.RELR, Type.ANDROID_REL, Type.ANDROID_RELA, Type.ANDROID_RELR,
)  # fmt: skip


@frozen
class Relocations(Columns):
    table: Ints
    """The section that holds the entry."""
    entry: Ints
    """The entry's offset in that section; NOWHERE in a packed one."""
    entry_size: Ints
    offset: Ints
    symbol: Ints
    """The index in the symbol table that the section links to."""
    type: Ints
    addend: Ints
    addend_in_place: Ints

    def claim(self, sections: Sections, patched: Ints) -> Claim:
        """Each entry is charged to what it patches."""
        plain = slice(None) if (self.entry >= 0).all() else self.entry >= 0
        entry = sections.start[self.table[plain]] + self.entry[plain]
        return Claim(
            Kind.RELOCATION, "[relocations]", entry, self.entry_size[plain], patched[plain]
        )


def read_relocations(
    data: Bytes, flavour: Flavour, headers: SectionHeaders, tables: Ints
) -> Relocations:
    kinds = headers.type[tables]
    parts = [
        _plain(data, flavour, headers, tables[kinds == kind], kind == Type.RELA)
        for kind in (Type.RELA, Type.REL)
        if kind in kinds
    ]
    for table in tables[(kinds != Type.RELA) & (kinds != Type.REL)].tolist():
        content = data[headers.offset[table] :][: headers.size[table]]
        found = _unpack(content, flavour, int(headers.type[table]), len(data))
        zeros = filled(len(found.offset), 0)
        in_place = zeros + (not found.has_addends)
        parts.append(Relocations(zeros + table, zeros + NOWHERE, zeros, *found[:4], in_place))
    return Relocations.concat(parts)


def _plain(
    data: Bytes, flavour: Flavour, headers: SectionHeaders, tables: Ints, addends: bool
) -> Relocations:
    layout = _entry_layout(flavour, addends)
    offsets, counts = headers.entries(tables, layout.itemsize)
    stored = gather(data, offsets, layout)

    def each(value: int) -> Ints:
        return np.broadcast_to(np.int64(value), len(stored))

    return Relocations(
        np.repeat(tables, counts),
        spread(np.zeros_like(counts), counts, layout.itemsize),
        each(layout.itemsize),
        ints(stored["offset"]),
        *_symbol_and_type(flavour, ints(stored["info"])),
        ints(stored["addend"]) if addends else each(0),
        each(not addends),
    )


def _entry_layout(flavour: Flavour, addends: bool) -> np.dtype[np.void]:
    return flavour.record(offset="word", info="word", **({"addend": "sword"} if addends else {}))


def _symbol_and_type(flavour: Flavour, info: Ints) -> tuple[Ints, Ints]:
    if flavour.word_size == 4:
        return info >> 8, info & 0xFF
    if flavour.machine == Machine.MIPS and flavour.order == "<":
        # MIPS64 stores a 32-bit symbol and then four single bytes, whatever the byte order.
        return info & 0xFFFFFFFF, info >> 56 & 0xFF
    return info >> 32, info & 0xFFFFFFFF


def leading_addends(
    image: Image, table: Bytes, has_addends: bool, symbols: Bytes, count: int
) -> dict[int, int]:
    """What the first relocations of an object's debug section add, by the offset that they patch.

    MIPS and RISC-V name a label rather than the section, so the symbol's value counts too.
    """
    machine = Machine.MIPS if image.architecture == Architecture.MIPS else 0
    flavour = Flavour(image.pointer_size, image.byte_order, machine)
    stored = _whole_entries(table, _entry_layout(flavour, has_addends))[:count]
    values = _whole_entries(symbols, entry_layout(flavour))["value"]
    symbol = _symbol_and_type(flavour, ints(stored["info"]))[0]
    if ((symbol < 0) | (symbol >= len(values))).any():
        raise MalformedError("damaged: a relocation of its debug information has no symbol")
    added = ints(values[symbol]) + (stored["addend"] if has_addends else 0)
    return dict(zip(stored["offset"].tolist(), added.tolist(), strict=True))


def _whole_entries(table: Bytes, layout: np.dtype[np.void]) -> Records:
    return table[: len(table) - len(table) % layout.itemsize].view(layout)


def _unpack(content: Bytes, flavour: Flavour, kind: int, file_size: int) -> packed.Unpacked:
    if kind == Type.CREL:
        return packed.unpack_crel(content, flavour.word_size)
    if kind in (Type.ANDROID_REL, Type.ANDROID_RELA):
        most = file_size // flavour.word_size
        return packed.unpack_android(content, flavour.word_size, kind == Type.ANDROID_RELA, most)
    addresses = packed.unpack_relr(content, flavour.word)
    zeros = filled(len(addresses), 0)
    return packed.Unpacked(addresses, zeros, zeros + 1, zeros, False)


def dynamic_references(
    image: ElfImage, relocations: Relocations, source: Ints, table: SymbolTable
) -> References:
    """A relocation with no symbol is relative: its addend is the address that it points at."""
    flavour, address = image.flavour, relocations.addend.copy()
    in_place = np.flatnonzero(relocations.addend_in_place)
    address[in_place] = image.numbers_at(source[in_place], flavour.word)
    target = without_thumb_bit(image, image.sections.at_address(address))
    target[among(relocations.type, types_of(flavour.machine).thread_local)] = NOWHERE
    named = np.flatnonzero(relocations.symbol)
    symbol = filled(len(source), NOWHERE)
    symbol[named] = table.row(
        image.headers.link[relocations.table[named]], relocations.symbol[named]
    )
    target[named] = _inside_symbol(table, symbol[named], relocations.addend[named])
    found, real = References(source, target, symbol), (source >= 0) & (relocations.type != 0)
    return found if real.all() else found.take(real)


def static_references(
    image: ElfImage, relocations: Relocations, source: Ints, table: SymbolTable
) -> References:
    sections, flavour = image.sections, image.flavour
    symbol = table.row(image.headers.link[relocations.table], relocations.symbol)
    kind, addend = relocations.type, relocations.addend.copy()
    if not image.linked:
        rows = np.flatnonzero(relocations.addend_in_place)
        addend[rows] = _addends_in_place(image, flavour, kind[rows], source[rows])
    patched = image.headers.row(image.headers.member, image.headers.info)
    in_code = sections.of_class(Class.CODE)[patched][relocations.table] & (source >= 0)
    by_section = pick(ints(table.is_section), symbol) == 1
    anchor = pick(table.anchor, symbol)
    relative = among(kind, types_of(flavour.machine).pc_relative)

    # x86 counts from the end of the instruction: past these four bytes and any immediate.
    addend += 4 * (relative & in_code)
    if flavour.machine == Machine.X86_64:
        rows = np.flatnonzero(relative & in_code & by_section)
        addend[rows] += _immediates_after(image, source[rows])

    target = _inside_symbol(table, symbol, addend)
    rows = np.flatnonzero(by_section & (anchor >= 0))
    section = sections.index_of(anchor[rows])
    target[rows] = anchor[rows] + addend[rows]
    cases = relative[rows] & ~in_code[rows]
    target[rows[cases]] -= _offset_in_table(image, source[rows[cases]], target[in_code])
    last = np.maximum(sections.start, sections.end - 1)
    clipped = np.clip(target[rows], sections.start[section], last[section])
    target[rows] = np.where(section >= 0, clipped, NOWHERE)

    real: Bools = (source >= 0) & (symbol >= 0)
    return References(source, target, symbol).take(real)


def _addends_in_place(image: Image, flavour: Flavour, kind: Ints, source: Ints) -> Ints:
    word = image.numbers_at(source, f"{flavour.order}i4")
    addend = word * among(kind, types_of(flavour.machine).word_addend)
    if flavour.machine != Machine.ARM:
        return addend
    return np.select(
        [kind == ARM_31_BITS, among(kind, ARM_HALF_MOVES), among(kind, THUMB_HALF_MOVES)],
        [
            signed(word, 31),
            signed(scattered(word, (16, 4), (0, 12)), 16),
            signed(scattered(word, (0, 4), (10, 1), (28, 3), (16, 8)), 16),
        ],
        addend,
    )


def _inside_symbol(table: SymbolTable, symbol: Ints, addend: Ints) -> Ints:
    """An addend that leaves its symbol, as `table - 1` does, still means that symbol."""
    anchor = pick(table.anchor, symbol)
    last = np.maximum(pick(table.symbols.size, symbol) - 1, 0)
    return np.where(anchor >= 0, anchor + np.clip(addend, 0, last), NOWHERE)


def _immediates_after(image: Image, displacements: Ints) -> Ints:
    modrm = image.sections.offset_of(displacements) - 1
    rip_relative = (modrm > 8) & (image.data[modrm] & 0xC7 == 5)
    lengths = filled(len(modrm), 0)
    lengths[rip_relative] = np.maximum(immediate_length(image.data, modrm[rip_relative]), 0)
    return lengths


def _offset_in_table(image: Image, entries: Ints, code_targets: Ints) -> Ints:
    """The entries of a jump or lookup table count from its start, where the code points."""
    starts = distinct(code_targets[code_targets >= 0])
    start = pick(starts, ints(np.searchsorted(starts, entries, "right")) - 1)
    section = image.sections.index_of(entries)
    is_table = (start >= 0) & (image.sections.index_of(start) == section)
    is_table &= image.sections.classes[section] == Class.RODATA
    return np.where(is_table, entries - start, 0)
