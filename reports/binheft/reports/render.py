"""The output formats. A new one is a module with `render(document) -> str` and a line here."""

import importlib
from typing import NamedTuple

from binheft.reports.document import Document


class Format(NamedTuple):
    module: str
    suffixes: tuple[str, ...]


FORMATS = {
    "table": Format("terminal", (".txt", ".log")),
    "json": Format("json", (".json",)),
    "csv": Format("csv", (".csv",)),
    "markdown": Format("markdown", (".md", ".markdown")),
    "html": Format("html", (".html", ".htm")),
}


def render(document: Document, format: str) -> str:
    """The document as it is written to a file or a pipe."""
    renderer = importlib.import_module(f"binheft.reports.{FORMATS[format].module}")
    text: str = renderer.render(document)
    return text
