"""The question that `size` and `compare` ask, and their results."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple

from binheft.model.arrays import Ints

SYMBOL_VIEWS = ("symbol", "namespace", "family", "kind")
ORIGIN_VIEWS = ("library", "unit", "directory")
VIEWS = ("section", "class", "segment", "member", *SYMBOL_VIEWS, *ORIGIN_VIEWS, "slice")


@dataclass(frozen=True)
class Query:
    by: tuple[str, ...] = ()
    """The outermost first. None leaves the choice to the ledger: see `with_default_views`."""
    only: tuple[str, ...] = ()
    """Classes to keep; none means all."""
    match: str | None = None
    """A regular expression that a row's name, in any of the views, must hold."""
    top: int = 20
    """Rows a level, the rest folded into one; 0 is all."""


@dataclass(frozen=True)
class Companions:
    """What the user says about a binary besides its path."""

    debug_file: Path | None = None
    map_file: Path | None = None
    arch: str | None = None


class Size(NamedTuple):
    file: int
    vm: int


@dataclass(frozen=True)
class Breakdown:
    """Every leaf of some nested views, as columns, for a report to explore."""

    views: list[str]
    names: list[list[str]]
    codes: list[Ints]
    """For each view, the index of each leaf's name."""
    sizes: list[Ints]
    """File and vm; in a comparison, those before and then those after."""


@dataclass(frozen=True, slots=True)
class SizeRow:
    name: str
    file: int
    vm: int
    inferred: bool = False
    """Some of its size comes from a gap."""
    count: int | None = None
    """In the family view, its instantiations."""
    aliases: tuple[str, ...] = ()
    folded: int = 0
    """How many rows this last one stands for; 0 for an ordinary row."""
    children: tuple[SizeRow, ...] = ()


@dataclass(frozen=True)
class SizeResult:
    name: str
    format: str
    architecture: str
    query: Query
    totals: dict[str, int]
    """Of the whole file, whatever the query keeps."""
    selected: Size
    """The sum of the rows."""
    rows: tuple[SizeRow, ...]
    explained: float | None
    named: float | None
    """The share of read-only data that a symbol owns or is charged for."""
    sources: tuple[str, ...]
    notes: tuple[str, ...]
    breakdown: Callable[[], Breakdown] = field(compare=False)


@dataclass(frozen=True, slots=True)
class ChangeRow:
    name: str
    status: Literal["added", "removed", "changed"]
    before: Size
    after: Size
    inferred: bool = False
    folded: int = 0
    children: tuple[ChangeRow, ...] = ()

    @property
    def delta(self) -> Size:
        return Size(self.after.file - self.before.file, self.after.vm - self.before.vm)


@dataclass(frozen=True)
class Comparison:
    before_name: str
    after_name: str
    query: Query
    before: dict[str, int]
    after: dict[str, int]
    """The totals of each whole file."""
    rows: tuple[ChangeRow, ...]
    """Only those that differ, the largest change first."""
    explained: tuple[float | None, float | None]
    notes: tuple[str, ...]
    breakdown: Callable[[], Breakdown] = field(compare=False)
