"""A gate's checks in words, for its page and for the CI formats."""

from binheft.model.causes import folded
from binheft.model.gate import (
    COUNT_METRICS,
    Ban,
    BanCheck,
    Check,
    GateResult,
    Match,
    Outcome,
    Saving,
    Unknown,
    is_growth,
)
from binheft.reports.document import Cell, Unit
from binheft.reports.pages.causes import cause_text
from binheft.reports.text import abbreviated, format_figure, shortened

GRAVITY = ("unknown", "fail", "warn", "waived", "pass")
SHOWN = 10
LONGEST_NAME = 100
_LONGEST_REASON = 300


def problems_of(result: GateResult) -> list[Outcome]:
    """What did not simply pass, the gravest first."""
    problems = [outcome for outcome in result.outcomes if outcome.status != "pass"]
    return sorted(problems, key=lambda outcome: GRAVITY.index(outcome.status))


def rule_name(outcome: Outcome) -> str:
    if isinstance(outcome, Check):
        return outcome.metric
    rule = outcome.ban if isinstance(outcome, BanCheck) else outcome.rule
    return f"{rule.kind} {rule.name}" if isinstance(rule, Ban) else rule.metric


def subject_of(outcome: Outcome) -> str:
    """A total's may be a long list of files."""
    return shortened(outcome.subject, LONGEST_NAME)


def main_source(outcome: Outcome) -> str:
    """The file to point a reviewer at; empty when unknown."""
    if isinstance(outcome, Check) and outcome.explanation.causes:
        main = outcome.explanation.causes.outweighed or outcome.explanation.causes.main
        return main.source if main else ""
    return next((match.source for match in _matches(outcome)), "")


def sentence(outcome: Outcome) -> str:
    """What is wrong, and its main cause."""
    subject = subject_of(outcome)
    if isinstance(outcome, Unknown):
        about = f"{rule_name(outcome)} of {subject}" if subject else rule_name(outcome)
        reason = shortened(outcome.reason, _LONGEST_REASON)
        return f"{about} could not be checked: {reason}{'' if reason.endswith(('?', '.')) else '.'}"
    if isinstance(outcome, BanCheck):
        return f"{subject} has {_forbidden(outcome)}."
    assert outcome.broken is not None
    metric, found = outcome.metric, outcome.explanation
    limit = gate_figure(metric, outcome.limits[outcome.broken])
    over = f"{gate_figure(metric, outcome.excess)} over its {outcome.broken} of {limit}"
    if is_growth(outcome.broken):
        state = f"grew by {gate_figure(metric, outcome.delta or 0)}"
    else:
        state = f"is {gate_figure(metric, outcome.value)}{_of_capacity(outcome)}"
    text = f"{metric} of {subject} {state}, {over}."
    if found.causes and found.causes.main:
        label = "Largest growth" if found.growth else "Largest"
        edit = found.causes.outweighed
        origin = f", from a change to {cause_text(edit)}" if edit else ""
        return f"{text} {label}: {cause_text(found.causes.main, found.growth)}{origin}."
    if found.items:
        label = "Largest" if found.items[0].bytes else "New" if found.growth else "Among them"
        return f"{text} {label}: {_match_text(found.items[0], metric)}."
    return text


def cause_lines(outcome: Outcome) -> list[str]:
    if not isinstance(outcome, Check):
        return [_match_text(match) for match in _matches(outcome)]
    found = outcome.explanation
    rows = folded(found.causes.rows, SHOWN) if found.causes else ()
    return [
        *(cause_text(cause, found.growth) for cause in rows),
        *(_match_text(match, outcome.metric) for match in found.items),
        *(f"Could save {saving_size(own)}: {own.title}. {own.fix}" for own in found.savings),
    ]


def _matches(outcome: Outcome) -> tuple[Match, ...]:
    if isinstance(outcome, Unknown):
        return ()
    return outcome.matches if isinstance(outcome, BanCheck) else outcome.explanation.items


def _forbidden(check: BanCheck) -> str:
    ban = check.ban
    more = f", and {check.count - 1:,} more" if check.count > 1 else ""
    reason = f" ({ban.reason})" if ban.reason else ""
    found = f"{reason}: {_match_text(check.matches[0])}{more}"
    if ban.kind == "alignment_below":
        return f"a page alignment below {ban.name}{found}. Link with -Wl,-z,max-page-size=16384"
    return f"a forbidden {ban.kind}{found}"


def _of_capacity(check: Check) -> str:
    if not check.capacity:
        return ""
    share = format_figure(check.value / check.capacity, "share")
    return f" ({share} of {gate_figure(check.metric, check.capacity)})"


def _match_text(match: Match, metric: str = "") -> str:
    source = f" in {abbreviated(match.source, LONGEST_NAME)}" if match.source else ""
    size = "" if match.bytes is None else f" ({gate_figure(metric, match.bytes)})"
    return f"{abbreviated(match.name, LONGEST_NAME)}{source}{size}"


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
