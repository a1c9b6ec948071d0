"""Charts, drawn with matplotlib: a PNG or SVG file, and the lines in an HTML report."""

import io
import logging
import math
import re
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import matplotlib.style
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.patches import Patch
from matplotlib.ticker import FuncFormatter, MaxNLocator

from binheft.model.errors import BinheftError
from binheft.reports.bars import Bars, bars_of, colours_of, has_data, legend_of
from binheft.reports.document import Chart, Document, LineChart, Unit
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
_LINES_INCHES = 3.2
_LONGEST_LABEL = 46


def inline_svg(chart: LineChart, inches: float) -> str:
    """For a page, whose colours and font it takes."""
    with _styled():
        figure = Figure((inches, _LINES_INCHES), layout="constrained")
        _lines(figure.subplots(), chart)
        svg = _saved(figure, "svg", transparent=True).decode()
    svg = re.sub(r"<style.*?</style>", "", svg[svg.index("<svg") :], flags=re.DOTALL)
    return re.sub(r"<[^>]+>", _themed_tag, svg)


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
            if isinstance(chart, LineChart):
                _lines(panel.subplots(), chart)
            else:
                _bars(panel.subplots(), bars_of(chart))
        return _saved(figure, format, dpi=160)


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
        return _LINES_INCHES
    return 0.5 + sum(0.13 + 0.17 * len(row.bars) for row in bars_of(chart).rows)


def _bars(axes: Axes, chart: Bars) -> None:
    """Bars carry their own figures, so there is no value axis."""
    for number, row in enumerate(chart.rows):
        thickness = (0.62 if len(row.bars) == 1 else 0.76) / len(row.bars)
        for place, bar in enumerate(row.bars):
            if bar is None:
                continue
            y, colour = number + (place - (len(row.bars) - 1) / 2) * thickness, _COLOURS[bar.colour]
            length = bar.end - bar.start
            axes.barh(y, length, thickness * 0.9, bar.start, color=colour, ec=colour, lw=0.6)
            if bar.interval:
                axes.plot(bar.interval, [y, y], "|-", color=_COLOURS["ink"], lw=1, ms=5)
            axes.annotate(
                bar.figure,
                (max(bar.reach), y),
                (5, 0),
                textcoords="offset points",
                va="center",
                size=9,
                color=_COLOURS["ink" if row.total else "muted"],
            )
    axes.set_yticks(range(len(chart.rows)), chart.labels(_LONGEST_LABEL))
    for label, row in zip(axes.get_yticklabels(), chart.rows, strict=True):
        label.set_fontweight("bold" if row.total else "normal")
    axes.set_ylim(len(chart.rows) - 0.45, -0.55)
    low, high = chart.span
    axes.set_xlim(low - (high - low) * 0.005, high + (high - low) * 0.005)
    axes.set_xticks([])
    axes.set_xlabel(chart.remark)
    axes.spines["bottom"].set_visible(False)
    axes.axvline(0, color=_COLOURS["line"], linewidth=1, zorder=0)
    _legend(axes, chart.legend)


def _lines(axes: Axes, chart: LineChart) -> None:
    named = isinstance(chart.x[0], str)
    x = np.arange(len(chart.x)) if named else np.array(chart.x, float)
    for series, name in zip(chart.series, colours_of(chart.series), strict=True):
        values, colour = np.array(series.values, float), _COLOURS[name]
        marker = "o" if len(x) <= (80 if named else 1) else ""
        axes.plot(x, values, color=colour, lw=1.8, marker=marker, ms=4)
        if series.low is not None and series.high is not None:
            low, high = np.array(series.low, float), np.array(series.high, float)
            axes.fill_between(x, low, high, color=colour, alpha=0.18, linewidth=0)
    for index, text in chart.marks:
        if (value := chart.series[0].values[index]) is not None:
            axes.plot(
                x[index], value, "o", ms=8, mfc=_COLOURS["card"], mec=_COLOURS["series-0"], mew=2
            )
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
            0, len(x), math.ceil(len(x) / (axes.figure.bbox.width / axes.figure.dpi * 0.9))
        )
        axes.set_xticks(shown, [_label(str(chart.x[index]), 12) for index in shown])
    axes.set_xlabel(_label(chart.x_title, 80), labelpad=8)
    axes.margins(x=0.03, y=0.16)
    _value_axis(axes, chart.unit)
    _legend(axes, legend_of(chart.series))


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


def _legend(axes: Axes, legend: Sequence[tuple[str, str]]) -> None:
    if legend:
        axes.legend(
            [Patch(color=_COLOURS[colour]) for _, colour in legend],
            [_label(name, 28) for name, _ in legend],
            loc="lower left",
            bbox_to_anchor=(0, 1),
            ncols=4 if axes.figure.bbox.width / axes.figure.dpi > 5 else 2,
            borderaxespad=0.1,
            handlelength=0.8,
            handletextpad=0.5,
            columnspacing=1.2,
        )


def _label(text: str, length: int) -> str:
    return abbreviated(printable(text), length)
