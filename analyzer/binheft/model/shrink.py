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
class Part:
    """A lever, as a step has it."""

    name: str
    title: str
    flags: str
    risk: str | None
    price: str


@dataclass(frozen=True)
class Step:
    parts: tuple[Part, ...]
    """Several if they shared a build, or if only together they saved a whole page."""
    status: Status
    delta: int | None = None
    """Its change to the metric, on top of the steps kept before it. None if it was not measured."""
    reason: str = ""
    hopeless: bool = False
    """The project as it comes shows that it can gain nothing."""
    cpu_seconds: float | None = None
    rss: int | None = None
    """These two are of a run with it and the steps before it."""

    @property
    def name(self) -> str:
        return " + ".join(part.name for part in self.parts)

    @property
    def title(self) -> str:
        return "; ".join(part.title for part in self.parts)

    @property
    def flags(self) -> str:
        return " ".join(filter(None, (part.flags for part in self.parts)))

    @property
    def risks(self) -> list[str]:
        return list(dict.fromkeys(str(part.risk) for part in self.parts if part.risk))

    @property
    def price(self) -> str:
        return " ".join(dict.fromkeys(part.price for part in self.parts if part.price))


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
