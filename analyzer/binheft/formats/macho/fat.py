"""The table of a fat file, which holds one Mach-O image or archive for each architecture."""

import struct

from binheft.formats.layout import require
from binheft.formats.macho.commands import architecture
from binheft.model.arrays import Bytes
from binheft.model.errors import MalformedError

_HEADER = struct.Struct(">II")
_ENTRIES = {0xCAFEBABE: struct.Struct(">IIII4x"), 0xCAFEBABF: struct.Struct(">IIQQ8x")}


def read_fat(data: Bytes) -> list[tuple[str, int, int]]:
    """The architecture, offset and size of each slice."""
    require("the fat header", 0, _HEADER.size, len(data))
    magic, count = _HEADER.unpack_from(data.data)
    entry = _ENTRIES[magic]
    reached = _HEADER.size + count * entry.size
    require("the fat header", 0, reached, len(data))
    slices = [
        (architecture(cpu, subtype), offset, size)
        for cpu, subtype, offset, size in entry.iter_unpack(data.data[_HEADER.size : reached])
    ]
    if not slices:
        raise MalformedError("is a fat file with no slices")
    for name, offset, size in sorted(slices, key=lambda found: found[1]):
        require(f"the {name} slice", offset, size, len(data))
        if offset < reached or not size:
            raise MalformedError(f"damaged: the {name} slice is empty or overlaps another")
        reached = offset + size
    return slices
