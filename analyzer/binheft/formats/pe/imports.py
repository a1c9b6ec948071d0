"""The import directory, and the one for DLLs that load on first use."""

from __future__ import annotations

import numpy as np
import ordlookup

from binheft.formats.pe.headers import Directory
from binheft.formats.pe.mapping import Mapping
from binheft.formats.tables import imported_symbols, owners
from binheft.model.arrays import Ints, ints, joined, spread
from binheft.model.errors import MalformedError
from binheft.model.image import Claim, Kind
from binheft.model.names import Names
from binheft.model.symbols import Symbols

_DESCRIPTOR = np.dtype([("lookup", "<u4"), ("bound", "V8"), ("dll", "<u4"), ("addresses", "<u4")])
_DELAY_DESCRIPTOR = np.dtype(
    [
        ("attributes", "<u4"),
        ("dll", "<u4"),
        ("handle", "<u4"),
        ("addresses", "<u4"),
        ("lookup", "<u4"),
        ("rest", "V12"),
    ]
)
_HINT_SIZE = 2
_DIRECTORIES = {
    Directory.IMPORTS: (_DESCRIPTOR, "import"),
    Directory.DELAY_IMPORTS: (_DELAY_DESCRIPTOR, "delay import"),
}


def _ordinal_name(library: bytes, ordinal: int) -> bytes:
    """Winsock and OLE Automation are imported by ordinals that have long been fixed."""
    known: bytes | None = ordlookup.ordLookup(library.lower(), ordinal)
    return known if known and known != b"ord%d" % ordinal else b"ordinal %d" % ordinal


class Imports:
    """One row an imported name or ordinal, of one of the two directories."""

    def __init__(self, mapping: Mapping, directory: Directory) -> None:
        self._mapping = mapping
        layout, self._title = _DIRECTORIES[directory]
        self._start = mapping.headers.directories.get(directory, (0, 0))[0]
        self._dlls = mapping.until_zero(self._start, layout)
        self._addresses = ints(self._dlls["addresses"])
        # Old linkers write no lookup table: the address table holds the names until load.
        self._lookup = np.where(self._dlls["lookup"], ints(self._dlls["lookup"]), self._addresses)
        width = mapping.headers.pointer_size
        tables, room = [], len(mapping.data) // width
        for rva in self._lookup.tolist():
            tables.append(ints(mapping.until_zero(rva, f"<i{width}")))
            room -= len(tables[-1]) + 1
            if room < 0:
                raise MalformedError(f"damaged: the {self._title} tables overlap")
        self._counts = ints([len(table) for table in tables])
        # The top bit marks an import by ordinal, which has no name.
        self._lookups = lookups = joined(tables)
        self._hint = np.where(lookups > 0, lookups & 0x7FFFFFFF, 0)
        self._names = mapping.strings(np.where(self._hint, self._hint + _HINT_SIZE, 0))
        self.libraries = mapping.strings(ints(self._dlls["dll"]))

    @property
    def slots(self) -> Ints:
        """The position of the pointer that the loader fills for each row."""
        width = self._mapping.headers.pointer_size
        return self._mapping.position(spread(self._addresses, self._counts, width))

    def symbols(self) -> Symbols:
        rows = np.flatnonzero(self._lookups < 0)
        libraries = self.libraries.take(owners(self._counts)[rows]).tolist()
        ordinals = map(_ordinal_name, libraries, (self._lookups[rows] & 0xFFFF).tolist())
        return imported_symbols(self._names.replaced(rows, Names.of(ordinals)))

    def claims(self) -> list[Claim]:
        claim, kind = self._mapping.claim, Kind.STRUCTURE
        tables = (self._counts + 1) * self._mapping.headers.pointer_size
        directory = (len(self._dlls) + 1) * self._dlls.itemsize
        dll = ints(self._dlls["dll"])
        names = np.concatenate([self._names.lengths + _HINT_SIZE, self.libraries.lengths])
        return [
            claim(kind, f"[{self._title} directory]", self._start, directory),
            claim(kind, f"[{self._title} address table]", self._addresses, tables),
            claim(kind, f"[{self._title} lookup table]", self._lookup, tables),
            # Each name has a NUL, and another if it would end at an odd address.
            claim(
                kind, f"[{self._title} names]", np.concatenate([self._hint, dll]), names + 2 & ~1
            ),
        ]
