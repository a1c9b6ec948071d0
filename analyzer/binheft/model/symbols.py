"""The symbol table of any format, as columns."""

from __future__ import annotations

from enum import IntFlag, auto

from binheft.model.arrays import NOWHERE, Bools, Ints, filled, has_bits
from binheft.model.columns import Columns
from binheft.model.frozen import frozen
from binheft.model.names import Names


class SymbolFlag(IntFlag):
    NONE = 0
    FUNCTION = auto()
    GLOBAL = auto()
    """Other objects can link to it. Weak symbols have this too."""
    WEAK = auto()
    """Gives way to another definition, as common symbols do too."""
    EXPORTED = auto()
    """Visible outside the linked image, or in an object: would be, in a shared library."""
    UNDEFINED = auto()
    UNSIZED = auto()
    """The format gave no size, so the symbol is taken to reach the next thing known."""
    LABEL = auto()
    """A compiler's mark where something nameless starts, such as `.LC0` or `l_.str`."""
    STUB = auto()
    """Our name for a jump to another symbol, such as `puts@plt`. No symbol table has it."""
    IMPORTED = auto()
    """Another image provides it, though it has a place here: the target of a copy relocation."""


@frozen
class Symbols(Columns):
    """A row with position NOWHERE owns no bytes: undefined, absolute, or a file or debug entry."""

    name: Names
    """Still mangled, but without the underscore that Mach-O and 32-bit COFF put in front."""
    position: Ints
    size: Ints
    flags: Ints
    member: Ints
    """Index into `Image.members`, or NOWHERE."""
    scope: Names
    """The source or object file of a local symbol, which tells equal names apart; else empty."""

    @staticmethod
    def of(
        name: Names,
        position: Ints,
        size: Ints,
        flags: Ints,
        member: Ints | None = None,
        scope: Names | None = None,
    ) -> Symbols:
        member = filled(len(name), NOWHERE) if member is None else member
        return Symbols(name, position, size, flags, member, scope or Names.blank(len(name)))

    @staticmethod
    def none() -> Symbols:
        return Symbols.concat([])

    def __len__(self) -> int:
        return len(self.position)

    def has(self, flag: SymbolFlag) -> Bools:
        """True for the rows that have any of these flags."""
        return has_bits(self.flags, flag)
