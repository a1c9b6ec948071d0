"""What a linked file exports, and which of that is its API."""

import fnmatch
import re
from dataclasses import dataclass
from pathlib import Path

from binheft.formats.binary import open_binary, reading
from binheft.model.symbols import SymbolFlag

STANDARD_LIBRARY = (
    *("_ZSt*", "_ZNS[tabsiod]*", "_ZNKS[tabsiod]*", "_ZN[RO]St*", "_ZZNSt*", "_ZZNKSt*"),
    *("_ZT[ISV]St*", "_ZT[ISV]NSt*", "_ZGVZNSt*", "_ZGVZNKSt*"),
    *("_ZN9__gnu_cxx*", "_ZNK9__gnu_cxx*", "_ZT[ISV]N9__gnu_cxx*"),
)
"""Patterns for the mangled names in `std` and in libstdc++'s own namespace."""
_STANDARD = re.compile("|".join(map(fnmatch.translate, STANDARD_LIBRARY)))
_MADE_BY_LINKERS = frozenset(
    {"_init", "_fini", "_start", "_end", "end", "_edata", "edata", "_etext", "etext", "__bss_start"}
    | {"data_start", "__data_start", "_IO_stdin_used", "_dl_relocate_static_pie", "__dso_handle"}
    | {"__libc_csu_init", "__libc_csu_fini", "_mh_execute_header"}
)


@dataclass(frozen=True)
class Exports:
    names: frozenset[str]
    inline: frozenset[str]
    """Inline functions and templates. Clients have their own, and optimising drops some."""

    @property
    def api(self) -> frozenset[str]:
        return self.names - self.inline


def is_standard(name: str) -> bool:
    return bool(_STANDARD.match(name))


def read_exports(path: Path) -> Exports | None:
    """None for a file that is not linked."""
    image = open_binary(path).images[0]
    if not image.linked:
        return None
    with reading(path):
        symbols = image.symbols
    own = symbols.has(SymbolFlag.EXPORTED) & ~symbols.has(SymbolFlag.IMPORTED)
    own &= symbols.position >= 0
    names = frozenset(symbols.name.take(own).texts()) - _MADE_BY_LINKERS
    weak = symbols.name.take(own & symbols.has(SymbolFlag.WEAK)).texts()
    return Exports(names, frozenset(name for name in weak if name.startswith("_Z")))
