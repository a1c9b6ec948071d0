"""Charging the unwind sections of COFF objects to their functions."""

import numpy as np

from binheft.formats.coff.headers import AMD64, Headers
from binheft.formats.coff.relocations import Relocations
from binheft.formats.eh_frame import read_frames
from binheft.formats.tables import entries, whole_sections
from binheft.model.arrays import NOWHERE, Ints, among, factorize
from binheft.model.image import Claim, Image, Kind
from binheft.model.sections import Class

_TABLE, _DATA = "[exception table]", "[unwind data]"


def unwind_claims(image: Image, headers: Headers, found: Relocations, owner: Ints) -> list[Claim]:
    """`owner` is the symbol that each COMDAT section exists for."""
    sections = image.sections
    unwind = sections.of_class(Class.UNWIND)
    rows = np.flatnonzero(sections.label.equals(b".pdata")[found.section])
    section, source, target = found.section[rows], found.source[rows], found.target[rows]
    # A record's first word is its function, and its last is the unwind data.
    step = np.where(headers.machine[headers.section_member[section]] == AMD64, 12, 8)
    word = (source - sections.start[section]) % step
    first = np.flatnonzero((word == 0) & (source + step <= sections.end[section]))
    first = first[np.argsort(source[first])]
    last = np.flatnonzero(word == step - 4)
    last = last[among(source[last] - word[last], source[first]) & (target[last] >= 0)]
    last = last[factorize(target[last])[1]]
    last = last[unwind[sections.index_of(target[last])]]
    function = target[first][np.searchsorted(source[first], source[last] - word[last])]
    data = target[last]
    tied = np.flatnonzero(unwind[: len(owner)] & (owner != NOWHERE))
    # What the linker may fold by its own name, such as `_TI1H`, is its own symbol.
    tied = tied[sections.index_of(owner[tied]) != tied]
    claims = [
        whole_sections(Kind.UNWIND, _DATA, sections, tied, owner[tied]),
        entries(Kind.UNWIND, _TABLE, source[first], step[first], target[first]),
        entries(Kind.UNWIND, _DATA, data, sections.up_to_next(data), function),
    ]
    frames = np.flatnonzero(sections.label.equals(b".eh_frame"))
    if len(frames):
        read = read_frames(image, frames)
        claims += [read.records, read.exception_tables]
    return claims
