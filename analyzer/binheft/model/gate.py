"""The rules of a size gate, and what checking them found."""

from dataclasses import dataclass, field
from fractions import Fraction
from pathlib import Path
from typing import Literal, NamedTuple

from binheft.model.delivery import DELIVERY_METRICS
from binheft.model.ledger import METRICS
from binheft.model.memory import HEAP_METRICS, RESIDENT_METRICS
from binheft.model.size import Companions

INVENTORY_METRICS = ("exported_symbols", "static_initializers", "doc_strings")
RUN_METRICS = (*RESIDENT_METRICS, *HEAP_METRICS)
FIRMWARE_METRICS = ("flash", "ram")
PLAIN_METRICS = (*METRICS, *DELIVERY_METRICS, *FIRMWARE_METRICS, *INVENTORY_METRICS, *RUN_METRICS)
VIEW_METRICS = ("section", "namespace", "library", "region", "gpu")
"""Written with a name: `section:.rodata`."""
COUNT_METRICS = ("exported_symbols", "static_initializers", "allocations")

LIMITS = ("max", "max_growth", "warn", "warn_growth")
"""The gravest first."""
BAN_KINDS = ("symbol", "export", "import", "string")

Status = Literal["pass", "waived", "warn", "fail"]
Amount = int | Fraction
"""Bytes or a count; a Fraction is a share of another figure."""


@dataclass(frozen=True, eq=False)
class Budget:
    where: str
    """How a message refers to it."""
    metric: str
    limits: dict[str, Amount]
    """By one of LIMITS."""
    patterns: tuple[str, ...] = ()
    """None means the files that the gate is given."""
    command: tuple[str, ...] = ()
    total: bool = False
    companions: Companions = field(default_factory=Companions)

    @property
    def limits_growth(self) -> bool:
        return any(map(is_growth, self.limits))


@dataclass(frozen=True)
class Ban:
    where: str
    kind: str
    """One of BAN_KINDS."""
    name: str
    """With `*` and `?` as wildcards."""
    patterns: tuple[str, ...] = ()
    level: Literal["warn", "fail"] = "fail"
    reason: str = ""


@dataclass(frozen=True)
class Rules:
    budgets: tuple[Budget, ...] = ()
    bans: tuple[Ban, ...] = ()
    config: Path | None = None
    baseline: Path | None = None
    allow_waivers: bool = False
    headroom: Amount = Fraction(5, 100)
    runs: int = 11

    @property
    def root(self) -> Path:
        """Where patterns and commands start from."""
        return self.config.parent if self.config else Path()


class Cause(NamedTuple):
    name: str
    source: str
    """Its source or object file; empty when unknown."""
    bytes: int | None


class Saving(NamedTuple):
    kind: str
    title: str
    bytes: int
    exact: bool
    fix: str


@dataclass(frozen=True)
class Explanation:
    growth: bool = False
    """The causes are what grew or is new since the baseline, and not simply the largest."""
    symbols: tuple[Cause, ...] = ()
    sources: tuple[Cause, ...] = ()
    savings: tuple[Saving, ...] = ()
    """The largest first, and no more than it takes to cover the excess."""


@dataclass(frozen=True)
class Check:
    """One budget, held against one file or command."""

    subject: str
    metric: str
    value: int
    baseline: int | None
    interval: tuple[int, int] | None
    """Of a figure that varies from run to run."""
    limits: dict[str, int]
    """With percentages worked out."""
    status: Status = "pass"
    broken: str | None = None
    """The gravest of its limits that is exceeded."""
    explanation: Explanation = Explanation()

    @property
    def delta(self) -> int | None:
        return None if self.baseline is None else self.value - self.baseline

    @property
    def excess(self) -> int:
        if self.broken is None:
            return 0
        start = (self.baseline or 0) if is_growth(self.broken) else 0
        return self.value - start - self.limits[self.broken]


@dataclass(frozen=True)
class BanCheck:
    subject: str
    ban: Ban
    count: int
    matches: tuple[Cause, ...]
    """The first of them."""

    @property
    def status(self) -> Status:
        return self.ban.level if self.count else "pass"


class Waiver(NamedTuple):
    commit: str
    reason: str


@dataclass(frozen=True)
class GateResult:
    checks: tuple[Check, ...]
    bans: tuple[BanCheck, ...]
    waivers: tuple[Waiver, ...]
    """Only when they waive something."""
    baseline: str | None
    notes: tuple[str, ...]

    @property
    def verdict(self) -> Literal["pass", "warn", "fail"]:
        statuses = {check.status for check in self.checks} | {ban.status for ban in self.bans}
        return "fail" if "fail" in statuses else "warn" if "warn" in statuses else "pass"


class LimitChange(NamedTuple):
    subject: str
    metric: str
    limit: str
    value: int
    before: int | None
    after: int


@dataclass(frozen=True)
class ConfigChange:
    """What `init` or `gate --update` wrote."""

    config: Path
    created: bool
    limits: tuple[LimitChange, ...]
    baseline: Path | None
    notes: tuple[str, ...] = ()


def is_growth(limit: str) -> bool:
    return limit.endswith("_growth")
