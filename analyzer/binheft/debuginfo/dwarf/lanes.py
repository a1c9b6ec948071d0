"""Splitting streams into records of varying length, thousands of records a step.

Only the end of one record says where the next starts, which would mean a Python loop. But a reader
that starts at any byte soon falls into step. So each stream is cut into lanes that are all read at
once. From where each lane ends, a bridge is read on until it meets a record of a later lane. The
records that count are those that lanes and bridges lead to from the stream's start.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from binheft.model.arrays import Bools, Bytes, Ints, batches, filled, ints, joined, spread
from binheft.model.errors import MalformedError

Step = Callable[[Ints, Ints], tuple[Ints, Bytes]]
"""From where records start, and their streams: where each ends, and its mark, which is not 0.

It is also given places where no record starts. The sooner it finds one DAMAGED, the faster.
"""

PLAIN = 1
"""The mark of a record that is not wanted."""
DAMAGED = 127
"""The highest mark: that of what cannot be a record."""
_BRIDGED = 128

# A lane's length is an odd multiple of the unit, or all would compete for a few lines of the cache.
# Short lanes end in fewer steps, and long ones need fewer bridges.
_UNIT, _SHORTEST, _LONGEST = 16, 9, 37
_ENOUGH_LANES = 1 << 14
_BATCH = 24 << 20
_SLOWEST, _FEW, _AT_ONCE = 8, 128, 1 << 13


class Marked(NamedTuple):
    """Records, in order."""

    at: Ints
    mark: Bytes


def marked_batches(
    starts: Ints, ends: Ints, step: Step, what: str, batch: int = _BATCH
) -> Iterator[Marked]:
    """Of a few whole streams at a time. The streams are sorted, and do not overlap."""
    for streams in batches(np.diff(ends, prepend=starts[:1]), batch):
        sizes = (ends[streams] - starts[streams]).clip(0)
        units = int(sizes.sum()) // (_UNIT * _ENOUGH_LANES)
        length = _UNIT * (min(max(units, _SHORTEST), _LONGEST) | 1)
        counts = -(-sizes // length)
        stream = np.repeat(np.arange(streams.start, streams.stop), counts)
        if len(stream):
            low, end = spread(starts[streams], counts, length), ends[stream]
            found = _Batch(low, end, stream, step).read(np.minimum(low + length, end))
            if (found.mark == DAMAGED).any():
                raise MalformedError(f"damaged: .debug_{what} has an entry that cannot be read")
            yield found


def marked_records(starts: Ints, ends: Ints, step: Step, what: str) -> Marked:
    parts = [Marked(ints(), np.zeros(0, np.uint8)), *marked_batches(starts, ends, step, what)]
    return Marked(*map(np.concatenate, zip(*parts, strict=True)))


def windows(at: Ints) -> tuple[Ints, int]:
    """Where few readers are left, it is faster to read a record at each of their next bytes."""
    size = _AT_ONCE // len(at) if len(at) <= _FEW else 1
    return spread(at, filled(len(at), size)) if size > 1 else at, size


def chains(lengths: Ints, is_last: Bools, size: int) -> tuple[Ints | slice, Ints | slice]:
    """The rows of `windows` that follow one another from each one's start, and the last of each."""
    if size == 1:
        return slice(None), slice(None)
    following = np.where(is_last, len(lengths), np.arange(len(lengths)) + lengths).data
    taken, last = [], []
    for row in range(0, len(lengths), size):
        stop = row + size
        while row < stop:
            taken.append(row)
            row = following[row]
        last.append(taken[-1])
    return ints(taken), ints(last)


class _Batch:
    def __init__(self, low: Ints, end: Ints, stream: Ints, step: Step) -> None:
        """Each lane starts at `low`, in a `stream` that reaches `end`."""
        self._low, self._end, self._stream, self._step = low, end, stream, step
        self._marks = np.zeros(end[-1] - low[0], np.uint8)

    def read(self, high: Ints) -> Marked:
        first = self._low[0]
        landing, lane, at, mark = self._bridges(self._lanes(high))
        landing = np.minimum(landing, self._end)
        is_real = _reachable(ints(np.searchsorted(high, landing, "right")))
        self._marks[at[is_real[lane]] - first] = mark[is_real[lane]] | _BRIDGED
        at = np.flatnonzero(self._marks > PLAIN)
        mark, at = self._marks[at], at + first
        # What lanes read beneath a bridge was out of step.
        under, past = np.searchsorted(at, high[is_real]), np.searchsorted(at, landing[is_real])
        beneath = spread(under, past - under)
        mark[beneath[mark[beneath] < _BRIDGED]] = 0
        mark &= np.uint8(_BRIDGED - 1)
        wanted = np.flatnonzero(mark > PLAIN)
        return Marked(at[wanted], mark[wanted])

    def _stepped(self, at: Ints, stream: Ints) -> tuple[Ints, Bytes]:
        ends, marks = self._step(at, stream)
        damaged = (marks == DAMAGED).nonzero()[0]
        ends[damaged] = at[damaged] + 1
        return ends, marks

    def _lanes(self, high: Ints) -> Ints:
        """Where each one stops. The slowest few leave the rest to their bridges."""
        lane, at, stream, reached = np.arange(len(high)), self._low, self._stream, self._low.copy()
        while len(lane) > len(reached) // _SLOWEST:
            ends, self._marks[at - self._low[0]] = self._stepped(at, stream)
            at = ends
            if len(going := (at < high).nonzero()[0]) < len(lane):
                reached[lane] = at
                lane, at, high, stream = (own.take(going) for own in (lane, at, high, stream))
        reached[lane] = at
        return reached

    def _bridges(self, at: Ints) -> tuple[Ints, Ints, Ints, Bytes]:
        """Where each lands, and the lane, start and mark of the records on the way."""
        landing, lane, crossed = at.copy(), np.arange(len(at)), [(at[:0], at[:0], self._marks[:0])]
        while len(lane := lane[~self._is_landing(landing[lane], lane)]):
            places, size = windows(landing[lane])
            own = np.repeat(lane, size)
            ends, marks = self._stepped(np.minimum(places, self._end[own] - 1), self._stream[own])
            taken, last = chains(ends - places, self._is_landing(ends, own), size)
            crossed.append((own[taken], places[taken], marks[taken]))
            landing[lane] = ends[last]
        lanes, starts, found = zip(*crossed, strict=True)
        return landing, joined(lanes), joined(starts), np.concatenate(found)

    def _is_landing(self, at: Ints, lane: Ints) -> Bools:
        is_marked: Bools = self._marks.take(at - self._low[0], mode="clip") != 0
        return is_marked | (at >= self._end[lane])


def _reachable(following: Ints) -> Bools:
    """The lanes that the first one leads to. Nearly each leads to the next."""
    reachable, landing = np.ones(len(following), bool), 0
    leaps = np.flatnonzero(following > np.arange(1, len(following) + 1))
    for lane, target in zip(leaps.tolist(), following[leaps].tolist(), strict=True):
        if lane >= landing:
            reachable[lane + 1 : (landing := target)] = False
    return reachable
