"""What a reader makes of a file, whatever its format. Places are positions: see sections.py."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from enum import IntEnum
from functools import cached_property
from operator import index
from typing import Literal, NamedTuple, SupportsIndex

import numpy as np

from binheft.model.arrays import (
    NOWHERE,
    Bools,
    Bytes,
    Ints,
    among,
    containing,
    filled,
    gather,
    ints,
    pick,
    rows_of,
)
from binheft.model.columns import Columns
from binheft.model.errors import MalformedError
from binheft.model.frozen import frozen
from binheft.model.names import Names
from binheft.model.platforms import Architecture, Format
from binheft.model.regions import Firmware
from binheft.model.sections import Sections
from binheft.model.symbols import Symbols

_UPX = re.compile(rb"UPX!|UPX0\0")


class Kind(IntEnum):
    """What a range of bytes is."""

    SYMBOL = 0
    STRING = 1
    WIDE_STRING = 2
    VTABLE = 3
    RTTI = 4
    JUMP_TABLE = 5
    CONSTANT = 6
    POINTER_TABLE = 7
    UNWIND = 8
    RELOCATION = 9
    SYMBOL_ENTRY = 10
    STRUCTURE = 11
    """A header or table that the format defines, such as a PE's import directory."""
    FUNCTION = 12
    """Code that an unwind table knows to be one function, though no symbol names it."""
    PADDING = 13
    UNNAMED = 14


@frozen
class Ranges(Columns):
    position: Ints = field(default_factory=ints)
    size: Ints = field(default_factory=ints)

    @property
    def end(self) -> Ints:
        return self.position + self.size

    def at(self, positions: Ints) -> Ints:
        """Of sorted, disjoint ranges: the one that holds each position, or NOWHERE."""
        return containing(self.position, self.end, positions)


@frozen
class Claim:
    """Ranges of one kind that a reader can account for, though no symbol covers them."""

    kind: Kind
    label: str
    """The bracketed name of the ranges that have no cause: `[import directory]`."""
    position: Ints
    size: Ints
    cause: Ints | None = None
    """For each range, a position in the symbol that it is charged to, or NOWHERE."""

    @property
    def causes(self) -> Ints:
        return filled(len(self.position), NOWHERE) if self.cause is None else self.cause


@frozen
class References(Columns):
    """The bytes at `source` refer to `target`."""

    source: Ints = field(default_factory=ints)
    target: Ints = field(default_factory=ints)
    """With the addend applied. NOWHERE when this object or image does not define it."""
    symbol: Ints = field(default_factory=ints)
    """The row of `Image.symbols` that the relocation names, or NOWHERE."""

    @staticmethod
    def between(source: Ints, target: Ints) -> References:
        return References(source, target, np.broadcast_to(np.int64(NOWHERE), len(source)))

    def starting_at(self, sources: Ints) -> References:
        """For each source, a reference from just there. Where none is, all else is NOWHERE."""
        rows = np.where(sources < 0, NOWHERE, rows_of(self.source, sources))
        return References(sources, pick(self.target, rows), pick(self.symbol, rows))


@frozen
class Groups:
    """Sections of objects that the linker keeps or drops together."""

    comdat: Ints = field(default_factory=ints)
    """Sections of which the linker takes only the first member's copy with that signature."""
    signature: Names = field(default_factory=Names.of)
    companion: Ints = field(default_factory=ints)
    """Sections kept exactly when their `parent` is: associative, or SHF_LINK_ORDER."""
    parent: Ints = field(default_factory=ints)


@frozen
class Recovered:
    """Symbols that some other table of the file gives."""

    source: str
    """What to call that table among the sources of names. Empty if it is not worth a word."""
    symbols: Symbols


@frozen
class Islands(Ranges):
    """Sorted, disjoint ranges of data in sections of code, with the Class of each."""

    classes: Ints = field(default_factory=ints)


class Mode(IntEnum):
    """How the bytes of 32-bit Arm code are to be read."""

    UNKNOWN = 0
    ARM = 1
    THUMB = 2
    DATA = 3


@frozen
class Modes(Columns):
    """From each of these sorted positions on, the code is in this Mode."""

    position: Ints = field(default_factory=ints)
    mode: Ints = field(default_factory=ints)

    def at(self, positions: Ints) -> Ints:
        return np.append(Mode.UNKNOWN, self.mode)[
            np.searchsorted(self.position, positions, "right")
        ]

    def allow(self, mode: Mode, positions: Ints) -> Bools:
        """Whether each position is in this mode, or may be."""
        return among(self.at(positions), (mode, Mode.UNKNOWN))


class DebugLink(NamedTuple):
    """How an image identifies its separate debug file."""

    identity: bytes = b""
    """The GNU build id, Mach-O UUID or PDB GUID, as stored."""
    path: str = ""
    """The .gnu_debuglink name, or the PDB's path."""
    check: int | None = None
    """The .gnu_debuglink CRC, or the PDB's age."""


@dataclass(eq=False, repr=False)
class Image:
    """A linked file, one slice of a fat file, or objects. Readers override the lazy tables."""

    format: Format
    architecture: Architecture
    linked: bool
    data: Bytes
    """The whole mapped file, also for a slice or member."""
    sections: Sections
    pointer_size: int = 8
    byte_order: Literal["<", ">"] = "<"
    base_address: int = 0
    """The address of the file's first byte."""
    fixed_address: bool = False
    """Never relocated, so pointers in its data have no relocations."""
    segments: Sequence[str] = ()
    members: Names = field(default_factory=Names.of)
    notes: list[str] = field(default_factory=list)
    stored_size: int | None = None
    """In a thin archive: the rest of `data` is its members, which are other files."""
    holds_ir: bool = False
    """Some members hold only compiler IR, so their code, data and references are unknown."""
    has_section_headers: bool = True
    nests_archives: bool = False
    """Some members are archives, which are not opened."""
    load_address: int | None = None
    """Of linked ELF: where its first segment starts."""
    load_alignment: int | None = None
    """Of linked ELF: the least alignment of its segments, and so the largest page that suits."""
    firmware: Firmware | None = None
    """None unless it is made to run with no operating system to load it."""
    scanned: References | None = None
    """What `scanning.data_references` found, which several layers ask for."""

    @cached_property
    def symbols(self) -> Symbols:
        return Symbols.none()

    @cached_property
    def recovered(self) -> list[Recovered]:
        """Names for what the symbol table leaves out."""
        return []

    @cached_property
    def islands(self) -> Islands:
        return Islands()

    @cached_property
    def needed(self) -> tuple[str, ...]:
        """The libraries that it asks the loader for."""
        return ()

    @cached_property
    def modes(self) -> Modes:
        return Modes()

    @cached_property
    def global_pointer(self) -> int | None:
        """The address that code counts from to reach data: that of the GOT, or RISC-V's gp."""
        return None

    @cached_property
    def handlers(self) -> References:
        """Linked images: from each function to its personality routine, and to the types that
        it catches. No relocation is left for either."""
        return References()

    @cached_property
    def stripped(self) -> bool:
        """Only exports have names, so the gap after a symbol says little about its size."""
        return False

    @cached_property
    def references(self) -> References:
        """From static relocations: those of objects, or kept by --emit-relocs. None from debug."""
        return References()

    @cached_property
    def pointers(self) -> References:
        """The pointers that the loader writes: dynamic and base relocations, rebases, binds."""
        return References()

    @cached_property
    def claims(self) -> list[Claim]:
        return []

    @cached_property
    def functions(self) -> Ranges:
        """From unwind tables or function starts, which stripping leaves in place."""
        return Ranges()

    @cached_property
    def entry_points(self) -> Ints:
        """What the loader calls without an export: entry point, init and fini, TLS callbacks."""
        return ints()

    @cached_property
    def initializers(self) -> Ints | None:
        """Linked images: the functions run at load. None where they cannot be found."""
        return None

    @cached_property
    def groups(self) -> Groups:
        return Groups()

    @cached_property
    def debug_link(self) -> DebugLink:
        return DebugLink()

    @cached_property
    def compiler(self) -> str:
        """The compiler and linker versions that the file records, or empty."""
        return ""

    @cached_property
    def optimization(self) -> str:
        """The flag that all the recorded command lines agree on, such as -O2, or empty."""
        return ""

    @cached_property
    def relative_relocations(self) -> Ranges:
        """The entries that `-z pack-relative-relocs` would pack: the word that each one writes,
        and the size of the entry."""
        return Ranges()

    @property
    def is_packed(self) -> bool:
        """UPX compressed it, so that all we can read is the code that unpacks it."""
        return self.linked and _UPX.search(self.data[:1024].tobytes()) is not None

    @contextmanager
    def reading_part(self, what: str) -> Iterator[None]:
        """For a table that the rest can do without: if it cannot be read, a note says so."""
        try:
            yield
        except MalformedError as error:
            if (
                note := f"{what} could not be read, so its names are missing ({error})."
            ) not in self.notes:
                self.notes.append(note)

    def forget(self) -> None:
        """Free the lazy tables, which are read again on demand. Attribution needs three."""
        kept, self.scanned = (self.islands, self.functions, self.stripped), None
        for name in list(vars(self)):
            if isinstance(getattr(type(self), name, None), cached_property):
                delattr(self, name)
        self.islands, self.functions, self.stripped = kept

    def contents(self, section: SupportsIndex) -> Bytes:
        section = index(section)
        offset = self.sections.file_offset[section]
        return self.data[offset : offset + self.sections.file_size[section]]

    def numbers_at(self, positions: Ints, dtype: str) -> Ints:
        """The number at each position, or 0 where the file has none."""
        offsets = self.sections.offset_of(positions)
        held = (offsets >= 0) & (offsets + np.dtype(dtype).itemsize <= len(self.data))
        numbers = filled(len(positions), 0)
        numbers[held] = ints(gather(self.data, offsets[held], dtype))
        return numbers

    def class_at(self, positions: Ints) -> Ints:
        """The Class of the byte at each position, or NOWHERE."""
        classes = pick(self.sections.classes, self.sections.index_of(positions))
        if len(self.islands.position):
            island = self.islands.at(positions)
            classes[island >= 0] = self.islands.classes[island[island >= 0]]
        return classes

    def members_with_only_ir(self) -> Ints:
        """The members that look like objects, but whose code is yet to be compiled."""
        return ints()
