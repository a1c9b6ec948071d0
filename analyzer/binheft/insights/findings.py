"""What all findings share: their advice, and a survey that gives each atom to one of them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from binheft.graph.program import Program
from binheft.insights.items import atom_items, described, plain_items, quoted, ranked_items
from binheft.insights.literals import string_table
from binheft.insights.margins import PAGE, bounded, on_suspicion
from binheft.levers.lever import Lever
from binheft.levers.toolchain import Toolchain
from binheft.model.arrays import Bools, Ints, among, distinct, factorize, ints, sum_by
from binheft.model.image import Kind
from binheft.model.platforms import Format
from binheft.model.savings import Finding, Item, LeftOut
from binheft.model.sections import COUNTED_IN_MEMORY, Class
from binheft.model.strings import StringTable

_SYMBOL_ENTRY_SIZE = 26
"""Of a dynamic symbol of 64-bit ELF, with its version."""
_SHARED_RECORDS = 128
ALREADY = "{} If you do so already, there is no more to gain."
WORTH_A_FINDING = 1024
"""A smaller table is lost in the padding that aligns a file's segments."""


class Advice(NamedTuple):
    fix: str
    left_out: LeftOut | None = LeftOut.SOURCE
    lever: str | None = None
    price: str = ""


def pulling(
    lever: Lever, toolchain: Toolchain, left_out: LeftOut | None = None, text: str = "{}"
) -> Advice | None:
    """The lever's flags, in the place of `{}` in `text`. None if this toolchain has no such."""
    flags = lever.advice(toolchain)
    if flags is None:
        return None
    if left_out is None and lever.flags(toolchain) is None:
        left_out = LeftOut.TOOLCHAIN
    return Advice(text.replace("{}", flags), left_out, lever.name, lever.price)


def finding_of(
    kind: str,
    title: str,
    advice: Advice | None,
    items: Sequence[Item],
    classes: Mapping[str, int],
    *,
    exact: bool = False,
    file: int | None = None,
    vm: int | None = None,
) -> list[Finding]:
    """One finding, or none if there is nothing in it or no way to be rid of it.

    Unless `file` or `vm` says otherwise, its items are both stored and loaded.
    """
    total = sum(item.bytes for item in items)
    if advice is None or total <= 0:
        return []
    sizes = total, total if file is None else file, total if vm is None else vm
    fix, left_out, lever, price = advice
    return [Finding(kind, title, *sizes, exact, fix, tuple(items), left_out, lever, price, classes)]


def by_class(classes: Ints, file: Ints, vm: Ints) -> dict[str, int]:
    sizes = {
        own.name.lower(): int((vm if own in COUNTED_IN_MEMORY else file)[classes == own].sum())
        for own in Class
    }
    return {name: size for name, size in sizes.items() if size}


@dataclass
class Survey:
    program: Program
    top: int
    unclaimed: Bools = field(init=False)
    """The atoms in the program that no finding has yet."""
    leaving: Bools = field(init=False)
    """Those that a counted finding takes away, with their entries in tables."""
    notes: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.unclaimed = self.program.taking_part.copy()
        self.leaving = np.zeros_like(self.unclaimed)

    @cached_property
    def strings(self) -> StringTable:
        return string_table(self.program.analysis, with_fields=False)

    @cached_property
    def first_copies(self) -> Bools:
        """All atoms but the literals that the linker merges with an earlier one."""
        program = self.program
        if program.image.linked:
            return program.taking_part
        return np.equal(program.twin, np.arange(len(program.atoms)))

    def entries_of(self, chosen: Bools, *kinds: Kind) -> Ints:
        """The bytes that each loaded table has for these atoms: unwind records or relocations."""
        atoms, sections = self.program.atoms, self.program.image.sections
        total, chosen = np.zeros(len(sections), np.int64), np.append(chosen, False)
        for claim in self.program.image.claims:
            if claim.kind in kinds and claim.cause is not None:
                rows = np.flatnonzero(chosen[atoms.at(claim.cause)])
                rows = rows[atoms.at(claim.position[rows]) < 0]
                np.add.at(total, sections.index_of(claim.position[rows]), claim.size[rows])
        return total * (sections.vm_size > 0)

    def room_of(self, chosen: Bools) -> Ints:
        """The bytes that these atoms take in each section."""
        atoms = self.program.atoms
        return sum_by(atoms.section[chosen], atoms.room[chosen], len(self.program.image.sections))

    def _imports_of(self, gone: Bools) -> int:
        """The bytes of the dynamic symbols that only these atoms ask for."""
        image, found = self.program.image, self.program.image.pointers
        found = found.take((found.symbol >= 0) & (found.target < 0))
        stays = ~np.append(gone, False)[self.program.atoms.at(found.source)]
        unused = distinct(found.symbol[~among(found.symbol, found.symbol[stays])])
        return int((image.symbols.name.lengths[unused] + 1 + _SYMBOL_ENTRY_SIZE).sum())

    def of_atoms(
        self,
        kind: str,
        title: str,
        advice: Advice | None,
        rows: Ints,
        *,
        exact: bool = False,
        size: Ints | None = None,
        group: Ints | None = None,
        count: Ints | None = None,
        padded: bool = False,
    ) -> list[Finding]:
        """A finding that claims these atoms.

        `size` is what each is worth, if not all of it. Those of one `group` make one item.
        """
        if advice is None or not len(rows):
            return []
        program, atoms = self.program, self.program.atoms
        self.unclaimed[rows] = False
        size = atoms.size[rows] if size is None else size
        if group is None:
            items = atom_items(program, rows, size, self.top, count)
        else:
            codes, first = factorize(group)
            sums = sum_by(codes, size, len(first))
            items = atom_items(program, rows[first], sums, self.top, ints(np.bincount(codes)))
        padding, stored = program.padding(rows) * padded, program.stored(rows)
        items += [Item("[alignment padding]", int(padding.sum()))] * bool(padding.any())
        file = np.minimum(size, stored) + padding * (stored > 0)
        classes = by_class(atoms.classes[rows], file, size + padding)
        return finding_of(kind, title, advice, items, classes, exact=exact, file=int(file.sum()))

    def of_tables(
        self, kind: str, title: str, advice: Advice | None, gone: Bools, maybe: Bools | None = None
    ) -> list[Finding]:
        """What goes with the atoms that are `gone`: their entries, and those yet unclaimed.

        `maybe` are further atoms that could turn out to go.
        """
        size = self.entries_of(gone, Kind.UNWIND, Kind.RELOCATION)
        size += self.room_of(gone & self.unclaimed)
        size[self.program.image.sections.named(".dynsym")[:1]] += self._imports_of(gone)
        self.unclaimed &= ~gone
        self.leaving |= gone & bool(advice and advice.left_out is None)
        found = self.of_sections(kind, title, advice, size)
        margins = {"some records serve several functions": _SHARED_RECORDS}
        if self.program.image.format == Format.MACHO:
            margins = {"the index of unwind records is laid out in pages": PAGE}
        if found and maybe is not None and maybe.any():
            margins |= on_suspicion(int(self.entries_of(maybe, Kind.UNWIND, Kind.RELOCATION).sum()))
        return bounded(found, margins)

    def of_sections(
        self, kind: str, title: str, advice: Advice | None, size: Ints
    ) -> list[Finding]:
        """An estimate, of so many bytes from each section."""
        sections = self.program.image.sections
        rows = np.flatnonzero(size * (size.sum() >= WORTH_A_FINDING))
        codes, labels = sections.label.take(rows).unique()
        items = plain_items(labels, sum_by(codes, size[rows], len(labels)), self.top)
        return finding_of(kind, title, advice, items, by_class(sections.classes, size, size))

    def of_strings(self, kind: str, title: str, advice: Advice | None, rows: Ints) -> list[Finding]:
        """An estimate, of those of these rows of `strings` whose atoms no finding has yet."""
        program, table = self.program, self.strings
        atom = program.atoms.at(table.position[rows])
        present = np.append(self.unclaimed & self.first_copies, False)[atom]
        rows, atom = rows[present], atom[present]
        self.unclaimed[atom[program.atoms.size[atom] <= 2 * table.size[rows]]] = False

        def describe(shown: Ints) -> list[Item]:
            texts = table.text.take(rows[shown]).tolist()
            whole = program.atoms.named[atom[shown]].tolist()
            return [
                holder if named else Item(quoted(text), 0, holder.origin, owner=holder.owner)
                for holder, named, text in zip(
                    described(program, atom[shown]), whole, texts, strict=True
                )
            ]

        size = table.size[rows]
        items = ranked_items(size, describe, self.top)
        return finding_of(
            kind, title, advice, items, by_class(program.atoms.classes[atom], size, size)
        )
