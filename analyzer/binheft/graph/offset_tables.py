"""Tables whose entries are distances, which no relocation marks."""

import numpy as np

from binheft.formats import scanning
from binheft.formats.unwinding import is_unwind_index
from binheft.graph.atoms import Atoms
from binheft.graph.edges import Edges
from binheft.model.arrays import NOWHERE, Bools, Ints, among, gather, ints, run_starts, spread
from binheft.model.image import Image, References
from binheft.model.platforms import Format
from binheft.model.sections import Class, SectionFlag
from binheft.model.symbols import Symbols

_ENTRY = 4
_FAR_BACK = -1024
"""A plain number is seldom below this, and a distance to code or strings often is."""
_HOLDERS_OF_IMAGE_OFFSETS = (b"??_R", b"_TI", b"_CT", b"TI", b"CT", b"$", b"__DELAY_IMPORT")


def relative_tables(image: Image, atoms: Atoms) -> Edges:
    """Jump tables, and clang's tables of pointers, hold 32-bit distances from their own start.

    Within one section the assembler works those out, so not even an object has relocations.
    """
    sections = image.sections
    in_file = (sections.start + sections.file_size)[atoms.section] - atoms.position
    counts = np.minimum(atoms.size, in_file) // _ENTRY
    tables = np.flatnonzero(atoms.shapeless & (atoms.classes == Class.RODATA) & (counts >= 2))
    tables = tables[~sections.has(SectionFlag.STRINGS)[atoms.section[tables]]]
    for index in (0, 1):
        tables = tables[_possible(tables, *_entries(image, atoms, tables, ints(index)))]

    table = np.repeat(tables, counts[tables])
    distance, target = _entries(image, atoms, table, spread(0 * tables, counts[tables]))
    possible = _possible(table, distance, target)
    # Plain numbers land in a neighbour too, but seldom all of them, and seldom on its first byte.
    telling = atoms.position[table] + distance == atoms.position[target]
    telling |= (distance < _FAR_BACK) | (atoms.section[target] != atoms.section[table])
    real = among(table, table[telling & possible & (distance != 0)])
    real &= ~among(table, table[~possible])
    real |= image.linked & atoms.is_text[target]
    return Edges(table, target).take(real & run_starts(table << 32 | target + 1))


def _entries(image: Image, atoms: Atoms, table: Ints, index: Ints) -> tuple[Ints, Ints]:
    """The distance in each entry of these tables, and the atom that lies so far from the table."""
    sections, start = image.sections, atoms.position[table]
    offset = sections.offset_of(start) + _ENTRY * index
    distance = ints(gather(image.data, offset, f"{image.byte_order}i{_ENTRY}"))
    if image.linked:
        return distance, atoms.at(sections.at_address(sections.address_of(start) + distance))
    target = atoms.at(start + distance)
    return distance, np.where(atoms.section[target] == atoms.section[table], target, NOWHERE)


def _possible(table: Ints, distance: Ints, target: Ints) -> Bools:
    """Zero is padding, or a place for a relocation."""
    possible: Bools = (distance == 0) | ((target >= 0) & (target != table))
    return possible


def image_relative(image: Image, symbols: Symbols, atoms: Atoms) -> Edges:
    """Exception data and RTTI in a PE hold offsets from its base."""
    if image.format != Format.PE:
        return Edges(ints(), ints())
    sections = image.sections
    holders = sections.of_class(Class.RODATA, Class.UNWIND) & (sections.vm_size > 0)
    rows = np.flatnonzero(holders & ~is_unwind_index(image))
    found = References.concat([scanning.relative_words(image, row) for row in rows.tolist()])
    source, target = atoms.at(found.source), atoms.at(found.target)
    holds = atoms.of_symbols(symbols.name.startswith(*_HOLDERS_OF_IMAGE_OFFSETS))
    holds |= (~atoms.named & ~atoms.is_text) | (atoms.classes == Class.UNWIND)
    real = holds[source] & atoms.named[target] & (atoms.position[target] == found.target)
    return Edges(source, target).take(real)
