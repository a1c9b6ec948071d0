"""How far a relink may differ from a figure, which decides whether it is exact, or counted."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

import numpy as np

from binheft.graph.program import LARGEST_ALIGNMENT, Program
from binheft.graph.roots import Root
from binheft.model.arrays import NOWHERE, Bools, among, containing, distinct, run_starts
from binheft.model.image import Kind
from binheft.model.savings import Finding, LeftOut, Step
from binheft.model.units import format_size

Margins = Mapping[str, int]
"""The bytes that a figure may be off by, for each cause."""

PAGE = 4096
_EXACT, _ESTIMATE = 0.02, 0.1
_LONGEST_GAP, _LARGEST_POOLED = 64, 32


def bounded(findings: Iterable[Finding], margins: Margins) -> list[Finding]:
    """Each is exact only if the margins are within 2% of it, and in the total only within 10%."""
    margin, judged = sum(margins.values()), []
    for own in findings:
        least = own.bytes - margin
        if own.counted and margin > _ESTIMATE * least:
            cause = max(margins, key=margins.__getitem__)
            fix = f"{own.fix} The figure may be off by {format_size(margin)}, as {cause}."
            own = replace(own, left_out=LeftOut.UNCERTAIN, fix=fix)
        judged.append(replace(own, exact=own.exact and margin <= _EXACT * least))
    return judged


def shifting_padding(program: Program, staying: Bools) -> Margins:
    """What stays is laid out afresh, and each gap that depends on its place may grow or shrink.

    They do so independently, so they add up as the root of their squares, and twice that is seldom
    passed. The gap after an aligned function is the same wherever that goes.
    """
    atoms, sections = program.atoms, program.image.sections
    rows = np.flatnonzero(staying)
    offset = atoms.position[rows] - sections.start[atoms.section[rows]]
    last_gap = min(sections.alignment[atoms.section[rows]].max(initial=0), LARGEST_ALIGNMENT)
    rows = rows[~atoms.is_code[rows] | (offset % LARGEST_ALIGNMENT != 0)]
    # Data of unknown size hides the gap after it.
    gaps = program.padding(rows) + (atoms.inferred & atoms.is_data)[rows] * (last_gap // 2)
    margin = 2 * np.linalg.norm(gaps.clip(0, _LONGEST_GAP)) + last_gap
    return {"the padding between what stays will shift": int(margin)}


def suspects(program: Program, kept: Bools) -> Bools:
    """The atoms that are kept though nothing that is kept was seen to use them, and all that only
    those keep."""
    suspected = program.root == Root.UNEXPLAINED
    suspected[program.edges[Step.GUESS].real().target] = True
    for step in program.edges.keys() - {Step.GUESS}:
        source, target = program.edges[step].real()
        suspected[target[kept[source]]] = False
    suspected &= kept & among(program.root, (NOWHERE, Root.UNEXPLAINED))
    if suspected.any():
        suspected |= program.live & ~program.graph.reached(program.roots, np.flatnonzero(suspected))
    return np.asarray(suspected & kept)


def on_suspicion(size: int) -> Margins:
    return {"some of what is taken to be in use may not be": size}


def idle_imports(program: Program, kept: Bools) -> int:
    """How many are used only by what is dropped: a symbol of objects, or a slot of an image."""
    atoms, found = program.atoms, program.references
    if program.image.linked:
        tables = atoms.kind == Kind.STRUCTURE
        found = found.take(containing(atoms.position[tables], atoms.end[tables], found.target) >= 0)
        which = found.target
    else:
        found = found.take(found.target < 0)
        which = found.symbol
    used = np.append(kept, False)[atoms.at(found.source)]
    return len(distinct(which[~among(which, which[used])]))


def pooled_constants(program: Program, kept: Bools) -> int:
    """The bytes of the nameless constants that are dropped from a run of which some are kept."""
    atoms = program.atoms
    pooled = (atoms.kind == Kind.CONSTANT) & (atoms.size <= _LARGEST_POOLED)
    run = np.cumsum(run_starts(pooled))
    return int(atoms.size[pooled & ~kept & among(run, run[pooled & kept])].sum())


def swallowed(program: Program, kept: Bools, wanted: Bools) -> int:
    """The bytes of the parts of unsized constants that only what is dropped points at."""
    atoms, found = program.atoms, program.references
    unsized = kept & wanted & atoms.open_ended
    start, end = atoms.position[unsized], atoms.end[unsized]
    found = found.take(containing(start + 1, end, found.target) >= 0)
    part = distinct(found.target)
    part_end = np.minimum(np.append(part[1:], end[-1:]), end[containing(start, end, part)])
    return int((part_end - part)[~among(part, found.target[kept[atoms.at(found.source)]])].sum())
