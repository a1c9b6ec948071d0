"""Showing the first rows of a long list, and one row for the others."""

from collections.abc import Callable, Sequence
from typing import Protocol, Self, TypeVar


class _Rows(Protocol):
    def __len__(self) -> int: ...
    def __getitem__(self, rows: slice, /) -> Self: ...


RowT = TypeVar("RowT")
RowsT = TypeVar("RowsT", bound=_Rows)


def split_top(rows: RowsT, top: int, fewest: int = 2) -> tuple[RowsT, RowsT]:
    """The rows to show and those to fold, which are none or at least `fewest`. 0 shows all."""
    shown = top if 0 < top <= len(rows) - fewest else len(rows)
    return rows[:shown], rows[shown:]


def others_name(count: int, noun: str = "") -> str:
    """`[12 others]`, or with a plural noun, `[12 other steps]`."""
    return f"[{count:,} other {noun}]" if noun else f"[{count:,} other{'s' * (count > 1)}]"


def folded(
    rows: Sequence[RowT], top: int, merge: Callable[[str, Sequence[RowT]], RowT], noun: str = ""
) -> list[RowT]:
    """The first `top` rows, then what `merge` makes of a name and the others."""
    shown, rest = split_top(list(rows), top)
    return [*shown, merge(others_name(len(rest), noun), rest)] if rest else shown
