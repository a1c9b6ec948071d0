"""Images that run with no operating system: where each section lies, and what is set aside."""

from __future__ import annotations

import re

import numpy as np

from binheft.formats.elf import headers as elf
from binheft.formats.elf.headers import Machine, SectionHeaders, Type
from binheft.formats.elf.loading import Loading, SegmentType
from binheft.formats.layout import uncovered
from binheft.formats.scanning import stored_pointers
from binheft.model.arrays import NOWHERE, Bytes, Ints, among, distinct, filled, ints, joined
from binheft.model.image import Image
from binheft.model.names import Names
from binheft.model.regions import Firmware, Placement
from binheft.model.sections import Class
from binheft.model.symbols import SymbolFlag, Symbols

# In .ARM.attributes, Tag_CPU_arch and then Tag_CPU_arch_profile.
_MICROCONTROLLER = rb"(?s)\x06.\x07M"
_BARE_TOOLCHAINS = (Machine.ARM, Machine.ARM64, Machine.RISCV, Machine.AVR, Machine.MSP430)
_BANK_GAP = 1 << 16
"""Sections further apart than this are not taken to be in one memory."""

_BLOCK_BITS = 24

_RESERVED = rb"heap|stack"
_OPENS = rb"^_*s(heap|stack)|(heap|stack)_*(?:start|base|bottom|begin|mem)|(stack)_*limit"
_CLOSES = rb"^_*e(heap|stack)|(heap|stack)_*(?:end|top)|(heap)_*limit|^_+(stack)$"
_SMALLEST_RESERVATION = 16
_TABLE_START = rb"(?<=_)(?:start|begin)(?=_|$)"
_WHOLE_SECTION = rb"(?:^|_)(?:text|[a-z]{0,2}data|[a-z]?bss|s?ram|rom|flash|image)(?:_|$)"


def is_microcontroller(data: Bytes, headers: SectionHeaders) -> bool:
    """Built for a Cortex-M, which runs only Thumb code."""
    rows = np.flatnonzero(headers.name.equals(b".ARM.attributes"))[:1]
    return any(
        re.search(_MICROCONTROLLER, data[headers.offset[row] :][: headers.size[row]].tobytes())
        for row in rows
    )


def read_firmware(loading: Loading, headers: SectionHeaders) -> Firmware | None:
    if loading.of_type(SegmentType.INTERP) or not loading.segments:
        return None
    if headers.name.startswith(b".gnu.version", b".note.ABI-tag").any():
        return None
    bare = (
        # An operating system's loader maps the headers, and asks whether the stack is executable.
        all(segment.file_offset for segment in loading.segments if segment.file_size)
        or (
            loading.flavour.machine in _BARE_TOOLCHAINS
            and not loading.of_type(SegmentType.GNU_STACK)
            and loading.file.type[0] == elf.ET_EXEC
        )
        or any(load.p_paddr not in (0, load.p_vaddr) for load in loading.of_type(SegmentType.LOAD))
        or is_microcontroller(loading.data, headers)
    )
    return Firmware(_placements(loading, headers)) if bare else None


def unallocated_note(headers: SectionHeaders) -> list[str]:
    """Scripts mark a stack as COPY, or .bss as OVERLAY, and the linker then does not count it."""
    named = headers.name.startswith(b".bss", b".stack", b".heap")
    rows = np.flatnonzero(named & ~headers.has(elf.SHF_ALLOC) & (headers.size > 0))
    listed = ", ".join(f"{headers.name.text(row)} ({headers.size[row]:,} B)" for row in rows[:4])
    note = (
        f"Not counted in RAM, here or by the linker, as the script does not allocate it: {listed}."
    )
    return [note] if listed else []


def _placements(loading: Loading, headers: SectionHeaders) -> tuple[Placement, ...]:
    zeroed = headers.type == Type.NOBITS
    # .tbss only describes each thread's block.
    rows = np.flatnonzero(headers.has(elf.SHF_ALLOC) & ~(zeroed & headers.has(elf.SHF_TLS)))
    placements = []
    for row in rows.tolist():
        address, size = int(headers.address[row]) % 2**64, int(headers.size[row])
        stored = None if zeroed[row] else loading.load_address(int(headers.offset[row]), address)
        placements.append(
            Placement(headers.name.text(row), address, size, stored, in_ram=stored != address)
        )
    return _with_ram(_without_spare_flash(placements), headers.has(elf.SHF_WRITE)[rows].tolist())


def _without_spare_flash(placements: list[Placement]) -> list[Placement]:
    """A script may set flash aside for settings, with no contents. Memory maps keep flash and RAM
    in different blocks of 16 MiB, which shows by where variables are copied from and to."""
    copied = [(p.load_address, p.address) for p in placements if p.in_ram and p.size]
    sources = {source >> _BLOCK_BITS for source, _ in copied if source is not None}
    flash = sources - {to >> _BLOCK_BITS for source, to in copied if source is not None}
    return [
        p._replace(in_ram=p.in_ram and p.address >> _BLOCK_BITS not in flash) for p in placements
    ]


def _with_ram(placements: list[Placement], writable: list[bool]) -> tuple[Placement, ...]:
    """What is zeroed or copied is in RAM. What is merely writable is so only in the same memory
    as such variables: tables like .init_array are marked writable even in flash."""
    banks: list[list[int]] = []
    overlaid, reached = set(), -_BANK_GAP
    for index, placed in sorted(enumerate(placements), key=lambda p: (p[1].address, -p[1].size)):
        if placed.address - reached >= _BANK_GAP:
            banks.append([])
        banks[-1].append(index)
        if placed.address + placed.size <= reached:
            overlaid.add(index)
        reached = max(reached, placed.address + placed.size)
    ram = [bank for bank in banks if any(placements[i].in_ram and writable[i] for i in bank)]
    variables = {index for bank in ram or banks for index in bank if writable[index]}
    return tuple(
        placed._replace(in_ram=(placed.in_ram or index in variables) and index not in overlaid)
        for index, placed in enumerate(placements)
    )


def vector_tables(image: Image, firmware: Firmware, entry: Ints) -> Ints:
    """What the chip finds by its place: the start of the image, and tables that list the entry."""
    stored = [p for p in firmware.placements if p.size and p.load_address == p.address]
    first = ints(np.array(sorted(p.address for p in stored)[:1], np.uint64))
    pointers = stored_pointers(image)
    return np.append(
        image.sections.at_address(first), pointers.source[among(pointers.target, entry)]
    )


def gathered_tables(image: Image, marks: Ints) -> Ints:
    """The entries of tables that a script gathers between two marks, and code walks from one to
    the other: constructors, commands, drivers. `marks` is as for `reservations`."""
    symbols = image.symbols
    rows = np.flatnonzero((marks >= 0) & (symbols.size == 0) & symbols.has(SymbolFlag.GLOBAL))
    places = dict(zip(symbols.name.take(rows).tolist(), marks[rows].tolist(), strict=True))
    entries = distinct(np.append(symbols.position, stored_pointers(image).source))
    entries = entries[~among(image.class_at(entries), (Class.CODE, NOWHERE))]
    parts = []
    for name, start in places.items():
        if (opening := re.search(_TABLE_START, name)) and not re.search(
            _WHOLE_SECTION, name.lower()
        ):
            before, after = name[: opening.start()], name[opening.end() :]
            end = max(places.get(before + word + after, start) for word in (b"end", b"stop"))
            parts.append(entries[slice(*np.searchsorted(entries, (start, end)))])
    return joined(parts)


def reservations(image: Image, marks: Ints) -> Symbols:
    """Room for the stack and the heap, which a linker script leaves with no symbol of that size.

    `marks` has the position of every symbol, including those that own no bytes.
    """
    sections, symbols = image.sections, image.symbols
    rows = np.flatnonzero(sections.of_class(Class.BSS, Class.DATA, Class.RODATA))
    is_mark = (marks >= 0) & (symbols.size == 0)
    names_at: dict[int, list[bytes]] = {}
    for place, name in zip(
        marks[is_mark].tolist(), symbols.name.take(is_mark).tolist(), strict=True
    ):
        if re.search(_RESERVED, name.lower()):
            names_at.setdefault(place, []).append(name.lower())
    sized, cuts = (marks >= 0) & ~is_mark, ints(list(names_at))
    starts, ends = np.append(marks[sized], cuts), np.append((marks + symbols.size)[sized], cuts)
    position, size, section = uncovered(starts, ends, sections.start[rows], sections.end[rows])
    uses = [
        _uses(_OPENS, names_at.get(start, [])) | _uses(_CLOSES, names_at.get(start + length, []))
        or set(re.findall(_RESERVED, sections.name.raw(row).lower()))
        for start, length, row in np.column_stack([position, size, rows[section]]).tolist()
    ]
    names = Names.of(b"[%b]" % b" and ".join(sorted(use)) for use in uses)
    found = Symbols.of(names, position, size, filled(len(size), SymbolFlag.GLOBAL))
    return found.take(np.array(list(map(bool, uses)), bool) & (size >= _SMALLEST_RESERVATION))


def _uses(pattern: bytes, names: list[bytes]) -> set[bytes]:
    return {match[match.lastindex or 0] for name in names if (match := re.search(pattern, name))}
