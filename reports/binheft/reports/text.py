"""Making text from a binary or a user safe to show, and writing figures for people."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from operator import itemgetter
from os.path import commonprefix

from binheft.model.units import format_size
from binheft.reports.document import Cell, Column, Row, Table, Unit

TEXT_UNITS = ("text", "name")
UNKNOWN = "-"

# GitHub's and Azure's runners obey these anywhere in a line of a job's log.
_LOG_COMMAND = re.compile(r"#(?=#(?:vso)?\[)")
# The first kind are not brackets, though they look it.
_BRACKET = re.compile(r"operator(?:<=>|<<?=?|>>?=?|\(\))|->|([<(])|([>)])")
_SCOPE = re.compile(r"(?<=[\w>)])::(?=[\w~])")


def printable(text: str) -> str:
    """One line, with control and invisible characters written as escapes."""
    if not text.isprintable():
        text = "".join(
            character if character.isprintable() else character.encode("unicode_escape").decode()
            for character in text
        )
    return without_log_commands(text, r"\\x23")


def without_log_commands(text: str, escape: str) -> str:
    """`escape`, a replacement pattern, stands for the `#` that would start a command."""
    return _LOG_COMMAND.sub(escape, text) if "##" in text else text


def log_line(line: str) -> str:
    """GitHub's runner also obeys a line whose first word starts with `::`."""
    return line.replace("::", "\\::", 1) if line.lstrip().startswith("::") else line


def shortened(text: str, length: int, ellipsis: str = "…") -> str:
    """Cut in the middle: both ends of a path or a C++ name say more than its centre."""
    if len(text) <= length:
        return text
    kept = max(0, length - len(ellipsis))
    tail = kept // 3
    return text[: kept - tail] + ellipsis + text[len(text) - tail :]


def abbreviated(name: str, length: int, ellipsis: str = "…") -> str:
    """Fit a C++ or Rust name by leaving out arguments, the innermost first, and then scopes."""
    for depth in (3, 2, 1):
        if len(name) > length:
            name = _without_arguments(name, depth, ellipsis)
    if len(name) > length and (scopes := [found.start() for found in _SCOPE.finditer(name)]):
        room = length - len(ellipsis)
        name = ellipsis + name[next((at for at in scopes if len(name) - at <= room), scopes[-1]) :]
    return shortened(name, length, ellipsis)


def told_apart(names: Sequence[str], length: int, ellipsis: str = "…") -> list[str]:
    """Abbreviate names. Those that would then look alike show the words in which they differ."""
    labels = {name: abbreviated(name, length, ellipsis) for name in names}
    for group in _grouped(labels, labels.__getitem__):
        for name, forks in _forks(group).items() if len(group) > 1 else ():
            head = abbreviated(name, length // 2, ellipsis)
            room = max(0, (length - len(head) - 1) // len(forks) - len(ellipsis))
            labels[name] = f"{head} " + "".join(
                ellipsis + name[_word_start(name, fork, room // 2) :][:room] for fork in forks
            )
    # There may be too little room for that.
    for group in _grouped(labels, labels.__getitem__):
        for number, name in enumerate(group[1:], 2):
            mark = f" #{number}"
            labels[name] = shortened(labels[name], length - len(mark), ellipsis) + mark
    return [labels[name] for name in names]


def _forks(names: list[str]) -> dict[str, list[int]]:
    """For each of some distinct names, the places where it parts from others."""
    forks: dict[str, list[int]] = {name: [] for name in names}
    pending = [names]
    while pending:
        if len(group := pending.pop()) > 1:
            fork = len(commonprefix(group))  # noqa: RUF071
            for name in group:
                forks[name].append(fork)
            pending += _grouped(group, itemgetter(slice(fork, fork + 1)))
    return forks


def _word_start(name: str, at: int, furthest: int) -> int:
    before = name[max(0, at - furthest) : at]
    return at - len(re.split(r"\W", before)[-1])


def _grouped(names: Iterable[str], key: Callable[[str], str]) -> list[list[str]]:
    groups = defaultdict(list)
    for name in names:
        groups[key(name)].append(name)
    return list(groups.values())


def _without_arguments(name: str, depth: int, ellipsis: str) -> str:
    opened: list[int] = []
    kept, position = [], 0
    for bracket in _BRACKET.finditer(name):
        if bracket[1]:
            opened.append(bracket.start())
        elif bracket[2] and opened:
            start = opened.pop()
            # `(anonymous namespace)`, ` (table.c)` and Rust's `<T as Trait>` follow no name.
            follows_name = start > 0 and name[start - 1] not in " :"
            if len(opened) == depth - 1 and follows_name and bracket.start() - start > 6:
                kept += [name[position : start + 1], ellipsis]
                position = bracket.start()
    return "".join([*kept, name[position:]])


def format_figure(value: float, unit: Unit, signed: bool = False) -> str:
    if unit == "bytes":
        return format_size(value, signed)
    sign = "-" if value < 0 else "+" if signed and value > 0 else ""
    size = abs(value)
    if unit == "share":
        # A real change must not read as 0.0%.
        decimals = 2 if 0 < size < 0.001 else 1
        return f"{sign}{size:,.{decimals}%}" if not 0 < size < 0.00005 else f"{sign}<0.01%"
    if unit == "seconds":
        scaled, name = (size * 1000, "ms") if 0 < size < 0.9995 else (size, "s")
        decimals = sum(scaled < limit for limit in (0.9995, 9.995, 99.95)) if scaled else 0
        return f"{sign}{scaled:.{decimals}f} {name}"
    return f"{sign}{size:,.0f}" if size == int(size) else f"{sign}{size:,.1f}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def in_a_sentence(title: str) -> str:
    return title if title[1].isupper() else title[0].lower() + title[1:]


def cell_text(cell: Cell, column: Column, row: Row) -> str:
    if cell is None:
        return "" if column.unit in TEXT_UNITS else UNKNOWN
    if isinstance(cell, str) or column.unit in TEXT_UNITS:
        return printable(str(cell))
    unit = cell_unit(column, row)
    figure = format_figure(cell, unit, column.signed)
    return f"~{figure}" if row.approximate and cell and unit == "bytes" else figure


def column_texts(
    table: Table, rows: Sequence[Row], index: int, longest: int | None = None, ellipsis: str = "…"
) -> list[str]:
    """One column of these rows, cut to its own limit or to `longest`, whichever is less."""
    column = table.columns[index]
    limit = min(filter(None, (column.longest, longest)), default=None)
    texts = [cell_text(row.cells[index], column, row) for row in rows]
    if limit is None:
        return texts
    if column.unit == "name":
        return told_apart(texts, limit, ellipsis)
    return [
        text if len(text) <= limit else text[: limit - len(ellipsis)] + ellipsis for text in texts
    ]


def cell_unit(column: Column, row: Row) -> Unit:
    return row.unit if row.unit and column.unit in ("bytes", "count") else column.unit


def direction(cell: Cell, column: Column) -> str:
    """`up` or `down` for a change that is to be coloured, else nothing."""
    if not column.signed or not cell or isinstance(cell, str):
        return ""
    return "up" if cell > 0 else "down"
