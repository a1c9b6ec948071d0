"""The compile unit, library and compiler of each attributed range."""

import posixpath
from dataclasses import replace
from pathlib import Path

import numpy as np

from binheft.debuginfo.file_symbols import lists_every_file, namesakes
from binheft.debuginfo.paths import LINK_TIME_UNIT, LINKER, file_name, is_link_time_object
from binheft.ledger.identity import member_labels
from binheft.ledger.layers import Attribution
from binheft.ledger.painting import first_holders
from binheft.model.arrays import (
    NOWHERE,
    Ints,
    containing,
    filled,
    ints,
    pick,
    shifted,
)
from binheft.model.debug import DebugInfo, Origins
from binheft.model.image import Image, Kind
from binheft.model.ledger import Labels
from binheft.model.names import Names
from binheft.model.owners import Role
from binheft.model.sections import Class
from binheft.model.symbols import Symbols

LINKED_DIRECTLY = "[linked directly]"
_UNOWNED = "[headers and padding]"


def origin_labels(
    image: Image, path: Path, debug: DebugInfo, symbols: Symbols, ranges: Attribution
) -> dict[str, Labels]:
    """`ranges` must have been cut at the edges of the origins."""
    found = [(own, _origin_of(image, ranges, own)) for own in debug.origins]
    libraries = [
        Labels(codes, Names.of(_library_names(own)))
        for own, codes in found
        if own.exact_pieces or any(own.libraries)
    ]
    if not image.linked:
        member = image.sections.member[ranges.section]
        libraries = [Labels(np.minimum(member, 0), Names.of([path.name]))]
    unit = _units(image, found, symbols, ranges)
    return {
        "unit": unit,
        "library": _first_known(image, ranges, libraries, "[unknown library]"),
        "producer": _producers(debug, unit),
    }


def unit_labels(image: Image, debug: DebugInfo, symbols: Symbols, ranges: Attribution) -> Labels:
    found = [(own, _origin_of(image, ranges, own)) for own in debug.origins]
    return _units(image, found, symbols, ranges)


def _units(
    image: Image, found: list[tuple[Origins, Ints]], symbols: Symbols, ranges: Attribution
) -> Labels:
    units = [Labels(codes, Names.of(own.units)) for own, codes in found]
    if not image.linked:
        member = image.sections.member[ranges.section]
        units.append(replace(member_labels(image, ranges.section), codes=member))
    elif not found and lists_every_file(image, symbols):
        units.append(_static_files(symbols, ranges))
    return _first_known(image, ranges, units, "[unknown unit]")


def symbol_scopes(debug: DebugInfo, symbols: Symbols) -> Names:
    """The file of each static, with its unit's folder where two would be alike without it."""
    rows = np.flatnonzero(namesakes(symbols)) if debug.origins else ints()
    scopes = symbols.scope.take(rows).texts()
    for origins in reversed(debug.origins) if len(rows) else ():
        order = np.argsort(origins.position, kind="stable")
        start, size = origins.position[order], origins.size[order].clip(1)
        units = pick(origins.origin[order], containing(start, start + size, symbols.position[rows]))
        for index, unit in enumerate(units.tolist()):
            if unit != NOWHERE and (folder := posixpath.dirname(origins.units[unit])):
                scopes[index] = f"{folder}/{file_name(scopes[index])}"
    return symbols.scope.replaced(rows, Names.of(scopes))


def _library_names(origins: Origins) -> list[str]:
    return [
        library or (unit if unit in (LINKER, LINK_TIME_UNIT) else LINKED_DIRECTLY)
        for unit, library in zip(origins.units, origins.libraries, strict=True)
    ]


def _origin_of(image: Image, ranges: Attribution, origins: Origins) -> Ints:
    holder = first_holders(image.sections, origins.position, origins.size, ranges.position)
    origin = pick(origins.origin, holder)
    points = np.flatnonzero(origins.size == 0)
    if len(points):
        # A point stands for the whole symbol at it, which may have been cut into several ranges.
        holder = ranges.at(origins.position[points])
        points, holder = points[holder >= 0][::-1], holder[holder >= 0][::-1]
        symbol = ranges.symbol
        of_symbol = filled(len(ranges.names) + 1, NOWHERE)
        of_symbol[symbol[holder]] = origins.origin[points]
        pointed = np.where(symbol >= 0, of_symbol[symbol], NOWHERE)
        pointed[holder] = origins.origin[points]
        origin = np.where(origin >= 0, origin, pointed)
    return origin


def _static_files(symbols: Symbols, ranges: Attribution) -> Labels:
    """Without debug information, a static symbol still says which file it is from."""
    rows = np.flatnonzero(symbols.scope.lengths > 0)
    codes, files = symbols.scope.take(rows).unique()
    file = np.full(len(symbols) + 1, NOWHERE, np.int32)
    file[rows] = codes
    names = (LINK_TIME_UNIT if is_link_time_object(name) else name for name in files.texts())
    return Labels(file[ranges.symbol], Names.of(names))


def _first_known(image: Image, ranges: Attribution, sources: list[Labels], unknown: str) -> Labels:
    """Each range goes to the first source that knows it, or else where its cause goes."""
    codes, count = np.full(len(ranges.position), NOWHERE, np.int32), 0
    for source in sources:
        np.copyto(codes, shifted(source.codes, count), where=codes < 0)
        count += len(source.names)
    tables = [*sources, Labels(ints(), Names.of([unknown, _UNOWNED]))]
    labels = Labels.concat([table.take(slice(0)) for table in tables])
    if sources:
        weak = np.append(labels.names.equals(LINKER.encode()), True)
        inherited = codes[ranges.root]
        codes = np.where(weak[codes] & (inherited >= 0), inherited, codes)
    # What no unit could own, such as headers, is told apart from what one does but we cannot see.
    unowned = image.sections.of_class(Class.OTHER)[ranges.section] | (ranges.kind == Kind.PADDING)
    labels = replace(labels, codes=np.where(codes >= 0, codes, np.int32(count) + unowned))
    return labels.pooling(unknown, _UNOWNED, LINKER, LINKED_DIRECTLY, LINK_TIME_UNIT)


def _producers(debug: DebugInfo, units: Labels) -> Labels:
    known = {unit: text for own in debug.origins for unit, text in own.producers.items()}
    if not known:
        return Labels.constant("", len(units.codes), Role.POOL)
    codes, names = Names.of(known.get(unit, "") for unit in units.names.texts()).unique()
    return Labels(codes.astype(np.int32)[units.codes], names).pooling("")
