"""Who refers to whom in a build, by name, so that it can be kept without the build's files."""

from __future__ import annotations

import io
import zipfile
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from binheft.causes.change import Change
from binheft.files import write_atomically
from binheft.ledger.analysis import Analysis
from binheft.ledger.groupings import labels_of
from binheft.model.arrays import NOWHERE, Hashes, Ints, among, factorize, filled, ints, pick
from binheft.model.ledger import Labels
from binheft.model.names import Names, combined_hashes

# Up to here, all of the code is searched for references, and not only functions that changed size.
_SEARCHED_WHOLE = 8 << 20


class Uses(NamedTuple):
    """Each column has keys from `keys_of`."""

    referrer: Hashes
    author: Hashes
    """The inlined function that makes the reference within that symbol, if one does."""
    referred: Hashes


class NewUses(NamedTuple):
    """The references to new symbols, by the symbols of a change."""

    referrer: Ints
    author: Ints
    """A code of the later build's label, or NOWHERE."""
    referred: Ints


def keys_of(labels: Labels, codes: Ints) -> Hashes:
    owners = labels.owners(codes)
    scopes = owners.scopes or Names.blank(len(codes))
    return combined_hashes(owners.names.hashes(), scopes.hashes())


def lookup(known: Hashes, keys: Hashes) -> Ints:
    """For each key, where it is among those known, or NOWHERE."""
    if not len(known):
        return filled(len(keys), NOWHERE)
    order = np.argsort(known)
    row = order.take(np.searchsorted(known[order], keys), mode="clip")
    return ints(np.where(known[row] == keys, row, NOWHERE))


def new_uses(
    change: Change, analyses: Callable[[], Iterable[Analysis]], uses: Uses | None
) -> NewUses | None:
    """From `uses`, or else from the files. None where there are neither."""
    after = change.after
    symbols, authors = (labels_of(after.ledger, view) for view in ("symbol", "author"))
    symbol = filled(len(symbols.names), NOWHERE)
    symbol[symbols.codes] = after.symbol
    codes = symbols.used()
    is_large = after.size[change.is_function].sum() > _SEARCHED_WHOLE
    codes = codes[change.resized[symbol[codes]]] if is_large else codes
    keys = keys_of(symbols, codes)
    if (uses := uses or uses_in(analyses(), keys if is_large else None)) is None:
        return None
    found = pick(symbol[codes], lookup(keys, np.append(uses.referrer, uses.referred)))
    referrer, referred = np.split(found, 2)
    real = (referrer != NOWHERE) & (referred != NOWHERE) & ~change.was[referred]
    real &= change.is_symbol[referrer] & ~change.is_stub[referrer]
    codes = authors.used()
    author = pick(codes, lookup(keys_of(authors, codes), uses.author[real]))
    return NewUses(referrer[real], author, referred[real])


def uses_in(analyses: Iterable[Analysis], between: Hashes | None = None) -> Uses | None:
    """None where there are no files. `between` are the keys of the symbols that matter."""
    from binheft.graph.owners import references_between

    parts = []
    for analysis in analyses:
        symbols, authors = (labels_of(analysis.ledger, view) for view in ("symbol", "author"))
        symbol, author = (np.zeros(len(own.names), np.uint64) for own in (symbols, authors))
        for keys, labels in ((symbol, symbols), (author, authors)):
            used = labels.used()
            keys[used] = keys_of(labels, used)
        wanted = None if between is None else among(symbol, between)[symbols.codes]
        referrer, referred = references_between(analysis, wanted)
        if wanted is not None:
            referrer, referred = referrer[wanted[referred]], referred[wanted[referred]]
        columns = np.array(
            [
                symbol[symbols.codes[referrer]],
                author[authors.codes[referrer]],
                symbol[symbols.codes[referred]],
            ]
        )
        parts.append(columns[:, factorize(combined_hashes(*columns))[1]])
    return Uses(*np.concatenate(parts, axis=1)) if parts else None


def keep_uses(analyses: Iterable[Analysis], path: Path) -> None:
    if uses := uses_in(analyses):
        content = io.BytesIO()
        np.savez(content, **uses._asdict())
        write_atomically(path, content.getvalue())


def read_uses(path: Path) -> Uses | None:
    """None if the file is missing or damaged, as one in a cache may be."""
    try:
        with np.load(path) as stored:
            return Uses(*(stored[column] for column in Uses._fields))
    except (OSError, EOFError, KeyError, ValueError, zipfile.BadZipFile):
        return None
