"""What the user asks of a search."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass

from binheft.ledger.metrics import parse_metric
from binheft.levers.lever import Lever, Risk
from binheft.model.errors import BinheftError, suggestion
from binheft.model.gate import PLAIN_METRICS, RUN_METRICS


@dataclass(frozen=True)
class Goal:
    metric: str
    allowed: frozenset[Risk]
    max_slowdown: float | None
    """A share: 0.05."""
    builds: int

    @property
    def needs_a_run(self) -> bool:
        return self.metric in RUN_METRICS

    @property
    def counts_clean_pages(self) -> bool:
        return self.metric in ("rss", "pss", "peak_rss")

    def allows(self, lever: Lever) -> bool:
        return lever.risk is None or lever.risk in self.allowed


def read_goal(
    metric: str, allow: str | Sequence[str], max_slowdown: str | float | None, builds: int
) -> Goal:
    if builds < 1:
        raise BinheftError(f"--builds must be 1 or more, not {builds}")
    slowdown = None if max_slowdown is None else _share(str(max_slowdown))
    return Goal(parse_metric(metric, PLAIN_METRICS), _risks(allow), slowdown, builds)


def _risks(allow: str | Sequence[str]) -> frozenset[Risk]:
    typed = allow if isinstance(allow, str) else ",".join(allow)
    names, known = re.findall(r"[^\s,]+", typed.lower().replace("_", "-")), [*Risk, "all"]
    for name in names:
        if name not in known:
            raise BinheftError(f"--allow: unknown risk '{name}'; {suggestion(name, known)}")
    return frozenset(Risk if "all" in names else map(Risk, names))


def _share(typed: str) -> float:
    try:
        percent = float(typed.strip().removesuffix("%"))
    except ValueError:
        percent = math.nan
    if not 0 <= percent < math.inf:
        raise BinheftError(f"--max-slowdown takes a percentage, such as 5%, not '{typed}'")
    if 0 < percent < 1 and "%" not in typed:
        raise BinheftError(f"--max-slowdown {typed}: write {percent:g}% or {100 * percent:g}%")
    return percent / 100
