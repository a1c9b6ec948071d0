"""The metrics that take running a command or loading a library."""

import shlex
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field

from binheft.build.commands import Progress
from binheft.gate.targets import Build, Target
from binheft.model.errors import BinheftError
from binheft.model.gate import RUN_METRICS, Match, Rules
from binheft.model.memory import HEAP_METRICS, HolderKind, Measurement, MemoryOptions, Subject
from binheft.model.snapshot import Interval

Runnable = Target | tuple[str, ...]
"""A library, or the words of a command."""
_HEAP_LEVELS, _HEAP_TOTALS = ("heap_peak", "heap_final"), ("allocations", "allocated")
_SMALL_ARENA, _LARGE_ARENA = 64 << 10, 1 << 20


def name_of(runnable: Runnable) -> str:
    return runnable.name if isinstance(runnable, Target) else shlex.join(runnable)


@dataclass
class Runner:
    """Runs each subject once, however many budgets it has."""

    rules: Rules
    progress: Progress
    notes: list[str] = field(default_factory=list)
    _measured: dict[Runnable, Measurement] = field(default_factory=dict)

    def interval(self, runnable: Runnable, metric: str, recorded_in: Build | None) -> Interval:
        """A command is run unless `recorded_in` is given; a library, if it is on disk."""
        name = name_of(runnable)
        if isinstance(runnable, Target) and runnable.file is None:
            figures = runnable.artifact.memory
        elif not isinstance(runnable, Target) and recorded_in is not None:
            figures = recorded_in.commands.get(name, {})
        else:
            figures = self.figures(runnable, [metric])
        if metric not in figures:
            raise BinheftError(
                f"no {metric} is recorded for {name}; 'binheft snapshot' without a FILE records "
                "what the config's budgets need"
            )
        return figures[metric]

    def figures(self, runnable: Runnable, needed: Collection[str]) -> dict[str, Interval]:
        heap = any(metric in HEAP_METRICS for metric in needed)
        known = self._measured.get(runnable)
        if known is None or (heap and not known.options.heap):
            known = self._measure(runnable, MemoryOptions(runs=self.rules.runs, heap=heap))
            self._measured[runnable] = known
            self.notes += known.notes
        for metric in needed:
            if metric not in known.metrics:
                why = known.not_run or known.no_heap or f"{known.system} does not report it"
                raise BinheftError(f"{metric} of {name_of(runnable)} cannot be measured: {why}")
        return {
            metric: Interval(int(found.median), int(found.low), int(found.high))
            for metric, found in known.metrics.items()
            if metric in RUN_METRICS
        }

    def doubt(self, runnable: Runnable, metric: str, room: float) -> str | None:
        """Why a figure that was measured here may be higher by more than `room`."""
        if (measured := self._measured.get(runnable)) is None:
            return None
        if unseen := measured.unseen_heap:
            if metric in _HEAP_TOTALS:
                # Any number of blocks may have passed through it, so only a small one is let by.
                peak = measured.metrics["heap_peak"].median
                room = min(_LARGE_ARENA, max(_SMALL_ARENA, peak)) - 1
            if metric in (*_HEAP_LEVELS, *_HEAP_TOTALS) and unseen.size > room:
                return f"{unseen}; budget 'peak_rss' or, if it is stripped, run it before stripping"
        return measured.lower_bounds.get(metric)

    def largest(self, runnable: Runnable, metric: str) -> list[Match]:
        """The callers or symbols that hold most of a metric, if it was measured here."""
        if runnable not in self._measured:
            return []
        measured, sizes = self._measured[runnable], Counter[tuple[str, str]]()
        if metric in _HEAP_LEVELS:
            for holder in (own for own in measured.holders if own.kind is HolderKind.HEAP):
                held = holder.peak if metric == "heap_peak" else holder.final
                sizes[holder.name, holder.module] += held
        elif metric in HEAP_METRICS:
            for caller in measured.callers:
                sizes[caller.name, caller.module] += getattr(caller, metric)
        elif measured.system == "Linux":
            for row in self._measure(runnable, MemoryOptions(runs=1, by="symbol")).rows:
                sizes[row.name, row.module] += row.dirty if metric == "private" else row.resident
        return [Match(*owner, size) for owner, size in sizes.most_common() if size]

    def _measure(self, runnable: Runnable, options: MemoryOptions) -> Measurement:
        from binheft.memory.measure import measure

        name = name_of(runnable)
        if not isinstance(runnable, Target):
            subject = Subject(name, runnable, directory=self.rules.root)
        elif runnable.is_package:
            raise BinheftError(f"{name}: a package cannot be loaded; name a library or a 'command'")
        else:
            subject = Subject(name, library=runnable.file)
        return measure([subject], options, self.progress)[0]
