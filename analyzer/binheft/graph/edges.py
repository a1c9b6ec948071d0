"""Which atom keeps which, by a reference that can be seen or by a linker's rule."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from binheft.formats import scanning
from binheft.formats.machines import machine_of
from binheft.graph.atoms import Atoms
from binheft.model.arrays import (
    NOWHERE,
    Bools,
    Ints,
    among,
    distinct,
    factorize,
    filled,
    ints,
    joined,
    pick,
    run_starts,
)
from binheft.model.image import Image, References
from binheft.model.platforms import Format
from binheft.model.sections import SectionFlag
from binheft.model.symbols import SymbolFlag, Symbols

# A call leads to a stub, which may lead to a second, and that to a slot.
_STEPS_TO_A_DEFINITION = 3


class Edges(NamedTuple):
    """Between atoms. An edge with an end that is NOWHERE counts for nothing."""

    source: Ints
    target: Ints

    @staticmethod
    def concat(*parts: Edges) -> Edges:
        return Edges(joined([p.source for p in parts]), joined([p.target for p in parts]))

    def take(self, rows: Ints | Bools) -> Edges:
        return Edges(self.source[rows], self.target[rows])


def ring(members: Ints, group: Ints) -> Edges:
    """Edges by which each of `members` keeps all that have the same `group[member]`."""
    codes, first = factorize(group[members])
    leader = members[first[codes]]
    return Edges(np.append(members, leader), np.append(leader, members))


def neighbours(chosen: Bools, section: Ints) -> Edges:
    """Both ways between each two of the `chosen` atoms that lie side by side."""
    first = np.flatnonzero(chosen[:-1] & chosen[1:] & (section[:-1] == section[1:]))
    return Edges(np.append(first, first + 1), np.append(first + 1, first))


def by_offset(references: References, symbols: Symbols) -> Bools:
    """The references that give a place but name no symbol."""
    real = (symbols.position >= 0) & ~symbols.has(SymbolFlag.LABEL)
    unnamed: Bools = ~np.append(real, False)[references.symbol] & (references.target >= 0)
    return unnamed


def of_objects(image: Image, atoms: Atoms, found: References) -> Edges:
    source, target = between(atoms, found)
    if image.format == Format.COFF:
        # `table + count` names the table, though it points at the next.
        rows = np.flatnonzero(~by_offset(found, image.symbols) & (target >= 0))
        rows = rows[atoms.named[target[rows]]]
        target[rows] = atoms.at(image.symbols.position[found.symbol[rows]])
    return Edges(source, target)


def of_image(image: Image, atoms: Atoms, found: References, hits: Edges) -> Edges:
    """`hits` are the atoms at the ends of each reference."""
    source, target = hits
    if image.fixed_address:
        # Any word that looks like an address was taken for one, but text holds none.
        source = np.where(np.append(atoms.is_text, False)[source], NOWHERE, source)
    return Edges(source, np.where(_shared_tails(image, atoms, found, target), NOWHERE, target))


def _shared_tails(image: Image, atoms: Atoms, found: References, hit: Ints) -> Bools:
    """References to the end of another's literal, where a linker stores a shorter one."""
    rows = np.flatnonzero(np.append(atoms.is_text, False)[hit])
    literal = hit[rows]
    depth = found.target[rows] - atoms.position[literal]
    whole = depth == 0
    last = depth == atoms.size[literal] - 1
    whole[last] |= scanning.counts_back(image, found.source[rows[last]], depth[last])
    shared = np.zeros(len(hit), bool)
    shared[rows] = ~whole & among(literal, literal[whole])
    return shared


def within_functions(is_jump_table: Bools, known: Edges) -> Edges:
    """Without the edges by which a jump table would tie its function to a neighbour.

    A case that cannot happen points at the function's end, which is the start of the next. And
    the end of another function's array is the start of the table that follows it.
    """
    is_table = np.append(is_jump_table, False)
    cases, uses = np.flatnonzero(is_table[known.source]), np.flatnonzero(is_table[known.target])
    case, use = known.take(cases), known.take(uses)
    leads_to = case.source << 32 | case.target
    leads_back = among(use.target << 32 | use.source, leads_to)
    own = (use.target << 32 | use.source)[leads_back]
    target = known.target.copy()
    target[cases[among(leads_to - 1, own)]] = NOWHERE
    target[uses[~leads_back & among(use.target, use.target[leads_back])]] = NOWHERE
    return Edges(known.source, target)


def is_plumbing(image: Image, atoms: Atoms) -> Bools:
    """The stubs and slots, as of the PLT and GOT, by which a reference reaches its target."""
    return image.sections.has(SectionFlag.STUBS | SectionFlag.SLOTS)[atoms.section]


def destinations(plumbing: Bools, known: Edges) -> Ints:
    """For each atom, what a reference to it means. A stub or slot means what it leads to."""
    onward = np.arange(len(plumbing))
    steps = known.take(np.append(plumbing, False)[known.source] & (known.target >= 0))
    # A stub's first reference is to its slot; any other asks the loader to fill that in.
    steps = steps.take(factorize(steps.source)[1])
    onward[steps.source] = steps.target
    meant = onward
    for _ in range(_STEPS_TO_A_DEFINITION):
        meant = onward[meant]
    return np.where(plumbing[meant], np.arange(len(plumbing)), meant)


def through_plumbing(plumbing: Bools, known: Edges) -> Edges:
    """From the user of a stub or slot straight to what that stands for."""
    uses = known.take(np.append(plumbing, False)[known.target])
    return Edges(uses.source, destinations(plumbing, known)[uses.target])


def between(atoms: Atoms, found: References) -> Edges:
    return Edges(atoms.at(found.source), atoms.at(found.target))


def settled_calls(image: Image, atoms: Atoms, relocated: Ints, taking_part: Bools) -> Edges:
    """Calls within one section of an object, for which the assembler leaves no relocation."""
    shared = sections_with_several_functions(image, atoms, taking_part)
    if not machine_of(image).reads_sections:
        return Edges(ints(), ints())
    found = References.concat([scanning.references_within(image, row) for row in shared.tolist()])
    target = atoms.at(found.target)
    real = (pick(atoms.position, target) == found.target) & ~among(found.source, relocated)
    return Edges(atoms.at(found.source[real]), target[real])


def sections_with_several_functions(image: Image, atoms: Atoms, taking_part: Bools) -> Ints:
    """None in Mach-O, whose assembler keeps a relocation for every call."""
    code = atoms.section[atoms.is_code & (image.format != Format.MACHO)]
    shared = distinct(code[~run_starts(code)])
    return shared[taking_part[shared]]


def grouped(image: Image, atoms: Atoms, indivisible: Bools) -> Edges:
    """The atoms of a COMDAT group stay together, as do those of an `indivisible` section.

    A companion section stays with its parent.
    """
    groups, sections = image.groups, image.sections
    group = filled(len(sections), NOWHERE)
    group[indivisible] = np.flatnonzero(indivisible)
    signature = groups.signature.unique()[0] * len(image.members) + sections.member[groups.comdat]
    group[groups.comdat] = len(sections) + signature
    members = np.flatnonzero(group[atoms.section] != NOWHERE)
    first = atoms.at(sections.start)
    companions = Edges(first[groups.parent], first[groups.companion])
    return Edges.concat(ring(members, group[atoms.section]), companions)
