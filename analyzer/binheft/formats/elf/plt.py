"""Which function each stub of the PLT calls."""

import numpy as np

from binheft.formats.scanning import stub_slots
from binheft.formats.stubs import stub_symbols
from binheft.model.arrays import among, factorize, rows_of
from binheft.model.image import Image
from binheft.model.symbols import Symbols

_LONGEST_STUB = 32


def plt_symbols(image: Image) -> Symbols:
    """A stub jumps through a slot, and the slot's relocation names the function."""
    found, sections, symbols = stub_slots(image), image.sections, image.symbols
    found = found.take(factorize(found.source)[1])
    if not len(found.source):
        return Symbols.none()
    start, size = found.source, sections.up_to_next(found.source)
    # The code for thread-local variables may follow the last stub.
    size[size > _LONGEST_STUB] = size.min() if size.min() <= _LONGEST_STUB else 0
    bound = image.pointers.starting_at(found.target)
    # The relocation of an indirect function gives only the address of its resolver.
    symbol, indirect = bound.symbol, np.flatnonzero((bound.symbol < 0) & (bound.target >= 0))
    symbol[indirect] = rows_of(symbols.position, bound.target[indirect])
    # mold names its stubs itself.
    known = (symbol >= 0) & ~among(start, symbols.position)
    return stub_symbols(symbols.name.take(symbol[known]), b"@plt", start[known], size[known])
