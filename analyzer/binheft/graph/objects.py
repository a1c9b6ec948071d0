"""The graph of objects and archives, from their relocations."""

import numpy as np

from binheft.formats.machines import machine_of
from binheft.formats.unwinding import unwind_edges
from binheft.graph import edges, guesses, roots
from binheft.graph.anchors import anchored
from binheft.graph.atoms import Atoms, atoms_of
from binheft.graph.edges import Edges
from binheft.graph.linking import resolve
from binheft.graph.offset_tables import relative_tables
from binheft.graph.program import LinkOptions, Program
from binheft.graph.sections import is_indivisible
from binheft.graph.toolchain import linker_named, toolchain_of
from binheft.ledger.analysis import Analysis
from binheft.levers.toolchain import Compiler
from binheft.model.arrays import Bools, Ints, among, distinct, factorize
from binheft.model.image import Image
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

    pointed_at = written.target[edges.by_offset(written, symbols)]
    # mingw's assembler refers to every symbol by its section and offset.
    by_offset_alone = toolchain.format == Format.PE and toolchain.compiler == Compiler.GCC
    atoms = atoms_of(image, analysis.attribution, pointed_at, cuts_unsized=not by_offset_alone)
    known = edges.of_objects(image, atoms, found)
    seen = [known, edges.settled_calls(image, atoms, found.source, link.sections)]
    if toolchain.compiler != Compiler.GCC:
        seen.append(relative_tables(image, symbols, atoms))
    unnamed = found.take(edges.by_offset(found, symbols))
    from_anchors = anchored(image, atoms, unnamed, toolchain.compiler)
    handlers = unwind_edges(image, found)
    starts = np.append(written.target, symbols.position)
    steps = {
        Step.REFERENCE: Edges.concat(*seen),
        Step.UNWINDING: edges.between(atoms, handlers),
        Step.GROUP: edges.grouped(image, atoms, is_indivisible(image)),
        Step.GUESS: Edges.concat(
            guesses.by_nearness(image, symbols, atoms, unnamed, known, starts),
            _unread_calls(image, atoms, link.sections),
            from_anchors,
        ),
    }

    exports = roots.object_exports(image, link.defined, bool(len(chosen)))
    listed = sections.has(SectionFlag.INITIALIZERS)[sections.index_of(found.source)]
    initializers = roots.functions_at(atoms, found.target[listed])
    chosen = chosen[link.defined[chosen]]
    root = roots.object_roots(image, atoms, link.defined, loose, chosen, exports.rows)
    roots.add_run_time_roots(root, atoms, handlers, initializers)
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
        references=found,
        referred=known.target,
        edges=steps,
        root=root,
        taking_part=link.sections[atoms.section],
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
    )


def _unread_calls(image: Image, atoms: Atoms, taking_part: Bools) -> Edges:
    """Where instructions cannot be read, any function may call any other in its section."""
    shared = edges.sections_with_several_functions(image, atoms, taking_part)
    unread = among(atoms.section, shared) & (not machine_of(image).reads_sections)
    return edges.ring(np.flatnonzero(unread), atoms.section)


def _unreadable(image: Image) -> str:
    if image.format in (Format.WASM, Format.CUDA):
        return f"references in {image.format} objects cannot be read"
    return "references in compiler IR cannot be read; give the linked file" * image.holds_ir
