"""Following a run under the heap probe: what it executes, and how much of its heap is resident."""

import bisect
import contextlib
import os
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from binheft.memory import probe, procfs
from binheft.memory.linux import Watcher
from binheft.memory.procfs import EXCLUSIVE, FILE_BACKED, PAGE, PRESENT, Mapping
from binheft.memory.runs import Execution, HeapReading, Job, ProcessReading

_JUST_STARTED_SECONDS = 0.02
_DEEP_STACK = 64 << 10
"""Every thread uses a few pages of its stack, which would say nothing."""
_IS_PRESENT = bytes(bool(flags & PRESENT) for flags in range(256))
_IS_OWN = bytes(bool(flags & PRESENT and flags & (EXCLUSIVE | FILE_BACKED)) for flags in range(256))


class HeapWatcher(Watcher):
    LEAST_GROWTH = 0.005

    def __init__(self, job: Job, wake: int, cancel: int) -> None:
        super().__init__(job, wake, cancel)
        assert job.heap_folder is not None
        self.folder = job.heap_folder

    def _on_exec(self, process: int) -> None:
        super()._on_exec(process)
        if not self.run.reached_line:
            variables = procfs.read(process, "environ")
            wanted = (probe.FOLDER_VARIABLE, "LD_PRELOAD")
            kept = all(f"\0{name}=".encode() in b"\0" + variables for name in wanted)
            self.run.executions.append(Execution(process, procfs.program_of(process), kept))

    def _on_end(self) -> None:
        run = self.run
        reports = map(probe.read_report, probe.report_paths(self.folder))
        run.reports = [report for report in reports if report.header.site_count]
        run.running = set(filter(procfs.quick_rss, procfs.descendants()))
        # The loader may still be starting the probe in these.
        young = {p for p in run.running if procfs.cpu_seconds(p) < _JUST_STARTED_SECONDS}
        young -= {self.root, *(report.process for report in run.reports)}
        run.executions = [each for each in run.executions if each.process not in young]

    def _report_of(self, task: int) -> Path | None:
        return next(reversed(probe.report_paths(self.folder, self.owner.get(task, task))), None)

    def _size(self, task: int) -> int:
        """Without the probe's own memory, which grows as the program runs."""
        path = self._report_of(task)
        own = probe.read_header(path).own_bytes if path else 0
        return max(1, procfs.quick_anonymous(task) - own)

    def _sample(self) -> None:
        """Stops give all that is needed."""

    def _read_process(self, task: int, alone: bool) -> ProcessReading:
        process = super()._read_process(task, alone)
        with contextlib.suppress(OSError):
            if path := self._report_of(task):
                return replace(process, heap=_weigh(task, path, process.smaps))
        return process


def _regions(task: int, path: Path) -> Iterator[tuple[int, int, int, int]]:
    """Other threads may be moving the entries, so those that are torn or repeated are dropped."""
    header = probe.read_header(path)
    with open(f"/proc/{task}/mem", "rb", buffering=0) as memory:
        table = os.pread(memory.fileno(), header.region_count * probe.REGION.size, header.regions)
    ceiling = 1 << 64
    for start, end, site, kind in probe.REGION.iter_unpack(table):
        if start < end <= ceiling and site < header.site_count:
            ceiling = start
            yield start, end, site, kind


def _weigh(task: int, path: Path, smaps: bytes) -> HeapReading:
    mappings = procfs.mappings_of(smaps)
    pages, starts = _AnonymousPages(task, mappings), {mapping.start for mapping in mappings}
    untouched, mapped, shared = Counter[int](), Counter[int](), Counter[int]()
    for start, end, site, kind in _regions(task, path):
        own, others = pages.resident(start, end)
        if kind == probe.RegionKind.BLOCK:
            untouched[site] += end - start - own
        elif kind != probe.RegionKind.THREAD_STACK or (own >= _DEEP_STACK and start in starts):
            mapped[site] += own + others
            shared[site] += others
    header = probe.read_header(path)
    sites = probe.read_sites(path, header)
    return HeapReading(path.name, header.own_bytes, sites, untouched, mapped, shared)


class _AnonymousPages:
    def __init__(self, task: int, mappings: list[Mapping]) -> None:
        self._task = task
        self._mappings = [mapping for mapping in mappings if mapping.rss]
        self._ends = [mapping.end for mapping in self._mappings]
        self._present: dict[int, bytes] = {}

    def resident(self, start: int, end: int) -> tuple[int, int]:
        """The bytes between two addresses that are resident: in private mappings, and in shared."""
        sums = Counter[bool]()
        for at in range(bisect.bisect_right(self._ends, start), len(self._ends)):
            mapping = self._mappings[at]
            if mapping.start >= end:
                break
            low, high = max(start, mapping.start), min(end, mapping.end)
            first, before = divmod(low - mapping.start, PAGE)
            last, within = divmod(high - 1 - mapping.start, PAGE)
            present = self._pages_of(mapping)
            outside = present[first] * before + present[last] * (PAGE - 1 - within)
            whole = present.count(1, first, last + 1) * PAGE
            sums[mapping.permissions.endswith("s")] += whole - outside
        return sums[False], sums[True]

    def _pages_of(self, mapping: Mapping) -> bytes:
        if mapping.start not in self._present:
            flags = procfs.page_flags(self._task, mapping.start, mapping.end)
            # A page that was only read maps the kernel's page of zeros, which RSS leaves out. So
            # pages that are not its own count only if RSS needs them, as it does after a fork.
            own = flags.translate(_IS_OWN)
            enough = own.count(1) * PAGE >= mapping.rss
            present = own if enough else flags.translate(_IS_PRESENT)
            self._present[mapping.start] = present.ljust(
                (mapping.end - mapping.start) // PAGE, b"\0"
            )
        return self._present[mapping.start]
