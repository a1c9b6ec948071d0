"""Constants whose names were stripped from their object before the link.

Compilers leave some tables nameless too, and the linked file has the same bytes either way. So one
is in doubt unless something shows that the object of its user kept its local names.
"""

import numpy as np

from binheft.ledger.analysis import Analysis
from binheft.ledger.demangle import is_rust
from binheft.model.arrays import NOWHERE, Bools, Ints, among, containing, pick
from binheft.model.image import Kind
from binheft.model.platforms import Format
from binheft.model.sections import Class
from binheft.model.symbols import SymbolFlag, Symbols

# Smaller ones are a compiler's own in nearly every file: numbers, masks and the ends of texts.
_LEAST_AFTER_A_SIGN, _LEAST = 33, 256
_HABIT = 20
"""With so many in objects that kept their names, one more is no sign, and -g is needed to tell."""
_NAMELESS = (Kind.CONSTANT, Kind.POINTER_TABLE)


def user_of_nameless_constant(analysis: Analysis) -> str:
    """A symbol that uses one that is in doubt; empty if none is."""
    image, ranges, units = analysis.image, analysis.attribution, analysis.ledger.labels["unit"]
    if not image.linked or analysis.lacks_symbols:
        return ""
    # Stripping takes an object's debug information, and may leave the entry for its file.
    described = {
        unit
        for own in analysis.debug.origins
        for unit in (own.producers if own.exact_pieces else own.units)
    }
    has_sign = bool(described) or _has_bare_file(image.symbols)
    users, size = map(np.concatenate, zip(_tables(analysis), _swallowed(analysis), strict=True))
    least = np.where(has_sign & (ranges.classes[users] == Class.CODE), _LEAST_AFTER_A_SIGN, _LEAST)
    users = users[(size >= least) & (ranges.symbol[users] >= 0)]
    user_units = units.names.take(units.codes[users]).texts()
    users = users[np.array([unit not in described for unit in user_units], bool)]
    # rustc names none of its constants.
    if not len(users) or is_rust(analysis.symbols.name).any():
        return ""
    is_cleared = _is_among_statics(analysis, users)
    if is_cleared.all() or is_cleared.sum() >= _HABIT:
        return ""
    users = users[~is_cleared]
    return next(iter(analysis.names(users[~_refers_to_a_static(analysis, users)][:1])), "")


def _tables(analysis: Analysis) -> tuple[Ints, Ints]:
    """The range that uses each nameless one, and its size."""
    ranges = analysis.attribution
    is_table = among(ranges.kind, _NAMELESS) & among(ranges.classes, (Class.RODATA, Class.DATA))
    return ranges.root[is_table], ranges.size[is_table]


def _swallowed(analysis: Analysis) -> tuple[Ints, Ints]:
    """The same for what may lie at the end of a static whose size is not recorded, as in Mach-O."""
    ranges, references = analysis.attribution, analysis.references
    rows = np.flatnonzero(_may_swallow(analysis))
    start, end = ranges.position[rows], (ranges.position + ranges.size)[rows]
    holder = containing(start + 1, end, references.target)
    users = ranges.at(references.source[holder >= 0])
    size = (pick(end, holder) - references.target)[holder >= 0]
    return users, size * (ranges.classes[users] == Class.CODE)


def _may_swallow(analysis: Analysis) -> Bools:
    ranges = analysis.attribution
    return _is_static(analysis) & ranges.inferred & np.equal(ranges.classes, Class.RODATA)


def _has_bare_file(symbols: Symbols) -> bool:
    """A file entry, which is its own scope, with no local name after it."""
    local = symbols.take(symbols.scope.lengths > 0)
    scope = local.scope.hashes()
    is_file = (local.position < 0) & (local.name.hashes() == scope)
    return not among(scope[is_file], scope[local.position >= 0]).all()


def _is_static(analysis: Analysis) -> Bools:
    """For each range."""
    symbols = analysis.symbols
    # The linker makes a hidden symbol local, which in ELF then has no scope.
    is_elf = analysis.image.format == Format.ELF
    is_static = symbols.scope.lengths > 0 if is_elf else ~symbols.has(SymbolFlag.GLOBAL)
    return np.append(is_static, False)[analysis.attribution.symbol]


def _is_among_statics(analysis: Analysis, users: Ints) -> Bools:
    """It is one, or lies between two of one file or of prebuilt objects."""
    statics = np.flatnonzero(_is_static(analysis))
    scopes = analysis.symbols.scope.take(analysis.attribution.symbol[statics])
    following, found = np.searchsorted(statics, users), among(users, statics)
    section = analysis.attribution.section
    beside = np.pad(section[statics], 1, constant_values=NOWHERE)
    inside = (beside[following] == section[users]) & (beside[following + 1] == section[users])
    before, after = (scopes.take(following[inside] - back) for back in (1, 0))
    # GNU ld makes up an entry for an object that has local names but no debug information.
    prebuilt = before.endswith(b".o") & after.endswith(b".o")
    found[inside] |= (before.hashes() == after.hashes()) & (before.lengths > 0) | prebuilt
    return found


def _refers_to_a_static(analysis: Analysis, users: Ints) -> Bools:
    from binheft.graph.owners import references_between

    symbol = analysis.attribution.symbol
    referrer, referred = references_between(analysis, among(symbol, symbol[users]))
    is_named = _is_static(analysis) & ~_may_swallow(analysis)
    return among(symbol[users], symbol[referrer[is_named[referred]]])
