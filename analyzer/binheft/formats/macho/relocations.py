"""The relocations of Mach-O objects. Their addends are in the bytes that they patch."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from binheft.formats.macho.commands import ARM64, ARM64_32, X86, X86_64, Commands
from binheft.formats.macho.linkedit import RELOCATION_SIZE
from binheft.formats.macho.symbols import SymbolTable
from binheft.formats.tables import inside, nearest, owners
from binheft.model.arrays import NOWHERE, Ints, among, gather, ints, offsets_of, pick, spread
from binheft.model.image import References
from binheft.model.sections import Sections

_MEMBER_SPAN = 1 << 33
_PLAIN, _PAIR = 0, 1
_ARM64_SUBTRACTOR, _ARM64_ADDEND = 1, 10
_X86_64_SUBTRACTOR = 5
# X86_64_RELOC_SIGNED_1, _2 and _4: the bytes between the operand and the next instruction.
_X86_64_TRAILING = np.array([0, 0, 0, 0, 0, 0, 1, 2, 4, 0, 0, 0, 0, 0, 0, 0])


def read_relocations(
    files: Sequence[Commands], symbols: SymbolTable, sections: Sections
) -> tuple[References, Ints, Ints]:
    """The references; and for every entry, its file offset and the position that it patches."""
    data, cpu, order = symbols.data, files[0].cpu, files[0].order
    tables = [(f.start + s.relocation_table, s.relocations) for f in files for s in f.sections]
    table, count = ints(tables).reshape(-1, 2).T
    count = np.where(sections.vm_size[: len(count)] > 0, count, 0)
    entry, section = spread(table, count, RELOCATION_SIZE), owners(count)
    member = sections.member[section]
    first, second = (ints(gather(data, entry + at, f"{order}u4")) for at in (0, 4))
    # The fields are declared as C bit-fields, which each byte order lays out from its own end.
    shifts = (0, 24, 25, 27, 28) if order == "<" else (8, 7, 5, 4, 0)
    index, relative, length, external, kind = (
        second >> shift & mask for shift, mask in zip(shifts, (0xFFFFFF, 1, 3, 1, 15), strict=True)
    )
    modern = cpu in (X86_64, ARM64, ARM64_32)
    # A scattered entry of the older architectures has its target's address in place of an index.
    scattered = (first >> 31 == 1) & (not modern)
    offset = np.where(scattered, first & 0xFFFFFF, first)
    kind = np.where(scattered, first >> 24 & 15, kind)
    source = inside(sections, section, offset)

    held = (length >= 2) & (offset + 4 <= sections.file_size[section])
    if cpu not in (X86, X86_64):
        held &= kind == _PLAIN
    # The low half of a 64-bit addend spans any section.
    place = sections.file_offset[section] + offset + 4 * ((length == 3) & (order == ">"))
    addend = np.zeros(len(entry), np.int64)
    addend[held] = gather(data, place[held], f"{order}i4")
    if cpu == X86_64:
        addend += _X86_64_TRAILING[kind]
        partial = kind == _X86_64_SUBTRACTOR
    elif modern:
        before = np.flatnonzero(kind[:-1] == _ARM64_ADDEND)
        addend[before + 1] = (index[before] ^ 1 << 23) - (1 << 23)
        partial = among(kind, (_ARM64_SUBTRACTOR, _ARM64_ADDEND))
    else:
        partial = kind == _PAIR
        addend[(external == 1) & (relative == 1)] = 0

    address, counts = symbols.section_address, ints([len(file.sections) for file in files])
    named = (external == 1) & ~scattered & (index < symbols.counts[member])
    symbol = np.where(named, offsets_of(symbols.counts)[member] + index, NOWHERE)
    local = (external == 0) & (index > 0) & (index <= counts[member])
    referent = np.where(
        local, offsets_of(counts)[member] + index - 1, pick(symbols.section, symbol)
    )
    meant = addend + np.where(relative & held, address[section] + offset + 4, 0)
    within = np.where(
        named, pick(symbols.offset, symbol) + np.maximum(addend, 0), meant - pick(address, referent)
    )
    if scattered.any():
        placed = addressed(sections, symbols)
        meant = second[scattered] + member[scattered] * _MEMBER_SPAN
        referent[scattered] = placed.index_of(placed.at_address(meant))
        within[scattered] = second[scattered] - pick(address, referent[scattered])
    keep = ~partial & (source >= 0) & (named | (referent >= 0))
    target = nearest(sections, referent[keep], within[keep])
    return References(source[keep], target, symbol[keep]), entry, source


def addressed(sections: Sections, symbols: SymbolTable) -> Sections:
    """The sections at the addresses that the assembler gave them, with members far apart."""
    address, count = sections.address.copy(), len(symbols.section_address)
    address[:count] = symbols.section_address + sections.member[:count] * _MEMBER_SPAN
    return replace(sections, address=address)
