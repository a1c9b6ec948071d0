"""The file and section headers of one ELF file, or of all an archive's objects at once."""

from __future__ import annotations

from collections.abc import Sequence
from enum import IntEnum
from functools import cached_property
from typing import Literal

import numpy as np

from binheft.formats.layout import Members
from binheft.formats.tables import StringTables, owners
from binheft.model.arrays import (
    NOWHERE,
    Bools,
    Bytes,
    Ints,
    among,
    distinct,
    gather,
    has_bits,
    ints,
    offsets_of,
    spread,
)
from binheft.model.errors import MalformedError
from binheft.model.frozen import frozen
from binheft.model.names import Names
from binheft.model.platforms import Architecture

ET_REL, ET_EXEC, ET_CORE = 1, 2, 4
SHN_LORESERVE, SHN_XINDEX = 0xFF00, 0xFFFF
_PN_XNUM = 0xFFFF

SHF_WRITE, SHF_ALLOC, SHF_EXECINSTR, SHF_MERGE, SHF_STRINGS = 0x1, 0x2, 0x4, 0x10, 0x20
SHF_LINK_ORDER, SHF_TLS, SHF_COMPRESSED, SHF_GNU_RETAIN = 0x80, 0x400, 0x800, 0x200000


class Machine(IntEnum):
    X86 = 3
    MIPS = 8
    PPC64 = 21
    S390 = 22
    ARM = 40
    X86_64 = 62
    AVR = 83
    MSP430 = 105
    ARM64 = 183
    RISCV = 243


class Type(IntEnum):
    """sh_type."""

    NULL = 0
    PROGBITS = 1
    SYMTAB = 2
    STRTAB = 3
    RELA = 4
    HASH = 5
    DYNAMIC = 6
    NOTE = 7
    NOBITS = 8
    REL = 9
    DYNSYM = 11
    INIT_ARRAY = 14
    FINI_ARRAY = 15
    PREINIT_ARRAY = 16
    GROUP = 17
    SYMTAB_SHNDX = 18
    RELR = 19
    CREL = 0x40000014
    ANDROID_REL = 0x60000001
    ANDROID_RELA = 0x60000002
    ANDROID_RELR = 0x6FFFFF00
    GNU_HASH = 0x6FFFFFF6
    VERDEF = 0x6FFFFFFD
    VERNEED = 0x6FFFFFFE
    VERSYM = 0x6FFFFFFF


class Tag(IntEnum):
    """d_tag."""

    NEEDED = 1
    PLTRELSZ = 2
    PLTGOT = 3
    HASH = 4
    STRTAB = 5
    SYMTAB = 6
    RELA = 7
    RELASZ = 8
    STRSZ = 10
    INIT = 12
    FINI = 13
    REL = 17
    RELSZ = 18
    PLTREL = 20
    JMPREL = 23
    INIT_ARRAY = 25
    FINI_ARRAY = 26
    INIT_ARRAYSZ = 27
    FINI_ARRAYSZ = 28
    PREINIT_ARRAY = 32
    PREINIT_ARRAYSZ = 33
    RELRSZ = 35
    RELR = 36
    ANDROID_REL = 0x6000000F
    ANDROID_RELSZ = 0x60000010
    ANDROID_RELA = 0x60000011
    ANDROID_RELASZ = 0x60000012
    ANDROID_RELR = 0x6FFFE000
    ANDROID_RELRSZ = 0x6FFFE001
    GNU_HASH = 0x6FFFFEF5
    VERSYM = 0x6FFFFFF0
    VERDEF = 0x6FFFFFFC
    VERNEED = 0x6FFFFFFE


STATIC_RELOCATIONS = (Type.RELA, Type.REL, Type.CREL)


@frozen
class Flavour:
    """What decides the layout of every structure."""

    word_size: int
    order: Literal["<", ">"]
    machine: int

    def record(self, **fields: str) -> np.dtype[np.void]:
        """A packed structure. `word` and `sword` are as wide as an address."""
        widths = {"word": f"u{self.word_size}", "sword": f"i{self.word_size}"}
        return np.dtype([(name, self.order + widths.get(t, t)) for name, t in fields.items()])

    @property
    def architecture(self) -> Architecture:
        if self.machine in list(Machine):
            return Architecture(Machine(self.machine).name.lower())
        from elftools.elf.enums import ENUM_E_MACHINE

        names = {code: name for name, code in ENUM_E_MACHINE.items() if isinstance(code, int)}
        name = names.get(self.machine, f"machine {self.machine}")
        return Architecture(name.removeprefix("EM_").lower())

    @property
    def word(self) -> str:
        return f"{self.order}u{self.word_size}"


def flavour_of(data: Bytes, members: Members) -> Flavour:
    """The flavour of the first member; the caller keeps unlike members apart."""
    members.require("the ELF header", ints([0]), ints([20]), ints([0]))
    identity = data[members.offset[0] :][:20].tobytes()
    if identity[4] not in (1, 2) or identity[5] not in (1, 2):
        raise MalformedError("damaged: the ELF header names no known word size or byte order")
    little = identity[5] == 1
    machine = int.from_bytes(identity[18:20], "little" if little else "big")
    return Flavour(4 * identity[4], "<" if little else ">", machine)


@frozen
class FileHeaders:
    """One row a member, with the counts that overflow into section 0 resolved."""

    size: int
    type: Ints
    entry: Ints
    segments_offset: Ints
    segment_count: Ints
    segment_entry_size: Ints
    sections_offset: Ints
    section_count: Ints
    section_entry_size: Ints
    names_section: Ints


@frozen
class SectionHeaders:
    """One row a section of any member. `link` is a row of this table; `info` is as stored."""

    name: Names
    type: Ints
    flags: Ints
    address: Ints
    offset: Ints
    """Into the mapped file."""
    size: Ints
    link: Ints
    info: Ints
    alignment: Ints
    member: Ints
    counts: Ints
    """The number of sections in each member."""
    made_up: Sequence[int] = ()
    """The rows that stand in for missing headers, under a name of ours."""

    @cached_property
    def firsts(self) -> Ints:
        return offsets_of(self.counts)

    def has(self, flag: int) -> Bools:
        return has_bits(self.flags, flag)

    def of_type(self, *types: Type) -> Ints:
        return ints(np.flatnonzero(among(self.type, types)))

    def row(self, member: Ints, index: Ints) -> Ints:
        """The row of a member's section number, or NOWHERE if it has no such section."""
        valid = (index > 0) & (index < self.counts[member])
        return np.where(valid, self.firsts[member] + index, NOWHERE)

    def entries(self, tables: Ints, entry_size: int) -> tuple[Ints, Ints]:
        """The file offset of every entry of these tables, and how many each table has."""
        counts = self.size[tables] // entry_size
        return spread(self.offset[tables], counts, entry_size), counts


def read_file_headers(data: Bytes, members: Members, flavour: Flavour) -> FileHeaders:
    layout = flavour.record(
        identity="V16", type="u2", machine="u2", version="u4", entry="word", phoff="word",
        shoff="word", flags="u4", ehsize="u2", phentsize="u2", phnum="u2", shentsize="u2",
        shnum="u2", shstrndx="u2",
    )  # fmt: skip
    zeros = np.zeros(len(members), np.int64)
    members.require("the ELF header", zeros, zeros + layout.itemsize)
    header = gather(data, members.offset, layout)
    offset, entry_size = ints(header["shoff"]), ints(header["shentsize"])
    present = offset != 0
    section = _section_layout(flavour)
    if (entry_size[present] < section.itemsize).any():
        raise MalformedError("damaged: the ELF header gives section headers too small a size")
    members.require("the section table", offset, entry_size * present)
    first = np.zeros(len(members), section)
    first[present] = gather(data, (members.offset + offset)[present], section)
    count = np.where(header["shnum"] == 0, ints(first["size"]), header["shnum"]) * present
    members.require("the section table", offset, np.clip(count, -1, 2**40) * entry_size)
    return FileHeaders(
        layout.itemsize,
        ints(header["type"]),
        ints(header["entry"]),
        ints(header["phoff"]),
        ints(np.where(header["phnum"] == _PN_XNUM, first["info"], header["phnum"])),
        ints(header["phentsize"]),
        offset,
        count,
        entry_size,
        ints(np.where(header["shstrndx"] == SHN_XINDEX, first["link"], header["shstrndx"])),
    )


def read_section_headers(
    data: Bytes, members: Members, flavour: Flavour, files: FileHeaders
) -> SectionHeaders:
    counts = files.section_count
    member = owners(counts)
    index = spread(np.zeros_like(counts), counts)
    places = (members.offset + files.sections_offset)[member]
    table = gather(
        data, places + index * files.section_entry_size[member], _section_layout(flavour)
    )
    kind = np.where(index == 0, Type.NULL, ints(table["type"]))
    size = np.where(kind == Type.NULL, 0, ints(table["size"]))
    offset = ints(table["offset"]) + members.offset[member]
    first = offsets_of(counts)[member]

    def row(number: Ints) -> Ints:
        return np.where((number > 0) & (number < counts[member]), first + number, NOWHERE)

    names_row = row(files.names_section[member])
    used = distinct(names_row[names_row >= 0])
    members.require(
        "the table of section names", ints(table["offset"][used]), size[used], member[used]
    )
    return SectionHeaders(
        strings_in(data, offset, size, names_row, ints(table["name"])),
        kind,
        np.where(kind == Type.NULL, 0, ints(table["flags"])),
        ints(table["address"]) * (files.type != ET_REL)[member],
        offset,
        size,
        row(ints(table["link"])),
        ints(table["info"]),
        np.clip(ints(table["alignment"]), 1, 2**32),
        member,
        counts,
    )


def strings_in(data: Bytes, offset: Ints, size: Ints, table: Ints, start: Ints) -> Names:
    """For each row, the string at `start` of the section `table`; empty if there is none."""
    used = np.flatnonzero(np.bincount(table[table >= 0], minlength=len(size)))
    held = np.clip(size[used], 0, (len(data) - offset[used]).clip(0) * (offset[used] >= 0))
    if held.sum() > len(data):
        raise MalformedError("damaged: its string tables are larger than the file")
    # An empty table comes first, for the rows that have none.
    tables = StringTables.read(data, np.append(0, offset[used]), np.append(0, held))
    number = np.zeros(len(size) + 1, np.int64)
    number[used] = 1 + np.arange(len(used))
    return tables.names(number[table], start)


def _section_layout(flavour: Flavour) -> np.dtype[np.void]:
    return flavour.record(
        name="u4", type="u4", flags="word", address="word", offset="word", size="word",
        link="u4", info="u4", alignment="word", entry_size="word",
    )  # fmt: skip
