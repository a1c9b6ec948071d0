"""The addresses of each unit's code."""

from collections.abc import Iterator, Sequence

import numpy as np

from binheft.debuginfo.dwarf.cursor import (
    ADDRESS_INDEX_FORMS,
    FORM_ADDR,
    FORM_RNGLISTX,
    Cursor,
    Value,
)
from binheft.debuginfo.dwarf.entries import At, Attributes
from binheft.debuginfo.dwarf.sections import DwarfSections
from binheft.debuginfo.dwarf.units import Unit
from binheft.debuginfo.spans import Spans
from binheft.model.arrays import ints

_END, _BASE_INDEX, _INDEX_INDEX, _INDEX_LENGTH, _OFFSETS, _BASE, _START_END, _START_LENGTH = range(
    8
)


def address_tables(
    sections: DwarfSections, units: Sequence[Unit]
) -> Iterator[tuple[int, int, int, Spans]]:
    """Each table of .debug_aranges: its unit, its start and end, and the ranges in it."""
    index_of = {unit.start: index for index, unit in enumerate(units)}
    cursor = Cursor(sections, "aranges")
    for start, end, width in cursor.tables():
        cursor.at += 2
        index = index_of.get(cursor.fixed(width))
        size, segment_size = cursor.fixed(1), cursor.fixed(1)
        if index is None or segment_size or size != units[index].encoding.address_size:
            continue
        first = cursor.at + (start - cursor.at) % (2 * size)
        count = max(0, end - first) // (2 * size)
        words = sections["aranges"][first : first + count * 2 * size]
        pairs = ints(words.view(f"{sections.order}u{size}"))
        yield index, start, end, Spans.of(pairs[::2], pairs[1::2], index)


def code_ranges(sections: DwarfSections, units: Sequence[Unit]) -> Spans:
    """By address. Those of code that the linker dropped are still among them."""
    tables = {index: spans for index, _, _, spans in address_tables(sections, units)}
    declared = [
        declared_ranges(sections, unit, [unit.attributes], [index])
        for index, unit in enumerate(units)
        if index not in tables
    ]
    return Spans.concat([*tables.values(), *declared])


def declared_ranges(
    sections: DwarfSections, unit: Unit, entries: Sequence[Attributes], owners: Sequence[int]
) -> Spans:
    """By address, the code that each of these entries of the unit says it has."""
    rows = [
        (start % 2**64, end % 2**64, owner % 2**64)
        for entry, owner in zip(entries, owners, strict=True)
        for start, end in _declared(sections, unit, entry)
    ]
    start, end, owner = ints(np.array(rows, np.uint64)).reshape(-1, 3).T
    return Spans(start, end - start, owner)


def _declared(sections: DwarfSections, unit: Unit, entry: Attributes) -> Iterator[tuple[int, int]]:
    low, high, ranges = map(entry.get, (At.LOW_PC, At.HIGH_PC, At.RANGES))
    origin = unit.attributes.get(At.LOW_PC) if ranges else low
    base = _address(sections, unit, origin) if origin else 0
    if ranges and unit.encoding.version >= 5:
        yield from _range_list(sections, unit, ranges, base)
    elif ranges:
        yield from _address_pairs(Cursor(sections, "ranges", ranges.number), unit, base)
    elif low and high:
        absolute = high.form == FORM_ADDR or high.form in ADDRESS_INDEX_FORMS
        yield base, _address(sections, unit, high) if absolute else base + high.number


def _address(sections: DwarfSections, unit: Unit, value: Value) -> int:
    indexed = value.form in ADDRESS_INDEX_FORMS
    return _indexed_address(sections, unit, value.number) if indexed else value.number


def _indexed_address(sections: DwarfSections, unit: Unit, index: int) -> int:
    size = unit.encoding.address_size
    table = unit.number(At.ADDR_BASE, At.GNU_ADDR_BASE) or 0
    return Cursor(sections, "addr", table + index * size).fixed(size)


def _address_pairs(cursor: Cursor, unit: Unit, base: int) -> Iterator[tuple[int, int]]:
    size = unit.encoding.address_size
    while True:
        start, end = cursor.fixed(size), cursor.fixed(size)
        if not start and not end:
            return
        if start == 256**size - 1:
            base = end
        else:
            yield base + start, base + end


def _range_list(
    sections: DwarfSections, unit: Unit, ranges: Value, base: int
) -> Iterator[tuple[int, int]]:
    size, width = unit.encoding.address_size, unit.encoding.offset_size
    cursor = Cursor(sections, "rnglists", ranges.number)
    if ranges.form == FORM_RNGLISTX:
        table = unit.number(At.RNGLISTS_BASE) or 0
        cursor.at = table + ranges.number * width
        cursor.at = table + cursor.fixed(width)

    def indexed() -> int:
        return _indexed_address(sections, unit, cursor.number())

    while (kind := cursor.fixed(1)) != _END:
        if kind in (_BASE_INDEX, _BASE):
            base = indexed() if kind == _BASE_INDEX else cursor.fixed(size)
        elif kind in (_INDEX_LENGTH, _START_LENGTH):
            start = indexed() if kind == _INDEX_LENGTH else cursor.fixed(size)
            yield start, start + cursor.number()
        elif kind == _OFFSETS:
            yield base + cursor.number(), base + cursor.number()
        elif kind == _INDEX_INDEX:
            yield indexed(), indexed()
        elif kind == _START_END:
            yield cursor.fixed(size), cursor.fixed(size)
        else:
            raise cursor.damaged(f"has an entry of unknown kind {kind}")
