"""JSON, for scripts. schema.json describes it."""

import json
from functools import partial

from binheft.reports.document import Document
from binheft.reports.text import without_log_commands

SCHEMA_VERSION = 1
# Indenting turns off json's C encoder, and nobody reads a longer document by eye.
_LONGEST_INDENTED = 1 << 18


def render(document: Document) -> str:
    content = {"schema": SCHEMA_VERSION, **document.data, "notes": list(document.notes)}
    encode = partial(json.dumps, content, allow_nan=False, check_circular=False)
    text = encode(separators=(",", ":"))
    if len(text) <= _LONGEST_INDENTED:
        text = encode(indent=2)
    return without_log_commands(text, r"\\u0023") + "\n"
