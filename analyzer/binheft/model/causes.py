"""What made a figure change: the edit, flag or dependency, as opposed to the symbols it moved."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple

from binheft.model.folding import others_name, split_top
from binheft.model.size import Comparison


class CauseKind(StrEnum):
    SYMBOL = "symbol"
    """A function or variable, with whatever it brought in."""
    INLINED = "inlined"
    """A function that changed wherever it is inlined."""
    RENAMED = "renamed"
    INSTANCES = "instances"
    """A unit's new instantiations, where the function that needs them is unknown."""
    FLAGS = "flags"
    COMPILER = "compiler"
    DEPENDENCY = "dependency"
    """A library that came or went, where no one function is known to have brought it."""
    FILE = "file"
    """A whole file: of a package, or among `Causes.sources`, a source file."""
    SHARED = "shared"
    """Many functions changed alike, and the files do not record why."""
    OVERHEAD = "overhead"
    """Debug information, padding and the format's own tables, which follow the other causes."""
    OTHERS = "others"
    """Several smaller causes, added up."""
    UNKNOWN = "unknown"


# A named cause that explains less than this of what has no name is not the answer.
_LEAST_SHARE = 0.25


class Part(NamedTuple):
    name: str
    delta: int


@dataclass(frozen=True)
class Cause:
    kind: CauseKind
    name: str
    delta: int
    """Its bytes of the change, those of its parts included."""
    source: str = ""
    """The file that it is written in, or failing that its object; empty when unknown."""
    count: int = 1
    """The functions that it changed in; for OTHERS, the causes that it stands for."""
    qualifier: str = ""
    """What other views put after the name to tell it from a namesake, where `source` does here."""
    host: str = ""
    """The function that it is inlined in, where there is just one."""
    callers: int = 0
    """The functions that grew by beginning to call it, and are counted here."""
    renamed_from: str = ""
    dependency: str = ""
    """The library that is new with it, where that has a name."""
    parts: tuple[Part, ...] = ()
    """The largest of what it brought in; for a flag or dependency, of the symbols that it moved."""
    part_count: int = 0
    """How many of those there are in all."""

    @property
    def is_culprit(self) -> bool:
        """It is something that a person changed."""
        return self.kind not in (CauseKind.OVERHEAD, CauseKind.OTHERS, CauseKind.UNKNOWN)


@dataclass(frozen=True)
class Causes:
    metric: str
    delta: int
    """The sum of `rows`, and of `sources`. Without an earlier build, the whole figure."""
    rows: tuple[Cause, ...] = ()
    """Those that moved it the way that it went, the largest first, and then the others."""
    sources: tuple[Cause, ...] = ()
    """The same bytes by the source file of their cause, which is `name` here."""
    notes: tuple[str, ...] = ()
    """What could not be traced, and what would let it be."""

    @property
    def largest(self) -> Cause | None:
        """The largest that a person changed, whichever way it went."""
        culprits = (row for row in self.rows if row.is_culprit and row.delta)
        return max(culprits, key=lambda row: abs(row.delta), default=None)

    @property
    def outweighed(self) -> Cause | None:
        """The largest, where it and the edits as a whole went the other way than their overhead.

        So it is when a helper grows too large to be inlined.
        """
        edits = sum(row.delta for row in self.rows if row.is_culprit)
        overhead = sum(row.delta for row in self.rows if row.kind is CauseKind.OVERHEAD)
        explains = (edits + overhead) * self.delta > 0 >= edits * self.delta
        largest = self.largest
        return largest if explains and largest and largest.delta * self.delta < 0 else None

    @property
    def main(self) -> Cause | None:
        """The one to name first."""
        sign = -1 if self.delta < 0 else 1
        moved = [row for row in self.rows if row.delta * sign > 0]
        named = next((row for row in moved if row.is_culprit and not self.outweighed), None)
        unknown = next((row for row in moved if row.kind is CauseKind.UNKNOWN), None)
        if named and (not unknown or abs(named.delta) >= abs(unknown.delta) * _LEAST_SHARE):
            return named
        return unknown or next(iter(moved), None)


class Compared(NamedTuple):
    comparison: Comparison
    causes: Causes | None
    """None where they were not looked for."""


def folded(rows: Sequence[Cause], top: int) -> tuple[Cause, ...]:
    """The `top` largest in their order, one row for the rest, and the unknown. 0 keeps all."""
    listed = [row for row in rows if row.kind not in (CauseKind.OTHERS, CauseKind.UNKNOWN)]
    ranked = sorted(range(len(listed)), key=lambda index: -abs(listed[index].delta))
    shown, hidden = split_top(ranked, top)
    if not hidden:
        return tuple(rows)
    earlier = [row for row in rows if row.kind is CauseKind.OTHERS]
    count = len(hidden) + sum(row.count for row in earlier)
    delta = sum(listed[index].delta for index in hidden) + sum(row.delta for row in earlier)
    unknown = (row for row in rows if row.kind is CauseKind.UNKNOWN)
    return (*(listed[index] for index in sorted(shown)), others(count, delta), *unknown)


def others(count: int, delta: int) -> Cause:
    return Cause(CauseKind.OTHERS, others_name(count), delta, count=count)
