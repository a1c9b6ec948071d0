"""Which unit each byte of the debug sections themselves belongs to."""

import re
from bisect import bisect_left
from collections import Counter
from collections.abc import Sequence

import numpy as np

from binheft.debuginfo.dwarf.code import address_tables
from binheft.debuginfo.dwarf.cursor import Cursor
from binheft.debuginfo.dwarf.entries import At
from binheft.debuginfo.dwarf.scan import up_to_next
from binheft.debuginfo.dwarf.sections import DwarfSections
from binheft.debuginfo.dwarf.strings import StringOwners
from binheft.debuginfo.dwarf.units import Unit
from binheft.debuginfo.spans import Spans
from binheft.model.arrays import NOWHERE, Bytes, among, ints

# The attributes by which a unit's first entry points into its own table of each section.
_POINTERS = {
    "line": (At.STMT_LIST,),
    "addr": (At.ADDR_BASE,),
    "str_offsets": (At.STR_OFFSETS_BASE,),
    "rnglists": (At.RNGLISTS_BASE, At.RANGES),
    "loclists": (At.LOCLISTS_BASE,),
}
# In an abbreviation: DW_AT_ranges, or DW_AT_location or DW_AT_frame_base, as DW_FORM_sec_offset.
_LIST_USES = {
    "rnglists": re.compile(rb"\x55\x17"),
    "loclists": re.compile(rb"(?<!\0\0)[\x02\x40]\x17"),
}


class _Tables:
    """A section that is a row of tables, each opened by its length, and one unit's."""

    def __init__(self, sections: DwarfSections, name: str) -> None:
        self.name = name
        self._order = sections.order
        tables = list(Cursor(sections, name).tables())
        self._starts = [start for start, _, _ in tables]
        self._ends = [end for _, end, _ in tables]
        self._owner = [NOWHERE] * len(tables)
        self._shared: list[int] = []
        self._next = 0

    def add(self, index: int, unit: Unit, entries: Bytes, abbreviations: Bytes) -> None:
        if unit.encoding.version < 5 and self.name != "line":
            return
        pointer = unit.number(*_POINTERS[self.name])
        if pointer is not None:
            # A base points past its table's header, so at the very end of an empty one.
            table = bisect_left(self._ends, pointer + (self.name == "line"))
        elif self._refers_to_next(unit, entries, abbreviations):
            table = self._next
        else:
            return
        if table < len(self._owner) and self._owner[table] == NOWHERE:
            self._owner[table] = index
            self._next = table + 1
        elif table < len(self._owner):
            self._shared.append(table)

    def _refers_to_next(self, unit: Unit, entries: Bytes, abbreviations: Bytes) -> bool:
        """gcc gives no base for lists. Tables are in the order of the units that have lists."""
        uses = _LIST_USES.get(self.name)
        if not uses or self._next == len(self._owner) or not uses.search(abbreviations.data):
            return False
        width = unit.encoding.offset_size
        first_list = np.array(self._starts[self._next] + 4 + 2 * width)
        return first_list.astype(f"{self._order}u{width}").tobytes() in entries.tobytes()

    def spans(self) -> Spans:
        spans = Spans.of(self._starts, ints(self._ends) - ints(self._starts), self._owner)
        return spans.take((spans.owner >= 0) & ~among(np.arange(len(spans)), self._shared))


class DebugBytes:
    """Show it each unit in order. Compressed sections are left out: no byte has one owner."""

    def __init__(self, sections: DwarfSections, units: Sequence[Unit]) -> None:
        self._sections = sections
        self._units = units
        names = [name for name in _POINTERS if self._is_plain(name)]
        # Before version 5, split DWARF's address tables have no header to give their length.
        if any(At.GNU_ADDR_BASE in unit.attributes for unit in units):
            names = [name for name in names if name != "addr"]
        self._tables = [_Tables(sections, name) for name in names]
        # The units that clang compiles at link time share their tables, so those are no one's.
        bases = [base for unit in units if (base := unit.number(At.STR_OFFSETS_BASE)) is not None]
        has_owners = self._is_plain("str") and len(set(bases)) == len(bases)
        self._strings = StringOwners(sections) if has_owners else None
        self._abbreviations = up_to_next(sections["abbrev"], [u.abbreviations for u in units])
        macros = [unit.number(At.MACROS, At.GNU_MACROS) for unit in units]
        self._macros = up_to_next(sections["macro"], macros)

    def _is_plain(self, name: str) -> bool:
        return self._sections.position(name) != NOWHERE

    def add(self, index: int, entries: Bytes) -> None:
        unit = self._units[index]
        abbreviations = self._sections["abbrev"][self._abbreviations[index]]
        for tables in self._tables:
            tables.add(index, unit, entries, abbreviations)
        if self._strings:
            self._strings.add(index, unit, entries, self._sections["macro"][self._macros[index]])

    def spans(self) -> Spans:
        """By position."""
        units = self._units
        found = {tables.name: tables.spans() for tables in self._tables}
        found["info"] = _between([(unit.start, unit.end, i) for i, unit in enumerate(units)])
        found["aranges"] = _between(
            [(start, end, i) for i, start, end, _ in address_tables(self._sections, units)]
        )
        for name, parts in (("abbrev", self._abbreviations), ("macro", self._macros)):
            users = Counter(part.start for part in parts if part.stop)
            own = [(p.start, p.stop, i) for i, p in enumerate(parts) if users[p.start] == 1]
            found[name] = _between(own)
        if self._strings:
            found["str"] = self._strings.spans()
        return Spans.concat(
            [
                Spans(spans.start + self._sections.position(name), spans.size, spans.owner)
                for name, spans in found.items()
                if self._is_plain(name)
            ]
        )


def _between(rows: list[tuple[int, int, int]]) -> Spans:
    start, end, owner = ints(rows).reshape(-1, 3).T
    return Spans(start, end - start, owner).take(end > start)
