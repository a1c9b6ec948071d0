"""The string literals of a binary, and what became of them between two builds."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from binheft.model.arrays import Bools, Ints
from binheft.model.ledger import Labels
from binheft.model.names import Names

Status = Literal["removed", "survived", "added"]


@dataclass(frozen=True)
class StringTable:
    """Every literal of one image, in the order of their positions."""

    text: Names
    """UTF-8 whatever the width of the literal, without the terminator."""
    position: Ints
    size: Ints
    """As stored, with the terminator."""
    section: Labels
    owner: Labels
    """The symbol that the literal is, or is charged to; still mangled."""
    doc: Bools

    def __len__(self) -> int:
        return len(self.size)


@dataclass(frozen=True, slots=True)
class StringRow:
    text: str
    size: int
    section: str
    owner: str
    doc: bool
    status: Status | None = None
    cause: str = ""
    """What keeps a doc string that survived or was added."""
    fix: str = ""
    file: str | None = None
    line: int | None = None
    binary: str = ""
    """Its file within a package."""


@dataclass(frozen=True)
class StringsResult:
    name: str
    after_name: str | None
    """Set when two builds are compared."""
    docs_only: bool
    rows: tuple[StringRow, ...]
    """The largest first; in a comparison, those that survived come before the others."""
    located: bool = False
    """The rows were looked for in source files."""
    notes: tuple[str, ...] = ()

    def having(self, status: Status | None) -> list[StringRow]:
        return [row for row in self.rows if row.status == status]

    def total(self, status: Status | None = None) -> int:
        """The bytes of the rows that have this status, or of all rows."""
        return sum(row.size for row in (self.having(status) if status else self.rows))
