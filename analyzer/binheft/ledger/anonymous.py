"""Naming the bytes that no symbol covers: functions, literals and padding."""

from __future__ import annotations

import numpy as np

from binheft.files import release
from binheft.formats.literals import Literals
from binheft.ledger.demangle import FUNCTION_PREFIX
from binheft.ledger.layers import Layers
from binheft.ledger.painting import Canvas
from binheft.ledger.users import Referrers
from binheft.model.arrays import (
    NOWHERE,
    Bools,
    Bytes,
    Ints,
    among,
    batches,
    distinct,
    factorize,
    filled,
    ints,
    offsets_of,
    pick,
    spread,
)
from binheft.model.image import Image, Kind, Ranges
from binheft.model.names import Names, combined_hashes
from binheft.model.owners import Role
from binheft.model.sections import PROGRAM, Class, SectionFlag

_QUOTED_CHARACTERS = 72
_LARGEST_ALIGNMENT = 64
_LONGEST_SLACK = 1 << 22
_INT3 = 0xCC
# The bytes of the no-ops and traps that assemblers pad x86 and AArch64 code with.
_CODE_FILLERS = among(
    np.arange(256), list(bytes.fromhex("00 03 08 0f 1f 20 2e 40 44 66 80 84 90 cc d4 d5"))
)


def reach(layers: Layers, starts: Ints, edges: Ints) -> Ints:
    """How far it is from each start to the next edge or owned byte; 0 if it is owned itself."""
    edges = np.append(distinct(edges), layers.sections.span + 1)
    following = edges[np.searchsorted(edges[:-1], starts, "right")]
    return np.maximum(
        np.minimum(following, pick(layers.canvas.ends, layers.canvas.gap_of(starts))) - starts, 0
    )


def paint_functions(layers: Layers, image: Image) -> None:
    functions = image.functions
    unowned = layers.canvas.gap_of(functions.position) >= 0
    position = functions.position[unowned]
    address = image.sections.address_of(position) if image.linked else position
    # WebAssembly's code has no address, and its tools give the offset in the file.
    address = np.where(address == NOWHERE, image.sections.offset_of(position), address)
    digits = max(8, -(-int(address.view(np.uint64).max(initial=0)).bit_length() // 4))
    names, text = _bracketed(FUNCTION_PREFIX, filled(len(position), digits), b"]")
    hexadecimal = np.frombuffer(b"0123456789abcdef", np.uint8)
    for digit in range(digits):
        names.blob[text + digit] = hexadecimal[address >> 4 * (digits - 1 - digit) & 0xF]
    owner = layers.named(names, Role.NAMELESS)
    layers.paint(position, functions.size[unowned], Kind.FUNCTION, owner)


def paint_literals(layers: Layers, image: Image, literals: Literals, referrers: Referrers) -> None:
    ends = (literals.position, literals.end - 1)
    literals = literals.take(np.maximum(*map(layers.canvas.gap_of, ends)) >= 0)
    position, size, width = literals.position, literals.size, ints(literals.width).clip(1)
    characters = size // width - (literals.width > 0)
    first = image.sections.offset_of(position) + (width - 1) * (image.byte_order == ">")
    owner = np.empty(len(position), np.int64)
    for step in distinct(width).tolist():
        own = width == step
        names = _quoted(image.data, first[own], characters[own], step)
        owner[own] = layers.named(names, Role.NAMELESS)
    release(image.data)
    kind = np.where(width > 1, Kind.WIDE_STRING, Kind.STRING)
    layers.paint(position, size, kind, owner, referrers.of(position, size))


def _quoted(data: Bytes, first: Ints, characters: Ints, step: int) -> Names:
    shown = np.minimum(characters, _QUOTED_CHARACTERS)
    names, text = _bracketed(b'[string "' if step == 1 else b'[string u"', shown, b'"]')
    if step > 1:
        data, first = data[spread(first, shown, step)], offsets_of(shown)
    Names(data, first, shown).copy_into(names.blob, text)
    for back in (1, 2, 3):
        names.blob[(text + shown)[characters > shown] - back] = ord(".")
    return names


def _bracketed(prefix: bytes, lengths: Ints, suffix: bytes) -> tuple[Names, Ints]:
    """Names with room for a text of each length, and where in their blob each text goes."""
    whole = lengths + len(prefix) + len(suffix)
    names = Names(np.zeros(int(whole.sum()), np.uint8), offsets_of(whole), whole)
    text = names.starts + len(prefix)
    for start, fixed in ((names.starts, prefix), (text + lengths, suffix)):
        for index, character in enumerate(fixed):
            names.blob[start + index] = character
    return names, text


def paint_slack(layers: Layers, image: Image, pieces: Ranges) -> None:
    """Blank bytes between the pieces that a linker placed, as incremental linking leaves."""
    sections, outside = image.sections, Canvas(image.sections)
    used = sections.index_of(outside.take(pieces.position, pieces.size).position)
    gaps = outside.free(among(sections.index_of(outside.starts), used))
    first, last = sections.offset_of(gaps.position), sections.offset_of(gaps.end - 1)
    rows = np.flatnonzero((first >= 0) & (last >= 0) & (gaps.size <= _LONGEST_SLACK))
    rows = rows[among(image.data[first[rows]], (0, _INT3))]
    blank = np.zeros(len(gaps.size), bool)
    for batch in batches(gaps.size[rows], 1 << 18):
        start, size = first[rows[batch]], gaps.size[rows[batch]]
        same = image.data[spread(start, size)] == np.repeat(image.data[start], size)
        blank[rows[batch]] = np.logical_and.reduceat(same, offsets_of(size))
    layers.paint(gaps.position[blank], gaps.size[blank], Kind.PADDING, layers.label("[padding]"))


def paint_rest(layers: Layers, image: Image) -> None:
    sections, free = image.sections, layers.canvas.free()
    section = sections.index_of(free.position)
    holds_program = sections.of_class(*PROGRAM)
    padding = sections.has(SectionFlag.FILLER)[section]
    rows = np.flatnonzero(holds_program[section])
    padding[rows] |= _is_padding(image, free.position[rows], free.size[rows], section[rows])
    # A PE section is rounded up in the file, beyond what is loaded.
    spare = np.flatnonzero((sections.vm_size > 0) & (sections.file_size > sections.vm_size))
    blank = layers.label("[padding]")
    layers.paint(free.position[padding], free.size[padding], Kind.PADDING, blank)
    loaded_end = (sections.start + sections.vm_size)[spare]
    layers.paint(loaded_end, sections.end[spare] - loaded_end, Kind.PADDING, blank)

    free = layers.canvas.free()
    section = sections.index_of(free.position)
    used, codes = distinct(section), np.zeros(len(sections), np.int64)
    made_up = sections.has(SectionFlag.MADE_UP)[used]
    codes[used], first = factorize(combined_hashes(sections.label.take(used).hashes(), made_up))
    names = list(zip(sections.label.take(used[first]).tolist(), made_up[first], strict=True))
    codes = codes[section]
    unnamed = Names.of(b"[unnamed in %b]" % (name[1:-1] if ours else name) for name, ours in names)
    structural = Names.of(name if ours else b"[section %b]" % name for name, ours in names)
    program = holds_program[section]
    owner = np.where(program, layers.named(unnamed)[codes], layers.named(structural)[codes])
    layers.paint(free.position, free.size, np.where(program, Kind.UNNAMED, Kind.STRUCTURE), owner)


def _is_padding(image: Image, position: Ints, size: Ints, section: Ints) -> Bools:
    """A gap is padding if aligning its end explains it and, outside code, it is all zeros."""
    sections = image.sections
    within = position - sections.start[section]
    end = within + size + np.maximum(sections.address[section], 0)
    largest = np.maximum(sections.alignment[section], _LARGEST_ALIGNMENT)
    alignment = np.minimum(end & -end, largest)
    loaded_end = within + size >= sections.vm_size[section]
    stored = np.clip(sections.file_size[section] - within, 0, size)
    offset = sections.file_offset[section] + within
    is_code = image.class_at(position) == Class.CODE
    # Compilers fill code with many kinds of no-op, so a short gap there is taken on trust.
    trusted = is_code & (within > 0) & ~loaded_end & (size < np.minimum(alignment, 16))
    fits = (size < alignment) | (loaded_end & (sections.vm_size[section] - within < 16))
    rows = np.flatnonzero((fits | is_code) & ~trusted & (stored > 0))
    sampled = np.minimum(stored[rows], 4 * _LARGEST_ALIGNMENT)
    blank: Bools = fits & (within > 0)
    for batch in batches(sampled, 1 << 18):
        own = rows[batch]
        content = image.data[spread(offset[own], sampled[batch])]
        starts = offsets_of(sampled[batch])
        zeros = np.logical_and.reduceat(content == 0, starts)
        fillers = np.logical_and.reduceat(_CODE_FILLERS[content], starts)
        traps = np.logical_and.reduceat(content == _INT3, starts)
        traps &= image.data[offset[own] + stored[own] - 1] == _INT3
        blank[own] = (blank[own] & np.where(is_code[own], fillers, zeros)) | (is_code[own] & traps)
    release(image.data)
    blank |= trusted
    return blank
