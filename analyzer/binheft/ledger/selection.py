"""Which views a query means for a ledger, and which rows it keeps."""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from binheft.ledger.demangle import display_name
from binheft.ledger.groupings import STAND_INS, Grouping, Groupings
from binheft.ledger.sums import Sums
from binheft.ledger.tree import Tree
from binheft.model.arrays import Bools, among
from binheft.model.errors import BinheftError, suggestion
from binheft.model.ledger import CLASSES, GLOBAL_DATA, Ledger
from binheft.model.size import VIEWS, Query

_CROWDED = 5000
_GROUPS_SYMBOLS = {"member", "unit", "directory", "namespace", "family", "inlined", "source"}


def checked_query(by: Sequence[str], only: Sequence[str], match: str | None, top: int) -> Query:
    """A query from what a user typed: each item may list several, in any letter case."""
    views = checked_words("view", by, VIEWS)
    classes = checked_words("class", only, (*CLASSES, "global_data"))
    if "global_data" in classes:
        classes = tuple(name for name in CLASSES if name in classes or name in GLOBAL_DATA)
    if top < 0:
        raise BinheftError(f"--top {top}: must be a number of rows, or 0 for all")
    try:
        re.compile(match or "")
    except (re.error, OverflowError, RecursionError) as error:
        raise BinheftError(f"--match '{match}': not a regular expression: {error}") from error
    return Query(views, classes, match, top)


def checked_words(what: str, typed: Sequence[str], valid: Sequence[str]) -> tuple[str, ...]:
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
    is_fat = len(ledger.architectures) > 1
    return replace(query, by=("slice", "section") if is_fat else ("section",))


def explorer_views(query: Query, ledger: Ledger) -> tuple[str, ...]:
    """A report to explore goes down to symbols, whatever the table shows."""
    if "symbol" not in ledger.labels:
        return query.by
    outer = [view for view in query.by if view != "symbol"] or ["section"]
    # Thousands of symbols side by side would be specks.
    crowded = len(ledger.labels["symbol"].names) > _CROWDED and not _GROUPS_SYMBOLS & set(outer)
    return (*outer, *["namespace"] * crowded, "symbol")


def tree_of(groupings: Groupings, query: Query) -> Tree:
    ledgers, views = groupings.ledgers, {view: groupings.of(view) for view in query.by}
    kept = kept_rows(ledgers, views, query)
    inferred = np.concatenate([ledger.inferred for ledger in ledgers])
    return Tree(views, Sums.of(ledgers, kept), inferred if kept is None else inferred & kept)


def stand_in_notes(query: Query, *ledgers: Ledger) -> list[str]:
    return [
        f"The {view} view needs debug information{' of both builds' * (len(ledgers) > 1)}, so "
        f"its rows are those of the {STAND_INS[view]} view."
        for view in query.by
        if view in STAND_INS and any(view not in ledger.labels for ledger in ledgers)
    ]


def kept_rows(ledgers: Sequence[Ledger], views: dict[str, Grouping], query: Query) -> Bools | None:
    """For the rows of each ledger in turn; None for all."""
    if not query.only and not query.match:
        return None
    classes = [CLASSES.index(name) for name in query.only or CLASSES]
    rows = np.concatenate([among(ledger.classes, classes) for ledger in ledgers])
    if query.match:
        pattern = re.compile(query.match)
        matches = [_matching(grouping, pattern) for grouping in views.values()]
        if "symbol" in views:
            matches.append(np.concatenate([_matching_alias(own, pattern) for own in ledgers]))
        rows &= np.any(matches, axis=0)
    return rows


def _matching(grouping: Grouping, pattern: re.Pattern[str]) -> Bools:
    found = np.array([bool(pattern.search(text)) for text in grouping.all_texts()], bool)
    return found[grouping.codes]


def _matching_alias(ledger: Ledger, pattern: re.Pattern[str]) -> Bools:
    aliases = ledger.aliases
    found = [bool(pattern.search(display_name(name))) for name in aliases.names.tolist()]
    return among(ledger.labels["symbol"].codes, aliases.symbol[np.array(found, bool)])
