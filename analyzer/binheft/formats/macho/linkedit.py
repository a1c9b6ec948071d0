"""The tables that load commands point to: in a linked image, the parts of __LINKEDIT."""

from collections.abc import Iterator

import numpy as np

from binheft.formats.layout import Section
from binheft.formats.macho.commands import Command, Commands
from binheft.formats.macho.symbols import EXTERNAL, STAB, SymbolTable
from binheft.model.arrays import NOWHERE
from binheft.model.sections import Class

SYMBOLS, STRINGS = "[symbol table]", "[string table]"
FUNCTION_STARTS, CHAINED_FIXUPS = "[function starts]", "[chained fixups]"
INDIRECT_SYMBOLS = "[indirect symbols]"
RELOCATION_SIZE = 8

_BLOBS = {
    Command.CODE_SIGNATURE: ("[code signature]", Class.OTHER),
    Command.DYLIB_CODE_SIGN_DRS: ("[code signature]", Class.OTHER),
    Command.SEGMENT_SPLIT_INFO: ("[segment split info]", Class.LINKING),
    Command.FUNCTION_STARTS: (FUNCTION_STARTS, Class.LINKING),
    Command.DATA_IN_CODE: ("[data in code]", Class.LINKING),
    Command.LINKER_OPTIMIZATION_HINT: ("[optimization hints]", Class.LINKING),
    Command.DYLD_EXPORTS_TRIE: ("[export trie]", Class.LINKING),
    Command.DYLD_CHAINED_FIXUPS: (CHAINED_FIXUPS, Class.LINKING),
    Command.ATOM_INFO: ("[mergeable atoms]", Class.LINKING),
    Command.FUNCTION_VARIANTS: ("[function variants]", Class.LINKING),
    Command.FUNCTION_VARIANT_FIXUPS: ("[function variants]", Class.LINKING),
    Command.LAZY_LOAD_DYLIB_INFO: ("[lazily loaded libraries]", Class.LINKING),
}
_DYLD_INFO = ("[rebases]", "[binds]", "[weak binds]", "[lazy binds]", "[export trie]")
# The field of LC_DYSYMTAB that has each table's offset, with its count in the next.
_DYNAMIC_TABLES = (
    (INDIRECT_SYMBOLS, 12, 4),
    ("[relocations]", 14, RELOCATION_SIZE),
    ("[relocations]", 16, RELOCATION_SIZE),
)


def table_rows(commands: Commands, member: int) -> Iterator[Section]:
    """All but the symbol and string tables."""
    dyld, dynamic = commands.fields(Command.DYLD_INFO, 10), commands.fields(Command.DYSYMTAB, 18)
    places = {key: commands.fields(key, 2) for key in _BLOBS if key in commands.others}
    tables = [(*_BLOBS[key], offset, size) for key, (offset, size) in places.items()]
    tables += [
        (name, Class.LINKING, offset, size)
        for name, offset, size in zip(_DYLD_INFO, dyld[::2], dyld[1::2], strict=True)
    ]
    tables += [
        (name, Class.LINKING, dynamic[field], dynamic[field + 1] * size)
        for name, field, size in _DYNAMIC_TABLES
    ]
    for name, kind, offset, size in tables:
        if size:
            yield Section(name, kind, commands.start + offset, size, member=member)


def symbol_rows(commands: Commands, member: int) -> list[Section]:
    symbols, count, strings, size = commands.fields(Command.SYMTAB, 4)
    tables = ((SYMBOLS, symbols, count * commands.symbol_size), (STRINGS, strings, size))
    return [
        Section(name, Class.DEBUG, commands.start + offset, length, member=member)
        for name, offset, length in tables
        if length
    ]


def split_symbol_rows(commands: Commands, table: SymbolTable) -> list[Section]:
    """Sets apart the exports and imports, which `strip` must leave, as ELF does with .dynsym."""
    rows = symbol_rows(commands, NOWHERE)
    external = np.flatnonzero(table.type & (STAB | EXTERNAL) == EXTERNAL)
    if len(rows) < 2 or not len(external) or external[-1] - external[0] >= len(external):
        return rows
    symbols, strings = rows
    step = commands.symbol_size
    parts = _split(symbols, "[dynamic symbols]", external[0] * step, (external[-1] + 1) * step)
    index = table.name_index[external]
    first, last = int(index.min()), int(index.max())
    local = table.name_index[table.type & (STAB | EXTERNAL) == 0]
    if last >= strings.file_size or ((local > first) & (local < last)).any():
        return [*parts, strings]
    tail = table.data[strings.file_offset + last : strings.file_offset + strings.file_size]
    end = last + int(np.argmin(tail != 0)) + 1
    return [*parts, *_split(strings, "[dynamic strings]", first, end)]


def _split(row: Section, name: str, start: int, end: int) -> list[Section]:
    offset, start, end = row.file_offset, int(start), int(end)
    parts = (
        row._replace(file_size=start),
        Section(name, Class.LINKING, offset + start, end - start),
        row._replace(file_offset=offset + end, file_size=row.file_size - end),
    )
    return [part for part in parts if part.file_size]
