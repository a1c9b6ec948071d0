"""Telling data from code within executable sections, by the types of their symbols.

A linker script may put constants in .text, and one function that runs from RAM makes all of .data
executable. No name is read, so that this is quick enough for every view.
"""

from __future__ import annotations

import numpy as np

from binheft.formats.elf.marks import Marks
from binheft.formats.layout import uncovered
from binheft.model.arrays import Bools, Ints, among, distinct, joined
from binheft.model.image import Image, Islands, Ranges
from binheft.model.sections import Class, SectionFlag

_SHORTEST_TEXT = 8
# Zeros, and the unprintable bytes of the no-ops that a linker aligns x86 code with.
_FILLERS = (0x00, 0x0F, 0x1F, 0x80, 0x84, 0x90)


def find_islands(image: Image, marks: Marks) -> Islands:
    sections = image.sections
    mixed = sections.of_class(Class.CODE) & ~sections.has(SectionFlag.STUBS)
    mixed &= sections.file_size > 0
    marks = marks.take(np.append(mixed, False)[sections.index_of(marks.position)])
    code = _code(marks, sections.end[sections.index_of(marks.position)])
    whole = Ranges(sections.start[mixed], sections.extent[mixed])
    data = Ranges(marks.position[marks.is_data], marks.size[marks.is_data])
    if marks.is_local.any():
        # Every function has a symbol, so a gap between them that has some data is all data.
        gaps = _outside(code, whole)
        data = gaps.take(_holds_any(gaps, data.position))
    else:
        data = Ranges.concat([data, whole.take(sections.name.startswith(b".data")[mixed])])
    if image.firmware:
        gaps = _outside(Ranges.concat([code, data]), whole)
        data = Ranges.concat([data, gaps.take(_is_text(image, gaps))])
    data = _outside(code, _merged(data))
    size = np.minimum(data.size, sections.end[sections.index_of(data.position)] - data.position)
    variables = _holds_variables(image)[sections.index_of(data.position)]
    return Islands(data.position, size, np.where(variables, Class.DATA, Class.RODATA))


def _holds_variables(image: Image) -> Bools:
    """For each section. One in flash may be marked writable for a table that it has taken in."""
    writable = image.sections.has(SectionFlag.WRITABLE)
    if image.firmware:
        in_ram = (placed.section.encode() for placed in image.firmware.placements if placed.in_ram)
        writable &= image.sections.name.equals(*in_ram)
    return writable


def _code(marks: Marks, section_end: Ints) -> Ranges:
    """Functions with their pools of constants. One of no stated size reaches the next mark."""
    edges = distinct(joined([marks.position, marks.position + marks.size, section_end]))
    following = edges.take(np.searchsorted(edges, marks.position, "right"), mode="clip")
    size = np.where(marks.size > 0, marks.size, following - marks.position)
    is_code = marks.is_code & (
        (marks.size > 0) | ~among(marks.position, marks.position[marks.is_data])
    )
    return Ranges(marks.position[is_code], size[is_code])


def _outside(inner: Ranges, outer: Ranges) -> Ranges:
    position, size, _ = uncovered(inner.position, inner.end, outer.position, outer.end)
    return Ranges(position, size)


def _merged(ranges: Ranges) -> Ranges:
    """The same bytes as sorted, disjoint ranges."""
    order = np.argsort(ranges.position)
    start, reached = ranges.position[order], np.maximum.accumulate(ranges.end[order])
    start[1:] = np.maximum(start[1:], reached[:-1])
    return Ranges(start, reached - start).take(reached > start)


def _holds_any(ranges: Ranges, points: Ints) -> Bools:
    points = np.sort(points)
    return np.searchsorted(points, ranges.position) < np.searchsorted(points, ranges.end)


def _is_text(image: Image, gaps: Ranges) -> Bools:
    """Literals have no symbols, and assemblers do not always mark them."""
    is_text, offset = gaps.size >= _SHORTEST_TEXT, image.sections.offset_of(gaps.position)
    for row in np.flatnonzero(is_text):
        content = image.data[offset[row] :][: gaps.size[row]]
        printable = np.count_nonzero((content - 0x20 < 0x5F) | (content == ord("\n")))
        is_text[row] = (
            printable > 0.9 * np.count_nonzero(~among(content, _FILLERS)) and not content.all()
        )
    return is_text
