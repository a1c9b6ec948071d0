"""Giving every byte of an image an owner, from the surest evidence to the weakest."""

from dataclasses import replace

import numpy as np

from binheft.formats.literals import Literals
from binheft.ledger import anonymous
from binheft.ledger.demangle import is_rust
from binheft.ledger.explained import LONGEST_UNSIZED
from binheft.ledger.gpu import paint_gpu_code
from binheft.ledger.layers import Layers
from binheft.ledger.literals import cut_at_uses, unowned_literals
from binheft.ledger.tables import paint_tables
from binheft.ledger.users import Referrers, in_order_of_names
from binheft.model.arrays import (
    NOWHERE,
    Bools,
    Ints,
    among,
    distinct,
    ints,
    joined,
    run_starts,
    stable_order,
)
from binheft.model.debug import DebugInfo
from binheft.model.image import Claim, Image, Kind, Ranges, References
from binheft.model.ledger import Aliases
from binheft.model.sections import Class
from binheft.model.symbols import SymbolFlag, Symbols

# MSVC names literals after their content. They are charged to their users, as elsewhere.
_NAMED_LITERALS = (b"??_C@_", b"__real@", b"__xmm@", b"__ymm@", b"__zmm@", b"$SG")
_VTABLES = (b"_ZTV", b"_ZTT", b"_ZTC", b"??_7", b"??_8")
_RTTI = (b"_ZTI", b"_ZTS", b"??_R")
_SAMPLE = 4096

# They have no size, and come just before what has no name. mingw's second holds an address.
_ONE_WORD = (b"__dso_handle", b".refptr.")


def attribute(
    image: Image, debug: DebugInfo, symbols: Symbols, references: References, claims: list[Claim]
) -> tuple[Layers, Aliases]:
    """`claims` are the image's. The list is emptied, so that each can be freed once it is used."""
    layers = Layers(image.sections, symbols.name)
    layers.canvas.split(distinct(np.append(image.islands.position, image.islands.end)))
    paint_gpu_code(layers, image)
    is_label = symbols.has(SymbolFlag.LABEL) | symbols.name.startswith(*_NAMED_LITERALS)
    placed = symbols.position >= 0
    # gcc's link-time optimiser marks each unit's debug information with a name of its own.
    is_label |= image.sections.in_class(symbols.position, Class.DEBUG)
    chosen, aliases = _one_for_each_place(symbols, placed & ~is_label)
    sized = chosen[symbols.size[chosen] > 0]
    extents = Ranges(symbols.position[sized], symbols.size[sized])
    while claims:
        claim = _in_runs(claims.pop(0), extents)
        layers.paint(
            claim.position, claim.size, claim.kind, layers.label(claim.label), claim.causes
        )
    _paint_symbols(layers, image, symbols, sized, extents.size)

    # A sample tells, as a program with any Rust in it has much.
    has_rust = is_rust(symbols.name.take(sized[:: 1 + len(sized) // _SAMPLE])).any()
    if has_rust and len(references.source):
        references = in_order_of_names(references, symbols.take(sized))
    referrers = Referrers(layers, references)
    literals = unowned_literals(image, layers.canvas, symbols, referrers.targets)
    if has_rust:
        literals = cut_at_uses(literals, referrers.targets)
    pieces = _input_sections(debug)
    edges = [symbols.position[placed], pieces.position, pieces.end]
    unsized = chosen[symbols.size[chosen] <= 0]
    if len(unsized):
        exports_only = image.stripped and not len(debug.symbols)
        ends = _likely_ends(image, exports_only, literals, referrers)
        size = anonymous.reach(layers, symbols.position[unsized], joined([*edges, *ends]))
        size = np.minimum(size, _longest_extents(image, symbols.take(unsized), exports_only))
        _paint_symbols(layers, image, symbols, unsized, size)

    anonymous.paint_functions(layers, image)
    if len(pieces.size):
        anonymous.paint_slack(layers, image, pieces)
    anonymous.paint_literals(layers, image, literals, referrers)
    paint_tables(layers, image, references, referrers, joined(edges))
    anonymous.paint_rest(layers, image)
    return layers, aliases


def _in_runs(claim: Claim, symbols: Ranges) -> Claim:
    """A table of pointers has its relocations side by side. As one range they cost far less."""
    if claim.kind != Kind.RELOCATION or claim.cause is None or not len(claim.cause):
        return claim
    holder = symbols.at(claim.cause)
    starts = run_starts(holder) | (holder == NOWHERE)
    starts[1:] |= claim.position[1:] != (claim.position + claim.size)[:-1]
    first = np.flatnonzero(starts)
    size = np.add.reduceat(claim.size, first)
    return replace(claim, position=claim.position[first], size=size, cause=claim.cause[first])


def _one_for_each_place(symbols: Symbols, eligible: Bools) -> tuple[Ints, Aliases]:
    """Of the names at one position, the largest, most public and shortest owns the bytes."""
    rows = np.flatnonzero(eligible)
    rows = rows[stable_order(symbols.position[rows])]
    if not len(rows):
        return rows, Aliases()
    first = run_starts(symbols.position[rows])
    place = np.cumsum(first) - 1
    publicity = ints(symbols.has(SymbolFlag.GLOBAL)[rows]) * 2 - symbols.has(SymbolFlag.WEAK)[rows]
    brevity = 0xFFFF - np.minimum(symbols.name.lengths[rows], 0xFFFF)
    score = np.minimum(symbols.size[rows], 1 << 40) << 20 | publicity << 16 | brevity
    best = np.flatnonzero(score == np.maximum.reduceat(score, np.flatnonzero(first))[place])
    chosen = rows[best[run_starts(place[best])]]
    # A mark of no size at the start of a sized symbol is not another name for it.
    others = (rows != chosen[place]) & (
        (symbols.size[rows] > 0) | (symbols.size[chosen[place]] <= 0) | (publicity > 0)
    )
    return chosen, Aliases(chosen[place[others]], symbols.name.take(rows[others]))


def _paint_symbols(layers: Layers, image: Image, symbols: Symbols, rows: Ints, size: Ints) -> None:
    sections = layers.sections
    position = symbols.position[rows]
    section = sections.index_of(position)
    size = np.where(section >= 0, np.minimum(size, sections.end[section] - position), 0)
    kind = np.full(len(rows), Kind.SYMBOL)
    data = np.flatnonzero(image.class_at(position) != Class.CODE)
    name = symbols.name.take(rows[data])
    kind[data[name.startswith(*_VTABLES)]] = Kind.VTABLE
    kind[data[name.startswith(*_RTTI)]] = Kind.RTTI
    inferred = symbols.has(SymbolFlag.UNSIZED)[rows] | (symbols.size[rows] <= 0)
    layers.paint(position, size, kind, rows, inferred=inferred)


def _input_sections(debug: DebugInfo) -> Ranges:
    exact = (own for own in debug.origins if own.exact_pieces)
    return Ranges.concat([Ranges(own.position, own.size) for own in exact])


def _longest_extents(image: Image, unsized: Symbols, exports_only: bool) -> Ints:
    """With every name known, a variable is kept whole here, and bounded where it is shown."""
    doubtful = exports_only | (unsized.has(SymbolFlag.FUNCTION) & image.linked)
    # A function that an unwind table knows has its end from there.
    doubtful &= ~among(unsized.position, image.functions.position)
    longest = np.where(doubtful, LONGEST_UNSIZED, image.sections.span)
    longest[unsized.name.startswith(*_ONE_WORD)] = image.pointer_size
    return longest


def _likely_ends(
    image: Image, exports_only: bool, literals: Literals, referrers: Referrers
) -> list[Ints]:
    """Where something else starts, though no symbol says so."""
    ends = [image.functions.position, image.functions.end]
    if exports_only:
        return [*ends, referrers.targets]
    used_from_start = among(literals.position, referrers.targets)
    return [*ends, literals.position[used_from_start]]
