"""The container of a PDB: numbered streams, each scattered over blocks."""

import struct

import numpy as np

from binheft.model.arrays import Bytes, Ints, ints, offsets_of
from binheft.model.errors import MalformedError

MAGIC = b"Microsoft C/C++ MSF 7.00\r\n\x1aDS\0\0\0"
NO_STREAM = 0xFFFF

_OTHER_KINDS = {
    b"BSJB": "is a portable PDB, which describes .NET code only",
    b"Microsoft C/C++ program database 2": "is a PDB 2.0, from before Visual C++ 7",
    b"Microsoft MSFZ": "is a compressed PDZ; unpack it to a PDB first",
}
_HEADER = struct.Struct("<32xI4xII4x")
_DELETED = 0xFFFFFFFF


class Streams:
    def __init__(self, data: Bytes) -> None:
        head = data[:64].tobytes()
        if not head.startswith(MAGIC):
            kinds = (kind for magic, kind in _OTHER_KINDS.items() if head.startswith(magic))
            raise MalformedError(next(kinds, "is not a PDB"))
        if len(data) < 512:
            raise MalformedError("truncated: the PDB's header runs past the end of the file")
        self.block_size, count, directory_size = _HEADER.unpack_from(head)
        if self.block_size not in (1 << power for power in range(9, 17)):
            raise MalformedError(f"damaged: the PDB declares blocks of {self.block_size} bytes")
        if count * self.block_size > len(data):
            raise MalformedError("truncated: the PDB's blocks run past the end of the file")
        self.data = data
        self._blocks = data[: count * self.block_size].reshape(count, self.block_size)
        # The header lists the blocks that list the blocks of the directory.
        map_size = 4 * self._count(directory_size)
        listed = words(data[_HEADER.size : _HEADER.size + 4 * self._count(map_size)])
        directory = words(self._read(words(self._read(listed, map_size)), directory_size))
        streams = int(directory[0]) if len(directory) else 0
        sizes = directory[1 : 1 + streams]
        self._sizes = np.where(sizes == _DELETED, 0, sizes)
        self._first = offsets_of(-(-self._sizes // self.block_size))
        self._numbers = directory[1 + streams :]

    def read(self, stream: int) -> Bytes:
        """A copy of the stream. Empty if there is none."""
        if stream >= len(self._sizes) or stream == NO_STREAM:
            return np.zeros(0, np.uint8)
        size = int(self._sizes[stream])
        first = self._first[stream]
        return self._read(self._numbers[first : first + self._count(size)], size)

    def _count(self, size: int) -> int:
        return int(-(-size // self.block_size))

    def _read(self, numbers: Ints, size: int) -> Bytes:
        held = len(self._blocks)
        if not self._count(size) <= len(numbers) <= held or (numbers >= held).any():
            raise MalformedError("damaged: a stream of the PDB lies outside the file")
        return self._blocks[numbers].reshape(-1)[:size]


def words(data: Bytes) -> Ints:
    return ints(data[: len(data) // 4 * 4].view("<u4"))
