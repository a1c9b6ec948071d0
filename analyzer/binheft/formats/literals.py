"""Finding the terminated string literals in data."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from binheft.files import release
from binheft.model.arrays import (
    Bools,
    Ints,
    among,
    ascending,
    batches,
    containing,
    filled,
    ints,
    offsets_of,
    pick,
    spread,
    stable_order,
)
from binheft.model.frozen import frozen
from binheft.model.image import Image, Ranges
from binheft.model.sections import SectionFlag

Units = NDArray[Any]
"""Characters of one, two or four bytes."""

_CHUNK = 1 << 18
_SHORTEST = 4
_SHORTEST_AFTER_BINARY = 8
_SHORTEST_UTF8 = 12
_LONGEST_POOL_GAP = 256
_SAMPLE = 32
_WIDE_SECTION = re.compile(rb"\.str([24])\.\d+(?:\.|$)|^__ustring$")


@frozen
class Literals(Ranges):
    """Sorted and disjoint. Each has its terminator."""

    width: Ints = field(default_factory=ints)
    """Bytes a character: 1 (ASCII or UTF-8), 2 (UTF-16) or 4 (UTF-32). 0: as 1, unterminated."""

    @property
    def wide(self) -> Bools:
        return self.width > 1


def find_literals(image: Image, ranges: Ranges) -> Literals:
    """The literals inside `ranges`, which are sorted, disjoint and each within one section."""
    sections = image.sections
    section = sections.index_of(ranges.position)
    stored = sections.start[section] + sections.file_size[section] - ranges.position
    size = np.minimum(ranges.size, stored)
    usable = (section >= 0) & (size > 1)
    position, size, section = ranges.position[usable], size[usable], section[usable]
    declared = _declared_widths(image)[section]
    found = [
        part
        for width in (0, 1, 2, 4)
        for part in _scan(image, position[declared == width], size[declared == width], width)
    ]
    release(image.data)
    literals = Literals.concat(found)
    literals = literals.take(stable_order(literals.position))
    # A guess at a wide literal may begin with the last character of a narrow one.
    reached = np.maximum.accumulate(literals.end)
    overlap = np.maximum(np.append(0, reached)[:-1] - literals.position, 0)
    overlap += -overlap % np.maximum(literals.width, 1)
    trimmed = Literals(literals.position + overlap, literals.size - overlap, literals.width)
    return trimmed.take(trimmed.size > trimmed.width)


def _declared_widths(image: Image) -> Ints:
    """The character width of each section that holds only literals, and 0 for the others."""
    sections = image.sections
    widths = ints(sections.has(SectionFlag.STRINGS))
    for row in np.flatnonzero((widths > 0) & (sections.alignment > 1)).tolist():
        if wide := _WIDE_SECTION.search(sections.name.raw(row)):
            widths[row] = int(wide[1] or 2)
    return widths


def _scan(image: Image, position: Ints, size: Ints, width: int) -> Iterator[Literals]:
    position, size = _in_pieces(image, position, size)
    sections = image.sections
    offset = sections.offset_of(position)
    # Pieces are laid end to end, each at its alignment to 4, with bytes of no text between.
    lead = (position - sections.start[sections.index_of(position)]) % 4 + 4
    room = lead + size + -(lead + size) % 4
    view = image.data.data
    for count, rows in enumerate(batches(room, _CHUNK)):
        starts = offsets_of(room[rows]) + lead[rows]
        buffer = bytearray(b"\1" * (int(room[rows].sum()) + 4))
        pieces = zip(starts.tolist(), offset[rows].tolist(), size[rows].tolist(), strict=True)
        for start, source, length in pieces:
            buffer[start : start + length] = view[source : source + length]
        for each in (width,) if width else (1, 2, 4):
            units = np.frombuffer(buffer, f"{image.byte_order}u{each}")
            opening = (starts + each - 1) // each
            if width:
                first, last = _every_literal(units, opening, (starts + size[rows]) // each)
            else:
                first, last = _likely_literals(units, opening)
            piece = np.searchsorted(starts, first * each, "right") - 1
            found = position[rows][piece] + first * each - starts[piece]
            yield Literals(found, (last - first + 1) * each, filled(len(first), each))
        if count % 8 == 7:
            release(image.data)


def _in_pieces(image: Image, position: Ints, size: Ints) -> tuple[Ints, Ints]:
    """Cut long ranges after a terminator, so that each piece fits the processor's cache."""
    cuts = []
    for row in np.flatnonzero(size > 2 * _CHUNK).tolist():
        offset = int(image.sections.offset_of(position[row : row + 1])[0])
        for at in range(_CHUNK, int(size[row]) - _CHUNK, _CHUNK):
            window = image.data[offset + at : offset + at + _CHUNK // 8].tobytes()
            for terminator in (bytes(7), bytes(3), bytes(1)):
                if (found := window.find(terminator)) >= 0:
                    cuts.append(int(position[row]) + at + found + len(terminator))
                    break
            if at // _CHUNK % 64 == 0:
                release(image.data)
    starts = ascending(np.concatenate([position, ints(cuts)]))
    return starts, ascending(np.concatenate([position + size, ints(cuts)])) - starts


def _every_literal(units: Units, opening: Ints, closing: Ints) -> tuple[Ints, Ints]:
    """The first character and the terminator of each literal, where all bytes are literals."""
    text = units != 0
    between = np.append(0, closing)
    text[spread(between, np.append(opening, len(units)) - between)] = False
    edges = np.flatnonzero(text[1:] != text[:-1]) + 1
    first, last = edges[0::2], edges[1::2]
    terminated = units[last] == 0
    return first[terminated], last[terminated]


def _likely_literals(units: Units, opening: Ints) -> tuple[Ints, Ints]:
    """The same among other data: what reads as words, and whatever text lies between those."""
    text = _is_text(units)
    pairs = text[:-1] & text[1:]
    runs = pairs[:-2] & pairs[2:]
    edges = np.flatnonzero(runs[1:] != runs[:-1]) + 1
    first, last = edges[0::2], edges[1::2] + _SHORTEST - 1
    first, last = first[units[last] == 0], last[units[last] == 0]
    if not len(first):
        return first, last
    clean = (units[first - 1] == 0) | (pick(opening, np.searchsorted(opening, first)) == first)
    shortest = np.where(clean, _SHORTEST + (units.itemsize > 1), _SHORTEST_AFTER_BINARY)
    first, last = first[last - first >= shortest], last[last - first >= shortest]
    wordy = _reads_as_words(units, first, last - first)
    first, last = first[wordy], last[wordy]
    pooled_first, pooled_last = _pooled(units, text, last[:-1] + 1, first[1:])
    return np.concatenate([first, pooled_first]), np.concatenate([last, pooled_last])


def _is_text(units: Units) -> Bools:
    text: Bools = (units - 0x20 < 0x5F) | (units - 9 < 5)
    if units.itemsize > 1:
        # Accented letters and typographic marks. Wider ranges would take in numeric tables.
        after = np.flatnonzero(text[:-2] & text[2:] & ~text[1:-1]) + 1
        text[after] = (units[after] - 0xC0 < 0x40) | (units[after] - 0x2010 < 0x18)
        return text
    text |= units == 0x1B
    follows = units - 0x80 < 0x40
    leads = np.flatnonzero((units[:-4] - 0xC2 < 0x32) & follows[1:-3])
    length = 2 + ints(units[leads] >= 0xE0) + (units[leads] >= 0xF0)
    whole = ((length < 3) | follows[leads + 2]) & ((length < 4) | follows[leads + 3])
    text[spread(leads[whole], length[whole])] = True
    return text


def _reads_as_words(units: Units, first: Ints, length: Ints) -> Bools:
    """Tables of small numbers repeat or count up, and hold as much punctuation as letters."""
    if not len(first):
        return np.zeros(0, bool)
    # The middle of a long text is the part least likely to be a banner or a rule.
    taken = np.minimum(length, _SAMPLE)
    sample = units[spread(first + (length - taken) // 2, taken)]
    starts = offsets_of(taken)

    def count(marks: Bools) -> Ints:
        return ints(np.add.reduceat(marks.view(np.uint8), starts))

    letters = (sample | 0x20) - 0x61 < 26
    narrow = units.itemsize == 1
    if narrow:
        letters |= sample >= 0x80
    blank = (sample == 0x20) | (sample == 0x5F)
    regular = np.append(False, np.diff(sample) + 1 < 3) & ~blank
    regular[starts] = False
    wordy = (count(letters) >= 3) & (count(regular) * 2 < taken)
    plain = count(letters | blank | (sample - 0x2D < 14))
    if narrow:
        # Random bytes almost never make a long run of text.
        wordy &= (plain * 4 >= taken * 3) | (length >= 16)
        # They do make a short one with a character or two of UTF-8.
        wordy &= (length >= _SHORTEST_UTF8) | (count(sample >= 0x80) == 0)
        spaced = (length > _SAMPLE) & (count(blank) > 0)
        return wordy | spaced
    folded = sample | 0x20
    vowels = count(letters & among(folded, tuple(b"aeiouy")))
    capitals = letters & (sample != folded)
    turns = count(np.append(False, capitals[1:] & letters[:-1] & ~capitals[:-1]))
    return wordy & (plain * 8 >= taken * 7) & (vowels * 6 >= taken) & (turns * 6 <= taken)


def _pooled(units: Units, text: Bools, start: Ints, stop: Ints) -> tuple[Ints, Ints]:
    """The literals in those gaps between two others that hold only text and terminators."""
    near = (stop - start > 1) & (stop - start <= _LONGEST_POOL_GAP)
    start, length = start[near], (stop - start)[near]
    if not len(start):
        return start, start
    places = spread(start, length)
    binary = ~text[places] & (units[places] != 0)
    pure = ~np.logical_or.reduceat(binary, offsets_of(length))
    places = places[np.repeat(pure, length) & text[places]]
    first, last = places[~text[places - 1]], places[~text[places + 1]] + 1
    # A row of single characters is a table of small numbers.
    gap = containing(start, start + length, first)
    singles = np.bincount(gap[last - first == 1], minlength=len(start))
    few = singles[gap] <= np.bincount(gap, minlength=len(start))[gap] // 2 + 2
    return first[few], last[few]
