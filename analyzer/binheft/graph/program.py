"""A linked image, or objects with their roots, as a graph of atoms."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from binheft.formats.literals import Literals
from binheft.graph.atoms import Atoms
from binheft.graph.literals import texts_of
from binheft.graph.search import Graph
from binheft.graph.toolchain import Toolchain
from binheft.ledger.analysis import Analysis
from binheft.ledger.demangle import display_name
from binheft.ledger.layers import Attribution
from binheft.ledger.origins import origin_labels
from binheft.model.arrays import (
    NOWHERE,
    Bools,
    Ints,
    ints,
    spread,
)
from binheft.model.image import Image, Kind, References
from binheft.model.ledger import Labels
from binheft.model.names import Names, to_text
from binheft.model.symbols import Symbols

_QUOTED_LENGTH = 60


@dataclass(frozen=True)
class LinkOptions:
    """What the objects alone do not say about their link."""

    roots: Sequence[str] = ()
    whole_archive: bool = False
    linker: str | None = None


@dataclass(eq=False)
class Program:
    name: str
    image: Image
    symbols: Symbols
    toolchain: Toolchain
    literals: Literals
    atoms: Atoms
    references: References
    graph: Graph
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
    method: str
    analysis: Analysis | None
    """Of a linked image."""

    @property
    def complete(self) -> bool:
        return not self.unreadable

    @property
    def lacks_symbols(self) -> bool:
        return self.analysis is not None and self.analysis.lacks_symbols

    @cached_property
    def roots(self) -> Ints:
        return np.flatnonzero((self.root >= 0) & self.taking_part)

    @cached_property
    def live(self) -> Bools:
        return self.graph.reached(self.roots) if self.complete else self.taking_part

    @cached_property
    def texts(self) -> Names:
        """Of the literals."""
        return texts_of(self.image, self.literals)

    @property
    def notes(self) -> list[str]:
        if self.analysis is None:
            return list(self.image.notes)
        return notes_of(self.analysis, "unreferenced data cannot be told from its neighbours")

    def stored(self, rows: Ints) -> Ints:
        """The bytes that each of these atoms has in the file."""
        atoms, sections = self.atoms, self.image.sections
        end = (sections.start + sections.file_size)[atoms.section[rows]]
        return np.clip(end - atoms.position[rows], 0, atoms.size[rows])

    def contents(self, rows: Ints) -> Names:
        offset = self.image.sections.offset_of(self.atoms.position[rows])
        return Names(self.image.data, np.maximum(offset, 0), self.stored(rows))

    def references_from(self, start: Ints, size: Ints) -> tuple[Ints, Ints]:
        """The references that these ranges make: the range of each, and its row."""
        order, source = self._by_source
        first = ints(np.searchsorted(source, start))
        counts = np.searchsorted(source, start + size) - first
        return np.repeat(np.arange(len(start)), counts), order[spread(first, counts)]

    @cached_property
    def _by_source(self) -> tuple[Ints, Ints]:
        order = ints(np.argsort(self.references.source, kind="stable"))
        return order, self.references.source[order]

    def name_of(self, atom: int) -> str:
        symbol, literal = int(self.atoms.symbol[atom]), int(self.atoms.literal[atom])
        raw = self.symbols.name.raw(symbol) if symbol >= 0 else b""
        if raw and not (literal >= 0 and raw.startswith(b"??_C@")):
            return display_name(raw)
        if literal >= 0:
            return quoted(self.texts.raw(literal))
        sections, section = self.image.sections, int(self.atoms.section[atom])
        what = "function" if self.atoms.is_code[atom] else "data"
        offset = int(self.atoms.position[atom] - sections.start[section])
        if sections.address[section] != NOWHERE:
            return f"[{what} at {(int(sections.address[section]) + offset) % 2**64:#x}]"
        return f"[{what} at {sections.name.text(section)}+{offset:#x}]"

    def section_of(self, atom: int) -> str:
        return self.image.sections.label.text(int(self.atoms.section[atom]))

    def origins_of(self, rows: Ints) -> list[str]:
        """The object or source file of each atom; empty where unknown."""
        units = self._units.names.take(self._units.codes[rows]).texts()
        return ["" if unit.startswith("[") else unit for unit in units]

    @cached_property
    def _units(self) -> Labels:
        atoms, analysis = self.atoms, self.analysis
        if analysis is None:
            return Labels(self.image.sections.member[atoms.section], self.image.members)
        # What has no name comes from wherever something that uses it does.
        charged = np.arange(len(atoms))
        nameless = ~atoms.named[self.graph.target] & atoms.is_data[self.graph.target]
        charged[self.graph.target[nameless]] = self.graph.source[nameless]
        kind = np.where(atoms.named, Kind.SYMBOL, Kind.UNNAMED)
        ranges = Attribution(
            atoms.position, atoms.room, kind, ~atoms.named, atoms.symbol, charged, atoms.section,
            self.symbols.name,
        )  # fmt: skip
        units = origin_labels(self.image, analysis.path, analysis.debug, self.symbols, ranges)
        return units["unit"]


def quoted(text: bytes) -> str:
    words = " ".join(to_text(text[: 8 * _QUOTED_LENGTH]).split())
    return f'"{words}"' if len(words) <= _QUOTED_LENGTH else f'"{words[:_QUOTED_LENGTH]}..."'


def notes_of(analysis: Analysis, without_symbols: str) -> list[str]:
    """Advice on debug information matters here only when it would bring the symbols."""
    image, debug = analysis.image, analysis.debug
    notes = [*image.notes, *(debug.notes if image.stripped else ())]
    if analysis.lacks_symbols:
        notes.append(
            f"The file has no symbol table, so {without_symbols}. Give the unstripped file, "
            "--debug-file, --map, or the objects."
        )
    return notes
