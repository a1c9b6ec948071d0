"""The rules of a size gate, and what checking them found."""

from dataclasses import dataclass, field
from fractions import Fraction
from pathlib import Path
from typing import Literal, NamedTuple

from binheft.model.causes import Causes
from binheft.model.delivery import DELIVERY_METRICS
from binheft.model.ledger import METRICS
from binheft.model.memory import HEAP_METRICS, RESIDENT_METRICS
from binheft.model.regions import Region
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
BAN_KINDS = ("symbol", "export", "import", "string", "alignment_below")

Status = Literal["pass", "waived", "warn", "fail", "unknown"]
Amount = int | Fraction
"""Bytes or a count; a Fraction is a share of the baseline, or of the capacity."""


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
    capacity: int | None = None
    """What a percentage in `max` or `warn` is of, where no region says."""
    regions: tuple[Region, ...] = ()
    headroom: Amount | None = None
    """In place of that of the rules."""

    @property
    def limits_growth(self) -> bool:
        return any(map(is_growth, self.limits))


@dataclass(frozen=True)
class Ban:
    where: str
    kind: str
    """One of BAN_KINDS."""
    name: str
    """With `*` and `?` as wildcards; for an alignment, a size."""
    patterns: tuple[str, ...] = ()
    level: Literal["warn", "fail"] = "fail"
    reason: str = ""


Rule = Budget | Ban


@dataclass(frozen=True)
class Rules:
    budgets: tuple[Budget, ...] = ()
    bans: tuple[Ban, ...] = ()
    config: Path | None = None
    baseline: Path | None = None
    allow_waivers: bool = False
    headroom: Amount = Fraction(5, 100)
    runs: int = 11
    regions: tuple[Region, ...] = ()

    @property
    def root(self) -> Path:
        """Where patterns and commands start from."""
        return self.config.parent if self.config else Path()


class Match(NamedTuple):
    """A name or text that was found."""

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
    lever: str | None


@dataclass(frozen=True)
class Explanation:
    growth: bool = False
    """The causes are what grew or is new since the baseline, and not simply the largest."""
    causes: Causes | None = None
    """Of a figure in bytes."""
    items: tuple[Match, ...] = ()
    """Of a count: the first of those that are new, or else of all."""
    item_count: int = 0
    savings: tuple[Saving, ...] = ()
    """The largest first, and no more than it takes to cover the excess."""
    slack: int = 0
    """How much less than the savings the figure may fall by, as a file moves in whole pages."""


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
    capacity: int | None = None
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
    matches: tuple[Match, ...]
    """The first of them."""

    @property
    def status(self) -> Status:
        return self.ban.level if self.count else "pass"


class Waiver(NamedTuple):
    commit: str
    reason: str


@dataclass(frozen=True)
class Unknown:
    """A rule that lacks the evidence to pass."""

    subject: str
    rule: Rule
    reason: str
    """What is missing, and what would supply it."""
    of_every_rule: bool = False

    @property
    def status(self) -> Status:
        return "unknown"

    def __str__(self) -> str:
        return self.reason if self.of_every_rule else f"{self.rule.where}: {self.reason}"


Outcome = Check | BanCheck | Unknown


@dataclass(frozen=True)
class GateResult:
    outcomes: tuple[Outcome, ...]
    """In the order of the rules, budgets first."""
    waivers: tuple[Waiver, ...]
    """Only when they waive something."""
    baseline: str | None
    notes: tuple[str, ...]

    @property
    def checks(self) -> list[Check]:
        return [own for own in self.outcomes if isinstance(own, Check)]

    @property
    def unknown(self) -> list[Unknown]:
        return [own for own in self.outcomes if isinstance(own, Unknown)]

    @property
    def verdict(self) -> Literal["pass", "warn", "fail", "unknown"]:
        statuses = {outcome.status for outcome in self.outcomes}
        if "unknown" in statuses:
            return "unknown"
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
