"""Searching a unit's bytes in bulk, where decoding its entries would take minutes."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from binheft.model.arrays import Bools, Bytes, gather, ints

CHUNK = 1 << 17
"""Small enough that the temporaries of a comparison stay in the processor's cache."""
RELEASE_EVERY = 1 << 24


def words_in(content: Bytes, low: int, count: int, order: str) -> Bools:
    """For each of `count` numbers from `low`, whether any four bytes in a row hold it."""
    seen = np.zeros(count, bool)
    high = min(low + count, 1 << 32) - 1
    top_at, next_at = (3, 2) if order == "<" else (0, 1)
    for at in range(0, len(content) - 3, CHUNK):
        chunk = content[at : at + CHUNK + 3]
        places = len(chunk) - 3
        # The two upper bytes rule out nearly every place, and bytes compare fastest.
        for top in range(low >> 24, (high >> 24) + 1):
            first, last = (
                max(low, top << 24) >> 16 & 0xFF,
                min(high, top << 24 | 0xFFFFFF) >> 16 & 0xFF,
            )
            near = chunk[next_at : next_at + places] - np.uint8(first) <= last - first
            near &= chunk[top_at : top_at + places] == top
            above = ints(gather(chunk, np.flatnonzero(near), f"{order}u4")) - low
            seen[above[(above >= 0) & (above < count)]] = True
    return seen


def up_to_next(section: Bytes, starts: Sequence[int | None]) -> list[slice]:
    """Each unit's part of a section that has no lengths in it: from its start to another's."""
    edges = sorted({start for start in starts if start is not None and start < len(section)})
    parts = {start: slice(start, end) for start, end in pairwise([*edges, len(section)])}
    return [slice(0, 0) if start is None else parts.get(start, slice(0, 0)) for start in starts]
