"""Reading DWARF's numbers, strings and attribute forms one after another."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple

from binheft.debuginfo.dwarf.sections import DwarfSections
from binheft.formats import leb128
from binheft.model.errors import MalformedError

FORM_ADDR, FORM_STRING, FORM_STRP, FORM_INDIRECT = 0x01, 0x08, 0x0E, 0x16
FORM_REF_ADDR, FORM_LINE_STRP, FORM_IMPLICIT_CONST, FORM_RNGLISTX = 0x10, 0x1F, 0x21, 0x23
STRING_INDEX_FORMS = frozenset({0x1A, 0x25, 0x26, 0x27, 0x28, 0x1F02})
ADDRESS_INDEX_FORMS = frozenset({0x1B, 0x29, 0x2A, 0x2B, 0x2C, 0x1F01})

_FORMS_OF_WIDTH = {
    0: (0x19,),
    1: (0x0B, 0x0C, 0x11, 0x25, 0x29),
    2: (0x05, 0x12, 0x26, 0x2A),
    3: (0x27, 0x2B),
    4: (0x06, 0x13, 0x1C, 0x28, 0x2C),
    8: (0x07, 0x14, 0x20, 0x24),
    16: (0x1E,),
}
_WIDTH = {form: width for width, forms in _FORMS_OF_WIDTH.items() for form in forms}
_OFFSET_FORMS = frozenset({FORM_STRP, FORM_LINE_STRP, 0x17, 0x1D, 0x1F20, 0x1F21})
_LEB_FORMS = frozenset({0x0D, 0x0F, 0x15, 0x1A, 0x1B, 0x22, FORM_RNGLISTX, 0x1F01, 0x1F02})
_BLOCK_LENGTH_WIDTH = {0x0A: 1, 0x03: 2, 0x04: 4, 0x09: 0, 0x18: 0}
_TEXT = re.compile(rb"[^\0]{0,65535}\0")
_DWARF64 = 0xFFFFFFFF


class Value(NamedTuple):
    form: int
    number: int
    text: bytes = b""


@dataclass(frozen=True)
class Encoding:
    version: int
    offset_size: int
    address_size: int


def usual_width(form: int, encoding: Encoding) -> int:
    """Of a value that is no block or string. A LEB128 number is taken to be small."""
    if form in _OFFSET_FORMS or form == FORM_REF_ADDR:
        return encoding.offset_size
    return 0 if form == FORM_IMPLICIT_CONST else _WIDTH.get(form, 1)


class Cursor(leb128.Cursor):
    def __init__(self, sections: DwarfSections, name: str, at: int = 0) -> None:
        data = sections[name]
        super().__init__(data, at if at >= 0 else len(data), len(data), f".debug_{name}")
        self._sections = sections
        self._name = name
        self._order: Literal["little", "big"] = "little" if sections.order == "<" else "big"

    def damaged(self, problem: str) -> MalformedError:
        return MalformedError(f"damaged: {self.what} {problem}")

    def fixed(self, width: int) -> int:
        return int.from_bytes(self._view[self.skip(width) : self.at], self._order)

    def offset(self, width: int) -> int:
        """An offset into another section, which an object leaves to a relocation."""
        return self._sections.addend(self._name, self.at) + self.fixed(width)

    def text(self) -> bytes:
        match = _TEXT.match(self._view, self.at) if self else None
        if not match:
            raise self.damaged("lacks a string that a unit names")
        self.at = match.end()
        return match[0][:-1]

    def length(self) -> tuple[int, int]:
        """Read the length that opens a table: where the table ends, and its offsets' width."""
        length, width = self.fixed(4), 4
        if length == _DWARF64:
            length, width = self.fixed(8), 8
        if self.at + length > self.end:
            raise self.damaged("has a unit that runs past its end")
        return self.at + length, width

    def tables(self) -> Iterator[tuple[int, int, int]]:
        """Stop after the length of each table in turn: its start, its end, its offsets' width."""
        while self.at + 4 < self.end:
            start = self.at
            end, width = self.length()
            if end > self.at:
                yield start, end, width
            self.at = end

    def value(self, form: int, encoding: Encoding) -> Value:
        if form == FORM_INDIRECT:
            form = self.number()
        if form in _WIDTH:
            return Value(form, self.fixed(_WIDTH[form]))
        if form in _OFFSET_FORMS or (form == FORM_REF_ADDR and encoding.version > 2):
            return Value(form, self.offset(encoding.offset_size))
        if form in (FORM_ADDR, FORM_REF_ADDR):
            return Value(form, self.fixed(encoding.address_size))
        if form in _LEB_FORMS:
            return Value(form, self.number())
        if form == FORM_STRING:
            return Value(form, 0, self.text())
        if form not in _BLOCK_LENGTH_WIDTH:
            raise self.damaged(f"uses unknown form {form:#x}")
        width = _BLOCK_LENGTH_WIDTH[form]
        size = self.fixed(width) if width else self.number()
        self.at += size
        return Value(form, size)
