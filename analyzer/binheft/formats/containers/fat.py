"""A fat file, which holds one Mach-O image or archive for each architecture."""

import struct
from collections.abc import Sequence

from binheft.formats import layout
from binheft.formats.containers import Container, Member
from binheft.formats.layout import Section, require
from binheft.formats.macho.commands import architecture
from binheft.model.arrays import Bytes
from binheft.model.errors import MalformedError
from binheft.model.sections import Class

HEADER_ROW = "[fat header]"

_HEADER = struct.Struct(">II")
_ENTRIES = {0xCAFEBABE: struct.Struct(">IIIII"), 0xCAFEBABF: struct.Struct(">IIQQI4x")}
_LARGEST_ALIGNMENT_POWER = 15


def read_fat(data: Bytes) -> Container:
    """Each member is named after its architecture."""
    entries, header_size = _table(data)
    slices = [
        Member.plain(architecture(cpu, subtype), data, offset, size)
        for cpu, subtype, offset, size, _ in entries
    ]
    if not slices:
        raise MalformedError("is a fat file with no slices")
    reached = header_size
    for member in sorted(slices, key=lambda member: member.offset):
        require(f"the {member.name} slice", member.offset, member.size, len(data))
        if member.offset < reached or not member.size:
            raise MalformedError(f"damaged: the {member.name} slice is empty or overlaps another")
        reached = member.offset + member.size
    rows = [Section(HEADER_ROW, Class.OTHER, 0, header_size)]
    rows += [Section(own.name, Class.OTHER, own.offset, own.size) for own in slices]
    own = layout.cover(layout.sections_of(rows), data, layout.whole(0, len(data)))
    own.file_size[1 : len(rows)] = 0
    return Container(data, slices, own)


def fat_overhead(data: Bytes, sizes: Sequence[int]) -> int:
    """The header and padding that the file would have if its slices had these sizes."""
    entries, end = _table(data)
    for (*_, power), size in sorted(zip(entries, sizes, strict=True), key=lambda pair: pair[0][2]):
        end += -end % (1 << min(power, _LARGEST_ALIGNMENT_POWER)) + size
    return end - sum(sizes)


def _table(data: Bytes) -> tuple[list[tuple[int, ...]], int]:
    require("the fat header", 0, _HEADER.size, len(data))
    magic, count = _HEADER.unpack_from(data.data)
    end = _HEADER.size + count * _ENTRIES[magic].size
    require("the fat header", 0, end, len(data))
    return list(_ENTRIES[magic].iter_unpack(data.data[_HEADER.size : end])), end
