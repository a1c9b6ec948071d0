"""Atoms that equal another, byte for byte and reference for reference."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from binheft.files import release
from binheft.formats import scanning
from binheft.graph.program import Program
from binheft.graph.roots import Root
from binheft.graph.sections import is_ordinary
from binheft.model.arrays import (
    NOWHERE,
    Bools,
    Hashes,
    Ints,
    among,
    batches,
    factorize,
    filled,
    pick,
    repeated,
)
from binheft.model.image import Kind, References
from binheft.model.names import Names, mix
from binheft.model.platforms import Format
from binheft.model.savings import Step
from binheft.model.sections import Class
from binheft.model.symbols import SymbolFlag

_BATCH, _SPARE = 1 << 20, 8
_MOST_ROUNDS = 64
"""A round follows one more call. What is still undecided after these counts as different."""


class Copies(NamedTuple):
    rows: Ints
    """All but the first of each set of equal atoms."""
    group: Ints
    """A number for the set of each."""


def functions(program: Program) -> Bools:
    """Those that can have a section of their own, which is what a linker folds."""
    atoms = program.atoms
    whole: Bools = atoms.is_code & (atoms.named | (atoms.kind == Kind.FUNCTION))
    return whole & is_ordinary(program.image)[atoms.section]


def handling_exceptions(program: Program) -> Bools:
    """The functions that have an exception table, and the parts of them that it lists."""
    atoms, (function, table) = program.atoms, program.edges[Step.UNWINDING].real()
    handles = atoms.classes[table] == Class.UNWIND
    if program.toolchain.format == Format.PE:
        # Here every function has unwind data, which refers to something only to handle exceptions.
        handles = np.diff(program.graph.first)[table] > 0
    handling = atoms.of_symbols(program.symbols.name.startswith(b"?dtor$", b"?catch$"))
    handling[function[handles]] = True
    return handling


def listing_types(program: Program) -> Bools:
    """The exception tables of the functions that catch some type."""
    atoms, (function, kept) = program.atoms, program.edges[Step.UNWINDING].real()
    listing = np.zeros(len(atoms), bool)
    listing[kept[among(function, function[atoms.is_data[kept]])]] = True
    return listing & ~atoms.is_data


def copies(program: Program, candidates: Bools) -> Copies:
    """As in a linker, two are equal also if what they refer to is equal in turn."""
    atoms = program.atoms
    rows = np.flatnonzero(candidates)
    rows = rows[program.stored(rows) == atoms.size[rows]]
    rows = rows[repeated(atoms.size[rows])]
    owner, found = program.references_from(rows)
    offset = found.source - atoms.position[rows][owner]
    peer, key = _referred(program, rows, found, offset)
    # In an object, only what has no relocation has a distance written into it.
    settled = (found.symbol < 0) | program.image.linked
    keys = mix(atoms.size[rows].astype(np.uint64))
    np.add.at(keys, owner, key)
    # Reading the bytes is the slow part, so the references thin the candidates out first.
    keys = refined(keys, owner, offset, peer)
    likely = np.flatnonzero(repeated(keys))
    keys[likely] += _content_keys(program, rows, likely, owner[settled], offset[settled])
    group, first = factorize(refined(keys, owner, offset, peer))
    further = first[group] != np.arange(len(rows))
    return Copies(rows[further], group[further])


def refined(keys: Hashes, owner: Ints, offset: Ints, peer: Ints) -> Hashes:
    """Split the sets of equal keys until those in each refer to equal peers at each offset."""
    sets = 0
    for _ in range(_MOST_ROUNDS):
        codes, first = factorize(keys)
        if len(first) == sets:
            return keys
        sets = len(first)
        undecided = (np.bincount(codes)[codes] > 1)[owner] & (peer >= 0)
        owner, offset, peer = owner[undecided], offset[undecided], peer[undecided]
        before, keys = keys, mix(keys.copy())
        np.add.at(keys, owner, mix(mix(before[peer]) + offset.astype(np.uint64)))
    keys[owner] += owner.astype(np.uint64)
    return keys


def _referred(program: Program, rows: Ints, found: References, offset: Ints) -> tuple[Ints, Hashes]:
    """For each reference: which of `rows` it leads to or NOWHERE, and a key for all else."""
    atoms, symbols = program.atoms, program.symbols
    target, symbol, hit = found.target, found.symbol, atoms.at(found.target)
    index = filled(len(atoms), NOWHERE)
    index[rows] = np.arange(len(rows))
    by_name = (target < 0) & (symbol >= 0)
    if not program.image.linked:
        # Another library could replace an export, so it equals nothing else, not even an alias.
        replaceable = (program.root == Root.EXPORT) & (program.toolchain.format == Format.ELF)
        index[replaceable] = NOWHERE
        is_export = np.append(symbols.has(SymbolFlag.EXPORTED), False)[symbol]
        by_name |= is_export & np.append(replaceable, False)[hit]
        # Equal merged literals are one target.
        shift = atoms.position[program.twin] - atoms.position
        target = target + np.append(shift, 0)[hit]
    peer = pick(index, hit)
    key = np.where(peer >= 0, atoms.position[hit] - target, target + 1).astype(np.uint64)
    key[by_name] += symbols.name.take(symbol[by_name]).hashes()
    return peer, mix(mix(key) + offset.astype(np.uint64))


def _content_keys(program: Program, rows: Ints, chosen: Ints, owner: Ints, offset: Ints) -> Hashes:
    """Of the bytes of `rows[chosen]`, less those that depend on where a linker put things."""
    index = filled(len(rows), NOWHERE)
    index[chosen] = np.arange(len(chosen))
    owner, offset, rows = index[owner][index[owner] >= 0], offset[index[owner] >= 0], rows[chosen]
    keys = np.zeros(len(rows), np.uint64)
    for batch in batches(program.atoms.size[rows], _BATCH):
        content = program.contents(rows[batch]).packed()
        inside = slice(*np.searchsorted(owner, (batch.start, batch.stop)))
        own, within = owner[inside] - batch.start, offset[inside]
        blob = np.append(content.blob, np.zeros(_SPARE, np.uint8))
        site, room = content.starts[own] + within, content.lengths[own] - within
        in_code = program.atoms.is_code[rows[batch]][own]
        scanning.blank_operands(program.image, blob, site, in_code, room)
        keys[batch] = Names(blob, content.starts, content.lengths).hashes()
        release(program.image.data)
    return keys
