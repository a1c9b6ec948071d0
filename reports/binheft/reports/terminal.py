"""Aligned text, for a terminal or a log. It imports nothing that is slow to load."""

import textwrap
import unicodedata
from collections.abc import Iterator
from itertools import zip_longest

from binheft.model.frozen import frozen
from binheft.reports.document import Document, Facts, Paragraph, Row, Table
from binheft.reports.text import (
    TEXT_UNITS,
    abbreviated,
    column_texts,
    direction,
    log_line,
    printable,
    told_apart,
)

_STYLES = {
    "bold": "1",
    "dim": "2",
    "up": "31",
    "down": "32",
    "pass": "1;32",
    "warn": "1;33",
    "fail": "1;31",
    "unknown": "1;33",
}
_GAP = "  "
_NARROWEST_COLUMN = 12
_WIDEST_PADDED_COLUMN = 60


@frozen
class Screen:
    """Where the text goes. The default is a file or a pipe."""

    width: int | None = None
    """None when lines may be of any length, and nothing is cut or wrapped."""
    colour: bool = False
    unicode: bool = True

    def styled(self, text: str, style: str) -> str:
        return f"\x1b[{_STYLES[style]}m{text}\x1b[0m" if self.colour and style and text else text

    def wrapped(self, text: str, label: str = "") -> list[str]:
        """The lines of a paragraph, hanging under a label."""
        lines = [printable(line) for line in text.split("\n")]
        if self.width is not None:
            room = max(_NARROWEST_COLUMN, self.width - len(label))
            lines = [part for line in lines for part in _wrap(line, room)]
        margins = [label, *[" " * len(label)] * (len(lines) - 1)]
        return [log_line(margin + line) for margin, line in zip(margins, lines, strict=True)]


def render(document: Document, screen: Screen | None = None) -> str:
    screen = screen or Screen()
    label = f"{document.verdict.upper()}: " if document.verdict else ""
    headline = screen.wrapped(printable(document.headline), label)
    parts = [[screen.styled(line, document.verdict or "bold") for line in headline]]
    for block in document.blocks:
        if isinstance(block, Table):
            body = screen.wrapped(block.caption) if block.caption else []
            body += _table(block, screen)
        elif isinstance(block, Facts):
            body = list(_facts(block, screen))
        elif isinstance(block, Paragraph):
            body = screen.wrapped(block.text)
        else:
            continue
        if body:
            title = screen.wrapped(printable(block.title)) if block.title else []
            parts.append([screen.styled(line, "bold") for line in title] + body)
    parts.append(
        [
            screen.styled(line, "dim")
            for note in document.notes
            for line in screen.wrapped(printable(note), "note: ")
        ]
    )
    return "\n\n".join("\n".join(lines) for lines in parts if lines) + "\n"


def _facts(facts: Facts, screen: Screen) -> Iterator[str]:
    labels = [printable(label) for label, _ in facts.items]
    width = max(map(len, labels), default=0)
    for label, (_, value) in zip(labels, facts.items, strict=True):
        yield from screen.wrapped(printable(value), label.ljust(width) + _GAP)


def _table(table: Table, screen: Screen) -> Iterator[str]:
    if not table.rows:
        return
    columns = table.columns
    textual = [index for index, column in enumerate(columns) if column.unit in TEXT_UNITS]
    names = [index for index in textual if columns[index].unit == "name"]
    rows = [Row([column.title for column in columns]), *table.rows]
    ellipsis = "…" if screen.unicode else "..."
    texts = [column_texts(table, rows, index, ellipsis=ellipsis) for index in range(len(columns))]
    tree = table.tree_column
    texts[tree] = [_GAP * row.depth + text for row, text in zip(rows, texts[tree], strict=True)]
    texts[0] = [log_line(text) for text in texts[0]]
    widths = [max(map(_width, column)) for column in texts]
    order = list(range(len(columns)))
    if screen.width is not None:
        _narrow(widths, textual, screen.width)
        for index in names:
            texts[index] = told_apart(texts[index], widths[index], ellipsis)
    elif textual:
        # Nothing is cut in a log, so the longest text goes last, where it pushes nothing aside.
        widest = max(textual, key=widths.__getitem__)
        if widths[widest] > _WIDEST_PADDED_COLUMN:
            order.append(order.pop(widest))
        for index in textual:
            widths[index] = min(widths[index], _WIDEST_PADDED_COLUMN)

    def fitted(text: str, index: int) -> list[str]:
        if screen.width is None or _width(text) <= widths[index]:
            return [text]
        if index not in names:
            return _wrap(text, widths[index])
        # Some characters are two columns wide.
        length = widths[index]
        while _width(cut := abbreviated(text, length, ellipsis)) > widths[index]:
            length -= 1
        return [cut]

    for number, row in enumerate(rows):
        style = "dim" if number == 0 else "bold" if row.total else ""
        cells = [fitted(texts[index][number], index) for index in order]
        for pieces in zip_longest(*cells, fillvalue=""):
            line = []
            for index, piece in zip(order, pieces, strict=True):
                padding = " " * (widths[index] - _width(piece))
                if screen.colour:
                    piece = screen.styled(
                        piece, direction(row.cells[index], columns[index]) or style
                    )
                line.append(piece + padding if index in textual else padding + piece)
            yield log_line(_GAP.join(line).rstrip())
        if number == 0:
            rule = "─" if screen.unicode else "-"
            yield screen.styled(_GAP.join(rule * widths[index] for index in order), "dim")


def _narrow(widths: list[int], flexible: list[int], room: int) -> None:
    """Take from the widest of the flexible columns until the table fits. Figures stay whole."""
    for index in flexible:
        widths[index] = min(widths[index], room)
    while flexible and sum(widths) + len(_GAP) * (len(widths) - 1) > room:
        widest = max(flexible, key=widths.__getitem__)
        if widths[widest] <= _NARROWEST_COLUMN:
            break
        widths[widest] -= 1


def _wrap(text: str, width: int) -> list[str]:
    return textwrap.wrap(text, width, break_on_hyphens=False) or [""]


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    return sum(
        2 if unicodedata.east_asian_width(character) in "WF" else 1
        for character in text
        if not unicodedata.combining(character)
    )
