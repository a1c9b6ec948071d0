"""A linked image, or objects with their roots, as a graph of atoms."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from binheft.graph.atoms import Atoms
from binheft.graph.edges import Edges, is_plumbing, points_within
from binheft.graph.search import Graph
from binheft.ledger.analysis import Analysis
from binheft.levers.toolchain import Toolchain
from binheft.model.arrays import Bools, Ints, factorize, ints, narrowed, stable_order
from binheft.model.image import Image, References
from binheft.model.names import Names
from binheft.model.savings import Step
from binheft.model.sections import SectionFlag
from binheft.model.symbols import Symbols

LARGEST_ALIGNMENT = 16


@dataclass(frozen=True)
class LinkOptions:
    """What the objects alone do not say about their link."""

    roots: Sequence[str] = ()
    whole_archive: bool = False
    linker: str | None = None


def in_order(found: References) -> References:
    """By their sources, and narrow: a large library has millions."""
    order = stable_order(found.source)
    columns = found.source, found.target, found.symbol
    return References(*(narrowed(column)[order] for column in columns))


@dataclass(eq=False)
class Program:
    name: str
    analysis: Analysis
    toolchain: Toolchain
    atoms: Atoms
    references: References
    """In the order of their sources."""
    edges: Mapping[Step, Edges]
    root: Ints
    """A Root for each atom, or NOWHERE."""
    taking_part: Bools
    """False for atoms of members that are not loaded, and for further copies of a COMDAT."""
    initializers: Ints
    """The atoms of the functions that run at load."""
    exact: bool
    """The references come from relocations, not from a scan."""
    unreadable: str
    """Why the references in its code are unknown, and what to give instead; or empty."""
    basis: str
    """Where the references came from and what the roots were, in a sentence."""
    visible: Ints = field(default_factory=ints)
    """Atoms that are no roots, though a shared library that we were not given could use them."""
    assembly: Ints = field(default_factory=ints)
    """The members that are known to be hand-written, which no flag of a compiler will split."""
    unsigned: Ints = field(default_factory=ints)
    """Those that may be, since no compiler signed them."""
    archived: Ints = field(default_factory=ints)
    """Those that come from an archive, which the user may not be the one to compile."""

    @property
    def method(self) -> str:
        return self.basis if self.complete else "From the sections and symbols alone."

    @property
    def image(self) -> Image:
        return self.analysis.image

    @property
    def symbols(self) -> Symbols:
        return self.analysis.symbols

    @property
    def complete(self) -> bool:
        return not self.unreadable

    @cached_property
    def graph(self) -> Graph:
        return Graph.of(len(self.atoms), *Edges.concat(*self.edges.values()))

    @cached_property
    def without_guesses(self) -> Graph:
        sure = (edges for step, edges in self.edges.items() if step != Step.GUESS)
        return Graph.of(len(self.atoms), *Edges.concat(*sure))

    @cached_property
    def roots(self) -> Ints:
        return np.flatnonzero((self.root >= 0) & self.taking_part)

    @cached_property
    def live(self) -> Bools:
        return self.graph.reached(self.roots) if self.complete else self.taking_part

    @cached_property
    def plumbing(self) -> Bools:
        return is_plumbing(self.image, self.atoms)

    @cached_property
    def twin(self) -> Ints:
        """For each atom of objects, the first of those of which the linker writes one copy."""
        atoms, sections = self.atoms, self.image.sections
        rows = np.flatnonzero(sections.has(SectionFlag.MERGED)[atoms.section] & self.taking_part)
        alignment = sections.alignment[atoms.section[rows]].view(np.uint64)
        codes, first = factorize(self.contents(rows).hashes() + alignment)
        twin = np.arange(len(atoms))
        twin[rows] = rows[first[codes]]
        return twin

    def stored(self, rows: Ints) -> Ints:
        """The bytes that each of these atoms has in the file."""
        atoms, sections = self.atoms, self.image.sections
        end = (sections.start + sections.file_size)[atoms.section[rows]]
        return np.clip(end - atoms.position[rows], 0, atoms.size[rows])

    def padding(self, rows: Ints) -> Ints:
        """What follows each of these atoms. A linker rounds an object's section up, on average."""
        atoms, sections = self.atoms, self.image.sections
        section = atoms.section[rows]
        is_last = atoms.padded_end[rows] == sections.end[section]
        is_last &= ~sections.has(SectionFlag.MERGED)[section] & (not self.image.linked)
        alignment = np.clip(sections.alignment[section], 1, LARGEST_ALIGNMENT)
        rounding = is_last * (-sections.extent[section] % alignment)
        return ints(atoms.padded_end[rows] - atoms.position[rows] - atoms.size[rows] + rounding)

    def contents(self, rows: Ints) -> Names:
        offset = self.image.sections.offset_of(self.atoms.position[rows])
        return Names(self.image.data, np.maximum(offset, 0), self.stored(rows))

    def references_from(self, rows: Ints) -> tuple[Ints, References]:
        """The references that these atoms make, and which of the atoms makes each."""
        start = self.atoms.position[rows]
        maker, made = points_within(start, start + self.atoms.size[rows], self.references.source)
        return maker, self.references.take(made)
