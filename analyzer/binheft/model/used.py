"""Which code one workload ran, and an order of functions that keeps the rest on disk."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from binheft.model.owners import Owner


@dataclass(frozen=True)
class UsedOptions:
    modules: tuple[str, ...] = ()
    """The programs and libraries to watch, by name or path. None means all."""
    by: tuple[str, ...] = ()
    """Of MEMORY_VIEWS. None means by module or, if only one is watched, by symbol."""
    match: str | None = None
    order_file: Path | None = None
    line: str = ""
    """Stop watching when it prints this."""
    timeout: float = 60.0
    debug_file: Path | None = None


class CodeUse(NamedTuple):
    """The first four are bytes of code, and add up to its size."""

    ran: int
    """In functions that were entered."""
    idle: int
    """Resident, but never ran."""
    unloaded: int
    """Never resident."""
    unwatched: int
    """Resident, and in no function whose start is known, so it may have run."""
    functions: int
    functions_ran: int

    @staticmethod
    def total(parts: Iterable["CodeUse"]) -> "CodeUse":
        return CodeUse(*map(sum, zip(CodeUse(0, 0, 0, 0, 0, 0), *parts, strict=True)))

    @property
    def resident(self) -> int:
        return self.ran + self.idle + self.unwatched

    @property
    def code(self) -> int:
        return self.resident + self.unloaded


@dataclass(frozen=True, slots=True)
class CodeRow:
    """A row of the innermost view."""

    name: str
    module: str
    figures: CodeUse
    outer: tuple[str, ...] = ()
    """Its names in the views around its own."""
    owner: Owner | None = None


@dataclass(frozen=True)
class Order:
    names: tuple[str, ...]
    """Mangled, in the order of their first calls."""
    modules: tuple[str, ...]
    resident: int
    predicted: int
    """The resident code of those modules now, and once they are linked in this order."""

    @property
    def saving(self) -> int:
        return self.resident - self.predicted

    @property
    def text(self) -> str:
        return "".join(f"{name}\n" for name in self.names)


class OrderAdvice(NamedTuple):
    """How one linker is given an order file."""

    linker: str
    flags: str
    needs: str


@dataclass(frozen=True)
class Usage:
    name: str
    workload: str
    """What was done, as the subject of a sentence."""
    views: tuple[str, ...]
    match: str | None
    modules: dict[str, CodeUse]
    """Each that was watched, whole."""
    rows: tuple[CodeRow, ...]
    rss: int
    """Of the whole process, in the run that was not watched."""
    seconds: float
    watched_seconds: float
    notes: tuple[str, ...]
    explored: Callable[[], tuple[tuple[str, ...], list[CodeRow]]] = field(compare=False)
    """Views that go down to symbols, and their rows."""
    order: Order | None = None
    order_file: str = ""
    """Where the order was written."""
    advice: tuple[OrderAdvice, ...] = ()
