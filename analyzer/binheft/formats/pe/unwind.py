"""The exception table (.pdata), and the unwind data (.xdata) that it points to."""

from __future__ import annotations

import numpy as np

from binheft.formats.coff.headers import AMD64, ARM64, ARM64EC, ARM64X, ARMNT
from binheft.formats.pe.headers import Directory
from binheft.formats.pe.mapping import Mapping
from binheft.model.arrays import Ints, among, factorize, ints
from binheft.model.image import Claim, Kind, Ranges

RECORD_SIZES = {AMD64: 12, ARM64: 8, ARM64EC: 8, ARM64X: 8, ARMNT: 8}
"""Of a .pdata record. 32-bit x86 has none."""

_HANDLER_FLAGS, _CHAINED_FLAG = 3 << 3, 4 << 3
_LONGEST_CHAIN = 32
# A handler's own tables follow the unwind codes, in a layout that only the handler knows. They
# are taken to reach the next function's unwind data, unless that is further off than this.
_LONGEST_HANDLER_DATA = 1 << 16
_FUNCTION_INFO_MAGICS = (0x19930520, 0x19930521, 0x19930522)
_FUNCTION_INFO_SIZE = 40
_DATA = "[unwind data]"


class Unwind:
    """One row a .pdata record. Places are RVAs."""

    def __init__(self, mapping: Mapping) -> None:
        self._mapping = mapping
        machine = int(mapping.headers.coff.machine[0])
        self._step = RECORD_SIZES.get(machine, 8)
        words = mapping.directory(Directory.EXCEPTIONS, "<u4")
        count = len(words) * 4 // self._step if machine in RECORD_SIZES else 0
        table = ints(words[: count * self._step // 4]).reshape(count, self._step // 4)
        # An incremental link leaves records of zeros, to fill later.
        self._rows = np.flatnonzero(table[:, 0])
        table = table[self._rows]
        if machine == AMD64:
            self._read_x64(table)
        else:
            self._read_arm(table, machine != ARMNT)

    def _read_x64(self, table: Ints) -> None:
        read = self._mapping.read
        self._begin, self._length = table[:, 0], table[:, 1] - table[:, 0]
        # With its low bit set, the last word points at another record and not at unwind data.
        self._info = np.where(table[:, 2] & 1, 0, table[:, 2])
        head = read(self._info, "<u4")
        chained = head & _CHAINED_FLAG != 0
        self._handled = (head & _HANDLER_FLAGS != 0) & ~chained
        self._size = _x64_codes_size(head) + 4 * self._handled + 12 * chained
        # Chained data ends with a copy of the record of the part that has the prologue.
        self._owner = self._begin.copy()
        rows, info = np.arange(len(table)), self._info
        for _ in range(_LONGEST_CHAIN):
            chained = head & _CHAINED_FLAG != 0
            rows, parent = rows[chained], (info + _x64_codes_size(head))[chained]
            self._owner[rows], info = read(parent, "<u4"), read(parent + 8, "<u4")
            head = read(info, "<u4")
            if not len(rows):
                break

    def _read_arm(self, table: Ints, wide: bool) -> None:
        read, word = self._mapping.read, table[:, 1]
        self._owner = self._begin = table[:, 0] & ~1
        packed = word & 3 != 0
        self._info = np.where(packed, 0, word)
        head = read(self._info, "<u4")
        self._length = np.where(packed, word >> 2 & 0x7FF, head & 0x3FFFF) * (4 if wide else 2)
        epilogues = head >> (22 if wide else 23) & 0x1F
        code_words = head >> (27 if wide else 28)
        extended = (epilogues == 0) & (code_words == 0)
        second = read(self._info + 4, "<u4")
        epilogues = np.where(extended, second & 0xFFFF, epilogues)
        code_words = np.where(extended, second >> 16 & 0xFF, code_words)
        self._handled = head >> 20 & 1 != 0
        scopes = np.where(head >> 21 & 1, 0, epilogues)
        self._size = 4 * (1 + extended + scopes + code_words + self._handled)

    def functions(self) -> Ranges:
        """A function's chained parts are joined to it where they follow one another."""
        order = np.argsort(self._begin, kind="stable")
        order = order[self._length[order] > 0]
        begin, length, owner = self._begin[order], self._length[order], self._owner[order]
        first = np.ones(len(order), bool)
        first[1:] = (begin[1:] != (begin + length)[:-1]) | (owner[1:] != owner[:-1])
        sizes = np.add.reduceat(length, np.flatnonzero(first)) if len(order) else length
        held = self._mapping.claim(Kind.FUNCTION, "", begin[first], sizes)
        return Ranges(held.position, held.size)

    def claims(self) -> list[Claim]:
        mapping = self._mapping
        cause = mapping.position(self._owner)
        table = mapping.headers.directories.get(Directory.EXCEPTIONS, (0, 0))[0]
        records = table + self._rows * self._step
        # Functions with equal prologues share their unwind data, and the first is charged.
        _, rows = factorize(self._info)
        rows = rows[self._info[rows] > 0]
        info, size, handled = self._info[rows], self._size[rows], self._handled[rows]
        gap = np.diff(info, append=info[-1:])
        reaches = handled & (gap > size) & (gap <= _LONGEST_HANDLER_DATA)
        # __CxxFrameHandler3 is given a FuncInfo, which MSVC puts among ordinary constants.
        tables = mapping.read(np.where(handled, info + size, 0), "<u4")
        tables[~among(mapping.read(tables, "<u4") & 0x1FFFFFFF, _FUNCTION_INFO_MAGICS)] = 0
        return [
            mapping.claim(Kind.UNWIND, "[exception table]", records, self._step, cause),
            mapping.claim(Kind.UNWIND, _DATA, info, np.where(reaches, gap, size), cause[rows]),
            mapping.claim(Kind.UNWIND, _DATA, tables, _FUNCTION_INFO_SIZE, cause[rows]),
        ]


def _x64_codes_size(head: Ints) -> Ints:
    """The header and the two-byte codes, of which there is always an even number."""
    return 4 + 2 * ((head >> 16 & 0xFF) + 1 & ~1)
