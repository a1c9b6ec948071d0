"""The objects of an archive, of whichever formats, joined into one Image."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

from binheft.model.arrays import Ints, joined, pick, shifted
from binheft.model.image import Claim, Groups, Image, Modes, Ranges, References
from binheft.model.names import Names
from binheft.model.sections import Sections
from binheft.model.symbols import Symbols


class Part(NamedTuple):
    image: Image
    members: Ints
    """The archive's number for each member of the image."""


class _Placed(NamedTuple):
    image: Image
    members: Ints
    position: int
    section: int


def joined_sections(parts: list[Part], own: Sections) -> Sections:
    """The sections of each part in turn, then the archive's own."""
    renumbered = [
        replace(image.sections, member=pick(members, image.sections.member))
        for image, members in parts
    ]
    return Sections.concat([*renumbered, own])


@dataclass(eq=False, repr=False, kw_only=True)
class Bundle(Image):
    parts: list[Part]

    def forget(self) -> None:
        super().forget()
        for part in self.parts:
            part.image.forget()

    @cached_property
    def _placed(self) -> list[_Placed]:
        placed, position, section = [], 0, 0
        for image, members in self.parts:
            placed.append(_Placed(image, members, position, section))
            position += image.sections.span
            section += len(image.sections)
        return placed

    @cached_property
    def symbols(self) -> Symbols:
        tables = []
        for part in self._placed:
            own = part.image.symbols
            position, member = shifted(own.position, part.position), pick(part.members, own.member)
            tables.append(replace(own, position=position, member=member))
        return Symbols.concat(tables)

    @cached_property
    def references(self) -> References:
        tables, first_symbol = [], 0
        for part in self._placed:
            own = part.image.references
            source, target = shifted(own.source, part.position), shifted(own.target, part.position)
            tables.append(References(source, target, shifted(own.symbol, first_symbol)))
            first_symbol += len(part.image.symbols)
        return References.concat(tables)

    @cached_property
    def claims(self) -> list[Claim]:
        return [
            replace(
                claim,
                position=shifted(claim.position, part.position),
                cause=None if claim.cause is None else shifted(claim.cause, part.position),
            )
            for part in self._placed
            for claim in part.image.claims
        ]

    @cached_property
    def functions(self) -> Ranges:
        return Ranges(
            joined([shifted(p.image.functions.position, p.position) for p in self._placed]),
            joined([part.image.functions.size for part in self._placed]),
        )

    @cached_property
    def entry_points(self) -> Ints:
        return joined([shifted(part.image.entry_points, part.position) for part in self._placed])

    @cached_property
    def groups(self) -> Groups:
        groups = [(part.image.groups, part.section) for part in self._placed]
        return Groups(
            joined([own.comdat + first for own, first in groups]),
            Names.concat([own.signature for own, _ in groups]),
            joined([own.companion + first for own, first in groups]),
            joined([shifted(own.parent, first) for own, first in groups]),
        )

    @cached_property
    def modes(self) -> Modes:
        return Modes(
            joined([part.image.modes.position + part.position for part in self._placed]),
            joined([part.image.modes.mode for part in self._placed]),
        )

    @cached_property
    def optimization(self) -> str:
        levels = {part.image.optimization for part in self.parts}
        return levels.pop() if len(levels) == 1 else ""

    @cached_property
    def compiler(self) -> str:
        return "; ".join(sorted({part.image.compiler for part in self.parts} - {""}))
