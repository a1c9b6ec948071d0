"""The causes of a change in one metric, for the gate, `compare` and `history` alike."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import cache

from binheft.causes.arrivals import book_arrivals, book_arrivals_without_references
from binheft.causes.books import Books
from binheft.causes.change import Change
from binheft.causes.doubts import doubts
from binheft.causes.files import defining_objects
from binheft.causes.flags import book_settings
from binheft.causes.inlining import Inlining
from binheft.causes.packages import changed_files, lone_binaries
from binheft.causes.rows import HEADERS, UNKNOWN, book_pools, by_source, by_symbol, named_causes
from binheft.causes.uses import Uses, new_uses
from binheft.ledger.analysis import Analysis
from binheft.ledger.metrics import figure, shares, weighed
from binheft.model.arrays import Ints, ints
from binheft.model.causes import Cause, CauseKind, Causes
from binheft.model.ledger import Lack, Ledger
from binheft.model.sections import Class

_LOOKED_UP = 10
_ONE_IS_STRIPPED = "Only one of the builds is stripped, so the causes of the change are unknown."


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
    if before and Lack.SYMBOLS in before.lacks ^ after.lacks and metric != "download":
        # Every symbol would seem to have come or gone.
        return _causes_of(metric, [replace(UNKNOWN, delta=delta)], notes=[_ONE_IS_STRIPPED])
    old, new = before or after.take(ints()), after
    if metric == "download":
        new = weighed(after, metric)
        old = weighed(before, metric) if before else new.take(ints())
        if "binary" in new.labels and not (new.classes != Class.OTHER).any():
            return _causes_of(metric, changed_files(old, new))
    weights = [own.file if metric == "download" else _weights(own, metric) for own in (old, new)]
    files: list[Cause] = []
    if before and "binary" in old.labels and "binary" in new.labels:
        files, kept = lone_binaries(old, new, weights)
        old, new = (own.take(rows) for own, rows in zip((old, new), kept, strict=True))
        weights = [own[rows] for own, rows in zip(weights, kept, strict=True)]
    rest = delta - sum(own.delta for own in files) - int(weights[1].sum() - weights[0].sum())
    if not len(old.file) + len(new.file):
        return _causes_of(metric, files + [replace(HEADERS, delta=rest)] * bool(rest))

    change = Change(old, new, (weights[0], weights[1]))
    books = Books(change)
    opened = cache(lambda: list(analyses()))
    if before:
        _trace(change, books, opened, uses)
    book_pools(change, books, rest)
    causes, smaller = named_causes(change, books, merge=before is not None)
    if Lack.SYMBOLS not in after.lacks and not change.is_upheaval:
        causes = _with_objects(causes, opened)
    notes = [*books.notes, *(doubts(change, causes) if before else ())]
    return _causes_of(metric, [*files, *causes], smaller, notes)


def _weights(ledger: Ledger, metric: str) -> Ints:
    return shares(ledger, metric) if len(ledger.file) else ints()


def _causes_of(
    metric: str, causes: list[Cause], rest: Sequence[Cause] = (), notes: Sequence[str] = ()
) -> Causes:
    rows = by_symbol(causes, rest)
    delta = sum(row.delta for row in rows)
    return Causes(metric, delta, rows, by_source([*causes, *rest]), tuple(notes))


def _trace(
    change: Change, books: Books, analyses: Callable[[], list[Analysis]], uses: Uses | None
) -> None:
    """From each symbol to the edit that moved it, and from there to a flag."""
    has_new = bool((~change.was & change.is_symbol).any()) and not change.is_upheaval
    references = new_uses(change, analyses, uses) if has_new else None
    inlining = None
    if change.before.knows_inlining and change.after.knows_inlining:
        inlining = Inlining(change)
        inlining.book(books, references)
    if references:
        referrers = inlining.referrers(references) if inlining else references.referrer
        book_arrivals(change, books, referrers, references.referred)
    elif has_new:
        book_arrivals_without_references(change, books)
    book_settings(change, books, inlining.hosts() if inlining else (ints(), ints()))


def _with_objects(causes: list[Cause], analyses: Callable[[], list[Analysis]]) -> list[Cause]:
    """Without debug information, the objects beside a binary may say where a symbol is from."""
    symbols = [own for own in causes[:_LOOKED_UP] if own.kind is CauseKind.SYMBOL]
    names = {own.name for own in symbols if not own.source}
    if not names or len(paths := {own.path for own in analyses()}) != 1:
        return causes
    objects = defining_objects(paths.pop(), names)
    return [replace(own, source=own.source or objects.get(own.name, "")) for own in causes]
