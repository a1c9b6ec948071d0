"""The abbreviations of many units as columns: how each kind of entry is laid out."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from binheft.debuginfo.dwarf.forms import (
    FIRST_VENDOR_FORM,
    FORM_IMPLICIT_CONST,
    LAST_STANDARD_FORM,
    Width,
    numbers_at,
    value_ends,
    widths_of,
)
from binheft.debuginfo.dwarf.lanes import DAMAGED, marked_records
from binheft.debuginfo.dwarf.sections import DwarfSections
from binheft.debuginfo.dwarf.units import Unit
from binheft.model.arrays import (
    NOWHERE,
    Bytes,
    Ints,
    Records,
    among,
    distinct,
    filled,
    ints,
    offsets_of,
    spread,
)
from binheft.model.errors import MalformedError

_FORMS = 1 << 13
_FIELD, _LAST_FIELD = 2, 3
# Compilers number their layouts from 1 with no gaps.
_SPARSEST = 128


class Layouts:
    """A row for each code of each table. A table's row 0 is the entry that ends some children.

    A layout's *fields* close with one that has no attribute. A *stretch* is the fields up to that,
    or to one of varying width: all that can be passed over in one step.
    """

    def __init__(self, sections: DwarfSections, units: Sequence[Unit]) -> None:
        self._info, self._order, data = sections["info"], sections.order, sections["abbrev"]
        tables = {(unit.abbreviations, unit.encoding): 0 for unit in units}
        tables = {table: index for index, table in enumerate(tables)}
        starts = ints([start for start, _ in tables])
        fields, field_counts = _fields(data, starts)
        self.attribute, after = numbers_at(data, fields)
        self.form, self.constant_at = numbers_at(data, after)
        closes = np.flatnonzero(self.attribute == 0)
        self._first_field = np.append(0, closes + 1)

        # A layout's code and tag follow the layout before it.
        first = np.searchsorted(closes, offsets_of(field_counts))
        heads = np.roll(self.constant_at[closes], 1)
        heads[first] = starts
        code, after = numbers_at(data, heads)
        tag, after = numbers_at(data, after)
        counts = np.diff(first, append=len(closes))
        if ((code <= 0) | (code > _SPARSEST * np.repeat(counts, counts))).any():
            raise MalformedError("damaged: .debug_abbrev has a code that is out of range")
        last_codes = np.maximum.reduceat(code, first) + 1
        bases = offsets_of(last_codes + 1)
        table = ints([tables[unit.abbreviations, unit.encoding] for unit in units])
        self._base, self._last_code = bases[table], last_codes[table]
        self._rows = np.repeat(bases, counts) + code
        self._count = int((last_codes + 1).sum())

        encodings = list({encoding for _, encoding in tables})
        widths = np.full((len(encodings), _FORMS), Width.UNKNOWN, np.int8)
        for row, encoding in zip(widths, encodings, strict=True):
            row[[0, *widths_of(encoding)]] = [0, *widths_of(encoding).values()]
        kinds = np.repeat([encodings.index(encoding) for _, encoding in tables], field_counts)
        self.width = widths[kinds, self.form.clip(0, _FORMS - 1)]
        self._cut_stretches()
        self._fields_of: dict[tuple[int, ...], Ints] = {}

        self.tag = self._by_row(tag, 0)
        self.has_children = self._by_row(data.take(after, mode="clip"), 0) != 0
        self.is_end = np.zeros(self._count, bool)
        self.is_end[bases] = True
        is_known = np.minimum.reduceat(self.width, self._first_field[:-1]) > Width.UNKNOWN
        self.is_known = self.is_end | (self._by_row(is_known, 0) != 0)

    def _by_row(self, values: Records, missing: int) -> Ints:
        column = filled(self._count, missing)
        column[self._rows] = values
        return column

    def _cut_stretches(self) -> None:
        """After them comes an empty one, for rows with no layout."""
        last = np.flatnonzero((self.width < 0) | (self.attribute == 0))
        self._reach = np.append(0, np.cumsum(self.width.clip(0), dtype=np.int64))
        self._stretch_start = np.append(0, last + 1)
        self._fixed = np.append(np.diff(self._reach[self._stretch_start]), 0)
        self._varying = np.append(self.width[last].clip(max=0), np.int8(0))
        first = np.searchsorted(self._stretch_start, self._first_field[:-1])
        self._first_stretch = self._by_row(first, len(last))

    def of_entries(self, at: Ints, unit: Ints) -> tuple[Ints, Ints]:
        """The row of each entry's layout, and where its values start."""
        code, values = numbers_at(self._info, at)
        code = np.minimum(code.view(np.uint64), self._last_code.take(unit).view(np.uint64))
        return self._base.take(unit) + code.view(np.int64), values

    def entry_ends(self, row: Ints, values: Ints) -> Ints:
        stretch = self._first_stretch.take(row)
        ends = values + self._fixed.take(stretch)
        going = (self._varying.take(stretch) != 0).nonzero()[0]
        at, stretch = ends[going], stretch[going]
        while len(going):
            at = value_ends(self._info, at, self._varying.take(stretch), self._order)
            stretch += 1
            at += self._fixed.take(stretch)
            ends[going] = at
            more = (self._varying.take(stretch) != 0).nonzero()[0]
            going, at, stretch = going[more], at[more], stretch[more]
        return ints(ends)

    def field_of(self, *attributes: int) -> Ints:
        """For each row, its field with one of these attributes, or NOWHERE."""
        if attributes not in self._fields_of:
            found = filled(len(self._rows), NOWHERE)
            fields = np.flatnonzero(among(self.attribute, attributes))
            found[np.searchsorted(self._first_field, fields, "right") - 1] = fields
            self._fields_of[attributes] = self._by_row(found, NOWHERE)
        return self._fields_of[attributes]

    def last_stored(self) -> Ints:
        """For each row, its last field that takes any bytes, or NOWHERE."""
        stored = np.append(NOWHERE, np.flatnonzero(self.width))
        last = stored[np.searchsorted(stored, self._first_field[1:]) - 1]
        return self._by_row(np.where(last >= self._first_field[:-1], last, NOWHERE), NOWHERE)

    def places(self, field: Ints, row: Ints, values: Ints) -> Ints:
        """Where each entry stores its field."""
        at, stretch = values.copy(), self._first_stretch[row]
        going = np.flatnonzero(self._stretch_start[stretch + 1] <= field)
        while len(going):
            own = stretch[going]
            varying = at[going] + self._fixed[own]
            at[going] = value_ends(self._info, varying, self._varying[own], self._order)
            stretch[going] += 1
            going = going[self._stretch_start[own + 2] <= field[going]]
        return ints(at + self._reach[field] - self._reach[self._stretch_start[stretch]])


def _fields(data: Bytes, tables: Ints) -> tuple[Ints, Ints]:
    """Where the fields of each table in turn are, and how many each has."""
    if tables.min() < 0 or tables.max() >= len(data):
        raise MalformedError("damaged: .debug_abbrev lacks a unit's table")
    starts = distinct(tables)
    ends = np.append(starts[1:], len(data))
    firsts = np.minimum(_past_head(data, starts), ends)
    fields, marks = marked_records(firsts, ends, partial(_field_ends, data, ends), "abbrev")
    first = np.searchsorted(fields, tables)
    lasts = np.append(np.flatnonzero(marks == _LAST_FIELD), len(fields))
    last = lasts[np.searchsorted(lasts, first)]
    if (np.append(fields, len(data))[last] >= ends[np.searchsorted(starts, tables)]).any():
        raise MalformedError("damaged: .debug_abbrev has a table that does not end")
    return fields[spread(first, last + 1 - first)], last + 1 - first


def _field_ends(data: Bytes, limits: Ints, at: Ints, table: Ints) -> tuple[Ints, Bytes]:
    """A closing field takes the next layout's head with it."""
    attribute, ends = numbers_at(data, at)
    form, ends = numbers_at(data, ends)
    constants = (form == FORM_IMPLICIT_CONST).nonzero()[0]
    ends[constants] = numbers_at(data, ends[constants])[1]
    marks, closing = np.full(len(at), _FIELD, np.uint8), (attribute == 0).nonzero()[0]
    last = closing[data.take(ends[closing], mode="clip") == 0]
    ends[closing] = _past_head(data, ends[closing])
    marks[last], ends[last] = _LAST_FIELD, limits[table[last]]
    is_form = (form <= LAST_STANDARD_FORM) | (form >= FIRST_VENDOR_FORM)
    marks[~is_form | ((form == 0) != (attribute == 0))] = DAMAGED
    return ends, marks


def _past_head(data: Bytes, at: Ints) -> Ints:
    """A code, a tag, and whether there are children."""
    return numbers_at(data, numbers_at(data, at)[1])[1] + 1
