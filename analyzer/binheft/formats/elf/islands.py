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

_SHORTEST_TEXT, _SAMPLE = 8, 256


def find_islands(image: Image, marks: Marks, in_ram: Bools) -> Islands:
    """`in_ram` tells which sections hold variables rather than constants."""
    sections = image.sections
    mixed = sections.of_class(Class.CODE) & ~sections.has(SectionFlag.STUBS)
    mixed &= sections.file_size > 0
    marks = marks.take(np.append(mixed, False)[sections.index_of(marks.position)])
    if not (image.firmware or marks.is_data.any()):
        return Islands()
    code = _code(marks, sections.end[sections.index_of(marks.position)])
    if marks.is_local.any():
        gaps = _outside(code, Ranges(sections.start[mixed], sections.extent[mixed]))
        data = _holding_data(image, gaps, marks.position[marks.is_data])
    else:
        # With local symbols stripped, what has no name may be a function, unless it is in .data.
        whole = mixed & sections.name.startswith(b".data")
        position = np.append(marks.position[marks.is_data], sections.start[whole])
        size = np.append(marks.size[marks.is_data], sections.extent[whole])
        data = _outside(code, _merged(position, size))
    size = np.minimum(data.size, sections.end[sections.index_of(data.position)] - data.position)
    variables = in_ram[sections.index_of(data.position)]
    return Islands(data.position, size, np.where(variables, Class.DATA, Class.RODATA))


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
    ends = inner.position + inner.size, outer.position + outer.size
    position, size, _ = uncovered(inner.position, ends[0], outer.position, ends[1])
    return Ranges(position, size)


def _merged(position: Ints, size: Ints) -> Ranges:
    """The same bytes as sorted, disjoint ranges."""
    order = np.argsort(position)
    start, reached = position[order], np.maximum.accumulate((position + size)[order])
    start[1:] = np.maximum(start[1:], reached[:-1])
    return Ranges(start[reached > start], (reached - start)[reached > start])


def _holding_data(image: Image, gaps: Ranges, data: Ints) -> Ranges:
    """The gaps between functions that have a mark of data in them, or are text."""
    data = np.sort(data)
    wanted = np.searchsorted(data, gaps.position) < np.searchsorted(data, gaps.position + gaps.size)
    offset = image.sections.offset_of(gaps.position)
    for row in np.flatnonzero(~wanted & (gaps.size >= _SHORTEST_TEXT) & bool(image.firmware)):
        sample = image.data[offset[row] :][: min(gaps.size[row], _SAMPLE)]
        printable = np.count_nonzero(sample - 0x20 < 0x5F)
        wanted[row] = printable > 0.9 * np.count_nonzero(sample >= 0x20) and not sample.all()
    return Ranges(gaps.position[wanted], gaps.size[wanted])
