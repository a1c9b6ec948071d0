"""patchelf moves each table that it enlarges, and fills the old place with one letter."""

from dataclasses import replace

import numpy as np

from binheft.model.arrays import Bytes, among, filled, ints
from binheft.model.names import Names
from binheft.model.sections import SectionFlag, Sections

_FILLERS = (ord("X"), ord("Z"))
_SAMPLES = 1 << 12


def with_leftovers(sections: Sections, data: Bytes, first_gap: int) -> Sections:
    """The same rows of a linked file, of which those from `first_gap` on lie between its own."""
    gaps = np.flatnonzero(~sections.has(SectionFlag.FILLER)[first_gap:]) + first_gap
    rows = ints([row for row in gaps.tolist() if _is_filled(sections, data, row)])
    name = Names.of(["[left by patchelf]"]).take(filled(len(rows), 0))
    flags = sections.flags.copy()
    flags[rows] |= int(SectionFlag.LEFTOVER)
    names = sections.name.replaced(rows, name)
    return replace(sections, name=names, label=names, flags=flags)


def _is_filled(sections: Sections, data: Bytes, row: int) -> bool:
    """Alignment and an old table of headers may lie in the same gap."""
    content = data[sections.file_offset[row] :][: sections.file_size[row]]
    sample = content[:: len(content) // _SAMPLES + 1]
    return bool(2 * np.count_nonzero(among(sample, _FILLERS)) > np.count_nonzero(sample))
