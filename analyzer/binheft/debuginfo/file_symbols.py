"""What a symbol table's file entries can be trusted to say about the statics after them."""

import re

import numpy as np

from binheft.model.arrays import Bools, among, factorize, repeated
from binheft.model.image import Image
from binheft.model.names import mix
from binheft.model.platforms import Format
from binheft.model.symbols import SymbolFlag, Symbols

_OTHER_LINKERS = re.compile(r"\b(?:LLD|mold|gold)\b")


def lists_every_file(image: Image, symbols: Symbols) -> bool:
    """Only GNU ld makes up a file entry for an object that has none, as a stripped one has not.

    From other linkers, such an object's symbols seem to belong to the file before it. GNU ld
    shows itself by a file entry without a name, which ends the last file.
    """
    if image.format != Format.ELF or _OTHER_LINKERS.search(image.compiler):
        return False
    scoped = symbols.scope.lengths > 0
    ends = (symbols.name.lengths == 0) & ~scoped & ~symbols.has(SymbolFlag.GLOBAL)
    return bool((ends[1:] & scoped[:-1]).any())


def namesakes(symbols: Symbols) -> Bools:
    """The statics that share both their name and their file's name with another."""
    rows = np.flatnonzero((symbols.scope.lengths > 0) & (symbols.position >= 0))
    rows = rows[repeated(symbols.name.take(rows).samples())]
    keys = symbols.name.take(rows).hashes() + mix(symbols.scope.take(rows).hashes())
    codes, first = factorize(keys)
    elsewhere = symbols.position[rows] != symbols.position[rows[first]][codes]
    found = np.zeros(len(symbols), bool)
    found[rows[among(codes, codes[elsewhere])]] = True
    return found
