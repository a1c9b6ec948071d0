"""The graph of a linked image, from a scan of its code and the pointers that the loader writes."""

import numpy as np

from binheft.files import release
from binheft.formats import scanning
from binheft.formats.unwinding import unwind_edges
from binheft.graph import edges, guesses, roots
from binheft.graph.anchors import anchored, split_off_anchors
from binheft.graph.atoms import Atoms, atoms_of
from binheft.graph.edges import Edges
from binheft.graph.offset_tables import image_relative, relative_tables
from binheft.graph.program import LinkOptions, Program, in_order
from binheft.graph.roots import Root
from binheft.graph.toolchain import has_unread_metadata, toolchain_of
from binheft.ledger.analysis import Analysis
from binheft.model.arrays import NOWHERE, Bools, Ints, among, containing, ints, pick, spread
from binheft.model.image import Image, Kind, References
from binheft.model.platforms import Format
from binheft.model.savings import Step
from binheft.model.sections import SectionFlag
from binheft.model.symbols import Symbols

_COLD = b".cold"
_TABLE_SIZE, _BLOCK = 1 << 22, 256
_SHORT_REACH = 256
_RESIDENT = 16 << 20


def scanned(analysis: Analysis) -> tuple[Atoms, References, Edges]:
    """The atoms, the references in the order of their sources, and the edge that each makes."""
    image, symbols = analysis.image, analysis.symbols
    found = analysis.references
    if len(image.references.source):
        found = References.concat([image.references, image.pointers])
    slots = image.pointers.source
    slots = slots[image.sections.has(SectionFlag.SLOTS)[image.sections.index_of(slots)]]
    pointed_at = np.append(found.target[edges.by_offset(found, symbols)], slots)
    atoms = atoms_of(image, analysis.attribution, pointed_at)
    # Even --emit-relocs has nothing for a call within one input section.
    found = in_order(References.concat([found, _calls(image, symbols, atoms)]))
    hits = edges.between(atoms, found)
    real = ~_misread(image, atoms, found, hits)
    found, (source, target) = found.take(real), hits.take(real)
    target[_shared_tails(image, atoms, found, target)] = NOWHERE
    if image.fixed_address:
        # Any word that looks like an address was taken for one, but text holds none.
        source[np.append(atoms.is_text, False)[source]] = NOWHERE
    if image.format == Format.PE:
        # Microsoft's vtables point at their type from the word before their symbol.
        vtables = symbols.position[symbols.name.startswith(b"??_7")]
        leading = among(found.source + image.pointer_size, vtables)
        source[leading] = atoms.at(found.source[leading] + image.pointer_size)
    return atoms, found, Edges(source, target)


def _calls(image: Image, symbols: Symbols, atoms: Atoms) -> References:
    """A scan finds many false references to code, so only those to where it is entered count."""
    found, anywhere = scanning.code_references(image), _entered_anywhere(image, symbols, atoms)
    entries = np.append(atoms.position[atoms.is_code], symbols.position)
    start, end = atoms.position[anywhere], atoms.end[anywhere]
    found = found.take(may_be_in(entries, start, end, found.target))
    return found.take(among(found.target, entries) | (containing(start, end, found.target) >= 0))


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
    # They lie all over the code, which must not all become resident.
    for own in np.array_split(rows, 1 + len(image.data) // _RESIDENT):
        function_start = pick(atoms.position, hits.source[own])
        wrong[own] = scanning.misread(image, found.take(own), function_start, on_start[own])
        release(image.data)
    return wrong


def _shared_tails(image: Image, atoms: Atoms, found: References, hit: Ints) -> Ints:
    """The references to the end of another's literal, where a linker stores a shorter one."""
    rows = np.flatnonzero(np.append(atoms.is_text, False)[hit])
    literal = hit[rows]
    depth = found.target[rows] - atoms.position[literal]
    whole = depth == 0
    last = depth == atoms.size[literal] - 1
    whole[last] |= scanning.counts_back(image, found.source[rows[last]], depth[last])
    return ints(rows[~whole & among(literal, literal[whole])])


def _entered_anywhere(image: Image, symbols: Symbols, atoms: Atoms) -> Bools:
    """The cold part of a function, and code whose own parts are not known."""
    unknown = image.sections.has(SectionFlag.STUBS)[atoms.section] | (image.format == Format.PE)
    anywhere: Bools = ~atoms.named & (unknown | (atoms.kind == Kind.UNNAMED))
    anywhere |= atoms.of_symbols(symbols.name.endswith(_COLD))
    return anywhere & atoms.is_code


def program_of_image(analysis: Analysis, options: LinkOptions) -> Program:
    image, symbols = analysis.image, analysis.symbols
    toolchain = toolchain_of(image, symbols)
    # Naming takes much memory for a moment, which is best had before the graph takes its own.
    _ = analysis.names(ints()), analysis.units
    atoms, found, known = scanned(analysis)
    tables, handlers = relative_tables(image, symbols, atoms), _handlers(image, atoms, found)
    tables = tables.take(~among(tables.source, _only_loaded(image, atoms, found, known, tables)))
    release(image.data)
    into_data = np.append(atoms.is_data, False)[known.target]
    unnamed = found.take(edges.by_offset(found, symbols) & into_data)
    unsure = guesses.section_marks(image, atoms, found, known)
    unsure |= guesses.past_unknown_ends(atoms, found, known)
    doubted, known = known.take(unsure), known.take(~unsure)
    by_offset, maybe_by_offset = image_relative(image, symbols, atoms)
    through_plumbing, bypassed = edges.plumbed(edges.is_plumbing(image, atoms), known)
    known = known.distinct()
    seen = Edges.concat(known, tables, through_plumbing, by_offset)
    from_anchors = anchored(image, atoms, unnamed, toolchain.compiler)
    from_anchors = from_anchors.take(_may_share_unit(analysis, atoms, from_anchors))
    seen, from_anchors = split_off_anchors(atoms, seen, from_anchors)
    guessed = guesses.by_nearness(image, symbols, atoms, unnamed, known, unnamed.target)
    kept = roots.image_roots(image, symbols, atoms, known)
    kept[Root.CHOSEN] = atoms.at(symbols.position[roots.chosen_symbols(symbols, options.roots)])

    relocated, unreadable = bool(len(image.references.source)), _unreadable(image)
    basis = "the relocations that --emit-relocs kept" if relocated else "a scan of the linked code"
    program = Program(
        name=analysis.path.name,
        analysis=analysis,
        toolchain=toolchain,
        atoms=atoms,
        references=found,
        edges={
            Step.REFERENCE: edges.within_functions(atoms.kind == Kind.JUMP_TABLE, seen),
            Step.UNWINDING: edges.between(atoms, handlers),
            Step.GROUP: bypassed,
            Step.GUESS: Edges.concat(guessed, doubted, maybe_by_offset, from_anchors),
        },
        root=roots.ranked(atoms, kept, handlers),
        taking_part=np.ones(len(atoms), bool),
        initializers=kept[Root.INITIALIZER],
        exact=relocated and not unreadable and not len(from_anchors.source),
        unreadable=unreadable,
        basis=f"From {basis}. Roots: exports, entry points, initialisers.",
    )
    _keep_unexplained(program, np.append(tables.source, bypassed.target))
    release(image.data)
    return program


def _only_loaded(image: Image, atoms: Atoms, found: References, known: Edges, of: Edges) -> Ints:
    """Code takes the address of a table. These are constants, whose numbers only look like one."""
    uses = np.flatnonzero(among(known.target, of.source) & (known.source >= 0))
    loads = atoms.is_code[known.source[uses]] & ~scanning.makes_address(image, found.source[uses])
    used = known.target[uses]
    return used[~among(used, used[~loads])]


def _keep_unexplained(program: Program, tables: Ints) -> None:
    """Bytes that are not named, a literal or a table may be the rest of something in use."""
    whole, graph = program.atoms.named | program.atoms.is_text, program.graph
    whole[tables] = True
    whole &= not program.analysis.lacks_symbols and not has_unread_metadata(program.image)
    explained = whole | (program.root >= 0)
    explained |= graph.reached(graph.target[explained[graph.source] & ~explained[graph.target]])
    program.root[~explained] = Root.UNEXPLAINED


def _handlers(image: Image, atoms: Atoms, found: References) -> References:
    """An exception table does not say how many types it lists, so some are misreadings."""
    handlers = unwind_edges(image, found)
    on_start = pick(atoms.position, atoms.at(handlers.target)) == handlers.target
    return handlers.take(on_start | (handlers.source < 0))


def _unreadable(image: Image) -> str:
    if scanning.can_scan(image):
        return ""
    cause = f"references in linked {image.architecture} code cannot be read"
    instead = "; give the objects and archives that it was linked from"
    return cause if image.format == Format.WASM else cause + instead


def _may_share_unit(analysis: Analysis, atoms: Atoms, found: Edges) -> Bools:
    """A compiler can count from an anchor only to what it compiles with the function."""
    units = analysis.units if len(found.source) else None
    if units is None:
        return np.ones(len(found.source), bool)
    user, used = (units.codes[atoms.row[end]] for end in found)
    keys = units.names.hashes()
    return np.asarray((keys[user] == keys[used]) | ~units.named[user] | ~units.named[used])
