"""The debug map that a linker leaves among a Mach-O image's symbols."""

import numpy as np

from binheft.formats.macho.symbols import EXTERNAL, PRIVATE, SymbolTable
from binheft.formats.tables import scopes
from binheft.model.arrays import NOWHERE, Ints, among, filled, pick, rows_of
from binheft.model.names import Names
from binheft.model.sections import Sections

_FUNCTION, _STATIC, _BEGIN, _END, _SOURCE = 0x24, 0x26, 0x2E, 0x4E, 0x64


def described(table: SymbolTable, sections: Sections) -> Ints:
    """The position of the function or static that each stab is about, or NOWHERE."""
    # A second, nameless N_FUN has the function's size, and N_ENSYM may too.
    sized = (table.type == _FUNCTION) & (table.spelled.lengths == 0)
    rows = np.flatnonzero(among(table.type, (_FUNCTION, _STATIC, _BEGIN)) & ~sized)
    position = filled(len(table), NOWHERE)
    position[rows] = sections.at_address(table.value[rows])
    for closing in (sized, table.type == _END):
        rows = np.flatnonzero(closing[1:])
        position[rows + 1] = position[rows]
    return position


def source_files(table: SymbolTable, position: Ints, about: Ints) -> Names:
    """The file of each static symbol: that of the stab at its position."""
    is_source = table.type == _SOURCE
    stabs = np.flatnonzero(about >= 0)
    stab = pick(stabs, rows_of(about[stabs], position))
    file = np.where(
        table.type & (EXTERNAL | PRIVATE), NOWHERE, pick(np.cumsum(is_source) - 1, stab)
    )
    return scopes(table.spelled.take(is_source).packed().path_tails(1), file)
