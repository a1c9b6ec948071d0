"""MiniDebugInfo: the symbols of a stripped file's functions, kept as an xz-compressed ELF file."""

import numpy as np

from binheft.formats import layout
from binheft.formats.elf import headers as elf
from binheft.formats.elf.headers import Type
from binheft.formats.elf.symbols import SymbolType, read_entries
from binheft.formats.scanning import without_thumb_bit
from binheft.model.arrays import Bytes, among, ints
from binheft.model.errors import MalformedError
from binheft.model.image import Image
from binheft.model.symbols import SymbolFlag, Symbols

SOURCE = "MiniDebugInfo"
MOST_UNPACKED = 256 << 20


def mini_symbols(image: Image) -> Symbols:
    """Those that the image's own table lacks."""
    for row in image.sections.named(".gnu_debugdata")[:1] if image.stripped else ():
        with image.reading_part(f"{SOURCE} (.gnu_debugdata)"):
            found = _symbols(image, _unpacked(image.contents(row)))
            return found.take(~among(found.position, image.symbols.position))
    return Symbols.none()


def _symbols(image: Image, inner: Bytes) -> Symbols:
    whole = layout.whole(0, len(inner))
    flavour = elf.flavour_of(inner, whole)
    files = elf.read_file_headers(inner, whole, flavour)
    headers = elf.read_section_headers(inner, whole, flavour, files)
    for table in headers.of_type(Type.SYMTAB, Type.DYNSYM, Type.SYMTAB_SHNDX).tolist():
        layout.require(
            "a symbol table", int(headers.offset[table]), int(headers.size[table]), len(inner)
        )
    entries = read_entries(inner, flavour, headers)
    position = without_thumb_bit(image, image.sections.at_address(entries.value))
    flags = entries.is_function * SymbolFlag.FUNCTION + ~entries.is_local * SymbolFlag.GLOBAL
    size = np.clip(entries.size, 0, image.sections.span)
    found = Symbols.of(entries.names(inner, headers), position, size, ints(flags))
    is_placed = entries.is_function | (entries.type == SymbolType.OBJECT)
    return found.take(is_placed & (entries.section > 0) & (position >= 0))


def _unpacked(content: Bytes) -> Bytes:
    import lzma

    unpacker = lzma.LZMADecompressor(lzma.FORMAT_XZ, memlimit=MOST_UNPACKED)
    try:
        inner = unpacker.decompress(content.tobytes(), MOST_UNPACKED + 1)
    except lzma.LZMAError as error:
        raise MalformedError(f"damaged: {error}") from error
    if len(inner) > MOST_UNPACKED:
        raise MalformedError(f"it unpacks to more than the limit of {MOST_UNPACKED >> 20} MiB")
    if not unpacker.eof or not inner.startswith(b"\x7fELF"):
        raise MalformedError("damaged: it does not hold a whole ELF file")
    return np.frombuffer(inner, np.uint8)
