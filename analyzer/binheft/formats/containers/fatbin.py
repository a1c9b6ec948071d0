"""CUDA fat binaries: the same GPU code for several architectures, as machine code or as PTX.

NVIDIA does not publish the layout, so what does not fit it stays one row and is never refused.
"""

import io
import re
import struct
from collections.abc import Iterator
from functools import partial
from typing import IO

from binheft.formats.containers import Container, Member, stream_of
from binheft.formats.layout import Section, sections_of
from binheft.formats.magic import FATBIN_MAGIC
from binheft.model.arrays import Bytes
from binheft.model.delivery import UNREADABLE_GPU_CODE
from binheft.model.errors import MalformedError
from binheft.model.sections import Class

HEADERS = "[GPU code headers]"
MACHINE_CODE, PTX = "sm_", "compute_"

_HEADER = struct.Struct("<4s2xHQ")
_ENTRY = struct.Struct("<H2xIQI8xI8xQ8xQ")
_PREFIXES = {1: PTX, 2: MACHINE_CODE, 8: "lto_"}
_LZ4, _ZSTD = 0x2000, 0x8000
_SUFFIXES = {0x100000: "a", 0x200000: "f"}
_MAGIC, _NOT_ZERO = re.compile(re.escape(FATBIN_MAGIC)), re.compile(rb"[^\0]")


def read_fatbins(data: Bytes, start: int, size: int) -> Container:
    """A member for each entry of the fat binaries laid end to end here, named as nvcc does."""
    members: list[Member] = []
    own: list[Section] = []
    for first, body, end in _fatbins(data.data, start, start + size, own):
        own.append(Section(HEADERS, Class.RODATA, first, body - first))
        while member := _entry(data, body, end):
            header = Section(HEADERS, Class.RODATA, body, member.offset - body, member=len(members))
            own.append(header)
            members.append(member)
            body = member.offset + (member.stored or 0)
        if body < end:
            own.append(Section(UNREADABLE_GPU_CODE, Class.RODATA, body, end - body))
    return Container(data, members, sections_of(own))


def _fatbins(
    view: memoryview, at: int, end: int, between: list[Section]
) -> Iterator[tuple[int, int, int]]:
    """Where each starts, has its first entry and ends. What lies around them joins `between`."""

    def pass_over(first: int, stop: int) -> None:
        if first < stop:
            name = UNREADABLE_GPU_CODE if _NOT_ZERO.search(view, first, stop) else HEADERS
            between.append(Section(name, Class.RODATA, first, stop - first))

    searched = at
    while (found := _MAGIC.search(view, searched, end)) and found.start() + _HEADER.size <= end:
        _, header_size, size = _HEADER.unpack_from(view, found.start())
        searched, body = found.end(), found.start() + header_size
        if header_size >= _HEADER.size and body + size <= end:
            pass_over(at, found.start())
            yield found.start(), body, body + size
            at = searched = body + size
    pass_over(at, end)


def _entry(data: Bytes, at: int, end: int) -> Member | None:
    if at + _ENTRY.size > end:
        return None
    kind, header_size, stored, packed, number, flags, size = _ENTRY.unpack_from(data.data, at)
    offset = at + header_size
    if kind not in _PREFIXES or header_size < _ENTRY.size or offset + stored > end:
        return None
    suffix = "".join(letter for flag, letter in _SUFFIXES.items() if flags & flag)
    name = f"{_PREFIXES[kind]}{number}{suffix}"
    if not flags & (_LZ4 | _ZSTD):
        return Member.plain(name, data, offset, stored)
    payload = data[offset : offset + min(packed, stored)]
    return Member(name, size, stored, partial(_unpacked, payload, size, flags), offset)


def _unpacked(payload: Bytes, size: int, flags: int) -> IO[bytes]:
    import lz4.block
    import zstandard

    try:
        if flags & _LZ4:
            return io.BytesIO(lz4.block.decompress(payload.data, uncompressed_size=size))
        return io.BytesIO(zstandard.ZstdDecompressor().stream_reader(stream_of(payload)).read(size))
    except (lz4.block.LZ4BlockError, zstandard.ZstdError) as error:
        raise MalformedError(f"damaged: its GPU code cannot be unpacked: {error}") from error
