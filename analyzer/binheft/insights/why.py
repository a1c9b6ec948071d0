"""The chain of references that keeps a symbol or literal, and what it keeps in turn."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from binheft.graph.names import exact_matches, near_names, partial_matches
from binheft.graph.program import LinkOptions, Program
from binheft.graph.reading import read_program
from binheft.graph.roots import ROOT_TEXT, Root
from binheft.graph.search import path_to
from binheft.insights.findings import atom_items
from binheft.model.arrays import Ints, distinct, ints
from binheft.model.errors import BinheftError
from binheft.model.savings import Link, Why
from binheft.model.size import Companions

_LISTED = 4
_ADDRESS = re.compile(r"0x[0-9a-f]{1,16}", re.IGNORECASE)


def explain(
    paths: Sequence[Path], typed: str, companions: Companions, options: LinkOptions, top: int = 20
) -> Why:
    program = read_program(paths, companions, options)
    if not program.complete:
        raise BinheftError(f"{program.name}: {program.unreadable}")
    atoms, graph = program.atoms, program.graph
    matches = _matches(program, typed)
    subject = int(matches[0])
    notes = [program.method, *program.notes]
    if len(matches) > 1:
        others = "; ".join(program.name_of(atom) for atom in matches[1 : 1 + _LISTED].tolist())
        more = "; ..." if len(matches) > 1 + _LISTED else ""
        notes.append(
            f"{len(matches):,} things match, and this is the largest. The others: {others}{more}"
        )
    if not program.taking_part[subject]:
        notes.append("Nothing needs its archive member, so the linker does not load it.")

    path = shortest_chain(program, subject)
    alone = ints([subject])
    retained = graph.reached(alone) & ~graph.reached(program.roots, avoid=alone)
    rows = np.flatnonzero(
        retained & (atoms.is_code | atoms.is_data | (np.arange(len(atoms)) == subject))
    )
    users = graph.reverse.after(subject)
    users = users[program.taking_part[users]]
    links = [
        Link(program.name_of(atom), int(atoms.size[atom]), program.section_of(atom), origin)
        for atom, origin in zip(
            [subject, *path], program.origins_of(ints([subject, *path])), strict=True
        )
    ]
    return Why(
        program.name,
        links[0],
        ROOT_TEXT[Root(program.root[path[0]])] if path else None,
        tuple(links[1:]),
        tuple(atom_items(program, users, atoms.size[users], top)),
        tuple(atom_items(program, rows, atoms.size[rows], top)),
        int(program.stored(rows).sum()),
        int(atoms.size[rows].sum()),
        program.exact,
        tuple(notes),
    )


def shortest_chain(program: Program, atom: int) -> list[int]:
    """From a root that says something if one reaches the atom, else from any."""
    for last in (Root.EXPORT, Root.UNEXPLAINED):
        roots = program.roots[program.root[program.roots] <= last]
        if path := path_to(atom, program.graph.search(roots)):
            return path
    return []


def _matches(program: Program, typed: str) -> Ints:
    """The atoms that fit best, those in the link and the largest first."""
    if not typed.strip():
        raise BinheftError("give the name of a symbol, or a piece of a string's text")
    atoms, symbols, literals = program.atoms, program.symbols, program.literals

    def by_text() -> Ints:
        wanted = b" ".join(typed.encode("utf-8", "surrogateescape").split())
        texts = enumerate(program.texts.tolist())
        return literals.position[
            ints([row for row, text in texts if wanted in b" ".join(text.split())])
        ]

    def by_address() -> Ints:
        address = [int(typed, 16)] if _ADDRESS.fullmatch(typed.strip()) else []
        return program.image.sections.at_address(np.array(address, np.uint64).view(np.int64))

    def by_name() -> Ints:
        return symbols.position[exact_matches(symbols, typed)]

    def by_part() -> Ints:
        return symbols.position[partial_matches(symbols, typed)]

    for search in (by_name, by_address, by_part, by_text):
        found = distinct(atoms.at(search()))
        if len(found := found[found >= 0]):
            return found[np.lexsort((-atoms.size[found], ~program.taking_part[found]))]
    raise BinheftError(
        f"{program.name}: no symbol or string matches '{typed}'{near_names(symbols, typed)}"
    )
