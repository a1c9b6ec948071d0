"""Measuring several programs or libraries in interleaved runs."""

import random
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from binheft.memory.heap import count_heap
from binheft.memory.launch import Launch, UnreadError, prepare, put_in_place, workplace
from binheft.memory.locate import check_subject
from binheft.memory.modules import Modules
from binheft.memory.native import UnavailableError
from binheft.memory.owners import resident_rows
from binheft.memory.procfs import figures_of
from binheft.memory.runs import ProcessReading, Reading, Run
from binheft.memory.verdict import summarize
from binheft.memory.views import checked_views
from binheft.model.errors import BinheftError
from binheft.model.memory import (
    MAX_RUNS,
    MEMORY_METRICS,
    Measurement,
    MemoryOptions,
    Metric,
    Phase,
    Subject,
)
from binheft.model.units import format_size

_PHASES = ("host", "load", "call")
_DEFAULTS = MemoryOptions()


def measure(
    subjects: Sequence[Subject],
    options: MemoryOptions = _DEFAULTS,
    progress: Callable[[str], None] | None = None,
) -> list[Measurement]:
    """One Measurement a subject. A program that fails raises; a missing figure does not."""
    options = _checked(subjects, options)
    report = progress or (lambda _: None)
    not_run: dict[int, Measurement] = {}
    tallies: dict[int, _Tally] = {}
    with workplace() as (supervisor, scratch):
        for index, subject in enumerate(subjects):
            report(f"preparing {subject.name}")
            try:
                tallies[index] = _Tally(prepare(subject, options, supervisor, scratch))
            except UnavailableError as error:
                not_run[index] = Measurement(subject.name, options, str(error))
        for round_number in range(options.runs):
            report(f"run {round_number + 1} of {options.runs}")
            # A random order keeps a periodic disturbance from always meeting the same subject.
            for index in random.sample(list(tallies), len(tallies)):
                try:
                    tallies[index].run_once()
                except UnavailableError as error:
                    output = _text(error.run.stdout) if isinstance(error, UnreadError) else ""
                    not_run[index] = Measurement(
                        subjects[index].name, options, str(error), output=output
                    )
                    del tallies[index]
        return [
            not_run.get(index) or tallies[index].result(options, scratch, report)
            for index in range(len(subjects))
        ]


def measure_fully(
    subjects: Sequence[Subject],
    options: MemoryOptions,
    progress: Callable[[str], None] | None = None,
) -> list[Measurement]:
    """The same, for a user who asked for just this: what cannot be had raises BinheftError."""
    results = measure(subjects, options, progress)
    for result in results:
        if result.not_run is not None:
            raise BinheftError(f"{result.name}: not run: {result.not_run}")
        if result.no_heap is not None:
            raise BinheftError(f"{result.name}: --heap: {result.no_heap}")
    return results


def _checked(subjects: Sequence[Subject], options: MemoryOptions) -> MemoryOptions:
    if not 1 <= options.runs <= MAX_RUNS:
        raise BinheftError(f"the number of runs must be from 1 to {MAX_RUNS}, not {options.runs}")
    for subject in subjects:
        check_subject(subject, options)
    by = ",".join(checked_views([options.by or ""], options.match))
    return replace(options, by=by or ("symbol" if options.match else None))


def _text(output: bytes) -> str:
    return output.decode(errors="replace").replace("\r\n", "\n")


def _figures(reading: Reading) -> dict[str, int]:
    return reading.figures or figures_of(reading.processes)


def _summaries(samples: dict[str, list[float]]) -> dict[str, Metric]:
    """Of the metrics that every run gave."""
    runs = len(samples["rss"])
    return {n: summarize(samples[n]) for n in MEMORY_METRICS if len(samples.get(n, ())) == runs}


class _Tally:
    """The runs of one subject so far."""

    def __init__(self, launch: Launch) -> None:
        self.launch = launch
        self.samples: dict[str, list[float]] = defaultdict(list)
        self.phases: dict[str, dict[str, list[float]]] = {}
        self.added: dict[str, list[float]] = defaultdict(list)
        self.by_rss: dict[float, Run] = {}
        self.output: bytes | None = None
        self.output_varies = False
        self.notes = dict.fromkeys(launch.notes)
        self.lower_bounds: dict[str, str] = {}

    def run_once(self) -> None:
        job = self.launch.job
        run = timed = self.launch.run(job) if self.samples else self.launch.first_run()
        if job.at == "peak" and self.launch.system == "Linux":
            # Stopping at every release of memory slows it, so time comes from a run of its own.
            timed = self.launch.run(replace(job, at="exit", pages=False))
        assert run.reading is not None
        figures = _figures(run.reading)
        times = {"wall_seconds": timed.wall_seconds, "cpu_seconds": timed.cpu_seconds}
        peak = {"peak_rss": max(run.peak_rss, figures["rss"])}
        for name, value in {**figures, **peak, **times}.items():
            self.samples[name].append(value)
        if run.peak_sampled:
            self.lower_bounds["peak_rss"] = "it was sampled, which can miss a brief peak"
        if run.reading_sampled:
            self.lower_bounds |= dict.fromkeys(figures, "it could not be stopped, and was sampled")
        self._add_phases(timed.pauses)
        if self.output is None:
            self.output = run.stdout
        self.output_varies |= run.stdout != self.output
        self.notes.update(dict.fromkeys(run.notes))
        self.by_rss.setdefault(figures["rss"], replace(run, stdout=b"", stderr=b"", pauses=[]))

    def _add_phases(self, pauses: Sequence[Reading]) -> None:
        steps = [{**_figures(reading), "wall_seconds": reading.seconds} for reading in pauses]
        for phase, earlier, now in zip(_PHASES, [{}, *steps], steps, strict=False):
            for name, value in now.items():
                added = value - earlier.get(name, 0)
                self.phases.setdefault(phase, {}).setdefault(name, []).append(added)
        for name in steps[0] if steps else ():
            self.added[name].append(steps[-1][name] - steps[0][name])

    def result(
        self, options: MemoryOptions, scratch: Path, report: Callable[[str], None]
    ) -> Measurement:
        launch, metrics = self.launch, _summaries(self.samples)
        typical = self.by_rss[metrics["rss"].median]
        assert typical.reading is not None
        processes = typical.reading.processes
        result = Measurement(
            launch.subject.name,
            options,
            system=launch.system,
            metrics=metrics,
            output=_text(self.output or b""),
            output_varies=self.output_varies,
            processes=max(1, len(processes)),
            phases=tuple(Phase(name, _summaries(steps)) for name, steps in self.phases.items()),
            timeline=tuple(typical.timeline),
            added=_summaries(self.added) if self.added else {},
            lower_bounds=self.lower_bounds,
        )
        notes = [*self.notes, *_reading_notes(result, processes)]
        put_in_place(launch.subject)
        modules = Modules()
        if options.heap:
            report(f"counting the heap of {result.name}")
            try:
                heap = count_heap(launch, options.runs, modules, scratch)
                result = replace(
                    result,
                    metrics=metrics | heap.metrics,
                    callers=heap.callers,
                    holders=heap.holders,
                    account=heap.account,
                    unseen_heap=heap.unseen,
                )
                notes += heap.notes
            except UnavailableError as error:
                result = replace(result, no_heap=str(error))
        if options.by is not None and not processes:
            notes.append(f"Memory by {options.by} is known only for Linux programs.")
        elif options.by is not None:
            report(f"finding the owners of the memory of {result.name}")
            only = launch.path if launch.subject.library else None
            owners = resident_rows(processes, options, only, modules)
            result = replace(result, rows=owners.rows, unread=owners.unread)
            notes += owners.notes
        return replace(result, notes=tuple(notes))


def _reading_notes(result: Measurement, processes: Sequence[ProcessReading]) -> list[str]:
    notes = []
    peak, rss = result.metrics["peak_rss"].median, result.metrics["rss"].median
    if result.options.at == "exit" and result.system == "Linux" and peak > 1.25 * rss:
        notes.append(
            f"It had given back {format_size(peak - rss)} by its exit, where it was read. "
            "'binheft memory --at peak' reads it at its largest."
        )
    if result.processes > 1:
        counts = Counter(process.program for process in processes).most_common()
        names = ", ".join(name if count == 1 else f"{count} of {name}" for name, count in counts)
        when = ", as one of them exited" if result.options.at == "exit" else ""
        notes.append(
            f"{result.processes} processes are added up{when}: {names}. RSS counts a page that "
            "they share in each of them; PSS and private memory count it once."
        )
    return notes
