"""What a file does not show, so that nobody takes the absence of a name for proof."""

import numpy as np

from binheft.ledger.layers import Attribution
from binheft.model.arrays import among, sum_by
from binheft.model.image import Image, Kind
from binheft.model.ledger import Lack
from binheft.model.sections import Class, SectionFlag
from binheft.model.symbols import SymbolFlag, Symbols

# Linkers leave veneers and odd fillers between functions, which never had a name.
_LEAST_UNNAMED_CODE = 32


def lacks_of_file(image: Image) -> Lack:
    """Those that show without reading symbols."""
    found = {
        Lack.MACHINE_CODE: image.holds_ir,
        Lack.NESTED_ARCHIVES: image.nests_archives,
        Lack.CONTENTS: image.is_packed,
        Lack.SECTIONS: not image.has_section_headers,
    }
    return Lack(sum(lack.value for lack, holds in found.items() if holds))


def has_lost_names(image: Image, symbols: Symbols, ranges: Attribution) -> bool:
    """Some function or variable has no symbol, though the file is not wholly stripped."""
    sections = image.sections
    rows = np.flatnonzero(among(ranges.kind, (Kind.FUNCTION, Kind.UNNAMED, Kind.CONSTANT)))
    section, kind, size = ranges.section[rows], ranges.kind[rows], ranges.size[rows]
    is_code = ranges.classes[rows] == Class.CODE
    # Stubs, and other code that a linker writes, lie in sections with no symbols at all.
    holds_symbols = np.zeros(len(sections), bool)
    holds_symbols[ranges.section[ranges.kind == Kind.SYMBOL]] = True
    holds_symbols = (holds_symbols | (not image.linked)) & ~sections.has(SectionFlag.STUBS)
    is_function = (kind == Kind.FUNCTION) | (size >= _LEAST_UNNAMED_CODE)
    if (is_code & holds_symbols[section] & is_function).any():
        return True
    # Compilers leave constants unnamed too, so data counts only where no local name is left.
    local = ~symbols.has(SymbolFlag.GLOBAL | SymbolFlag.STUB) & (symbols.position >= 0)
    bare = sum_by(symbols.member[local], local[local], len(image.members) + 1) == 0
    is_data = ~is_code & ~sections.has(SectionFlag.MERGED | SectionFlag.SLOTS)[section]
    # A symbol whose size is inferred may have swallowed one that lost its name.
    doubtful = ranges.section[ranges.inferred & (ranges.kind == Kind.SYMBOL) & image.linked]
    return bool(bare[sections.member[np.append(section[is_data], doubtful)]].any())
