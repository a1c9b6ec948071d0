"""Array types, and the bulk operations that stand in for a loop over entries."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Literal, TypeVar

import numpy as np
from numpy.typing import DTypeLike, NDArray

Bytes = NDArray[np.uint8]
Ints = NDArray[np.signedinteger[Any]]
"""64 bits wide, but for codes and indexes in the longest tables."""
Bools = NDArray[np.bool_]
Hashes = NDArray[np.uint64]
Records = NDArray[Any]

FlagT = TypeVar("FlagT", bound=int)

NOWHERE = -1
"""The position, address or index of something that has none."""

_FEW, _RUN, _SHORTEST_MERGED_RUN = 16, 512, 3

# Until it has freed a larger block, glibc gives each temporary array fresh pages, which fault.
np.empty(3 << 20, np.uint8)


def ints(values: Any = ()) -> Ints:
    return np.asarray(values).astype(np.int64, copy=False)


def narrowed(values: Ints) -> Ints:
    """Values that are not negative, in half the space if they fit. For long-lived columns."""
    return values.astype(np.int32) if values.max(initial=0) < 2**31 else values


def filled(count: int, value: int) -> Ints:
    return np.full(count, value, np.int64)


def zeros(count: int) -> Ints:
    """Read-only, and taking no memory."""
    return np.broadcast_to(np.int8(0), count)


def joined(parts: Sequence[Ints]) -> Ints:
    return np.concatenate(parts) if parts else ints()


class _Roomy(np.ndarray[Any, Any]):
    """Bytes with room after them, which takes no memory until it is used."""

    used = 0


def roomy(size: int) -> Bytes:
    """Bytes, not yet set, that `appended` can add to in place."""
    room = _Roomy(2 * size, np.uint8)
    room.used = size
    return np.ndarray(size, np.uint8, room)


def appended(parts: Sequence[Bytes]) -> Bytes:
    """The parts end to end. A table of names grows several times, so it is seldom copied."""
    room, first, size = parts[0].base, len(parts[0]), sum(map(len, parts))
    if not (isinstance(room, _Roomy) and size <= len(room) and room.used == first):
        return np.concatenate(parts, out=roomy(size))
    # At once, since other threads run during the copy.
    room.used = size
    np.concatenate(parts[1:], out=room[first:size])
    return np.ndarray(size, np.uint8, room)


def offsets_of(sizes: Ints) -> Ints:
    """Where each item starts when they are laid end to end."""
    return np.cumsum(sizes) - sizes


def spread(starts: Ints, counts: Ints, step: int = 1) -> Ints:
    """`start, start + step, ...`, `count` times, for each start in turn."""
    result = np.repeat(starts - offsets_of(counts) * step, counts)
    result += np.arange(0, len(result) * step, step)
    return result


def batches(sizes: Ints, limit: int) -> Iterator[slice]:
    """Runs of items whose sizes add up to about `limit`, to bound temporary arrays."""
    ends = np.cumsum(sizes)
    first = 0
    while first < len(sizes):
        reach = ends[first] - sizes[first] + limit
        stop = max(first + 1, int(np.searchsorted(ends, reach, "right")))
        yield slice(first, stop)
        first = stop


def at_each_byte(data: Bytes, dtype: DTypeLike) -> Records:
    """A view with a value of this type starting at every offset."""
    return np.ndarray((max(0, len(data) - np.dtype(dtype).itemsize + 1),), dtype, data, 0, (1,))


def gather(data: Bytes, offsets: Ints, dtype: DTypeLike) -> Records:
    """The value of type `dtype` at each byte offset, aligned or not.

    An offset past the end raises IndexError.
    """
    layout = np.dtype(dtype)
    # Indexing copies opaque items several times faster than structured ones.
    opaque = f"V{layout.itemsize}" if layout.names else layout
    return at_each_byte(data, opaque)[offsets].view(layout)


def looked_up(table: Bools, data: Bytes) -> Bools:
    """`table[data]`, read-only, without an index of eight bytes for each."""
    return np.frombuffer(data.tobytes().translate(table.tobytes()), bool).reshape(data.shape)


def indexes(rows: Ints | Bools) -> Ints:
    """Taking these is four times as fast as indexing by a mask."""
    return ints(np.flatnonzero(rows) if rows.dtype == bool else rows)


def flags_of(rows_with: Mapping[FlagT, Bools]) -> Ints:
    """The bits of each row, from the rows that have each."""
    return ints(sum(rows * np.uint16(flag) for flag, rows in rows_with.items()))


def as_signed(address: int) -> int:
    """Addresses in the upper half, as kernels have, wrap to negative numbers."""
    return (address + 2**63) % 2**64 - 2**63


def has_bits(flags: Ints, mask: int) -> Bools:
    """True where any bit of `mask` is set."""
    return (flags & int(mask)).astype(bool)


def containing(starts: Ints, ends: Ints, points: Ints) -> Ints:
    """For each point, the index of the sorted, disjoint range that holds it, or NOWHERE."""
    if not len(starts):
        return filled(len(points), NOWHERE)
    index = _ranks(starts, points) - 1
    index[points >= ends[index]] = NOWHERE
    return index


def _ranks(starts: Ints, points: Ints) -> Ints:
    """How many starts are at or before each point.

    Long runs of points often lie in one section, and then their least and greatest tell for all.
    """
    if len(points) < _RUN * len(starts):
        return ints(np.searchsorted(starts, points, "right"))
    runs = np.arange(0, len(points), _RUN)
    low, high = (
        np.searchsorted(starts, extreme.reduceat(points, runs), "right")
        for extreme in (np.minimum, np.maximum)
    )
    mixed = low != high
    if mixed.mean() > 1 / 2:
        return ints(np.searchsorted(starts, points, "right"))
    ranks = ints(np.repeat(low, _RUN)[: len(points)])
    rows = np.flatnonzero(np.repeat(mixed, _RUN)[: len(points)])
    ranks[rows] = np.searchsorted(starts, points[rows], "right")
    return ranks


def rows_of(keys: NDArray[Any], wanted: NDArray[Any]) -> Ints:
    """For each of `wanted`, the last row of `keys` that equals it, or NOWHERE."""
    if not len(keys) or not len(wanted):
        return filled(len(wanted), NOWHERE)
    order = np.argsort(keys, kind="stable")
    rows = order[np.searchsorted(keys[order], wanted, "right") - 1]
    return np.where(keys[rows] == wanted, rows, NOWHERE)


def pick(values: Ints, index: Ints) -> Ints:
    """`values[index]`, where NOWHERE stays NOWHERE."""
    return np.append(values, NOWHERE)[index]


def shifted(values: Ints, by: int) -> Ints:
    """`values + by`, where NOWHERE stays NOWHERE."""
    return np.where(values < 0, NOWHERE, values + by) if by else values


def run_starts(ordered: NDArray[Any]) -> Bools:
    """True at the first of each run of equal values."""
    first = np.ones(len(ordered), bool)
    first[1:] = ordered[1:] != ordered[:-1]
    return first


def _sort_kind(values: Ints) -> Literal["stable"] | None:
    """Most of our columns are a few sorted runs, and merging those is up to ten times faster."""
    descents = np.count_nonzero(values[1:] < values[:-1])
    return "stable" if descents * _SHORTEST_MERGED_RUN < len(values) else None


def ascending(values: Ints) -> Ints:
    return np.sort(values, kind=_sort_kind(values))


def distinct(values: Ints) -> Ints:
    """The values, sorted, once each. np.unique hashes integers, which is far slower."""
    ordered = ascending(values)
    return ordered[run_starts(ordered)]


def among(values: Records, others: Records | Sequence[int]) -> Bools:
    """np.isin, which is slower and imports numpy.ma. Also `==`, which widens to meet an enum."""
    found = np.zeros(np.shape(values), bool)
    if len(others) <= _FEW:
        for other in others:
            found |= values == int(other)
    else:
        ordered = ascending(np.asarray(others))
        found |= ordered.take(np.searchsorted(ordered, values), mode="clip") == values
    return found


def stable_order(values: Ints) -> Ints:
    return sorted_with_order(values)[1]


def sorted_with_order(values: Ints) -> tuple[Ints, Ints]:
    """The values sorted, and a stable argsort. Sorting each with its index in it is far faster."""
    bits = len(values).bit_length()
    if max(int(values.max(initial=0)), -int(values.min(initial=0))).bit_length() + bits > 63:
        order = np.argsort(values, kind="stable")
        return values[order], order
    keys = ints(values) << bits
    keys += np.arange(len(values))
    keys.sort(kind=_sort_kind(values))
    order = keys & (1 << bits) - 1
    keys >>= bits
    return keys, order


def repeated(keys: NDArray[Any]) -> Bools:
    """True for each key that another equals."""
    order = np.argsort(keys)
    later = np.flatnonzero(~run_starts(keys[order]))
    found = np.zeros(len(keys), bool)
    found[order[later]] = found[order[later - 1]] = True
    return found


def ordinals_of(keys: NDArray[Any]) -> Ints:
    """For each key, how many equal ones come before it."""
    order = np.argsort(keys, kind="stable")
    place = np.arange(len(keys))
    ordinals = np.empty(len(keys), np.int64)
    ordinals[order] = place - np.maximum.accumulate(place * run_starts(keys[order]))
    return ordinals


def factorize(keys: NDArray[Any]) -> tuple[Ints, Ints]:
    """A dense code for each key, in key order, and the first row that has each code."""
    if keys.dtype.kind == "i":
        ordered, order = sorted_with_order(keys)
    else:
        order = np.argsort(keys)
        ordered = keys[order]
    first = run_starts(ordered)
    codes = np.empty(len(keys), np.int64)
    codes[order] = np.cumsum(first) - 1
    return codes, np.minimum.reduceat(order, np.flatnonzero(first)) if len(keys) else ints()


def combined_codes(columns: Iterable[Ints]) -> tuple[Ints, Ints]:
    """As `factorize`, for the rows of several columns of codes, the most significant first."""
    key, span = ints(0), 1
    for column in columns:
        count = int(column.max(initial=0)) + 1
        if span * count >= 1 << 62:
            key, first = factorize(key)
            span = len(first)
        if count > 1 or span == 1:
            key, span = key * count + column, span * count
    return factorize(key)


def sum_by(codes: NDArray[Any], values: NDArray[Any], count: int) -> Ints:
    """The sum of the values that have each code. Exact, where np.bincount rounds."""
    sums = np.zeros(count, np.int64)
    if np.count_nonzero(values) < len(values) // 8:
        codes, values = codes[rows := np.flatnonzero(values != 0)], values[rows]
    np.add.at(sums, codes, ints(values))
    return sums
