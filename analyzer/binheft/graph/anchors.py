"""Variables that code reaches from the address of a neighbour, which is called an anchor."""

from __future__ import annotations

import numpy as np

from binheft.formats import scanning
from binheft.formats.machines import machine_of
from binheft.graph.atoms import Atoms
from binheft.graph.edges import Edges, between, points_within, ring
from binheft.levers.toolchain import Compiler
from binheft.model.arrays import NOWHERE, Bools, Ints, among, distinct, factorize, ints
from binheft.model.image import Image, Kind, Ranges, References
from binheft.model.platforms import Format
from binheft.model.sections import Class, SectionFlag
from binheft.model.symbols import SymbolFlag

_BACK = 256
_REACH = 4096 + _BACK


def anchored(image: Image, atoms: Atoms, found: References, compiler: Compiler) -> Edges:
    """Guesses, from the references that name no symbol."""
    machine = machine_of(image)
    can_guess = machine.knows_offsets or not image.linked
    if image.format != Format.ELF or not machine.uses_anchors or not can_guess:
        return Edges(ints(), ints())
    if not machine.knows_offsets:
        return _by_sections(image, atoms, found, compiler)
    by_gcc = _anchored_by_gcc(image, atoms)
    if compiler == Compiler.GCC:
        return _by_offsets(image, atoms, found, by_gcc)
    by_clang = by_gcc & atoms.named & (atoms.classes != Class.RODATA)
    if not image.linked:
        return _by_offsets(image, atoms, found, by_clang)
    # Its libraries may be from GCC. What is anchored there has, as a rule, no reference of its own.
    orphan = atoms.named & ~among(np.arange(len(atoms)), atoms.at(found.target))
    reached = _by_offsets(image, atoms, found, by_gcc)
    return reached.take((by_clang | orphan)[reached.target])


def split_off_anchors(atoms: Atoms, seen: Edges, from_anchors: Edges) -> tuple[Edges, Edges]:
    """The edges of `seen` that are sure, and the guesses with the others.

    A function that reaches a variable with no reference of its own may have taken the address of
    another only to count from there.
    """
    if not len(from_anchors.source):
        return seen, from_anchors
    seen, reached = seen.real(), from_anchors.real()
    reached = reached.take(atoms.is_code[reached.source] & atoms.named[reached.target])
    reached = reached.take(~among(reached.target, seen.target))
    counts_in, taken_in = (
        Edges(e.source, atoms.section[e.target]).pairs() for e in (reached, seen)
    )
    doubtful = among(taken_in, counts_in) & atoms.named[seen.target]
    return seen.take(~doubtful), Edges.concat(from_anchors, seen.take(doubtful))


def _by_sections(image: Image, atoms: Atoms, found: References, compiler: Compiler) -> Edges:
    """With the instructions unread, a reference to a section may mean anything in it."""
    hit = atoms.at(found.target)
    members = among(atoms.section, image.sections.index_of(found.target))
    if compiler != Compiler.GCC:
        # Clang refers to a global symbol by its name.
        members &= ~atoms.of_symbols(image.symbols.has(SymbolFlag.GLOBAL))
    members[hit[hit >= 0]] = True
    return ring(np.flatnonzero(members & atoms.is_data), atoms.section)


def _anchored_by_gcc(image: Image, atoms: Atoms) -> Bools:
    shares: Bools = atoms.is_data & ~image.sections.has(SectionFlag.MERGED)[atoms.section]
    if image.linked:
        shares &= ~atoms.is_text & (atoms.kind != Kind.JUMP_TABLE)
        # A class's tables have sections of their own, unless no other file can know the class.
        of_class = among(atoms.kind, (Kind.VTABLE, Kind.RTTI))
        shares &= ~of_class | among(atoms.symbol, np.flatnonzero(image.symbols.scope.lengths))
    return shares


def _by_offsets(image: Image, atoms: Atoms, found: References, shares: Bools) -> Edges:
    """A function reaches whatever lies at any of its constant offsets from any of its anchors."""
    sections, shares = image.sections, np.append(shares, False)
    uses = between(atoms, found)
    rows = np.flatnonzero(shares[uses.target] & np.append(atoms.is_code, False)[uses.source])
    if image.linked:
        rows = rows[scanning.makes_address(image, found.source[rows])]
    rows = rows[factorize(uses.source[rows] * sections.span + found.target[rows])[1]]
    uses, anchor = uses.take(rows), found.target[rows]
    start, end = (edge[atoms.section[uses.target]] for edge in (sections.start, sections.end))

    function, distance = _offsets(image, atoms, distinct(uses.source), found.source)
    use, offset = points_within(uses.source, uses.source + 1, function)
    place = anchor[use] + distance[offset]
    target = atoms.at(np.where((place >= start[use]) & (place < end[use]), place, NOWHERE))
    reached = Edges(uses.source[use], target).take(shares[target] & (target != uses.target[use]))

    # GCC may put an anchor past the end of the section, where the reader cannot place it.
    past = anchor == end - 1
    low = np.maximum(end - _BACK, start)[past]
    use, last_atoms = points_within(low + 1, end[past] + 1, atoms.end)
    return Edges.concat(reached, Edges(uses.source[past][use], last_atoms))


def _offsets(image: Image, atoms: Atoms, functions: Ints, relocated: Ints) -> tuple[Ints, Ints]:
    """Each pair of one of these functions and a constant that it adds to an address, in order."""
    code = Ranges(atoms.position[functions], atoms.size[functions])
    row, instruction, distance = scanning.anchor_offsets(image, code)
    # An instruction that is itself a reference counts from a page, not from an anchor.
    near = (np.abs(distance) < _REACH) & ~among(instruction, relocated)
    row, distance = row[near], distance[near]
    once = factorize(row * 2 * _REACH + distance)[1]
    return functions[row[once]], distance[once]
