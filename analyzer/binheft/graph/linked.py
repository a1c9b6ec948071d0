"""The graph of a linked image, from a scan of its code and the pointers that the loader writes."""

import numpy as np

from binheft.files import release
from binheft.formats import scanning
from binheft.formats.unwinding import unwind_edges
from binheft.graph import edges, guesses, roots
from binheft.graph.anchors import anchored
from binheft.graph.atoms import Atoms, atoms_of
from binheft.graph.edges import Edges
from binheft.graph.offset_tables import image_relative, relative_tables
from binheft.graph.program import LinkOptions, Program
from binheft.graph.roots import Root
from binheft.graph.toolchain import toolchain_of
from binheft.ledger.analysis import Analysis
from binheft.model.arrays import NOWHERE, Bools, Ints, among, ints, pick, spread
from binheft.model.image import Image, Kind, References
from binheft.model.platforms import Format
from binheft.model.savings import Step
from binheft.model.sections import Class, SectionFlag
from binheft.model.symbols import Symbols

_COLD = b".cold"


def atoms_and_references(analysis: Analysis) -> tuple[Atoms, References]:
    image, symbols = analysis.image, analysis.symbols
    found = analysis.references
    if len(image.references.source):
        found = References.concat([image.references, image.pointers])
    slots = image.pointers.source
    slots = slots[image.sections.has(SectionFlag.SLOTS)[image.sections.index_of(slots)]]
    pointed_at = np.append(found.target[edges.by_offset(found, symbols)], slots)
    atoms = atoms_of(image, analysis.attribution, pointed_at)
    # Even --emit-relocs has nothing for a call within one input section.
    found = References.concat([found, _calls(image, symbols, atoms)])
    function_start = pick(atoms.position, atoms.at(found.source))
    misread = scanning.misread(image, found, function_start, _lands_on_start(atoms, found))
    return atoms, found.take(~misread)


def _lands_on_start(atoms: Atoms, found: References) -> Bools:
    return np.equal(pick(atoms.position, atoms.at(found.target)), found.target)


def _calls(image: Image, symbols: Symbols, atoms: Atoms) -> References:
    """A scan finds many false references to code, so only those to where it is entered count."""
    found, sections = scanning.code_references(image), image.sections
    # Looked up by file offset: the line of positions can be far longer than the file.
    entered = np.zeros(len(image.data) + 1, bool)
    entered[sections.offset_of(np.append(symbols.position, atoms.position))] = True
    offset = sections.offset_of(atoms.position)
    rows = np.flatnonzero(_entered_anywhere(image, symbols, atoms) & (offset >= 0))
    entered[spread(offset[rows], np.minimum(atoms.size, len(image.data) - offset)[rows])] = True
    entered[NOWHERE] = False
    return found.take(entered[sections.offset_of(found.target)])


def _entered_anywhere(image: Image, symbols: Symbols, atoms: Atoms) -> Bools:
    """The cold part of a function, and code whose own parts are not known."""
    unknown = image.sections.has(SectionFlag.STUBS)[atoms.section] | (image.format == Format.PE)
    anywhere: Bools = ~atoms.named & (unknown | (atoms.kind == Kind.UNNAMED))
    anywhere |= atoms.of_symbols(symbols.name.endswith(_COLD))
    return anywhere & atoms.is_code


def program_of_image(analysis: Analysis, options: LinkOptions) -> Program:
    image, symbols = analysis.image, analysis.symbols
    toolchain = toolchain_of(image, symbols)
    relocated, readable = bool(len(image.references.source)), scanning.can_scan(image)
    atoms, found = atoms_and_references(analysis)
    known = edges.direct(image, symbols, atoms, found)
    tables = relative_tables(image, atoms)
    seen = [known, tables, edges.through_plumbing(edges.is_plumbing(image, atoms), known)]
    if image.format == Format.PE:
        seen.append(image_relative(image, symbols, atoms))
    into_data = np.append(atoms.is_data, False)[known.target]
    unnamed = found.take(edges.by_offset(found, symbols) & into_data)
    from_anchors = anchored(image, atoms, unnamed, toolchain.compiler)
    handlers = unwind_edges(image, found)
    # An exception table does not say how many types it lists, so some are misreadings.
    handlers = handlers.take(_lands_on_start(atoms, handlers) | (handlers.source < 0))
    steps = {
        Step.REFERENCE: edges.within_functions(atoms.kind == Kind.JUMP_TABLE, Edges.concat(*seen)),
        Step.UNWINDING: edges.between(atoms, handlers),
        Step.GUESS: Edges.concat(
            guesses.near_misses(image, symbols, atoms, unnamed, known),
            guesses.fall_through(image, symbols, atoms),
            guesses.continuations(image, atoms, unnamed.target),
            from_anchors,
        ),
    }

    initializers = roots.functions_at(atoms, roots.image_initializers(image, symbols))
    root = roots.image_roots(image, symbols, atoms, roots.chosen_symbols(symbols, options.roots))
    roots.add_run_time_roots(root, atoms, handlers, initializers)
    # Tables of initialisers are walked from end to end, so nothing points at each entry.
    listing = known.source[among(known.target, initializers) & (known.source >= 0)]
    root[listing[~atoms.is_code[listing] & (root[listing] < 0)]] = Root.RETAINED
    basis = "the relocations that --emit-relocs kept" if relocated else "a scan of the linked code"
    program = Program(
        name=analysis.path.name,
        analysis=analysis,
        toolchain=toolchain,
        atoms=atoms,
        references=found,
        edges=steps,
        root=root,
        taking_part=np.ones(len(atoms), bool),
        initializers=initializers,
        exact=relocated and readable and not len(from_anchors.source),
        unreadable=""
        if readable
        else f"references in linked {image.architecture} code cannot be read; give the objects "
        "and archives that it was linked from",
        method=f"From {basis}. Roots: exports, entry points, initialisers."
        if readable
        else "From the sections and symbols alone.",
        visible=ints(),
        assembly=np.zeros(0, bool),
        compiled=np.zeros(0, bool),
    )
    whole = _plainly_whole(image, atoms, tables.source) & (not analysis.lacks_symbols)
    root[~program.graph.reached(np.flatnonzero(whole | (root >= 0)))] = Root.UNEXPLAINED
    release(image.data)
    return program


def _plainly_whole(image: Image, atoms: Atoms, tables: Ints) -> Bools:
    """What is named, a literal or a table. Other bytes may be the rest of something in use."""
    whole: Bools = atoms.named | atoms.is_text
    closed = atoms.is_text | (atoms.named & ~atoms.inferred)
    holds_pointers = among(atoms.position, image.pointers.source) & (atoms.classes == Class.RODATA)
    whole[1:] |= closed[:-1] & holds_pointers[1:]
    whole[tables] = True
    return whole
