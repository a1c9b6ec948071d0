"""CodeView type records: the size of a variable's type, and the source file of an object."""

import struct
from functools import cached_property

import numpy as np

from binheft.debuginfo.paths import clean_path, file_name
from binheft.model.arrays import Bytes, among, gather, ints
from binheft.model.names import to_text

FIRST_RECORD = 0x1000
"""Lower type indices are the built-in types."""

_MODIFIER, _POINTER, _ARRAY, _UNION, _ENUM = 0x1001, 0x1002, 0x1503, 0x1506, 0x1507
BUILD_INFO, _STRING_LIST, _STRING_ID = 0x1603, 0x1604, 0x1605
# Where the size is in a class, structure, interface or union.
_AGGREGATE_SIZE_AT = {0x1504: 16, 0x1505: 16, 0x1519: 16, _UNION: 8}
_FORWARD, _HAS_UNIQUE_NAME = 0x80, 0x200
_NUMBER_WIDTH = {0x8000: 1, 0x8001: 2, 0x8002: 2, 0x8003: 4, 0x8004: 4, 0x8009: 8, 0x800A: 8}
_BUILT_IN_OF_SIZE = {
    1: (0x10, 0x20, 0x30, 0x68, 0x69, 0x70, 0x7C),
    2: (0x11, 0x21, 0x31, 0x46, 0x71, 0x72, 0x73, 0x7A),
    4: (0x08, 0x12, 0x22, 0x32, 0x40, 0x74, 0x75, 0x7B),
    8: (0x13, 0x23, 0x33, 0x41, 0x76, 0x77),
    16: (0x14, 0x24, 0x43, 0x78, 0x79),
}
_BUILT_IN_SIZE = {kind: size for size, kinds in _BUILT_IN_OF_SIZE.items() for kind in kinds}
_POINTER_MODE_SIZE = {4: 4, 6: 8}


class TypeRecords:
    def __init__(self, records: Bytes) -> None:
        self._records = records

    @staticmethod
    def of_stream(stream: Bytes) -> "TypeRecords":
        """From a PDB's stream of types or of ids, whose header gives its own size."""
        return TypeRecords(stream[int.from_bytes(stream[4:8].tobytes(), "little") :])

    @cached_property
    def _starts(self) -> list[int]:
        data, starts, at = self._records.data, [], 0
        last = len(data) - 4
        while at <= last:
            starts.append(at)
            at += 2 + data[at] + (data[at + 1] << 8)
        return starts

    def of_kind(self, *kinds: int) -> list[int]:
        found = among(gather(self._records, ints(self._starts) + 2, "<u2"), kinds)
        indices: list[int] = (np.flatnonzero(found) + FIRST_RECORD).tolist()
        return indices

    def _record(self, index: int) -> tuple[int, bytes]:
        """The kind and the fields, with zeros after them so that a short record reads as empty."""
        if not 0 <= index - FIRST_RECORD < len(self._starts):
            return 0, b""
        start = self._starts[index - FIRST_RECORD]
        length, kind = struct.unpack_from("<HH", self._records.data, start)
        return kind, self._records[start + 4 : start + 2 + length].tobytes() + bytes(32)

    def size_of(self, index: int) -> int:
        """0 when unknown."""
        kind, fields = self._record(index)
        while kind in (_MODIFIER, _ENUM):
            (inner,) = struct.unpack_from("<I", fields, 0 if kind == _MODIFIER else 4)
            # Records refer to earlier ones only, so this ends.
            index = inner if inner < index else 0
            kind, fields = self._record(index)
        if index < FIRST_RECORD:
            return _POINTER_MODE_SIZE.get(index >> 8, 0) or _BUILT_IN_SIZE.get(index, 0)
        if kind == _POINTER:
            return int.from_bytes(fields[4:8], "little") >> 13 & 0x3F
        if kind == _ARRAY:
            return _number(fields, 8)[0]
        if kind in _AGGREGATE_SIZE_AT:
            size, name = _aggregate(kind, fields)
            return self._defined_sizes.get(name, 0) if fields[2] & _FORWARD else size
        return 0

    @cached_property
    def _defined_sizes(self) -> dict[bytes, int]:
        sizes: dict[bytes, int] = {}
        for kind, fields in map(self._record, self.of_kind(*_AGGREGATE_SIZE_AT)):
            if not fields[2] & _FORWARD:
                size, name = _aggregate(kind, fields)
                # In C, two files may give one name to different structures.
                sizes[name] = size if sizes.get(name, size) == size else 0
        return sizes

    def source_of(self, build_info: int) -> str:
        """The file that an LF_BUILDINFO record says was compiled, or empty."""
        kind, fields = self._record(build_info)
        if kind != BUILD_INFO:
            return ""
        folder, _tool, source = struct.unpack_from("<3I", fields, 2)
        return clean_path(self._string(source), self._string(folder))

    def producer_of(self, build_info: int) -> str:
        """The compiler and its command line, as an LF_BUILDINFO record has them, or empty."""
        kind, fields = self._record(build_info)
        if kind != BUILD_INFO:
            return ""
        _folder, tool, _source, _database, command = struct.unpack_from("<5I", fields, 2)
        kind, last = self._record(command)
        if kind != _STRING_ID:
            return ""
        # A long string continues a list of earlier ones.
        kind, listed = self._record(int.from_bytes(last[:4], "little"))
        count = int.from_bytes(listed[:4], "little") * (kind == _STRING_LIST)
        parts = np.frombuffer(listed[4 : 4 + 4 * min(count, len(listed) // 4 - 1)], "<u4")
        line = "".join(map(self._string, parts.tolist())) + to_text(last[4:].partition(b"\0")[0])
        return f"{file_name(self._string(tool))} {line}"

    def _string(self, index: int) -> str:
        kind, fields = self._record(index)
        # A string that is split into a list of parts is a command line, not a path.
        whole = kind == _STRING_ID and not any(fields[:4])
        return to_text(fields[4:].partition(b"\0")[0]) if whole else ""


def _number(fields: bytes, at: int) -> tuple[int, int]:
    """A numeric leaf, and where it ends."""
    leaf = int.from_bytes(fields[at : at + 2], "little")
    if leaf < 0x8000:
        return leaf, at + 2
    end = at + 2 + _NUMBER_WIDTH.get(leaf, 0)
    return int.from_bytes(fields[at + 2 : end], "little") % 2**48, end


def _aggregate(kind: int, fields: bytes) -> tuple[int, bytes]:
    size, end = _number(fields, _AGGREGATE_SIZE_AT[kind])
    names = fields[end:].split(b"\0", 2)
    return size, names[bool(int.from_bytes(fields[2:4], "little") & _HAS_UNIQUE_NAME)]
