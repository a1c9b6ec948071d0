"""The sections of COFF objects, and the tables between them."""

from __future__ import annotations

import numpy as np

from binheft.formats.coff import classes
from binheft.formats.coff.headers import SECTION_HEADER, Headers
from binheft.formats.layout import unloaded
from binheft.model.arrays import NOWHERE, Bools, Ints, factorize, gather, ints
from binheft.model.frozen import frozen
from binheft.model.names import Names
from binheft.model.sections import Class, SectionFlag, Sections

RELOCATION = np.dtype([("offset", "<u4"), ("symbol", "<u4"), ("type", "<u2")])
_LINE_NUMBER_SIZE = 6
_DEFAULT_ALIGNMENT = 16
_INITIALIZERS = (b".CRT$XC", b".CRT$XI", b".ctors")
_RETAINED = (b".CRT$", b".ctors", b".dtors", b".rsrc")
# What the linker reads to build its own tables, and leaves out of the image.
_CONSUMED = (b".gfids", b".giats", b".gljmp", b".gehcont", b".voltbl", b".retplne")


@frozen
class RelocationTables:
    """For each section, where its relocations are in the file."""

    offset: Ints
    count: Ints

    @staticmethod
    def read(headers: Headers) -> RelocationTables:
        table, member = headers.sections, headers.section_member
        offset, count = ints(table["relocation_table"]), ints(table["relocations"])
        # Past 65,534, the first entry holds the count, itself included.
        many = (table["flags"] & classes.MANY_RELOCATIONS != 0) & (count == 0xFFFF)
        headers.members.require("a relocation table", offset, many * RELOCATION.itemsize, member)
        offset += headers.members.offset[member]
        count[many] = gather(headers.data, offset[many], "<u4")
        return RelocationTables(offset, count)


def section_rows(headers: Headers) -> Sections:
    """One row for each header, in the same order."""
    table, member, names = headers.sections, headers.section_member, headers.section_names
    characteristics, size = ints(table["flags"]), ints(table["size"])
    # A library has a million sections, but few kinds of them.
    codes, first = factorize(names.hashes() + characteristics.view(np.uint64))
    labels, kinds, flags, loaded = _describe(names.take(first), characteristics[first])
    power = characteristics[first] >> 20 & 0xF
    nowhere = np.broadcast_to(np.int64(NOWHERE), len(table))
    return Sections(
        names,
        labels.take(codes),
        kinds[codes],
        flags[codes],
        headers.members.offset[member] + table["offset"],
        size * (table["offset"] > 0),
        nowhere,
        size * loaded[codes],
        np.where(power > 0, 1 << np.maximum(power - 1, 0), _DEFAULT_ALIGNMENT)[codes],
        nowhere,
        member,
    )


def _describe(names: Names, characteristics: Ints) -> tuple[Names, Ints, Ints, Bools]:
    """The label, class and flags of each section, and whether the image will hold it."""
    labels = classes.group_names(names.packed())
    kinds = classes.classes(labels, characteristics)
    dropped = (characteristics & classes.LINKER_INPUT != 0) | labels.equals(*_CONSUMED)
    shared = characteristics & classes.COMDAT != 0
    retained = names.startswith(*_RETAINED) | labels.equals(b".tls") & ~shared
    flags = (
        classes.writable(characteristics)
        + names.startswith(*_INITIALIZERS) * int(SectionFlag.INITIALIZERS)
        + retained * int(SectionFlag.RETAINED)
        + shared * int(SectionFlag.COMDAT)
    )
    return labels, kinds, flags, ~dropped & (kinds != Class.DEBUG)


def table_rows(headers: Headers, relocations: RelocationTables, kinds: Ints) -> list[Sections]:
    members, member = headers.members, headers.section_member
    each = np.arange(len(members))
    header_end = headers.section_table + headers.section_count * SECTION_HEADER.itemsize
    symbols = headers.symbol_count * headers.symbol_size
    relocated = relocations.count * RELOCATION.itemsize
    lines = ints(headers.sections["lines"]) * _LINE_NUMBER_SIZE
    line_table = members.offset[member] + headers.sections["line_table"]
    debug = kinds == Class.DEBUG
    tables = (
        ("[COFF headers]", members.offset, header_end - members.offset, each, Class.OTHER),
        ("[relocations]", relocations.offset, relocated * ~debug, member, Class.LINKING),
        ("[debug relocations]", relocations.offset, relocated * debug, member, Class.DEBUG),
        ("[line numbers]", line_table, lines, member, Class.DEBUG),
        ("[symbol table]", headers.symbol_table, symbols, each, Class.DEBUG),
        ("[string table]", headers.string_table, headers.string_size, each, Class.DEBUG),
    )
    return [
        unloaded(label, offset[size > 0], size[size > 0], owner[size > 0], kind)
        for label, offset, size, owner, kind in tables
    ]
