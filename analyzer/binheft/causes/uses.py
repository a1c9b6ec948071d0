"""Who refers to whom in a build, by name, so that it can be kept without the build's files."""

from __future__ import annotations

import io
import zipfile
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from binheft.files import write_atomically
from binheft.ledger.analysis import Analysis
from binheft.ledger.groupings import labels_of
from binheft.model.arrays import NOWHERE, Hashes, Ints, among, factorize, filled, ints
from binheft.model.ledger import Labels
from binheft.model.names import Names, combined_hashes


class Uses(NamedTuple):
    """Each column has keys from `keys_of`."""

    referrer: Hashes
    author: Hashes
    """The inlined function that makes the reference within that symbol, if one does."""
    referred: Hashes


def keys_of(labels: Labels, codes: Ints) -> Hashes:
    owners = labels.owners(codes)
    scopes = owners.scopes or Names.blank(len(codes))
    return combined_hashes(owners.names.hashes(), scopes.hashes())


def codes_of(labels: Labels, codes: Ints, keys: Hashes) -> Ints:
    """For each key, the one of these codes that has it, or NOWHERE."""
    if not len(codes):
        return filled(len(keys), NOWHERE)
    own = keys_of(labels, codes)
    order = np.argsort(own)
    row = order.take(np.searchsorted(own[order], keys), mode="clip")
    return ints(np.where(own[row] == keys, codes[row], NOWHERE))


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
