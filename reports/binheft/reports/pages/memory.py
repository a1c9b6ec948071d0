"""The pages of `binheft memory`, and the parts of them that other pages use."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from typing import Any

from binheft.model.memory import (
    HEAP_METRICS,
    SMALLEST_RESIDENT_CHANGE,
    TIME_METRICS,
    Measurement,
    MemoryComparison,
    Metric,
    MetricChange,
    ResidentRow,
)
from binheft.model.units import format_size
from binheft.reports.document import (
    BarChart,
    Block,
    Cell,
    Column,
    Document,
    Facts,
    Highlight,
    Highlights,
    LineChart,
    Row,
    Series,
    Table,
    Unit,
)
from binheft.reports.pages.memory_holders import Holdings
from binheft.reports.pages.memory_owners import (
    RESIDENT_FIELDS,
    callers_json,
    callers_table,
    change_nesting,
    resident_chart,
    resident_fields,
    resident_nesting,
    resident_table,
    resident_tables,
    unread_json,
    unread_table,
)
from binheft.reports.pages.memory_rows import Nesting, branches_json
from binheft.reports.text import format_figure, in_a_sentence, shortened

METRIC_TITLES = {
    "peak_rss": "Peak RSS",
    "rss": "RSS",
    "pss": "PSS",
    "private": "Private memory",
    "wall_seconds": "Wall time",
    "cpu_seconds": "CPU time",
    "allocations": "Allocations",
    "allocated": "Bytes allocated",
    "heap_peak": "Peak heap",
    "heap_final": "Final heap",
    "zeroed": "Bytes zeroed",
    "copied": "Bytes copied",
}
_PHASE_TITLES = {
    "host": "The host alone",
    "load": "Loading: relocations and initialisers",
    "call": "Calling the function",
}
_CHARTED = ("peak_rss", "rss", "pss", "private")
_CARDS = ("peak_rss", "rss", "private", "allocations", "wall_seconds")


def metric_unit(name: str) -> Unit:
    return "seconds" if name in TIME_METRICS else "count" if name == "allocations" else "bytes"


def format_metric(name: str, value: float, signed: bool = False) -> str:
    return format_figure(value, metric_unit(name), signed)


def verdict_text(name: str, change: MetricChange) -> str:
    if change.changed:
        words = ("faster", "slower") if name in TIME_METRICS else ("lower", "higher")
        return words[change.delta > 0]
    if change.conclusive:
        return "within the noise" if change.delta else "no change"
    if change.low is None or change.high is None:
        return "cannot tell from one run"
    low, high = (format_metric(name, end, True) for end in (change.low, change.high))
    return f"cannot tell: {low} to {high}"


def metrics_json(metrics: Mapping[str, Metric]) -> dict[str, Any]:
    return {n: {"median": m.median, "low": m.low, "high": m.high} for n, m in metrics.items()}


def changes_json(changes: Mapping[str, MetricChange]) -> dict[str, Any]:
    return {
        name: {"before": c.before, "after": c.after, "delta": c.delta, **asdict(c)}
        for name, c in changes.items()
    }


def _metrics_table(measurement: Measurement) -> Table:
    rows = [
        Row([METRIC_TITLES[name], m.median, m.low, m.high], unit=metric_unit(name))
        for name, m in measurement.metrics.items()
    ]
    columns = [Column("Metric"), *(Column(title, "bytes") for title in ("Median", "Low", "High"))]
    return Table("Memory and time" + ", with the host" * bool(measurement.phases), columns, rows)


def _changes_table(changes: Mapping[str, MetricChange]) -> Table:
    columns = [
        Column("Metric"),
        *(Column(heading, "bytes") for heading in ("Before", "After")),
        Column("Change", "bytes", signed=True),
        Column("Percent", "share", signed=True),
        Column("Verdict"),
    ]
    rows = []
    for name, change in changes.items():
        # Noise is set as text and gets no percentage, so that it is not coloured as a finding.
        delta = change.delta if change.changed else format_metric(name, change.delta, True)
        share = change.delta / change.before if change.changed and change.before else ""
        cells: list[Cell] = [METRIC_TITLES[name], change.before, change.after, delta, share]
        rows.append(Row([*cells, verdict_text(name, change)], unit=metric_unit(name)))
    return Table("Memory and time", columns, rows)


def memory_page(measurement: Measurement, top: int = 20) -> Document:
    metrics, options = measurement.metrics, measurement.options
    headline, notes = _headline(measurement), list(measurement.notes)
    blocks: list[Block] = [
        _cards(measurement),
        *resident_chart(measurement),
        *_timeline({"RSS": measurement}),
        _metrics_table(measurement),
    ]
    data: dict[str, Any] = {"name": measurement.name, **_method_json(measurement)}
    data["metrics"] = metrics_json(metrics)
    if measurement.lower_bounds:
        data["lower_bounds"] = measurement.lower_bounds
    if measurement.phases:
        blocks.append(_phases_table(measurement))
        data["phases"] = [
            {"name": phase.name, "metrics": metrics_json(phase.metrics)}
            for phase in measurement.phases
        ]
    if measurement.rows:
        blocks += resident_tables(measurement, top)
    if measurement.unread:
        blocks.append(unread_table(measurement, top))
    if split := bool(measurement.rows or (options.match and measurement.system == "Linux")):
        data["unread"] = unread_json(measurement, top)
        notes += ["No row matches --match."] * (not measurement.rows)
    if options.heap:
        holdings = Holdings.of(measurement.holders, measurement.account)
        headline += holdings.sentence()
        blocks[1:1] = holdings.blocks(top)
        data |= holdings.data(top) | {"callers": callers_json(measurement.callers, top)}
    if measurement.callers:
        blocks.append(callers_table(measurement.callers, top))
    data["timeline"] = [{"seconds": round(at, 6), "rss": rss} for at, rss in measurement.timeline]
    blocks.append(_method(measurement))
    page = _document(f"Memory of {measurement.name}", headline, blocks, data, notes)
    return _with_rows(page, resident_nesting(measurement), measurement.rows, top) if split else page


def memory_comparison_page(comparison: MemoryComparison, top: int = 20) -> Document:
    before, after, changes = comparison.before, comparison.after, comparison.changes
    sides = {"before": before, "after": after}
    charted = [name for name in _CHARTED if name in changes]
    series = [
        Series(side, *zip(*((m.median, m.low, m.high) for m in shown), strict=True))
        for side, shown in ((s, [m.metrics[name] for name in charted]) for s, m in sides.items())
    ]
    blocks: list[Block] = [
        Highlights([_change_card(name, changes[name]) for name in _CARDS if name in changes]),
        BarChart("Memory, with its noise", "bytes", [METRIC_TITLES[n] for n in charted], series),
        *_timeline(sides),
        _changes_table(changes),
    ]
    data: dict[str, Any] = {"before": before.name, "after": after.name, **_method_json(after)}
    data["metrics"] = changes_json(changes)
    headline, nesting = _comparison_headline(comparison), change_nesting(after.options.views)
    if comparison.rows:
        title = f"Change in resident memory by {', '.join(nesting.views)}"
        blocks.append(resident_table(title, nesting, comparison.rows, top, signed=True))
    if after.options.heap:
        holdings = Holdings.changed(comparison.holders, comparison.account)
        headline += holdings.sentence()
        blocks[1:1] = holdings.blocks(top)
        data |= holdings.data(top) | {"callers": callers_json(comparison.callers, top)}
    if comparison.callers:
        blocks.append(callers_table(comparison.callers, top, signed=True))
    blocks.append(_method(after, compared=True))
    notes = [*comparison.notes, *_clean_pages_note(comparison)]
    if not all(change.conclusive for change in changes.values()):
        notes.append(
            "Where it cannot tell, the noise could hide a change of 3%. "
            "More --runs or a quieter machine will narrow the interval."
        )
    page = _document(f"Memory of {before.name} and {after.name}", headline, blocks, data, notes)
    return _with_rows(page, nesting, comparison.rows, top) if nesting.views else page


def _cards(measurement: Measurement) -> Highlights:
    """The figures of the headline."""
    loading = measurement.added
    metrics = loading or measurement.metrics
    cards = [_card(name, metrics[name]) for name in _CARDS if name in metrics]
    if loading:
        cards = [replace(card, label=f"{card.label} added") for card in cards]
    return Highlights(cards)


def _headline(measurement: Measurement) -> str:
    loading = measurement.added
    figures = {name: m.median for name, m in (loading or measurement.metrics).items()}
    private = f", {format_size(figures['private'])} of it private" if "private" in figures else ""
    held = f"{format_size(figures['rss'])} resident{private}"
    time = format_metric("wall_seconds", figures["wall_seconds"])
    wine = " under wine" if measurement.system == "wine" else ""
    name = shortened(measurement.name, 80)
    if loading:
        call = " and calling its function" * (len(measurement.phases) > 2)
        return f"Loading {name}{call}{wine} takes {time} and makes {held}."
    peak = format_size(figures["peak_rss"]) + " or more" * ("peak_rss" in measurement.lower_bounds)
    return (
        f"{name}{wine} has {held}, {_checkpoint(measurement)}. It peaks at {peak} and takes {time}."
    )


def _comparison_headline(comparison: MemoryComparison) -> str:
    changes, clauses = comparison.changes, []
    for group in (("private",), ("peak_rss", "rss"), HEAP_METRICS, TIME_METRICS):
        if name := next((n for n in group if n in changes and changes[n].changed), None):
            change, title = changes[name], METRIC_TITLES[name]
            share = f" ({abs(change.delta) / change.before:.1%})" if change.before else ""
            clauses.append(
                f"{in_a_sentence(title)} "
                f"{'rose' if change.delta > 0 else 'fell'} "
                f"by {format_metric(name, abs(change.delta))}{share}"
            )
    sentence = "; ".join(clauses) or "no change in memory or time stands out from the noise"
    wine = ", under wine" if comparison.after.system == "wine" else ""
    return f"{sentence[0].upper()}{sentence[1:]}{wine}."


def _clean_pages_note(comparison: MemoryComparison) -> list[str]:
    changes = comparison.changes
    if comparison.after.system != "Linux" or "private" not in changes:
        return []
    rest = changes["rss"].delta - changes["private"].delta
    if not changes["rss"].changed or abs(rest) <= SMALLEST_RESIDENT_CHANGE:
        return []
    return [
        f"{format_size(rest, signed=True)} of the change in RSS is not private memory. Pages of "
        "files can be shared, and a library that only moved can map more or fewer of them: "
        "'binheft memory --by module' shows whose they are."
    ]


def _card(name: str, metric: Metric) -> Highlight:
    low, high = format_metric(name, metric.low), format_metric(name, metric.high)
    remark = "steady" if low == high else f"{low} to {high}"
    remark = remark if len(metric.samples) > 1 else "one run"
    return Highlight(METRIC_TITLES[name], metric.median, metric_unit(name), remark=remark)


def _change_card(name: str, change: MetricChange) -> Highlight:
    noise = "within the noise" if change.conclusive else "cannot tell"
    remark = noise if change.delta and not change.changed else ""
    title, unit = METRIC_TITLES[name], metric_unit(name)
    return Highlight(title, change.after, unit, change.before, remark, change.changed)


def _checkpoint(measurement: Measurement) -> str:
    if measurement.options.at == "line":
        return f"when it prints '{measurement.options.line}'"
    if measurement.phases and measurement.options.at == "exit":
        return "once loaded" if len(measurement.phases) == 2 else "after the call"
    if "rss" in measurement.lower_bounds:
        return f"in a sample before its {measurement.options.at}"
    return f"at its {measurement.options.at}"


def _method(measurement: Measurement, compared: bool = False) -> Facts:
    items = [
        ("System", measurement.system),
        ("Runs", f"{measurement.options.runs}{' of each, interleaved' if compared else ''}"),
        ("Read", _checkpoint(measurement)),
    ]
    if measurement.system == "Linux":
        items.append(("Private memory", "anonymous, less the stack: what each process pays"))
    elif "private" in measurement.metrics:
        items.append(("Private memory", "private bytes committed; RSS is the working set"))
    if compared:
        floor = format_size(SMALLEST_RESIDENT_CHANGE)
        items.append(("A change", f"its 99.9% interval excludes 0; in RSS it is over {floor}"))
    else:
        items.append(("Low, high", "the median's 95% interval; with under nine runs, their range"))
    return Facts("How it was measured", items, detail=True)


def _method_json(measurement: Measurement) -> dict[str, Any]:
    options = measurement.options
    return {"system": measurement.system, "runs": options.runs, "checkpoint": options.at}


def _document(
    title: str, headline: str, blocks: list[Block], data: dict[str, Any], notes: Sequence[str]
) -> Document:
    metrics = [{"metric": name, **figures} for name, figures in data["metrics"].items()]
    return Document(title, headline, blocks, data, metrics, notes)


def _with_rows(page: Document, nesting: Nesting, rows: Sequence[ResidentRow], top: int) -> Document:
    """The owners of resident memory take the place of the metrics as its records."""
    branches = nesting.branches(rows, top)
    return replace(
        page,
        data=page.data
        | {"by": list(nesting.views), "rows": branches_json(branches, resident_fields)},
        records=nesting.records(branches, resident_fields),
        fields=nesting.record_fields(RESIDENT_FIELDS),
    )


def _phases_table(measurement: Measurement) -> Table:
    names = [name for name in measurement.phases[0].metrics if name != "pss"]
    return Table(
        "What each step adds",
        [Column("Step"), *(Column(METRIC_TITLES[name], metric_unit(name)) for name in names)],
        [
            Row([_PHASE_TITLES[phase.name], *(phase.metrics[name].median for name in names)])
            for phase in measurement.phases
        ],
    )


def _timeline(sides: Mapping[str, Measurement]) -> list[Block]:
    """One chart, whose series hold each sample until their next."""
    times = sorted({at for side in sides.values() for at, _ in side.timeline})
    series = []
    for name, side in sides.items():
        samples, end = dict(side.timeline), max(side.timeline, default=(0.0, 0))[0]
        values: list[float | None] = []
        for at in times:
            values.append(samples.get(at, values[-1] if values and at <= end else None))
        series.append(Series(name, values))
    return [LineChart("RSS over time", "bytes", "seconds", times, series)] if len(times) > 2 else []
