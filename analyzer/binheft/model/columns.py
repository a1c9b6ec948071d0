"""Tables that are kept as one array for each field."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import fields
from typing import Self

from binheft.model.arrays import Bools, Ints, indexes, ints, joined
from binheft.model.frozen import frozen
from binheft.model.names import Names


@frozen
class Columns:
    """Each field of a subclass is an array or Names, and all have one length."""

    @classmethod
    def concat(cls, parts: Sequence[Self]) -> Self:
        """The rows of each in turn. Where only one has any, it is not copied."""
        parts = [part for part in parts if len(part._columns()[0])] or parts[:1]
        if not parts:
            return cls(
                *(Names.of() if own.type in (Names, "Names") else ints() for own in fields(cls))
            )
        if len(parts) == 1:
            return parts[0]
        columns = zip(*(part._columns() for part in parts), strict=True)
        return cls(*((Names.concat if type(own[0]) is Names else joined)(own) for own in columns))

    def take(self, rows: Ints | Bools) -> Self:
        rows = indexes(rows)
        return type(self)(*(column.take(rows) for column in self._columns()))

    def _columns(self) -> list[Ints | Names]:
        return [getattr(self, own.name) for own in fields(self)]
