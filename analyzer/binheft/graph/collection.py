"""What a linker's garbage collection keeps: today, and once each symbol has its own section."""

from __future__ import annotations

import numpy as np

from binheft.formats.unwinding import is_unwind_index
from binheft.graph import edges
from binheft.graph.edges import Edges
from binheft.graph.names import template_stems
from binheft.graph.program import Program
from binheft.graph.search import Graph
from binheft.graph.sections import is_ordinary
from binheft.graph.toolchain import GNU_LINKERS
from binheft.levers.toolchain import Compiler, Linker
from binheft.model.arrays import NOWHERE, Bools, Ints, among, filled, run_starts
from binheft.model.image import Kind
from binheft.model.platforms import Format
from binheft.model.savings import Step
from binheft.model.sections import SectionFlag

_NEXT_TO_NONE = 0.05
_SHORTEST_ALIGNED_STRING = 32
"""GCC aligns the longer strings, and so keeps them in a section apart."""


def own_sections(program: Program, of_code: bool) -> bool:
    """Whether the objects were compiled with a section for each function, or for each variable."""
    atoms, sections, image = program.atoms, program.image.sections, program.image
    if image.format == Format.MACHO:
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
    alone |= sections.has(SectionFlag.COMDAT)[section]
    return bool(alone.sum() * 2 > len(rows))


def kept_today(program: Program) -> Bools:
    """With collection on, and the sections as they are."""
    atoms, sections = program.atoms, program.image.sections
    together = atoms.section.copy()
    if program.toolchain.linker not in GNU_LINKERS:
        together[sections.has(SectionFlag.MERGED)[atoms.section]] = NOWHERE
    pinned = _pinned_by_script(program)
    if program.toolchain.format == Format.PE and program.toolchain.linker != Linker.BFD:
        pinned = ~sections.has(SectionFlag.COMDAT)[atoms.section] & (atoms.is_code | atoms.is_data)
    return _collect(program, together, pinned)


def kept_after(program: Program) -> Bools:
    """With collection on, and each function and variable in a section of its own."""
    atoms, image, toolchain = program.atoms, program.image, program.toolchain
    together = filled(len(atoms), NOWHERE)
    pinned = _pinned_by_script(program)
    if toolchain.format == Format.ELF and toolchain.linker in GNU_LINKERS:
        pooled = atoms.is_text
        if not image.linked:
            pooled = image.sections.has(SectionFlag.MERGED)[atoms.section]
        together[pooled] = _pools(program, pooled)[pooled]
        pinned |= _left_by_collection(program)
    elif toolchain.format == Format.PE and toolchain.compiler == Compiler.GCC:
        # GCC leaves literals, constants and jump tables in the object's one .rdata.
        nameless = atoms.is_data & ~atoms.named
        together[nameless] = atoms.section[nameless]
        if toolchain.linker != Linker.BFD:
            pinned |= nameless
    elif toolchain.format == Format.ELF and toolchain.linker == Linker.LLD:
        pinned |= _loose_exception_tables(program)
    whole = among(image.sections.member, program.assembly)[atoms.section]
    together[whole] = atoms.section[whole]
    return _collect(program, together, pinned)


def doubtful(program: Program, kept: Bools) -> Bools:
    """The atoms that some link of these inputs could keep, though ours does not."""
    atoms, image = program.atoms, program.image
    # A constant that only dead code points at may be a field of the nameless table beside it.
    loose = atoms.is_data & ~image.sections.has(SectionFlag.MERGED)[atoms.section]
    unsized = loose & (~atoms.named | atoms.inferred) & (atoms.kind != Kind.JUMP_TABLE)
    pairs = edges.neighbours(unsized, atoms.section)
    fields = pairs.target[kept[pairs.source] & ~atoms.named[pairs.target] & ~kept[pairs.target]]
    unsure = program.graph.reached(np.append(fields, program.visible[program.visible >= 0]))
    # With no compiler's signature, a section that holds something in use may be assembly.
    unsigned = among(image.sections.member, program.unsigned)[atoms.section]
    unsure |= unsigned & among(atoms.section, atoms.section[kept & unsigned])
    return unsure & ~kept


def _collect(program: Program, together: Ints, pinned: Bools) -> Bools:
    graph = program.graph
    glue = edges.ring(np.flatnonzero((together >= 0) & program.taking_part), together)
    if len(glue.source):
        graph = Graph.of(len(graph), *Edges.concat(Edges(graph.source, graph.target), glue))
    roots = np.append(program.roots, np.flatnonzero(pinned & program.taking_part))
    return graph.reached(roots) & program.taking_part


def _pools(program: Program, pooled: Bools) -> Ints:
    """GNU ld keeps or drops a section of merged literals whole. Which section will each be in?"""
    atoms, graph, count = program.atoms, program.graph, len(program.atoms)
    sections = program.image.sections
    if program.toolchain.compiler != Compiler.GCC:
        return atoms.section
    # GCC puts a string in a section of the first function that uses it.
    source, target = graph.source, graph.target
    used = pooled[target] & atoms.is_code[source]
    user = filled(count, count)
    np.minimum.at(user, target[used], source[used])
    per_function = (user < count) & atoms.is_text
    if not program.image.linked:
        per_function &= sections.has(SectionFlag.STRINGS)[atoms.section]
        pool = user * len(sections) + atoms.section + len(sections)
        return np.where(per_function, pool, atoms.section)
    if _mostly_from_clang(program):
        # Clang has one pool an object. The strings of its tables seldom have one to themselves.
        return np.where(per_function, user + len(sections), atoms.section)
    # The strings of an object's variables lie next to each other, after those of its functions.
    referred = np.zeros(count, bool)
    referred[target] = True
    run = np.cumsum(run_starts(pooled & referred & ~per_function))
    return np.where(per_function, user, np.where(referred, count + run, NOWHERE))


def _mostly_from_clang(program: Program) -> bool:
    """Prebuilt libraries may bear no signature. GCC aligns long strings if it aligns functions."""
    atoms, image = program.atoms, program.image

    def mostly_aligned(rows: Bools, alignment: int) -> bool:
        aligned = image.sections.address_of(atoms.position[rows]) % alignment == 0
        return bool(2 * aligned.sum() >= len(aligned))

    long_strings = atoms.is_text & (atoms.size >= _SHORTEST_ALIGNED_STRING)
    return mostly_aligned(atoms.is_code, 16) and not mostly_aligned(
        long_strings, image.pointer_size
    )


def _left_by_collection(program: Program) -> Bools:
    """Literals whose users are gone from a file with next to no other dead data.

    Then each variable has a section already, and GNU ld kept these with their neighbours.
    """
    atoms = program.atoms
    orphan: Bools = atoms.is_text & ~program.live & program.image.linked
    orphan[program.graph.target] = False
    dead_variables = atoms.size[atoms.is_data & atoms.named & ~program.live].sum()
    return orphan & bool(dead_variables < _NEXT_TO_NONE * atoms.size[orphan].sum())


def _pinned_by_script(program: Program) -> Bools:
    """GNU ld's script for PE keeps .pdata, and with it every function that it lists."""
    atoms, image = program.atoms, program.image
    pinned = np.zeros(len(atoms), bool)
    if program.toolchain.format == Format.PE and program.toolchain.linker == Linker.BFD:
        if image.linked:
            return atoms.is_code.copy()
        found = program.references
        listed = is_unwind_index(image)[image.sections.index_of(found.source)]
        rows = atoms.at(found.target[listed])
        pinned[rows[rows >= 0]] = True
    return pinned


def _loose_exception_tables(program: Program) -> Bools:
    """lld keeps an exception table that is in no COMDAT group, and so the types that it names."""
    atoms, sections, groups = program.atoms, program.image.sections, program.image.groups
    loose = sections.name.startswith(b".gcc_except_table")
    loose[groups.comdat] = loose[groups.companion] = False
    tables = loose[atoms.section]
    if program.image.linked:
        # The groups are gone, but each template had one.
        own = program.edges[Step.UNWINDING].real()
        function, table = own.take((atoms.named & ~program.live)[own.source])
        names = program.symbols.name.take(atoms.symbol[function])
        tables[table[template_stems(names).lengths > 0]] = False
    return tables
