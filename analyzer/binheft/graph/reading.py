"""From the files that the user names to a Program."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from binheft.files import release
from binheft.formats import instructions
from binheft.formats.binary import open_binary, reading
from binheft.formats.bundle import Bundle
from binheft.formats.magic import IR_ADVICE
from binheft.graph import edges, roots
from binheft.graph.anchors import anchored
from binheft.graph.atoms import Atoms, cut_atoms
from binheft.graph.edges import Edges
from binheft.graph.linking import join_objects, resolve
from binheft.graph.literals import all_literals
from binheft.graph.program import LinkOptions, Program
from binheft.graph.roots import Root
from binheft.graph.search import Graph
from binheft.graph.toolchain import toolchain_of
from binheft.ledger.analysis import Analysis, analysis_of
from binheft.model.arrays import (
    NOWHERE,
    Bools,
    Ints,
    among,
    distinct,
    factorize,
    ints,
    pick,
)
from binheft.model.errors import BinheftError
from binheft.model.image import Image, References
from binheft.model.sections import Class, SectionFlag
from binheft.model.size import Companions
from binheft.model.symbols import Symbols

_INITIALIZER_NAMES = (b"_GLOBAL__sub_I_", b"_GLOBAL__I_", b"??__E")


def one_analysis(path: Path, companions: Companions, with_origins: bool = True) -> Analysis:
    """Of the only slice, or of the first with a note."""
    first, *others = open_binary(path, companions.arch).images
    if others:
        rest = ", ".join(other.architecture for other in others)
        first.notes.append(f"This is the {first.architecture} slice; --arch picks another: {rest}.")
    return analysis_of(path, first, companions, with_origins)


def read_program(paths: Sequence[Path], companions: Companions, options: LinkOptions) -> Program:
    paths = list(dict.fromkeys(paths))
    if not paths:
        raise BinheftError("give one linked file, or objects and archives")
    if len(paths) == 1:
        return program_of(one_analysis(paths[0], companions), options)
    if given_file := companions.debug_file or companions.map_file:
        raise BinheftError(f"{given_file}: --debug-file and --map describe one linked file")
    images = [open_binary(path, companions.arch).images[0] for path in paths]
    for path, image in zip(paths, images, strict=True):
        if image.linked:
            raise BinheftError(
                f"{path}: is already linked; give it alone, or give objects and archives"
            )
        with reading(path):
            _ = image.references
    kinds = {
        (i.format, i.architecture): p for p, i in zip(paths, images, strict=True) if len(i.symbols)
    }
    if len(kinds) > 1:
        first, second, *_ = (f"{path} is {' '.join(kind)}" for kind, path in kinds.items())
        raise BinheftError(f"{first} and {second}: they cannot be linked together")
    names = [path.name for path in paths]
    names = names if len(set(names)) == len(names) else [str(path) for path in paths]
    given = np.repeat([not isinstance(i, Bundle) for i in images], [len(i.members) for i in images])
    with reading(paths[0]):
        name = f"{paths[0].name} and {len(paths) - 1} more"
        return _from_objects(name, join_objects(images, names), given, options)


def program_of(analysis: Analysis, options: LinkOptions) -> Program:
    image = analysis.image
    with reading(analysis.path):
        if image.linked and (options.whole_archive or options.linker):
            raise BinheftError(
                f"{analysis.path}: is already linked; --linker and --whole-archive are for objects"
            )
        if image.linked:
            return _from_image(analysis, options)
        given = np.full(len(image.members), not isinstance(image, Bundle))
        return _from_objects(analysis.path.name, image, given, options)


def _from_objects(name: str, image: Image, given: Bools, options: LinkOptions) -> Program:
    symbols, sections = image.symbols, image.sections
    chosen = roots.chosen_symbols(symbols, options.roots)
    if options.whole_archive or not (given.any() or len(chosen)):
        given = np.ones_like(given)
    # A name that several members define loads the first alone.
    link = resolve(image, given, chosen[factorize(symbols.name.take(chosen).hashes())[1]])
    defined = link.definition == np.arange(len(symbols))
    defined &= np.append(link.sections, False)[sections.index_of(symbols.position)]
    exports, exports_text = roots.object_exports(image, defined, bool(len(chosen)))
    toolchain = toolchain_of(image, symbols, options.linker)

    found, written = link.references, image.references
    unnamed = found.take(edges.by_offset(found, symbols))
    literals = all_literals(image, symbols, written)
    atoms = cut_atoms(image, symbols, literals, written.target[edges.by_offset(written, symbols)])
    known = _direct(image, symbols, atoms, found)
    parts = [
        known,
        edges.grouped(image, atoms),
        edges.settled_calls(image, atoms, found.source, link.sections),
        edges.fall_through(image, symbols, atoms),
        edges.near_misses(image, symbols, atoms, unnamed, known),
    ]
    on_x86 = image.architecture in ("x86", "x86_64")
    exact = on_x86 or image.architecture == "arm64"
    if toolchain.compiler != "gcc":
        parts.append(edges.relative_tables(image, atoms))
    if not on_x86 and image.format == "ELF":
        parts.append(anchored(image, atoms, unnamed, toolchain))
        exact &= not len(parts[-1].source)
    root = roots.object_roots(image, atoms, defined, chosen[defined[chosen]], exports)
    listed = sections.has(SectionFlag.INITIALIZERS)[sections.index_of(found.source)]
    initializers = _functions(atoms, atoms.at(found.target[listed]))
    described = ["--root" * bool(len(chosen)), "entry points", "initialisers", exports_text]
    return Program(
        name=name,
        image=image,
        symbols=symbols,
        toolchain=toolchain,
        literals=literals,
        atoms=atoms,
        references=found,
        graph=_graph(atoms, Edges.concat(*parts), root, initializers),
        root=root,
        taking_part=link.sections[atoms.section],
        initializers=initializers,
        exact=exact,
        unreadable=_unreadable_objects(image),
        method=f"From the relocations of {len(distinct(sections.member[link.sections]))} of "
        f"{len(image.members)} objects, as {toolchain.linker} would link them. "
        f"Roots: {', '.join(filter(None, described))}.",
        analysis=None,
    )


def _from_image(analysis: Analysis, options: LinkOptions) -> Program:
    image, symbols = analysis.image, analysis.symbols
    relocated, complete = bool(len(image.references.source)), instructions.can_scan(image)
    named_all = not analysis.lacks_symbols
    found = (
        References.concat([image.references, image.pointers]) if relocated else analysis.references
    )
    literals = all_literals(image, symbols, found)
    labels = found.target[edges.by_offset(found, symbols)]
    labels = np.append(labels, image.pointers.source[_in_got(image)])
    atoms = cut_atoms(image, symbols, literals, labels, named_all)
    # Even --emit-relocs has nothing for a call within one input section.
    found = References.concat([found, edges.scanned_code(image, symbols, atoms)])
    found = found.take(~edges.misreadings(image, atoms, found))
    into_code = image.sections.in_class(found.target, Class.CODE)
    unnamed = found.take(edges.by_offset(found, symbols) & ~into_code)
    known = _direct(image, symbols, atoms, found)
    tables = edges.relative_tables(image, atoms)
    parts = [
        known,
        tables,
        edges.fall_through(image, symbols, atoms),
        edges.near_misses(image, symbols, atoms, unnamed, known),
    ]
    exact = relocated and complete
    if image.format == "PE":
        parts.append(edges.image_relative(image, symbols, atoms))
    toolchain = toolchain_of(image, symbols)
    if image.architecture == "arm64" and image.format == "ELF":
        parts.append(anchored(image, atoms, unnamed, toolchain))
        exact &= not len(parts[-1].source)
    chosen = roots.chosen_symbols(symbols, options.roots)
    root = roots.image_roots(image, symbols, atoms, chosen, relocated)
    run = image.initializers
    if run is None:
        run = symbols.position[symbols.name.startswith(*_INITIALIZER_NAMES)]
    initializers = _functions(atoms, atoms.at(run))
    # Tables of initialisers are walked from end to end, so nothing points at each entry.
    listing = known.source[among(known.target, initializers) & (known.source >= 0)]
    root[listing[~atoms.is_code[listing] & (root[listing] < 0)]] = Root.RETAINED
    graph = _graph(atoms, Edges.concat(*parts), root, initializers)
    whole = _plainly_whole(image, symbols, atoms, tables.source) & named_all
    root[~graph.reached(np.flatnonzero(whole | (root >= 0)))] = Root.UNEXPLAINED
    release(image.data)
    basis = "the relocations that --emit-relocs kept" if relocated else "a scan of the linked code"
    return Program(
        name=analysis.path.name,
        image=image,
        symbols=symbols,
        toolchain=toolchain,
        literals=literals,
        atoms=atoms,
        references=found,
        graph=graph,
        root=root,
        taking_part=np.ones(len(atoms), bool),
        initializers=initializers,
        exact=exact,
        unreadable=""
        if complete
        else f"references in linked {image.architecture} code cannot be read; give the objects "
        "and archives that it was linked from",
        method=f"From {basis}. Roots: exports, entry points, initialisers."
        if complete
        else "From the sections and symbols alone.",
        analysis=analysis,
    )


def _plainly_whole(image: Image, symbols: Symbols, atoms: Atoms, tables: Ints) -> Bools:
    """What is named, a literal or a table. Other bytes may be the rest of something in use."""
    whole: Bools = atoms.named | (atoms.literal >= 0)
    closed = (atoms.literal >= 0) | (pick(symbols.size, atoms.symbol) > 0)
    constant_pointers = among(atoms.position, image.pointers.source) & (
        atoms.classes == Class.RODATA
    )
    whole[1:] |= closed[:-1] & constant_pointers[1:]
    whole[tables] = True
    return whole


def _unreadable_objects(image: Image) -> str:
    if image.format == "WebAssembly":
        return "references in WebAssembly objects cannot be read"
    if any(IR_ADVICE in note for note in image.notes):
        return "references in compiler IR cannot be read; give the linked file"
    return ""


def _in_got(image: Image) -> Bools:
    sections = image.sections
    return sections.name.startswith(b".got")[sections.index_of(image.pointers.source)]


def _direct(image: Image, symbols: Symbols, atoms: Atoms, found: References) -> Edges:
    source, target = atoms.at(found.source), atoms.at(found.target)
    if image.format == "COFF":
        # `table + count` names the table, though it points at the next.
        rows = np.flatnonzero(~edges.by_offset(found, symbols) & (target >= 0))
        rows = rows[atoms.named[target[rows]]]
        target[rows] = atoms.at(symbols.position[found.symbol[rows]])
    if image.linked:
        target[edges.shared_tails(image, atoms, found, target)] = NOWHERE
    listed = np.append(edges.is_unwind_index(image)[atoms.section], False)[source]
    plain = ~listed & (source >= 0)
    return Edges.concat(
        Edges(source[plain], target[plain]),
        edges.unwinding(image, atoms, found.source[listed], found.target[listed]),
    )


def _graph(atoms: Atoms, found: Edges, root: Ints, initializers: Ints) -> Graph:
    """Also marks, in `root`, the initialisers and the targets of edges that have no source."""
    needed = found.target[(found.source < 0) & (found.target >= 0)]
    root[needed[root[needed] < 0]] = Root.UNWINDING
    root[initializers[root[initializers] != Root.CHOSEN]] = Root.INITIALIZER
    return Graph.of(len(atoms), found.source, found.target)


def _functions(atoms: Atoms, rows: Ints) -> Ints:
    return distinct(rows[pick(ints(atoms.is_code), rows) == 1])
