"""Counting allocations, zeroing and copying with the preloaded probe, in runs of their own."""

import bisect
import os
import re
import tempfile
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from binheft.memory import native
from binheft.memory.launch import Launch, preloading
from binheft.memory.modules import Modules
from binheft.memory.native import UnavailableError
from binheft.memory.probe import FOLDER_VARIABLE, HEADER, SITE
from binheft.memory.procfs import mappings_of
from binheft.memory.runs import ProbeReport, Run
from binheft.memory.verdict import summarize
from binheft.model.arrays import ints
from binheft.model.memory import HEAP_METRICS, CallerRow, Metric

_RUNS = 3
"""Counts repeat exactly in most programs. A few runs are enough to show when they do not."""
_SITE_COUNTS = ("allocations", "allocated", "zeroed", "copied")
_RUNTIME = re.compile(r"/(libc|libstdc\+\+|libc\+\+(abi)?|libgcc_s|libdl|libpthread|ld)[.-][^/]*$")
# Functions that allocate on behalf of their caller: operator new, std::, and their like in Rust.
_WRAPPER = re.compile(
    rb"_Zn[wa]|_ZN?K?S[tas]|_ZN9__gnu_cxx|_ZN5alloc|_R\w*_5alloc|\w*__(rust|rdl)_\w*alloc"
    rb"|_ZN(9hashbrown|4core3fmt)|_R\w*_(9hashbrown|4core3fmt)|x(m|c|re)alloc$"
)
_LIMITS = (
    "Bytes zeroed and copied are lower bounds: the compiler inlines small fills and copies. "
    "Memory from mmap or a custom allocator is not counted."
)

_Place = tuple[str, int]
"""A file, and an offset into it."""


@dataclass(frozen=True)
class HeapCounts:
    metrics: dict[str, Metric]
    callers: tuple[CallerRow, ...]
    notes: list[str]


def count_heap(launch: Launch, runs: int, modules: Modules, scratch: Path) -> HeapCounts:
    """Raises UnavailableError when the probe cannot see into this program."""
    if launch.system != "Linux":
        raise UnavailableError("the heap is counted only for Linux programs")
    probe = native.heap_probe()
    done = []
    for _ in range(min(runs, _RUNS)):
        with tempfile.TemporaryDirectory(dir=scratch) as folder:
            job = replace(launch.job, heap_folder=folder, pages=False)
            job = replace(job, at="line" if job.line else "exit")
            run = launch.run(preloading(job, probe, scratch, {FOLDER_VARIABLE: folder}))
        notes = _coverage_notes(run)
        done.append((_totals(run.reports), run.reports))
    metrics = {name: summarize([totals[name] for totals, _ in done]) for name in HEAP_METRICS}
    if not metrics["allocations"].high:
        notes.append("It never called the C library's allocator. It may have one of its own.")
    typical = next(r for totals, r in done if totals["allocated"] == metrics["allocated"].median)
    host = launch.job.program if launch.subject.library else ""
    return HeapCounts(metrics, _callers(typical, modules, host), [_LIMITS, *notes])


def _coverage_notes(run: Run) -> list[str]:
    headers = [HEADER.unpack_from(report.counts) for report in run.reports]
    if any(exhausted for *_, exhausted, _ in headers):
        raise UnavailableError("the probe ran out of memory for its table of live blocks")
    probed = {os.fsdecode(program.rstrip(b"\0")) for *_, program in headers}
    missed = [program for program in run.programs if program not in probed]
    cause = "is linked statically or does not take preloaded libraries"
    if not probed or (missed and missed[0] == run.programs[0]):
        name = Path(missed[0]).name if missed else "it"
        raise UnavailableError(f"{name} {cause}, so its heap cannot be counted")
    notes = [f"{Path(name).name} {cause}: it is not counted." for name in dict.fromkeys(missed)]
    if len(headers) > 1:
        notes.append("Heap counts add up all processes; the heap's peak is that of the largest.")
    return notes


def _totals(reports: Sequence[ProbeReport]) -> Counter[str]:
    totals: Counter[str] = Counter()
    live_by_process = {}
    for report in reports:
        _, live, peak, *_ = HEADER.unpack_from(report.counts)
        # Reports come in order, and executing another program discards the heap.
        live_by_process[report.process] = live
        totals["heap_peak"] = max(totals["heap_peak"], peak)
        for site in SITE.iter_unpack(report.counts[HEADER.size :]):
            totals.update(dict(zip(_SITE_COUNTS, site, strict=False)))
    totals["heap_final"] = sum(live_by_process.values())
    return totals


def _stacks(reports: Sequence[ProbeReport]) -> list[tuple[list[_Place], list[int]]]:
    """Each site's callers, the innermost first, with its counts."""
    stacks = []
    for report in reports:
        copies = [mappings_of(text) for text in report.maps.split(b"\0")]
        starts = [[mapping.start for mapping in copy] for copy in copies]
        for site in SITE.iter_unpack(report.counts[HEADER.size :]):
            counts, copy, frames = list(site[:4]), site[4], site[5:]
            places = []
            # A return address may be the first byte of the next function.
            for address in (frame - 1 for frame in frames if frame):
                at = bisect.bisect_right(starts[copy], address) - 1
                if at >= 0 and address < (mapping := copies[copy][at]).end:
                    places.append((mapping.path, address - mapping.start + mapping.offset))
            if any(counts):
                stacks.append((places, counts))
    return stacks


def _callers(reports: Sequence[ProbeReport], modules: Modules, host: str) -> tuple[CallerRow, ...]:
    from binheft.ledger.demangle import display_name

    # The nearest caller outside the C and C++ runtimes is the one that a user can change.
    stacks = [
        ([p for p in places if p[0] != host and not _RUNTIME.search(p[0])] or places[:1], counts)
        for places, counts in _stacks(reports)
    ]
    offsets: dict[str, set[int]] = defaultdict(set)
    for places, _ in stacks:
        for path, offset in places:
            offsets[path].add(offset)
    names: dict[_Place, bytes] = {}
    for path, wanted in offsets.items():
        if path.startswith("/") and (module := modules.get(path, symbols=True)):
            found = module.owner_at_offset(ints(list(wanted)))
            names.update(zip(((path, offset) for offset in wanted), found, strict=True))
    sums: dict[tuple[bytes, str], list[int]] = defaultdict(lambda: [0] * len(_SITE_COUNTS))
    for places, counts in stacks:
        own = [place for place in places if not _WRAPPER.match(names.get(place, b""))]
        place = (own or places[-1:] or [("", 0)])[0]
        key = names.get(place) or b"[unknown]", Path(place[0]).name or "[anonymous]"
        sums[key] = [total + count for total, count in zip(sums[key], counts, strict=True)]
    rows = [CallerRow(display_name(raw), module, *counts) for (raw, module), counts in sums.items()]
    return tuple(sorted(rows, key=lambda row: (-row.weight, row.name, row.module)))
