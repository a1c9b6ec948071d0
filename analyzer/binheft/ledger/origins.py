"""The compile unit and library of each attributed range."""

from pathlib import Path

import numpy as np

from binheft.ledger.layers import Attribution
from binheft.ledger.painting import Canvas
from binheft.model.arrays import NOWHERE, Ints, containing, filled, ints, joined, pick, shifted
from binheft.model.debug import DebugInfo, Origins
from binheft.model.image import Image, Kind
from binheft.model.ledger import Labels
from binheft.model.names import Names
from binheft.model.sections import Class
from binheft.model.symbols import Symbols

_LINKER = "[linker]"


def origin_edges(debug: DebugInfo) -> Ints:
    sized = [(own.position[own.size > 0], own.size[own.size > 0]) for own in debug.origins]
    return joined([edge for position, size in sized for edge in (position, position + size)])


def origin_labels(
    image: Image, path: Path, debug: DebugInfo, symbols: Symbols, ranges: Attribution
) -> dict[str, Labels]:
    """`ranges` must have been cut at `origin_edges`."""
    found = [(own, _origin_of(image, ranges, own)) for own in debug.origins]
    units = [Labels(codes, Names.of(own.units)) for own, codes in found]
    libraries = [
        Labels(codes, Names.of(_library_names(own)))
        for own, codes in found
        if own.exact_pieces or any(own.libraries)
    ]
    if image.linked and not found:
        units.append(Labels(_static_file(symbols, ranges), symbols.scope))
    elif not image.linked:
        member = image.sections.member[ranges.section]
        units.append(Labels(member, image.members))
        libraries = [Labels(np.minimum(member, 0), Names.of([path.name]))]
    return {
        "unit": _first_known(image, ranges, units, "[unknown unit]"),
        "library": _first_known(image, ranges, libraries, "[unknown library]"),
    }


def _library_names(origins: Origins) -> list[str]:
    return [
        library or (_LINKER if unit == _LINKER else "[linked directly]")
        for unit, library in zip(origins.units, origins.libraries, strict=True)
    ]


def _origin_of(image: Image, ranges: Attribution, origins: Origins) -> Ints:
    pieces = Canvas(image.sections).take(origins.position, origins.size)
    piece = containing(pieces.position, pieces.position + pieces.size, ranges.position)
    origin = pick(origins.origin[pieces.row], piece)
    points = np.flatnonzero(origins.size == 0)
    if len(points):
        # A point stands for the whole symbol at it, which may have been cut into several ranges.
        holder = containing(
            ranges.position, ranges.position + ranges.size, origins.position[points]
        )
        points, holder = points[holder >= 0][::-1], holder[holder >= 0][::-1]
        symbol = ranges.symbol
        of_symbol = filled(len(ranges.names) + 1, NOWHERE)
        of_symbol[symbol[holder]] = origins.origin[points]
        pointed = np.where(symbol >= 0, of_symbol[symbol], NOWHERE)
        pointed[holder] = origins.origin[points]
        origin = np.where(origin >= 0, origin, pointed)
    return origin


def _static_file(symbols: Symbols, ranges: Attribution) -> Ints:
    """Without debug information, a static symbol still says which file it is from."""
    symbol = ranges.symbol
    return np.where(pick(symbols.scope.lengths, symbol) > 0, symbol, NOWHERE)


def _first_known(image: Image, ranges: Attribution, sources: list[Labels], unknown: str) -> Labels:
    """Each range goes to the first source that knows it, or else where its cause goes."""
    codes = filled(len(ranges.position), NOWHERE)
    tables: list[Names] = []
    for source in sources:
        codes = np.where(codes >= 0, codes, shifted(source.codes, sum(map(len, tables))))
        tables.append(source.names)
    names = Names.concat(tables)
    weak = np.append(names.equals(_LINKER.encode()), True)
    inherited = codes[ranges.root]
    codes = np.where(weak[codes] & (inherited >= 0), inherited, codes)

    # What no unit could own, such as headers, is told apart from what one does but we cannot see.
    classes = image.sections.classes[ranges.section]
    fallback = len(names) + ints((classes == Class.OTHER) | (ranges.kind == Kind.PADDING))
    names = Names.concat([names, Names.of([unknown, "[headers and padding]"])])
    return Labels(np.where(codes >= 0, codes, fallback), names)
