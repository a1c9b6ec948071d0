"""Each symbol's source and library, from the debug map among a Mach-O image's symbols."""

import numpy as np

from binheft.debuginfo.paths import clean_path, object_and_library
from binheft.debuginfo.spans import Spans
from binheft.formats.macho.image import MachOImage
from binheft.formats.tables import without_prefix
from binheft.model.arrays import NOWHERE, Ints, among, containing, ints, pick
from binheft.model.debug import Origins
from binheft.model.image import Image
from binheft.model.names import Names
from binheft.model.symbols import SymbolFlag

_GLOBAL, _FUNCTION, _STATIC, _STATIC_ZEROED, _SOURCE, _OBJECT = 0x20, 0x24, 0x26, 0x28, 0x64, 0x66


def debug_map_origins(image: Image) -> Origins | None:
    if not isinstance(image, MachOImage):
        return None
    names, kinds, values = image.stabs
    objects = np.flatnonzero(kinds == _OBJECT)
    if not len(objects):
        return None
    units, libraries = [], []
    for row in objects.tolist():
        unit, library = object_and_library(names.text(row))
        # Apple's linker writes the folder and the file as two entries, lld as one.
        parts = [
            names.text(at) if at >= 0 and kinds[at] == _SOURCE else "" for at in (row - 1, row - 2)
        ]
        units.append(clean_path(*parts) or unit)
        libraries.append(library)

    unit_of = np.cumsum(kinds == _OBJECT) - 1
    named = (names.lengths > 0) & (unit_of >= 0)
    placed = np.flatnonzero(named & among(kinds, (_FUNCTION, _STATIC, _STATIC_ZEROED)))
    shared = np.flatnonzero(named & (kinds == _GLOBAL))
    spans = Spans.concat(
        [
            Spans.of(image.sections.at_address(values[placed]), 0, unit_of[placed]),
            Spans.of(_position_of(image, names.take(shared)), 0, unit_of[shared]),
        ]
    )
    return spans.take(spans.start != NOWHERE).first_at_each_start().origins(units, libraries)


def _position_of(image: Image, names: Names) -> Ints:
    """A global variable's entry has no address: it is that of the symbol with its name."""
    symbols = image.symbols.take(image.symbols.position != NOWHERE)
    keys = ints(symbols.name.hashes() >> np.uint64(2))
    # Of equal names the last is found, so globals go after statics.
    order = ints(np.lexsort((symbols.has(SymbolFlag.GLOBAL), keys)))
    wanted = ints(without_prefix(names, names.startswith(b"_")).hashes() >> np.uint64(2))
    return pick(symbols.position[order], containing(keys[order], keys[order] + 1, wanted))
