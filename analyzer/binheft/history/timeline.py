"""One metric along a line of commits."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from binheft.build.commands import Progress, silent
from binheft.build.revisions import Stage
from binheft.causes.find import find_causes
from binheft.causes.uses import read_uses
from binheft.history.bench import Bench, settings_for
from binheft.ledger.load import Parts, ledger_of, paired_ledgers
from binheft.ledger.metrics import figure, parse_metric, real_names, require_libraries
from binheft.memory.verdict import judge
from binheft.model.causes import Causes
from binheft.model.errors import BinheftError, suggestion
from binheft.model.history import History, Revision, Step
from binheft.model.ledger import METRICS, Lack
from binheft.model.memory import HEAP_METRICS, MEMORY_METRICS, TIME_METRICS, Measurement, Metric


class _Reading(NamedTuple):
    value: float | None = None
    error: str | None = None
    causes: Causes | None = None
    paired_delta: float | None = None
    """For a measured metric: the change from the last reading, in runs interleaved with it."""
    noise: bool = False


def follow(
    span: str,
    metric: str,
    builds: int,
    config: Path | None = None,
    runs: int | None = None,
    rebuild: bool = False,
    progress: Progress = silent,
    detail: Progress = silent,
) -> History:
    """`builds` evenly spaced revisions stand for a longer line; 0 builds them all."""
    metric = parse_metric(metric, (*METRICS, "stripped", "flash", "ram", *MEMORY_METRICS))
    if builds < 0 or builds == 1:
        raise BinheftError("--builds takes a number from 2 up, or 0 for all")
    settings = settings_for(config, runs, metric in HEAP_METRICS, rebuild, progress, detail)
    measured = metric in MEMORY_METRICS
    bench = Bench(settings if measured else replace(settings, memory=None))
    if measured and settings.memory is None:
        raise BinheftError(f"{metric} is measured by running the program, so --runs cannot be 0")
    if measured and not bench.runs:
        raise settings.config.error("[build]", f"'run' is missing, which {metric} needs")
    line = bench.repository.commits(span)
    count = min(builds or len(line), len(line))
    positions = np.linspace(0, len(line) - 1, count).round().astype(int).tolist()
    revisions = [line[position] for position in positions]
    with bench.stage() as stage:
        readings = list(_read_each(bench, stage, revisions, metric))
        # A section may come and go, but one that no revision has is misspelt.
        if ":" in metric and not any(reading.value for reading in readings):
            built = [r for r, reading in zip(revisions, readings, strict=True) if not reading.error]
            view, _, name = metric.partition(":")
            names = real_names(ledger_of(stage.binaries(built[-1])), view)
            hint = suggestion(name, names) if names else f"the last has no {view} at all"
            raise BinheftError(f"no revision has the {view} '{name}'; {hint}")

    steps = tuple(_steps(revisions, positions, readings, float if metric in TIME_METRICS else int))
    movers = [index for index, step in enumerate(steps) if step.moved]
    movers.sort(key=lambda index: -abs(steps[index].delta or 0))
    notes = [*stage.notes, *(reading.error for reading in readings if reading.error)]
    notes += dict.fromkeys(note for own in readings if own.causes for note in own.causes.notes)
    if count < len(line):
        notes.append(
            f"{count} of {len(line):,} revisions were built, evenly spaced. Follow a shorter "
            "range, or add --builds 0, to find the one commit behind a step."
        )
    return History(span, metric, steps, tuple(movers), tuple(notes))


def _steps(
    revisions: Sequence[Revision], places: Sequence[int], readings: Sequence[_Reading], number: type
) -> Iterator[Step]:
    """Each reading's change from the last that succeeded, and the commits since that one."""
    last, last_place = None, 0
    for revision, place, own in zip(revisions, places, readings, strict=True):
        value = None if own.value is None else number(own.value)
        if value is None or last is None:
            yield Step(revision, value, own.error, None, None, 0, False, own.causes)
        else:
            delta = value - last if own.paired_delta is None else number(own.paired_delta)
            share = delta / (value - delta) if value > delta else None
            moved = bool(delta) and not own.noise
            yield Step(revision, value, None, delta, share, place - last_place, moved, own.causes)
        if value is not None:
            last, last_place = value, place


def _read_each(
    bench: Bench, stage: Stage, revisions: Sequence[Revision], metric: str
) -> Iterator[_Reading]:
    """A revision that does not build or run is a gap, unless that leaves nothing to compare."""
    last: tuple[Revision, Parts] | None = None
    errors: list[BinheftError] = []
    for number, revision in enumerate(revisions, 1):
        try:
            parts = bench.binaries(stage, revision, f"[{number}/{len(revisions)}] ")
            if bench.runs:
                pair = [last[0], revision] if last else [revision]
                reading = _measured(bench.measure(stage, *pair), metric)
            else:
                reading = _weighed(
                    last[1] if last else None, parts, metric, stage.sidecar(revision)
                )
        except BinheftError as error:
            errors.append(error)
            bench.settings.progress(str(error))
            yield _Reading(error=str(error))
        else:
            last = revision, parts
            yield reading
    if errors and len(revisions) - len(errors) < 2:
        raise errors[-1]


def _weighed(before: Parts | None, after: Parts, metric: str, uses: Path) -> _Reading:
    for ledger in after.ledgers.values():
        if metric.startswith("library:"):
            require_libraries(ledger, after.name)
        elif metric.startswith("namespace:") and Lack.SYMBOLS in ledger.lacks:
            raise BinheftError(f"{after.name} is stripped, so its namespaces are unknown")
    old, new = paired_ledgers(before or after, after)
    value = figure(new, metric)
    if value == figure(old, metric):
        return _Reading(value)
    causes = find_causes(old, new, metric, uses=read_uses(uses))
    return _Reading(value, causes=causes)


def _measured(measurements: Sequence[Measurement], metric: str) -> _Reading:
    figures: list[Metric] = []
    for each in measurements:
        if metric not in each.metrics:
            reason = each.not_run or each.no_heap or f"{each.system} does not give it"
            raise BinheftError(f"{each.name}: cannot measure {metric}: {reason}")
        figures.append(each.metrics[metric])
    if len(figures) == 1:
        return _Reading(figures[0].median)
    change = judge(metric, *figures)
    return _Reading(change.after, paired_delta=change.delta, noise=not change.changed)
