"""The COFF symbol table: that of objects, and the one that mingw leaves in a PE."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from binheft.files import release
from binheft.formats.coff.headers import I386, SYMBOL_SIZE, Headers
from binheft.formats.tables import StringTables, entries, padded_names, without_prefix
from binheft.model.arrays import (
    NOWHERE,
    Bools,
    Bytes,
    Ints,
    among,
    batches,
    flags_of,
    gather,
    ints,
    offsets_of,
    pick,
    spread,
)
from binheft.model.image import Claim, Kind
from binheft.model.names import Names
from binheft.model.sections import Class, Sections
from binheft.model.symbols import SymbolFlag

EXTERNAL, STATIC, LABEL, FILE, SECTION, WEAK_EXTERNAL = 2, 3, 6, 103, 104, 105
_FUNCTION_TYPE = 2
# Section numbers from here up stand for "absolute" and "debug" in a plain object.
_RESERVED_SECTIONS = 0xFF00
# A plain object's section number is the lower half of this one.
_RECORD_HEAD = np.dtype([("name", "<u8"), ("value", "<u4"), ("number", "<i4")])
_RELEASE_EVERY = 1 << 24
_MARKS = (b"$", b".L", b".weak.")


class SymbolTable:
    """One row a symbol, of every member in turn. Auxiliary records are not rows."""

    def __init__(self, headers: Headers) -> None:
        self.headers = headers
        data = headers.data
        headers.string_size  # noqa: B018 (refuses a table that the file does not hold)
        counts, firsts = headers.symbol_count, offsets_of(headers.symbol_count)
        # The last byte of a record counts the auxiliary records that follow it.
        extra = np.concatenate([records[:, -1].copy() for records in _records(headers)])
        holders = np.flatnonzero(extra)
        ends = firsts + counts
        left = ends[np.searchsorted(ends, holders, "right")] - holders - 1
        extra[holders] = np.minimum(extra[holders], left)
        self._primary = _primary_records(extra)
        rows = np.flatnonzero(self._primary)
        # Narrow types, since a large library has millions of rows.
        self.member: Ints = np.repeat(np.arange(len(counts), dtype=np.int32), counts)[rows]
        self.step: Ints = headers.symbol_size.astype(np.int16)[self.member]
        self.extra: Ints = extra[rows].astype(np.int16)
        origin = headers.symbol_table - firsts * headers.symbol_size
        self.entry: Ints = origin[self.member] + rows * self.step
        stored = gather(data, self.entry, _RECORD_HEAD)
        self.storage: Bytes = data[self.entry + self.step - 2]
        self.is_function: Bools = data[self.entry + self.step - 4] >> 4 & 3 == _FUNCTION_TYPE
        release(data)
        self._name_field = stored["name"].copy()
        self.value = ints(stored["value"])
        number = stored["number"]
        short = np.where(number & 0xFFFF >= _RESERVED_SECTIONS, -1, number & 0xFFFF)
        self.number: Ints = np.where(self.step == SYMBOL_SIZE, short, number)

    def __len__(self) -> int:
        return len(self.entry)

    def row_of(self, member: Ints, index: Ints) -> Ints:
        """The row of a member's record, as relocations number them, or NOWHERE."""
        counts = self.headers.symbol_count
        record = np.where(index < counts[member], offsets_of(counts)[member] + index, NOWHERE)
        return pick(np.where(self._primary, np.cumsum(self._primary) - 1, NOWHERE), record)

    def section_row(self, member: Ints, number: Ints) -> Ints:
        valid = (number > 0) & (number <= self.headers.section_count[member])
        return np.where(valid, self.headers.first_section[member] + number - 1, NOWHERE)

    def auxiliary(self, rows: Ints, offset: int, dtype: str) -> Ints:
        """A field of the first auxiliary record of each of these rows."""
        return ints(gather(self.headers.data, self.entry[rows] + self.step[rows] + offset, dtype))

    @cached_property
    def section(self) -> Ints:
        return self.section_row(self.member, self.number)

    @cached_property
    def common(self) -> Bools:
        """Tentative definitions, whose value is their size."""
        common: Bools = (self.storage == EXTERNAL) & (self.number == 0) & (self.value > 0)
        return common

    @cached_property
    def defines_section(self) -> Bools:
        """Section symbols that have the auxiliary record with the COMDAT selection."""
        defines: Bools = (self.storage == STATIC) & (self.extra > 0) & ~self.is_function
        return defines & (self.section >= 0)

    @cached_property
    def names_section(self) -> Bools:
        named: Bools = (self.storage == SECTION) | self.defines_section
        rows = np.flatnonzero((self.storage == STATIC) & ~named & ~self.is_mark)
        named[rows] = self.spelled.take(rows).startswith(b".")
        return named

    @cached_property
    def is_mark(self) -> Bools:
        """Compilers' labels: `$LN5`, `$SG1234`, `$unwind$f`, `.LC0`."""
        return np.equal(self.storage, LABEL) | self.spelled.startswith(*_MARKS)

    def _long_names(self) -> tuple[Ints, Ints]:
        """The rows whose name has more than eight bytes, and where it is in their string table."""
        field = self._name_field
        rows = np.flatnonzero((field & 0xFFFFFFFF == 0) & (field != 0))
        return rows, ints(field[rows] >> 32)

    def short_names(self, rows: Ints | Bools) -> Names:
        """Empty for a name that is in the string table."""
        return padded_names(self._name_field[rows])

    @cached_property
    def spelled(self) -> Names:
        """As the file has them, with the underscore of 32-bit x86."""
        headers, (long, index) = self.headers, self._long_names()
        is_short = np.ones(len(self), bool)
        is_short[long] = False
        short = self.short_names(is_short)
        strings = StringTables.read(
            headers.data, headers.string_table, headers.string_size, short.blob
        )
        starts = np.empty(len(self), np.int64)
        starts[is_short], starts[long] = short.starts, strings.starts(self.member[long], index)
        return Names.terminated(strings.blob, starts)

    @cached_property
    def name(self) -> Names:
        is_x86 = self.headers.machine == I386
        if not is_x86.any():
            return self.spelled
        prefixed = is_x86[self.member] & self.spelled.startswith(b"_")
        return without_prefix(self.spelled, prefixed)

    def file_names(self, rows: Ints) -> Names:
        """The source files that these FILE rows name."""
        start = self.entry[rows] + self.step[rows]
        ends = start + self.extra[rows] * self.step[rows]
        spans = zip(start.tolist(), ends.tolist(), strict=True)
        fields = [self.headers.data[begin:end].tobytes() for begin, end in spans]
        names = Names.of(field.partition(b"\0")[0] for field in fields)
        # GNU tools put a long one in the string table, as they do for symbols.
        index = ints([int.from_bytes(field[4:8], "little") for field in fields])
        long = np.flatnonzero((names.lengths == 0) & (index > 0))
        return names.replaced(long, self.headers.long_names(self.member[rows[long]], index[long]))

    def flags(self, sections: Sections) -> Ints:
        """All but what depends on the file's kind: EXPORTED, and which sizes are known."""
        in_code = pick(sections.classes, self.section) == Class.CODE
        weak = (self.storage == WEAK_EXTERNAL) | self.common
        external = (self.storage == EXTERNAL) | weak
        flags = {
            SymbolFlag.FUNCTION: self.is_function | in_code & ~self.is_mark & ~self.names_section,
            SymbolFlag.GLOBAL: external,
            SymbolFlag.WEAK: weak,
            SymbolFlag.UNDEFINED: external & (self.number == 0) & ~self.common,
            SymbolFlag.LABEL: self.is_mark,
        }
        return flags_of(flags)

    def owns_bytes(self, sections: Sections) -> Bools:
        """False for section, file and debug entries, and for labels inside a function."""
        in_code = pick(sections.classes, self.section) == Class.CODE
        placed = among(self.storage, (EXTERNAL, STATIC, LABEL)) & (self.section >= 0)
        owns: Bools = placed & ~self.names_section & ~(self.is_mark & in_code)
        return owns

    def claims(self, sections: Sections, cause: Ints) -> list[Claim]:
        """Each symbol's records and name, charged to `cause`."""
        records = sections.at_offset(self.entry)
        long, index = self._long_names()
        member = self.member[long]
        size = np.minimum(self.spelled.lengths[long] + 1, self.headers.string_size[member] - index)
        names = sections.at_offset(self.headers.string_table[member] + index)
        kind = Kind.SYMBOL_ENTRY
        return [
            entries(kind, "[symbol table]", records, ints(self.extra + 1) * self.step, cause),
            entries(kind, "[string table]", names, size, cause[long]),
        ]


def may_have_commons(headers: Headers) -> bool:
    """A quick look that spares reading the table. An auxiliary record can pass for one."""
    for records in _records(headers):
        undefined = records[(records[:, -2] == EXTERNAL) & (records[:, 12] == 0)]
        if (undefined[:, 8:12].any(axis=1) & ~undefined[:, 13:-4].any(axis=1)).any():
            return True
    return False


def _records(headers: Headers) -> Iterator[Bytes]:
    """Each member's table, one row a record."""
    tables = np.column_stack([headers.symbol_table, headers.symbol_count, headers.symbol_size])
    for rows in batches(headers.members.size, _RELEASE_EVERY):
        for start, count, step in tables[rows].tolist():
            yield headers.data[start : start + count * step].reshape(count, step)
        release(headers.data)


def _primary_records(extra: Bytes) -> Bools:
    """Which records are symbols. An auxiliary record's last byte can look like a count too."""
    candidates = ints(np.flatnonzero(extra))
    reach = candidates + extra[candidates]
    if (candidates[1:] <= reach[:-1]).any():
        real, reached = [], -1
        for record, last in zip(candidates.tolist(), reach.tolist(), strict=True):
            if record > reached:
                real.append(record)
                reached = last
        candidates = ints(real)
    primary = np.ones(len(extra), bool)
    primary[spread(candidates + 1, ints(extra[candidates]))] = False
    return primary
