"""The symbols of a PE that kept its COFF symbol table, as mingw's do until stripped."""

import numpy as np

from binheft.formats.coff.symbols import EXTERNAL, FILE, STATIC, SymbolTable
from binheft.formats.tables import inside, scopes
from binheft.model.arrays import NOWHERE, Hashes, among, filled, pick
from binheft.model.sections import Class, Sections
from binheft.model.symbols import SymbolFlag, Symbols

# GNU ld's script defines these at the edges of sections. They name no object.
_EDGES = (
    *(b"_data_start__", b"_data_end__", b"_bss_start__", b"_bss_end__", b"_end__", b"etext"),
    *(b"_rt_psrelocs_", b"_RUNTIME_PSEUDO_RELOC_LIST", b"_IAT_start__", b"_IAT_end__"),
    *(b"_crt_x", b"_tls_start__", b"_tls_end__"),
)


def table_symbols(table: SymbolTable, sections: Sections) -> Symbols:
    flags = table.flags(sections)
    edges = table.name.startswith(*(b"_" * count + name for name in _EDGES for count in range(3)))
    edges &= (table.storage == EXTERNAL) & ~table.is_function
    # A section symbol shows where an object's part starts, and so where the last one's ended.
    parts = table.names_section & (pick(sections.classes, table.section) != Class.DEBUG)
    flags[edges | parts] = SymbolFlag.LABEL
    placed = table.owns_bytes(sections) | parts
    position = inside(sections, np.where(placed, table.section, NOWHERE), table.value)
    flags[position >= 0] |= SymbolFlag.UNSIZED
    is_file = table.storage == FILE
    file = np.where(table.storage == STATIC, np.cumsum(is_file) - 1, NOWHERE)
    scope = scopes(table.file_names(np.flatnonzero(is_file)), file)
    return Symbols.of(table.name, position, filled(len(table), 0), flags, scope=scope)


def with_exports(symbols: Symbols, exports: Symbols) -> Symbols:
    """Marks the symbols that are exported, and adds the exports that go by another name."""
    ours, theirs = _keys(symbols), _keys(exports)
    symbols.flags[among(ours, theirs)] |= SymbolFlag.EXPORTED
    return Symbols.concat([symbols, exports.take(~among(theirs, ours))])


def _keys(symbols: Symbols) -> Hashes:
    return symbols.name.hashes() + symbols.position.view(np.uint64)
