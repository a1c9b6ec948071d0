"""Counting allocations, zeroing and copying with the preloaded probe, in runs of their own."""

import tempfile
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from binheft.memory import native
from binheft.memory.heap_checks import check_allocators, check_run
from binheft.memory.holders import Holders, at_end, at_peak, sites_of
from binheft.memory.launch import Launch, preloading
from binheft.memory.modules import Modules
from binheft.memory.native import UnavailableError
from binheft.memory.owners import written_pages
from binheft.memory.probe import FOLDER_VARIABLE, SITE_COUNTS, WAIT_VARIABLE, ReportFlag
from binheft.memory.procfs import figures_of
from binheft.memory.runs import Job, ProcessReading, Run
from binheft.memory.verdict import summarize
from binheft.model.errors import BinheftError
from binheft.model.memory import (
    HEAP_METRICS,
    CallerRow,
    Holder,
    HolderKind,
    Metric,
    PrivateAccount,
    PrivateRow,
    UnseenHeap,
)

_RUNS = 3
"""Counts repeat exactly in most programs. A few runs are enough to show when they do not."""
_LIMITS = (
    "Bytes zeroed and copied are lower bounds: the compiler inlines small fills and copies. "
    "The heap is what malloc and operator new gave; memory from mmap is listed apart."
)


@dataclass(frozen=True)
class HeapCounts:
    metrics: dict[str, Metric]
    callers: tuple[CallerRow, ...]
    holders: tuple[Holder, ...]
    account: PrivateAccount | None
    unseen: UnseenHeap | None
    notes: list[str]


def count_heap(launch: Launch, runs: int, modules: Modules, scratch: Path) -> HeapCounts:
    """Raises UnavailableError when the probe cannot see the whole heap of this program."""
    if launch.system != "Linux":
        raise UnavailableError("the heap is counted only for Linux programs")
    job = replace(launch.job, at="line" if launch.job.line else "exit", pages=True)
    done = [_probed(launch, job, scratch)]
    check_allocators(done[0].reports, modules)
    done += [_probed(launch, job, scratch) for _ in range(min(runs, _RUNS) - 1)]
    totals = list(map(_totals, done))
    metrics = {name: summarize([own[name] for own in totals]) for name in HEAP_METRICS}

    def typical(name: str) -> Run:
        return done[metrics[name].samples.index(metrics[name].median)]

    run = peak_run = typical("heap_peak")
    notes = _notes(run, job, metrics)
    maps = any(report.header.flags & ReportFlag.MAPPED for report in run.reports)
    if job.trace and (maps or launch.job.at == "peak"):
        try:
            peak_run = _probed(launch, replace(job, at="peak"), scratch)
        except UnavailableError as error:
            notes.append(f"Mappings were not read at the peak: {error}.")
    checkpoint = peak_run if launch.job.at == "peak" else run
    names = Holders(modules, job.program if job.pauses and not launch.in_python else "")
    holders = names.holders(run, peak_run, checkpoint)
    callers = names.callers(typical("allocated").reports)
    if unseen := names.unseen(run.reports):
        notes.append(f"The heap may be larger: {unseen}.")
    account = _account(checkpoint, holders, modules)
    return HeapCounts(metrics, callers, holders, account, unseen, notes)


def _probed(launch: Launch, job: Job, scratch: Path) -> Run:
    with tempfile.TemporaryDirectory(dir=scratch) as folder:
        variables = {FOLDER_VARIABLE: folder} | ({WAIT_VARIABLE: "1"} if launch.in_python else {})
        job = preloading(replace(job, heap_folder=folder), native.heap_probe(), scratch, variables)
        try:
            run = launch.run(job)
        except BinheftError as error:
            cause = str(error).removeprefix(f"{launch.subject.name}: ")
            raise UnavailableError(f"under the heap probe, it {cause}") from error
    check_run(run, job.trace)
    return run


def _totals(run: Run) -> Counter[str]:
    totals = Counter(heap_peak=at_peak(run).header.highest, heap_final=at_end(run).header.live)
    for sites in map(sites_of, run.reports):
        totals.update({name: int(sites[name].sum()) for name in SITE_COUNTS})
    return totals


def _notes(run: Run, job: Job, metrics: dict[str, Metric]) -> list[str]:
    notes = [_LIMITS]
    if not metrics["allocations"].high:
        notes.append("It never called the C library's allocator. It may have one of its own.")
    if len(run.reports) > 1:
        notes.append(
            "Heap counts add up all processes. The peak, the final heap and their holders are "
            "those of the largest, with what it inherited."
        )
    if not job.trace:
        notes.append("With tracing off, a child that is started without the probe goes unnoticed.")
    if any(report.header.flags & ReportFlag.SHORTENED for report in run.reports):
        notes.append("It has so many call stacks that the later ones were cut to eight frames.")
    return notes


def _private(process: ProcessReading, modules: Modules) -> tuple[int, Counter[str]]:
    """All of it, and that in each module's own pages. The probe's is left out."""
    written = written_pages([process], modules)
    of_probe = written.pop(native.heap_probe().name, 0)
    of_probe += process.heap.own_bytes if process.heap else 0
    return figures_of([process])["private"] - of_probe, written


def _account(run: Run, holders: Sequence[Holder], modules: Modules) -> PrivateAccount | None:
    """From one reading, so that it adds up. Processes that share pages get none."""
    processes = run.reading.processes if run.reading else ()
    if len(processes) != 1 or processes[0].heap is None or not processes[0].pages:
        return None
    total, written = _private(processes[0], modules)
    if run.pauses:
        of_host, written_by_host = _private(run.pauses[0].processes[0], modules)
        total, written = total - of_host, written - written_by_host
    held = {kind: Counter[str]() for kind in HolderKind}
    for holder in holders:
        held[holder.kind][holder.module] += holder.private
    heap, mapped = held[HolderKind.HEAP], held[HolderKind.MAPPING]
    sums = written + heap + mapped
    names = sorted(sums, key=lambda name: (-sums[name], name))
    return PrivateAccount(
        total, tuple(PrivateRow(n, written[n], heap[n], mapped[n]) for n in names)
    )
