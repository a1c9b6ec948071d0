"""The addresses of each unit's code."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from binheft.debuginfo.dwarf.cursor import Cursor
from binheft.debuginfo.dwarf.entries import At
from binheft.debuginfo.dwarf.sections import DwarfSections
from binheft.debuginfo.dwarf.units import Unit, unit_values
from binheft.debuginfo.spans import Spans
from binheft.model.arrays import ints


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
    rest = ints([index for index in range(len(units)) if index not in tables])
    if not len(rest):
        return Spans.concat(list(tables.values()))
    from binheft.debuginfo.dwarf.addresses import Addresses

    asked = [units[index] for index in rest.tolist()]
    low, high, listed = (unit_values(asked, at) for at in (At.LOW_PC, At.HIGH_PC, At.RANGES))
    declared = Addresses(sections, asked).of_code(np.arange(len(asked)), low, high, listed)
    return Spans.concat([*tables.values(), replace(declared, owner=rest[declared.owner])])
