"""What debug information and linker maps add to an image."""

from dataclasses import dataclass, field

from binheft.model.arrays import Ints
from binheft.model.frozen import frozen
from binheft.model.ranges import NamedRanges
from binheft.model.regions import Region
from binheft.model.symbols import Symbols


@frozen
class Origins:
    """Ranges, each from one compile unit. They may overlap; the earlier in position wins."""

    position: Ints
    size: Ints
    """0 means the whole of whichever symbol is at that position."""
    origin: Ints
    """Index into `units` and `libraries`."""
    units: list[str]
    """The source file where known, else the object file. Directories are split by `/`."""
    libraries: list[str]
    """The file name of each unit's static library; empty when linked directly or unknown."""
    exact_pieces: bool = False
    """Each range is one input section, so no symbol runs past its end."""
    producers: dict[str, str] = field(default_factory=dict)
    """By unit: its compiler, and the flags that this recorded."""


@dataclass(eq=False, repr=False)
class DebugInfo:
    origins: list[Origins] = field(default_factory=list)
    """The more trusted first."""
    symbols: Symbols = field(default_factory=Symbols.none)
    """Names beyond the image's own."""
    sources: list[str] = field(default_factory=list)
    """Where they came from, for the user: `PDB schemas.pdb`."""
    notes: list[str] = field(default_factory=list)
    views: dict[str, NamedRanges] = field(default_factory=dict)
    """Of those asked for, the ones that it can give."""
    regions: tuple[Region, ...] = ()
    """The linker script's, from a map."""
