"""The objects of an archive, of whichever formats, joined into one Image."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

from binheft.model.arrays import Ints, ints, joined, offsets_of, pick, shifted
from binheft.model.image import Claim, Groups, Image, Modes, Ranges, References
from binheft.model.names import Names
from binheft.model.sections import Sections
from binheft.model.symbols import Symbols


class Part(NamedTuple):
    image: Image
    members: Ints
    """The archive's number for each member of the image."""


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
    def _placed(self) -> list[tuple[Image, int]]:
        """The image of each part, and the position that it starts at."""
        starts = offsets_of(ints([part.image.sections.span for part in self.parts])).tolist()
        return [(part.image, at) for part, at in zip(self.parts, starts, strict=True)]

    @cached_property
    def symbols(self) -> Symbols:
        tables = []
        for (image, at), part in zip(self._placed, self.parts, strict=True):
            own, member = image.symbols, pick(part.members, image.symbols.member)
            tables.append(replace(own, position=shifted(own.position, at), member=member))
        return Symbols.concat(tables)

    @cached_property
    def references(self) -> References:
        tables, first_symbol = [], 0
        for image, at in self._placed:
            own = image.references
            source, target = shifted(own.source, at), shifted(own.target, at)
            tables.append(References(source, target, shifted(own.symbol, first_symbol)))
            first_symbol += len(image.symbols)
        return References.concat(tables)

    @cached_property
    def claims(self) -> list[Claim]:
        return [
            replace(own, position=shifted(own.position, at), cause=shifted(own.causes, at))
            for image, at in self._placed
            for own in image.claims
        ]

    @cached_property
    def functions(self) -> Ranges:
        placed = ((image.functions, at) for image, at in self._placed)
        return Ranges.concat([Ranges(shifted(own.position, at), own.size) for own, at in placed])

    @cached_property
    def entry_points(self) -> Ints:
        return joined([shifted(image.entry_points, at) for image, at in self._placed])

    @cached_property
    def groups(self) -> Groups:
        firsts = offsets_of(ints([len(part.image.sections) for part in self.parts])).tolist()
        groups = list(zip((part.image.groups for part in self.parts), firsts, strict=True))
        return Groups(
            joined([own.comdat + first for own, first in groups]),
            Names.concat([own.signature for own, _ in groups]),
            joined([own.companion + first for own, first in groups]),
            joined([shifted(own.parent, first) for own, first in groups]),
        )

    @cached_property
    def modes(self) -> Modes:
        placed = ((image.modes, at) for image, at in self._placed)
        return Modes.concat([Modes(own.position + at, own.mode) for own, at in placed])

    @cached_property
    def optimization(self) -> str:
        levels = {part.image.optimization for part in self.parts}
        return levels.pop() if len(levels) == 1 else ""

    @cached_property
    def compiler(self) -> str:
        return "; ".join(sorted({part.image.compiler for part in self.parts} - {""}))
