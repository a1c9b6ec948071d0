"""Atoms as the rows of a report: their names, origins and owners."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from binheft.graph.program import Program
from binheft.insights.literals import texts_of, with_widths
from binheft.ledger.analysis import Analysis
from binheft.ledger.demangle import display_name
from binheft.model.arrays import NOWHERE, Ints, ints
from binheft.model.folding import others_name, split_top
from binheft.model.image import Kind
from binheft.model.names import Names, to_text
from binheft.model.savings import Item

_QUOTED_LENGTH = 60
_NOUNS: dict[int, str] = {Kind.JUMP_TABLE: "jump table", Kind.UNWIND: "unwind data"}


def ranked_items(
    size: Ints, describe: Callable[[Ints], Sequence[Item]], top: int, count: Ints | None = None
) -> list[Item]:
    """The `top` largest, then one for the others. Only those shown are named, by `describe`."""
    count = np.ones_like(size) if count is None else count
    shown, rest = split_top(ints(np.argsort(-size, kind="stable")), top)
    items = [
        replace(item, bytes=own_size, count=own_count)
        for item, own_size, own_count in zip(
            describe(shown), size[shown].tolist(), count[shown].tolist(), strict=True
        )
    ]
    if len(rest):
        sums = int(size[rest].sum()), "", int(count[rest].sum())
        items.append(Item(others_name(len(rest)), *sums, folded=len(rest)))
    return items


def plain_items(names: Names, size: Ints, top: int, count: Ints | None = None) -> list[Item]:
    def describe(shown: Ints) -> list[Item]:
        return [Item(display_name(name), 0) for name in names.take(shown).tolist()]

    return ranked_items(size, describe, top, count)


def atom_items(
    program: Program, rows: Ints, size: Ints, top: int, count: Ints | None = None
) -> list[Item]:
    return ranked_items(size, lambda shown: described(program, rows[shown]), top, count)


def described(program: Program, rows: Ints) -> list[Item]:
    owners = program.analysis.owners(program.atoms.row[rows])
    columns = names_of(program, rows), program.atoms.size[rows].tolist(), origins_of(program, rows)
    cells = zip(*columns, owners, strict=True)
    return [Item(name, size, origin, owner=owner) for name, size, origin, owner in cells]


def names_of(program: Program, rows: Ints) -> list[str]:
    """The ledger's names. What it charges to its user goes by its text or its address."""
    atoms, image = program.atoms, program.image
    own, texts = atoms.named[rows] | (atoms.kind[rows] == Kind.FUNCTION), rows[atoms.is_text[rows]]
    names = dict(zip(rows[own].tolist(), program.analysis.names(atoms.row[rows[own]]), strict=True))
    literals = with_widths(image, atoms.position[texts], atoms.size[texts], atoms.kind[texts])
    names.update(zip(texts.tolist(), map(quoted, texts_of(image, literals).tolist()), strict=True))
    return [names.get(row) or _by_place(program, row) for row in rows.tolist()]


def _by_place(program: Program, atom: int) -> str:
    atoms, sections = program.atoms, program.image.sections
    section = int(atoms.section[atom])
    what = "code" if atoms.is_code[atom] else _NOUNS.get(int(atoms.kind[atom]), "data")
    offset = int(atoms.position[atom] - sections.start[section])
    if sections.address[section] != NOWHERE:
        return f"[{what} at {(int(sections.address[section]) + offset) % 2**64:#x}]"
    return f"[{what} at {sections.name.text(section)}+{offset:#x}]"


def section_of(program: Program, atom: int) -> str:
    return program.image.sections.label.text(int(program.atoms.section[atom]))


def origins_of(program: Program, rows: Ints) -> list[str]:
    return units_of(program.analysis, program.atoms.row[rows])


def units_of(analysis: Analysis, ranges: Ints) -> list[str]:
    """The object or source file of each of the ledger's ranges; empty where unknown."""
    units = analysis.units if analysis.image.linked else analysis.ledger.labels["member"]
    if units is None:
        return [""] * len(ranges)
    codes = units.codes[ranges]
    known = units.named[codes].tolist()
    return [name * own for name, own in zip(units.names.take(codes).texts(), known, strict=True)]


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


def program_notes(program: Program) -> list[str]:
    return notes_of(program.analysis, "unreferenced data cannot be told from its neighbours")


def notes_by_binary(notes: Mapping[str, Sequence[str]]) -> list[str]:
    """Each note of a package's binaries once, with those that it is about."""
    about: dict[str, list[str]] = defaultdict(list)
    for name, own in notes.items():
        for note in own:
            about[note].append(name)
    return [f"{first_and_others(names)}: {note}" for note, names in about.items()]


def first_and_others(names: Sequence[str]) -> str:
    return names[0] + f" and {len(names) - 1} more" * (len(names) > 1)
