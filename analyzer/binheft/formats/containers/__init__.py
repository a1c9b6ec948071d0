"""Bytes that hold other files: archives, fat files, a section of GPU code, zips and tars.

Each reader gives Members. Those of mapped bytes come in a Container, which also accounts for the
bytes between them. A zip or tar yields its members one at a time, as a stream has to.
"""

from __future__ import annotations

import io
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import IO, TYPE_CHECKING, NamedTuple

import numpy as np

from binheft.formats.layout import Members
from binheft.model.arrays import NOWHERE, Bytes, Ints, ints
from binheft.model.frozen import frozen
from binheft.model.names import Names
from binheft.model.sections import Sections

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer


class Member(NamedTuple):
    name: str
    size: int
    """Once unpacked."""
    stored: int | None
    """The bytes that it takes in the container; None if it is compressed along with others."""
    open: Callable[[], IO[bytes]]
    """Its contents, unpacked."""
    offset: int = NOWHERE
    """Of its stored bytes in `Container.data`."""
    checksum: int | None = None
    """The CRC-32 of its contents, if the container records it."""
    is_link: bool = False

    @staticmethod
    def plain(name: str, data: Bytes, offset: int, size: int) -> Member:
        return Member(name, size, size, lambda: stream_of(data[offset : offset + size]), offset)


@frozen
class Container:
    data: Bytes
    members: Sequence[Member]
    own: Sections
    """Every byte that is in no member: headers, indexes and padding."""

    @cached_property
    def table(self) -> Members:
        """Where the members are stored, for the readers that take many at once."""
        return Members(
            Names.of(member.name for member in self.members),
            ints([member.offset for member in self.members]),
            ints([member.stored for member in self.members]),
        )


def shared_out(total: int, weights: Sequence[int] | Ints) -> Ints:
    """Whole shares in proportion to the weights, which add up to `total` unless all are 0."""
    reached = np.cumsum(weights, dtype=float)
    if not len(reached) or not reached[-1]:
        return np.zeros(len(reached), np.int64)
    return np.diff(ints(np.rint(reached / reached[-1] * total)), prepend=0)


def stream_of(data: Bytes) -> IO[bytes]:
    """As io.BytesIO, without its copy of a mapped file."""
    return io.BufferedReader(_MappedStream(data))


class _MappedStream(io.RawIOBase):
    def __init__(self, data: Bytes) -> None:
        self._rest = data

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: WriteableBuffer, /) -> int:
        target = memoryview(buffer)
        part, self._rest = self._rest[: len(target)], self._rest[len(target) :]
        target[: len(part)] = part.data
        return len(part)
