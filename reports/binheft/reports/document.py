"""A report as plain data: pages lay a result out as this, and renderers write it.

All text here is raw. Each renderer escapes it for its own format, as its last step.
"""

from collections.abc import Callable, Sequence
from dataclasses import field
from typing import Any, Literal

from binheft.model.arrays import Bools, Ints
from binheft.model.frozen import frozen

Cell = str | int | float | None
"""None is a figure that is unknown or does not apply."""

Unit = Literal["text", "name", "bytes", "count", "seconds", "share"]
"""`name` is text from a binary or user, set as code. `share` is a fraction, shown as percent."""


@frozen
class Column:
    title: str
    unit: Unit = "text"
    signed: bool = False
    """A change: shown with its sign, and coloured."""
    longest: int | None = None
    """The characters of a cell that a log or a comment shows. HTML holds, and searches, all."""


@frozen
class Row:
    cells: Sequence[Cell]
    depth: int = 0
    approximate: bool = False
    """Its figures are estimates or inferred, and are marked with `~`."""
    total: bool = False
    unit: Unit | None = None
    """In a table of unlike metrics, this takes the place of each column's `bytes` or `count`."""
    folded: int = 0
    """How many rows this one stands for, so that a search can say what it did not see."""


@frozen
class Table:
    title: str
    columns: Sequence[Column]
    rows: Sequence[Row]
    detail: bool = False
    """Folded away in Markdown and HTML."""
    caption: str = ""
    """Stands under the title, and shows even when the rows are folded away."""
    whole: Callable[[], Sequence[Row]] | None = None
    """The rows with none folded into others, which HTML pages through in place of `rows`."""

    @property
    def tree_column(self) -> int:
        """The column that a row's depth indents."""
        units = [column.unit for column in self.columns]
        return next((units.index(unit) for unit in ("name", "text") if unit in units), 0)


@frozen
class Paragraph:
    text: str
    title: str = ""


@frozen
class Facts:
    title: str
    items: Sequence[tuple[str, str]]
    detail: bool = False


@frozen
class Glossary:
    """How the figures were measured. Only HTML shows it: its reader did not run the command."""

    items: Sequence[tuple[str, str]]


@frozen
class Series:
    name: str
    values: Sequence[float | None]
    low: Sequence[float] | None = None
    high: Sequence[float] | None = None


@frozen
class BarChart:
    title: str
    unit: Unit
    categories: Sequence[str]
    series: Sequence[Series]


@frozen
class LineChart:
    title: str
    unit: Unit
    x_title: str
    x: Sequence[float] | Sequence[str]
    series: Sequence[Series]
    marks: Sequence[tuple[int, str]] = ()
    """Points of the first series to call out: an index and its label."""


@frozen
class Waterfall:
    """The steps from one total to another, in bytes."""

    title: str
    steps: Sequence[tuple[str, int]]
    before: int | None = None
    """When given, it opens with this total and ends with the new one, not with the net change."""


@frozen
class FlameGraph:
    """Bytes by call stack. Only HTML shows it."""

    title: str
    stacks: Sequence[Sequence[str]]
    """The outermost frame first."""
    sizes: Sequence[int]
    before: Sequence[int] | None = None


@frozen
class Highlight:
    label: str
    value: float | None
    unit: Unit = "bytes"
    before: float | None = None
    """When given, the change from it is what stands out."""
    remark: str = ""
    significant: bool = True
    """False for a change within the noise, which is then not coloured."""
    approximate: bool = False


@frozen
class Highlights:
    """A few headline figures, as cards. Only HTML shows them, so put them in a table too."""

    items: Sequence[Highlight]


@frozen
class Level:
    """One step of each leaf's path: leaf `i` is under `names[codes[i]]`."""

    title: str
    names: Sequence[str]
    codes: Ints


@frozen
class Measure:
    """The bytes of each leaf. `before` is None when nothing is compared."""

    title: str
    after: Ints
    before: Ints | None = None


@frozen
class Leaves:
    levels: Sequence[Level]
    """The outermost first. Leaves whose codes are all equal are added together."""
    measures: Sequence[Measure]
    approximate: Bools | None = None
    """The leaves whose size is inferred."""
    states: Level | None = None
    """Colours each tile by its share in each state: green, orange, grey, then purple."""


@frozen
class Explorer:
    """A treemap and a searchable table. Only HTML shows them, and only HTML calls `leaves`."""

    title: str
    leaves: Callable[[], Leaves]


Chart = BarChart | LineChart | Waterfall
Block = Table | Paragraph | Facts | Glossary | Chart | FlameGraph | Highlights | Explorer


@frozen
class Document:
    title: str
    headline: str
    """The answer, in a sentence."""
    blocks: Sequence[Block]
    data: dict[str, Any]
    """The JSON document, less `schema` and `notes`."""
    records: Sequence[dict[str, Cell]]
    """The rows of the CSV file."""
    notes: Sequence[str] = field(default_factory=tuple)
    verdict: Literal["pass", "warn", "fail", "unknown"] | None = None
    fields: Sequence[str] = ()
    """The CSV header, so that a result with no records still has one."""
