"""Read-only data and functions that are there more than once."""

from __future__ import annotations

import numpy as np

from binheft.files import release
from binheft.graph.merging import merged_twins
from binheft.graph.program import Program
from binheft.insights.findings import Survey
from binheft.model.arrays import (
    Bools,
    Hashes,
    Ints,
    batches,
    factorize,
    ints,
    offsets_of,
    spread,
)
from binheft.model.names import Names, mix
from binheft.model.savings import Finding
from binheft.model.sections import Class

_SMALLEST = 16
_BATCH = 1 << 20


def duplicate_data(survey: Survey) -> list[Finding]:
    program, atoms = survey.program, survey.program.atoms
    whole = atoms.named | (atoms.literal >= 0)
    whole &= merged_twins(program) == np.arange(len(atoms))
    rows, group = _copies(program, survey.unclaimed & whole & (atoms.classes == Class.RODATA))
    if program.toolchain.compiler == "msvc":
        flags = "Compile with /GF /Gw and link with /OPT:ICF"
    else:
        flags = "-fmerge-all-constants merges some"
    return survey.finding(
        "duplicate-data",
        "Further copies of the same constants and strings",
        "Define each once: a static const in a header is copied into every file, and an inline "
        f"constexpr or extern const is not. {flags}.",
        rows,
        exact=True,
        group=group,
    )


def identical_functions(survey: Survey) -> list[Finding]:
    program, atoms = survey.program, survey.program.atoms
    if not program.complete:
        return []
    rows, group = _copies(program, survey.unclaimed & atoms.is_code)
    return survey.finding(
        "identical-functions",
        "Further copies of identical functions",
        program.toolchain.folding,
        rows,
        exact=False,
        group=group,
    )


def _copies(program: Program, candidates: Bools) -> tuple[Ints, Ints]:
    """All but the first of each set that has equal bytes and equal references, with its set."""
    atoms = program.atoms
    rows = np.flatnonzero(candidates & (atoms.size >= _SMALLEST))
    rows = rows[program.stored(rows) == atoms.size[rows]]
    rows = rows[_repeated(atoms.size[rows])]
    owner, offset, key = _outgoing(program, rows)
    keys = mix(atoms.size[rows].astype(np.uint64))
    np.add.at(keys, owner, key)
    again = _repeated(keys)
    index = np.cumsum(again) - 1
    rows, keys, offset, owner = (
        rows[again],
        keys[again],
        offset[again[owner]],
        index[owner[again[owner]]],
    )
    for batch in batches(atoms.size[rows], _BATCH):
        inside = slice(*np.searchsorted(owner, (batch.start, batch.stop)))
        keys[batch] += _masked(
            program, rows[batch], owner[inside] - batch.start, offset[inside]
        ).hashes()
    release(program.image.data)
    group, first = factorize(keys)
    further = first[group] != np.arange(len(rows))
    return rows[further], group[further]


def _repeated(keys: Ints | Hashes) -> Bools:
    codes = factorize(keys)[0]
    return np.bincount(codes)[codes] > 1


def _outgoing(program: Program, rows: Ints) -> tuple[Ints, Ints, Hashes]:
    """The references of these atoms, in order: index into `rows`, offset, and a key for each."""
    found, start = program.references, program.atoms.position[rows]
    end = start + program.atoms.size[rows]
    owner, mine = program.references_from(start, end - start)
    target, symbol = found.target[mine], found.symbol[mine]
    offset = found.source[mine] - start[owner]
    inward = (target >= start[owner]) & (target < end[owner])
    if not program.image.linked:
        # Equal merged literals are one target.
        shift = program.atoms.position[merged_twins(program)] - program.atoms.position
        target = target + np.append(shift, 0)[program.atoms.at(target)]
    key = np.where(inward, start[owner] - target, target + 1).astype(np.uint64)
    imported = np.flatnonzero((target < 0) & (symbol >= 0))
    key[imported] = program.symbols.name.take(symbol[imported]).hashes()
    return owner, offset, mix(mix(key) + offset.astype(np.uint64))


def _masked(program: Program, rows: Ints, owner: Ints, offset: Ints) -> Names:
    """The bytes of these atoms, less those that depend on where a linker put them."""
    content = program.contents(rows).packed()
    if not program.image.linked:
        return content
    blob = np.append(content.blob, np.zeros(8, np.uint8))
    site = offsets_of(content.lengths)[owner] + offset
    code = program.atoms.is_code[rows]
    if program.image.architecture == "arm64" and code.all():
        words = blob[: len(blob) // 4 * 4].view("<u4")
        words[words & 0x9F000000 == 0x90000000] &= 0x9F00001F
        branches = site[words[site // 4] & 0x7C000000 == 0x14000000] // 4
        words[branches] &= 0xFC000000
    else:
        width = np.where(
            code[owner], np.where(blob[site - 1] == 0xEB, 1, 4), program.image.pointer_size
        )
        blob[spread(site, ints(np.minimum(width, content.lengths[owner] - offset)))] = 0
    return Names(blob, content.starts, content.lengths)
