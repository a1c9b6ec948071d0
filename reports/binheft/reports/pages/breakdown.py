"""What the size and comparison pages share: metric titles, nested rows and the explorer."""

from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

from binheft.model import size
from binheft.model.size import Breakdown, ChangeRow, SizeRow
from binheft.reports.document import Cell, Explorer, Glossary, Leaves, Level, Measure

RowT = TypeVar("RowT", SizeRow, ChangeRow)

METRIC_TITLES = {
    "file": "File",
    "vm": "Address space",
    "code": "Code",
    "global_data": "Global data",
    "rodata": "Read-only data",
    "data": "Initialised data",
    "bss": "Zeroed data",
    "tls": "Thread-local data",
    "unwind": "Unwind tables",
    "linking": "Linking tables",
    "debug": "Debug info and symbols",
    "other": "Headers and other",
}
HEADLINE_METRICS = ("file", "vm", "code", "rodata", "global_data")

# Only firmware has the first two, and opens with them.
_EXPLORED = {
    size.Measure.FLASH: "Flash",
    size.Measure.RAM: "RAM",
    size.Measure.FILE: "File",
    size.Measure.VM: "Address space",
}

INFERRED_NOTE = "~ marks a size that is partly inferred, from the gap to the next thing known."
GLOSSARY = Glossary(
    [
        ("File", "Bytes on disk. Each is counted once, so the rows add up to the file's size."),
        ("Address space, VM", "Bytes once loaded, whether or not they ever become resident."),
        ("Read-only data", "Constants, strings and tables, with those that are relocated first."),
        ("Global data", "Read-only, initialised, zeroed and thread-local data together."),
        ("[Brackets]", "Bytes that have no name of their own, or several small rows added up."),
    ]
)


def metric_depth(metric: str) -> int:
    """The kinds of global data stand under their sum."""
    return int(metric in ("rodata", "data", "bss", "tls"))


def walk(
    rows: Sequence[RowT], above: tuple[str, ...] = ()
) -> Iterator[tuple[tuple[str, ...], RowT]]:
    """Each row with the names of those that it is nested in, parents first."""
    for row in rows:
        yield above, row
        if row.children:
            yield from walk(row.children, (*above, row.name))


def path_fields(views: Sequence[str]) -> list[str]:
    """A record has a column for each outer view; `name` is the innermost."""
    return [*views[:-1], "name"]


def path_cells(views: Sequence[str], above: tuple[str, ...], name: str) -> dict[str, Cell]:
    """A row that stands for folded ones has its name at each level below it too."""
    names = [*above, *[name] * (len(views) - len(above))]
    return dict(zip(path_fields(views), names, strict=True))


def explorer(title: str, breakdown: Callable[[], Breakdown]) -> Explorer:
    def leaves() -> Leaves:
        found = breakdown()
        levels = zip(found.views, found.names, found.codes, strict=True)
        return Leaves(
            [Level(view.capitalize(), names, codes) for view, names, codes in levels],
            [
                Measure(title, found.after[measure], found.before.get(measure))
                for measure, title in _EXPLORED.items()
                if measure in found.after
            ],
            found.inferred,
        )

    return Explorer(title, leaves)
