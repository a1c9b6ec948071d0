"""Tables whose entries are distances, which no relocation marks."""

import numpy as np

from binheft.formats import scanning
from binheft.formats.unwinding import is_unwind_index
from binheft.graph.atoms import Atoms
from binheft.graph.edges import Edges, between
from binheft.model.arrays import NOWHERE, Bools, Ints, among, ints, spread, sum_by
from binheft.model.image import Image, Kind, References
from binheft.model.platforms import Architecture, Format
from binheft.model.sections import Class, SectionFlag
from binheft.model.symbols import Symbols

_ENTRY = 4
_HOLDERS_OF_IMAGE_OFFSETS = (b"??_R", b"_TI", b"_CT", b"TI", b"CT", b"$", b"__DELAY_IMPORT")


def relative_tables(image: Image, symbols: Symbols, atoms: Atoms) -> Edges:
    """Jump tables, and clang's tables of pointers, hold 32-bit distances from their own start.

    Within one section the assembler works those out, so not even an object has relocations.
    """
    sections = image.sections
    in_file = (sections.start + sections.file_size)[atoms.section] - atoms.position
    counts = np.minimum(atoms.size, in_file) // _ENTRY
    from_clang = atoms.of_symbols(
        symbols.name.endswith(b".rel") | symbols.name.startswith(b"reltable.")
    )
    tables = np.flatnonzero(
        (atoms.shapeless | from_clang) & (atoms.classes == Class.RODATA) & (counts >= 2)
    )
    tables = tables[~sections.has(SectionFlag.STRINGS)[atoms.section[tables]]]
    for index in (0, 1):
        place = _leads_to(image, atoms, tables, ints(index))
        tables = tables[_possible(atoms, tables, place, atoms.at(place), not image.linked)]

    table = np.repeat(tables, counts[tables])
    place = _leads_to(image, atoms, table, spread(0 * tables, counts[tables]))
    target = atoms.at(place)
    possible = _possible(atoms, table, place, target, may_be_zero=True)
    # Plain numbers land in a neighbour too, but seldom all, and seldom most on a first byte.
    telling = (place == atoms.position[target]) | atoms.is_text[target]
    # AArch64's jump tables count from their function, so there no entry leads into one.
    telling |= atoms.is_code[target] & (image.architecture != Architecture.ARM64)
    votes = np.where(target == table, 0, np.where(telling, 1, -1))
    real = (sum_by(table, votes, len(atoms))[table] > 0) & ~among(table, table[~possible])
    real |= image.linked & atoms.is_text[target]
    return Edges(table, target).take(real).distinct()


def _leads_to(image: Image, atoms: Atoms, table: Ints, index: Ints) -> Ints:
    """The position that an entry of each of these tables means, or NOWHERE."""
    sections, start = image.sections, atoms.position[table]
    distance = image.numbers_at(start + _ENTRY * index, f"{image.byte_order}i{_ENTRY}")
    if image.linked:
        return sections.at_address(sections.address_of(start) + distance)
    place = start + distance
    return np.where(sections.index_of(place) == atoms.section[table], place, NOWHERE)


def _possible(atoms: Atoms, table: Ints, place: Ints, target: Ints, may_be_zero: bool) -> Bools:
    """An entry of zero is padding, or a place for a relocation."""
    possible: Bools = (target >= 0) & (target != table)
    possible |= (place == atoms.position[table]) & may_be_zero
    return possible


def image_relative(image: Image, symbols: Symbols, atoms: Atoms) -> tuple[Edges, Edges]:
    """Exception data and RTTI in a PE hold offsets from its base: those seen, and those guessed.

    A nameless constant may be exception data, but is more often a number.
    """
    if image.format != Format.PE:
        return Edges(ints(), ints()), Edges(ints(), ints())
    sections = image.sections
    holders = sections.of_class(Class.RODATA, Class.UNWIND) & (sections.vm_size > 0)
    rows = np.flatnonzero(holders & ~is_unwind_index(image))
    found = References.concat([scanning.relative_words(image, row) for row in rows.tolist()])
    source, target = between(atoms, found)
    holds = atoms.of_symbols(symbols.name.startswith(*_HOLDERS_OF_IMAGE_OFFSETS))
    holds |= atoms.classes == Class.UNWIND
    real = atoms.named[target] & (atoms.position[target] == found.target)
    real &= (atoms.kind[source] != Kind.RTTI) | atoms.is_data[target]
    hits = Edges(source, target).take(real)
    return hits.take(holds[hits.source]), hits.take((atoms.shapeless & ~holds)[hits.source])
