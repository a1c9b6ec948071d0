"""The export directory. pefile's stops at 8,192 names, and at the first that is not ASCII."""

from __future__ import annotations

import numpy as np

from binheft.formats.coff.headers import ARMNT
from binheft.formats.pe.headers import Directory
from binheft.formats.pe.mapping import Mapping
from binheft.formats.tables import exported_symbols
from binheft.model.arrays import NOWHERE, Ints, ints
from binheft.model.errors import MalformedError
from binheft.model.image import Claim, Kind
from binheft.model.names import Names
from binheft.model.sections import Class
from binheft.model.symbols import Symbols

_FIELDS = ("module", "base", "slots", "names", "slot_table", "name_table", "ordinal_table")
_DIRECTORY = np.dtype([("versions", "V12"), *((field, "<u4") for field in _FIELDS)])
_LABEL = "[export directory]"


class Exports:
    def __init__(self, mapping: Mapping) -> None:
        self._mapping = mapping
        start, size = mapping.headers.directories.get(Directory.EXPORTS, (0, 0))
        found = mapping.table(start, _DIRECTORY, 1)
        self._header = {field: int(found[field].sum()) for field in _FIELDS}
        slots = self._table("slot_table", "slots", "<u4")
        self._name_rva = self._table("name_table", "names", "<u4")
        self._slot = self._table("ordinal_table", "names", "<u2")
        if (self._slot >= len(slots)).any():
            raise MalformedError("damaged: an exported name has no address")
        # An address inside the directory is the name of another DLL's export, forwarded.
        forwarded = (slots >= start) & (slots < start + size)
        self._target = np.where(forwarded, NOWHERE, mapping.position(slots))
        if mapping.headers.coff.machine[0] == ARMNT:
            # The low bit of a function's address selects Thumb code.
            self._target -= (slots & 1) * mapping.sections.in_class(self._target, Class.CODE)
        self._names = mapping.strings(self._name_rva)

    def _table(self, table: str, count: str, dtype: str) -> Ints:
        values = self._mapping.table(self._header[table], dtype, self._header[count])
        if len(values) < self._header[count]:
            raise MalformedError("damaged: the export table runs past the end of its section")
        return ints(values)

    def symbols(self) -> Symbols:
        unnamed = self._target >= 0
        unnamed[self._slot] = False
        slots = np.flatnonzero(unnamed)
        ordinals = Names.of(f"ordinal {slot + self._header['base']}" for slot in slots.tolist())
        position = self._target[np.concatenate([self._slot, slots])]
        names = Names.concat([self._names, ordinals])
        return exported_symbols(self._mapping.sections, names, position)

    def claims(self) -> list[Claim]:
        """The entries that each export causes. The directory's own claim takes the rest."""
        claim, header, kind = self._mapping.claim, self._header, Kind.SYMBOL_ENTRY
        slot, name = np.arange(len(self._target)), np.arange(len(self._slot))
        cause = self._target[self._slot]
        return [
            claim(kind, _LABEL, header["slot_table"] + 4 * slot, 4, self._target),
            claim(kind, _LABEL, header["name_table"] + 4 * name, 4, cause),
            claim(kind, _LABEL, header["ordinal_table"] + 2 * name, 2, cause),
            claim(kind, _LABEL, self._name_rva, self._names.lengths + 1, cause),
        ]
