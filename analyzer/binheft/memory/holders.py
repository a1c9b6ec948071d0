"""Who called the allocator, and who holds what it gave, from the probe's reports."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from binheft.memory.modules import Modules
from binheft.memory.probe import SITE_COUNTS, SITE_FIELDS, Report
from binheft.memory.runs import HeapReading, Run
from binheft.memory.stacks import Stacks
from binheft.model.arrays import Records, sum_by
from binheft.model.memory import CallerRow, Holder, HolderKind, UnseenHeap

HolderKey = tuple[tuple[str, ...], str, HolderKind, str]
"""A stack, its module, the kind of memory, and the initialiser's source file."""


def sites_of(report: Report | HeapReading) -> Records:
    return np.frombuffer(report.sites, SITE_FIELDS)


def at_peak(run: Run) -> Report:
    """Levels are those of the largest process, with what it inherited."""
    return max(run.reports, key=lambda report: report.header.highest)


def at_end(run: Run) -> Report:
    # Reports come in order, and executing another program discards the heap.
    latest = {report.process: report for report in run.reports}
    alive = [report for report in latest.values() if report.process in run.running]
    candidates = alive if run.reached_line and alive else latest.values()
    return max(candidates, key=lambda report: report.header.live)


@dataclass
class Holders:
    modules: Modules
    host: str
    _stacks: dict[str, Stacks] = field(default_factory=dict)

    def _stacks_of(self, report: Report) -> Stacks:
        if report.name not in self._stacks:
            self._stacks[report.name] = Stacks(report, self.modules, self.host)
        return self._stacks[report.name]

    def callers(self, reports: Sequence[Report]) -> tuple[CallerRow, ...]:
        sums: dict[tuple[str, str], Records] = defaultdict(lambda: np.zeros(len(SITE_COUNTS), int))
        for report in reports:
            sites = sites_of(report)
            codes, functions = self._stacks_of(report).holders(sites["frame"])
            counts = np.column_stack([sum_by(codes, sites[n], len(functions)) for n in SITE_COUNTS])
            for code in np.flatnonzero(counts.any(axis=1)).tolist():
                sums[functions[code].name, functions[code].module] += counts[code]
        rows = [CallerRow(*key, *counts.tolist()) for key, counts in sums.items()]
        return tuple(sorted(rows, key=lambda row: (-row.weight, row.name, row.module)))

    def unseen(self, reports: Sequence[Report]) -> UnseenHeap | None:
        """The most that one process mapped for what may be allocators of its own."""
        found = []
        for report in reports:
            sites, sizes = sites_of(report), Counter[str]()
            for site in sites[sites["mapped"] > 0]:
                if function := self._stacks_of(report).allocator_of(site["frame"]):
                    sizes[f"{function.name} in {function.module}"] += int(site["mapped"])
            found += [UnseenHeap(sizes.total(), name) for name, _ in sizes.most_common(1)]
        return max(found, default=None)

    def holders(self, run: Run, peak_run: Run, checkpoint: Run) -> tuple[Holder, ...]:
        """`peak_run` was read at its largest, and `checkpoint` is that one or `run`."""
        highest, last = at_peak(run), at_end(run)
        sites = sites_of(highest)
        then = np.where(sites["peak"] == highest.header.peaks, sites["at_peak"], sites["live"])
        peak = self._summed(highest, HolderKind.HEAP, enumerate(then.tolist()))
        final = self._summed(last, HolderKind.HEAP, enumerate(sites_of(last)["live"].tolist()))
        private = Counter[HolderKey]()
        for sums, own in ((peak, peak_run), (final, run)):
            for report, reading in _largest_read(own):
                sums.update(self._summed(report, HolderKind.MAPPING, reading.mapped.items()))
        for report, reading in _largest_read(checkpoint):
            private.update(self._summed(report, HolderKind.HEAP, _resident_heap(reading).items()))
            own_pages = reading.mapped - reading.shared
            private.update(self._summed(report, HolderKind.MAPPING, own_pages.items()))
        holders = [
            Holder(stack, module, kind, peak[key], final[key], private[key], initializer)
            for key in peak.keys() | final.keys() | private.keys()
            for stack, module, kind, initializer in [key]
        ]
        return tuple(sorted(holders, key=lambda own: (-own.peak, -own.final, own.stack, own.kind)))

    def _summed(
        self, report: Report, kind: HolderKind, sizes: Iterable[tuple[int, int]]
    ) -> Counter[HolderKey]:
        stacks, frames, sums = (
            self._stacks_of(report),
            sites_of(report)["frame"],
            Counter[HolderKey](),
        )
        for site, size in sizes:
            if size > 0:
                stack = stacks.from_holder(frames[site])
                source = next((own.initializer for own in stack if own.initializer), "")
                sums[tuple(own.name for own in stack), stack[0].module, kind, source] += size
        return sums


def _resident_heap(reading: HeapReading) -> Counter[int]:
    live = sites_of(reading)["live"]
    held = np.flatnonzero(live)
    return Counter(dict(zip(held.tolist(), live[held].tolist(), strict=True))) - reading.untouched


def _largest_read(run: Run) -> Iterator[tuple[Report, HeapReading]]:
    """Of the processes at the run's checkpoint, if any was read."""
    reports = {report.name: report for report in run.reports}
    processes = run.reading.processes if run.reading else ()
    readings = [own.heap for own in processes if own.heap and own.heap.report in reports]
    if readings:
        largest = max(readings, key=lambda own: (_resident_heap(own) + own.mapped).total())
        yield reports[largest.report], largest
