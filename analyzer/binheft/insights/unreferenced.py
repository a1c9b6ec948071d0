"""Data and code that no root reaches."""

from __future__ import annotations

import numpy as np

from binheft.graph.collection import doubtful, kept_after, kept_today, own_sections
from binheft.graph.merging import freed
from binheft.graph.passengers import of_c_library
from binheft.graph.program import Program
from binheft.graph.roots import Root
from binheft.graph.toolchain import GNU_LINKERS, has_unread_metadata
from binheft.insights.findings import ALREADY, WORTH_A_FINDING, Advice, Survey, pulling
from binheft.insights.margins import (
    PAGE,
    Margins,
    bounded,
    idle_imports,
    on_suspicion,
    pooled_constants,
    shifting_padding,
    suspects,
    swallowed,
)
from binheft.levers.table import COLLECT
from binheft.levers.toolchain import Compiler, Linker
from binheft.model.arrays import Bools, Ints, among
from binheft.model.platforms import Architecture, Format
from binheft.model.savings import Finding, LeftOut
from binheft.model.sections import Class
from binheft.model.units import format_size

_TITLES = {
    "unreferenced-data": "Unreferenced data",
    "unreferenced-code": "Unreferenced code",
    "unreferenced-tables": "Unwind records, relocations and stubs of what is unreferenced",
    "unreferenced-runtime": "Unreferenced parts of the C library",
    "collected-sections": "Whole sections that nothing refers to",
    "stranded-data": "Unreferenced data that this linker keeps even so",
}
_MINGW_CODE, _MINGW_DATA = 8 << 10, 2 << 10
"""More than its runtime, which comes built, has been seen to add to or take from a saving."""
_THUNK, _IMPORT = 16, 80
"""What a PE has for an import among its code, and among its constants, with a C++ name."""
_PREBUILT = "{} A library that comes built gives up only its whole sections."


def unreferenced(survey: Survey) -> list[Finding]:
    program = survey.program
    if not program.complete:
        survey.notes.append(f"Unreferenced data and code are unknown: {program.unreadable}.")
        return []
    atoms, toolchain = program.atoms, program.toolchain
    # Nobody asks for function sections but to have the linker collect them.
    collected = not program.image.linked and own_sections(program, of_code=True)
    split = collected and own_sections(program, of_code=False)
    today = kept_today(program) if collected and not split else program.taking_part
    after = kept_after(program) & today
    unsure = doubtful(program, after) if program.exact else np.ones(len(atoms), bool)
    already = pulling(COLLECT, toolchain, LeftOut.DONE, ALREADY)
    # rustc has the linker collect sections unless it is told not to.
    is_done = split or toolchain.compiler == Compiler.RUSTC
    # Mach-O objects are the same whether or not their link drops anything.
    cannot_tell = toolchain.format == Format.MACHO and not program.image.linked
    text = ALREADY if cannot_tell else "{}"
    advice = already if is_done else pulling(COLLECT, toolchain, text=text)
    data, code = _is_data(program), atoms.is_code & ~program.plumbing
    prebuilt = ~after & program.graph.reached(np.flatnonzero(of_c_library(program) & ~after))

    def finding(kind: str, advice: Advice | None, size: Ints, sure: bool = False) -> list[Finding]:
        rows = np.flatnonzero(size > 0)
        exact = sure and not unsure[rows].any()
        return survey.of_atoms(
            kind, _TITLES[kind], advice, rows, size=size[rows], exact=exact, padded=True
        )

    leaving, findings = freed(program, today, after | prebuilt), []
    suspected = suspects(program, after)
    for kind, wanted in (("unreferenced-data", data), ("unreferenced-code", code)):
        if found := finding(kind, advice, leaving * wanted, sure=True):
            doubt = int(atoms.size[suspected & wanted].sum()) + swallowed(program, after, wanted)
            margins = _margins(program, after, wanted, of_code=wanted is code)
            findings += bounded(found, {**margins, **on_suspicion(doubt)})
    dropped = freed(program, program.taking_part, today) * (data | code)
    findings += finding("collected-sections", already, dropped, sure=True)
    partly = pulling(COLLECT, toolchain, LeftOut.PART, _PREBUILT)
    findings += finding("unreferenced-runtime", partly, atoms.size * (prebuilt & (data | code)))
    stranded = freed(program, after, program.live) * atoms.is_data
    findings += finding("stranded-data", _for_stranded(program), stranded)
    if program.image.linked:
        kind, gone = "unreferenced-tables", ~after & ~prebuilt
        findings += survey.of_tables(kind, _TITLES[kind], advice, gone, suspected)
    survey.unclaimed &= program.live | (after & atoms.is_code)
    survey.notes += _notes(program, (leaving > 0) & (data | code))
    if any(own.counted for own in findings):
        survey.notes += _on_libraries(program, leaving * (data | code))
    return findings


def _on_libraries(program: Program, leaving: Ints) -> list[str]:
    """A static library that comes built keeps its sections, whatever its user compiles with."""
    flags = COLLECT.flags(program.toolchain)
    if not flags or not flags.compile:
        return []
    if program.image.linked:
        return [
            "The total assumes that any static library in it is compiled again with those flags. "
            "Give the objects and archives to see how much depends on that."
        ]
    archived = among(program.image.sections.member, program.archived)[program.atoms.section]
    rows = np.flatnonzero((leaving > 0) & archived & kept_today(program))
    size = int((leaving[rows] + program.padding(rows)).sum())
    return [
        f"About {format_size(size)} of what is unreferenced stays unless the archives are compiled "
        "again with those flags."
    ] * (size >= WORTH_A_FINDING)


def _margins(program: Program, kept: Bools, wanted: Bools, of_code: bool) -> Margins:
    atoms, image, toolchain = program.atoms, program.image, program.toolchain
    margins = {**shifting_padding(program, kept & wanted)}
    if of_code and toolchain.linker == Linker.BFD and image.architecture == Architecture.ARM64:
        margins["GNU ld may add or drop a page of stubs for the Cortex-A53"] = PAGE
    by_gnu_ld = image.linked and image.format == Format.ELF and toolchain.linker in GNU_LINKERS
    if by_gnu_ld and not of_code:
        margins["GNU ld keeps an object's numbers together"] = pooled_constants(program, kept)
    if toolchain.linker.microsoft:
        each = _THUNK * (not image.linked) if of_code else _IMPORT
        margins["the imports that only it uses go too"] = each * idle_imports(program, kept)
    if toolchain.mingw and of_code:
        margins["mingw's own unused functions stay"] = _MINGW_CODE * image.linked
    elif toolchain.mingw:
        handlers = ~kept & program.taking_part & (atoms.classes == Class.UNWIND)
        margin = _MINGW_DATA + int(atoms.size[handlers].sum())
        margins["mingw's own data and its exception tables change too"] = margin
    return margins


def _is_data(program: Program) -> Bools:
    """link.exe and lld put the unwind data of functions in .rdata, which it leaves with them."""
    atoms, toolchain = program.atoms, program.toolchain
    in_rdata = toolchain.format == Format.PE and toolchain.linker != Linker.BFD
    data: Bools = atoms.is_data | ((atoms.classes == Class.UNWIND) & in_rdata)
    return data


def _for_stranded(program: Program) -> Advice:
    toolchain = program.toolchain
    if toolchain.linker not in GNU_LINKERS:
        return Advice("Delete it from the source.")
    if toolchain.format == Format.ELF:
        return Advice(
            "Link with -fuse-ld=lld and -Wl,--gc-sections: GNU ld drops no single literal from a "
            "section that holds one in use.",
            LeftOut.TOOLCHAIN,
        )
    return Advice(
        "Delete it and the functions that use it, or build with clang and lld: GNU ld keeps every "
        "function that has unwind data, and GCC keeps an object's literals together."
    )


def _notes(program: Program, leaving: Bools) -> list[str]:
    atoms, notes = program.atoms, []
    unexplained = int(atoms.size[(program.root == Root.UNEXPLAINED) & atoms.is_data].sum())
    if has_unread_metadata(program.image):
        notes.append(
            "Nothing is called unreferenced, as the method tables of Go, Swift and Objective-C "
            "cannot be followed."
        )
    elif unexplained >= WORTH_A_FINDING and not program.analysis.lacks_symbols:
        notes.append(
            f"{format_size(unexplained)} of data has no name and no reference that could be found. "
            "It is assumed to be in use; the objects would tell."
        )
    if leaving[program.visible].any():
        notes.append(
            "A shared library can use the global symbols of a program, and the linker then keeps "
            "them. Name any such with --root."
        )
    return notes
