"""Reading DWARF's numbers, strings and attribute forms one after another."""

import re
from collections.abc import Iterator
from typing import Literal, NamedTuple

from binheft.debuginfo.dwarf.forms import FORM_INDIRECT, OFFSET_FORMS, Encoding, Width, widths_of
from binheft.debuginfo.dwarf.sections import DwarfSections
from binheft.formats import leb128
from binheft.model.errors import MalformedError

_TEXT = re.compile(rb"[^\0]{0,65535}\0")
_DWARF64 = 0xFFFFFFFF


class Value(NamedTuple):
    form: int
    number: int
    text: bytes = b""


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
        width = widths_of(encoding).get(form)
        if width is None:
            raise self.damaged(f"uses unknown form {form:#x}")
        if width >= 0:
            return Value(form, self.offset(width) if form in OFFSET_FORMS else self.fixed(width))
        if width == Width.STRING:
            return Value(form, 0, self.text())
        number = self.number() if width in (Width.NUMBER, Width.BLOCK) else self.fixed(-width)
        self.at += 0 if width == Width.NUMBER else number
        return Value(form, number)
