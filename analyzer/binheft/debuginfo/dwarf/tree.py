"""Finding entries of .debug_info by their tag, and reading an attribute of many at once."""

from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np

from binheft.debuginfo.dwarf.addresses import Addresses
from binheft.debuginfo.dwarf.entries import At, Tag
from binheft.debuginfo.dwarf.forms import (
    FORM_IMPLICIT_CONST,
    FORM_REF4,
    FORM_REF_ADDR,
    UNIT_REFERENCE_FORMS,
    Values,
    Width,
    fixed_at,
    numbers_at,
)
from binheft.debuginfo.dwarf.lanes import DAMAGED, PLAIN, marked_batches
from binheft.debuginfo.dwarf.layouts import Layouts
from binheft.debuginfo.dwarf.sections import DwarfSections
from binheft.debuginfo.dwarf.units import Unit, unit_text
from binheft.debuginfo.spans import Spans
from binheft.files import release
from binheft.model.arrays import (
    NOWHERE,
    Bools,
    Bytes,
    Ints,
    among,
    containing,
    filled,
    gather,
    ints,
    pick,
)

# Bits of a mark.
_OPENS, _CLOSES, _WANTED = 2, 4, 8
# Their children are parameters and the like. With declarations, that is half of C++'s entries.
_WITHOUT_CODE = (
    Tag.ARRAY_TYPE, Tag.ENUMERATION_TYPE, Tag.SUBROUTINE_TYPE, Tag.CALL_SITE, Tag.GNU_CALL_SITE,
    Tag.GNU_TEMPLATE_PARAMETER_PACK,
)  # fmt: skip
_SCOPES = (Tag.NAMESPACE, Tag.CLASS_TYPE, Tag.STRUCTURE_TYPE, Tag.UNION_TYPE)
_BYTES_WORTH_A_STEP = 1 << 17


class Tree:
    """The entries of some units, which are sorted, and at least one."""

    def __init__(self, sections: DwarfSections, units: Sequence[Unit]) -> None:
        self.sections, self.units, self.layouts = sections, units, Layouts(sections, units)
        self.start, self.end = ints([u.start for u in units]), ints([u.end for u in units])
        self._children = ints([unit.children for unit in units])

    @cached_property
    def addresses(self) -> Addresses:
        return Addresses(self.sections, self.units)

    def holds(self, offsets: Ints) -> Bools:
        return containing(self._children, self.end, offsets) >= 0

    def find(self, tags: Sequence[Tag], *having: At) -> "Iterator[tuple[Entries, Ints]]":
        """Those with one of the tags and one of the attributes, and the nearest around each.

        A few units at a time, so that they stay in the processor's cache, and then leave memory.
        """
        layouts = self.layouts
        is_wanted = among(layouts.tag, tags) & (layouts.field_of(*having) != NOWHERE)
        starts, step = self._past_types(is_wanted), _Step(self, is_wanted, _WITHOUT_CODE)
        for at, marks in marked_batches(starts, self.end, step, "info"):
            if len(wanted := np.flatnonzero(marks >= _WANTED)):
                yield Entries(self, at[wanted]), _parents(marks, wanted)
            release(self.sections.image.data)

    def _past_types(self, is_wanted: Bools) -> Ints:
        """Half of a unit from g++ is the namespaces that open it, which only declare things."""
        producers = (unit_text(self.sections, unit, At.PRODUCER) for unit in self.units)
        unit = np.flatnonzero([producer.startswith("GNU C++") for producer in producers])
        at, step = self._children.copy(), _Step(self, is_wanted, (*_WITHOUT_CODE, *_SCOPES))
        for _ in range(int((self.end - at)[unit].sum()) // _BYTES_WORTH_A_STEP):
            ends, marks = step(at[unit], unit)
            going = ((marks == PLAIN) & (ends < self.end[unit])).nonzero()[0]
            if not len(unit := unit[going]):
                break
            at[unit] = ends[going]
        release(self.sections.image.data)
        return at


class Entries:
    def __init__(self, tree: Tree, offsets: Ints) -> None:
        """The tree must hold them."""
        self._tree, self.offset = tree, offsets
        self.unit = containing(tree.start, tree.end, offsets)
        self._row, self._values = tree.layouts.of_entries(offsets, self.unit)

    def __len__(self) -> int:
        return len(self.offset)

    def take(self, rows: Ints | Bools) -> "Entries":
        return Entries(self._tree, self.offset[rows])

    def are(self, tag: Tag) -> Bools:
        found: Bools = self._tree.layouts.tag[self._row] == tag
        return found

    def values(self, *attributes: At) -> Values:
        """Of whichever of these attributes each has."""
        layouts, sections = self._tree.layouts, self._tree.sections
        form, number = filled(len(self), 0), filled(len(self), 0)
        field = layouts.field_of(*attributes)[self._row]
        rows = np.flatnonzero(field != NOWHERE)
        field = field[rows]
        at, width = layouts.places(field, self._row[rows], self._values[rows]), layouts.width[field]
        form[rows], number[rows] = layouts.form[field], at
        own = np.flatnonzero(width > 0)
        number[rows[own]] = fixed_at(sections["info"], at[own], width[own], sections.order)
        own = np.flatnonzero(width == Width.NUMBER)
        number[rows[own]] = numbers_at(sections["info"], at[own])[0]
        own = np.flatnonzero(layouts.form[field] == FORM_IMPLICIT_CONST)
        number[rows[own]] = numbers_at(sections["abbrev"], layouts.constant_at[field[own]])[0]
        return Values(form, number)

    def references(self, *attributes: At) -> Ints:
        """The offset of the entry that each refers to. NOWHERE if that is not in this file."""
        form, number = self.values(*attributes)
        near = np.where(among(form, UNIT_REFERENCE_FORMS), number + self._tree.start[self.unit], -1)
        return np.where(form == FORM_REF_ADDR, number, near)

    def code(self) -> Spans:
        """By address. The owner of each range is its entry's row."""
        low, high, listed = map(self.values, (At.LOW_PC, At.HIGH_PC, At.RANGES))
        return self._tree.addresses.of_code(self.unit, low, high, listed)


class _Step:
    """Most entries end with a reference: to their type, or from gcc to their next sibling."""

    def __init__(self, tree: Tree, wanted: Bools, leapt: Sequence[Tag]) -> None:
        self._tree, self._info, layouts = tree, tree.sections["info"], tree.layouts
        last = layouts.last_stored()
        is_reference = pick(layouts.form, last) == FORM_REF4
        is_declaration = (layouts.tag == Tag.SUBPROGRAM) & (
            layouts.field_of(At.DECLARATION) != NOWHERE
        )
        self._leaps = is_reference & (pick(layouts.attribute, last) == At.SIBLING)
        self._leaps &= is_declaration | among(layouts.tag, leapt)
        marks = _OPENS * (layouts.has_children & ~self._leaps) + _CLOSES * layouts.is_end
        marks = np.where(layouts.is_known, marks + _WANTED * wanted + PLAIN, DAMAGED)
        self._marks = marks.astype(np.uint8)
        # A reference stays within its unit, so its highest byte shows most misreadings.
        highest = min(int((tree.end - tree.start).max()) >> 24, 255)
        self._highest = np.where(is_reference, highest, 255).astype(np.uint8)
        self._highest_at = -1 if tree.sections.order == "<" else -4

    def __call__(self, at: Ints, unit: Ints) -> tuple[Ints, Bytes]:
        tree, info = self._tree, self._info
        row, values = tree.layouts.of_entries(at, unit)
        ends, marks = tree.layouts.entry_ends(row, values), self._marks.take(row)
        is_wrong = info.take(ends + self._highest_at, mode="clip") > self._highest.take(row)
        if len(leaps := self._leaps.take(row).nonzero()[0]):
            unit, end = unit[leaps], ends[leaps]
            limit = tree.end[unit]
            sibling = gather(info, np.minimum(end, limit) - 4, f"{tree.sections.order}u4")
            ends[leaps] = sibling = tree.start[unit] + sibling
            is_wrong[leaps] = (sibling < end) | (sibling > limit)
        marks[is_wrong.nonzero()[0]] = DAMAGED
        return ends, marks


def _parents(marks: Bytes, wanted: Ints) -> Ints:
    """For each wanted entry, the last one before it that has not been closed since."""
    change = (marks & _OPENS != 0).view(np.int8) - (marks & _CLOSES != 0).view(np.int8)
    depth = np.cumsum(change, dtype=np.int32)
    own_depth = np.append(depth[wanted] - change[wanted], np.iinfo(np.int32).min)
    # The least depth from each one's candidate up to itself.
    least = np.roll(np.minimum.reduceat(depth, wanted), 1)
    parent, rows = np.arange(len(wanted)) - 1, np.arange(len(wanted))
    while len(rows := rows[own_depth[parent[rows]] >= least[rows]]):
        closed = parent[rows]
        least[rows], parent[rows] = np.minimum(least[rows], least[closed]), parent[closed]
    return parent
