"""The page of `binheft gate`."""

from collections.abc import Iterator

from binheft.model.causes import folded
from binheft.model.folding import others_name
from binheft.model.gate import BanCheck, Check, GateResult, Match, Outcome, Unknown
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
from binheft.reports.pages.causes import causes_table, sources_table
from binheft.reports.pages.gate_data import gate_data, gate_records
from binheft.reports.pages.gate_text import (
    GRAVITY,
    LONGEST_NAME,
    SHOWN,
    gate_cell,
    gate_figure,
    gate_unit,
    problems_of,
    rule_name,
    saving_size,
    sentence,
    subject_of,
)
from binheft.reports.text import counted

_VERBS = {
    "unknown": ("is unknown", "are unknown"),
    "fail": ("fails", "fail"),
    "warn": ("warns", "warn"),
}


def gate_page(result: GateResult) -> Document:
    problems = problems_of(result)
    blocks: list[Block] = [Highlights([_highlight(check) for check in _ranked(result)[:4]])]
    if problems:
        blocks += _problem_blocks(problems[0], first=True)
    if result.waivers:
        rows = [Row(waiver) for waiver in result.waivers]
        blocks.append(Table("Waivers", [Column("Commit"), Column("Reason")], rows))
    if result.checks:
        blocks += [_budget_chart(result), _budget_table(result)]
    blocks.append(_ban_table(result))
    for problem in problems[1:]:
        blocks += _problem_blocks(problem, first=False)
    data = gate_data(result)
    return Document(
        title="Size gate",
        headline=_headline(result, problems),
        blocks=blocks,
        data=data,
        records=gate_records(data),
        notes=result.notes,
        verdict=result.verdict,
    )


def _headline(result: GateResult, problems: list[Outcome]) -> str:
    if not problems:
        count = len(result.outcomes)
        return "The one check passes." if count == 1 else f"All {count:,} checks pass."
    first = problems[0]
    if first.status == "waived":
        return f'Growth is waived: "{result.waivers[0].reason}". {sentence(first)}'
    text = sentence(first)
    for status in dict.fromkeys([first.status, "fail"]):
        if others := sum(problem.status == status for problem in problems[1:]):
            text += f" {counted(others, 'more check')} {_VERBS[status][others > 1]}."
    return text


def _problem_blocks(outcome: Outcome, first: bool) -> Iterator[Block]:
    """The first problem's sentence is the headline, and its causes are not folded away."""
    if not first:
        yield Paragraph(f"{outcome.status.capitalize()}: {sentence(outcome)}")
    if isinstance(outcome, Unknown):
        return
    if isinstance(outcome, BanCheck):
        title = f"Forbidden {rule_name(outcome)} in {subject_of(outcome)}"
        what = "File" if outcome.ban.kind == "alignment_below" else outcome.ban.kind.capitalize()
        yield _match_table(title, what, outcome.matches, outcome.count, "", not first)
        return
    about, found = f"{outcome.metric} of {subject_of(outcome)}", outcome.explanation
    title = f"{'What grew in' if found.growth else 'The largest in'} {about}"
    if not (causes := found.causes):
        yield _match_table(
            title, "Symbol", found.items, found.item_count, outcome.metric, not first
        )
        return
    yield causes_table(title, causes, SHOWN, found.growth, not first)
    if len(causes.sources) > 1:
        yield sources_table(f"By source file: {about}", causes, SHOWN, found.growth)
    if found.savings:
        items = [(saving_size(saving), f"{saving.title}. {saving.fix}") for saving in found.savings]
        yield Facts(_savings_title(outcome), items, detail=not first)
    if first and found.growth:
        steps = [
            (cause.name + cause.qualifier, cause.delta) for cause in folded(causes.rows, SHOWN)
        ]
        yield Waterfall(f"Change in {about}", steps)


def _match_table(
    title: str, what: str, matches: tuple[Match, ...], count: int, metric: str, detail: bool
) -> Table:
    columns = [
        Column(what, "name", longest=LONGEST_NAME),
        Column("Source", "name", longest=LONGEST_NAME),
        Column("Size" if gate_unit(metric) == "bytes" else "Count", gate_unit(metric)),
    ]
    kept = [index for index in range(3) if any(match[index] for match in matches)] or [0]
    rows = [Row([match[index] for index in kept]) for match in matches]
    if rest := count - len(matches):
        rows.append(Row([others_name(rest), *[None] * (len(kept) - 1)], folded=rest))
    return Table(title, [columns[index] for index in kept], rows, detail)


def _savings_title(check: Check) -> str:
    spare = sum(saving.bytes for saving in check.explanation.savings) - check.excess
    if spare < 0:
        return "Savings that would cover part of the excess"
    return f"Savings that {'would' if spare >= check.explanation.slack else 'may'} cover the excess"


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
    columns = [
        Column("Status"),
        Column("Path", "name", longest=LONGEST_NAME),
        Column("Metric", "name"),
    ]
    columns += [Column("Now", "bytes"), Column("Change", "bytes", signed=True)]
    columns += [Column("Of capacity", "share"), Column("Interval"), Column("Limits")]
    rows = [
        [
            check.status,
            check.subject,
            check.metric,
            gate_cell(check.metric, check.value),
            gate_cell(check.metric, check.delta, signed=True),
            check.value / check.capacity if check.capacity else None,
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
    columns = [Column("Status"), Column("Path", "name", longest=LONGEST_NAME), Column("Kind")]
    columns += [Column("Pattern", "name"), Column("Found", "count")]
    rows = [
        Row([check.status, check.subject, check.ban.kind, check.ban.name, check.count])
        for check in result.outcomes
        if isinstance(check, BanCheck)
    ]
    return Table("Forbidden", columns, rows, detail=True)
