"""PowerPC's ELFv1, where a function's symbol and pointers name a descriptor of it in .opd."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from binheft.formats.elf.headers import Flavour, SectionHeaders, Type
from binheft.formats.elf.relocations import read_relocations
from binheft.formats.elf.symbols import SymbolTable
from binheft.model.arrays import (
    NOWHERE,
    Ints,
    among,
    ints,
    pick,
    rows_of,
)
from binheft.model.frozen import frozen
from binheft.model.image import Claim, Image, Kind, References
from binheft.model.sections import Class

_WORD = 8
# The code's address, the TOC's, and a word for other languages that a linker may leave out.
_LONGEST = 3 * _WORD


@frozen
class Descriptors:
    """The position of each, in order, and that of its code."""

    position: Ints
    code: Ints

    def followed(self, positions: Ints) -> Ints:
        """The positions, with each descriptor's replaced by its code's."""
        found = rows_of(self.position, positions)
        return np.where(found >= 0, pick(self.code, found), positions)

    def in_table(self, table: SymbolTable) -> SymbolTable:
        symbols = replace(table.symbols, position=self.followed(table.symbols.position))
        claims = [replace(claim, cause=self.followed(claim.causes)) for claim in table.claims]
        anchor = np.where(table.is_section, table.anchor, self.followed(table.anchor))
        return replace(table, symbols=symbols, anchor=anchor, claims=claims)

    def in_references(self, found: References) -> References:
        """Without a descriptor's own words, which would make each function seem to be used."""
        found = found.take(~among(found.source, self.position))
        return replace(found, target=self.followed(found.target))

    def claim(self, image: Image) -> Claim:
        size = np.minimum(image.sections.up_to_next(self.position), _LONGEST)
        return Claim(Kind.SYMBOL_ENTRY, "[function descriptors]", self.position, size, self.code)


def read_descriptors(
    image: Image, flavour: Flavour, headers: SectionHeaders, table: SymbolTable
) -> Descriptors:
    sections = image.sections
    rows = sections.named(".opd")
    if image.linked:
        position = sections.entries(rows, _WORD)
        address = image.numbers_at(position, flavour.word)
        code = np.where(address != 0, sections.at_address(address), NOWHERE)
    else:
        patched = headers.row(headers.member, headers.info)
        tables = np.flatnonzero((headers.type == Type.RELA) & among(patched, rows))
        if not len(tables):
            return Descriptors(ints(), ints())
        found = read_relocations(image.data, flavour, headers, tables)
        section = patched[found.table]
        position = sections.start[section] + found.offset
        anchor = pick(table.anchor, table.row(headers.link[found.table], found.symbol))
        inside = (found.offset >= 0) & (found.offset < sections.extent[section])
        code = np.where(inside & (anchor >= 0), anchor + found.addend, NOWHERE)
    rows = np.flatnonzero(sections.in_class(code, Class.CODE))
    rows = rows[np.argsort(position[rows], kind="stable")]
    return Descriptors(position[rows], code[rows])
