"""LEB128, the variable-length integers of WebAssembly, Mach-O and DWARF."""

import numpy as np

from binheft.model.arrays import Bytes, Ints, ints, spread
from binheft.model.errors import MalformedError

_LONGEST = 10


def unsigned_run(content: Bytes) -> Ints:
    """All the numbers of a stream that holds nothing else."""
    ends = np.flatnonzero(content < 0x80) + 1
    if not len(ends):
        return ints()
    lengths = np.diff(ends, prepend=0)
    shifts = np.minimum(spread(np.zeros_like(lengths), lengths, 7), 63)
    return np.add.reduceat(ints(content[: ends[-1]] & 0x7F) << shifts, ends - lengths)


class Cursor:
    """Reads `data[at:end]` from left to right. `what` names it when it ends too soon."""

    def __init__(self, data: Bytes, at: int, end: int, what: str) -> None:
        self.data, self.at, self.end, self.what = data, at, end, what
        self._view = data.data

    def __bool__(self) -> bool:
        return self.at < self.end

    def skip(self, size: int) -> int:
        """Returns where the skipped bytes start."""
        start = self.at
        self.at += size
        if self.at > self.end:
            raise MalformedError(f"damaged: {self.what} ends in the middle of an entry")
        return start

    def byte(self) -> int:
        return self._view[self.skip(1)]

    def number(self, signed: bool = False) -> int:
        value = 0
        for shift in range(0, 7 * _LONGEST, 7):
            byte = self._view[self.skip(1)]
            value |= (byte & 0x7F) << shift
            if byte < 0x80:
                return value - (1 << shift + 7) if signed and byte & 0x40 else value
        raise MalformedError(f"damaged: {self.what} holds a number that is too long")

    def counted(self) -> bytes:
        """Bytes that follow their count."""
        return self._view[self.skip(self.number()) : self.at].tobytes()

    def part(self) -> "Cursor":
        """A cursor over bytes that follow their count."""
        return Cursor(self.data, self.skip(self.number()), self.at, self.what)
