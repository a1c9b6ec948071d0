"""What is in a linked file only because it shares an input section with something in use.

A C library is seldom built with a section for each function, and firmware links it statically.
"""

import numpy as np

from binheft.graph.program import Program
from binheft.model.arrays import Bools, among, distinct
from binheft.model.platforms import Format

_NEIGHBOURS = 6
_OF_STARTUP_FILES = (b"_dl_relocate_static", b"__mingw_", b"mingw_", b"__native_", b".refptr.")
# The startup files come before the program's own objects.
_AT_THE_START = (b"_GLOBAL_", b"_start", b"_dl_relocate_static", b"__do_global", b"_IO_stdin_used")
_C_LIBRARY = (b"_impure_", b"__aeabi_", b"__libc_", b"__udiv")


def of_c_library(program: Program) -> Bools:
    """The symbols of a C library and compiler runtime that were linked statically.

    They lie together, and many have names that are reserved for them.
    """
    atoms, image, names = program.atoms, program.image, program.symbols.name
    # By any of its names: `__mingw_strtod` shows as `__strtod`.
    places = program.symbols.position[names.startswith(*_OF_STARTUP_FILES) & image.linked]
    found = among(atoms.position, places) & atoms.named
    is_static = image.linked and image.format == Format.ELF and not image.needed
    if is_static and atoms.of_symbols(names.startswith(*_C_LIBRARY)).any():
        reserved = names.startswith(b"_") & ~names.startswith(b"_Z", b"_R", *_AT_THE_START)
        marked = atoms.of_symbols(reserved) & ~atoms.inferred
        for section in distinct(atoms.section[marked]).tolist():
            rows = np.flatnonzero(atoms.section == section)
            named = atoms.named[rows]
            # What has no name goes by the symbol before it.
            among_marked = np.append(False, flanked(marked[rows[named]], _NEIGHBOURS))
            found[rows] |= among_marked[np.cumsum(named)]
    return found


def flanked(marked: Bools, reach: int) -> Bools:
    """The rows that are marked, or have a marked one within `reach` on each side."""
    seen, index = np.append(0, np.cumsum(marked)), np.arange(len(marked))
    before = seen[index + 1] > seen[np.maximum(index - reach, 0)]
    both: Bools = before & (seen[np.minimum(index + reach + 1, len(marked))] > seen[index])
    return both


def with_passengers(program: Program, leaving: Bools) -> Bools:
    """`leaving`, and the unused atoms that came in with those.

    An unused atom goes if all that is in use of its unit does. Where the unit is unknown, or has
    nothing in use, it goes if its nearest used neighbours on both sides do.
    """
    atoms, live = program.atoms, program.live
    index = np.arange(len(atoms))
    before = np.maximum.accumulate(np.where(live, index, 0))
    after = np.minimum.accumulate(np.where(live, index, len(atoms) - 1)[::-1])[::-1]
    goes = leaving[before] & leaving[after]
    if (units := program.analysis.units) is not None:
        codes = units.codes[atoms.row]
        unit = units.names.unique()[0][codes]
        used, staying = (
            np.bincount(unit[rows], minlength=len(units.names))[unit] > 0
            for rows in (live, live & ~leaving)
        )
        goes = np.where(units.named[codes] & used, ~staying, goes)
    return np.asarray(leaving | (goes & ~live))
