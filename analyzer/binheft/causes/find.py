"""The causes of a change in one metric, for the gate, `compare` and `history` alike."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import cache

import numpy as np

from binheft.causes.arrivals import book_arrivals, book_arrivals_without_references
from binheft.causes.books import Books
from binheft.causes.change import Change
from binheft.causes.files import defining_objects
from binheft.causes.flags import book_settings
from binheft.causes.inlining import Inlining
from binheft.causes.rows import book_pools, by_source, by_symbol, named_causes
from binheft.causes.uses import Uses, new_uses
from binheft.ledger.analysis import Analysis
from binheft.ledger.comparison import joined_view
from binheft.ledger.groupings import labels_of
from binheft.ledger.metrics import figure, shares, weighed
from binheft.model.arrays import Bools, Ints, ints, sum_by
from binheft.model.causes import Cause, CauseKind, Causes
from binheft.model.ledger import ACCOUNT, Lack, Ledger
from binheft.model.sections import Class
from binheft.model.units import format_size

_LOOKED_UP = 10
_CHURN = 3


def find_causes(
    before: Ledger | None,
    after: Ledger,
    metric: str,
    analyses: Callable[[], Iterable[Analysis]] = tuple,
    uses: Uses | None = None,
) -> Causes:
    """Without `before`, what is largest.

    References are those of `uses`, or else are read from `analyses`: those of `after`'s files.
    """
    delta = figure(after, metric) - (figure(before, metric) if before else 0)
    old, new = before or after.take(ints()), after
    if metric == "download":
        old, new = weighed(before, metric) if before else old, weighed(after, metric)
        if "binary" in new.labels and not (new.classes != Class.OTHER).any():
            return _causes_of(metric, _files(old if before else new.take(ints()), new))
    weights = [own.file if metric == "download" else _weights(own, metric) for own in (old, new)]
    files: list[Cause] = []
    if before and "binary" in old.labels and "binary" in new.labels:
        files, kept = _whole_binaries(old, new, weights)
        old, new = (own.take(rows) for own, rows in zip((old, new), kept, strict=True))
        weights = [own[rows] for own, rows in zip(weights, kept, strict=True)]
    if not len(old.file) + len(new.file):
        return _causes_of(metric, files)

    change = Change(old, new, (weights[0], weights[1]))
    books = Books(change)
    opened = cache(lambda: list(analyses()))
    if before:
        _trace(change, books, opened, uses)
    book_pools(change, books, delta - int(change.delta.sum()) - sum(own.delta for own in files))
    causes, rest = named_causes(change, books, merge=before is not None)
    causes = [*files, *_with_objects(causes, opened)]
    return _causes_of(metric, causes, rest, [*books.notes, *_doubts(change, causes, before)])


def _weights(ledger: Ledger, metric: str) -> Ints:
    return shares(ledger, metric) if len(ledger.file) else ints()


def _causes_of(
    metric: str, causes: list[Cause], rest: Sequence[Cause] = (), notes: Sequence[str] = ()
) -> Causes:
    rows = by_symbol(causes, rest)
    delta = sum(row.delta for row in rows)
    return Causes(metric, delta, rows, by_source([*causes, *rest]), tuple(notes))


def _files(before: Ledger, after: Ledger) -> list[Cause]:
    """Of two listings of a package's files."""
    files, earlier, later = joined_view(before, after, "symbol")
    deltas = sum_by(later, after.file, len(files)) - sum_by(earlier, before.file, len(files))
    rows = zip(files.all_texts(), files.named.tolist(), deltas.tolist(), strict=True)
    return [
        Cause(CauseKind.FILE if named else CauseKind.OVERHEAD, name, delta)
        for name, named, delta in rows
        if delta
    ]


def _whole_binaries(
    before: Ledger, after: Ledger, weights: Sequence[Ints]
) -> tuple[list[Cause], list[Bools]]:
    """A cause for each binary that only one of two packages has, and the rows of the others."""
    binaries, earlier, later = joined_view(before, after, "binary")
    was, remains = (np.bincount(own, minlength=len(binaries)) > 0 for own in (earlier, later))
    deltas = sum_by(later, weights[1], len(binaries)) - sum_by(earlier, weights[0], len(binaries))
    lone = np.flatnonzero((was != remains) & (deltas != 0))
    rows = zip(binaries.texts(lone), deltas[lone].tolist(), strict=True)
    causes = [Cause(CauseKind.FILE, name, delta) for name, delta in rows]
    return causes, [remains[earlier], was[later]]


def _trace(
    change: Change, books: Books, analyses: Callable[[], list[Analysis]], uses: Uses | None
) -> None:
    """From each symbol to the edit that moved it, and from there to a flag."""
    has_new = bool((~change.was & change.is_symbol).any()) and not change.is_upheaval
    references = new_uses(change, analyses, uses) if has_new else None
    referrers, hosts = references.referrer if references else ints(), (ints(), ints())
    if change.before.knows_inlining and change.after.knows_inlining:
        inlining = Inlining(change)
        inlining.book(books, references)
        referrers, hosts = (
            inlining.referrers(references) if references else ints(),
            inlining.hosts(),
        )
    if references:
        book_arrivals(change, books, referrers, references.referred)
    elif has_new:
        book_arrivals_without_references(change, books)
    book_settings(change, books, hosts)


def _with_objects(causes: list[Cause], analyses: Callable[[], list[Analysis]]) -> list[Cause]:
    """Without debug information, the objects beside a binary may say where a symbol is from."""
    symbols = [own for own in causes[:_LOOKED_UP] if own.kind is CauseKind.SYMBOL]
    names = {own.name for own in symbols if not own.source}
    if not names or len(paths := {own.path for own in analyses()}) != 1:
        return causes
    objects = defining_objects(paths.pop(), names)
    return [replace(own, source=own.source or objects.get(own.name, "")) for own in causes]


def _doubts(change: Change, causes: Sequence[Cause], before: Ledger | None) -> list[str]:
    """What a reader would otherwise take for the whole story."""
    notes = []
    unloaded, loaded = change.loaded_libraries() if before else ([], [])
    notes += [f"It now loads {', '.join(loaded)}, whose bytes are not counted."] * bool(loaded)
    notes += [f"It no longer loads {', '.join(unloaded)}."] * bool(unloaded)
    grown, shrunk = (int(change.delta[change.delta * sign > 0].sum()) for sign in (1, -1))
    largest = max((abs(own.delta) for own in causes if own.is_culprit), default=0)
    is_churn = largest > _CHURN * abs(grown + shrunk) > 0 and len(causes) > _LOOKED_UP
    if before and (is_churn or change.is_upheaval):
        notes.append(
            f"Much came and went: symbols gained {format_size(grown)} and lost "
            f"{format_size(-shrunk)}, so no one cause accounts for the difference."
            + " New symbols are not traced to their users."
            * change.is_upheaval
        )
    if Lack.SYMBOLS in change.after.ledger.lacks:
        if any(own.kind is CauseKind.UNKNOWN for own in causes):
            notes.append(
                "Most causes of a stripped file are unknown. Measure it before stripping, or give "
                "its debug file."
            )
        return notes
    edited = int((change.is_function & change.was & (change.delta != 0)).sum())
    if not before or edited < 3:
        return notes
    if not change.after.knows_inlining:
        # Where there is some that could not be read, the ledger's own note says why.
        if labels_of(change.after.ledger, "producer").named.any():
            return notes
        notes.append(
            "Without debug information, a function that grew where it is inlined shows as each of "
            "its callers. Build with -g or /Z7, which changes no code."
        )
    elif not change.before.knows_inlining:
        why = (
            "is from an earlier binheft" if before.account < ACCOUNT else "has no debug information"
        )
        notes.append(
            f"The earlier build {why}, so a function that grew where it is inlined shows as each "
            "of its callers."
        )
    return notes
