"""The books as named causes, by symbol and by source file."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from binheft.causes.books import Books
from binheft.causes.change import Change
from binheft.ledger.qualified import family_of
from binheft.model.arrays import Ints, among, ints, sum_by
from binheft.model.causes import Cause, CauseKind, Part, others
from binheft.model.image import Kind
from binheft.model.owners import Role
from binheft.model.sections import Class

MOST_NAMED = 500
"""Demangling takes time, and no one reads further."""
_MOST_PARTS = 5
HEADERS = Cause(CauseKind.OVERHEAD, "[headers and padding]", 0)
UNKNOWN = Cause(CauseKind.UNKNOWN, "[bytes with no known owner]", 0)
_OVERHEADS = {
    Class.DEBUG: "[debug information and symbol tables]",
    Class.LINKING: "[linking tables]",
    Class.UNWIND: "[unwind tables]",
    Class.OTHER: HEADERS.name,
}
_IN_A_FILE = (CauseKind.SYMBOL, CauseKind.INLINED, CauseKind.RENAMED, CauseKind.INSTANCES)


def book_pools(change: Change, books: Books, rest: int) -> None:
    """Bytes with no symbol are the format's own, as `rest` is, or else of unknown origin."""
    is_pool = change.symbols.labels.having(Role.POOL) | (change.kinds == Kind.FUNCTION)
    is_pool |= change.is_stub & np.equal(books.causes()[: len(change)], np.arange(len(change)))
    classes = np.where(change.kinds == Kind.PADDING, Class.OTHER, change.classes)
    classes[change.is_stub] = Class.LINKING
    for kind, name in _OVERHEADS.items():
        entry = books.add([Cause(CauseKind.OVERHEAD, name, 0)])[0]
        books.charge(np.flatnonzero(is_pool & (classes == kind)), entry)
        books.delta[entry] += rest * (kind == Class.OTHER)
    entry = books.add([UNKNOWN])[0]
    books.charge(np.flatnonzero(is_pool & ~among(classes, list(_OVERHEADS))), entry)


def named_causes(change: Change, books: Books, merge: bool) -> tuple[list[Cause], list[Cause]]:
    """The largest, and the rest summed by their file. `merge` joins a template's instances."""
    totals, cause_of = books.totals(), books.causes()
    renamed, listed = change.renamed, totals != 0
    # A rename that changed no size still answers where a symbol went.
    moved = ints(list(renamed))
    listed[moved] |= (cause_of[moved] == moved) & change.is_counted[moved]
    entries = np.flatnonzero(listed)
    entries = entries[np.argsort(-np.abs(totals[entries]), kind="stable")]
    placeless = [
        len(change) + i for i, own in enumerate(books.further) if own.kind not in _IN_A_FILE
    ]
    kept = (np.arange(len(entries)) < MOST_NAMED) | among(entries, placeless)
    rest, entries = entries[~kept], entries[kept]

    symbols = entries[entries < len(change)]
    names = dict(zip(symbols.tolist(), change.symbols.owners(symbols), strict=True))
    texts = dict(zip(symbols.tolist(), change.symbols.texts(symbols), strict=True))
    parts, part_counts = _parts(change, books, cause_of, entries)
    causes = []
    for entry in entries.tolist():
        if entry < len(change):
            source = change.sources.files[change.sources.code[entry]]
            kind = CauseKind.RENAMED if entry in renamed else CauseKind.SYMBOL
            name = names[entry].name if source else texts[entry]
            qualifier, was = texts[entry].removeprefix(name), renamed.get(entry, "")
            cause = Cause(kind, name, 0, source, qualifier=qualifier, renamed_from=was)
        else:
            cause = books.further[entry - len(change)]
        causes.append(
            replace(
                cause,
                delta=int(totals[entry]),
                callers=books.callers[entry] * (cause.kind in _IN_A_FILE),
                count=cause.count or books.callers[entry],
                dependency=books.dependencies.get(entry, "") * (cause.kind in _IN_A_FILE),
                parts=tuple(parts.get(entry, ())),
                part_count=int(part_counts[entry]),
            )
        )
    return _merged(causes) if merge else causes, _by_file(change, books, rest, totals[rest])


def _parts(
    change: Change, books: Books, cause_of: Ints, entries: Ints
) -> tuple[dict[int, list[Part]], Ints]:
    symbols = np.flatnonzero(books.is_part & (change.delta != 0))
    symbols = symbols[among(cause_of[symbols], entries)]
    counts = np.bincount(cause_of[symbols], minlength=len(books))
    symbols = symbols[np.lexsort((-np.abs(change.delta[symbols]), cause_of[symbols]))]
    cause = cause_of[symbols]
    symbols = symbols[np.arange(len(symbols)) - np.searchsorted(cause, cause) < _MOST_PARTS]
    parts: dict[int, list[Part]] = {}
    for symbol, owner in zip(symbols.tolist(), change.symbols.owners(symbols), strict=True):
        part = Part(owner.name, int(change.delta[symbol]))
        parts.setdefault(int(cause_of[symbol]), []).append(part)
    return parts, counts


def _by_file(change: Change, books: Books, entries: Ints, totals: Ints) -> list[Cause]:
    is_symbol = entries < len(change)
    files = change.sources.code[entries[is_symbol]]
    sums = sum_by(files, totals[is_symbol], len(change.sources.files)).tolist()
    counts = np.bincount(files, minlength=len(change.sources.files)).tolist()
    further = (books.further[entry - len(change)].source for entry in entries[~is_symbol].tolist())
    rows = [
        *zip(change.sources.files, sums, counts, strict=True),
        *(
            (file, delta, 1)
            for file, delta in zip(further, totals[~is_symbol].tolist(), strict=True)
        ),
    ]
    return [Cause(CauseKind.OTHERS, "", delta, file, count) for file, delta, count in rows if count]


def _merged(causes: list[Cause]) -> list[Cause]:
    """One row for a template's instances, and for each unit's copy of a header's static."""
    alike: dict[object, list[Cause]] = {}
    for index, cause in enumerate(causes):
        family = (
            family_of(cause.name) if cause.kind in (CauseKind.SYMBOL, CauseKind.INLINED) else ""
        )
        is_one_text = family and (cause.source or family != cause.name)
        alike.setdefault((family, cause.source) if is_one_text else index, []).append(cause)
    rows = (own[0] if len(own) == 1 else _sum_of(own) for own in alike.values())
    return [row for row in rows if row.delta or row.renamed_from]


def _sum_of(causes: list[Cause]) -> Cause:
    parts = sorted(
        (part for own in causes for part in own.parts), key=lambda part: -abs(part.delta)
    )
    inlined = any(own.kind is CauseKind.INLINED for own in causes)
    same = len({own.name for own in causes}) == 1
    return Cause(
        CauseKind.INLINED if inlined else CauseKind.SYMBOL,
        causes[0].name if same else family_of(causes[0].name),
        sum(own.delta for own in causes),
        causes[0].source,
        sum(own.count for own in causes),
        callers=sum(own.callers for own in causes),
        dependency=next((own.dependency for own in causes if own.dependency), ""),
        parts=tuple(parts[:_MOST_PARTS]),
        part_count=sum(own.part_count for own in causes),
    )


def by_symbol(causes: Sequence[Cause], rest: Sequence[Cause]) -> tuple[Cause, ...]:
    folded = (
        [others(sum(own.count for own in rest), sum(own.delta for own in rest))] if rest else []
    )
    return _ordered([*causes, *folded])


def by_source(causes: Iterable[Cause]) -> tuple[Cause, ...]:
    """A cause that is in no file, such as a flag, keeps its own row."""
    sums, rows = Counter[str](), []
    for cause in causes:
        if cause.kind in (*_IN_A_FILE, CauseKind.OTHERS, CauseKind.UNKNOWN):
            sums[cause.source] += cause.delta
        else:
            rows.append(replace(cause, parts=(), part_count=0))
    unknown = Cause(CauseKind.UNKNOWN, "[unknown source]", sums.pop("", 0))
    rows += [Cause(CauseKind.FILE, file, delta) for file, delta in sums.items()]
    return _ordered([row for row in (*rows, unknown) if row.delta])


def _ordered(causes: list[Cause]) -> tuple[Cause, ...]:
    sign = -1 if sum(cause.delta for cause in causes) < 0 else 1

    def rank(cause: Cause) -> tuple[bool, bool, bool, int, str]:
        is_last = cause.kind is CauseKind.UNKNOWN, cause.kind is CauseKind.OTHERS
        return *is_last, cause.delta * sign <= 0, -abs(cause.delta), cause.name

    return tuple(sorted(causes, key=rank))
