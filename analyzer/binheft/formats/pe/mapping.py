"""Reading a PE by RVA, the offset from its base address once it is loaded."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from binheft.formats.pe.headers import Directory, PeHeaders
from binheft.model.arrays import NOWHERE, Bytes, Ints, Records, gather, ints, pick
from binheft.model.frozen import frozen
from binheft.model.image import Claim, Kind
from binheft.model.names import Names
from binheft.model.sections import Sections


@frozen
class Mapping:
    """Tables are cut to what the file holds: a packed program's point at bytes it unpacks later."""

    data: Bytes
    sections: Sections
    headers: PeHeaders

    def position(self, rva: ArrayLike) -> Ints:
        """An RVA of 0 means "none" in every table."""
        rvas = np.atleast_1d(ints(rva))
        return np.where(rvas > 0, self.sections.at_address(rvas + self.headers.base), NOWHERE)

    def rva_of(self, address: ArrayLike) -> Ints:
        """For the few tables that hold whole addresses."""
        addresses = np.atleast_1d(ints(address))
        return np.where(addresses != 0, addresses - self.headers.base, 0)

    def stored(self, rva: ArrayLike) -> tuple[Ints, Ints]:
        """The file offset of each RVA, and how many bytes of its section follow in the file."""
        position = self.position(rva)
        offset = self.sections.offset_of(position)
        ends = self.sections.file_offset + self.sections.file_size
        room = pick(ends, self.sections.index_of(position)) - offset
        return offset, np.where(offset < 0, 0, room)

    def read(self, rva: ArrayLike, dtype: DTypeLike) -> Ints:
        """The integer at each RVA; 0 where the file has none."""
        offset, room = self.stored(rva)
        held = room >= np.dtype(dtype).itemsize
        values = np.zeros(len(offset), np.int64)
        values[held] = ints(gather(self.data, offset[held], dtype))
        return values

    def table(self, rva: int, dtype: DTypeLike, count: int | None = None) -> Records:
        """Up to `count` records; by default, up to the end of the section."""
        size = np.dtype(dtype).itemsize
        offset, room = (int(column[0]) for column in self.stored(rva))
        count = room // size if count is None else min(count, room // size)
        return self.data[max(offset, 0) :][: count * size].view(dtype)

    def directory(self, which: Directory, dtype: DTypeLike) -> Records:
        rva, size = self.headers.directories.get(which, (0, 0))
        return self.table(rva, dtype, size // np.dtype(dtype).itemsize)

    def until_zero(self, rva: int, dtype: DTypeLike) -> Records:
        """The records before the first whose bytes are all zero."""
        records, limit = self.table(rva, dtype), 64
        while True:
            head = records[:limit].view(np.uint8).reshape(-1, records.itemsize)
            ends = np.flatnonzero(~head.any(axis=1))
            if len(ends) or limit >= len(records):
                return records[: ends[0]] if len(ends) else records
            limit *= 16

    def strings(self, rva: ArrayLike) -> Names:
        offset, room = self.stored(rva)
        held = room > 0
        if not held.any():
            return Names.terminated(self.data[:0], offset)
        first = offset[held].min()
        table = self.data[first : (offset + room)[held].max()]
        return Names.terminated(table, np.where(held, offset - first, NOWHERE))

    def claim(
        self, kind: Kind, label: str, rva: ArrayLike, size: ArrayLike, cause: Ints | None = None
    ) -> Claim:
        position = self.position(rva)
        room = pick(self.sections.end, self.sections.index_of(position)) - position
        sizes = np.minimum(ints(size), room)
        keep = (position >= 0) & (sizes > 0)
        return Claim(
            kind, label, position[keep], sizes[keep], None if cause is None else cause[keep]
        )
