"""Variables that code reaches from the address of a neighbour."""

from __future__ import annotations

import numpy as np

from binheft.formats import instructions
from binheft.graph.atoms import Atoms
from binheft.graph.edges import Edges, ring
from binheft.graph.toolchain import Toolchain
from binheft.model.arrays import (
    NOWHERE,
    Ints,
    among,
    distinct,
    factorize,
    gather,
    ints,
    pick,
    spread,
)
from binheft.model.image import Image, References
from binheft.model.sections import Class, SectionFlag
from binheft.model.symbols import SymbolFlag

_ANCHOR_BACK = 256
_ANCHOR_REACH = 4096 + _ANCHOR_BACK


def anchored(image: Image, atoms: Atoms, found: References, toolchain: Toolchain) -> Edges:
    """Outside x86, code takes one address and reaches the neighbouring variables from there."""
    if image.architecture == "arm64":
        return _by_offsets(image, atoms, found, toolchain)
    # With instructions unread, a reference to a section may mean anything in it.
    hit = among(atoms.section, image.sections.index_of(found.target))
    # Clang refers to a global symbol by its name.
    shared = np.append(image.symbols.has(SymbolFlag.GLOBAL), False)[atoms.symbol]
    members = np.flatnonzero(hit & atoms.is_data & (~shared | (toolchain.compiler == "gcc")))
    ends = atoms.at(found.target)
    return ring(
        distinct(np.append(members, ends[pick(ints(atoms.is_data), ends) == 1])), atoms.section
    )


def _by_offsets(image: Image, atoms: Atoms, found: References, toolchain: Toolchain) -> Edges:
    """A function reaches whatever lies at any of its constant offsets from any of its anchors."""
    shares = np.append(atoms.is_data, False)
    shares[:-1] &= ~image.sections.has(SectionFlag.MERGED)[atoms.section]
    if image.linked:
        shares[:-1] &= atoms.named | (atoms.literal < 0)
    if toolchain.compiler != "gcc":
        shares[:-1] &= atoms.named & (atoms.classes != Class.RODATA)
    user, hit = atoms.at(found.source), atoms.at(found.target)
    rows = np.flatnonzero(shares[hit] & (pick(atoms.classes, user) == Class.CODE))
    if image.linked:
        # An anchor's address is made by an ADD.
        word = gather(image.data, image.sections.offset_of(found.source[rows]), "<u4")
        rows = rows[word & 0xFFC00000 == 0x91000000]
    rows = rows[factorize(user[rows] * image.sections.span + found.target[rows])[1]]
    user, hit, anchor = user[rows], hit[rows], found.target[rows]
    start, end = image.sections.start[atoms.section[hit]], image.sections.end[atoms.section[hit]]
    index, first = factorize(user)
    users = user[first]
    offset = image.sections.offset_of(atoms.position[users])
    counts = np.where(offset >= 0, atoms.size[users] // 4, 0)
    place, distance = instructions.arm64_offsets(
        gather(image.data, spread(offset, counts, 4), "<u4")
    )
    owner = np.repeat(np.arange(len(users)), counts)[place]
    # What completes an ADRP counts from a page, not from an anchor.
    paged = among(spread(atoms.position[users], counts, 4)[place], found.source)
    near = (np.abs(distance) < _ANCHOR_REACH) & ~paged
    used = distinct(owner[near] << 16 | distance[near] + _ANCHOR_REACH)
    first = ints(np.searchsorted(used, index << 16))
    counts = np.searchsorted(used, index + 1 << 16) - first
    row = np.repeat(np.arange(len(user)), counts)
    reached = anchor[row] + (used[spread(first, counts)] & 0xFFFF) - _ANCHOR_REACH
    target = atoms.at(np.where((reached >= start[row]) & (reached < end[row]), reached, NOWHERE))
    real = shares[target] & (target != hit[row])
    # GCC may put an anchor past the end of the section, where the reader cannot place it.
    past = anchor == end - 1
    tail = _to_range(atoms, user[past], np.maximum(end - _ANCHOR_BACK, start)[past], end[past])
    return Edges.concat(Edges(user[row[real]], target[real]), tail)


def _to_range(atoms: Atoms, source: Ints, start: Ints, end: Ints) -> Edges:
    first = np.maximum(ints(np.searchsorted(atoms.position, start, "right")) - 1, 0)
    counts = np.searchsorted(atoms.position, end) - first
    return Edges(np.repeat(source, counts), spread(first, counts))
