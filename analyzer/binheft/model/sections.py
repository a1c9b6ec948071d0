"""Sections, and the positions that everything else in an image is given in.

A file has two coordinates, file offset and address, and a section may lack either. So the
sections are laid along one line, each as long as the larger of its two sizes. A *position* is a
point on that line: it is in the file while within the section's `file_size`, and in memory while
within its `vm_size`. One partition of the line then covers both spaces exactly once.
"""

from __future__ import annotations

from enum import IntEnum, IntFlag, auto
from functools import cached_property

import numpy as np

from binheft.model.arrays import (
    NOWHERE,
    Bools,
    Ints,
    among,
    containing,
    has_bits,
    ints,
    offsets_of,
    pick,
    run_starts,
    spread,
)
from binheft.model.columns import Columns
from binheft.model.frozen import frozen
from binheft.model.names import Names


class Class(IntEnum):
    """What a section is for, in the same words for every format. Snapshots hold the numbers."""

    CODE = 0
    RODATA = 1
    DATA = 2
    BSS = 3
    TLS = 4
    UNWIND = 5
    LINKING = 6
    DEBUG = 7
    OTHER = 8


PROGRAM = (Class.CODE, Class.RODATA, Class.DATA, Class.BSS, Class.TLS)
"""What the source defines, as against what tools add."""
STORED_PROGRAM = (Class.CODE, Class.RODATA, Class.DATA)
COUNTED_IN_MEMORY = (*PROGRAM, Class.UNWIND)
"""The totals of the other classes are bytes of the file."""
NEEDED_TO_RUN = (*COUNTED_IN_MEMORY, Class.LINKING)


class SectionFlag(IntFlag):
    NONE = 0
    WRITABLE = auto()
    """Written at run time or by the loader, as .data.rel.ro is."""
    STRINGS = auto()
    """Holds nothing but terminated literals."""
    MERGED = auto()
    """The linker keeps one of each equal literal or constant in it."""
    RETAINED = auto()
    """In an object: the linker keeps it even when nothing refers to it."""
    INITIALIZERS = auto()
    """A table of the functions to run at load."""
    COMPRESSED = auto()
    """Starts with an ELF compression header."""
    FILLER = auto()
    """Padding between sections."""
    STUBS = auto()
    """Jumps to what the loader binds, as in a PLT. Each is there only for its callers."""
    SLOTS = auto()
    """Addresses that the linker or loader fills in, as in a GOT. Each only for its users."""
    MADE_UP = auto()
    """No section of the file: we named it, in brackets."""
    LEFTOVER = auto()
    """A table that an editor such as patchelf replaced, and that nothing reads any more."""
    COMDAT = auto()
    """In a COFF object: link.exe and lld may drop it. They keep all others."""


@frozen
class Sections(Columns):
    """One row a section, header or gap. Rows never overlap in the file."""

    name: Names
    """As the file spells it."""
    label: Names
    """As the section view shows it: `.rodata` for an object's `.rodata.x`."""
    classes: Ints
    flags: Ints
    file_offset: Ints
    """Into `Image.data`, also for an archive member or a slice."""
    file_size: Ints
    address: Ints
    """As linked, with a PE's image base. NOWHERE in objects and for what is not loaded."""
    vm_size: Ints
    alignment: Ints
    segment: Ints
    """Index into `Image.segments`, or NOWHERE."""
    member: Ints
    """Index into `Image.members`, or NOWHERE."""

    def __len__(self) -> int:
        return len(self.classes)

    @cached_property
    def extent(self) -> Ints:
        return np.maximum(self.file_size, self.vm_size)

    @cached_property
    def start(self) -> Ints:
        """The position of each section. One is left free between them, so ends stay apart."""
        return offsets_of(self.extent + 1)

    @cached_property
    def end(self) -> Ints:
        return self.start + self.extent

    @property
    def span(self) -> int:
        """The length of the whole line."""
        return int(self.extent.sum()) + len(self)

    def has(self, flag: SectionFlag) -> Bools:
        return has_bits(self.flags, flag)

    def of_class(self, *classes: Class) -> Bools:
        return among(self.classes, classes)

    def in_class(self, positions: Ints, kind: Class) -> Bools:
        """Whether each position lies in a section of this class."""
        return self._in_any(self.of_class(kind), positions)

    def flagged(self, positions: Ints, flag: SectionFlag) -> Bools:
        """Whether each position lies in a section that has this flag."""
        return self._in_any(self.has(flag), positions)

    def named(self, name: str) -> Ints:
        return ints(np.flatnonzero(self.name.equals(name.encode())))

    def made_up(self, *names: str) -> Ints:
        """Our own rows of these names. A file may call a section anything."""
        rows = np.flatnonzero(self.has(SectionFlag.MADE_UP))
        return rows[self.name.take(rows).equals(*map(str.encode, names))]

    def index_of(self, positions: Ints) -> Ints:
        """The section that holds each position, or NOWHERE."""
        return containing(self.start, self.end, positions)

    def entries(self, rows: Ints, size: int) -> Ints:
        """The position of each entry, in these sections that are tables."""
        return spread(self.start[rows], self.file_size[rows] // size, size)

    def up_to_next(self, starts: Ints) -> Ints:
        """How far it is from each of these sorted positions to the next, or its section's end."""
        following = np.append(starts, self.span)[1:]
        return ints(np.minimum(following, self.end[self.index_of(starts)]) - starts)

    def at_address(self, addresses: Ints) -> Ints:
        """The position of each address, or NOWHERE. Of overlays, it is in the longest."""
        return self._locate(self._by_address, self.address, self.vm_size, addresses)

    def at_address_from(self, sources: Ints, addresses: Ints) -> Ints:
        """As `at_address`, but code in an overlay means its own, and not another in that place."""
        found = self.at_address(addresses)
        if len(self._by_address) == np.count_nonzero(self.is_addressed):
            return found
        own = self.index_of(sources)
        within = addresses - self.address[own]
        return np.where(
            (within >= 0) & (within < self.vm_size[own]), self.start[own] + within, found
        )

    def at_offset(self, offsets: Ints) -> Ints:
        """The position of each offset into `Image.data`, or NOWHERE."""
        return self._locate(self._by_offset, self.file_offset, self.file_size, offsets)

    def address_of(self, positions: Ints) -> Ints:
        """The address of each position, or NOWHERE."""
        return self._project(self.address, self.vm_size, positions)

    def offset_of(self, positions: Ints) -> Ints:
        """The offset into `Image.data` of each position, or NOWHERE."""
        return self._project(self.file_offset, self.file_size, positions)

    @property
    def is_addressed(self) -> Bools:
        return (self.vm_size > 0) & np.not_equal(self.address, NOWHERE)

    @cached_property
    def _by_address(self) -> Ints:
        """Without those that lie wholly within another."""
        rows = np.flatnonzero(self.is_addressed)
        rows = rows[np.lexsort((-self.vm_size[rows], self.address[rows]))]
        return rows[run_starts(np.maximum.accumulate((self.address + self.vm_size)[rows]))]

    @cached_property
    def _by_offset(self) -> Ints:
        rows = np.flatnonzero(self.file_size > 0)
        return rows[np.argsort(self.file_offset[rows], kind="stable")]

    def _in_any(self, rows: Bools, positions: Ints) -> Bools:
        return containing(self.start[rows], self.end[rows], positions) >= 0

    def _locate(self, rows: Ints, origin: Ints, size: Ints, points: Ints) -> Ints:
        origin = origin[rows]
        found = containing(origin, origin + size[rows], points)
        return np.where(found < 0, NOWHERE, points + pick(self.start[rows] - origin, found))

    def _project(self, origin: Ints, size: Ints, positions: Ints) -> Ints:
        size = np.where(origin == NOWHERE, 0, size)
        found = containing(self.start, self.start + size, positions)
        return np.where(found < 0, NOWHERE, positions + pick(origin - self.start, found))
