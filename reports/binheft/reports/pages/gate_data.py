"""The JSON and CSV of `binheft gate`."""

from collections.abc import Sequence
from typing import Any

from binheft.model.causes import folded
from binheft.model.gate import LIMITS, Ban, BanCheck, Budget, Check, GateResult, Match, Outcome
from binheft.reports.document import Cell
from binheft.reports.pages.causes import cause_json
from binheft.reports.pages.gate_text import SHOWN

_FIELDS = ("path", "metric", "status", "value", "baseline", "delta", *LIMITS, "excess", "missing")


def gate_data(result: GateResult) -> dict[str, Any]:
    entries = list(map(_entry, result.outcomes))
    return {
        "verdict": result.verdict,
        "baseline": result.baseline,
        "budgets": [entry for entry in entries if "metric" in entry],
        "forbidden": [entry for entry in entries if "metric" not in entry],
        "waivers": [waiver._asdict() for waiver in result.waivers],
    }


def gate_records(data: dict[str, Any]) -> list[dict[str, Cell]]:
    bans = [
        {**ban, "metric": f"forbid {ban['kind']}={ban['pattern']}", "value": ban["count"]}
        for ban in data["forbidden"]
    ]
    return [{name: entry.get(name) for name in _FIELDS} for entry in (*data["budgets"], *bans)]


def _entry(outcome: Outcome) -> dict[str, Any]:
    common = {"path": outcome.subject, "status": outcome.status, "missing": None}
    if isinstance(outcome, Check):
        return common | _check(outcome)
    if isinstance(outcome, BanCheck):
        return common | _ban(outcome.ban, outcome.count, outcome.matches)
    rule = outcome.rule
    own = _unknown_budget(rule) if isinstance(rule, Budget) else _ban(rule, None, ())
    return common | own | {"missing": outcome.reason}


def _unknown_budget(budget: Budget) -> dict[str, Any]:
    """With the limits that do not depend on a figure."""
    limits = {key: limit for key, limit in budget.limits.items() if isinstance(limit, int)}
    return _check(Check("", budget.metric, 0, None, None, limits)) | {"value": None, "excess": None}


def _check(check: Check) -> dict[str, Any]:
    found = check.explanation
    low, high = check.interval or (None, None)
    causes = folded(found.causes.rows, SHOWN) if found.causes else ()
    sources = folded(found.causes.sources, SHOWN) if found.causes else ()
    return {
        "metric": check.metric,
        "value": check.value,
        "low": low,
        "high": high,
        "baseline": check.baseline,
        "delta": check.delta,
        **{limit: check.limits.get(limit) for limit in LIMITS},
        "capacity": check.capacity,
        "broken": check.broken,
        "excess": check.excess,
        "causes": list(map(cause_json, causes)),
        "symbols": _matches(
            found.items
            or [Match(own.name + own.qualifier, own.source, own.delta) for own in causes]
        ),
        "sources": [{"name": own.name, "bytes": own.delta} for own in sources],
        "savings": [
            {name: getattr(own, name) for name in ("kind", "bytes", "exact", "fix", "lever")}
            for own in found.savings
        ],
    }


def _ban(ban: Ban, count: int | None, matches: Sequence[Match]) -> dict[str, Any]:
    return {
        "kind": ban.kind,
        "pattern": ban.name,
        "reason": ban.reason or None,
        "count": count,
        "matches": _matches(matches),
    }


def _matches(matches: Sequence[Match]) -> list[dict[str, Any]]:
    return [{**match._asdict(), "source": match.source or None} for match in matches]
