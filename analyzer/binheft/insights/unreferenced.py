"""Data and code that no root reaches, and data that only its own export keeps."""

from __future__ import annotations

import numpy as np

from binheft.graph.collection import kept_after, kept_today, own_sections
from binheft.graph.merging import freed
from binheft.graph.program import Program
from binheft.graph.roots import Root
from binheft.insights.findings import Survey
from binheft.model.arrays import Ints, among, factorize
from binheft.model.image import Kind
from binheft.model.savings import Finding, Item
from binheft.model.units import format_size

_WORTH_A_NOTE = 1024


def unreferenced(survey: Survey) -> list[Finding]:
    program = survey.program
    if not program.complete:
        survey.notes.append(f"Unreferenced data and code are unknown: {program.unreadable}.")
        return []
    atoms, toolchain, exact = program.atoms, program.toolchain, program.exact
    from_objects = not program.image.linked
    # Nobody asks for function sections but to have the linker collect them.
    collected = from_objects and own_sections(program, of_code=True)
    split = collected and own_sections(program, of_code=False)
    today = kept_today(program) if collected and not split else program.taking_part
    after = kept_after(program) & today
    leaving = freed(program, today, after)
    stranded = freed(program, after, program.live) * atoms.is_data
    gone = freed(program, program.taking_part, today) * (atoms.is_data | atoms.is_code)

    already = f"Link with {toolchain.collect_flags}. If you do, these are gone already."
    findings = []
    for what, rows in (("data", atoms.is_data), ("code", atoms.is_code)):
        findings += survey.finding(
            f"unreferenced-{what}",
            f"Unreferenced {what}",
            already if split else toolchain.removal(code=what == "code"),
            np.flatnonzero((leaving > 0) & rows),
            size=leaving[(leaving > 0) & rows],
            exact=exact,
            counted=not split,
            padded=True,
            besides=_unwind_data(program, leaving) if what == "data" else (),
        )
    findings += survey.finding(
        "stranded-data",
        "Unreferenced data that this linker keeps even so",
        _STRANDED_FIX.get((toolchain.format, toolchain.linker), "Delete it from the source."),
        np.flatnonzero(stranded > 0),
        size=stranded[stranded > 0],
        exact=False,
        padded=True,
    )
    findings += survey.finding(
        "collected-sections",
        "Whole sections that nothing refers to",
        already,
        np.flatnonzero(gone > 0),
        size=gone[gone > 0],
        exact=exact,
        counted=False,
    )
    doubtful = int(atoms.size[(program.root == Root.UNEXPLAINED) & atoms.is_data].sum())
    if doubtful >= _WORTH_A_NOTE and not program.lacks_symbols:
        survey.notes.append(
            f"{format_size(doubtful)} of data has no name and no reference that could be found. "
            "It is assumed to be in use; the objects would tell."
        )
    survey.unclaimed &= program.live | (after & atoms.is_code)
    return findings


def _unwind_data(program: Program, leaving: Ints) -> list[Item]:
    """link.exe and lld put the unwind data of functions in .rdata, which it leaves with them."""
    image, atoms = program.image, program.atoms
    if program.toolchain.format != "COFF" or program.toolchain.linker == "bfd":
        return []
    size = 0
    if image.linked:
        gone = np.append(atoms.is_code & (leaving > 0), False)
        for claim in image.claims:
            if claim.kind == Kind.UNWIND and claim.cause is not None:
                holder = atoms.at(claim.position)
                # Functions may share a record, and one that is named is an atom of its own.
                loose = (holder >= 0) & atoms.is_data[holder] & (leaving[holder] == 0)
                loose &= ~among(claim.position, claim.position[~gone[atoms.at(claim.cause)]])
                size += int(claim.size[loose][factorize(claim.position[loose])[1]].sum())
    else:
        size = int(leaving[image.sections.name.startswith(b".xdata")[atoms.section]].sum())
    return [Item("[unwind data of unreferenced code]", size)] if size else []


_STRANDED_FIX = {
    ("ELF", "bfd"): "Link with -fuse-ld=lld and -Wl,--gc-sections: GNU ld drops no single literal "
    "from a section that holds one in use.",
    ("COFF", "bfd"): "Delete it and the functions that use it, or build with clang and lld: GNU ld "
    "keeps every function that has unwind data, and GCC keeps an object's literals together.",
}


def exported_data(survey: Survey) -> list[Finding]:
    """Variables that no function of the program uses, and all that only they refer to."""
    program, atoms = survey.program, survey.program.atoms
    exported = (program.root == Root.EXPORT) & atoms.is_data & program.taking_part
    if not program.complete or not exported.any():
        return []
    needed = program.graph.reached(program.roots[~exported[program.roots]])
    return survey.finding(
        "exported-data",
        "Data kept only because it is exported",
        f"If no client uses it: {program.toolchain.hiding} Then it is unreferenced data.",
        np.flatnonzero(survey.unclaimed & program.live & ~needed & atoms.is_data),
        exact=False,
    )
