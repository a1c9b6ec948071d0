"""One run: what to start, and the raw record of what it did."""

import signal
from collections import Counter
from dataclasses import dataclass, field
from enum import IntEnum, auto
from typing import Literal

from binheft.memory.probe import Report

# The supervisor imports this module and must start fast and stay small: no numpy here.

LAST_SAMPLE_NOTE = "It could not be stopped at its exit: the last sample is shown."
TRACES_ITSELF = (
    "it uses ptrace itself, and so cannot be watched "
    "(with AddressSanitizer, set ASAN_OPTIONS=detect_leaks=0)"
)

_KEPT_OUTPUT = 1 << 20
_TIMELINE_POINTS = 400


class Stop(IntEnum):
    """The system calls before which a traced program can be made to stop."""

    RELEASE = auto()
    """Any that can make it smaller."""
    WRITE = auto()
    """To its standard output or error."""
    MAP_CODE = auto()
    UNMAP = auto()
    EXECUTE = auto()
    TRACE = auto()


@dataclass(frozen=True)
class Marks:
    """Where to put a faulting byte, so that the first call of each function shows."""

    signal: int
    byte: int
    first_bytes: dict[str, dict[int, int]]
    """For each file, the offset at which each function starts, and the byte that is there."""


@dataclass(frozen=True)
class Job:
    program: str
    arguments: tuple[str, ...]
    """With the program's own name first."""
    directory: str | None
    environment: dict[str, str]
    timeout: float
    at: Literal["exit", "peak", "line"] = "exit"
    line: bytes = b""
    trace: bool = True
    pauses: bool = False
    """The program stops itself where it wants to be read, as the load host does."""
    pages: bool = False
    """Read which pages of each module are resident."""
    heap_folder: str | None = None
    code: bool = False
    """Follow the code that it maps: which pages become resident or, with `marks`, what runs."""
    marks: Marks | None = None

    @property
    def stops(self) -> list[Stop]:
        stops = [Stop.RELEASE] * (self.at == "peak") + [Stop.WRITE] * bool(self.line)
        if self.code:
            stops += [Stop.MAP_CODE, Stop.TRACE]
            stops += [Stop.UNMAP, Stop.EXECUTE] * (self.marks is None)
        return stops


@dataclass(frozen=True)
class HeapReading:
    """The probe's sites at one moment. The counters have bytes for a site's number."""

    report: str
    own_bytes: int
    """The probe's tables, which are part of the process's private memory."""
    sites: bytes
    untouched: Counter[int]
    """Of its live blocks, what is not resident."""
    mapped: Counter[int]
    """Of its anonymous mappings, what is resident."""
    shared: Counter[int]
    """The part of that which is not private."""


@dataclass(frozen=True)
class ProcessReading:
    program: str
    smaps: bytes
    shared_private: int | None = None
    """Its anonymous memory, with each page that it shares after a fork divided up."""
    pages: dict[int, bytes] = field(default_factory=dict)
    """For a mapping's address, the flag byte of the page table entry of each of its pages."""
    heap: HeapReading | None = None


@dataclass(frozen=True)
class Reading:
    """The memory of all processes at one moment. Linux gives `processes`, others `figures`."""

    seconds: float
    processes: tuple[ProcessReading, ...] = ()
    figures: dict[str, int] = field(default_factory=dict)


@dataclass(frozen=True)
class Execution:
    process: int
    program: str
    kept_probe: bool
    """Its environment still asks for the heap probe."""


@dataclass
class Run:
    status: int | None = None
    """The exit status, or minus the signal. None if it was still running at the end."""
    start_error: int = 0
    """The errno with which it failed to start."""
    refusal: str = ""
    """Why Windows would not start or load it."""
    reached_line: bool = False
    wall_seconds: float = 0.0
    cpu_seconds: float = 0.0
    peak_rss: int = 0
    peak_sampled: bool = False
    reading: Reading | None = None
    reading_sampled: bool = False
    """It is not from the checkpoint, but from the sample nearest to it."""
    pauses: list[Reading] = field(default_factory=list)
    timeline: list[tuple[float, int]] = field(default_factory=list)
    stdout: bytes = b""
    stderr: bytes = b""
    executions: list[Execution] = field(default_factory=list)
    reports: list[Report] = field(default_factory=list)
    running: set[int] = field(default_factory=set)
    """The processes that were alive when those reports were read."""
    resident_code: dict[str, set[int]] = field(default_factory=dict)
    """For each file that was mapped as code, its pages that were resident in any process."""
    called: dict[str, list[int]] = field(default_factory=dict)
    """The marks that were reached, in the order of their first calls."""
    signals: set[int] = field(default_factory=set)
    """Those that were delivered to it."""
    not_followed: str = ""
    """Why its code could not be followed to the end."""
    notes: list[str] = field(default_factory=list)

    def sample(self, seconds: float, rss: int) -> None:
        """Extend the timeline. A full one merges neighbours, and keeps the higher of each."""
        self.peak_rss = max(self.peak_rss, rss)
        points = self.timeline
        if len(points) >= _TIMELINE_POINTS:
            higher: dict[int, tuple[float, int]] = {}
            for point in points:
                slot = int(point[0] / seconds * _TIMELINE_POINTS / 2)
                higher[slot] = max(higher.get(slot, point), point, key=lambda kept: kept[1])
            points[:] = higher.values()
        points.append((seconds, rss))


def sampling_interval(elapsed: float) -> float:
    """Often at first, for short programs, then seldom enough to cost nothing."""
    return min(max(elapsed / 20, 0.002), 0.02)


class Capture:
    """The end of an output stream, and whether a text has passed by in it."""

    def __init__(self, wanted: bytes = b"") -> None:
        self._wanted = wanted
        self._kept = bytearray()
        self.found = False

    def add(self, chunk: bytes) -> None:
        self._kept += chunk
        if self._wanted and not self.found:
            self.found = self._wanted in self._kept[-len(chunk) - len(self._wanted) :]
        del self._kept[:-_KEPT_OUTPUT]

    def end(self) -> bytes:
        return bytes(self._kept)


def describe_status(status: int) -> str:
    if status >= 0x80000000:
        known = {
            0x80000003: "a breakpoint",
            0xC0000005: "an access violation",
            0xC00000FD: "a stack overflow",
            0xC0000135: "a missing DLL",
            0xC0000139: "a missing DLL entry point",
        }
        return f"crashed with {known.get(status, 'an exception')} (0x{status:08X})"
    if status >= 0:
        return f"exited with status {status}"
    names = {member.value: member.name for member in signal.Signals}
    return f"was ended by {names.get(-status, f'signal {-status}')} ({signal.strsignal(-status)})"
