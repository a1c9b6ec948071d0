"""Whole files of a package as causes."""

from collections.abc import Sequence

import numpy as np

from binheft.ledger.comparison import joined_view
from binheft.model.arrays import Bools, Ints, sum_by
from binheft.model.causes import Cause, CauseKind
from binheft.model.ledger import Ledger


def changed_files(before: Ledger, after: Ledger) -> list[Cause]:
    """Of two listings of a package's files."""
    files, earlier, later = joined_view(before, after, "section")
    deltas = sum_by(later, after.file, len(files)) - sum_by(earlier, before.file, len(files))
    rows = zip(files.all_texts(), files.named.tolist(), deltas.tolist(), strict=True)
    return [
        Cause(CauseKind.FILE if named else CauseKind.OVERHEAD, name, delta)
        for name, named, delta in rows
        if delta
    ]


def lone_binaries(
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
