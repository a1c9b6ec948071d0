"""The unit of symbols that DWARF gives no address: gcc's constexpr tables, mostly."""

import re
import struct
from collections import Counter
from collections.abc import Sequence

import numpy as np

from binheft.debuginfo.dwarf.scan import up_to_next
from binheft.debuginfo.dwarf.sections import DwarfSections
from binheft.debuginfo.dwarf.units import Unit
from binheft.debuginfo.paths import file_name
from binheft.debuginfo.spans import Spans
from binheft.files import release
from binheft.model.arrays import NOWHERE, Ints, containing, distinct, filled, ints
from binheft.model.image import Image
from binheft.model.sections import Class
from binheft.model.symbols import SymbolFlag, Symbols

# In an abbreviation: DW_AT_const_value as DW_FORM_block2 or block4, so of 256 bytes or more.
_LARGE_VALUE = re.compile(rb"\x1c[\x03\x04]")
_SAMPLE = 256
# A sample of fewer different bytes could be anything, unless the block's length precedes it.
_VARIETY = 4
_SEARCH_BUDGET = 1 << 27
_COMPILER_MADE = (b"_ZT",)


def without_unit(symbols: Symbols, found: Spans) -> Symbols:
    """`found` is sorted, by position."""
    reach = np.maximum.accumulate(found.start + np.maximum(found.size, 1))
    covered = containing(found.start, reach, symbols.position) != NOWHERE
    return symbols.take(~covered & (symbols.position != NOWHERE) & ~symbols.has(SymbolFlag.LABEL))


def by_file_name(symbols: Symbols, units: list[str]) -> Spans:
    """Where the symbol table lists every file, that is enough if one unit has the name."""
    files = [file_name(unit) for unit in units]
    paths = Counter(file_name(unit) for unit in set(units))
    unit_of = {file: index for index, file in enumerate(files) if file and paths[file] == 1}
    codes, scopes = symbols.scope.unique()
    owner = ints([unit_of.get(file_name(scope), NOWHERE) for scope in scopes.texts()])[codes]
    return Spans.of(symbols.position, 0, owner).take(owner != NOWHERE)


def by_value(
    image: Image, dwarf: DwarfSections, units: Sequence[Unit], wanted: Symbols, starts: Ints
) -> Spans:
    """gcc records a constexpr table's bytes instead. `starts` are those of all symbols."""
    layouts = up_to_next(dwarf["abbrev"], [unit.abbreviations for unit in units])
    holders = [
        i for i, part in enumerate(layouts) if _LARGE_VALUE.search(dwarf["abbrev"][part].data)
    ]
    if not holders:
        return Spans.concat([])
    most = max(1, _SEARCH_BUDGET // sum(units[index].end - units[index].start for index in holders))
    positions, samples = _largest_tables(image, wanted, starts, most)
    owner, matches = filled(len(samples), NOWHERE), filled(len(samples), 0)
    for index in holders if samples else ():
        entries = dwarf["info"][units[index].start : units[index].end].tobytes()
        held = np.array([sample in entries for sample in samples])
        owner[held] = index
        matches += held
        release(dwarf.image.data)
    return Spans.of(positions, 0, owner).take(matches == 1)


def _largest_tables(
    image: Image, symbols: Symbols, starts: Ints, most: int
) -> tuple[list[int], list[bytes]]:
    sections = image.sections
    position = distinct(symbols.position[~symbols.name.startswith(*_COMPILER_MADE)])
    position = position[sections.in_class(position, Class.RODATA)]
    edges = distinct(np.concatenate([starts, sections.start + sections.file_size, [sections.span]]))
    room = edges[np.searchsorted(edges, position, "right")] - position
    position = position[np.argsort(-room, kind="stable")[: min(most, int((room >= _SAMPLE).sum()))]]
    size_at = dict(zip(symbols.position.tolist(), symbols.size.tolist(), strict=True))
    found = {}
    for place, offset in zip(position.tolist(), sections.offset_of(position).tolist(), strict=True):
        sample = image.data[offset : offset + _SAMPLE].tobytes() if offset != NOWHERE else b""
        if len(set(sample)) >= _VARIETY:
            found[place] = sample
        elif sample and _SAMPLE <= (size := size_at[place]) < 1 << 32:
            found[place] = struct.pack(image.byte_order + "HI"[size > 0xFFFF], size) + sample
    return list(found), list(found.values())
