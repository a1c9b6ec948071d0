"""Which views a query means for a ledger, and which rows it keeps."""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from binheft.ledger.demangle import display_name
from binheft.ledger.groupings import Grouping, grouping_of
from binheft.model.arrays import Bools, among
from binheft.model.errors import BinheftError, suggestion
from binheft.model.ledger import CLASSES, GLOBAL_DATA, Ledger
from binheft.model.size import VIEWS, Query

_CROWDED = 5000
_GROUPS_SYMBOLS = {"member", "unit", "directory", "namespace", "family"}


def checked_query(by: Sequence[str], only: Sequence[str], match: str | None, top: int) -> Query:
    """A query from what a user typed: each item may list several, in any letter case."""
    views = _words("view", by, (*VIEWS, "binary"))
    classes = _words("class", only, (*CLASSES, "global_data"))
    if "global_data" in classes:
        classes = tuple(name for name in CLASSES if name in classes or name in GLOBAL_DATA)
    if top < 0:
        raise BinheftError(f"--top {top}: must be a number of rows, or 0 for all")
    try:
        re.compile(match or "")
    except (re.error, OverflowError, RecursionError) as error:
        raise BinheftError(f"--match '{match}': not a regular expression: {error}") from error
    return Query(views, classes, match, top)


def _words(what: str, typed: Sequence[str], valid: Sequence[str]) -> tuple[str, ...]:
    words = ",".join(typed).lower().replace("-", "_").replace(",", " ").split()
    for word in words:
        if word not in valid:
            raise BinheftError(f"unknown {what} '{word}'; {suggestion(word, valid)}")
    return tuple(dict.fromkeys(words))


def with_default_views(query: Query, ledger: Ledger) -> Query:
    if query.by:
        return query
    if "binary" in ledger.labels:
        return replace(query, by=("binary",))
    return replace(query, by=("slice", "section") if "," in ledger.architecture else ("section",))


def explorer_views(query: Query, ledger: Ledger) -> tuple[str, ...]:
    """A report to explore goes down to symbols, whatever the table shows."""
    if "symbol" not in ledger.labels:
        return query.by
    outer = [view for view in query.by if view != "symbol"] or ["section"]
    # Thousands of symbols side by side would be specks.
    crowded = len(ledger.labels["symbol"].names) > _CROWDED and not _GROUPS_SYMBOLS & set(outer)
    return (*outer, *["namespace"] * crowded, "symbol")


def select(
    ledger: Ledger, query: Query, before_rows: int | None = None
) -> tuple[list[Grouping], Bools | slice]:
    """The grouping of each view, and the rows to keep."""
    groupings = [grouping_of(ledger, view, before_rows) for view in query.by]
    if not query.only and not query.match:
        return groupings, slice(None)
    rows = among(ledger.classes, [CLASSES.index(name) for name in query.only or CLASSES])
    if query.match:
        pattern = re.compile(query.match)
        matches = [_matching(grouping, pattern) for grouping in groupings]
        if "symbol" in query.by:
            matches.append(_matching_alias(ledger, pattern))
        rows &= np.any(matches, axis=0)
    return groupings, rows


def _matching(grouping: Grouping, pattern: re.Pattern[str]) -> Bools:
    found = np.array([bool(pattern.search(text)) for text in grouping.all_texts()], bool)
    return found[grouping.codes]


def _matching_alias(ledger: Ledger, pattern: re.Pattern[str]) -> Bools:
    aliases = ledger.aliases
    found = [bool(pattern.search(display_name(name))) for name in aliases.names.tolist()]
    return among(ledger.labels["symbol"].codes, aliases.symbol[np.array(found, bool)])
