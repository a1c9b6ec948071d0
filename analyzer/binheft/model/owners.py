"""Who owns some bytes, as data. The name that a row shows is made from this, last."""

from enum import IntEnum
from typing import NamedTuple


class Role(IntEnum):
    """What an owner's name stands for."""

    NAMED = 0
    """Something that the binary or its sources name: a symbol, a section, a file."""
    NAMELESS = 1
    """One string or function that has no name, so we describe it: `[function at 0x1040]`."""
    POOL = 2
    """Bytes that we gather under a label of our own: `[padding]`, `[unknown unit]`."""


class Owner(NamedTuple):
    """Two rows are about one thing when their owners are equal."""

    name: str
    """Demangled, and with nothing added to tell it from another."""
    role: Role = Role.NAMED
    symbol: str = ""
    """A symbol's mangled name. In a comparison, less what differs from build to build."""
    scope: str = ""
    """The file of a local symbol."""
    member: str = ""
    """The archive member that defines a symbol, unless the linker keeps one of many copies."""
    ordinal: int = 0
    """Counts from 0 through those that are alike in all else."""

    @property
    def named(self) -> bool:
        return self.role is Role.NAMED
