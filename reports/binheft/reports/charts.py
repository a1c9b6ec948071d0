"""Charts, drawn with matplotlib: inline SVG for the HTML report, or a PNG or SVG file."""

import io
import logging
import math
import re
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import accumulate
from typing import Any

import matplotlib.style
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.patches import Patch
from matplotlib.ticker import FuncFormatter, MaxNLocator

from binheft.model.errors import BinheftError
from binheft.reports.document import BarChart, Chart, Document, LineChart, Series, Unit, Waterfall
from binheft.reports.text import abbreviated, format_figure, printable

# The light theme. In a page each becomes the variable of this name in report.css.
_COLOURS = {
    "ink": "#1b2130",
    "muted": "#5d677a",
    "line": "#e2e6ed",
    "card": "#ffffff",
    "earlier": "#b4bccb",
    "up-fill": "#e0563f",
    "down-fill": "#12997f",
    "series-0": "#4666e5",
    "series-1": "#e8962e",
    "series-2": "#1aa3b8",
    "series-3": "#a55fd6",
    "series-4": "#d9588f",
    "series-5": "#6f9f35",
}
_SERIES = [colour for name, colour in _COLOURS.items() if name.startswith("series")]
_STYLE = {
    "font.size": 9.5,
    "text.color": _COLOURS["ink"],
    "text.parse_math": False,
    "axes.edgecolor": _COLOURS["line"],
    "axes.labelcolor": _COLOURS["muted"],
    "axes.axisbelow": True,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.spines.left": False,
    "grid.color": _COLOURS["line"],
    "xtick.labelcolor": _COLOURS["muted"],
    "ytick.labelcolor": _COLOURS["ink"],
    "xtick.major.size": 0,
    "ytick.major.size": 0,
    "xtick.major.pad": 6,
    "ytick.major.pad": 8,
    "legend.frameon": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "binheft",
}
_MOST_BARS = 40
_PAGE_INCHES = 11.6


def inline_svgs(charts: Sequence[Chart]) -> list[str]:
    """Charts that stand side by side in a page, at one height, taking its colours and font."""
    height = max(map(_height, charts))
    images = []
    with _styled():
        for chart in charts:
            figure = Figure((_PAGE_INCHES / len(charts), height), layout="constrained")
            _draw(figure.subplots(), chart)
            svg = _saved(figure, "svg", transparent=True).decode()
            svg = re.sub(r"<style.*?</style>", "", svg[svg.index("<svg") :], flags=re.DOTALL)
            images.append(re.sub(r"<[^>]+>", _themed_tag, svg))
    return images


def picture(document: Document, format: str) -> bytes:
    """All of a document's charts, one above the other, as a `png` or `svg` file."""
    charts = [block for block in document.blocks if isinstance(block, Chart) and has_data(block)]
    if not charts:
        raise BinheftError(f"this report has no chart to save as {format.upper()}")
    heights = [_height(chart) + 0.9 for chart in charts]
    with _styled():
        figure = Figure((9, sum(heights)), layout=ConstrainedLayoutEngine(h_pad=0.12, w_pad=0.2))
        panels = figure.subfigures(len(charts), squeeze=False, height_ratios=heights)
        for panel, chart in zip(panels.flat, charts, strict=True):
            panel.suptitle(_label(chart.title, 90), x=0.022, ha="left", size=12, weight="bold")
            _draw(panel.subplots(), chart)
        return _saved(figure, format, dpi=160)


def has_data(chart: Chart) -> bool:
    if isinstance(chart, Waterfall):
        return bool(chart.steps)
    return any(value is not None for series in chart.series for value in series.values)


@contextmanager
def _styled() -> Iterator[None]:
    """Our own style whatever the user's matplotlibrc says, and no warnings of missing glyphs."""
    logging.getLogger("matplotlib").setLevel(logging.ERROR)
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)
        yield


def _saved(figure: Figure, format: str, **options: Any) -> bytes:
    output = io.BytesIO()
    absent = ("Date", "Creator", "Format", "Type") if format == "svg" else ("Software",)
    figure.savefig(output, format=format, metadata=dict.fromkeys(absent), **options)
    return output.getvalue()


def _themed_tag(match: re.Match[str]) -> str:
    # Group ids would repeat from chart to chart.
    tag = re.sub(r'^<g id="[^"]*"', "<g", match[0])
    for name, colour in _COLOURS.items():
        tag = tag.replace(colour, f"var(--{name})")
    return tag


def _height(chart: Chart) -> float:
    if isinstance(chart, LineChart):
        return 3.2
    if isinstance(chart, Waterfall):
        return 0.2 + 0.3 * (min(len(chart.steps), _MOST_BARS) + 1)
    bars = min(len(chart.categories), _MOST_BARS)
    return 0.5 + bars * (0.13 + 0.17 * len(chart.series))


def _draw(axes: Axes, chart: Chart) -> None:
    if isinstance(chart, BarChart):
        _bars(axes, chart)
    elif isinstance(chart, Waterfall):
        _waterfall(axes, chart)
    else:
        _lines(axes, chart)


def _bars(axes: Axes, chart: BarChart) -> None:
    categories = chart.categories[:_MOST_BARS]
    thickness = _slimmed(axes, chart, 0.62 if len(chart.series) == 1 else 0.76) / len(chart.series)
    reach = [0.0]
    for number, (series, colour) in enumerate(_coloured(chart.series)):
        offset = (number - (len(chart.series) - 1) / 2) * thickness
        for row, value in enumerate(series.values[:_MOST_BARS]):
            if value is None:
                continue
            ends = [0.0, value]
            axes.barh(row + offset, value, thickness * 0.9, color=colour)
            if series.low is not None and series.high is not None:
                interval = [series.low[row], series.high[row]]
                axes.plot(interval, [row + offset] * 2, "|-", color=_COLOURS["ink"], lw=1, ms=5)
                ends += interval
            _label_bar(axes, format_figure(value, chart.unit), max(ends), row + offset, "muted")
            reach += ends
    _name_rows(axes, categories, reach)
    if len(chart.categories) > len(categories):
        axes.set_xlabel(f"the first {len(categories)} of {len(chart.categories):,}")
    _legend(axes, chart.series)


def _waterfall(axes: Axes, chart: Waterfall) -> None:
    steps = list(chart.steps)
    if len(steps) > _MOST_BARS:
        rest = steps[_MOST_BARS - 1 :]
        steps[_MOST_BARS - 1 :] = [(f"[{len(rest):,} others]", sum(size for _, size in rest))]
    levels = [0, *accumulate(size for _, size in steps)]
    thickness = _slimmed(axes, chart, 0.62)
    for row, (_, size) in enumerate(steps):
        colour = _COLOURS["up-fill" if size > 0 else "down-fill"]
        axes.barh(row, size, thickness, levels[row], color=colour, edgecolor=colour, linewidth=0.6)
        link = [row + thickness / 2, row + 1 - thickness / 2]
        axes.plot([levels[row + 1]] * 2, link, color=_COLOURS["muted"], lw=0.7)
        _label_bar(
            axes, format_figure(size, "bytes", True), max(levels[row : row + 2]), row, "muted"
        )
    axes.barh(len(steps), levels[-1], thickness, color=_SERIES[0])
    _label_bar(
        axes, format_figure(levels[-1], "bytes", True), max(0, levels[-1]), len(steps), "ink"
    )
    _name_rows(axes, [*(name for name, _ in steps), "Net change"], levels)
    axes.get_yticklabels()[-1].set_fontweight("bold")


def _slimmed(axes: Axes, chart: Chart, thickness: float) -> float:
    """A chart that is stretched to its neighbour's height keeps its bars slim."""
    return thickness * min(1, 1.3 * _height(chart) * axes.figure.dpi / axes.figure.bbox.height)


def _label_bar(axes: Axes, text: str, x: float, y: float, colour: str) -> None:
    axes.annotate(
        text,
        (x, y),
        (5, 0),
        textcoords="offset points",
        va="center",
        size=9,
        color=_COLOURS[colour],
    )


def _name_rows(axes: Axes, names: Sequence[str], reach: Sequence[float]) -> None:
    """Bars carry their own figures, so there is no value axis."""
    longest = int(axes.figure.bbox.width / axes.figure.dpi * 5.2)
    axes.set_yticks(range(len(names)), [_label(name, longest) for name in names])
    axes.set_ylim(len(names) - 0.45, -0.55)
    margin = (max(reach) - min(reach)) * 0.005 or 1
    axes.set_xlim(min(reach) - margin, max(reach) + margin)
    axes.set_xticks([])
    axes.spines["bottom"].set_visible(False)
    axes.axvline(0, color=_COLOURS["line"], linewidth=1, zorder=0)


def _lines(axes: Axes, chart: LineChart) -> None:
    named = isinstance(chart.x[0], str)
    x = np.arange(len(chart.x)) if named else np.array(chart.x, float)
    for series, colour in _coloured(chart.series):
        values = np.array(series.values, float)
        marker = "o" if len(x) <= (80 if named else 1) else ""
        axes.plot(x, values, color=colour, lw=1.8, marker=marker, ms=4)
        if series.low is not None and series.high is not None:
            low, high = np.array(series.low, float), np.array(series.high, float)
            axes.fill_between(x, low, high, color=colour, alpha=0.18, linewidth=0)
    for index, text in chart.marks:
        if (value := chart.series[0].values[index]) is not None:
            axes.plot(x[index], value, "o", ms=8, mfc=_COLOURS["card"], mec=_SERIES[0], mew=2)
            point, colour = (x[index], value), _COLOURS["ink"]
            axes.annotate(
                _label(text, 30),
                point,
                (0, 9),
                textcoords="offset points",
                ha="center",
                color=colour,
            )
    if named:
        shown = range(
            0, len(x), math.ceil(len(x) / (axes.figure.bbox.width / axes.figure.dpi * 1.1))
        )
        axes.set_xticks(shown, [_label(str(chart.x[index]), 12) for index in shown])
    axes.set_xlabel(_label(chart.x_title, 80), labelpad=8)
    axes.margins(x=0.03, y=0.16)
    _value_axis(axes, chart.unit)
    _legend(axes, chart.series)


def _value_axis(axes: Axes, unit: Unit) -> None:
    """Round ticks in the unit shown, with digits enough to tell 1.002 MiB from 1.004 MiB."""
    low, high = axes.get_ylim()
    power = min(3, int(math.log(max(1, abs(low), abs(high)), 1024))) if unit == "bytes" else 0
    scale = 1024**power
    whole = unit in ("bytes", "count") and not power
    locator = MaxNLocator(5, steps=[1, 2, 5, 10], integer=whole)
    ticks = np.asarray(locator.tick_values(low / scale, high / scale))
    axes.set_yticks([tick * scale for tick in ticks if low <= tick * scale <= high])
    decimals = max(0, -math.floor(math.log10(ticks[1] - ticks[0]) + 1e-6))

    def text(value: float, _: int) -> str:
        if unit != "bytes":
            return format_figure(value, unit)
        return f"{value / scale:,.{decimals}f} {('B', 'KiB', 'MiB', 'GiB')[power]}"

    axes.yaxis.set_major_formatter(FuncFormatter(text))
    axes.tick_params(axis="y", labelcolor=_COLOURS["muted"])
    axes.grid(axis="y")


def _coloured(all_series: Sequence[Series]) -> Iterator[tuple[Series, str]]:
    """What the others are compared with is grey."""
    compared = len(all_series) > 1 and all_series[0].name.lower() in ("before", "baseline")
    colours = [_COLOURS["earlier"]] * compared + _SERIES
    return ((series, colours[index % len(colours)]) for index, series in enumerate(all_series))


def _legend(axes: Axes, all_series: Sequence[Series]) -> None:
    if len(all_series) > 1:
        axes.legend(
            [Patch(color=colour) for _, colour in _coloured(all_series)],
            [_label(series.name, 28) for series in all_series],
            loc="lower left",
            bbox_to_anchor=(0, 1),
            ncols=4,
            borderaxespad=0.1,
            handlelength=0.8,
            handletextpad=0.5,
            columnspacing=1.2,
        )


def _label(text: str, length: int) -> str:
    return abbreviated(printable(text), length)
