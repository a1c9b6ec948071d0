"""What building and running the variants of one project showed."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from binheft.model.memory import SMALLEST_RESIDENT_CHANGE, Measurement, MemoryComparison
from binheft.model.size import Breakdown, Comparison, SizeRow
from binheft.model.strings import StringsResult

BASELINE, GC_DATA, NO_DOCS, BOTH = "baseline", "gc-data", "no-docs", "both"
_MORE_THAN_PADDING = 1024


def checksum_of(measurement: Measurement) -> str | None:
    """The lines of its output that have that word."""
    lines = [line.strip() for line in measurement.output.splitlines() if "checksum" in line.lower()]
    return "; ".join(lines) or None


@dataclass(frozen=True)
class Artifact:
    path: Path
    totals: dict[str, int]
    contribution: int | None = None
    """For a static library: the loaded bytes of the linked file that came from it, if known."""


@dataclass(frozen=True)
class Variant:
    name: str
    flags: str
    artifacts: tuple[Artifact, ...]
    """The linked file first."""
    exports: int | None
    measurement: Measurement
    optimisation: str = ""
    """The levels that its compilers were seen to run at."""

    @property
    def checksum(self) -> str | None:
        return checksum_of(self.measurement)

    @property
    def totals(self) -> dict[str, int]:
        return self.artifacts[0].totals

    @property
    def resident(self) -> int | None:
        """The part of its RSS that is the linked file's own pages, where the system tells."""
        name = self.artifacts[0].path.resolve().name
        return next((row.resident for row in self.measurement.rows if row.name == name), None)

    @property
    def figures(self) -> dict[str, float]:
        """The totals, `exports` where known, and the median of each memory metric."""
        medians = {name: metric.median for name, metric in self.measurement.metrics.items()}
        exports = {} if self.exports is None else {"exports": self.exports}
        return {**self.totals, **exports, **medians}


@dataclass(frozen=True)
class Place:
    """Where the most global data left or arrived."""

    section: str
    library: str | None
    delta: int


@dataclass(frozen=True)
class FamilyChange:
    """A template whose number of instantiations changed. A side without any is None."""

    name: str
    before: SizeRow | None
    after: SizeRow | None


@dataclass(frozen=True)
class Effect:
    """One variant against the first."""

    name: str
    totals: dict[str, int]
    """The change in each."""
    owners: Comparison
    """Of what is loaded: by section, then static library where known, then symbol."""
    place: Place | None
    families: tuple[FamilyChange, ...]
    memory: MemoryComparison | None
    shifted: int
    """The part of its change in RSS that is clean pages of libraries which did not change."""
    breakdown: Callable[[], Breakdown] = field(compare=False)
    """Of the whole file."""
    lost_exports: tuple[str, ...] = ()
    """Those of the first variant's API that it lacks."""
    exports_nothing: bool = False
    """It lacks all of them, and so is small because it is of no use."""

    @property
    def rss_is_biased(self) -> bool:
        return abs(self.shifted) > SMALLEST_RESIDENT_CHANGE


@dataclass(frozen=True)
class Prediction:
    """What `savings` said of the baseline alone, and what the rebuild saved."""

    kind: str
    source: str
    """`objects` or `linked file`."""
    predicted: int
    actual: int
    exact: bool


@dataclass(frozen=True)
class Experiment:
    subject: str
    toolchain: str
    held: str
    """The flags that all variants share."""
    variants: tuple[Variant, ...]
    effects: tuple[Effect, ...]
    """For each variant after the first."""
    matrix: bool
    """The variants are ours: BASELINE and GC_DATA, and perhaps NO_DOCS and BOTH."""
    change: str = ""
    """In a scenario, what the second variant does differently."""
    focus: tuple[str, ...] = ()
    """In a scenario, the totals and memory metrics that tell its story."""
    predictions: tuple[Prediction, ...] = ()
    doc_strings: StringsResult | None = None
    """BASELINE against NO_DOCS."""
    docs_left: int = 0
    """The bytes of doc strings that even BOTH has."""
    notes: tuple[str, ...] = ()
    run_notes: tuple[str, ...] = ()
    """On the figures of the runs."""
    included: bool = False
    """It is of the included runtime."""

    def effect(self, name: str) -> Effect | None:
        return next((effect for effect in self.effects if effect.name == name), None)

    @property
    def missed(self) -> int:
        """The unreferenced data predicted for the baseline, if GC_DATA dropped none of it."""
        data = [p for p in self.predictions if p.kind == "unreferenced-data" and not p.actual]
        return data[0].predicted if data and data[0].predicted >= _MORE_THAN_PADDING else 0

    @property
    def checksums_agree(self) -> bool | None:
        """None when no variant printed one."""
        ran = [variant for variant in self.variants if not variant.measurement.not_run]
        checksums = {variant.checksum for variant in ran}
        return len(checksums) == 1 if checksums - {None} else None

    @property
    def interaction(self) -> dict[str, float]:
        """For each total and memory metric: the change with both switches, less that of each."""
        effects = [self.effect(name) for name in (GC_DATA, NO_DOCS, BOTH)]
        deltas = [_deltas(effect) for effect in effects if effect and self.matrix]
        if len(deltas) < len(effects):
            return {}
        first, second, both = deltas
        shared = (name for name in both if name in first and name in second)
        return {name: both[name] - first[name] - second[name] for name in shared}


def _deltas(effect: Effect) -> dict[str, float]:
    changes = effect.memory.changes if effect.memory else {}
    return {**effect.totals, **{name: change.delta for name, change in changes.items()}}
