"""The page of `binheft history`."""

from dataclasses import asdict
from typing import Any

from binheft.model.causes import Cause, folded
from binheft.model.folding import others_name, split_top
from binheft.model.history import History, Revision, Step
from binheft.model.memory import MEMORY_METRICS
from binheft.reports.document import (
    Block,
    Cell,
    Column,
    Document,
    Highlight,
    Highlights,
    LineChart,
    Row,
    Series,
    Table,
    Unit,
    Waterfall,
)
from binheft.reports.pages.causes import cause_json, cause_label, cause_text
from binheft.reports.pages.memory import (
    metric_unit,
)
from binheft.reports.pages.titles import TITLES
from binheft.reports.text import counted, format_figure, shortened

_MOVERS_SHOWN = 10
_MOVERS_MARKED = 3
_CAUSES_SHOWN = 3
_CSV_FIELDS = ("commit", "date", "author", "subject", "value", "delta", "commits", "moved", "error")


def history_page(history: History) -> Document:
    unit, steps = metric_unit(history.metric), history.steps
    name = TITLES.get(history.metric, history.metric)
    values = [step.value for step in steps if step.value is not None]
    movers = [steps[index] for index in history.movers]
    uncommitted = steps[-1].commits > 0 and not steps[-1].revision.commit
    commits = sum(step.commits for step in steps) - uncommitted
    span = f"over {counted(commits, 'commit')}" + " and the working tree" * uncommitted
    marks = [
        (index, format_figure(steps[index].delta or 0, unit, signed=True))
        for index in history.movers[:_MOVERS_MARKED]
    ]
    cards = [
        Highlight(name, values[-1], unit, before=values[0], significant=bool(movers)),
        Highlight("Commits", commits, "count", remark=f"{len(values)} revisions measured"),
        Highlight("Steps that moved it", len(movers), "count"),
    ]
    blocks: list[Block] = [
        Highlights(cards),
        LineChart(
            f"{name} by commit",
            unit,
            "",
            [_short(step.revision) for step in steps],
            [Series(name, [step.value for step in steps])],
            marks,
        ),
    ]
    if history.metric not in MEMORY_METRICS:
        blocks.append(_waterfall(history))
    blocks += [_movers_table(movers, unit), _steps_table(steps, name, unit)]
    rows = [_step_json(step) for step in steps]
    records: list[dict[str, Cell]] = [{key: row[key] for key in _CSV_FIELDS} for row in rows]
    return Document(
        title=f"History of {history.metric}, {history.span}",
        headline=_headline(name, unit, values, span, movers),
        blocks=blocks,
        data={"metric": history.metric, "rows": rows},
        records=records,
        notes=history.notes,
    )


def _headline(name: str, unit: Unit, values: list[float], span: str, movers: list[Step]) -> str:
    first, last = (format_figure(value, unit) for value in (values[0], values[-1]))
    if not movers:
        noise = "" if len(set(values)) == 1 else ", within the noise"
        return f"{name} stayed at {last} {span}{noise}."
    change, largest = format_figure(values[-1] - values[0], unit, signed=True), movers[0]
    place = "at" if largest.commits == 1 else f"in the {largest.commits} commits up to"
    main = largest.causes.main if largest.causes else None
    return (
        f"{name} went from {first} to {last} ({change}) {span}. The largest step is "
        f"{format_figure(largest.delta or 0, unit, signed=True)}, {place} "
        f"{described(largest.revision)}{f': {cause_text(main)}' if main else ''}."
    )


def _waterfall(history: History) -> Waterfall:
    shown, rest = split_top(history.movers, _MOVERS_SHOWN)
    steps = [history.steps[index] for index in sorted(shown)]
    bars = [(described(step.revision), int(step.delta or 0)) for step in steps]
    if rest:
        total = sum(history.steps[index].delta or 0 for index in rest)
        bars.append((others_name(len(rest), "steps"), int(total)))
    return Waterfall("What moved it", bars)


def _movers_table(movers: list[Step], unit: Unit) -> Table:
    def rows(top: int) -> list[Row]:
        shown, rest = split_top(movers, top)
        listed = []
        for step in shown:
            earlier = f" and {step.commits - 1} before it" * (step.commits > 1)
            listed.append(Row([described(step.revision) + earlier, step.delta, step.share]))
            listed += [Row([cause_label(own), own.delta, ""], 1) for own in _causes_shown(step)]
        total = sum(step.delta or 0 for step in rest)
        last = Row([others_name(len(rest), "steps"), total, ""], folded=len(rest))
        return listed + [last] * bool(rest)

    commit = Column("Commit", "name", longest=120)
    columns = [commit, Column("Change", unit, True), Column("%", "share", True)]
    return Table("Commits that moved it", columns, rows(_MOVERS_SHOWN), whole=lambda: rows(0))


def _steps_table(steps: tuple[Step, ...], name: str, unit: Unit) -> Table:
    columns = [
        Column("Commit", "name"),
        Column("Date"),
        Column(name, unit),
        Column("Change", unit, signed=True),
        Column("Subject"),
    ]
    rows = [
        Row(
            [
                _short(step.revision),
                step.revision.date[:10],
                "failed" if step.error else step.value,
                step.delta if step.moved else "noise" if step.delta else "",
                step.revision.subject,
            ]
        )
        for step in steps
    ]
    return Table("Every revision", columns, rows, detail=True)


def _step_json(step: Step) -> dict[str, Any]:
    return {
        **asdict(step.revision),
        "value": step.value,
        "delta": step.delta,
        "commits": step.commits,
        "moved": step.moved,
        "error": step.error,
        "causes": [cause_json(cause) for cause in _causes_shown(step)],
    }


def _causes_shown(step: Step) -> tuple[Cause, ...]:
    return folded(step.causes.rows, _CAUSES_SHOWN) if step.causes else ()


def _short(revision: Revision) -> str:
    return revision.label if revision.commit else "working tree"


def described(revision: Revision) -> str:
    subject = f' "{shortened(revision.subject, 72, "...")}"' if revision.subject else ""
    return revision.label + subject
