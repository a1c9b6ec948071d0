"""The symbol table of any format, as columns."""

from __future__ import annotations

from collections.abc import Sequence
from enum import IntFlag, auto

import numpy as np

from binheft.model.arrays import NOWHERE, Bools, Ints, filled, has_bits, ints, joined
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
class Symbols:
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
        if member is None:
            member = filled(len(name), NOWHERE)
        if scope is None:
            zeros = np.broadcast_to(np.int64(0), len(name))
            scope = Names(np.zeros(0, np.uint8), zeros, zeros)
        return Symbols(name, position, size, flags, member, scope)

    @staticmethod
    def none() -> Symbols:
        return Symbols.of(Names.of(), ints(), ints(), ints())

    @staticmethod
    def concat(parts: Sequence[Symbols]) -> Symbols:
        parts = [part for part in parts if len(part)]
        if len(parts) == 1:
            return parts[0]
        return Symbols(
            Names.concat([part.name for part in parts]),
            joined([part.position for part in parts]),
            joined([part.size for part in parts]),
            joined([part.flags for part in parts]),
            joined([part.member for part in parts]),
            Names.concat([part.scope for part in parts]),
        )

    def __len__(self) -> int:
        return len(self.position)

    def has(self, flag: SymbolFlag) -> Bools:
        """True for the rows that have any of these flags."""
        return has_bits(self.flags, flag)

    def take(self, rows: Ints | Bools) -> Symbols:
        return Symbols(
            self.name.take(rows),
            self.position[rows],
            self.size[rows],
            self.flags[rows],
            self.member[rows],
            self.scope.take(rows),
        )
