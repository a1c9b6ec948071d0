"""Every literal of an image, whether or not a symbol names it."""

from __future__ import annotations

import numpy as np

from binheft.formats.literals import Literals, find_literals
from binheft.model.arrays import (
    Bools,
    Ints,
    among,
    containing,
    distinct,
    factorize,
    gather,
    ints,
    joined,
    pick,
)
from binheft.model.image import Image, Kind, Ranges, References
from binheft.model.names import Names
from binheft.model.sections import Class, SectionFlag
from binheft.model.symbols import SymbolFlag, Symbols

_PIECE = 16
_BETWEEN_LOADS = 64


def all_literals(image: Image, symbols: Symbols, references: References) -> Literals:
    """What `references` point at shows where literals start."""
    sections = image.sections
    holds_data = sections.of_class(Class.RODATA, Class.DATA, Class.TLS) & (sections.file_size > 0)
    placed = symbols.take(np.append(holds_data, False)[sections.index_of(symbols.position)])
    # A linker's label may stand in the middle of a literal whose tail it shares.
    placed = placed.take(~sections.has(SectionFlag.STRINGS)[sections.index_of(placed.position)])
    placed = placed.take(~placed.has(SymbolFlag.LABEL) & ~placed.name.startswith(b"??_C@"))
    cuts = [sections.start[holds_data], placed.position, placed.position + placed.size]
    start = distinct(np.concatenate(cuts))
    section = sections.index_of(start)
    start, section = start[section >= 0], section[section >= 0]
    end = np.minimum(np.append(start[1:], sections.span), sections.end[section])
    found = find_literals(image, Ranges(start, end - start))
    found = _from_their_start(image, found, references.target)
    found = found.take(~in_format_tables(image, found.position))
    return _with_named(image, _with_pieces(image, found, symbols, references), symbols)


def format_tables(image: Image) -> Ranges:
    """A PE keeps its directories, with their names, and its unwind data among its constants."""
    kinds = (Kind.STRUCTURE, Kind.SYMBOL_ENTRY, Kind.UNWIND)
    claims = (
        [claim for claim in image.claims if claim.kind in kinds] if image.format == "PE" else []
    )
    return Ranges(joined([c.position for c in claims]), joined([c.size for c in claims]))


def in_format_tables(image: Image, positions: Ints) -> Bools:
    tables = format_tables(image)
    starts, ends = np.sort(tables.position), np.sort(tables.position + tables.size)
    return np.searchsorted(starts, positions, "right") > np.searchsorted(ends, positions, "right")


def _with_pieces(image: Image, found: Literals, symbols: Symbols, used: References) -> Literals:
    """GCC copies a short text from 16-byte constants, and keeps its last bytes in the code."""
    if image.architecture != "x86_64" or image.format != "ELF":
        return found
    sections = image.sections
    section = sections.index_of(used.target)
    rows = np.flatnonzero(
        (pick(sections.classes, section) == Class.RODATA)
        & ((used.target - sections.start[section]) % _PIECE == 0)
        & (used.target + _PIECE <= (sections.start + sections.file_size)[section])
    )
    rows = rows[sections.in_class(used.source[rows], Class.CODE)]
    rows = rows[factorize(used.target[rows])[1]]
    position, user = used.target[rows], used.source[rows]
    text = gather(image.data, sections.offset_of(position), f"V{_PIECE}").view(np.uint8)
    is_text = ((text - 0x20 < 0x5F) | (text == ord("\n"))).reshape(-1, _PIECE).all(axis=1)
    taken = np.searchsorted(found.position + found.size, position, "right")
    is_text &= taken == np.searchsorted(found.position, position + _PIECE)
    is_text &= ~among(position, symbols.position[~symbols.has(SymbolFlag.LABEL)])
    position, user = position[is_text], user[is_text]
    # The pieces of one text are loaded one after the other.
    opens = np.ones(len(position), bool)
    opens[1:] = (np.diff(position) != _PIECE) | (np.abs(np.diff(user)) > _BETWEEN_LOADS)
    first = np.flatnonzero(opens)
    size = np.diff(np.append(first, len(position))) * _PIECE
    pieces = Literals(position[first], size, np.zeros_like(size))
    return _together(found, pieces.take(size > _PIECE))


def _together(first: Literals, second: Literals) -> Literals:
    both = Literals(
        np.append(first.position, second.position),
        np.append(first.size, second.size),
        np.append(first.width, second.width),
    )
    return both.take(np.argsort(both.position, kind="stable"))


def _from_their_start(image: Image, found: Literals, targets: Ints) -> Literals:
    """Drop the front of a literal when it is really the end of a constant that looks like text."""
    sections = image.sections
    inside = distinct(
        targets[containing(found.position, found.position + found.size, targets) >= 0]
    )
    first = pick(inside, ints(np.searchsorted(inside, found.position)))
    following = pick(inside, np.minimum(np.searchsorted(inside, found.position) + 1, len(inside)))
    end = found.position + found.size
    # Compilers copy short text from a pool of 16-byte pieces, which have no terminator.
    pieces = (first == found.position) & (following - first == 16) & (following < end)
    last = pick(inside, ints(np.searchsorted(inside, end)) - 1)
    pieces &= ((last - first) % 16 == 0) & (sections.address_of(first) % 16 == 0)
    after_binary = image.data[sections.offset_of(found.position) - 1] != 0
    unaligned = (
        after_binary & (first > found.position) & (first < np.minimum(end, found.position + 8))
    )
    position = np.where(pieces, last, np.where(unaligned & ~found.wide, first, found.position))
    return Literals(position, end - position, found.width).take(end - position > 1)


def _with_named(image: Image, found: Literals, symbols: Symbols) -> Literals:
    """MSVC names each literal, so those too short or odd to be recognised are known as well."""
    named = symbols.take(symbols.name.startswith(b"??_C@_0") & (symbols.size > 1))
    offset = image.sections.offset_of(named.position)
    named, offset = named.take(offset >= 0), offset[offset >= 0]
    size = Names.terminated(image.data, offset).lengths + 1 if len(offset) else offset
    ends = found.position + found.size
    free = np.searchsorted(ends, named.position, "right") == np.searchsorted(
        found.position, named.position + size
    )
    rows = np.flatnonzero(free & (size > 1))
    rows = rows[factorize(named.position[rows])[1]]
    return _together(found, Literals(named.position[rows], size[rows], np.ones_like(rows)))


def texts_of(image: Image, literals: Literals) -> Names:
    """As UTF-8, without terminators."""
    offset = image.sections.offset_of(literals.position)
    stored = Names(image.data, offset, literals.size - literals.width)
    wide = np.flatnonzero(literals.wide)
    if not len(wide):
        return stored
    order = "le" if image.byte_order == "<" else "be"
    decoded = Names.of(
        text.decode(f"utf-{8 * width}-{order}", "backslashreplace")
        for text, width in zip(
            stored.take(wide).tolist(), literals.width[wide].tolist(), strict=True
        )
    )
    return stored.packed().replaced(wide, decoded)
