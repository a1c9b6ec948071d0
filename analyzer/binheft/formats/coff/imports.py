"""The short members of an import library: a header, a symbol's name and its DLL's."""

from functools import cached_property

import numpy as np

from binheft.formats.coff.headers import ARMNT, I386, architecture
from binheft.formats.layout import Members, cover, unloaded
from binheft.formats.tables import StringTables, without_prefix
from binheft.model.arrays import Bytes, filled, gather, ints
from binheft.model.image import Image
from binheft.model.platforms import Format
from binheft.model.sections import Class
from binheft.model.symbols import SymbolFlag, Symbols

_HEADER = np.dtype(
    {
        "names": ["machine", "size", "type"],
        "formats": ["<u2", "<u4", "<u2"],
        "offsets": [6, 12, 18],
        "itemsize": 20,
    }
)
_IMPORT_CODE = 0


class ImportMembers(Image):
    def __init__(self, data: Bytes, members: Members) -> None:
        count = len(members)
        members.require("the import header", filled(count, 0), filled(count, _HEADER.itemsize))
        self._headers, self._offset = gather(data, members.offset, _HEADER), members.offset
        size = ints(self._headers["size"]) + _HEADER.itemsize
        rows = unloaded("[import entries]", members.offset, size, np.arange(count), Class.LINKING)
        machine = int(self._headers["machine"][0])
        super().__init__(
            Format.COFF,
            architecture(machine),
            False,
            data,
            cover(rows, data, members),
            4 if machine in (I386, ARMNT) else 8,
            members=members.name,
        )

    @cached_property
    def symbols(self) -> Symbols:
        headers, member = self._headers, np.arange(len(self._headers))
        strings = StringTables.read(
            self.data, self._offset + _HEADER.itemsize, ints(headers["size"])
        )
        names = strings.names(member, filled(len(member), 0))
        return Symbols.of(
            without_prefix(names, (headers["machine"] == I386) & names.startswith(b"_")),
            self.sections.start[member],
            self.sections.extent[member],
            int(SymbolFlag.GLOBAL)
            + ints(headers["type"] & 3 == _IMPORT_CODE) * int(SymbolFlag.FUNCTION),
            member,
        )
