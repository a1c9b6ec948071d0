"""Choosing the one user that pays for nameless data, where several refer to it."""

import numpy as np

from binheft.ledger.demangle import hash_free_names
from binheft.ledger.layers import Layers
from binheft.model.arrays import (
    NOWHERE,
    Ints,
    ints,
    pick,
    run_starts,
    sorted_with_order,
)
from binheft.model.image import Ranges, References
from binheft.model.names import combined_hashes
from binheft.model.symbols import Symbols


class Referrers:
    """For each position that is referred to and has no owner yet, the first place that does so."""

    def __init__(self, layers: Layers, references: References) -> None:
        targets, rows = sorted_with_order(references.target)
        first = np.flatnonzero(run_starts(targets))
        first = first[layers.canvas.gap_of(targets[first]) >= 0]
        self.targets, self.sources = targets[first], references.source[rows[first]]

    def of(self, position: Ints, size: Ints) -> Ints:
        """A place that refers into each range, or NOWHERE."""
        first = np.searchsorted(self.targets, position)
        found = first < np.searchsorted(self.targets, position + size)
        return pick(self.sources, np.where(found, first, NOWHERE))


def in_order_of_names(references: References, symbols: Symbols) -> References:
    """For Rust, which lays its functions out by hashes, so that the first differs in each build.

    `symbols` are sorted by position. A reference from a nameless table ranks as that table's user.
    """
    last = np.iinfo(np.int64).max
    name = ints(combined_hashes(hash_free_names(symbols.name)[0].hashes(), symbols.size) >> 2)
    holder = Ranges(symbols.position, symbols.size).at(references.source)
    rank = np.append(name, last)[holder]
    targets, order = sorted_with_order(references.target)
    first = np.flatnonzero(run_starts(targets))
    table = np.searchsorted(targets[first], references.source, "right") - 1
    of_table = np.append(np.minimum.reduceat(rank[order], first), last)
    rows = np.lexsort((np.where(holder >= 0, rank, of_table[table]), holder < 0))
    return References.between(references.source[rows], references.target[rows])
