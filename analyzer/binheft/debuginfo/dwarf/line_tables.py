"""What opens a unit's line table: how to read its program, and the files that it names."""

import re
from functools import cache, cached_property
from itertools import accumulate, takewhile
from operator import itemgetter
from typing import NamedTuple

from binheft.debuginfo.dwarf.cursor import Cursor, Value
from binheft.debuginfo.dwarf.entries import At
from binheft.debuginfo.dwarf.forms import FORM_STRING, FORM_UDATA, Encoding, Width, widths_of
from binheft.debuginfo.dwarf.sections import DwarfSections
from binheft.debuginfo.dwarf.units import Unit, text_of, unit_text
from binheft.debuginfo.paths import LINK_TIME_UNIT, clean_path, main_source

_PATH, _FOLDER, _TIME, _SIZE = 1, 2, 3, 4
_Layout = tuple[tuple[int, int], ...]
"""What each value of an entry is, and its form."""
_OLD_FOLDER: _Layout = ((_PATH, FORM_STRING),)
_OLD_FILE: _Layout = (*_OLD_FOLDER, (_FOLDER, FORM_UDATA), (_TIME, FORM_UDATA), (_SIZE, FORM_UDATA))
_PATTERNS: dict[int, bytes] = {Width.STRING: rb"[^\0]*\0", Width.NUMBER: rb"[\x80-\xff]*[\0-\x7f]"}


class Opcodes(NamedTuple):
    instruction_size: int
    line_range: int
    operands: bytes
    """How many each standard opcode has, from 1 on. The special ones follow."""


class _Listing(NamedTuple):
    layout: _Layout
    entries: list[int]


class LineTable:
    def __init__(self, sections: DwarfSections, unit: Unit, start: int) -> None:
        self._sections, self._unit = sections, unit
        self._cursor = cursor = Cursor(sections, "line", start)
        self.end, width = cursor.length()
        self._encoding = Encoding(version := cursor.fixed(2), width, unit.encoding.address_size)
        if not 2 <= version <= 5:
            raise cursor.damaged(f"has a table of unknown version {version}")
        cursor.skip(2 * (version >= 5))
        self.program = cursor.end = min(cursor.fixed(width) + cursor.at, self.end)
        instruction_size = cursor.byte()
        cursor.skip(2 + (version >= 4))
        line_range, special = cursor.byte(), cursor.byte()
        if not line_range or not special:
            raise cursor.damaged("has a table with no opcodes")
        operands = cursor.data[cursor.skip(special - 1) : cursor.at].tobytes()
        self.opcodes = Opcodes(instruction_size, line_range, operands)
        self._folder_paths: dict[int, str] = {}

    def path(self, index: int) -> str:
        """Empty if the table has no such file."""
        _, files = self._listings
        index -= self._encoding.version < 5
        if not 0 <= index < len(files.entries):
            return ""
        name, folder = self._entry(files, index)
        if folder not in self._folder_paths:
            self._folder_paths[folder] = self._folder_path(folder)
        return clean_path(name, self._folder_paths[folder])

    def compiled_file(self, output: str) -> str:
        if self._encoding.version >= 5:
            return self.path(0)
        return main_source(map(self.path, range(1, len(self._listings[1].entries) + 1)), output)

    def _folder_path(self, index: int) -> str:
        """Folder 0 is the unit's own, and the others may be relative to it."""
        folders, _ = self._listings
        row = index - (self._encoding.version < 5)
        if index and row < len(folders.entries):
            return clean_path(self._entry(folders, row)[0], self._root)
        return clean_path(self._root)

    @cached_property
    def _root(self) -> str:
        return unit_text(self._sections, self._unit, At.COMP_DIR)

    @cached_property
    def _listings(self) -> tuple[_Listing, _Listing]:
        return self._listing(_OLD_FOLDER), self._listing(_OLD_FILE)

    def _listing(self, layout: _Layout) -> _Listing:
        """Few of the entries are ever needed, so a pattern passes over them."""
        cursor, is_counted = self._cursor, self._encoding.version >= 5
        if is_counted:
            layout = tuple((cursor.number(), cursor.number()) for _ in range(cursor.byte()))
        count, pattern = cursor.number() if is_counted else 0, _pattern(layout, self._encoding)
        found = pattern.findall(cursor.data.data, cursor.at, cursor.end) if pattern else []
        # Before version 5, an empty name ends the list.
        listed = found[:count] if is_counted else takewhile(itemgetter(0), found)
        *entries, cursor.at = accumulate(map(len, listed), initial=cursor.at)
        if len(entries) < count:
            raise cursor.damaged("has a list of files that cannot be read")
        cursor.at += not is_counted
        return _Listing(layout, entries)

    def _entry(self, listing: _Listing, row: int) -> tuple[str, int]:
        self._cursor.at = listing.entries[row]
        values = {kind: self._cursor.value(form, self._encoding) for kind, form in listing.layout}
        name = text_of(self._sections, self._unit, values[_PATH])
        return name, values.get(_FOLDER, Value(0, 0)).number


@cache
def _pattern(layout: _Layout, encoding: Encoding) -> re.Pattern[bytes] | None:
    widths = [widths_of(encoding).get(form, 0) for _, form in layout]
    if _PATH not in dict(layout) or not all(width > 0 or width in _PATTERNS for width in widths):
        return None
    return re.compile(b"".join(_PATTERNS.get(width, b".{%d}" % width) for width in widths), re.S)


def line_table(sections: DwarfSections, unit: Unit) -> LineTable | None:
    start = unit.number(At.STMT_LIST)
    return None if start is None else LineTable(sections, unit, start)


def source_path(sections: DwarfSections, unit: Unit) -> str:
    """The file that was compiled, or empty."""
    name = unit_text(sections, unit, At.NAME)
    if name == "<artificial>":
        return LINK_TIME_UNIT
    if not name:
        # The name is in a .dwo or in dwz's shared file, but the line table here has it too.
        name = unit_text(sections, unit, At.DWO_NAME) or unit_text(sections, unit, At.GNU_DWO_NAME)
        if (table := line_table(sections, unit)) and (listed := table.compiled_file(name)):
            return listed
    return clean_path(name, unit_text(sections, unit, At.COMP_DIR))
