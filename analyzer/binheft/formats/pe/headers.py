"""The optional header, data directories and Rich header of a PE."""

from __future__ import annotations

from enum import IntEnum
from typing import NamedTuple

import pefile

from binheft.formats.coff.headers import SECTION_HEADER, Headers
from binheft.formats.layout import require, whole
from binheft.model.arrays import Bytes, as_signed
from binheft.model.errors import MalformedError
from binheft.model.frozen import frozen

LLD_LINK = "lld-link"
_SIGNATURE_POINTER = 0x3C
_RELOCATIONS_STRIPPED = 1
# The products in a Rich header that are MSVC's linker, from Visual Studio 2015 on.
_LINKER_PRODUCT = 0x102
_GNU_LINKER = 2


class Directory(IntEnum):
    EXPORTS = 0
    IMPORTS = 1
    RESOURCES = 2
    EXCEPTIONS = 3
    SIGNATURE = 4
    """The one whose place is a file offset, not an RVA."""
    RELOCATIONS = 5
    DEBUG = 6
    TLS = 9
    LOAD_CONFIGURATION = 10
    BOUND_IMPORTS = 11
    IMPORT_ADDRESSES = 12
    DELAY_IMPORTS = 13
    CLR = 14


class Span(NamedTuple):
    rva: int
    size: int


@frozen
class PeHeaders:
    coff: Headers
    base: int
    pointer_size: int
    size: int
    alignment: int
    file_alignment: int
    entry_point: int
    fixed_address: bool
    linker: str
    directories: dict[Directory, Span]
    """Only those that are present."""


def read_headers(data: Bytes) -> PeHeaders:
    require("the DOS header", 0, _SIGNATURE_POINTER + 4, len(data))
    signature = int(data[_SIGNATURE_POINTER:][:4].view("<u4")[0])
    require("the PE header", signature, 4, len(data))
    if data[signature : signature + 4].tobytes() != b"PE\0\0":
        raise MalformedError("is a DOS or 16-bit Windows program, not a PE")
    coff = Headers.read(data, whole(0, len(data)), signature + 4)
    table_end = int(coff.section_table[0] + coff.section_count[0] * SECTION_HEADER.itemsize)
    try:
        # Given the headers alone, pefile cannot wander through a damaged file.
        parsed = pefile.PE(data=data[:table_end].tobytes(), fast_load=True)
    except pefile.PEFormatError as error:
        raise MalformedError(f"damaged: the PE headers cannot be read: {error.value}") from error
    optional = parsed.OPTIONAL_HEADER
    if parsed.PE_TYPE is None:
        raise MalformedError(f"damaged: the optional header has the magic {optional.Magic:#x}")
    directories = {
        Directory(index): Span(entry.VirtualAddress, entry.Size)
        for index, entry in enumerate(optional.DATA_DIRECTORY)
        if index in set(Directory) and entry.VirtualAddress and entry.Size
    }
    return PeHeaders(
        coff,
        as_signed(optional.ImageBase),
        8 if parsed.PE_TYPE == pefile.OPTIONAL_HEADER_MAGIC_PE_PLUS else 4,
        max(optional.SizeOfHeaders, table_end),
        optional.SectionAlignment,
        optional.FileAlignment,
        optional.AddressOfEntryPoint,
        bool(parsed.FILE_HEADER.Characteristics & _RELOCATIONS_STRIPPED),
        _linker(parsed),
        directories,
    )


def _linker(parsed: pefile.PE) -> str:
    major = parsed.OPTIONAL_HEADER.MajorLinkerVersion
    version = f"{major}.{parsed.OPTIONAL_HEADER.MinorLinkerVersion}"
    if rich := parsed.parse_rich_header():
        builds = [tool & 0xFFFF for tool in rich["values"][::2] if tool >> 16 == _LINKER_PRODUCT]
        return f"MSVC {version}.{builds[-1]}" if builds else f"MSVC {version}"
    if major == _GNU_LINKER:
        return f"GNU ld {version}"
    # lld writes no Rich header, and calls itself 14.0 whatever its version.
    return LLD_LINK if version == "14.0" else ""
