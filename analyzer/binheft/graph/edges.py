"""Which atom keeps which, by a reference that can be seen or by a linker's rule."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from binheft.graph.atoms import Atoms
from binheft.model.arrays import Bools, Ints, among, distinct, factorize, joined, narrowed, spread
from binheft.model.image import Image, References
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

    def real(self) -> Edges:
        """Those that lead from one atom to another."""
        return self.take((self.source >= 0) & (self.target >= 0) & (self.source != self.target))

    def pairs(self) -> Ints:
        """One number for each edge, in the order of the sources."""
        return self.source << 32 | self.target

    def distinct(self) -> Edges:
        pairs = distinct(self.real().pairs())
        return Edges(pairs >> 32, pairs & 0xFFFFFFFF)


def ring(members: Ints, group: Ints) -> Edges:
    """Edges by which each of `members` keeps all that have the same `group[member]`."""
    codes, first = factorize(group[members])
    member, leader = Edges(members, members[first[codes]]).real()
    return Edges(np.append(member, leader), np.append(leader, member))


def neighbours(chosen: Bools, section: Ints) -> Edges:
    """Both ways between each two of the `chosen` atoms that lie side by side."""
    first = np.flatnonzero(chosen[:-1] & chosen[1:] & (section[:-1] == section[1:]))
    return Edges(np.append(first, first + 1), np.append(first + 1, first))


def points_within(low: Ints, high: Ints, points: Ints) -> tuple[Ints, Ints]:
    """Each pair of a range, from `low` up to `high`, and one of the sorted points in it."""
    first = np.searchsorted(points, narrowed(low))
    counts = np.searchsorted(points, narrowed(high)) - first
    return np.repeat(np.arange(len(low)), counts), spread(first, counts)


def by_offset(references: References, symbols: Symbols) -> Bools:
    """The references that give a place but name no symbol."""
    real = (symbols.position >= 0) & ~symbols.has(SymbolFlag.LABEL)
    unnamed: Bools = ~np.append(real, False)[references.symbol] & (references.target >= 0)
    return unnamed


def within_functions(is_jump_table: Bools, known: Edges) -> Edges:
    """Without the edges by which a jump table would tie its function to a neighbour.

    A case that cannot happen points at the function's end, which is the start of the next. And
    the end of another function's array is the start of the table that follows it.
    """
    cases, uses = (np.flatnonzero(is_jump_table[end]) for end in known)
    user, table = known.take(uses)
    leads_to, back = known.take(cases).pairs(), Edges(table, user).pairs()
    leads_back = among(back, leads_to)
    real = np.ones(len(known.source), bool)
    real[cases[among(leads_to - 1, back[leads_back])]] = False
    real[uses[~leads_back & among(table, table[leads_back])]] = False
    return known.take(real)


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


def plumbed(plumbing: Bools, known: Edges) -> tuple[Edges, Edges]:
    """From the user of a stub or slot to what that stands for; and from that to one with no user.

    lld leaves a slot behind when it makes code use the address itself.
    """
    meant = destinations(plumbing, known)
    uses = known.take(np.append(plumbing, False)[known.target]).distinct()
    idle = np.flatnonzero(plumbing & ~plumbing[meant])
    idle = idle[~among(idle, uses.target)]
    return Edges(uses.source, meant[uses.target]), Edges(meant[idle], idle)


def between(atoms: Atoms, found: References) -> Edges:
    return Edges(atoms.at(found.source), atoms.at(found.target))
