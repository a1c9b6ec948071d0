"""Documents for the renderers' tests."""

from dataclasses import replace

import numpy as np

from binheft.reports.document import (
    BarChart,
    Column,
    Document,
    Explorer,
    Facts,
    FlameGraph,
    Highlight,
    Highlights,
    Leaves,
    Level,
    LineChart,
    Measure,
    Paragraph,
    Row,
    Series,
    Table,
    Waterfall,
)

AWKWARD_NAMES = (
    "<script>alert(1)</script>",
    "</script><img src=x>",
    '" onfocus="alert(1)',
    "=cmd()",
    "a|b",
    "a\\|b",
    "::error::x",
    "$x$",
    "$\\frac$",
    "`a``b`",
    "**bold** _it_ ~~no~~",
    "[link](x) ![i](y)",
    "&amp; <!--",
    "@someone #12 :smile:",
    "{{ 1 + 1 }}",
    "1. item",
    "- item",
    "__imp__foo__",
    "名前",
)
COLUMNS = (Column("Name", "name"), Column("Size", "bytes"), Column("Change", "bytes", signed=True))


def document(*blocks, **changes) -> Document:
    return replace(Document("title", "The headline.", blocks, {}, []), **changes)


def table(*rows, **options) -> Table:
    return Table("Rows", COLUMNS, [r if isinstance(r, Row) else Row(r) for r in rows], **options)


def explorer(paths: list[tuple[str, ...]], after: list[int], before: list[int] | None) -> Explorer:
    levels = []
    for title, names in zip(("Section", "Unit", "Symbol"), zip(*paths, strict=True), strict=False):
        codes = {name: code for code, name in enumerate(dict.fromkeys(names))}
        levels.append(Level(title, list(codes), np.array([codes[name] for name in names])))
    sizes = Measure("File", np.array(after), None if before is None else np.array(before))
    return Explorer("Explore", lambda: Leaves(levels, [sizes]))


def naming_everywhere(*names: str) -> Document:
    """With each name in every place that holds text."""
    first, ones = names[0], [1] * len(names)
    return Document(
        title=first,
        headline=first,
        blocks=[
            Highlights([Highlight(name, 2, before=1, remark=name) for name in names]),
            Table(
                first,
                [Column(first, "name"), Column("Text"), Column("Size", "bytes")],
                [Row([name, name, 1]) for name in names],
            ),
            Facts(first, [(name, name) for name in names], detail=True),
            *(Paragraph(name, name) for name in names),
            BarChart(first, "bytes", names, [Series(first, ones), Series("b", ones)]),
            Waterfall(first, [(name, 1) for name in names]),
            LineChart(first, "bytes", first, names, [Series(first, ones)], [(0, first)]),
            FlameGraph(first, [[name] for name in names], ones),
            explorer([(name,) for name in names], ones, None),
        ],
        data={"rows": [{"name": name} for name in names]},
        records=[{"name": name, "size": -1} for name in names],
        notes=names,
    )
