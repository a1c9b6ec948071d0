"""What made a figure change: the edit, flag or dependency, as opposed to the symbols it moved."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple


class CauseKind(StrEnum):
    SYMBOL = "symbol"
    """A function or variable, with whatever it brought in."""
    INLINED = "inlined"
    """A function that changed wherever it is inlined."""
    RENAMED = "renamed"
    FLAGS = "flags"
    COMPILER = "compiler"
    DEPENDENCY = "dependency"
    """A library that came or went, where no one function is known to have brought it."""
    FILE = "file"
    """A whole file of a package."""
    SHARED = "shared"
    """Most functions changed alike, and the files do not record why."""
    OVERHEAD = "overhead"
    """Debug information, padding and the format's own tables, which follow the other causes."""
    OTHERS = "others"
    """Several smaller causes, added up."""
    UNKNOWN = "unknown"


_NO_CULPRIT = (CauseKind.OVERHEAD, CauseKind.OTHERS, CauseKind.UNKNOWN)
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
    renamed_from: str = ""
    dependency: str = ""
    """The library that is new with it, where that has a name."""
    parts: tuple[Part, ...] = ()
    """The largest of what it brought in; for a flag or dependency, of the symbols that it moved."""
    part_count: int = 0
    """How many of those there are in all."""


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
    def main(self) -> Cause | None:
        """The one to name first."""
        sign = -1 if self.delta < 0 else 1
        moved = [row for row in self.rows if row.delta * sign > 0]
        named = next((row for row in moved if row.kind not in _NO_CULPRIT), None)
        unknown = next((row for row in moved if row.kind is CauseKind.UNKNOWN), None)
        if named and (not unknown or abs(named.delta) >= abs(unknown.delta) * _LEAST_SHARE):
            return named
        return unknown or next(iter(moved), None)


def folded(rows: Sequence[Cause], top: int) -> tuple[Cause, ...]:
    """The `top` largest in their order, one row for the rest, and the unknown. 0 keeps all."""
    listed = [row for row in rows if row.kind not in (CauseKind.OTHERS, CauseKind.UNKNOWN)]
    if not top or len(listed) <= top:
        return tuple(rows)
    kept = set(sorted(range(len(listed)), key=lambda index: -abs(listed[index].delta))[:top])
    rest = [row for index, row in enumerate(listed) if index not in kept]
    earlier = [row for row in rows if row.kind is CauseKind.OTHERS]
    return (
        *(listed[index] for index in sorted(kept)),
        others(
            len(rest) + sum(row.count for row in earlier),
            sum(row.delta for row in (*rest, *earlier)),
        ),
        *(row for row in rows if row.kind is CauseKind.UNKNOWN),
    )


def others(count: int, delta: int) -> Cause:
    return Cause(CauseKind.OTHERS, f"[{count:,} other{'s' * (count != 1)}]", delta, count=count)
