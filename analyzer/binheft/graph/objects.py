"""The graph of objects and archives, from their relocations."""

import numpy as np

from binheft.formats import scanning
from binheft.formats.machines import machine_of
from binheft.formats.unwinding import unwind_edges
from binheft.graph import edges, guesses, roots
from binheft.graph.anchors import anchored, split_off_anchors
from binheft.graph.atoms import Atoms, atoms_of
from binheft.graph.edges import Edges
from binheft.graph.linking import resolve
from binheft.graph.offset_tables import relative_tables
from binheft.graph.program import LinkOptions, Program, in_order
from binheft.graph.roots import Root
from binheft.graph.sections import is_indivisible, merged_entries
from binheft.graph.toolchain import linker_named, toolchain_of
from binheft.ledger.analysis import Analysis
from binheft.levers.toolchain import Compiler
from binheft.model.arrays import (
    NOWHERE,
    Bools,
    Ints,
    among,
    distinct,
    factorize,
    ints,
    pick,
    run_starts,
)
from binheft.model.image import Image, References
from binheft.model.platforms import Format
from binheft.model.savings import Step
from binheft.model.sections import SectionFlag


def program_of_objects(
    name: str, analysis: Analysis, file: Ints, loose: Bools, options: LinkOptions
) -> Program:
    """`file` numbers the file that each member is from, and `loose` are those in no archive."""
    image = analysis.image
    symbols, sections = image.symbols, image.sections
    toolchain = toolchain_of(image, symbols, linker_named(options.linker))
    chosen = roots.chosen_symbols(symbols, options.roots)
    given = loose | (options.whole_archive or not (loose.any() or len(chosen)))
    # A name that several members define loads the first alone.
    link = resolve(image, given, chosen[factorize(symbols.name.take(chosen).hashes())[1]])
    found, written = link.references, image.references

    pointed_at = np.append(written.target[edges.by_offset(written, symbols)], merged_entries(image))
    # mingw's assembler refers to every symbol by its section and offset.
    by_offset_alone = toolchain.format == Format.PE and toolchain.compiler == Compiler.GCC
    atoms = atoms_of(image, analysis.attribution, pointed_at, cuts_unsized=not by_offset_alone)
    known = _relocations(image, atoms, found)
    settled, unread = _calls_within_sections(image, atoms, found.source, link.sections)
    seen = [known, edges.between(atoms, settled)]
    if toolchain.compiler != Compiler.GCC and image.format == Format.ELF:
        seen.append(relative_tables(image, symbols, atoms))
    unnamed = found.take(edges.by_offset(found, symbols))
    from_anchors = anchored(image, atoms, unnamed, toolchain.compiler)
    sure, from_anchors = split_off_anchors(atoms, Edges.concat(*seen), from_anchors)
    handlers = unwind_edges(image, found)
    starts = np.append(written.target, symbols.position)
    near = guesses.by_nearness(image, symbols, atoms, unnamed, known, starts)
    steps = {
        Step.REFERENCE: sure,
        Step.UNWINDING: edges.between(atoms, handlers),
        Step.GROUP: _grouped(image, atoms),
        Step.GUESS: Edges.concat(near, unread, from_anchors),
    }

    exports = roots.object_exports(image, link.defined, bool(len(chosen)))
    listed = sections.has(SectionFlag.INITIALIZERS)[sections.index_of(found.source)]
    initializers = roots.functions_at(atoms, found.target[listed])
    kept = roots.object_roots(image, atoms, link.defined, loose, exports.rows)
    kept[Root.CHOSEN] = atoms.at(symbols.position[chosen[link.defined[chosen]]])
    kept[Root.INITIALIZER] = initializers
    # Mach-O has no COMDAT groups: its linker drops each weak definition that another overrides.
    coalesced = atoms.of_symbols(~link.defined & (image.format == Format.MACHO))
    machine = machine_of(image)
    described = ["--root" * bool(options.roots), "entry points", "initialisers", exports.text]
    # Distributions strip the compiler's signature from whole archives, which then tell nothing.
    signed = among(np.arange(len(file)), sections.member[sections.named(".comment")])
    beside_signed = among(file, file[signed]) | (loose & signed[loose].any())
    return Program(
        name=name,
        analysis=analysis,
        toolchain=toolchain,
        atoms=atoms,
        references=in_order(References.concat([found, settled])),
        edges=steps,
        root=roots.ranked(atoms, kept, handlers),
        taking_part=link.sections[atoms.section] & ~coalesced,
        initializers=initializers,
        exact=machine.reads_sections
        and (machine.knows_offsets or not machine.uses_anchors)
        and not len(from_anchors.source),
        unreadable=_unreadable(image),
        basis=f"From the relocations of {len(distinct(sections.member[link.sections]))} of "
        f"{len(image.members)} objects, as {toolchain.linker} would link them. "
        f"Roots: {', '.join(filter(None, described))}.",
        visible=atoms.at(symbols.position[exports.visible]),
        assembly=np.flatnonzero(~signed & beside_signed),
        unsigned=np.flatnonzero(~signed & (image.format == Format.ELF)),
        archived=np.flatnonzero(~loose),
    )


def _relocations(image: Image, atoms: Atoms, found: References) -> Edges:
    source, target = edges.between(atoms, found)
    if image.format == Format.COFF:
        # `table + count` names the table, though it points at the next.
        rows = np.flatnonzero(~edges.by_offset(found, image.symbols) & (target >= 0))
        rows = rows[atoms.named[target[rows]]]
        target[rows] = atoms.at(image.symbols.position[found.symbol[rows]])
    return Edges(source, target)


def _calls_within_sections(
    image: Image, atoms: Atoms, relocated: Ints, taking_part: Bools
) -> tuple[References, Edges]:
    """Those that are seen, and those guessed. Only Mach-O's assembler leaves them a relocation."""
    code = atoms.section[atoms.is_code & (image.format != Format.MACHO)]
    shared = distinct(code[~run_starts(code) & taking_part[code]])
    if not machine_of(image).reads_sections:
        # Any function may call any other in its section.
        return References(), edges.ring(np.flatnonzero(among(atoms.section, shared)), atoms.section)
    found = References.concat([scanning.references_within(image, row) for row in shared.tolist()])
    on_start = pick(atoms.position, atoms.at(found.target)) == found.target
    found = found.take(on_start & ~among(found.source, relocated))
    function_start = pick(atoms.position, atoms.at(found.source))
    misread = scanning.misread(image, found, function_start, found.target >= 0)
    return found.take(~misread), Edges(ints(), ints())


def _grouped(image: Image, atoms: Atoms) -> Edges:
    """The atoms of a COMDAT group stay together, as do those of an indivisible section.

    A companion section stays with its parent.
    """
    groups, sections = image.groups, image.sections
    group = np.where(is_indivisible(image), np.arange(len(sections)), NOWHERE)
    signature = groups.signature.unique()[0] * len(image.members) + sections.member[groups.comdat]
    group[groups.comdat] = len(sections) + signature
    members = np.flatnonzero(group[atoms.section] != NOWHERE)
    first = atoms.at(sections.start)
    companions = Edges(first[groups.parent], first[groups.companion])
    return Edges.concat(edges.ring(members, group[atoms.section]), companions)


def _unreadable(image: Image) -> str:
    if image.format in (Format.WASM, Format.CUDA):
        return f"references in {image.format} objects cannot be read"
    return "references in compiler IR cannot be read; give the linked file" * image.holds_ir
