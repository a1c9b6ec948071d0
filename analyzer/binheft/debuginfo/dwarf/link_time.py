"""The units of what link-time optimisation compiled, which their own tables no longer tell.

gcc puts all code and variables in units of its own, whose entries refer back to those of the
source files. clang keeps the units, but gives them one table of addresses to share.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from binheft.debuginfo.dwarf.entries import At, Tag
from binheft.debuginfo.dwarf.forms import BLOCK_FORMS, numbers_at
from binheft.debuginfo.dwarf.sections import DwarfSections
from binheft.debuginfo.dwarf.units import Unit
from binheft.debuginfo.spans import Spans
from binheft.model.arrays import NOWHERE, Bytes, Ints, among, containing, gather, ints

_OP_ADDRX = 0xA1


class Sources:
    """The units that gcc's link-time units refer back to."""

    def __init__(self, sections: DwarfSections, units: Sequence[Unit]) -> None:
        self._sections, self._units = sections, units
        self._starts = ints([unit.start for unit in units])
        self._ends = ints([unit.end for unit in units])

    def code(self, mixed: Ints) -> Iterator[tuple[Spans, Ints]]:
        """By address, each function with the unit that it was written in; and where each is now."""
        from binheft.debuginfo.dwarf.tree import Tree

        tree = Tree(self._sections, [self._units[index] for index in mixed.tolist()])
        for found, _ in tree.find((Tag.SUBPROGRAM,), At.LOW_PC, At.RANGES):
            written = containing(self._starts, self._ends, found.references(At.ABSTRACT_ORIGIN))
            code = found.code()
            code = code.take(~among(written, [NOWHERE, *mixed])[code.owner])
            yield Spans(code.start, code.size, written[code.owner]), mixed[found.unit[code.owner]]

    def of_variables(self, unit: Unit, entries: Bytes, located: Spans) -> Spans:
        """Of `located_addresses`. A variable's entry has its origin just before its location."""
        width = unit.encoding.offset_size
        origins = gather(
            entries, (located.owner - width).clip(0), f"{self._sections.order}u{width}"
        )
        owners = containing(self._starts, self._ends, ints(origins))
        return Spans.of(located.start, 0, owners).take(owners != NOWHERE)


def shared_addresses(sections: DwarfSections, units: Sequence[Unit]) -> Iterator[Spans]:
    """The variables of those of clang's units that share a table, each owned by one of them."""
    from binheft.debuginfo.dwarf.tree import Tree

    tree, info = Tree(sections, units), sections["info"]
    for variables, _ in tree.find((Tag.VARIABLE,), At.LOCATION):
        form, block = variables.values(At.LOCATION)
        length, operation = numbers_at(info, block)
        is_indexed = (length > 0) & (info.take(operation, mode="clip") == _OP_ADDRX)
        rows = np.flatnonzero(among(form, BLOCK_FORMS) & is_indexed)
        index, unit = numbers_at(info, operation[rows] + 1)[0], variables.unit[rows]
        yield Spans.of(tree.addresses.indexed(unit, index), 0, unit)
