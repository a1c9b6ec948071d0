"""MiniDebugInfo: the symbols of a stripped file's functions, kept as an xz-compressed ELF file."""

import lzma

import numpy as np

from binheft.model.arrays import Bytes
from binheft.model.errors import MalformedError

SECTION = ".gnu_debugdata"
MOST_UNPACKED = 256 << 20


def unpacked(content: Bytes) -> Bytes:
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
