"""The container of a snapshot: a JSON index and the columns it points to, in one zstd frame.

docs/snapshots.md specifies the bytes. Every earlier version must stay readable.
"""

import json
import re
import struct
from typing import Any, TypeVar

import numpy as np

from binheft.model.arrays import Bytes, Ints, ints, offsets_of
from binheft.model.errors import MalformedError
from binheft.model.names import Names
from binheft.model.units import format_size

MAGIC = b"\x89binheft\r\n\x1a\n"
VERSION = 2
MAX_UNPACKED_BYTES = 1 << 30
MAX_INDEX_BYTES = 64 << 20
MAX_INTEGERS = 150_000_000
"""In all columns. Each takes eight bytes once read, however few it is stored in."""

_HEADER = struct.Struct("<12sIQQQ")
_SURROGATE = re.compile(r"[\ud800-\udc7f\udd00-\udfff]")
# Level 9 saves a sixth of the bytes, in five times as long.
_LEVEL = 3
_MAX_WIDTH = 7

Json = dict[str, Any]
Value = TypeVar("Value")


class ColumnWriter:
    def __init__(self) -> None:
        self._parts: list[Bytes] = []
        self._size = 0
        self._integers = 0

    def integers(self, values: Ints) -> Json:
        """The lowest byte of every value, then the next: like bytes compress better together."""
        self._integers += len(values)
        width = max(1, (int(values.max(initial=0)).bit_length() + 7) // 8)
        room = 1 << (width - 1).bit_length()
        planes = values.astype(f"<u{room}").view(np.uint8).reshape(-1, room)[:, :width].T
        return {"offset": self._append(planes.ravel()), "count": len(values), "width": width}

    def names(self, names: Names) -> Json:
        is_packed = np.array_equal(names.starts, offsets_of(names.lengths))
        offset = self._append((names if is_packed else names.packed()).blob[: names.lengths.sum()])
        return {"offset": offset, "lengths": self.integers(names.lengths)}

    def finish(self, index: Json) -> bytes:
        import zstandard

        text = json.dumps(index, sort_keys=True, separators=(",", ":")).encode()
        _check_limits(len(text), self._size, self._integers)
        compressor = zstandard.ZstdCompressor(level=_LEVEL, write_checksum=True, threads=2)
        frame = compressor.compressobj(len(text) + self._size)
        pieces = [frame.compress(text), *(frame.compress(part.data) for part in self._parts)]
        header = _HEADER.pack(MAGIC, VERSION, len(text), self._size, self._integers)
        return b"".join([header, *pieces, frame.flush()])

    def _append(self, data: Bytes) -> int:
        self._parts.append(np.ascontiguousarray(data))
        self._size += len(data)
        return self._size - len(data)


class ColumnReader:
    """Trusts nothing in the file: a flaw is a MalformedError."""

    def __init__(self, data: Bytes) -> None:
        self.version, index, self._columns, self._integers = _unpack(data)
        self._unread = len(self._columns)
        try:
            self.index: object = json.loads(index)
        except (ValueError, RecursionError) as error:
            raise damaged("its index is not JSON") from error

    def integers(self, place: Json, count: int | None = None, below: int | None = None) -> Ints:
        stored, width = field(place, "count", int), field(place, "width", int)
        self._integers -= stored
        if not 1 <= width <= _MAX_WIDTH or stored < 0 or count not in (None, stored):
            raise damaged("a column has the wrong shape")
        if self._integers < 0:
            raise damaged("its header does not match its contents")
        planes = self._take(field(place, "offset", int), stored * width).reshape(width, stored)
        values = ints(planes[0])
        for byte in range(1, width):
            values |= ints(planes[byte]) << 8 * byte
        if values.sum(dtype=float) >= 2**62 or (below is not None and (values >= below).any()):
            raise damaged("a column holds an impossible value")
        return values

    def names(self, place: Json, count: int | None = None) -> Names:
        lengths = self.integers(field(place, "lengths", dict), count)
        blob = self._take(field(place, "offset", int), int(lengths.sum()))
        return Names(blob, offsets_of(lengths), lengths)

    def _take(self, offset: int, size: int) -> Bytes:
        # Columns that share bytes would let a small file fill the memory.
        self._unread -= size
        if self._unread < 0 or not 0 <= offset <= len(self._columns) - size:
            raise damaged("a column lies outside the file")
        return self._columns[offset : offset + size]


def field(record: object, key: str, kind: type[Value]) -> Value:
    value = record.get(key) if isinstance(record, dict) else None
    # To Python a bool is an int. A surrogate can only stand for a byte that is not UTF-8.
    if type(value) is not kind or (isinstance(value, str) and _SURROGATE.search(value)):
        raise damaged(f"'{key}' is missing or of the wrong type")
    return value


def items(record: object, key: str, kind: type[Value]) -> list[Value]:
    return [field({key: item}, key, kind) for item in field(record, key, list)]


def damaged(cause: str) -> MalformedError:
    return MalformedError(f"is a damaged snapshot: {cause}")


def newer(sign: str) -> MalformedError:
    return MalformedError(f"was written by a newer binheft: {sign}; upgrade binheft")


def _check_limits(index: int, columns: int, integers: int) -> None:
    if integers > MAX_INTEGERS:
        raise MalformedError(
            f"a snapshot may hold at most {MAX_INTEGERS:,} numbers, not {integers:,}"
        )
    for what, size, limit in (
        ("index", index, MAX_INDEX_BYTES),
        ("contents", index + columns, MAX_UNPACKED_BYTES),
    ):
        if size > limit:
            raise MalformedError(
                f"a snapshot's {what} may unpack to at most {format_size(limit)}, "
                f"not {format_size(size)}"
            )


def _unpack(data: Bytes) -> tuple[int, bytes, Bytes, int]:
    import zstandard

    head = data[: _HEADER.size].tobytes()
    if len(head) < _HEADER.size:
        raise MalformedError("is a truncated snapshot")
    magic, version, index, columns, integers = _HEADER.unpack(head)
    if magic != MAGIC:
        raise damaged("its line endings were converted; mark it `binary` in .gitattributes")
    if version > VERSION:
        raise newer(f"it is of format {version}, and this binheft reads up to {VERSION}")
    if not version:
        raise damaged("it is of format 0")
    _check_limits(index, columns, integers)
    frame = data[_HEADER.size :].data
    try:
        parameters = zstandard.get_frame_parameters(frame)
        if parameters.content_size != index + columns or not parameters.has_checksum:
            raise damaged("its header does not match its contents")
        content = zstandard.ZstdDecompressor().decompress(frame, allow_extra_data=False)
    except zstandard.ZstdError as error:
        raise damaged("it is cut short, or its checksum is wrong") from error
    return version, content[:index], np.frombuffer(content, np.uint8)[index:], integers
