"""The question that `size` and `compare` ask, and their results."""

from __future__ import annotations

from collections.abc import Callable
from enum import Enum, StrEnum, auto
from pathlib import Path
from typing import Any, Literal, NamedTuple

from binheft.model.arrays import Bools, Ints
from binheft.model.delivery import Delivery
from binheft.model.frozen import frozen
from binheft.model.owners import Owner
from binheft.model.regions import Firmware

SYMBOL_VIEWS = ("symbol", "namespace", "family", "kind")
ORIGIN_VIEWS = ("library", "unit", "directory")
STANDARD_VIEWS = ("section", "class", "segment", "member", *SYMBOL_VIEWS, *ORIGIN_VIEWS, "slice")
RANGE_VIEWS = ("inlined", "source", "gpu")
"""Each is a table of NamedRanges, which is read only when its view is asked for."""
VIEWS = (*STANDARD_VIEWS, *RANGE_VIEWS, "region", "binary")
CAUSE_LABELS = ("inlined", "source", "author", "caller", "producer")
"""What debug information says about why code is there. The last three are no views."""
FUNCTION_LABELS = ("symbol", "inlined", "author", "caller")
"""Those whose names may be mangled."""

_NO_OWNER = Owner("")


class Explain(Enum):
    """Whether to find the explained share when no view needs symbols."""

    NO = auto()
    IF_QUICK = auto()
    YES = auto()


@frozen
class Needs:
    """What will be asked of a ledger, so that no more than that is read."""

    views: tuple[str, ...] = STANDARD_VIEWS
    explain: Explain = Explain.NO
    keep: Callable[[Any], None] | None = None
    """Is given the Analysis of each image, for a caller that needs more than its ledger."""


class Measure(StrEnum):
    FILE = "file"
    VM = "vm"
    FLASH = "flash"
    RAM = "ram"
    GAPS = "gaps"
    """The part of `vm` that is padding with no bytes in the file."""


@frozen
class Query:
    by: tuple[str, ...] = ()
    """The outermost first. None leaves the choice to the ledger: see `with_default_views`."""
    only: tuple[str, ...] = ()
    """Classes to keep; none means all."""
    match: str | None = None
    """A regular expression that a row's name, in any of the views, must hold."""
    top: int = 20
    """Rows a level, the rest folded into one; 0 is all."""


class Companions(NamedTuple):
    """What the user says about a binary besides its path."""

    debug_file: Path | None = None
    map_file: Path | None = None
    arch: str | None = None


class Size(NamedTuple):
    file: int
    vm: int


class Chip(NamedTuple):
    """The further measures of firmware."""

    flash: int
    ram: int


@frozen
class Breakdown:
    """Every leaf of some nested views, as columns, for a report to explore."""

    views: list[str]
    names: list[list[str]]
    codes: list[Ints]
    """For each view, the index of each leaf's name."""
    after: dict[Measure, Ints]
    before: dict[Measure, Ints]
    """Empty but in a comparison."""
    inferred: Bools


@frozen
class SizeRow:
    name: str
    """For people. Its identity is `owner`."""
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
    owner: Owner = _NO_OWNER
    chip: Chip | None = None


@frozen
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
    breakdown: Callable[[], Breakdown]
    delivery: Delivery
    firmware: Firmware | None


@frozen
class ChangeRow:
    name: str
    status: Literal["added", "removed", "changed"]
    before: Size
    after: Size
    inferred: bool = False
    folded: int = 0
    children: tuple[ChangeRow, ...] = ()
    owner: Owner = _NO_OWNER
    chip_before: Chip | None = None
    chip_after: Chip | None = None
    renamed_from: str = ""
    renamed_to: str = ""
    """The name of the row that has the same symbol in the other build."""
    weight: int = 0
    """What it is ranked by. 0 where only padding with no bytes in the file changed."""

    @property
    def delta(self) -> Size:
        return Size(self.after.file - self.before.file, self.after.vm - self.before.vm)


@frozen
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
    breakdown: Callable[[], Breakdown]
    deliveries: tuple[Delivery, Delivery]
    firmwares: tuple[Firmware | None, Firmware | None]

    @property
    def largest(self) -> ChangeRow | None:
        """The row to name in a headline, if any deserves that."""
        return next((row for row in self.rows if row.weight and not row.folded), None)
