"""Edges that no reference shows, but without which something in use could be called dead."""

from __future__ import annotations

import numpy as np

from binheft.formats import scanning
from binheft.graph.atoms import PRINTABLE, Atoms, bytes_at
from binheft.graph.edges import Edges, between, neighbours, points_within
from binheft.graph.roots import functions_at
from binheft.model.arrays import Bools, Ints, among, distinct, stable_order
from binheft.model.image import Image, Kind, References
from binheft.model.platforms import Format
from binheft.model.sections import Class, SectionFlag
from binheft.model.symbols import SymbolFlag, Symbols

_NEAR = 32
"""How far before a table an address may point that is meant for it."""
_FAR_IN_OBJECTS, _FAR_WHEN_LINKED = 1024, 256
"""The same for a table that nothing else refers to. A linked file has more chance neighbours."""
_SHORTEST_PROSE, _PROSE_SAMPLE = 80, 16
_LONGEST_PADDING = 63


def by_nearness(
    image: Image, symbols: Symbols, atoms: Atoms, unnamed: References, known: Edges, starts: Ints
) -> Edges:
    """`unnamed` are the references that name no symbol, and `known` the edges of all references.

    `starts` are the positions where something is known to start.
    """
    return Edges.concat(
        _near_misses(image, symbols, atoms, unnamed, known),
        _fall_through(image, symbols, atoms),
        _labels_in_tables(image, atoms),
        _continuations(image, atoms, starts),
    )


def _near_misses(
    image: Image, symbols: Symbols, atoms: Atoms, found: References, known: Edges
) -> Edges:
    """`table[i - 1]` and `table + count` compile to addresses just outside the table."""
    shared = atoms.of_symbols(symbols.has(SymbolFlag.GLOBAL))
    is_elf = image.format == Format.ELF
    # In an ELF object, a global symbol is always referred to by its name.
    by_name = shared & (is_elf and not image.linked)
    # Nobody indexes a vtable, RTTI or prose from outside.
    tables = atoms.is_data & (atoms.kind == Kind.SYMBOL) & ~by_name
    if image.linked:
        tables[tables] = ~_is_prose(image, atoms, np.flatnonzero(tables))
    orphan = tables & (~shared | (image.linked and not is_elf))
    orphan[known.real().target] = False

    hits = between(atoms, found)
    valid = (hits.source >= 0) & (hits.target >= 0) & atoms.is_data[hits.target]
    hits, place = hits.take(valid), found.target[valid]
    stray = np.flatnonzero(_strays(image, atoms, hits, place))
    stray = stray[stable_order(place[stray])]
    rows = np.flatnonzero(tables)
    reach = np.where(orphan[rows], _FAR_WHEN_LINKED if image.linked else _FAR_IN_OBJECTS, _NEAR)
    low = np.maximum(atoms.position[rows] - reach, image.sections.start[atoms.section[rows]])
    window, point = points_within(low, atoms.position[rows], place[stray])
    before = Edges(hits.source[stray][point], rows[window])
    if image.linked:
        return before
    at_start = hits.take(place == atoms.position[hits.target])
    return Edges.concat(before, _past_the_end(atoms, at_start, tables, by_name, orphan))


def _strays(image: Image, atoms: Atoms, hits: Edges, place: Ints) -> Bools:
    """The references from code that land where nothing starts, and for no reason that shows."""
    pair, hit = hits.pairs(), hits.target
    at_start = place == atoms.position[hit]
    # An object points into its vtable, and a function at the fields of what it has the start of.
    stray: Bools = ~at_start & (atoms.kind[hit] != Kind.VTABLE)
    stray[stray] = ~among(pair[stray], pair[at_start])
    stray |= place >= atoms.end[hit]
    # Padding that something points at looks like a constant.
    short = np.flatnonzero(atoms.shapeless[hit] & (atoms.size[hit] <= _LONGEST_PADDING))
    stray[short] |= image.numbers_at(place[short], "u1") == 0
    if image.linked:
        # A terminator and then two characters are a literal too short to have been recognised.
        around = bytes_at(image, place[stray] - 1, 8)
        stray[stray] = (around[:, 0] != 0) | ~PRINTABLE[around[:, 1:3]].all(axis=1)
    return stray & atoms.is_code[hits.source]


def _past_the_end(atoms: Atoms, hits: Edges, tables: Bools, by_name: Bools, orphan: Bools) -> Edges:
    """An address at the start of one thing may be meant as the end of the table before it."""
    previous = hits.target - 1
    touches = (atoms.end[previous] == atoms.position[hits.target]) & tables[previous]
    users = np.bincount(distinct(hits.target << 32 | hits.source) >> 32, minlength=len(atoms))
    doubtful = by_name[hits.target] | (orphan[previous] & (users[hits.target] > 1))
    return Edges(hits.source, previous).take(touches & doubtful)


def _is_prose(image: Image, atoms: Atoms, rows: Ints) -> Bools:
    prose = atoms.size[rows] >= _SHORTEST_PROSE
    opening = bytes_at(image, atoms.position[rows[prose]], _PROSE_SAMPLE)
    letters = ((opening | 0x20) - ord("a") < 26).sum(axis=1)
    prose[prose] = PRINTABLE[opening].all(axis=1) & (letters * 2 > _PROSE_SAMPLE)
    return prose


def _fall_through(image: Image, symbols: Symbols, atoms: Atoms) -> Edges:
    """A label in hand-written assembly is reached from the instruction before it."""
    rows = np.flatnonzero(atoms.is_code & (atoms.inferred | ~atoms.named))
    rows = rows[(rows > 0) & (atoms.section[rows] == atoms.section[rows - 1])]
    is_label = atoms.named[rows] & ~atoms.of_symbols(symbols.has(SymbolFlag.FUNCTION))[rows]
    rows = rows[is_label | scanning.falls_into(image, atoms.position[rows])]
    return Edges(rows - 1, rows)


def section_marks(image: Image, atoms: Atoms, found: References, known: Edges) -> Bools:
    """Firmware's startup code takes the start of .data and .bss, and may not mean what is there."""
    if not image.firmware:
        return np.zeros(len(found.target), bool)
    entries = functions_at(atoms, image.entry_points)
    used = known.target[among(known.source, entries) & (known.target >= 0)]
    startup = np.append(entries, used[atoms.shapeless[used]])
    starts = image.sections.start[image.sections.of_class(Class.DATA, Class.BSS)]
    return among(found.target, starts) & among(known.source, startup)


def past_unknown_ends(atoms: Atoms, found: References, known: Edges) -> Bools:
    """The references into a constant of unknown size that may mean a nameless one after it."""
    inside = np.append(atoms.open_ended & (atoms.kind != Kind.VTABLE), False)[known.target]
    inside[inside] = found.target[inside] > atoms.position[known.target[inside]]
    return inside


def _labels_in_tables(image: Image, atoms: Atoms) -> Edges:
    """Compilers give the size of an ELF variable, so one with none is a place in a table."""
    is_label = atoms.is_data & atoms.named & atoms.inferred & (image.format == Format.ELF)
    return neighbours(is_label, atoms.section)


def _continuations(image: Image, atoms: Atoms, pointed_at: Ints) -> Edges:
    """Nameless bytes that nothing points at are more of what is before them, if that has no size.

    So a text that is a field of a nameless table stays with the table, as does the rest of it.
    """
    nameless = atoms.is_data & ~atoms.named & ~image.sections.has(SectionFlag.MERGED)[atoms.section]
    open_ended = atoms.is_data & (~atoms.named | atoms.inferred)
    if image.linked:
        # Here a literal that nothing points at is more often what a dropped function left.
        nameless &= atoms.shapeless
        open_ended &= ~atoms.is_text
    rows = np.flatnonzero(nameless[1:] & open_ended[:-1]) + 1
    rows = rows[atoms.section[rows] == atoms.section[rows - 1]]
    rows = rows[~among(atoms.position[rows], pointed_at)]
    return Edges(rows - 1, rows)
