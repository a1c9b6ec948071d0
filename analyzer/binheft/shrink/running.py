"""Running the builds that wait beside the stage."""

import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from binheft.build.project import is_shared, project_environment, run_words
from binheft.memory.comparison import compare_measurements
from binheft.memory.measure import measure
from binheft.model.errors import BinheftError
from binheft.model.memory import HEAP_METRICS, TIME_METRICS, Measurement, MemoryOptions, Subject
from binheft.shrink.builder import Builder
from binheft.shrink.goal import Goal
from binheft.shrink.stage import Tree

_LOAD = "import ctypes, os, sys; ctypes.CDLL(sys.argv[1], getattr(os, 'RTLD_NOW', 0)); os._exit(0)"
_LOAD_SECONDS = 60
_FEW_RUNS = 3


@dataclass(frozen=True)
class Runner:
    builder: Builder
    artifact: Path
    goal: Goal

    def __bool__(self) -> bool:
        """There is a command to run, or the metric has the library loaded."""
        return bool(self.builder.setup.run) or (self.goal.needs_a_run and is_shared(self.artifact))

    def subject(self, tree: Tree) -> Subject:
        stage, project = self.builder.stage, self.builder.project
        stage.present(tree)
        return Subject(
            self.artifact.name,
            run_words(project, self.builder.setup.run, stage.build),
            library=None if self.builder.setup.run else self.artifact,
            directory=stage.root,
            environment=project_environment(project, stage.build),
            prepare=partial(stage.present, tree),
        )

    def measure(self, trees: Sequence[Tree], precisely: bool = True) -> list[Measurement]:
        """In interleaved runs. The last of the trees is left on the stage."""
        setup = self.builder.setup
        runs = setup.runs or MemoryOptions.runs
        options = MemoryOptions(
            runs if precisely else min(runs, _FEW_RUNS),
            heap=self.goal.metric in HEAP_METRICS,
            by="module" if self.goal.counts_clean_pages else None,
        )
        if setup.checkpoint and setup.run:
            options = replace(options, at="line", line=setup.checkpoint)
        try:
            return measure([self.subject(tree) for tree in trees], options, self.builder.progress)
        except BinheftError as error:
            raise BinheftError(self.builder.plain(str(error)), error.detail) from error
        finally:
            self.builder.stage.present(trees[-1])

    def figure(self, run: Measurement) -> tuple[int, int, int | None]:
        """The metric, its noise, and the part of an RSS that does not move by chance."""
        if not (metric := run.metrics.get(self.goal.metric)):
            why = run.not_run or run.no_heap or f"{run.system} does not report it"
            raise BinheftError(f"{self.goal.metric} cannot be measured: {why}")
        # A shift in the addresses of other files changes how many of their clean pages are mapped.
        steady = sum(r.resident if r.name == self.artifact.name else r.dirty for r in run.rows)
        return int(metric.median), int(metric.high - metric.low), steady if run.rows else None

    def load_error(self) -> str:
        """Why the library on the stage cannot be loaded here, or nothing."""
        command = [sys.executable, "-I", "-S", "-c", _LOAD, str(self.artifact)]
        try:
            done = subprocess.run(
                command,
                cwd=self.builder.stage.root,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
                errors="replace",
                timeout=_LOAD_SECONDS,
            )
        except subprocess.TimeoutExpired:
            return "it hangs"
        said = self.builder.plain(done.stderr.strip().rpartition("\n")[2])
        return (said.removeprefix("OSError: ") or "it crashes") if done.returncode else ""


def slowdown(before: Measurement, after: Measurement, limit: float) -> float | None:
    """The share by which it is slower, if that is over the limit and not just noise."""
    changes = compare_measurements(before, after).changes
    for name in (name for name in reversed(TIME_METRICS) if name in changes):
        change, old, new = changes[name], before.metrics[name], after.metrics[name]
        # Other work on the machine only ever adds time, so the quickest runs are the surest.
        is_sure = change.changed or min(new.samples) > (1 + limit) * old.median
        if is_sure and change.after > (1 + limit) * change.before > 0:
            return change.after / change.before - 1
    return None
