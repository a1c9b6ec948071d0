"""The ranges of an image as they are handed out, each with its kind and its own name."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from binheft.ledger.painting import Canvas
from binheft.model.arrays import (
    NOWHERE,
    Bools,
    Ints,
    among,
    containing,
    distinct,
    ints,
    offsets_of,
    run_starts,
    sorted_with_order,
)
from binheft.model.frozen import frozen
from binheft.model.image import Kind
from binheft.model.names import Names
from binheft.model.owners import Role
from binheft.model.sections import Sections

SYMBOL_KINDS = (Kind.SYMBOL, Kind.VTABLE, Kind.RTTI)

# A string in a table that a pointer table refers to is three steps from its function.
_CHAIN_DOUBLINGS = 3


@frozen
class Attribution:
    """Sorted, disjoint ranges that cover every position of an image."""

    position: Ints
    size: Ints
    kind: Ints
    inferred: Bools
    owner: Ints
    """Index into `names`, whose first rows are the symbols in their own order."""
    root: Ints
    """The range that this one is charged to; itself if none."""
    section: Ints
    names: Names
    roles: Ints
    """A Role for each of `names`."""
    classes: Ints
    """A Class for each range."""

    def at(self, positions: Ints) -> Ints:
        """The range that holds each position, or NOWHERE."""
        return containing(self.position, self.position + self.size, positions)

    @property
    def symbol(self) -> Ints:
        """The symbol that covers each range, as opposed to being charged for it; or NOWHERE."""
        return np.where(among(self.kind, SYMBOL_KINDS), self.owner, NOWHERE)

    def cut(self, points: Ints) -> Attribution:
        """The same ranges, split at these positions."""
        points = distinct(points)
        holder = np.searchsorted(self.position, points, "right") - 1
        within = points - self.position[holder]
        inside = (within > 0) & (within < self.size[holder])
        if not inside.any():
            return self
        pieces = np.bincount(holder[inside], minlength=len(self.position)) + 1
        row = np.repeat(np.arange(len(pieces)), pieces)
        position = np.insert(self.position, holder[inside] + 1, points[inside])
        end = (self.position + self.size)[row]
        np.minimum(end[:-1], position[1:], out=end[:-1])
        root = self.root[row]
        root = np.where(root == row, np.arange(len(row)), offsets_of(pieces)[root])
        kept = {
            column: getattr(self, column)[row]
            for column in ("kind", "inferred", "owner", "section", "classes")
        }
        return replace(self, position=position, size=end - position, root=root, **kept)


class Layers:
    """Collects what each step of attribution takes from the canvas."""

    def __init__(self, sections: Sections, symbol_names: Names) -> None:
        self.sections = sections
        self.canvas = Canvas(sections)
        self._names, self._roles = [symbol_names], [Role.NAMED]
        # Narrow types where they fit: a large library has over a million ranges.
        place = np.int32 if sections.span < 2**31 else np.int64
        self._types = (place, place, np.int8, np.bool_, np.int32, place)
        self._columns: list[list[NDArray[Any]]] = [[] for _ in self._types]

    def named(self, names: Names, role: Role = Role.POOL) -> Ints:
        """Add owners, and return their codes."""
        first = sum(map(len, self._names))
        self._names.append(names)
        self._roles.append(role)
        return first + np.arange(len(names))

    def label(self, name: str) -> int:
        return int(self.named(Names.of([name]))[0])

    def paint(
        self,
        position: Ints,
        size: Ints,
        kind: Ints | Kind,
        owner: Ints | int,
        cause: Ints | int = NOWHERE,
        inferred: Bools | bool = False,
    ) -> None:
        """`owner` keeps the bytes unless `cause` is a position that leads to a symbol."""
        pieces = self.canvas.take(position, size)
        own = [
            value[pieces.row] if isinstance(value, np.ndarray) else np.full(len(pieces.row), value)
            for value in (kind, inferred, owner, cause)
        ]
        own = [pieces.position, pieces.size, *own]
        for column, dtype, values in zip(self._columns, self._types, own, strict=True):
            column.append(values.astype(dtype, copy=False))

    def finish(self) -> Attribution:
        position, order = sorted_with_order(ints(np.concatenate(self._columns.pop(0))))
        size, kind, inferred, owner, cause = (
            np.concatenate(self._columns.pop(0))[order] for _ in range(5)
        )
        del order
        root = _roots(position, cause, kind)
        del cause
        ranges = np.diff(np.searchsorted(position, self.sections.start), append=len(position))
        section = np.repeat(np.arange(len(ranges), dtype=np.int32), ranges)
        # A string says more about itself than the address of a nameless function would.
        texts = np.flatnonzero(among(kind, (Kind.STRING, Kind.WIDE_STRING)))
        texts = texts[kind[root[texts]] == Kind.FUNCTION]
        own, owner = owner[texts], owner.take(root)
        owner[texts] = own
        names = Names.concat(self._names)
        roles = np.repeat(np.array(self._roles, np.int8), list(map(len, self._names)))
        classes = self.sections.classes.astype(np.int8)[section]
        return Attribution(
            position, ints(size), kind, inferred, owner, root, section, names, roles, classes
        )


def _roots(position: Ints, cause: Ints, kind: Ints) -> Ints:
    """Follow each range's cause to the symbol or function at the end of the chain, if any."""
    itself = np.arange(len(position), dtype=np.int32)
    root = itself.copy()
    charged = itself[cause >= 0]
    # In order, the search stays in the processor's cache, and each cause is looked up once.
    cause, order = sorted_with_order(cause.take(charged))
    charged = charged.take(order)
    firsts = np.flatnonzero(run_starts(cause))
    holder = np.searchsorted(position, ints(cause[firsts]), "right").astype(np.int32) - 1
    root[charged] = np.repeat(holder, np.diff(firsts, append=len(cause)))
    indirect = np.flatnonzero(root.take(root) != root)
    for _ in range(_CHAIN_DOUBLINGS):
        root[indirect] = root.take(root[indirect])
    is_owner = among(np.arange(len(Kind)), (*SYMBOL_KINDS, Kind.FUNCTION))
    return np.where(is_owner.take(kind.take(root)), root, itself)
