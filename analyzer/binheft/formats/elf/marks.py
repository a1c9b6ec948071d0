"""What a symbol table says of the nature of bytes, which can be read without its names."""

from __future__ import annotations

import numpy as np

from binheft.files import release
from binheft.formats.elf.headers import SHF_EXECINSTR, Flavour, Machine, SectionHeaders, Type
from binheft.formats.elf.symbols import Entries, SymbolType, anchors, entry_layout, read_entries
from binheft.model.arrays import Bools, Bytes, Ints, filled, gather, pick
from binheft.model.columns import Columns
from binheft.model.frozen import frozen
from binheft.model.image import Image, Mode, Modes
from binheft.model.sections import Sections

# Assemblers for these machines put a mapping symbol wherever code or data begins.
_MAPPED = (Machine.ARM, Machine.ARM64, Machine.RISCV)
_LOOKED_AT_ONCE = 1 << 19
_MAPPING_NAMES = {b"$a": Mode.ARM, b"$x": Mode.ARM, b"$t": Mode.THUMB, b"$d": Mode.DATA}


@frozen
class Marks(Columns):
    """One row for each symbol that has a place."""

    position: Ints
    size: Ints
    is_code: Bools
    is_data: Bools
    is_local: Bools
    mode: Ints
    """UNKNOWN but for mapping symbols."""

    def modes(self, sections: Sections, default: Mode) -> Modes:
        mapping = self.mode != Mode.UNKNOWN
        position = np.append(sections.start, self.position[mapping])
        mode = np.append(filled(len(sections), default), self.mode[mapping])
        order = np.argsort(position, kind="stable")
        return Modes(position[order], mode[order])


def may_mark_data_in_code(data: Bytes, flavour: Flavour, headers: SectionHeaders) -> bool:
    """A look at two fields, which spares most large libraries the reading of all the marks."""
    layout, is_code = entry_layout(flavour), np.append(headers.has(SHF_EXECINSTR), False)
    for row in headers.of_type(Type.SYMTAB, Type.DYNSYM):
        size = headers.size[row] - headers.size[row] % layout.itemsize
        table = data[headers.offset[row] :][:size].view(layout)
        for part in np.array_split(table, 1 + size // _LOOKED_AT_ONCE):
            variables = part["shndx"][part["info"] & 0xF == int(SymbolType.OBJECT)]
            release(data)
            if is_code.take(variables, mode="clip").any():
                return True
    return False


def read_marks(image: Image, flavour: Flavour, headers: SectionHeaders) -> Marks:
    entries = read_entries(image.data, flavour, headers)
    position, kind = anchors(image, flavour, headers, entries, tls_address=0), entries.type
    untyped = kind == SymbolType.NONE
    mode = filled(len(kind), Mode.UNKNOWN)
    if flavour.machine in _MAPPED:
        rows = np.flatnonzero(untyped & entries.is_local)
        mode[rows] = _mapping_modes(image.data, headers, entries, rows)
    is_data = (kind == SymbolType.OBJECT) | (mode == Mode.DATA)
    size = np.clip(entries.size, 0, image.sections.span)
    marks = Marks(position, size, entries.is_function, is_data, entries.is_local, mode)
    # A plain label is of the nature of the last mapping symbol.
    modes = marks.modes(image.sections, Mode.UNKNOWN)
    marks.is_code[untyped] = modes.at(position[untyped]) != Mode.DATA
    return marks.take((position >= 0) & (marks.is_code | is_data))


def _mapping_modes(data: Bytes, headers: SectionHeaders, entries: Entries, rows: Ints) -> Ints:
    offset = pick(headers.offset, entries.each(headers.link)[rows]) + entries.name_offset[rows]
    head = gather(data, np.clip(offset, 0, len(data) - 2), "S2")
    return np.select([head == name for name in _MAPPING_NAMES], list(_MAPPING_NAMES.values()))
