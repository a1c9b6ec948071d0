"""What any linker's map says, before it is matched to the binary."""

from dataclasses import dataclass, field
from typing import NamedTuple

from binheft.model.platforms import Format

NO_OBJECT = b""
"""The object of what the linker made, or pooled from several objects."""


class Entry(NamedTuple):
    """An input section or a symbol."""

    section: int
    """Index into `Listing.sections`."""
    address: int
    size: int
    """0 for a symbol whose size the map does not give."""
    file: bytes
    name: bytes = b""
    is_local: bool = False


class OutputSection(NamedTuple):
    name: bytes
    address: int
    size: int


@dataclass
class Listing:
    linker: str
    formats: tuple[Format, ...]
    """The formats of the binaries that have maps of this layout."""
    sections: list[OutputSection] = field(default_factory=list)
    pieces: list[Entry] = field(default_factory=list)
    symbols: list[Entry] = field(default_factory=list)
    whole_pieces: bool = True
    """Pieces are input sections, and not guesses from one symbol to the next."""
    whole_sections: bool = True
    """`sections` are the binary's, and not parts of them."""
    relative: bool = False
    """Addresses count from the image's base."""
    timestamp: int | None = None
