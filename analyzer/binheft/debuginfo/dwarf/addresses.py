"""The addresses that entries say their code has: from low to high, or in a list of ranges."""

from collections.abc import Callable, Sequence
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from binheft.debuginfo.dwarf.entries import At
from binheft.debuginfo.dwarf.forms import (
    ADDRESS_INDEX_FORMS,
    FORM_ADDR,
    FORM_RNGLISTX,
    Values,
    fixed_at,
    numbers_at,
)
from binheft.debuginfo.dwarf.lanes import chains, windows
from binheft.debuginfo.dwarf.sections import DwarfSections
from binheft.debuginfo.dwarf.units import Unit, unit_values
from binheft.debuginfo.spans import Spans
from binheft.model.arrays import Bytes, Ints, among, ints, joined, stable_order
from binheft.model.errors import MalformedError

# Entries may share a list, so a small section could ask for any amount of work.
_MOST_SHARING, _ALWAYS_READ = 4, 1 << 20


class _Kind(IntEnum):
    END, BASE_INDEX, INDEX_INDEX, INDEX_LENGTH, OFFSETS, BASE, START_END, START_LENGTH = range(8)
    UNKNOWN = 8


_NONE, _NUMBER, _ADDRESS = range(3)
_OPERANDS = np.array(
    [
        [_NONE, _NUMBER, _NUMBER, _NUMBER, _NUMBER, _ADDRESS, _ADDRESS, _ADDRESS, _NONE],
        [_NONE, _NONE, _NUMBER, _NUMBER, _NUMBER, _NONE, _ADDRESS, _NUMBER, _NONE],
    ],
    np.int8,
)


class _Items(NamedTuple):
    """Of range lists."""

    kind: Ints
    first: Ints
    second: Ints
    end: Ints


_ItemReader = Callable[[Bytes, str, Ints, Ints], _Items]


class Addresses:
    """`unit` is always an index into `units` for each value."""

    def __init__(self, sections: DwarfSections, units: Sequence[Unit]) -> None:
        self._sections = sections
        encodings = ints([unit.encoding for unit in units]).reshape(-1, 3)
        self._version, self._offset_size, self._size = encodings.T
        self._table = unit_values(units, At.ADDR_BASE, At.GNU_ADDR_BASE).number
        self._lists = unit_values(units, At.RNGLISTS_BASE).number
        self._base = self._resolved(np.arange(len(units)), unit_values(units, At.LOW_PC))

    def of_code(self, unit: Ints, low: Values, high: Values, listed: Values) -> Spans:
        """The owner of each range is its entry's row."""
        rows = np.flatnonzero((listed.form == 0) & (low.form != 0) & (high.form != 0))
        start = self._resolved(unit, low)
        is_address = among(high.form, (FORM_ADDR, *ADDRESS_INDEX_FORMS))
        size = self._resolved(unit, high) - start * is_address
        parts = [Spans(start[rows], size[rows], rows)]

        at, rows = listed.number.copy(), np.flatnonzero(listed.form == FORM_RNGLISTX)
        table, width = self._lists[unit[rows]], self._offset_size[unit[rows]]
        at[rows] = table + self._read("rnglists", table + at[rows] * width, width)
        is_old = self._version[unit] < 5
        for name, reader, is_own in (
            ("ranges", _pairs, is_old),
            ("rnglists", _list_items, ~is_old),
        ):
            if len(rows := np.flatnonzero((listed.form != 0) & is_own)):
                found = self._listed(name, reader, at[rows], unit[rows])
                parts.append(Spans(found.start, found.size, rows[found.owner]))
        return Spans.concat(parts)

    def indexed(self, unit: Ints, index: Ints) -> Ints:
        return self._read("addr", self._table[unit] + index * self._size[unit], self._size[unit])

    def _read(self, section: str, at: Ints, width: Ints) -> Ints:
        data = self._sections[section]
        if ((at < 0) | (at > len(data) - width)).any():
            raise MalformedError(f"damaged: .debug_{section} lacks an entry that a unit names")
        return fixed_at(data, at, width, self._sections.order)

    def _resolved(self, unit: Ints, values: Values) -> Ints:
        found, rows = values.number.copy(), np.flatnonzero(among(values.form, ADDRESS_INDEX_FORMS))
        found[rows] = self.indexed(unit[rows], found[rows])
        return found

    def _listed(self, section: str, reader: _ItemReader, at: Ints, unit: Ints) -> Spans:
        owner, kind, first, second = self._items(section, reader, at, self._size[unit])
        for operand, kinds in (
            (first, (_Kind.BASE_INDEX, _Kind.INDEX_INDEX, _Kind.INDEX_LENGTH)),
            (second, (_Kind.INDEX_INDEX,)),
        ):
            rows = np.flatnonzero(among(kind, kinds))
            operand[rows] = self.indexed(unit[owner[rows]], operand[rows])
        is_base = among(kind, (_Kind.BASE_INDEX, _Kind.BASE))
        latest = np.maximum.accumulate(np.where(is_base, np.arange(len(kind)), -1))
        rows = np.flatnonzero(~is_base)
        has_base = (owner[latest] == owner) & (latest >= 0)
        base = np.where(has_base, first[latest], self._base[unit][owner])[rows]
        kind, start, owner = kind[rows], first[rows], owner[rows]
        size = second[rows] - start * ~among(kind, (_Kind.INDEX_LENGTH, _Kind.START_LENGTH))
        return Spans(start + base * (kind == _Kind.OFFSETS), size, owner)

    def _items(self, section: str, reader: _ItemReader, at: Ints, size: Ints) -> list[Ints]:
        """The list, kind and operands of each item, in order. All lists are read in step."""
        data, rows, found = self._sections[section], np.arange(len(at)), []
        budget = max(_MOST_SHARING * len(data), _ALWAYS_READ)
        while len(rows):
            places, window = windows(at)
            rows = np.repeat(rows, window)
            items = reader(data, self._sections.order, places, size[rows])
            items.kind[(places < 0) | (items.end > len(data))] = _Kind.UNKNOWN
            is_last = among(items.kind, (_Kind.END, _Kind.UNKNOWN))
            taken, last = chains(items.end - places, is_last, window)
            budget -= len(is_item := ~is_last[taken])
            if budget < 0 or (items.kind[last] == _Kind.UNKNOWN).any():
                raise MalformedError(f"damaged: .debug_{section} has a list that does not end")
            columns = (rows, items.kind, items.first, items.second)
            found.append([own[taken][is_item] for own in columns])
            rows, at = rows[last][~is_last[last]], items.end[last][~is_last[last]]
        order = stable_order(joined([owner for owner, *_ in found]))
        return [joined(parts)[order] for parts in zip(*found, strict=True)]


def _list_items(data: Bytes, order: str, at: Ints, size: Ints) -> _Items:
    kind = np.minimum(ints(data.take(at, mode="clip")), _Kind.UNKNOWN)
    end, operands = at + 1, []
    for forms in _OPERANDS:
        form, operand = forms.take(kind), np.zeros(len(at), np.int64)
        rows = (form == _NUMBER).nonzero()[0]
        operand[rows], end[rows] = numbers_at(data, end[rows])
        if len(rows := (form == _ADDRESS).nonzero()[0]):
            operand[rows] = fixed_at(data, end[rows], size[rows], order)
            end[rows] += size[rows]
        operands.append(operand)
    return _Items(kind, operands[0], operands[1], end)


def _pairs(data: Bytes, order: str, at: Ints, size: Ints) -> _Items:
    """Before version 5."""
    first, second = fixed_at(data, at, size, order), fixed_at(data, at + size, size, order)
    is_base = first == np.where(size == 8, -1, (1 << 8 * size % 64) - 1)
    kind = np.where(is_base, _Kind.BASE, np.where(first | second, _Kind.OFFSETS, _Kind.END))
    return _Items(kind, np.where(is_base, second, first), second, at + 2 * size)
