"""The units of what link-time optimisation compiled, which their own tables no longer tell.

gcc puts all code and variables in units of its own, whose entries refer back to those of the
source files. clang keeps the units, but gives them one table of addresses to share.
"""

from collections.abc import Iterator, Sequence
from functools import cache, partial

import numpy as np

from binheft.debuginfo.dwarf.code import declared_ranges
from binheft.debuginfo.dwarf.cursor import FORM_REF_ADDR, Cursor, usual_width
from binheft.debuginfo.dwarf.entries import Abbreviation, At, Attributes, Tag, read_abbreviations
from binheft.debuginfo.dwarf.sections import DwarfSections
from binheft.debuginfo.dwarf.units import Unit
from binheft.debuginfo.spans import Spans
from binheft.model.arrays import NOWHERE, Bytes, Ints, containing, gather, ints, joined

_OP_ADDRX = 0xA1
_LONGEST_EXPRESSION = 12


class Sources:
    """The units that gcc's link-time units refer back to."""

    def __init__(self, sections: DwarfSections, units: Sequence[Unit]) -> None:
        self._sections = sections
        self._starts = ints([unit.start for unit in units])
        self._ends = ints([unit.end for unit in units])

    def code(self, unit: Unit) -> Spans:
        """By address, each function with the unit that it was written in."""
        origins, functions = [], []
        for attributes in _functions(self._sections, unit):
            origin = attributes.get(At.ABSTRACT_ORIGIN)
            if origin and origin.form == FORM_REF_ADDR and origin.number < self._ends[-1]:
                origins.append(origin.number)
                functions.append(attributes)
        owners = containing(self._starts, self._ends, ints(origins))
        spans = declared_ranges(self._sections, unit, functions, owners.tolist())
        return spans.take(spans.owner != NOWHERE)

    def of_variables(self, unit: Unit, entries: Bytes, located: Spans) -> Spans:
        """Of `located_addresses`. A variable's entry has its origin just before its location."""
        width = unit.encoding.offset_size
        origins = gather(
            entries, (located.owner - width).clip(0), f"{self._sections.order}u{width}"
        )
        owners = containing(self._starts, self._ends, ints(origins))
        return Spans.of(located.start, 0, owners).take(owners != NOWHERE)


def _functions(sections: DwarfSections, unit: Unit) -> Iterator[Attributes]:
    """Nearly all of a unit is inside its functions, and gcc says where each of those ends."""
    abbreviations = read_abbreviations(sections, unit.abbreviations)
    cursor = Cursor(sections, "info", unit.children)
    while cursor.at < unit.end:
        if not (code := cursor.number()):
            continue
        if code not in abbreviations:
            raise cursor.damaged("has an entry with no abbreviation")
        attributes = abbreviations[code].read(cursor, unit.encoding)
        if abbreviations[code].tag == Tag.SUBPROGRAM:
            yield attributes
            if At.SIBLING in attributes:
                cursor.at = max(cursor.at, unit.start + attributes[At.SIBLING].number)


def used_indexes(sections: DwarfSections, units: Sequence[Unit]) -> list[Ints]:
    """For each of clang's units, the entries of their shared table that locate its variables.

    They are found by their shape: a variable's abbreviation, and DW_OP_addrx where that says.
    """
    abbreviations = cache(partial(read_abbreviations, sections))
    found = []
    for unit in units:
        entries = sections["info"][unit.children : unit.end]
        operations = np.flatnonzero(entries[:-1] == _OP_ADDRX)
        located = [
            _preceded_by(entries, operations, _encoded(code), _location_at(abbreviation, unit))
            for code, abbreviation in abbreviations(unit.abbreviations).items()
            if abbreviation.tag == Tag.VARIABLE and At.LOCATION in abbreviation.forms
        ]
        starts = (joined(located) + unit.children + 1).tolist()
        found.append(ints([Cursor(sections, "info", at).number() % 2**32 for at in starts]))
    return found


def _location_at(abbreviation: Abbreviation, unit: Unit) -> int:
    """How many bytes of an entry's attributes come before its location's first operation."""
    earlier = list(abbreviation.forms.values())[: list(abbreviation.forms).index(At.LOCATION)]
    return sum(usual_width(value.form, unit.encoding) for value in earlier) + 1


def _preceded_by(entries: Bytes, operations: Ints, code: bytes, distance: int) -> Ints:
    operations = operations[operations >= distance + len(code)]
    codes = gather(entries, operations - distance - len(code), f"S{len(code)}")
    lengths = entries[operations - 1]
    return ints(operations[(codes == code) & (lengths >= 2) & (lengths <= _LONGEST_EXPRESSION)])


def _encoded(code: int) -> bytes:
    return bytes([code]) if code < 0x80 else bytes([code & 0x7F | 0x80]) + _encoded(code >> 7)
