"""Abbreviations, and the entries that they lay out."""

from enum import IntEnum
from typing import NamedTuple

from binheft.debuginfo.dwarf.cursor import FORM_IMPLICIT_CONST, Cursor, Encoding, Value
from binheft.debuginfo.dwarf.sections import DwarfSections


class Tag(IntEnum):
    COMPILE_UNIT = 0x11
    SUBPROGRAM = 0x2E
    VARIABLE = 0x34
    PARTIAL_UNIT = 0x3C
    SKELETON_UNIT = 0x4A


class At(IntEnum):
    SIBLING = 0x01
    LOCATION = 0x02
    NAME = 0x03
    STMT_LIST = 0x10
    LOW_PC = 0x11
    HIGH_PC = 0x12
    COMP_DIR = 0x1B
    PRODUCER = 0x25
    ABSTRACT_ORIGIN = 0x31
    RANGES = 0x55
    STR_OFFSETS_BASE = 0x72
    ADDR_BASE = 0x73
    RNGLISTS_BASE = 0x74
    DWO_NAME = 0x76
    MACROS = 0x79
    LOCLISTS_BASE = 0x8C
    GNU_MACROS = 0x2119
    GNU_DWO_NAME = 0x2130
    GNU_ADDR_BASE = 0x2133


Attributes = dict[int, Value]


class Abbreviation(NamedTuple):
    tag: int
    forms: dict[int, Value]
    """For each attribute in turn, its form, and its value if that is not in the entry."""

    def read(self, entry: Cursor, encoding: Encoding) -> Attributes:
        return {
            attribute: own if own.form == FORM_IMPLICIT_CONST else entry.value(own.form, encoding)
            for attribute, own in self.forms.items()
        }


def read_abbreviation(layout: Cursor) -> Abbreviation:
    """`layout` is at the tag, and ends up at the next abbreviation."""
    tag, _has_children = layout.number(), layout.byte()
    forms = {}
    while attribute := layout.number():
        form = layout.number()
        forms[attribute] = Value(form, layout.number() if form == FORM_IMPLICIT_CONST else 0)
    layout.at += 1
    return Abbreviation(tag, forms)


def read_abbreviations(sections: DwarfSections, table: int) -> dict[int, Abbreviation]:
    """By code."""
    layout = Cursor(sections, "abbrev", table)
    return {code: read_abbreviation(layout) for code in iter(layout.number, 0)}
