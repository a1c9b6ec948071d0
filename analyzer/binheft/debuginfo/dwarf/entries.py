"""Abbreviations, and the entries that they lay out."""

from enum import IntEnum
from typing import NamedTuple

from binheft.debuginfo.dwarf.cursor import Cursor, Value
from binheft.debuginfo.dwarf.forms import FORM_IMPLICIT_CONST, Encoding


class Tag(IntEnum):
    ARRAY_TYPE = 0x01
    CLASS_TYPE = 0x02
    ENUMERATION_TYPE = 0x04
    COMPILE_UNIT = 0x11
    STRUCTURE_TYPE = 0x13
    SUBROUTINE_TYPE = 0x15
    UNION_TYPE = 0x17
    INLINED_SUBROUTINE = 0x1D
    SUBPROGRAM = 0x2E
    VARIABLE = 0x34
    NAMESPACE = 0x39
    PARTIAL_UNIT = 0x3C
    CALL_SITE = 0x48
    SKELETON_UNIT = 0x4A
    GNU_TEMPLATE_PARAMETER_PACK = 0x4107
    GNU_CALL_SITE = 0x4109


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
    DECL_FILE = 0x3A
    DECLARATION = 0x3C
    EXTERNAL = 0x3F
    SPECIFICATION = 0x47
    RANGES = 0x55
    LINKAGE_NAME = 0x6E
    STR_OFFSETS_BASE = 0x72
    ADDR_BASE = 0x73
    RNGLISTS_BASE = 0x74
    DWO_NAME = 0x76
    MACROS = 0x79
    LOCLISTS_BASE = 0x8C
    MIPS_LINKAGE_NAME = 0x2007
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
