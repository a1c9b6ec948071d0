"""The first half of a link: which members are loaded, and what each name resolves to."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from binheft.formats.bundle import Bundle, Part, joined_sections
from binheft.graph.search import Graph
from binheft.model.arrays import NOWHERE, Bools, Ints, filled, ints, offsets_of, pick, run_starts
from binheft.model.image import Image, References
from binheft.model.names import Names
from binheft.model.sections import Sections
from binheft.model.symbols import SymbolFlag


@dataclass(frozen=True)
class Resolution:
    sections: Bools
    """Those that take part: of a loaded member, and not a further copy of a COMDAT."""
    defined: Bools
    """The symbols that take part, and that no other of the same name overrides."""
    references: References
    """From the sections that take part, to the definitions."""


def join_objects(images: Sequence[Image], names: Sequence[str]) -> Image:
    """Several objects and archives as one image, in the order of the command line."""
    if len(images) == 1:
        return images[0]
    firsts = offsets_of(ints([len(image.members) for image in images]))
    parts = [
        Part(image, first + np.arange(len(image.members)))
        for image, first in zip(images, firsts, strict=True)
    ]
    sections = joined_sections(parts, Sections.concat([]))
    bases = offsets_of(ints([len(image.data) for image in images]))
    base = np.repeat(bases, [len(image.sections) for image in images])
    members = [
        f"{name}({member})" if isinstance(image, Bundle) else name
        for image, name in zip(images, names, strict=True)
        for member in image.members.texts()
    ]
    return Bundle(
        images[0].format,
        images[0].architecture,
        False,
        np.concatenate([image.data for image in images]),
        replace(sections, file_offset=sections.file_offset + base),
        pointer_size=images[0].pointer_size,
        byte_order=images[0].byte_order,
        members=Names.of(members),
        notes=[note for image in images for note in image.notes],
        holds_ir=any(image.holds_ir for image in images),
        parts=parts,
    )


def resolve(image: Image, given: Bools, wanted: Ints) -> Resolution:
    """Load the `given` members, those that define the `wanted` symbols, and all they need."""
    symbols, sections = image.symbols, image.sections
    shared = np.flatnonzero(symbols.has(SymbolFlag.GLOBAL))
    name = filled(len(symbols), NOWHERE)
    name[shared], distinct_names = symbols.name.take(shared).unique()
    defined = shared[symbols.position[shared] >= 0]
    weak = symbols.has(SymbolFlag.WEAK)

    def first_by_name(rows: Ints, rank: Ints) -> Ints:
        rows = rows[np.lexsort((symbols.member[rows], rank, name[rows]))]
        rows = rows[run_starts(name[rows])]
        first = filled(len(distinct_names), NOWHERE)
        first[name[rows]] = rows
        return pick(first, name)

    provider = pick(symbols.member, first_by_name(defined, ints(~given[symbols.member[defined]])))
    needs = symbols.has(SymbolFlag.UNDEFINED) & ~weak
    pulls = Graph.of(len(given), symbols.member[needs], provider[needs])
    first = np.append(np.flatnonzero(given), symbols.member[wanted])
    loaded = np.append(pulls.reached(first[first >= 0]), False)
    taking_part = loaded[sections.member] & ~_further_copies(image, loaded)

    present = np.append(taking_part, False)
    defined = defined[present[sections.index_of(symbols.position[defined])]]
    definition = first_by_name(defined, ints(weak[defined]))
    own = np.flatnonzero((name < 0) & (symbols.position >= 0))
    definition[own] = own

    found = image.references
    kept = present[sections.index_of(found.source)]
    source, target, symbol = found.source[kept], found.target[kept], found.symbol[kept]
    chosen = pick(definition, symbol)
    moved = (pick(name, symbol) >= 0) & (chosen != symbol)
    target[moved] = pick(symbols.position, chosen[moved])
    symbol[moved & (chosen >= 0)] = chosen[moved & (chosen >= 0)]
    stands = (definition == np.arange(len(symbols))) & present[sections.index_of(symbols.position)]
    return Resolution(taking_part, stands, References(source, target, symbol))


def _further_copies(image: Image, loaded: Bools) -> Bools:
    groups, member = image.groups, image.sections.member
    signature, names = groups.signature.unique()
    owner = np.where(loaded[member[groups.comdat]], member[groups.comdat], len(loaded))
    first = filled(len(names), len(loaded))
    np.minimum.at(first, signature, owner)
    further = np.zeros(len(member), bool)
    further[groups.comdat] = owner != first[signature]
    # Twice, since a companion may have one of its own.
    for _ in range(2):
        further[groups.companion] |= further[groups.parent]
    return further
