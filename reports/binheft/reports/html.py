"""One offline HTML file. The templates lay it out; this prepares what they show."""

import base64
import hashlib
import re
from collections.abc import Iterator, Sequence
from importlib.resources import files
from itertools import groupby
from typing import Any

from jinja2 import Environment, StrictUndefined
from markupsafe import Markup, escape

from binheft.reports import html_data
from binheft.reports.bars import Bars, bars_of, has_data
from binheft.reports.document import (
    Block,
    Chart,
    Document,
    Explorer,
    FlameGraph,
    Highlight,
    LineChart,
    Table,
)
from binheft.reports.text import TEXT_UNITS, format_figure, printable

_SCRIPTS = ("page.js", "fit.js", "tables.js", "treemap.js", "leaves.js", "explorer.js", "flame.js")
# Text in a drawing scales with it, so lines are drawn for each width of report.css.
_LINE_INCHES = {"narrow": 3.5, "medium": 5.9, "wide": 10.5}
_FIGURE = re.compile(r"[-+]?\d[\d,.]* (?:[KMGT]iB|B|m?s)\b")


def render(document: Document) -> str:
    environment = Environment(
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: printable(value) if type(value) is str else value,
    )
    script = "\n".join(map(_asset, _SCRIPTS))
    return environment.from_string(_asset("report.html")).render(
        document=document,
        sections=list(_sections(document.blocks)),
        headline=_headline(document.headline),
        card=_card,
        text_units=TEXT_UNITS,
        style=Markup(_asset("report.css")),
        script=Markup(script),
        script_hash=Markup(base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()),
    )


def _asset(name: str) -> str:
    return (files("binheft.reports") / "templates" / name).read_text(encoding="utf-8")


def _headline(text: str) -> list[Markup]:
    """The first sentence, and the rest if there is more. No line may end inside a figure."""
    parts = re.split(r"(?<=\.) (?=[A-Z])", printable(text), maxsplit=1)
    return [Markup(_FIGURE.sub(r"<b>\g<0></b>", str(escape(part)))) for part in parts]


def _sections(blocks: Sequence[Block]) -> Iterator[tuple[str, Any, Any]]:
    """The kind of each part of the page, its block, and what has been made from it."""
    for are_charts, run in groupby(blocks, lambda block: isinstance(block, Chart)):
        if are_charts:
            drawn = [block for block in run if isinstance(block, Chart) and has_data(block)]
            for pair in (drawn[at : at + 2] for at in range(0, len(drawn), 2)):
                yield "Charts", pair, [_drawing(chart) for chart in pair]
            continue
        for block in run:
            if isinstance(block, Table):
                if block.rows or block.caption:
                    yield "Table", block, html_data.table_rows(block)
            elif isinstance(block, FlameGraph):
                if block.stacks:
                    yield "FlameGraph", block, html_data.packed_stacks(block)
            elif isinstance(block, Explorer):
                if packed := html_data.packed_leaves(block.leaves()):
                    yield "Explorer", block, packed
            else:
                yield type(block).__name__, block, None


def _drawing(chart: Chart) -> Bars | dict[str, Markup]:
    """Bars are laid out by the browser, so that their names stay text of the page's own size."""
    if not isinstance(chart, LineChart):
        return bars_of(chart)
    from binheft.reports.charts import inline_svg

    return {width: Markup(inline_svg(chart, inches)) for width, inches in _LINE_INCHES.items()}


def _card(item: Highlight) -> dict[str, str]:
    if item.value is None:
        return {"figure": "unknown", "percent": "", "span": "", "direction": ""}
    mark = "~" * item.approximate
    value = mark + format_figure(item.value, item.unit)
    if item.before is None:
        return {"figure": value, "percent": "", "span": "", "direction": ""}
    change = item.value - item.before
    if not change:
        return {"figure": "no change", "percent": "", "span": value, "direction": "same"}
    return {
        "figure": mark + format_figure(change, item.unit, signed=True),
        "percent": format_figure(change / item.before, "share", signed=True) if item.before else "",
        "span": f"{format_figure(item.before, item.unit)} → {value}",
        "direction": "same" if not item.significant else "up" if change > 0 else "down",
    }
