"""What trying the levers on a project's own build achieved."""

from __future__ import annotations

from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path

from binheft.model.memory import MemoryComparison
from binheft.model.savings import Finding
from binheft.model.size import SizeResult

MOST_BUILDS = 12


class Status(StrEnum):
    KEPT = "kept"
    REJECTED = "rejected"
    NOT_ALLOWED = "not-allowed"
    NO_GAIN = "no-gain"
    NOT_TRIED = "not-tried"


@dataclass(frozen=True)
class Step:
    name: str
    """Of a lever, or of several with ` + ` between them."""
    title: str
    flags: str
    status: Status
    delta: int | None = None
    """Its change to the metric, on top of the steps kept before it. None if it was not measured."""
    reason: str = ""
    risks: tuple[str, ...] = ()
    price: str = ""
    cpu_seconds: float | None = None
    rss: int | None = None
    """These two are of a run with it and the steps before it."""


@dataclass(frozen=True)
class Shrinking:
    subject: str
    build_system: str
    toolchain: str
    optimisation: str
    """The levels that the project's own build compiles at."""
    metric: str
    before: int
    after: int
    """Of a clean build that had the recipe alone."""
    builds: int
    """Full compiles, with the first and the last. Relinks are not counted."""
    artifact: Path
    recipe: Path
    usage: str
    """How to build with the recipe."""
    flags: str
    steps: tuple[Step, ...]
    check: str | None
    """The command whose tests every kept step passed."""
    checksum: str | None
    api: int | None
    """How many exports every kept step had to keep."""
    totals_before: dict[str, int]
    left: SizeResult
    """Where the bytes of the best build are."""
    findings: tuple[Finding, ...]
    """What only a change to the source would take from it."""
    memory: MemoryComparison | None
    notes: tuple[str, ...]

    def having(self, status: Status) -> list[Step]:
        return [step for step in self.steps if step.status == status]
