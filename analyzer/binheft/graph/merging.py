"""What a linker's merging of equal literals does to the bytes that each one costs."""

from __future__ import annotations

import numpy as np

from binheft.graph.program import Program
from binheft.levers.toolchain import Linker
from binheft.model.arrays import Bools, Ints, ints, sum_by
from binheft.model.platforms import Format
from binheft.model.sections import SectionFlag


def freed(program: Program, before: Bools, after: Bools) -> Ints:
    """The bytes that each atom gives back when the image goes from `before` to `after`.

    Equal merged literals count once, and not at all while one of them stays.
    """
    atoms = program.atoms
    if program.image.linked:
        return atoms.size * (before & ~after)
    twin = program.twin
    had, has = np.zeros(len(twin), bool), np.zeros(len(twin), bool)
    had[twin[before]] = has[twin[after]] = True
    shares_tails = program.toolchain.format == Format.ELF and program.toolchain.linker == Linker.BFD
    if not shares_tails or np.array_equal(had, has):
        return np.where(had & ~has, atoms.size, 0)
    host = _hosts(program, had)
    itself = np.arange(len(twin))
    stored_after = has & (_hosts(program, has) == itself)
    stored_before = np.where(had & (host == itself), atoms.size, 0)
    return stored_before - sum_by(host, atoms.size * stored_after, len(twin))


def _hosts(program: Program, present: Bools) -> Ints:
    """GNU ld stores a string as the tail of a longer one: the atom that holds each one's bytes."""
    atoms, sections = program.atoms, program.image.sections
    strings = sections.has(SectionFlag.STRINGS) & (sections.alignment <= 1)
    rows = np.flatnonzero(present & strings[atoms.section])
    backwards = (text[::-1] for text in program.contents(rows).tolist())
    ordered = sorted(zip(backwards, rows.tolist(), strict=True), reverse=True)
    hosts, longest, holder = [], b"", -1
    for text, row in ordered:
        if holder < 0 or not longest.startswith(text):
            longest, holder = text, row
        hosts.append(holder)
    host = np.arange(len(atoms))
    host[ints([row for _, row in ordered])] = hosts
    return host
