"""A column of byte strings that stays in its string table until a row is shown."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from binheft.model.arrays import (
    Bools,
    Bytes,
    Hashes,
    Ints,
    appended,
    at_each_byte,
    batches,
    factorize,
    gather,
    indexes,
    ints,
    joined,
    narrowed,
    offsets_of,
    spread,
)
from binheft.model.errors import MalformedError
from binheft.model.frozen import frozen

_BATCH_BYTES = 1 << 18
# Names may share their tails, so a small table could ask for any amount of work.
_MOST_OVERLAP, _ALWAYS_READ = 64, 256 << 20
_BLOCKS = ((1, 4), (4, 32), (32, np.inf))
_LOW_BYTES = np.array([(1 << 8 * count) - 1 for count in range(9)], np.uint64)


def to_text(name: bytes) -> str:
    """Bytes that are not UTF-8 become escapes, so distinct names stay distinct."""
    return name.decode("utf-8", "backslashreplace")


def mix(values: Hashes) -> Hashes:
    """Scramble each value in place, one to one, so that sums of them do not collide."""
    values ^= values >> np.uint64(32)
    values *= np.uint64(0x9E3779B97F4A7C15)
    values ^= values >> np.uint64(29)
    values *= np.uint64(0xBF58476D1CE4E5B9)
    values ^= values >> np.uint64(32)
    return values


def combined_hashes(*columns: NDArray[Any]) -> Hashes:
    """One key for each row of these columns of whole numbers."""
    keys = np.zeros(len(columns[0]), np.uint64)
    for column in columns:
        keys = mix(keys + column.astype(np.uint64) + np.uint64(1))
    return keys


def offsets_holding(blob: Bytes, character: bytes) -> Ints:
    steps = range(0, len(blob), _BATCH_BYTES)
    return joined([np.flatnonzero(blob[i : i + _BATCH_BYTES] == character[0]) + i for i in steps])


@frozen
class Names:
    """Row `i` is `blob[starts[i] : starts[i] + lengths[i]]`. Rows may overlap."""

    blob: Bytes
    starts: Ints
    lengths: Ints

    @staticmethod
    def of(names: Iterable[bytes | str] = ()) -> Names:
        encoded = [
            name if isinstance(name, bytes) else name.encode("utf-8", "surrogateescape")
            for name in names
        ]
        lengths = np.fromiter(map(len, encoded), np.int64, len(encoded))
        return Names(np.frombuffer(b"".join(encoded), np.uint8), offsets_of(lengths), lengths)

    @staticmethod
    def blank(count: int) -> Names:
        nothing = np.broadcast_to(np.int32(0), count)
        return Names(np.zeros(0, np.uint8), nothing, nothing)

    @staticmethod
    def terminated(table: Bytes, starts: Ints) -> Names:
        """The NUL-terminated strings at `starts`. One that starts outside the table is empty."""
        ends = np.append(offsets_holding(table, b"\0"), len(table))
        starts = np.where((starts < 0) | (starts > len(table)), len(table), starts)
        lengths = ends[np.searchsorted(ends, starts)] - starts
        if lengths.sum() > max(_MOST_OVERLAP * len(table), _ALWAYS_READ):
            raise MalformedError(
                f"damaged: its names add up to over {_MOST_OVERLAP} times the table that holds them"
            )
        return Names(table, starts, lengths)

    @staticmethod
    def concat(parts: Sequence[Names]) -> Names:
        """The rows of each part in turn. Blobs that differ are copied, so pack a sparse one."""
        parts = [part for part in parts if len(part)]
        if not parts:
            return Names.of()
        blobs = {id(part.blob): part.blob for part in parts}
        sizes = ints([len(blob) for blob in blobs.values()])
        base = dict(zip(blobs, offsets_of(sizes).tolist(), strict=True))
        return Names(
            appended(list(blobs.values())) if len(blobs) > 1 else parts[0].blob,
            joined([part.starts + base[id(part.blob)] for part in parts]),
            joined([part.lengths for part in parts]),
        )

    def __len__(self) -> int:
        return len(self.starts)

    def raw(self, row: int) -> bytes:
        start = self.starts[row]
        return self.blob[start : start + self.lengths[row]].tobytes()

    def text(self, row: int) -> str:
        return to_text(self.raw(row))

    def tolist(self) -> list[bytes]:
        view = self.blob.data
        ends = self.starts + self.lengths
        spans = zip(self.starts.tolist(), ends.tolist(), strict=True)
        return [view[start:end].tobytes() for start, end in spans]

    def texts(self) -> list[str]:
        return [to_text(name) for name in self.tolist()]

    def take(self, rows: NDArray[Any] | slice) -> Names:
        rows = rows if isinstance(rows, slice) else indexes(rows)
        return Names(self.blob, self.starts[rows], self.lengths[rows])

    def only(self, kept: Bools) -> Names:
        """With the other rows empty."""
        return Names(self.blob, self.starts, self.lengths * kept)

    def extended(self, count: int) -> Names:
        """With empty rows after these, to make `count`."""
        starts, lengths = (
            np.pad(narrowed(column), (0, count - len(self)))
            for column in (self.starts, self.lengths)
        )
        return Names(self.blob, starts, lengths)

    def path_tails(self, depth: int) -> Names:
        """The last `depth` parts of each path."""
        slashes = np.append(np.full(depth, -1), offsets_holding(self.blob, b"/"))
        ends = self.starts + self.lengths
        starts = np.maximum(slashes[np.searchsorted(slashes, ends) - depth] + 1, self.starts)
        return Names(self.blob, starts, ends - starts)

    def packed(self) -> Names:
        """The same rows, end to end in a blob of their own."""
        starts, blob = offsets_of(self.lengths), np.empty(int(self.lengths.sum()), np.uint8)
        self.copy_into(blob, starts)
        return Names(blob, starts, self.lengths)

    def copy_into(self, blob: Bytes, starts: Ints) -> None:
        # A block costs no more to move than a byte. A name's last overlaps the one before it.
        for width, shorter_than in _BLOCKS:
            rows = np.flatnonzero((self.lengths >= width) & (self.lengths < shorter_than))
            for batch in batches(self.lengths[rows], width << 15):
                own = rows[batch]
                counts = -(-self.lengths[own] // width)
                source = spread(self.starts[own], counts, width)
                source[np.cumsum(counts) - 1] -= -self.lengths[own] % width
                target = source + np.repeat(starts[own] - self.starts[own], counts)
                at_each_byte(blob, f"V{width}")[target] = gather(self.blob, source, f"V{width}")

    def replaced(self, rows: Ints, others: Names) -> Names:
        """These names, with `others` in place of those at `rows`."""
        if not len(rows):
            return self
        source = np.arange(len(self))
        source[rows] = len(self) + np.arange(len(rows))
        return Names.concat([self, others]).take(source)

    def startswith(self, *prefixes: bytes) -> Bools:
        found = np.zeros(len(self), bool)
        for prefix in prefixes:
            mask, head = _LOW_BYTES[min(len(prefix), 8)], int.from_bytes(prefix[:8], "little")
            (rows,) = (self._heads & mask == head).nonzero()
            if not len(rows):
                continue
            rows = rows[self.lengths[rows] >= len(prefix)]
            if len(prefix) > 8:
                rows = rows[gather(self.blob, self.starts[rows], f"S{len(prefix)}") == prefix]
            found[rows] = True
        return found

    def endswith(self, *suffixes: bytes) -> Bools:
        found = np.zeros(len(self), bool)
        for suffix in suffixes:
            length = np.minimum(self.lengths, len(suffix))
            tails = Names(self.blob, self.starts + self.lengths - length, length)
            found |= tails.startswith(suffix)
        return found

    def equals(self, *names: bytes) -> Bools:
        found = np.zeros(len(self), bool)
        for name in names:
            if len(rows := (self.lengths == len(name)).nonzero()[0]):
                found[rows[self.take(rows).startswith(name)]] = True
        return found

    def find(self, character: bytes, start: int = 0) -> Ints:
        """Where each name first has this byte, from `start` on; its length if nowhere."""
        return self.first_of(offsets_holding(self.blob, character), start)

    def first_of(self, offsets: Ints, start: int = 0) -> Ints:
        """Where each name first reaches one of these sorted offsets into the blob."""
        hits = np.append(offsets, len(self.blob) + start)
        first = hits[np.searchsorted(hits, self.starts + start)]
        return ints(np.minimum(first - self.starts, self.lengths))

    def hashes(self) -> Hashes:
        """A 64-bit key for each name, the same in every run and on every machine."""
        result = np.empty(len(self), np.uint64)
        for rows in batches(self.lengths + 8, _BATCH_BYTES):
            starts, lengths = ints(self.starts[rows]), ints(self.lengths[rows])
            counts = (lengths >> 3) + 1
            firsts = offsets_of(counts)
            within = spread(np.zeros_like(counts), counts, 8)
            words = self._words(np.repeat(starts, counts) + within)
            words[firsts + counts - 1] &= _LOW_BYTES[lengths & 7]
            words += (within.view(np.uint64) + np.uint64(1)) * np.uint64(0xD6E8FEB86659FD93)
            result[rows] = mix(np.add.reduceat(mix(words), firsts) + lengths.view(np.uint64))
        return result

    def samples(self) -> Hashes:
        """Equal for equal names and for few others, at a fraction of the cost of `hashes`."""
        result = ints(self.lengths).astype(np.uint64)
        last = np.maximum(self.lengths - 8, 0)
        kept = _LOW_BYTES[np.minimum(self.lengths, 8)]
        for offset in (last // 4, last // 2, last):
            result = mix(result) + (self._words(self.starts + offset) & kept)
        return result

    def unique(self) -> tuple[Ints, Names]:
        """A code for each row, and the name that each code stands for."""
        codes, first = factorize(self.hashes())
        return codes, self.take(first)

    @cached_property
    def _heads(self) -> Hashes:
        """The first eight bytes of each name, or of it and what follows."""
        return self._words(self.starts)

    def _words(self, offsets: Ints) -> Hashes:
        """The eight bytes at each offset, as if zeros followed the blob."""
        blob = self.blob if len(self.blob) >= 8 else np.append(self.blob, np.zeros(8, np.uint8))
        last = len(blob) - 8
        if offsets.max(initial=0) <= last:
            return gather(blob, offsets, "<u8")
        words: Hashes = gather(blob, np.minimum(offsets, last), "<u8")
        late = np.flatnonzero(offsets > last)
        words[late] >>= ((offsets[late] - last) * 8).astype(np.uint64)
        return words
