"""Cutting an image into atoms: the smallest pieces that could be kept or dropped on their own."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from binheft.formats.literals import Literals
from binheft.graph.literals import format_tables
from binheft.model.arrays import (
    NOWHERE,
    Bools,
    Ints,
    among,
    containing,
    distinct,
    filled,
    gather,
    ints,
    offsets_of,
    pick,
    run_starts,
    spread,
)
from binheft.model.image import Image
from binheft.model.sections import Class
from binheft.model.symbols import SymbolFlag, Symbols

DATA_CLASSES = (Class.RODATA, Class.DATA, Class.BSS, Class.TLS)
_LONGEST_PADDING = 63
_FEWEST_IN_A_POOL = 3


@dataclass(frozen=True)
class Atoms:
    """Sorted and disjoint. With their padding they cover every loaded section."""

    position: Ints
    size: Ints
    room: Ints
    """The size with the padding that follows."""
    section: Ints
    classes: Ints
    symbol: Ints
    """The row of the symbol that names it, or NOWHERE."""
    literal: Ints
    """The row of the literal that starts it, or NOWHERE."""

    def __len__(self) -> int:
        return len(self.position)

    @cached_property
    def named(self) -> Bools:
        return self.symbol >= 0

    @cached_property
    def is_code(self) -> Bools:
        return np.equal(self.classes, Class.CODE)

    @cached_property
    def is_data(self) -> Bools:
        return among(self.classes, DATA_CLASSES)

    def at(self, positions: Ints) -> Ints:
        return containing(self.position, self.position + self.room, positions)


def cut_atoms(
    image: Image, symbols: Symbols, literals: Literals, labels: Ints, named_all: bool = True
) -> Atoms:
    """`labels` are positions that are referred to without naming a symbol.

    Unless `named_all`, most things have no symbol, so one of unknown size ends at the next label.
    """
    sections = image.sections
    loaded = np.append(sections.vm_size > 0, False)
    ends = np.append(sections.start + sections.vm_size, 0)

    def in_memory(positions: Ints) -> Bools:
        section = sections.index_of(positions)
        inside: Bools = loaded[section] & (positions < ends[section])
        return inside

    marked = np.flatnonzero(in_memory(symbols.position))
    named = _outermost(symbols, marked[~symbols.has(SymbolFlag.LABEL)[marked]])
    sized = named[~symbols.has(SymbolFlag.UNSIZED)[named] & (symbols.size[named] > 0)]
    sized_start = symbols.position[sized]
    sized_end = sized_start + symbols.size[sized]

    def outside_sized(positions: Ints) -> Ints:
        return positions[containing(sized_start, sized_end, positions) < 0]

    functions = image.functions if image.linked else None
    function_start = outside_sized(functions.position) if functions else ints()
    known = [sections.start[loaded[:-1]], symbols.position[named], function_start]
    tables = format_tables(image).position
    known.append(outside_sized(tables[in_memory(tables)]))
    firm = distinct(np.concatenate([*known, outside_sized(symbols.position[marked])]))
    open_ended = np.zeros(len(firm), bool)
    open_ended[np.searchsorted(firm, symbols.position[named])] = named_all
    open_ended[np.searchsorted(firm, sized_start)] = False
    # MSVC's name for a literal ends where the literal does.
    spelled = symbols.position[named[symbols.name.take(named).startswith(b"??_C@")]]
    open_ended[np.searchsorted(firm, spelled[among(spelled, literals.position)])] = False

    def after_unsized(positions: Ints) -> Bools:
        """Whether each may be inside one, with nothing between that is plainly apart."""
        previous = np.searchsorted(firm, positions, "right") - 1
        passed = np.searchsorted(apart, positions, "right")
        inside: Bools = open_ended[previous]
        inside &= passed == np.searchsorted(apart, firm[previous], "right")
        return inside

    labels = outside_sized(distinct(labels))
    labels = labels[in_memory(labels)]
    labels = labels[sections.classes[sections.index_of(labels)] != Class.CODE]
    free = literals.take(in_memory(literals.position))
    free = free.take(containing(sized_start, sized_end, free.position) < 0)
    # Inside a symbol of unknown size, text is a field of it unless something points at it.
    apart = free.position[among(free.position, labels) | _opens_a_pool(free, firm)]
    apart = distinct(np.append(apart, labels[_opens_a_jump_table(image, labels)]))
    free = free.take(~after_unsized(free.position))
    labels = labels[containing(free.position, free.position + free.size, labels) < 0]
    # GNU as refers to every symbol by its section and offset; clang only to nameless constants.
    if image.linked or len(sections.named(".rdata$zzz")):
        labels = labels[~after_unsized(labels)]
    firm = distinct(np.concatenate([firm, free.position]))
    content_end = distinct(np.concatenate([sized_end, free.position + free.size]))
    content_end = outside_sized(content_end[in_memory(content_end)])
    padded_from, padded_to = _padding(image, content_end, firm, labels, ends)
    labels = labels[containing(padded_from, padded_to, labels) < 0]
    rest = np.append(content_end[~among(content_end, padded_from)], labels)
    position = distinct(np.concatenate([firm, rest]))
    position = position[in_memory(position)]

    section = sections.index_of(position)
    room = np.minimum(np.append(position[1:], sections.span), ends[section]) - position
    size = room.copy()
    padded = np.searchsorted(position, padded_from, "right") - 1
    size[padded] = np.minimum(padded_from - position[padded], room[padded])
    symbol = filled(len(position), NOWHERE)
    symbol[np.searchsorted(position, symbols.position[named])] = named
    literal = containing(literals.position, literals.position + 1, position)
    # An array that merely starts with text is not a literal; zeros may follow one.
    literal[pick(literals.size, literal) + _LONGEST_PADDING < size] = NOWHERE
    return Atoms(position, size, room, section, sections.classes[section], symbol, literal)


def _opens_a_pool(literals: Literals, firm: Ints) -> Bools:
    """The first of several literals that lie end to end, unless a symbol starts with them."""
    touches = literals.position[1:] == (literals.position + literals.size)[:-1]
    run = np.cumsum(np.append(True, ~touches)[: len(literals.position)])
    opens: Bools = run_starts(run) & (np.bincount(run)[run] >= _FEWEST_IN_A_POOL)
    return opens & ~among(literals.position, firm)


def _opens_a_jump_table(image: Image, labels: Ints) -> Bools:
    """Its first entries are distances from itself to code."""
    sections = image.sections
    offset = sections.offset_of(labels)
    rows = np.flatnonzero((offset >= 0) & (offset + 8 <= len(image.data)) & image.linked)
    is_code = np.append(sections.of_class(Class.CODE), False)
    for entry in (0, 4):
        distance = gather(image.data, offset[rows] + entry, f"{image.byte_order}i4")
        target = sections.at_address(sections.address_of(labels[rows]) + distance)
        rows = rows[is_code[sections.index_of(target)]]
    opens = np.zeros(len(labels), bool)
    opens[rows] = True
    return opens


def _outermost(symbols: Symbols, rows: Ints) -> Ints:
    """One symbol for each position, the largest and most public, and none inside another."""
    private = ints(~symbols.has(SymbolFlag.GLOBAL)) + ~symbols.has(SymbolFlag.EXPORTED)
    size = np.where(symbols.has(SymbolFlag.UNSIZED), 0, symbols.size)
    rows = rows[np.lexsort((private[rows] - 4 * size[rows], symbols.position[rows]))]
    rows = rows[run_starts(symbols.position[rows])]
    reached = np.maximum.accumulate(symbols.position[rows] + size[rows])
    return rows[symbols.position[rows] >= np.append(0, reached)[:-1]]


def _padding(
    image: Image, start: Ints, firm: Ints, labels: Ints, section_ends: Ints
) -> tuple[Ints, Ints]:
    """Those gaps, from the end of some content to the next thing known, that only align it."""
    sections = image.sections
    section = sections.index_of(start)
    following = np.append(firm, sections.span)[np.searchsorted(firm, start)]
    stop = np.minimum(following, section_ends[section])
    # A constant is aligned, which tells it from a pointer to just before a table.
    aligned = labels[(labels - sections.start[sections.index_of(labels)]) % 4 == 0]
    constant = np.append(aligned, sections.span)[np.searchsorted(aligned, start)]
    longest = sections.alignment[section]
    if image.linked:
        longest = np.clip(longest - 1, _LONGEST_PADDING, 255)
    code = sections.classes[section] == Class.CODE
    stop = np.where(_blank(image, start, stop, longest) | code, stop, np.minimum(stop, constant))
    padding = (
        (stop > start) & (stop - start <= longest) & (code | _blank(image, start, stop, longest))
    )
    return start[padding], stop[padding]


def _blank(image: Image, start: Ints, stop: Ints, longest: Ints) -> Bools:
    """Whether each range is short and all zeros."""
    blank = stop - start <= longest
    offset = image.sections.offset_of(start)
    rows = np.flatnonzero(blank & (offset >= 0) & (stop > start))
    length = np.minimum(stop[rows] - start[rows], len(image.data) - offset[rows])
    if len(rows):
        content = image.data[spread(offset[rows], length)]
        blank[rows] = np.maximum.reduceat(content, offsets_of(length)) == 0
    return blank
