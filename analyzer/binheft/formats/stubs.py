"""Naming the stubs through which code calls what the loader binds."""

import numpy as np

from binheft.formats.layout import uncovered
from binheft.model.arrays import Ints, among, filled
from binheft.model.image import Claim, Image, Kind
from binheft.model.names import Names
from binheft.model.sections import SectionFlag
from binheft.model.symbols import SymbolFlag, Symbols


def stub_symbols(callees: Names, suffix: bytes, position: Ints, size: Ints) -> Symbols:
    known = (callees.lengths > 0) & (position >= 0) & (size > 0)
    names = Names.of(name + suffix for name in callees.take(known).tolist())
    flags = filled(len(names), SymbolFlag.FUNCTION | SymbolFlag.STUB)
    return Symbols.of(names, position[known], size[known], flags)


def shared_stubs(image: Image, named: Symbols) -> Claim:
    """The rest of the sections of stubs, which is mostly the code that binds them lazily."""
    sections = image.sections
    rows = np.flatnonzero(sections.has(SectionFlag.STUBS))
    own = image.symbols
    own = own.take(among(sections.index_of(own.position), rows)) if len(rows) else Symbols.none()
    starts = np.append(named.position, own.position)
    ends = starts + np.append(named.size, own.size)
    position, size, _ = uncovered(starts, ends, sections.start[rows], sections.end[rows])
    return Claim(Kind.STRUCTURE, "[import stubs]", position, size)
