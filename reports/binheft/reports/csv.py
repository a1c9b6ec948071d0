"""CSV, for spreadsheets and data frames: one line a record, sizes in bytes."""

import csv
import io
from itertools import chain

from binheft.reports.document import Cell, Document
from binheft.reports.text import printable

# A spreadsheet runs a cell that starts with one of these; a CI runner, a line with the last.
_ACTIVE_STARTS = ("=", "+", "-", "@", "::")


def render(document: Document) -> str:
    fields = list(dict.fromkeys(chain(document.fields, chain.from_iterable(document.records))))
    output = io.StringIO()
    writer = csv.writer(output, lineterminator="\n")
    writer.writerow(map(_inert, fields))
    writer.writerows(map(_inert, map(record.get, fields)) for record in document.records)
    return output.getvalue()


def _inert(cell: Cell) -> Cell:
    if isinstance(cell, bool):
        return str(cell).lower()
    if not isinstance(cell, str):
        return cell
    text = printable(cell)
    return f"'{text}" if text.lstrip().startswith(_ACTIVE_STARTS) else text
