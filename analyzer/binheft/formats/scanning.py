"""References that no relocation records, found by putting an image's bytes before its Machine."""

from collections.abc import Callable, Iterable, Iterator

import numpy as np

from binheft.files import release
from binheft.formats.machines import machine_of
from binheft.formats.machines.machine import AFTER, BEFORE, Hits, Window
from binheft.formats.machines.x86 import words_within
from binheft.model.arrays import (
    Bools,
    Bytes,
    Ints,
    among,
    containing,
    distinct,
    filled,
    ints,
    joined,
    spread,
)
from binheft.model.image import Image, Ranges, References
from binheft.model.sections import Class, SectionFlag

_WINDOW = 1 << 20
_HOLDS_POINTERS = (Class.RODATA, Class.DATA, Class.TLS, Class.LINKING)
_DATA = tuple(kind for kind in Class if kind not in (Class.CODE, Class.OTHER))

Finder = Callable[[Window], Iterable[tuple[Ints, Ints]]]
"""Gives offsets into a window, and a number for each."""


def can_scan(image: Image) -> bool:
    return image.linked and machine_of(image).scans


def data_references(image: Image) -> References:
    """From linked code to data. Some or all are missing unless `can_scan(image)`."""
    if image.scanned is None:
        image.scanned = _scan(image, _DATA, machine_of(image).operands)
    return image.scanned


def code_references(image: Image) -> References:
    """Calls, jumps and addresses taken, from code to code. Empty unless `can_scan(image)`."""
    if not can_scan(image):
        return References()
    machine = machine_of(image)
    return _scan(image, (Class.CODE,), lambda w: (*machine.operands(w), *machine.branches(w)))


def references_within(image: Image, section: int) -> References:
    """Those that the assembler settled, since both ends are in this section of an object."""
    size = int(image.sections.file_size[section])
    source, offset = _search(image, [section], machine_of(image).settled, 0, size)
    inside = (offset >= 0) & (offset < size)
    return References.between(source[inside], image.sections.start[section] + offset[inside])


def stub_slots(image: Image) -> References:
    """From the start of each stub to the slot that it jumps through."""
    sections, machine = image.sections, machine_of(image)
    rows = np.flatnonzero(sections.has(SectionFlag.STUBS)).tolist()
    source, address = _search(image, rows, lambda window: [machine.stubs(window)])
    return References.between(source, sections.at_address(address))


def stored_pointers(image: Image) -> References:
    """Aligned words of data that hold an address. Only a fixed-address image needs this."""
    sections, width = image.sections, image.pointer_size
    ends = (sections.address + sections.vm_size)[sections.is_addressed].astype(np.uint64)
    # A chip's RAM may lie below its flash.
    lowest, parts = max(0 if image.firmware else image.base_address % 2**64, 1), []
    for row in np.flatnonzero(_holding(image, _HOLDS_POINTERS)).tolist():
        skipped = int(-sections.address[row] % width)
        content = image.contents(row)[skipped:]
        words = content[: len(content) // width * width].view(f"{image.byte_order}u{width}")
        places = np.flatnonzero((words >= lowest) & (words < ends.max()))
        source = sections.start[row] + skipped + places * width
        found = References.between(source, sections.at_address(ints(words[places])))
        parts.append(found.take((found.target >= 0) & (image.class_at(source) != Class.CODE)))
    found = References.concat(parts)
    return References.between(found.source, without_thumb_bit(image, found.target))


def relative_words(image: Image, section: int) -> References:
    """Each 32 bits of a PE section that could be an address counted from the image's base."""
    sections = image.sections
    ends = (sections.address + sections.vm_size)[sections.vm_size > 0] - image.base_address
    content = np.append(image.contents(section), np.zeros(AFTER + 4, np.uint8))
    place, distance = words_within(content, 1 << 12, int(ends.max(initial=0)))
    target = sections.at_address(distance + image.base_address)
    return References.between(sections.start[section] + place, target).take(target >= 0)


def without_thumb_bit(image: Image, targets: Ints) -> Ints:
    if not machine_of(image).marks_thumb:
        return targets
    is_odd = image.sections.address_of(targets) % 2 == 1
    return np.where(is_odd & (image.class_at(targets) == Class.CODE), targets - 1, targets)


def misread(image: Image, found: References, function_start: Ints, lands_on_start: Bools) -> Bools:
    """The scanned references that are really parts of other instructions, or of a pointer."""
    wrong = np.zeros(len(found.source), bool)
    rows = np.flatnonzero((image.class_at(found.source) == Class.CODE) & (found.symbol < 0))
    # Pointers among the code, such as mingw's list of constructors, are no instructions.
    stored = image.pointers.source
    stored = distinct(stored[image.class_at(stored) == Class.CODE])
    is_stored = containing(stored, stored + image.pointer_size, found.source[rows]) >= 0
    wrong[rows[is_stored]] = ~among(found.source[rows[is_stored]], stored)
    rows = rows[~is_stored]
    wrong[rows] = machine_of(image).misread(
        image, found.take(rows), function_start[rows], lands_on_start[rows]
    )
    return wrong


def falls_into(image: Image, positions: Ints) -> Bools:
    return machine_of(image).falls_into(image, positions)


def counts_back(image: Image, sources: Ints, length: Ints) -> Bools:
    return machine_of(image).counts_back(image, sources, length)


def makes_address(image: Image, sources: Ints) -> Bools:
    return machine_of(image).makes_address(image, sources)


def anchor_offsets(image: Image, functions: Ranges) -> tuple[Ints, Ints, Ints]:
    """The constants that these sorted functions add to registers: the row of the function, the
    position of the instruction, and the constant."""
    machine = machine_of(image)
    rows = distinct(image.sections.index_of(functions.position)).tolist()
    position, distance = _search(image, rows, lambda window: [machine.offsets(window)])
    row = functions.at(position)
    return row[row >= 0], position[row >= 0], distance[row >= 0]


def blank_operands(image: Image, blob: Bytes, sites: Ints, is_code: Bools, room: Ints) -> None:
    """Zero what depends on where the linker put things, in a copy of functions or data
    that eight spare bytes follow. `room` is from each reference to the end of what holds it."""
    machine_of(image).blank_operands(blob, sites[is_code])
    width = np.minimum(filled(len(sites), image.pointer_size), room)
    blob[spread(sites[~is_code], width[~is_code])] = 0


def _holding(image: Image, classes: tuple[Class, ...]) -> Bools:
    """The loaded sections that have any bytes of these classes."""
    sections, islands = image.sections, image.islands
    holds = sections.of_class(*classes)
    holds[sections.index_of(islands.position[among(islands.classes, classes)])] = True
    return holds & sections.is_addressed


def _scan(image: Image, into: tuple[Class, ...], find: Finder) -> References:
    sections = image.sections
    if not image.linked or not (wanted := _holding(image, into)).any():
        return References()
    low = int(sections.address[wanted].min())
    high = int((sections.address + sections.vm_size)[wanted].max())
    is_wanted = among(np.arange(len(Class) + 1), into)

    def placed(window: Window) -> Iterator[Hits]:
        """With positions for addresses, window by window: most hits of a scan are false."""
        offset, address = Hits.concat(*map(Hits._make, find(window)))
        source = window.position + offset
        target = without_thumb_bit(image, sections.at_address_from(source, address))
        real = is_wanted[image.class_at(target)] & (image.islands.at(source) < 0)
        yield Hits(offset, target).take(real)

    rows = np.flatnonzero(_holding(image, (Class.CODE,))).tolist()
    return References.between(*_search(image, rows, placed, low, high))


def _search(image: Image, rows: list[int], find: Finder, *bounds: int) -> tuple[Ints, Ints]:
    """The position of everything that `find` sees in these sections, and its number."""
    positions, numbers = [], []
    windows = (window for row in rows for window in _windows(image, row, *bounds))
    for window in windows:
        for hits in map(Hits._make, find(window)):
            own = hits.take((hits.offset >= BEFORE) & (hits.offset < len(window.code) - AFTER))
            positions.append(window.position + own.offset)
            numbers.append(own.address)
        if image.linked:
            release(image.data)
    return joined(positions), joined(numbers)


def _windows(image: Image, row: int, *bounds: int) -> Iterator[Window]:
    sections = image.sections
    content = image.contents(row)[: sections.vm_size[row]]
    position, address = int(sections.start[row]), int(sections.address[row]) * image.linked
    # Machines take aligned words of the window, which must be aligned in memory too.
    for at in range(-(address % 4), len(content), _WINDOW):
        first = at - BEFORE
        stop = min(len(content), at + _WINDOW) + AFTER
        code = content[max(first, 0) : stop]
        if len(code) < stop - first:
            before, after = (np.zeros(max(n, 0), np.uint8) for n in (-first, stop - len(content)))
            code = np.concatenate([before, code, after])
        yield Window(image, code, position + first, address + first, *bounds)
