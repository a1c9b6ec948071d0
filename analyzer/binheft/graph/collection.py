"""What a linker's garbage collection keeps: today, and once each symbol has its own section."""

from __future__ import annotations

import numpy as np

from binheft.graph import edges
from binheft.graph.program import Program
from binheft.graph.roots import is_ordinary
from binheft.graph.search import Graph
from binheft.model.arrays import NOWHERE, Bools, Ints, among, factorize, filled, ints, run_starts
from binheft.model.sections import Class, SectionFlag
from binheft.model.symbols import SymbolFlag


def own_sections(program: Program, of_code: bool) -> bool:
    """Whether the objects were compiled with a section for each function, or for each variable."""
    atoms, sections, image = program.atoms, program.image.sections, program.image
    if image.format == "Mach-O":
        return False
    shared = np.zeros(len(sections), bool)
    shared[image.groups.comdat] = shared[image.groups.companion] = True
    wanted = (atoms.is_code if of_code else atoms.is_data) & atoms.named & program.taking_part
    rows = np.flatnonzero(wanted & (is_ordinary(image) & ~shared)[atoms.section])
    section = atoms.section[rows]
    # `.text.unlikely` and `.data.rel.ro.local` are longer than their parent without the flag.
    names = (
        sections.name.take(section).tolist(),
        program.symbols.name.take(atoms.symbol[rows]).tolist(),
    )
    alone = np.fromiter(map(bytes.endswith, *names), bool, len(rows))
    if image.format == "COFF":
        alone |= _is_comdat(program)[section]
    return bool(alone.sum() * 2 > len(rows))


def kept_today(program: Program) -> Bools:
    """With collection on, and the sections as they are."""
    atoms, sections = program.atoms, program.image.sections
    together = atoms.section.copy()
    if program.toolchain.linker == "lld":
        together[sections.has(SectionFlag.MERGED)[atoms.section]] = NOWHERE
    pinned = np.zeros(len(atoms), bool)
    if program.toolchain.format == "COFF" and program.toolchain.linker != "bfd":
        pinned = ~_is_comdat(program)[atoms.section] & (atoms.is_code | atoms.is_data)
    return _collect(program, together, pinned | _pinned_by_script(program))


def kept_after(program: Program) -> Bools:
    """With collection on, and each function and variable in a section of its own."""
    atoms, image, toolchain = program.atoms, program.image, program.toolchain
    together = filled(len(atoms), NOWHERE)
    pinned = _pinned_by_script(program)
    nameless = atoms.is_data & ~atoms.named
    if toolchain.format == "ELF" and toolchain.linker == "bfd":
        pooled = nameless & (atoms.literal >= 0)
        if not image.linked:
            pooled = image.sections.has(SectionFlag.MERGED)[atoms.section]
        together[pooled] = _pools(program, pooled)[pooled]
    elif toolchain.format == "COFF" and toolchain.compiler == "gcc":
        # GCC leaves literals, constants and jump tables in the object's one .rdata.
        together[nameless] = atoms.section[nameless]
        if toolchain.linker != "bfd":
            pinned |= nameless
    elif toolchain.format == "COFF" and toolchain.compiler == "clang":
        # For mingw, clang leaves numeric constants in the one .rdata, which lld always keeps.
        numbers = nameless & (atoms.literal < 0) & (np.diff(program.graph.first) == 0)
        pinned |= numbers & among(atoms.size, (4, 8, 16, 32))
    elif toolchain.format == "ELF" and toolchain.linker == "lld" and not image.linked:
        pinned |= _loose_exception_tables(program)
    if not image.linked:
        whole = _is_assembly(program)[atoms.section]
        together[whole] = atoms.section[whole]
    return _collect(program, together, pinned)


def _collect(program: Program, together: Ints, pinned: Bools) -> Bools:
    graph = program.graph
    glue = edges.ring(np.flatnonzero((together >= 0) & program.taking_part), together)
    if len(glue.source):
        graph = Graph.of(
            len(graph), np.append(graph.source, glue.source), np.append(graph.target, glue.target)
        )
    roots = np.append(program.roots, np.flatnonzero(pinned & program.taking_part))
    return graph.reached(roots) & program.taking_part


def _pools(program: Program, pooled: Bools) -> Ints:
    """GNU ld keeps or drops a section of merged literals whole. Which section will each be in?"""
    atoms, graph, count = program.atoms, program.graph, len(program.atoms)
    sections = program.image.sections
    if program.toolchain.compiler != "gcc":
        return atoms.section
    # GCC puts a string in a section of the first function that uses it.
    source, target = graph.source, graph.target
    used = pooled[target] & atoms.is_code[source]
    user = filled(count, count)
    np.minimum.at(user, target[used], source[used])
    per_function = (user < count) & (atoms.literal >= 0)
    if not program.image.linked:
        per_function &= sections.has(SectionFlag.STRINGS)[atoms.section]
        return np.where(
            per_function,
            factorize(user * len(sections) + atoms.section)[0] + len(sections),
            atoms.section,
        )
    # The strings of an object's variables lie next to each other, after those of its functions.
    referred = np.zeros(count, bool)
    referred[target] = True
    run = np.cumsum(run_starts(pooled & referred & ~per_function))
    short = ints(atoms.size < 32)
    return np.where(per_function, 2 * user + short, np.where(referred, 2 * count + run, NOWHERE))


def _is_comdat(program: Program) -> Bools:
    """COFF sections that link.exe and lld may drop; they keep all others."""
    image, symbols = program.image, program.symbols
    sections = image.sections
    placed = (symbols.position >= 0) & ~symbols.has(SymbolFlag.LABEL)
    section = sections.index_of(symbols.position[placed])
    comdat = sections.name.lengths > sections.label.lengths
    # The reader knows a symbol's size only when it has a COMDAT to itself.
    comdat[section] = ~symbols.has(SymbolFlag.UNSIZED)[placed]
    comdat[image.groups.comdat] = comdat[image.groups.companion] = True
    return comdat


def _pinned_by_script(program: Program) -> Bools:
    """GNU ld's script for PE keeps .pdata, and with it every function that it lists."""
    atoms, image = program.atoms, program.image
    pinned = np.zeros(len(atoms), bool)
    if program.toolchain.format == "COFF" and program.toolchain.linker == "bfd":
        if image.linked:
            return atoms.is_code.copy()
        found = program.references
        listed = edges.is_unwind_index(image)[image.sections.index_of(found.source)]
        rows = atoms.at(found.target[listed])
        pinned[rows[rows >= 0]] = True
    return pinned


def _loose_exception_tables(program: Program) -> Bools:
    """lld keeps an exception table that is in no COMDAT group, and so the types that it names."""
    sections, groups = program.image.sections, program.image.groups
    loose = sections.name.startswith(b".gcc_except_table") & sections.of_class(Class.UNWIND)
    loose[groups.comdat] = loose[groups.companion] = False
    return loose[program.atoms.section]


def _is_assembly(program: Program) -> Bools:
    """Sections of members that no compiler signed, which no flag will split."""
    sections = program.image.sections
    compiled = sections.member[sections.named(".comment")]
    return ~among(sections.member, compiled) & bool(len(compiled))
