"""The page of `binheft gate`."""

from collections.abc import Iterator
from typing import Any

from binheft.model.gate import (
    LIMITS,
    BanCheck,
    Cause,
    Check,
    GateResult,
)
from binheft.reports.document import (
    BarChart,
    Block,
    Column,
    Document,
    Facts,
    Highlight,
    Highlights,
    Paragraph,
    Row,
    Series,
    Table,
    Waterfall,
)
from binheft.reports.pages.gate_text import (
    GRAVITY,
    gate_cell,
    gate_figure,
    gate_unit,
    problems_of,
    rule_name,
    saving_size,
    sentence,
)
from binheft.reports.text import counted

_FIELDS = ("path", "metric", "status", "value", "baseline", "delta", *LIMITS, "excess")


def gate_page(result: GateResult) -> Document:
    problems = problems_of(result)
    blocks: list[Block] = [Highlights([_highlight(check) for check in _ranked(result)[:4]])]
    if problems:
        blocks += _problem_blocks(problems[0], first=True)
    if result.waivers:
        rows = [Row(waiver) for waiver in result.waivers]
        blocks.append(Table("Waivers", [Column("Commit"), Column("Reason")], rows))
    blocks += [_budget_chart(result), _budget_table(result), _ban_table(result)]
    for problem in problems[1:]:
        blocks += _problem_blocks(problem, first=False)
    checks = [_check_data(check) for check in result.checks]
    bans = [_ban_data(check) for check in result.bans]
    records = [
        *checks,
        *(
            {**ban, "metric": f"forbid {ban['kind']}={ban['pattern']}", "value": ban["count"]}
            for ban in bans
        ),
    ]
    return Document(
        title="Size gate",
        headline=_headline(result, problems),
        blocks=blocks,
        data={
            "verdict": result.verdict,
            "baseline": result.baseline,
            "budgets": checks,
            "forbidden": bans,
            "waivers": [waiver._asdict() for waiver in result.waivers],
        },
        records=[{name: record.get(name) for name in _FIELDS} for record in records],
        notes=result.notes,
        verdict=result.verdict,
    )


def _headline(result: GateResult, problems: list[Check | BanCheck]) -> str:
    if not problems:
        count = len(result.checks) + len(result.bans)
        return "The one check passes." if count == 1 else f"All {count:,} checks pass."
    first = problems[0]
    if first.status == "waived":
        return f'Growth is waived: "{result.waivers[0].reason}". {sentence(first)}'
    others = sum(problem.status == first.status for problem in problems) - 1
    verb = f"{first.status}{'s' * (others == 1)}"
    return sentence(first) + (f" {counted(others, 'more check')} {verb}." if others else "")


def _problem_blocks(check: Check | BanCheck, first: bool) -> Iterator[Block]:
    """The first problem's sentence is the headline, and its causes are not folded away."""
    about = f"{rule_name(check)} of {check.subject}"
    if not first:
        yield Paragraph(f"{check.status.capitalize()}: {sentence(check)}")
    if isinstance(check, BanCheck):
        title = f"Forbidden {check.ban.kind} {check.ban.name} in {check.subject}"
        yield _cause_table(title, check.ban.kind.capitalize(), check.matches, "", False, not first)
        return
    found = check.explanation
    title = f"{'What grew in' if found.growth else 'The largest in'} {about}"
    yield _cause_table(title, "Symbol", found.symbols, check.metric, found.growth, not first)
    if len(found.sources) > 1:
        title = f"By source file: {about}"
        yield _cause_table(title, "Source", found.sources, check.metric, found.growth, True)
    if found.savings:
        items = [(saving_size(saving), f"{saving.title}. {saving.fix}") for saving in found.savings]
        yield Facts(_savings_title(check), items, detail=not first)
    if first and found.growth and found.symbols and found.symbols[0].bytes is not None:
        steps = [(cause.name, cause.bytes or 0) for cause in found.symbols]
        rest = (check.delta or 0) - sum(size for _, size in steps)
        yield Waterfall(f"Change in {about}", [*steps, ("[the rest]", rest)] if rest else steps)


def _cause_table(
    title: str, what: str, causes: tuple[Cause, ...], metric: str, growth: bool, detail: bool
) -> Table:
    columns = [
        Column(what, "name"),
        Column("Source", "name"),
        Column("Growth" if growth else "Size", gate_unit(metric), signed=growth),
    ]
    kept = [index for index in range(3) if any(cause[index] for cause in causes)] or [0]
    rows = [Row([cause[index] for index in kept]) for cause in causes]
    return Table(title, [columns[index] for index in kept], rows, detail)


def _savings_title(check: Check) -> str:
    covered = sum(saving.bytes for saving in check.explanation.savings) >= check.excess
    return f"Savings that would cover {'' if covered else 'part of '}the excess"


def _ranked(result: GateResult) -> list[Check]:
    return sorted(result.checks, key=lambda check: GRAVITY.index(check.status))


def _highlight(check: Check) -> Highlight:
    label = f"{check.metric} of {check.subject}"
    notable = check.status != "pass"
    return Highlight(
        label, check.value, gate_unit(check.metric), check.baseline, significant=notable
    )


def _budget_chart(result: GateResult) -> BarChart:
    """Sizes; or counts, when the gate limits nothing else."""
    checks = _ranked(result)
    checks = [check for check in checks if gate_unit(check.metric) == "bytes"] or checks
    sides: dict[str, list[float | None]] = {
        "Before": [check.baseline for check in checks],
        "After": [check.value for check in checks],
    }
    return BarChart(
        "Before and after" if result.baseline else "Measured",
        gate_unit(checks[0].metric) if checks else "bytes",
        [f"{check.metric} of {check.subject}" for check in checks],
        [Series(side, values) for side, values in sides.items() if set(values) != {None}],
    )


def _budget_table(result: GateResult) -> Table:
    columns = [Column("Status"), Column("Path", "name"), Column("Metric", "name")]
    columns += [Column("Now", "bytes"), Column("Change", "bytes", signed=True)]
    columns += [Column("Interval"), Column("Limits")]
    rows = [
        [
            check.status,
            check.subject,
            check.metric,
            gate_cell(check.metric, check.value),
            gate_cell(check.metric, check.delta, signed=True),
            " to ".join(gate_figure(check.metric, end) for end in check.interval or ()) or None,
            ", ".join(f"{key} {gate_figure(check.metric, n)}" for key, n in check.limits.items()),
        ]
        for check in _ranked(result)
    ]
    kept = [index for index in range(len(columns)) if any(row[index] is not None for row in rows)]
    return Table(
        "Budgets",
        [columns[index] for index in kept],
        [Row([row[index] for index in kept]) for row in rows],
        detail=True,
    )


def _ban_table(result: GateResult) -> Table:
    columns = [Column("Status"), Column("Path", "name"), Column("Kind")]
    columns += [Column("Pattern", "name"), Column("Found", "count")]
    rows = [
        Row([check.status, check.subject, check.ban.kind, check.ban.name, check.count])
        for check in result.bans
    ]
    return Table("Forbidden", columns, rows, detail=True)


def _check_data(check: Check) -> dict[str, Any]:
    found = check.explanation
    low, high = check.interval or (None, None)
    return {
        "path": check.subject,
        "metric": check.metric,
        "status": check.status,
        "value": check.value,
        "low": low,
        "high": high,
        "baseline": check.baseline,
        "delta": check.delta,
        **{limit: check.limits.get(limit) for limit in LIMITS},
        "broken": check.broken,
        "excess": check.excess,
        "symbols": _causes_data(found.symbols),
        "sources": [{"name": cause.name, "bytes": cause.bytes} for cause in found.sources],
        "savings": [
            {"kind": saving.kind, "bytes": saving.bytes, "exact": saving.exact, "fix": saving.fix}
            for saving in found.savings
        ],
    }


def _ban_data(check: BanCheck) -> dict[str, Any]:
    return {
        "path": check.subject,
        "kind": check.ban.kind,
        "pattern": check.ban.name,
        "reason": check.ban.reason or None,
        "status": check.status,
        "count": check.count,
        "matches": _causes_data(check.matches),
    }


def _causes_data(causes: tuple[Cause, ...]) -> list[dict[str, Any]]:
    return [{**cause._asdict(), "source": cause.source or None} for cause in causes]
