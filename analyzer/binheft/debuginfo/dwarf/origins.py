"""A linked image's DWARF as the unit of each range."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from binheft.debuginfo.dwarf.code import code_ranges
from binheft.debuginfo.dwarf.entries import At
from binheft.debuginfo.dwarf.line_tables import source_path
from binheft.debuginfo.dwarf.link_time import Sources
from binheft.debuginfo.dwarf.overlays import positions_of
from binheft.debuginfo.dwarf.scan import RELEASE_EVERY
from binheft.debuginfo.dwarf.sections import DwarfSections, body_offset
from binheft.debuginfo.dwarf.tables import DebugBytes
from binheft.debuginfo.dwarf.units import Unit, unit_text
from binheft.debuginfo.dwarf.unlocated import by_file_name, by_value, without_unit
from binheft.debuginfo.dwarf.variables import indexed_addresses, located_addresses
from binheft.debuginfo.dwarf.vtables import class_data
from binheft.debuginfo.file_symbols import lists_every_file
from binheft.debuginfo.paths import LINK_TIME_UNIT
from binheft.debuginfo.spans import Spans
from binheft.files import release
from binheft.model.arrays import (
    NOWHERE,
    Bytes,
    Ints,
    among,
    containing,
    distinct,
    filled,
    ints,
    joined,
    pick,
)
from binheft.model.debug import Origins
from binheft.model.image import Image
from binheft.model.platforms import Format
from binheft.model.sections import Class, Sections
from binheft.model.symbols import SymbolFlag, Symbols

_DATA = (Class.RODATA, Class.DATA, Class.BSS)


def dwarf_origins(
    image: Image, dwarf: DwarfSections, symbols: Symbols, own_bytes: bool = True
) -> Origins:
    """`dwarf` and `symbols` are those of `image` or of its separate debug file.

    With `own_bytes`, the debug sections themselves are shared out among the units too.
    """
    units = dwarf.units
    names = [source_path(dwarf, unit) for unit in units]
    producers = [unit_text(dwarf, unit, At.PRODUCER) for unit in units]
    own = DebugBytes(dwarf, units) if own_bytes and dwarf.image is image else None
    sources = Sources(dwarf, units)
    variables, thread_local = [indexed_addresses(dwarf, units)], []
    for index, entries in _entries_of(dwarf, units):
        unit = units[index]
        located = located_addresses(entries, unit.encoding.address_size, dwarf.order)
        if names[index] == LINK_TIME_UNIT:
            plain, local = (sources.of_variables(unit, entries, spans) for spans in located)
        else:
            plain, local = (Spans.of(spans.start, 0, index) for spans in located)
        variables.append(plain)
        thread_local.append(local)
        if own:
            own.add(index, entries)
    code = _traced_code(code_ranges(dwarf, units), sources, names)
    parts = [own.spans()] if own else []
    if image.format == Format.WASM:
        parts.append(_function_bodies(image, code))
    else:
        parts.append(_code(image, code, symbols, names))
        parts.append(_data(image.sections, Spans.concat(variables), symbols, names))
        parts.append(_thread_local(image.sections, Spans.concat(thread_local)))
    spans = Spans.concat(parts).first_at_each_start()
    unlocated = without_unit(symbols, spans)
    statics = by_file_name(unlocated, names if lists_every_file(image, symbols) else [])
    unlocated = unlocated.take(~among(unlocated.position, statics.start))
    tables = by_value(image, dwarf, units, unlocated, symbols.position)
    classes = class_data(image, unlocated, symbols.position, spans)
    spans = Spans.concat([spans, statics, tables, classes]).first_at_each_start()
    release(dwarf.image.data)
    named = np.array([bool(name) for name in names], bool)
    origins = spans.take(named[spans.owner]).origins(names)
    return replace(origins, producers=dict(zip(names, producers, strict=True)))


def _entries_of(dwarf: DwarfSections, units: list[Unit]) -> Iterator[tuple[int, Bytes]]:
    """Each unit's bytes in turn, giving back the pages of those before it."""
    released = 0
    for index, unit in enumerate(units):
        yield index, dwarf["info"][unit.start : unit.end]
        if unit.end > released + RELEASE_EVERY:
            release(dwarf.image.data)
            released = unit.end


def _traced_code(code: Spans, sources: Sources, names: list[str]) -> Spans:
    """With the functions of gcc's link-time units in place of those units, where they lead back."""
    if not len(mixed := ints([row for row, name in enumerate(names) if name == LINK_TIME_UNIT])):
        return code
    found = list(sources.code(mixed))
    is_replaced = among(code.owner, distinct(joined([units for _, units in found])))
    return Spans.concat([code.take(~is_replaced), *(traced for traced, _ in found)])


def _of_class(sections: Sections, positions: Ints, *classes: Class) -> Ints:
    wanted = among(pick(sections.classes, sections.index_of(positions)), classes)
    return np.where(wanted, positions, NOWHERE)


def _code(image: Image, ranges: Spans, symbols: Symbols, names: list[str]) -> Spans:
    sections = image.sections
    ranges = ranges.take(ranges.size > 0)
    # Linkers move the ranges of what they drop to address 0 or 1.
    live = ranges.take((ranges.start < 0) | (ranges.start > 1))
    ranges = Spans.concat([live, _code_at_zero(image, ranges, live)])
    positions = positions_of(sections, ranges, symbols, names)
    positions = _of_class(sections, positions, Class.CODE, *_DATA)
    return ranges.placed(positions, sections)


def _code_at_zero(image: Image, ranges: Spans, live: Spans) -> Spans:
    """Firmware may have a function at address 0: its range is the longest that fits there."""
    zero = _of_class(image.sections, image.sections.at_address(filled(1, 0)), Class.CODE)[0]
    room = live.start[live.start > 0].min(initial=np.iinfo(np.int64).max)
    rows = np.flatnonzero((ranges.start == 0) & (ranges.size <= room))
    if (
        zero == NOWHERE
        or zero not in image.symbols.position[image.symbols.has(SymbolFlag.FUNCTION)]
    ):
        rows = rows[:0]
    return ranges.take(rows[np.argsort(-ranges.size[rows], kind="stable")[:1]])


def _function_bodies(image: Image, ranges: Spans) -> Spans:
    """WebAssembly's addresses count from the body of its code section, and omit a size field."""
    sections, functions = image.sections, image.functions
    rows = np.flatnonzero(sections.of_class(Class.CODE))
    if not len(rows):
        return Spans.concat([])
    body = sections.start[rows[0]] + body_offset(image, int(rows[0]))
    found = containing(functions.position, functions.position + functions.size, body + ranges.start)
    rows = found[found != NOWHERE]
    return Spans(functions.position[rows], functions.size[rows], ranges.owner[found != NOWHERE])


def _data(sections: Sections, variables: Spans, symbols: Symbols, names: list[str]) -> Spans:
    """Among code, only a symbol can say that an address is a variable's and not a label's."""
    variables = variables.take(variables.start != 0)
    positions = positions_of(sections, variables, symbols, names)
    objects = symbols.position[~symbols.has(SymbolFlag.FUNCTION) & (symbols.size > 0)]
    is_object = among(positions, objects[sections.in_class(objects, Class.CODE)])
    positions = np.where(is_object, positions, _of_class(sections, positions, *_DATA))
    return variables.placed(positions, sections)


def _thread_local(sections: Sections, variables: Spans) -> Spans:
    """The block is its sections in order, each aligned. .tbss has no address to go by."""
    positions, block = filled(len(variables), NOWHERE), 0
    for row in np.flatnonzero(sections.of_class(Class.TLS)):
        block += -block % max(1, int(sections.alignment[row]))
        within = variables.start - min(block, sections.span)
        inside = (within >= 0) & (within < sections.vm_size[row])
        positions[inside] = sections.start[row] + within[inside]
        block += int(sections.vm_size[row])
    return variables.placed(positions, sections)
