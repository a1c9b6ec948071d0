"""The packed forms of ELF relocations: RELR, CREL and Android's APS2."""

from functools import partial
from typing import NamedTuple

import numpy as np

from binheft.formats.leb128 import Cursor
from binheft.model.arrays import Bytes, Ints, ints
from binheft.model.errors import MalformedError

_WHAT = "a table of packed relocations"


class Unpacked(NamedTuple):
    offset: Ints
    symbol: Ints
    type: Ints
    addend: Ints
    has_addends: bool


def unpack_relr(content: Bytes, word: str) -> Ints:
    """The addresses. An even word is one; an odd word is a bitmap of the words that follow."""
    size = np.dtype(word).itemsize
    words = content[: len(content) // size * size].view(word).astype(np.uint64)
    is_address = (words & np.uint64(1)) == 0
    index = np.arange(len(words))
    last = np.maximum.accumulate(np.where(is_address, index, 0))
    bits = 8 * size - 1
    base = ints(words[last]) + (index - last - 1) * bits * size
    bitmaps = np.where(is_address, np.uint64(0), words & ~np.uint64(1)).astype("<u8")
    row, bit = np.divmod(
        np.flatnonzero(np.unpackbits(bitmaps.view(np.uint8), bitorder="little")), 64
    )
    return np.sort(np.concatenate([ints(words[is_address]), base[row] + bit * size]))


def _columns(rows: list[tuple[int, int, int, int]], word_size: int, addends: bool) -> Unpacked:
    """Deltas wrap around at the width of an address."""
    table = np.array([value % 2**64 for row in rows for value in row], np.uint64).reshape(-1, 4)
    offset, symbol, kind, addend = table.T
    return Unpacked(
        ints(offset.astype(f"u{word_size}")),
        ints(symbol.astype(np.uint32)),
        ints(kind.astype(np.uint32)),
        ints(addend.astype(f"i{word_size}")),
        addends,
    )


def unpack_crel(content: Bytes, word_size: int) -> Unpacked:
    stream = Cursor(content, 0, len(content), _WHAT)
    signed = partial(stream.number, signed=True)
    header = stream.number()
    has_addends, shift = bool(header & 4), header & 3
    flag_bits = 3 if has_addends else 2
    rows = []
    offset = symbol = kind = addend = 0
    for _ in range(header >> 3):
        first = stream.byte()
        offset += (first & 0x7F) >> flag_bits
        if first & 0x80:
            offset += stream.number() << 7 - flag_bits
        symbol += signed() if first & 1 else 0
        kind += signed() if first & 2 else 0
        addend += signed() if first & 4 and has_addends else 0
        rows.append((offset << shift, symbol, kind, addend))
    return _columns(rows, word_size, has_addends)


def unpack_android(content: Bytes, word_size: int, has_addends: bool, most: int) -> Unpacked:
    """`most` bounds the count, since a group can repeat an entry without using any bytes."""
    same_info, same_step, same_addend, with_addend = 1, 2, 4, 8
    stream = Cursor(content, 4, len(content), _WHAT)
    signed = partial(stream.number, signed=True)
    count, offset = signed(), signed()
    if content[:4].tobytes() != b"APS2" or count > most:
        raise MalformedError("damaged: Android packed relocations have a bad header")
    type_bits = 32 if word_size == 8 else 8
    rows: list[tuple[int, int, int, int]] = []
    addend = 0
    while len(rows) < count:
        size, flags = signed(), signed()
        step = signed() if flags & same_step else 0
        info = signed() if flags & same_info else 0
        if not flags & with_addend:
            addend = 0
        elif flags & same_addend:
            addend += signed()
        for _ in range(min(size, count - len(rows))):
            offset += step if flags & same_step else signed()
            info = info if flags & same_info else signed()
            if flags & with_addend and not flags & same_addend:
                addend += signed()
            rows.append((offset, info >> type_bits, info % (1 << type_bits), addend))
    return _columns(rows, word_size, has_addends)
