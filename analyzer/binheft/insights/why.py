"""The chain of references that keeps a symbol or literal, and what it keeps in turn."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace
from enum import IntEnum
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from binheft.graph.edges import Edges
from binheft.graph.names import exact_matches, near_names, partial_matches
from binheft.graph.passengers import with_passengers
from binheft.graph.program import LinkOptions, Program
from binheft.graph.reading import package_among, read_program
from binheft.graph.roots import ROOT_TEXT, Root
from binheft.graph.search import path_to
from binheft.insights.items import atom_items, described, names_of, program_notes, section_of
from binheft.insights.literals import literals_of, texts_of
from binheft.ledger.packages import Package, opened_package
from binheft.model.arrays import Ints, among, distinct, ints
from binheft.model.errors import BinheftError
from binheft.model.savings import Link, Step, Why
from binheft.model.size import Companions

_LISTED = 4
_ADDRESS = re.compile(r"0x[0-9a-f]{1,16}", re.IGNORECASE)


class _Match(IntEnum):
    """What the user's words were taken for, in the order that they are tried."""

    NAME = 0
    ADDRESS = 1
    PART_OF_A_NAME = 2
    TEXT = 3


class _Answer(NamedTuple):
    match: _Match
    why: Why


def explain(
    paths: Sequence[Path], typed: str, companions: Companions, options: LinkOptions, top: int = 20
) -> Why:
    """In a linked file, a package, or objects and archives in link order."""
    if not typed.strip():
        raise BinheftError("give the name of a symbol, or a piece of a string's text")
    if path := package_among(paths, companions, options):
        with opened_package(path, companions.arch) as package:
            return _in_package(package, typed, companions, top)
    program = read_program(paths, companions, options)
    if not program.complete:
        raise BinheftError(f"{program.name}: {program.unreadable}")
    if answer := _answer(program, typed, top):
        return answer.why
    near = near_names(program.symbols, typed)
    raise BinheftError(f"{program.name}: no symbol or string matches '{typed}'{near}")


def _in_package(package: Package, typed: str, companions: Companions, top: int) -> Why:
    results = package.each(partial(_in_binary, typed, companions, top))
    answers = {name: own for name, own in results.items() if isinstance(own, _Answer)}
    unread = [f"{name}: {own}" for name, own in results.items() if isinstance(own, str)]
    if not answers:
        besides = f" (not searched: {_first_few(unread)})" * bool(unread)
        raise BinheftError(f"{package.path}: no symbol or string matches '{typed}'{besides}")
    best, *others = sorted(answers, key=lambda n: (answers[n].match, -answers[n].why.subject.size))
    why = answers[best].why
    notes = [f"It also matches in: {_first_few(others)}."] * bool(others)
    notes += [f"Not searched: {_first_few(unread)}."] * bool(unread)
    return replace(why, name=f"{package.path.name}/{best}", notes=(*why.notes, *notes))


def _in_binary(
    typed: str, companions: Companions, top: int, file: Path, name: str
) -> _Answer | str | None:
    """Or why it cannot be searched."""
    program = read_program([file], companions, LinkOptions())
    return program.unreadable or _answer(program, typed, top)


def _first_few(names: Sequence[str]) -> str:
    return "; ".join([*names[:_LISTED], *["..."] * (len(names) > _LISTED)])


def _answer(program: Program, typed: str, top: int) -> _Answer | None:
    """About the atom that fits best: one in the link, and the largest."""
    atoms = program.atoms
    for match in _Match:
        positions = _positions(program, typed, match)
        found = distinct(atoms.at(positions))
        if len(found := found[found >= 0]):
            ranks = (-atoms.size[found], program.plumbing[found], ~program.taking_part[found])
            found = found[np.lexsort(ranks)]
            why = _why(program, found, top)
            if match == _Match.NAME and atoms.position[found[0]] not in positions:
                why = replace(why, notes=(f"{typed} lies within {why.subject.name}.", *why.notes))
            return _Answer(match, why)
    return None


def _positions(program: Program, typed: str, match: _Match) -> Ints:
    image, symbols = program.image, program.symbols
    if match == _Match.ADDRESS:
        address = [int(typed, 16)] if _ADDRESS.fullmatch(typed.strip()) else []
        return image.sections.at_address(np.array(address, np.uint64).view(np.int64))
    if match == _Match.TEXT:
        wanted = b" ".join(typed.encode("utf-8", "surrogateescape").split())
        literals = literals_of(program.analysis)
        texts = enumerate(texts_of(image, literals).tolist())
        return literals.position[
            ints([n for n, text in texts if wanted in b" ".join(text.split())])
        ]
    search = exact_matches if match == _Match.NAME else partial_matches
    return symbols.position[search(symbols, typed)]


def _why(program: Program, matches: Ints, top: int) -> Why:
    atoms, graph, subject = program.atoms, program.graph, int(matches[0])
    notes = [program.method, *program_notes(program)]
    if len(matches) > 1:
        others = _first_few(names_of(program, matches[1 : 2 + _LISTED]))
        notes.append(
            f"{len(matches):,} things match, and this is the largest. The others: {others}"
        )
    if not program.taking_part[subject]:
        notes.append("Nothing needs its archive member, so the linker does not load it.")

    path, alone = shortest_chain(program, subject), ints([subject])
    retained = graph.reached(alone) & ~graph.reached(program.roots, avoid=alone)
    if program.image.firmware and path:
        retained = with_passengers(program, retained)
    retained &= atoms.is_code | atoms.is_data
    rows = distinct(np.append(np.flatnonzero(retained), subject))
    users = graph.reverse.after(subject)
    users = users[program.taking_part[users] & ~program.plumbing[users]]
    sure = among(users, program.without_guesses.reverse.after(subject))
    return Why(
        program.name,
        _links(program, [subject])[0],
        ROOT_TEXT[Root(program.root[path[0]])] if path else None,
        tuple(_links(program, path)),
        tuple(atom_items(program, users[sure], atoms.size[users[sure]], top)),
        tuple(atom_items(program, users[~sure], atoms.size[users[~sure]], top)),
        tuple(atom_items(program, rows, atoms.size[rows], top)),
        int(program.stored(rows).sum()),
        int(atoms.size[rows].sum()),
        program.exact,
        tuple(notes),
    )


def shortest_chain(program: Program, atom: int) -> list[int]:
    """By real references if they lead there, and from a root that says something if one does."""
    telling = program.roots[program.root[program.roots] <= Root.REPLACEMENT]
    known = program.roots[program.root[program.roots] < Root.UNEXPLAINED]
    for roots in (telling, known):
        if path := path_to(atom, program.without_guesses.search(roots)):
            return path
    for roots in (telling, program.roots):
        if path := path_to(atom, program.graph.search_preferring(program.without_guesses, roots)):
            return path
    return []


def _links(program: Program, path: list[int]) -> list[Link]:
    atoms = ints(path)
    steps: list[Step | None] = [None] * len(path)
    # The surest way in which one atom keeps the next comes last, and so stands.
    for step, edges in reversed(list(program.edges.items())):
        own = edges.take(among(edges.target, atoms)).pairs()
        for row in np.flatnonzero(among(Edges(atoms[:-1], atoms[1:]).pairs(), own)):
            steps[row + 1] = step
    return [
        Link(item.name, item.bytes, section_of(program, atom), item.origin, step, item.owner)
        for atom, item, step in zip(path, described(program, atoms), steps, strict=True)
    ]
