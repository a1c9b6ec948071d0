"""Markdown for a pull request: the verdict first, details folded, within the comment limit."""

import html
import re
from functools import lru_cache

from binheft.reports.document import Document, Facts, Paragraph, Row, Table
from binheft.reports.text import TEXT_UNITS, column_texts, printable, shortened

# GitHub refuses a comment of over 65,536 characters. The rest is left for a workflow's own text.
COMMENT_LIMIT = 60_000
_LONGEST_CELL = 300
_LONGEST_NAME = 140
_LONGEST_SENTENCE = 2_000
_MOST_ROWS = 2_000
_VERDICTS = {"pass": "✅ Pass", "warn": "⚠️ Warning", "fail": "❌ Fail", "unknown": "❓ Unknown"}

_MARKUP = re.compile(r"[\\`*\[\]<>&|~#]|(?<![^\W_])_|_(?![^\W_])")
_BLOCK_START = re.compile(r"^(?:\d+(?=[.)])|(?=[-+=:/]))")
# GitHub makes these into mentions, references, emoji, formulas and links even when escaped.
_ACTIVE_WORD = re.compile(r"[@$]|[#!]\d|:[\w+-]+:|://|www\.")


def render(document: Document) -> str:
    rows = _MOST_ROWS
    while len((text := _page(document, rows)).encode()) > COMMENT_LIMIT and rows > 1:
        rows = rows * 2 // 3
    blocks = len(document.blocks)
    while len(text.encode()) > COMMENT_LIMIT and blocks:
        blocks = blocks * 2 // 3
        text = _page(document, rows, blocks)
    return text


def _page(document: Document, rows: int, blocks: int | None = None) -> str:
    """The document with at most `rows` items in any list, and only its first `blocks`."""
    headline = _prose(document.headline)
    verdict = f"{_VERDICTS[document.verdict]}: " if document.verdict else ""
    parts = [f"### {verdict}{headline}"]
    for block in document.blocks[:blocks]:
        if isinstance(block, Table) and block.caption:
            parts.append(_section(block.title, _lines(block.caption, rows), folded=False))
            parts += [_section("", _table(block, rows), block.detail)] if block.rows else []
        elif isinstance(block, Table) and block.rows:
            parts.append(_section(block.title, _table(block, rows), block.detail))
        elif isinstance(block, Facts) and block.items:
            items = [f"{_prose(label)}: {_prose(value)}" for label, value in block.items]
            parts.append(_section(block.title, _list(items, rows), block.detail))
        elif isinstance(block, Paragraph):
            parts.append(_section(block.title, _lines(block.text, rows), folded=False))
    if blocks is not None:
        parts.append(_left_out(len(document.blocks) - blocks, "sections").lstrip())
    if document.notes:
        notes = _list([_prose(note) for note in document.notes], rows)
        parts.append(_section("Notes", notes, folded=False))
    parts.append(f"<sub>binheft · {_prose(document.title)}</sub>")
    return "\n\n".join(parts) + "\n"


def _section(title: str, body: str, folded: bool) -> str:
    if not folded:
        return f"#### {_prose(title)}\n\n{body}" if title else body
    # Markdown is not read inside <summary>.
    words = [
        f"<code>{html.escape(word)}</code>" if _ACTIVE_WORD.search(word) else html.escape(word)
        for word in shortened(printable(title or "Details"), _LONGEST_CELL).split()
    ]
    return f"<details><summary>{' '.join(words)}</summary>\n\n{body}\n\n</details>"


def _lines(text: str, limit: int) -> str:
    lines = [_prose(line) for line in text.split("\n")]
    return "  \n".join(lines[:limit]) + _left_out(len(lines) - limit, "lines")


def _list(items: list[str], limit: int) -> str:
    return "\n".join(f"- {item}" for item in items[:limit]) + _left_out(len(items) - limit, "items")


def _table(table: Table, limit: int) -> str:
    kept = [*table.rows[:limit], *(row for row in table.rows[limit:][-1:] if row.total)]
    texts = [
        column_texts(table, kept, index, _LONGEST_NAME if column.unit == "name" else None)
        for index, column in enumerate(table.columns)
    ]
    lines = [
        [_prose(column.title, in_table=True) for column in table.columns],
        [":--" if column.unit in TEXT_UNITS else "--:" for column in table.columns],
        *(_cells(table, row, own) for row, *own in zip(kept, *texts, strict=True)),
    ]
    body = "\n".join(f"| {' | '.join(cells)} |" for cells in lines)
    return body + _left_out(len(table.rows) - len(kept), "rows")


def _cells(table: Table, row: Row, texts: list[str]) -> list[str]:
    cells = []
    for index, (cell, column) in enumerate(zip(row.cells, table.columns, strict=True)):
        text = texts[index]
        if column.unit == "name" and not row.total:
            text = _code(text, in_table=True)
        elif isinstance(cell, str):
            text = _prose(shortened(text, _LONGEST_CELL), in_table=True)
        else:
            text = _MARKUP.sub(r"\\\g<0>", text).replace(" ", "\N{NO-BREAK SPACE}")
        if text and row.total:
            text = f"**{text}**"
        cells.append("&emsp;" * row.depth + text if index == table.tree_column else text)
    return cells


def _left_out(count: int, what: str) -> str:
    if count <= 0:
        return ""
    return f"\n\n_{count:,} more {what} do not fit in a comment; the other formats have them all._"


# Cutting a page to the limit writes it several times.
@lru_cache(maxsize=8192)
def _prose(text: str, in_table: bool = False) -> str:
    words = [
        _code(word, in_table) if _ACTIVE_WORD.search(word) else _MARKUP.sub(r"\\\g<0>", word)
        for word in shortened(printable(text), _LONGEST_SENTENCE).split()
    ]
    return _BLOCK_START.sub(r"\g<0>\\", " ".join(words))


def _code(text: str, in_table: bool) -> str:
    if not text.strip():
        return ""
    if in_table and "\\|" in text:
        # Parsers disagree on whether `\\|` ends a cell, so no pipe may follow a backslash.
        return "<code>" + re.sub(r"[^\w ]|_", lambda match: f"&#{ord(match[0])};", text) + "</code>"
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    padding = " " if len(fence) > 1 or text != text.strip() else ""
    content = text.replace("|", "\\|") if in_table else text
    return f"{fence}{padding}{content}{padding}{fence}"
