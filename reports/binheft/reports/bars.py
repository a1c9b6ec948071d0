"""Where the bars of a chart lie, for a page and for a picture alike."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate

from binheft.model.folding import folded
from binheft.reports.document import BarChart, Chart, Series, Waterfall
from binheft.reports.text import format_figure, printable, told_apart

MOST_ROWS = 40
_SERIES_COLOURS = [f"series-{number}" for number in range(6)]


@dataclass(frozen=True)
class Bar:
    start: float
    end: float
    figure: str
    colour: str
    """The name of a variable of report.css."""
    interval: tuple[float, float] | None = None

    @property
    def reach(self) -> tuple[float, ...]:
        return (self.start, self.end, *(self.interval or ()))


@dataclass(frozen=True)
class BarRow:
    name: str
    bars: Sequence[Bar | None]
    """One for each series; None where its figure is unknown."""
    total: bool = False


@dataclass(frozen=True)
class Bars:
    rows: Sequence[BarRow]
    legend: Sequence[tuple[str, str]] = ()
    """The name and colour of each series, when there are several."""
    remark: str = ""

    @property
    def span(self) -> tuple[float, float]:
        ends = [0, *(end for row in self.rows for bar in row.bars if bar for end in bar.reach)]
        return min(ends), max(ends) if any(ends) else 1

    def labels(self, length: int) -> list[str]:
        return told_apart([printable(row.name) for row in self.rows], length)


def has_data(chart: Chart) -> bool:
    if isinstance(chart, Waterfall):
        return bool(chart.steps)
    return any(value is not None for series in chart.series for value in series.values)


def bars_of(chart: BarChart | Waterfall) -> Bars:
    return _side_by_side(chart) if isinstance(chart, BarChart) else _end_to_end(chart)


def colours_of(all_series: Sequence[Series]) -> list[str]:
    """What the others are compared with is grey."""
    compared = len(all_series) > 1 and all_series[0].name.lower() in ("before", "baseline")
    colours = ["earlier"] * compared + _SERIES_COLOURS
    return [colours[index % len(colours)] for index in range(len(all_series))]


def legend_of(all_series: Sequence[Series]) -> list[tuple[str, str]]:
    names = [series.name for series in all_series]
    return list(zip(names, colours_of(all_series), strict=True)) if len(names) > 1 else []


def _side_by_side(chart: BarChart) -> Bars:
    def bar(series: Series, colour: str, row: int) -> Bar | None:
        if (value := series.values[row]) is None:
            return None
        interval = (series.low[row], series.high[row]) if series.low and series.high else None
        return Bar(0, value, format_figure(value, chart.unit), colour, interval)

    coloured = list(zip(chart.series, colours_of(chart.series), strict=True))
    rows = [
        BarRow(name, [bar(series, colour, row) for series, colour in coloured])
        for row, name in enumerate(chart.categories[:MOST_ROWS])
    ]
    count = len(chart.categories)
    remark = f"the first {MOST_ROWS} of {count:,}" if count > MOST_ROWS else ""
    return Bars(rows, legend_of(chart.series), remark)


def _end_to_end(chart: Waterfall) -> Bars:
    steps = folded(chart.steps, MOST_ROWS - 1, lambda name, rest: (name, sum(n for _, n in rest)))
    levels = list(accumulate((size for _, size in steps), initial=chart.before or 0))

    def step(name: str, size: int, level: int) -> BarRow:
        colour = "up-fill" if size > 0 else "down-fill"
        return BarRow(name, [Bar(level, level + size, format_figure(size, "bytes", True), colour)])

    def total(name: str, size: int, colour: str) -> BarRow:
        figure = format_figure(size, "bytes", signed=chart.before is None)
        return BarRow(name, [Bar(0, size, figure, colour)], total=True)

    rows = [step(name, size, level) for (name, size), level in zip(steps, levels, strict=False)]
    if chart.before is None:
        return Bars([*rows, total("Net change", levels[-1], "series-0")])
    first, last = total("Before", chart.before, "earlier"), total("After", levels[-1], "series-0")
    return Bars([first, *rows, last])
