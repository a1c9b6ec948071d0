"""ELF's sorted indexes of unwind records, which have one entry a function."""

from functools import cached_property

import numpy as np

from binheft.formats.eh_frame import exception_tables
from binheft.formats.machines.machine import signed
from binheft.formats.scanning import without_thumb_bit
from binheft.model.arrays import NOWHERE, Ints, among, distinct, filled, ints, spread
from binheft.model.image import Claim, Image, Kind, Ranges, References
from binheft.model.sections import Class

_INDEX = "[unwind index]"
# Version 1, a 32-bit pointer and count, and entries of two 32-bit offsets from the index itself.
_USUAL_INDEX = b"\x01\x1b\x03\x3b"
_CANNOT_UNWIND, _INLINE = 1, 1 << 31
_LONGEST_WITHOUT_UNWINDING = 1 << 12
"""The linker gives one entry to any run of code that cannot be unwound, however long."""


def frame_index(image: Image) -> list[Claim]:
    sections, claims = image.sections, []
    for section in sections.named(".eh_frame_hdr"):
        content = image.contents(section)
        if content[:4].tobytes() == _USUAL_INDEX and len(content) >= 12:
            count = (len(content) - 12) // 8
            offsets = content[12 : 12 + 8 * count].view(f"{image.byte_order}i4")[::2]
            function = sections.at_address(sections.address[section] + ints(offsets))
            entry = sections.start[section] + 12 + 8 * np.arange(count)
            claims.append(Claim(Kind.UNWIND, _INDEX, entry, filled(count, 8), function))
    return claims


class ArmIndex:
    """.ARM.exidx. An entry is the distance to a function, then its unwinding or the distance to
    a table in .ARM.extab that has it."""

    def __init__(self, image: Image, rows: Ints) -> None:
        self._image, self._word = image, f"{image.byte_order}u4"
        self._entry = image.sections.entries(rows, 8)
        self._function = self._followed(self._entry)
        self._unwinding = image.numbers_at(self._entry + 4, self._word)

    def _followed(self, fields: Ints) -> Ints:
        """Where each 31-bit distance leads."""
        image, sections = self._image, self._image.sections
        if not image.linked and len(fields):
            # Another relocation at the same place may ask for a personality routine.
            found = image.references
            return found.take(found.target >= 0).starting_at(fields).target
        address = sections.address_of(fields) + signed(image.numbers_at(fields, self._word), 31)
        return without_thumb_bit(image, sections.at_address(address))

    @cached_property
    def _tables(self) -> Claim:
        in_table = (self._unwinding != _CANNOT_UNWIND) & (self._unwinding < _INLINE)
        table = np.where(in_table, self._followed(self._entry + 4), NOWHERE)
        return exception_tables(self._image, table, self._function)

    def claims(self) -> list[Claim]:
        size = filled(len(self._entry), 8)
        return [Claim(Kind.UNWIND, _INDEX, self._entry, size, self._function), self._tables]

    def functions(self) -> Ranges:
        """Each reaches the next entry. Neighbours that unwind alike may share one."""
        start = distinct(self._function[self._image.class_at(self._function) == Class.CODE])
        size = self._image.sections.up_to_next(start)
        opaque = among(start, self._function[self._unwinding == _CANNOT_UNWIND])
        return Ranges(start, size).take(~opaque | (size <= _LONGEST_WITHOUT_UNWINDING))

    def handlers(self) -> References:
        """A table starts with the distance to its personality routine, and ends with those to
        the types that it catches."""
        image, sections, tables = self._image, self._image.sections, self._tables
        function = tables.causes
        routine = References.between(function, self._followed(tables.position))
        has_routine = image.numbers_at(tables.position, self._word) < _INLINE
        counts = tables.size // 4 * has_routine
        word = spread(tables.position, counts, 4)
        distance = image.numbers_at(word, f"{image.byte_order}i4")
        target = sections.at_address(sections.address_of(word) + distance)
        is_type = (distance % 4 == 0) & among(image.class_at(target), (Class.RODATA, Class.LINKING))
        types = References.between(np.repeat(function, counts), target)
        return References.concat([routine.take(has_routine), types.take(is_type)])
