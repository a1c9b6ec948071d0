"""The header and first entry of each compile unit."""

import re
from collections.abc import Iterator, Sequence

import numpy as np

from binheft.debuginfo.dwarf.cursor import Cursor, Value
from binheft.debuginfo.dwarf.entries import At, Attributes, Tag, read_abbreviation
from binheft.debuginfo.dwarf.forms import (
    FORM_LINE_STRP,
    FORM_STRP,
    STRING_INDEX_FORMS,
    Encoding,
    Values,
)
from binheft.debuginfo.dwarf.sections import DwarfSections
from binheft.files import release
from binheft.model.arrays import ints
from binheft.model.frozen import frozen
from binheft.model.names import to_text

_UNIT_COMPILE, _UNIT_PARTIAL, _UNIT_SKELETON = 1, 3, 4
_UNIT_TAGS = bytes([Tag.COMPILE_UNIT, Tag.PARTIAL_UNIT, Tag.SKELETON_UNIT])


@frozen
class Unit:
    start: int
    end: int
    encoding: Encoding
    abbreviations: int
    attributes: Attributes
    children: int
    """Where the entry after the first starts."""

    def number(self, *attributes: At) -> int | None:
        """The value of the first of these attributes that the unit has."""
        return next(
            (self.attributes[at].number for at in attributes if at in self.attributes), None
        )


def read_units(sections: DwarfSections, partial: bool = False) -> Iterator[Unit]:
    """Compile and skeleton units; or else dwz's partial units, which belong to no one source."""
    cursor = Cursor(sections, "info")
    for count, (start, end, width) in enumerate(cursor.tables(), 1):
        # The system maps up to megabytes around each byte read.
        if not count % 16:
            release(sections.image.data)
        version = cursor.fixed(2)
        if not 2 <= version <= 5:
            raise cursor.damaged(f"has a unit of unknown version {version}")
        if version < 5:
            abbreviations, address_size = cursor.offset(width), cursor.fixed(1)
        else:
            kind, address_size = cursor.fixed(1), cursor.fixed(1)
            abbreviations = cursor.offset(width)
            if kind not in ((_UNIT_PARTIAL,) if partial else (_UNIT_COMPILE, _UNIT_SKELETON)):
                continue
            cursor.at += 8 if kind == _UNIT_SKELETON else 0
        if address_size not in (2, 4, 8):
            raise cursor.damaged(f"has a unit with addresses of {address_size} bytes")
        encoding = Encoding(version, width, address_size)
        code = cursor.at
        if cursor.number():
            stored = sections["info"][code : cursor.at].tobytes()
            layout = _find_abbreviation(sections, abbreviations, stored)
            if ((first := read_abbreviation(layout)).tag == Tag.PARTIAL_UNIT) == partial:
                attributes = first.read(cursor, encoding)
                yield Unit(start, end, encoding, abbreviations, attributes, cursor.at)


def unit_values(units: Sequence[Unit], *attributes: At) -> Values:
    """Of the first of these attributes that each unit has."""
    found = [
        next((unit.attributes[at] for at in attributes if at in unit.attributes), Value(0, 0))
        for unit in units
    ]
    numbers = np.array([value.number % 2**64 for value in found], np.uint64)
    return Values(ints([value.form for value in found]), ints(numbers))


def unit_text(sections: DwarfSections, unit: Unit, attribute: At) -> str:
    value = unit.attributes.get(attribute)
    return text_of(sections, unit, value) if value else ""


def _find_abbreviation(sections: DwarfSections, table: int, code: bytes) -> Cursor:
    """A cursor at the tag. Two zeros and then a code occur only where an abbreviation starts."""
    data = sections["abbrev"].data
    cursor = Cursor(sections, "abbrev", table + len(code))
    if data[table : cursor.at] == code:
        return cursor
    pattern = b"\0\0" + re.escape(code) + b"[" + _UNIT_TAGS + b"]"
    found = re.compile(pattern).search(data, table) if 0 <= table < len(data) else None
    if not found:
        raise cursor.damaged("lacks the layout of a unit")
    cursor.at = found.end() - 1
    return cursor


def text_of(sections: DwarfSections, unit: Unit, value: Value) -> str:
    if value.form in STRING_INDEX_FORMS:
        width = unit.encoding.offset_size
        entry = (unit.number(At.STR_OFFSETS_BASE) or 0) + value.number * width
        value = Value(FORM_STRP, Cursor(sections, "str_offsets", entry).offset(width))
    if value.form in (FORM_STRP, FORM_LINE_STRP):
        table = "str" if value.form == FORM_STRP else "line_str"
        return to_text(Cursor(sections, table, value.number).text())
    return to_text(value.text)
