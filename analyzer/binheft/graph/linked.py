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
from binheft.graph.toolchain import has_unread_metadata, toolchain_of
from binheft.ledger.analysis import Analysis
from binheft.model.arrays import NOWHERE, Bools, Ints, among, pick, spread
from binheft.model.image import Image, Kind, References
from binheft.model.platforms import Format
from binheft.model.savings import Step
from binheft.model.sections import Class, SectionFlag
from binheft.model.symbols import Symbols

_COLD = b".cold"
_TABLE_SIZE, _BLOCK = 1 << 22, 256
_SHORT_REACH = 256


def scanned(analysis: Analysis) -> tuple[Atoms, References, Edges]:
    """The atoms, the references, and the edge that each reference makes."""
    image, symbols = analysis.image, analysis.symbols
    found = analysis.references
    if len(image.references.source):
        found = References.concat([image.references, image.pointers])
    slots = image.pointers.source
    slots = slots[image.sections.has(SectionFlag.SLOTS)[image.sections.index_of(slots)]]
    pointed_at = np.append(found.target[edges.by_offset(found, symbols)], slots)
    atoms = atoms_of(image, analysis.attribution, pointed_at)
    # Even --emit-relocs has nothing for a call within one input section.
    calls, callees = _calls(image, symbols, atoms)
    target = np.append(atoms.at(found.target), callees)
    found = References.concat([found, calls])
    hits = Edges(atoms.at(found.source), target)
    real = ~_misread(image, atoms, found, hits)
    found = found.take(real)
    return atoms, found, edges.of_image(image, atoms, found, hits.take(real))


def _calls(image: Image, symbols: Symbols, atoms: Atoms) -> tuple[References, Ints]:
    """A scan finds many false references to code, so only those to where it is entered count."""
    found, anywhere = scanning.code_references(image), _entered_anywhere(image, symbols, atoms)
    labels = symbols.position[~among(symbols.position, atoms.position)]
    entries = np.append(atoms.position[atoms.is_code], labels)
    found = found.take(
        may_be_in(entries, atoms.position[anywhere], atoms.end[anywhere], found.target)
    )
    callee = atoms.at(found.target)
    real = np.append(anywhere, False)[callee] | (pick(atoms.position, callee) == found.target)
    real[~real] = among(found.target[~real], labels)
    return found.take(real), callee[real]


def may_be_in(points: Ints, start: Ints, end: Ints, queries: Ints) -> Bools:
    """True for each query that is one of the points or in one of the ranges, and for a few more.

    Looking a number's low bits up in a table is several times faster than a search.
    """
    is_point, in_range = np.zeros(_TABLE_SIZE, bool), np.zeros(_TABLE_SIZE, bool)
    is_point[points % _TABLE_SIZE] = True
    blocks = np.minimum((end - 1) // _BLOCK - start // _BLOCK + 1, _TABLE_SIZE)
    in_range[spread(start // _BLOCK, blocks) % _TABLE_SIZE] = True
    low_bits = _TABLE_SIZE - 1
    likely: Bools = is_point[queries & low_bits] | in_range[queries // _BLOCK & low_bits]
    return likely


def _misread(image: Image, atoms: Atoms, found: References, hits: Edges) -> Bools:
    """Chance seldom makes a reference that lands on the start of something far away."""
    on_start = pick(atoms.position, hits.target) == found.target
    wrong: Bools = ~on_start | (np.abs(found.target - found.source) < _SHORT_REACH)
    rows = np.flatnonzero(wrong)
    function_start = pick(atoms.position, hits.source[rows])
    wrong[rows] = scanning.misread(image, found.take(rows), function_start, on_start[rows])
    return wrong


def _entered_anywhere(image: Image, symbols: Symbols, atoms: Atoms) -> Bools:
    """The cold part of a function, and code whose own parts are not known."""
    unknown = image.sections.has(SectionFlag.STUBS)[atoms.section] | (image.format == Format.PE)
    anywhere: Bools = ~atoms.named & (unknown | (atoms.kind == Kind.UNNAMED))
    anywhere |= atoms.of_symbols(symbols.name.endswith(_COLD))
    return anywhere & atoms.is_code


def program_of_image(analysis: Analysis, options: LinkOptions) -> Program:
    image, symbols = analysis.image, analysis.symbols
    toolchain = toolchain_of(image, symbols)
    atoms, found, known = scanned(analysis)
    tables, handlers = relative_tables(image, symbols, atoms), _handlers(image, atoms, found)
    marks = guesses.section_marks(image, atoms, found, known)
    seen = [
        Edges(known.source, np.where(marks, NOWHERE, known.target)),
        tables,
        edges.through_plumbing(edges.is_plumbing(image, atoms), known),
        image_relative(image, symbols, atoms),
    ]
    into_data = np.append(atoms.is_data, False)[known.target]
    unnamed = found.take(edges.by_offset(found, symbols) & into_data)
    from_anchors = anchored(image, atoms, unnamed, toolchain.compiler)
    from_anchors = from_anchors.take(_may_share_unit(analysis, atoms, from_anchors))
    guessed = guesses.by_nearness(image, symbols, atoms, unnamed, known, unnamed.target)

    initializers = roots.functions_at(atoms, roots.image_initializers(image, symbols))
    root = roots.image_roots(image, symbols, atoms, roots.chosen_symbols(symbols, options.roots))
    roots.add_run_time_roots(root, atoms, handlers, initializers)
    # Tables of initialisers are walked from end to end, so nothing points at each entry.
    listing = known.source[among(known.target, initializers) & (known.source >= 0)]
    root[listing[~atoms.is_code[listing] & (root[listing] < 0)]] = Root.RETAINED

    relocated, unreadable = bool(len(image.references.source)), _unreadable(image)
    basis = "the relocations that --emit-relocs kept" if relocated else "a scan of the linked code"
    program = Program(
        name=analysis.path.name,
        analysis=analysis,
        toolchain=toolchain,
        atoms=atoms,
        references=found,
        referred=known.target,
        edges={
            Step.REFERENCE: edges.within_functions(
                atoms.kind == Kind.JUMP_TABLE, Edges.concat(*seen)
            ),
            Step.UNWINDING: edges.between(atoms, handlers),
            Step.GUESS: Edges.concat(guessed, known.take(marks), from_anchors),
        },
        root=root,
        taking_part=np.ones(len(atoms), bool),
        initializers=initializers,
        exact=relocated and not unreadable and not len(from_anchors.source),
        unreadable=unreadable,
        basis=f"From {basis}. Roots: exports, entry points, initialisers.",
    )
    can_tell = not analysis.lacks_symbols and not has_unread_metadata(image)
    whole = _plainly_whole(image, atoms, tables.source) & can_tell
    root[~program.graph.reached(np.flatnonzero(whole | (root >= 0)))] = Root.UNEXPLAINED
    release(image.data)
    return program


def _handlers(image: Image, atoms: Atoms, found: References) -> References:
    """An exception table does not say how many types it lists, so some are misreadings."""
    handlers = unwind_edges(image, found)
    on_start = pick(atoms.position, atoms.at(handlers.target)) == handlers.target
    return handlers.take(on_start | (handlers.source < 0))


def _unreadable(image: Image) -> str:
    if scanning.can_scan(image):
        return ""
    instead = "; give the objects and archives that it was linked from" * (
        image.format != Format.WASM
    )
    return f"references in linked {image.architecture} code cannot be read{instead}"


def _may_share_unit(analysis: Analysis, atoms: Atoms, found: Edges) -> Bools:
    """A compiler can count from an anchor only to what it compiles with the function."""
    units = analysis.ledger.labels.get("unit") if len(found.source) else None
    if units is None:
        return np.ones(len(found.source), bool)
    user, used = (units.codes[atoms.row[end]] for end in found)
    keys = units.names.hashes()
    return np.asarray((keys[user] == keys[used]) | ~units.named[user] | ~units.named[used])


def _plainly_whole(image: Image, atoms: Atoms, tables: Ints) -> Bools:
    """What is named, a literal or a table. Other bytes may be the rest of something in use."""
    whole: Bools = atoms.named | atoms.is_text
    closed = atoms.is_text | (atoms.named & ~atoms.inferred)
    holds_pointers = among(atoms.position, image.pointers.source) & (atoms.classes == Class.RODATA)
    whole[1:] |= closed[:-1] & holds_pointers[1:]
    whole[tables] = True
    return whole
