"""The DWARF sections of one file or archive member, inflated when first read."""

import struct
import zlib
from collections.abc import Iterator
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from binheft.formats.leb128 import Cursor
from binheft.model.arrays import NOWHERE, Bytes, Ints, ints
from binheft.model.errors import BinheftError, MalformedError
from binheft.model.image import Image
from binheft.model.platforms import Format
from binheft.model.sections import SectionFlag
from binheft.model.units import format_size

if TYPE_CHECKING:
    from binheft.debuginfo.dwarf.units import Unit

MAX_INFLATED_SIZE = 4 << 30
"""Of one section: all that the offsets of 32-bit DWARF can reach."""

_RELOCATION_PREFIXES = (".rel.", ".rela.", ".crel.")
_PREFIXES = (
    *(b".debug_", b".zdebug_", b"__debug_", b"__DWARF,"),
    *(f"{prefix}debug_".encode() for prefix in _RELOCATION_PREFIXES),
)
_ZLIB, _ZSTD = 1, 2
_CHUNK = 1 << 20
# A unit's first entry and the strings that it names come first in their sections.
_LEADING_RELOCATIONS = 64


class TooLargeError(BinheftError):
    """A section inflates to more than the limit, or than memory holds."""


def debug_rows(image: Image) -> Ints:
    sections = image.sections
    return ints(np.flatnonzero(sections.name.startswith(*_PREFIXES) & (sections.file_size > 0)))


def body_offset(image: Image, row: int) -> int:
    """A WebAssembly section starts with its id and size, and a custom one with its name too."""
    if image.format != Format.WASM:
        return 0
    stored = image.contents(row)
    header = Cursor(stored, 0, len(stored), "a section's header")
    is_custom, _ = not header.byte(), header.number()
    if is_custom:
        header.counted()
    return header.at


class DwarfSections:
    """Sections by the part of their name that all formats share: `info`, `line_str`."""

    def __init__(
        self,
        image: Image,
        rows: Ints | None = None,
        symbol_table: int = NOWHERE,
        contents: dict[str, Bytes] | None = None,
    ) -> None:
        """`contents` stand in for the sections of their names."""
        self.image = image
        self.order = image.byte_order
        self._symbol_table = symbol_table
        self._rows: dict[str, int] = {}
        self._contents = contents or {}
        self._addends: dict[str, dict[int, int]] = {}
        rows = debug_rows(image) if rows is None else rows
        # An object's type units have sections of their own, ahead of the compile unit's.
        for row, name in zip(rows.tolist(), image.sections.name.take(rows).texts(), strict=True):
            self._rows[section_key(name)] = row

    def __contains__(self, name: str) -> bool:
        return name in self._rows

    def __getitem__(self, name: str) -> Bytes:
        """Empty if there is no such section."""
        if name not in self:
            return np.zeros(0, np.uint8)
        if name not in self._contents:
            self._contents[name] = unpacked(self.image, self._rows[name])
        return self._contents[name]

    @cached_property
    def units(self) -> "list[Unit]":
        from binheft.debuginfo.dwarf.units import read_units

        return list(read_units(self))

    def stored_size(self, name: str) -> int:
        return int(self.image.sections.file_size[self._rows[name]])

    def position(self, name: str) -> int:
        """Where the section starts in its image. NOWHERE if compressed: offsets mean nothing."""
        if name not in self or _compression(self.image, self._rows[name]):
            return NOWHERE
        row = self._rows[name]
        return int(self.image.sections.start[row]) + body_offset(self.image, row)

    def addend(self, name: str, offset: int) -> int:
        """What an ELF object's relocation adds to one of the first fields of a section."""
        if self._symbol_table == NOWHERE:
            return 0
        if name not in self._addends:
            from binheft.formats.elf.relocations import leading_addends

            explicit = f"rela.{name}" in self
            table = self[f"rela.{name}" if explicit else f"rel.{name}"]
            symbols = self.image.contents(self._symbol_table)
            self._addends[name] = leading_addends(
                self.image, table, explicit, symbols, _LEADING_RELOCATIONS
            )
        return self._addends[name].get(offset, 0)


def section_key(name: str) -> str:
    """`info` for `.debug_info` in any format's spelling, and `rela.info` for its relocations."""
    prefix, _, key = name.partition("debug_")
    key = "str_offsets" if key == "str_offs" else key
    return prefix[1:] + key if prefix in _RELOCATION_PREFIXES else key


def unpacked(image: Image, row: int) -> Bytes:
    """The contents of a debug section, less the format's wrapping."""
    stored = image.contents(row)
    if compression := _compression(image, row):
        method, size, header = compression
        return _inflate(image.sections.name.text(row), stored[header:], method, size)
    if image.format == Format.PE:
        # The file rounds a PE's sections up with zeros.
        return stored[: image.sections.vm_size[row] or len(stored)]
    return stored[body_offset(image, row) :]


def _compression(image: Image, row: int) -> tuple[int, int, int] | None:
    """The method, the inflated size and the size of the header."""
    stored = image.contents(row)
    if image.sections.flags[row] & SectionFlag.COMPRESSED:
        header = struct.Struct(image.byte_order + ("I4xQ8x" if image.pointer_size == 8 else "II4x"))
        if len(stored) < header.size:
            raise MalformedError(f"section {image.sections.name.text(row)} lacks its header")
        method, size = header.unpack_from(stored.data)
        return method, size, header.size
    if b"zdebug" in image.sections.name.raw(row) and stored[:4].tobytes() == b"ZLIB":
        return _ZLIB, int.from_bytes(stored[4:12].tobytes(), "big"), 12
    return None


def _inflate(name: str, stored: Bytes, method: int, size: int) -> Bytes:
    inflates = f"section {name} inflates to {format_size(size)}"
    if size > MAX_INFLATED_SIZE:
        raise TooLargeError(f"{inflates}; the limit is {format_size(MAX_INFLATED_SIZE)}")
    if method not in (_ZLIB, _ZSTD):
        raise MalformedError(f"section {name} is compressed by unknown method {method}")
    try:
        result = np.empty(size, np.uint8)
    except MemoryError as error:
        raise TooLargeError(f"{inflates}, more than the memory that is free") from error
    done = 0
    for chunk in _zlib_chunks(name, stored) if method == _ZLIB else _zstd_chunks(name, stored):
        start, done = done, done + len(chunk)
        if done > size:
            break
        result[start:done] = np.frombuffer(chunk, np.uint8)
    if done != size:
        raise MalformedError(f"section {name} does not inflate to the size that it declares")
    return result


def _zlib_chunks(name: str, stored: Bytes) -> Iterator[bytes]:
    inflater = zlib.decompressobj()
    # Deflate expands at most about a thousandfold, which bounds each chunk.
    step = _CHUNK // 16
    try:
        for start in range(0, len(stored), step):
            yield inflater.decompress(stored[start : start + step].data)
    except zlib.error as error:
        raise MalformedError(f"section {name} does not inflate") from error


def _zstd_chunks(name: str, stored: Bytes) -> Iterator[bytes]:
    import zstandard

    reader = zstandard.ZstdDecompressor().stream_reader(stored.data, read_across_frames=True)
    try:
        while chunk := reader.read(_CHUNK):
            yield chunk
    except zstandard.ZstdError as error:
        raise MalformedError(f"section {name} does not inflate") from error
