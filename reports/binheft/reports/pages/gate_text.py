"""A gate's checks in words, for its page and for the CI formats."""

from binheft.model.gate import (
    COUNT_METRICS,
    BanCheck,
    Cause,
    Check,
    GateResult,
    Saving,
    is_growth,
)
from binheft.reports.document import (
    Cell,
    Unit,
)
from binheft.reports.text import abbreviated, format_figure

GRAVITY = ("fail", "warn", "waived", "pass")
_LONGEST_NAME = 100


def problems_of(result: GateResult) -> list[Check | BanCheck]:
    """What did not simply pass, the gravest first."""
    checks: list[Check | BanCheck] = [*result.checks, *result.bans]
    problems = [check for check in checks if check.status != "pass"]
    return sorted(problems, key=lambda check: GRAVITY.index(check.status))


def rule_name(check: Check | BanCheck) -> str:
    return check.metric if isinstance(check, Check) else f"{check.ban.kind} {check.ban.name}"


def causes_of(check: Check | BanCheck) -> tuple[Cause, ...]:
    return check.explanation.symbols if isinstance(check, Check) else check.matches


def sentence(check: Check | BanCheck) -> str:
    """What is wrong, and its main cause."""
    causes = causes_of(check)
    if isinstance(check, BanCheck):
        more = f", and {check.count - 1:,} more" if check.count > 1 else ""
        reason = f" ({check.ban.reason})" if check.ban.reason else ""
        found = _cause_text(causes[0])
        return f"{check.subject} has a forbidden {check.ban.kind}{reason}: {found}{more}."
    assert check.broken is not None
    limit = gate_figure(check.metric, check.limits[check.broken])
    over = f"{gate_figure(check.metric, check.excess)} over its {check.broken} of {limit}"
    if is_growth(check.broken):
        state = f"grew by {gate_figure(check.metric, check.delta or 0)}"
    else:
        state = f"is {gate_figure(check.metric, check.value)}"
    text = f"{check.metric} of {check.subject} {state}, {over}."
    if not causes:
        return text
    growth = check.explanation.growth
    if causes[0].bytes is None:
        label = "New" if growth else "Among them"
    else:
        label = "Largest growth" if growth else "Largest"
    return f"{text} {label}: {_cause_text(causes[0], check.metric, growth)}."


def _cause_text(cause: Cause, metric: str = "", signed: bool = False) -> str:
    source = f" in {cause.source}" if cause.source else ""
    size = "" if cause.bytes is None else f" ({gate_figure(metric, cause.bytes, signed)})"
    return f"{abbreviated(cause.name, _LONGEST_NAME)}{source}{size}"


def cause_lines(check: Check | BanCheck) -> list[str]:
    if isinstance(check, BanCheck):
        return [_cause_text(cause) for cause in check.matches]
    found = check.explanation
    return [
        *(_cause_text(cause, check.metric, found.growth) for cause in found.symbols),
        *(f"Could save {saving_size(own)}: {own.title}. {own.fix}" for own in found.savings),
    ]


def saving_size(saving: Saving) -> str:
    return f"{'' if saving.exact else 'about '}{format_figure(saving.bytes, 'bytes')}"


def gate_unit(metric: str) -> Unit:
    return "count" if metric in COUNT_METRICS else "bytes"


def gate_figure(metric: str, value: int, signed: bool = False) -> str:
    return format_figure(value, gate_unit(metric), signed)


def gate_cell(metric: str, value: int | None, signed: bool = False) -> Cell:
    """For a column of bytes, in which a count must go as text."""
    return (
        gate_figure(metric, value, signed)
        if value is not None and metric in COUNT_METRICS
        else value
    )
