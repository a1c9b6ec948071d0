"""What to run, and what running it showed."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path
from typing import Literal

from binheft.model.owners import Owner
from binheft.model.size import ORIGIN_VIEWS, SYMBOL_VIEWS
from binheft.model.units import format_size

RESIDENT_METRICS = ("peak_rss", "rss", "pss", "private")
TIME_METRICS = ("wall_seconds", "cpu_seconds")
HEAP_METRICS = ("allocations", "allocated", "heap_peak", "heap_final", "zeroed", "copied")
MEMORY_METRICS = (*RESIDENT_METRICS, *TIME_METRICS, *HEAP_METRICS)
MEMORY_VIEWS = (
    "module", "section", "class", "segment", *SYMBOL_VIEWS, *ORIGIN_VIEWS, "inlined", "source",
)  # fmt: skip

MAX_RUNS = 2000
SMALLEST_RESIDENT_CHANGE = 8192
"""Byte-identical libraries can differ by a page or two in every run."""
TIME_RESOLUTION = 0.03
"""A comparison of times that cannot rule out a change of this share says so."""


@dataclass(frozen=True)
class Subject:
    """A command to run, or a library to load in a small host."""

    name: str
    command: tuple[str, ...] = ()
    """A relative path in it starts from `directory`."""
    library: Path | None = None
    call: str | None = None
    """A function of the library, without arguments, to call once it is loaded."""
    directory: Path | None = None
    environment: dict[str, str] = field(default_factory=dict)
    """Added to the environment that we have."""
    prepare: Callable[[], None] | None = None
    """Puts its files in place. Called, untimed, before each run and each look at them."""


@dataclass(frozen=True)
class MemoryOptions:
    runs: int = 11
    heap: bool = False
    by: str | None = None
    """Some of MEMORY_VIEWS, the outermost first, with commas between them."""
    at: Literal["exit", "peak", "line"] = "exit"
    line: str = ""
    """The text whose printing is the checkpoint, when `at` is `line`."""
    timeout: float = 60.0
    """Seconds, for each run."""
    trace: bool = True
    match: str | None = None
    """A regular expression that a row's name, in any of the views, must hold."""

    @property
    def views(self) -> tuple[str, ...]:
        return tuple(self.by.split(",")) if self.by else ()


@dataclass(frozen=True)
class Metric:
    """A median and its 95% interval. With under nine runs that is the range of the runs."""

    median: float
    low: float
    high: float
    samples: tuple[float, ...]
    """One a round, in order, so that those of two subjects pair up."""


@dataclass(frozen=True)
class MetricChange:
    before: float
    after: float
    changed: bool
    """The difference is more than noise, and large enough to mean something."""
    low: float | None
    high: float | None
    """The 99.9% interval of the difference. One run gives none."""
    conclusive: bool = True
    """False when nothing was found, but the noise could hide a change that matters."""

    @property
    def delta(self) -> float:
        return self.after - self.before


@dataclass(frozen=True, slots=True)
class ResidentRow:
    """A row of the innermost view, or a whole module or mapping that was not split."""

    name: str
    module: str
    file: int | None
    """None for memory that has no file."""
    resident: int
    dirty: int
    outer: tuple[str, ...] = ()
    """Its names in the views around its own."""
    owner: Owner | None = None

    @property
    def figures(self) -> tuple[int | None, ...]:
        return self.file, self.resident, self.dirty

    @property
    def clean(self) -> int:
        return self.resident - self.dirty


@dataclass(frozen=True, slots=True)
class CallerRow:
    name: str
    module: str
    allocations: int
    allocated: int
    zeroed: int
    copied: int

    @property
    def figures(self) -> tuple[int, ...]:
        return self.allocations, self.allocated, self.zeroed, self.copied

    @property
    def weight(self) -> int:
        return sum(map(abs, self.figures))


class HolderKind(StrEnum):
    HEAP = "heap"
    MAPPING = "mapping"
    """Anonymous memory from mmap, of which only what is resident counts."""


@dataclass(frozen=True, slots=True)
class Holder:
    """The memory that one call stack obtained and has not given back."""

    stack: tuple[str, ...]
    """The innermost function first, past those that allocate for their caller."""
    module: str
    """That of the first function."""
    kind: HolderKind
    peak: int
    """When the heap was largest or, for a mapping, when all private memory was."""
    final: int
    """At the exit or the line."""
    private: int = 0
    """What it adds to private memory at the checkpoint."""
    initializer: str = ""
    """The source file of the static initialiser that it ran under, if any."""

    @property
    def name(self) -> str:
        return self.stack[0]

    @property
    def figures(self) -> tuple[int, ...]:
        return self.peak, self.final, self.private


@dataclass(frozen=True, slots=True)
class PrivateRow:
    """The private memory that one module is the cause of."""

    module: str
    written: int
    """Its own pages: variables, and what the loader relocated."""
    heap: int
    mapped: int

    @property
    def figures(self) -> tuple[int, ...]:
        return self.written, self.heap, self.mapped


@dataclass(frozen=True)
class PrivateAccount:
    """Whose the private memory is. For a library, that which its host did not have before."""

    total: int
    rows: tuple[PrivateRow, ...]

    @property
    def unheld(self) -> int:
        """What the allocator keeps spare or for its own records, and the stacks of threads."""
        return self.total - sum(sum(row.figures) for row in self.rows)


@dataclass(frozen=True, order=True)
class UnseenHeap:
    """Memory that was mapped by code which may hand it out as an allocator does."""

    size: int
    mapper: str
    """The function that mapped most of it, with its module."""

    def __str__(self) -> str:
        return (
            f"{self.mapper} maps memory ({format_size(self.size)} in all), and may be an allocator "
            "that does not go through malloc"
        )


@dataclass(frozen=True)
class Phase:
    """What one step of the load host added: `host`, `load` or `call`."""

    name: str
    metrics: dict[str, Metric]


@dataclass(frozen=True)
class Measurement:
    name: str
    options: MemoryOptions
    not_run: str | None = None
    """Why it cannot run on this machine. It then has no metrics."""
    system: str = ""
    """Whose figures these are: Linux, macOS, Windows or wine."""
    metrics: dict[str, Metric] = field(default_factory=dict)
    """Those of MEMORY_METRICS that this system and these options give."""
    output: str = ""
    """The end of the first run's standard output, with Unix line ends."""
    output_varies: bool = False
    no_heap: str | None = None
    """Why heap counts are missing, though asked for."""
    processes: int = 1
    """How many were alive at the checkpoint."""
    phases: tuple[Phase, ...] = ()
    timeline: tuple[tuple[float, int], ...] = ()
    """Seconds and RSS in the run with the median RSS."""
    rows: tuple[ResidentRow, ...] = ()
    """Of the same run. They add up to `rss`."""
    unread: tuple[ResidentRow, ...] = ()
    """Read-only data of which some is not resident: `file` less `resident` is how much."""
    callers: tuple[CallerRow, ...] = ()
    notes: tuple[str, ...] = ()
    holders: tuple[Holder, ...] = ()
    """The largest at the peak first. Those of the heap add up to `heap_peak` and `heap_final`."""
    account: PrivateAccount | None = None
    added: dict[str, Metric] = field(default_factory=dict)
    """For a library, what loading it and any call add to the host."""
    lower_bounds: dict[str, str] = field(default_factory=dict)
    """The metrics that may be too low, each with the reason."""
    unseen_heap: UnseenHeap | None = None


@dataclass(frozen=True)
class MemoryComparison:
    before: Measurement
    after: Measurement
    changes: dict[str, MetricChange]
    """For the metrics that both have."""
    rows: tuple[ResidentRow, ...] = ()
    callers: tuple[CallerRow, ...] = ()
    """These two hold differences, after less before, and only where there is one."""
    notes: tuple[str, ...] = ()
    holders: tuple[tuple[Holder, Holder], ...] = ()
    """Each call stack of either side, before and after."""
    account: PrivateAccount | None = None
    """After less before."""
