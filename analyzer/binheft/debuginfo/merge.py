"""One name for each unit where a map knows its object and debug information its source."""

from dataclasses import replace

import numpy as np

from binheft.debuginfo.paths import LINK_TIME_UNIT
from binheft.debuginfo.spans import Spans
from binheft.debuginfo.votes import most_voted
from binheft.model.arrays import NOWHERE, Ints, containing, ints, sum_by
from binheft.model.debug import Origins
from binheft.model.sections import Class, Sections


def merge_origins(sections: Sections, objects: Origins, sources: Origins) -> list[Origins]:
    """The map's exact pieces, named by their source; the sources, with their library.

    An object takes the name of the unit that most of its code is from. One that has no such unit,
    and the output of link-time optimisation, come after `sources`.
    """
    pieces = Spans(objects.position, objects.size, objects.origin)
    piece = containing(pieces.start, pieces.end, sources.position)
    inside = piece != NOWHERE
    piece, unit = piece[inside], sources.origin[inside]
    owner = pieces.owner[piece]

    def is_code(positions: Ints) -> Ints:
        return ints(sections.in_class(positions, Class.CODE))

    code = sum_by(pieces.owner, pieces.size * is_code(pieces.start), len(objects.units))
    # A unit's range may span all of its object's pieces. Each variable counts as one byte.
    votes = np.where(code[owner] > 0, (sources.size * is_code(sources.position))[inside], 1)
    total = np.where(code > 0, code, sum_by(owner, votes, len(code)))
    source_of = most_voted(owner, unit, len(code), votes, total // 2)
    link_time = np.array([name == LINK_TIME_UNIT for name in objects.units], bool)
    source_of[link_time] = NOWHERE
    object_of = most_voted(unit, owner, len(sources.units), votes)

    units = [
        sources.units[source] if source >= 0 else name
        for source, name in zip(source_of, objects.units, strict=True)
    ]
    # The library of a link-time object's sources is unknown, which is not to be linked directly.
    known = [
        LINK_TIME_UNIT if late else own
        for own, late in zip(objects.libraries, link_time, strict=True)
    ]
    libraries = [
        known[index] if index >= 0 else library
        for index, library in zip(object_of, sources.libraries, strict=True)
    ]
    mixed = (source_of == NOWHERE) & (sum_by(owner, votes, len(code)) > total // 2)
    last = (mixed | link_time)[pieces.owner]
    first, later = (
        pieces.take(rows).origins(units, objects.libraries, objects.exact_pieces)
        for rows in (~last, last)
    )
    return [first, replace(sources, libraries=libraries), later]
