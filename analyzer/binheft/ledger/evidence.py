"""What a file does not show, so that nobody takes the absence of a name for proof."""

import numpy as np

from binheft.ledger.layers import Attribution
from binheft.model.arrays import Bools, Ints, among, sum_by
from binheft.model.image import Image, Kind, Ranges
from binheft.model.ledger import Lack
from binheft.model.platforms import Format
from binheft.model.sections import Class, SectionFlag
from binheft.model.symbols import SymbolFlag, Symbols

# Below these, bytes that never had a name: veneers, odd fillers, the slack of an unwind record.
_LEAST_FUNCTION, _LEAST_CODE, _LEAST_VARIABLE = 16, 32, 64


def lacks_of_file(image: Image) -> Lack:
    """Those that show without reading symbols."""
    found = {
        Lack.MACHINE_CODE: image.holds_ir,
        Lack.NESTED_ARCHIVES: image.nests_archives,
        Lack.CONTENTS: image.is_packed,
        Lack.SECTIONS: not image.has_section_headers,
    }
    return Lack(sum(lack.value for lack, holds in found.items() if holds))


def has_lost_names(image: Image, symbols: Symbols, ranges: Attribution, pointers: Ints) -> bool:
    """Some function or variable has no symbol, though the file is not wholly stripped.

    `pointers` are the positions that the loader fills in.
    """
    local = ~symbols.has(SymbolFlag.GLOBAL | SymbolFlag.STUB) & (symbols.position >= 0)
    has_locals = sum_by(symbols.member[local], local[local], len(image.members) + 1) > 0
    bare = ~has_locals[image.sections.member]
    rows = np.flatnonzero(among(ranges.kind, (Kind.FUNCTION, Kind.UNNAMED, Kind.CONSTANT)))
    is_code = ranges.classes[rows] == Class.CODE
    return (
        _has_nameless_code(image, ranges, rows[is_code], bare)
        or _has_nameless_data(image, ranges, rows[~is_code], bare, pointers)
        # A symbol whose size is inferred may have swallowed one that lost its name.
        or bool(image.linked and bare.all() and ranges.inferred[ranges.kind == Kind.SYMBOL].any())
    )


def _has_nameless_code(image: Image, ranges: Attribution, rows: Ints, bare: Bools) -> bool:
    # Stubs, and other code that a linker writes, lie in sections with no symbols at all.
    written = np.full(len(image.sections), not image.linked)
    written[ranges.section[ranges.kind == Kind.SYMBOL]] = True
    written &= ~image.sections.has(SectionFlag.STUBS)
    section, is_function = ranges.section[rows], ranges.kind[rows] == Kind.FUNCTION
    least = np.where(is_function, _LEAST_FUNCTION * ~bare[section], _LEAST_CODE)
    return bool((written[section] & (ranges.size[rows] >= least)).any())


def _has_nameless_data(
    image: Image, ranges: Attribution, rows: Ints, bare: Bools, pointers: Ints
) -> bool:
    """Compilers leave constants and tables of pointers unnamed too. Those count only in sections
    that are `bare`: of a file or member with no local name left."""
    rows = rows[~image.sections.has(SectionFlag.MERGED | SectionFlag.SLOTS)[ranges.section[rows]]]
    if bare[ranges.section[rows]].any():
        return True
    rows = rows[among(ranges.classes[rows], (Class.DATA, Class.BSS))]
    rows = rows[ranges.size[rows] >= _LEAST_VARIABLE]
    # mingw's runtime leaves 64 zeroed bytes between its names.
    rows = rows[(ranges.size[rows] > _LEAST_VARIABLE) | (image.format != Format.PE)]
    holders = Ranges(ranges.position[rows], ranges.size[rows]).at(pointers)
    return not among(np.arange(len(rows)), holders).all()
