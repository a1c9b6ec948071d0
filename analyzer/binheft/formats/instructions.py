"""References in a linked image that no relocation records, found by scanning its bytes.

Nothing is disassembled: a reference is any place that has the shape of one and lands inside a
section. So a few are false, and those computed in several steps are missed.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from binheft.files import release
from binheft.formats.x86 import AFTER_0F, ONE_BYTE, opcode_table
from binheft.model.arrays import (
    Bools,
    Bytes,
    Ints,
    Records,
    among,
    gather,
    ints,
    joined,
    pick,
)
from binheft.model.frozen import frozen
from binheft.model.image import Image, References
from binheft.model.sections import Class

_CHUNK = 1 << 20
_BEFORE, _AFTER = 1 << 12, 8
"""Bytes of context round a chunk: an ADRP can come long before the instruction that uses it."""

# AArch64's SUB, and LDUR, STUR, LDP and STP with a negative offset, as masks and values.
_COUNTING_BACK = ((0xFFC00000, 0xD1000000), (0x3B300000, 0x38100000), (0x3A200000, 0x28200000))

Found = Iterator[tuple[Ints, Ints]]
"""Offsets into a chunk, and the addresses that they refer to."""


@frozen
class _Chunk:
    code: Bytes
    address: int
    low: int
    high: int
    """The addresses wanted lie from `low` up to `high`."""

    @property
    def words(self) -> Records:
        return self.code[: len(self.code) // 4 * 4].view("<u4")

    def wanted(self, addresses: Ints) -> Bools:
        return (addresses >= self.low) & (addresses < self.high)


Finder = Callable[[Image, _Chunk], Found]
ARCHITECTURES = ("x86_64", "arm64")


def can_scan(image: Image) -> bool:
    return image.linked and image.architecture in ARCHITECTURES


def data_references(image: Image) -> References:
    """From code into the other sections. Empty unless `can_scan(image)`."""
    return _scan(image, ~image.sections.of_class(Class.CODE, Class.OTHER), _operands)


def code_references(image: Image) -> References:
    """Calls, jumps and addresses taken, from code into code. Empty unless `can_scan(image)`."""
    return _scan(image, image.sections.of_class(Class.CODE), _branches_and_operands)


def references_within(image: Image, section: int) -> References:
    """Those that the assembler settled, since both ends are in this section of an object."""
    start, content = int(image.sections.start[section]), image.contents(section)
    sources, targets = [], []
    for at in range(0, len(content), _CHUNK):
        for offset, target in _found_at(image, content, at, 0, 0, len(content), _within):
            inside = (target >= 0) & (target < len(content))
            sources.append(start + offset[inside])
            targets.append(start + target[inside])
    return References.between(joined(sources), joined(targets))


def relative_words(image: Image, section: int) -> References:
    """Each 32 bits of a PE section that could be an address counted from the image's base."""
    sections = image.sections
    loaded = sections.address[sections.vm_size > 0] - image.base_address
    high = min(int(loaded.max() + sections.vm_size.max()), 2**32 - 1)
    content = np.append(image.contents(section), np.zeros(_AFTER + 4, np.uint8))
    place, offset = _words_within(content, 1 << 12, max(high, 0))
    target = sections.at_address(offset + image.base_address)
    return References.between(sections.start[section] + place[target >= 0], target[target >= 0])


def arm64_offsets(words: Records) -> tuple[Ints, Ints]:
    """The instructions that add a constant to a register other than SP, and each constant."""
    word = ints(words)
    vector = word >> 26 & 1
    forms = (
        (0xFFC00000, 0x91000000, word >> 10 & 0xFFF),  # ADD
        (0xFFC00000, 0x91400000, (word >> 10 & 0xFFF) << 12),  # ADD, shifted
        (0xFFC00000, 0xD1000000, -(word >> 10 & 0xFFF)),  # SUB
        (0x3B000000, 0x39000000, (word >> 10 & 0xFFF) << _access_scale(word)),  # LDR, STR
        (0x3B200000, 0x38000000, _signed(word >> 12, 9)),  # LDUR, STUR, and with write-back
        # LDP and STP. The second register lies just after the first.
        (0x3A000000, 0x28000000, _signed(word >> 15, 7) << 2 + (word >> 31 - vector)),
        (0x3A000000, 0x28000000, _signed(word >> 15, 7) + 1 << 2 + (word >> 31 - vector)),
    )
    rows = [
        np.flatnonzero((word & mask == form) & (word >> 5 & 31 != 31)) for mask, form, _ in forms
    ]
    return joined(rows), joined([form[2][row] for form, row in zip(forms, rows, strict=True)])


def _access_scale(word: Ints) -> Ints:
    """The logarithm of the bytes that a load or store moves."""
    return np.where(word & 0x04800000 == 0x04800000, 4, word >> 30)


def stored_pointers(image: Image) -> References:
    """Aligned words of data that hold an address. Only a fixed-address image needs this."""
    sections = image.sections
    holders = sections.of_class(Class.RODATA, Class.DATA, Class.TLS, Class.LINKING)
    sources, targets = [], []
    for row in np.flatnonzero(holders & (sections.vm_size > 0) & (sections.file_size > 0)):
        width = image.pointer_size
        content = image.contents(row)[-sections.address[row] % width :]
        words = content[: len(content) // width * width].view(f"{image.byte_order}u{width}")
        places = np.flatnonzero(words >= max(image.base_address % 2**64, 1))
        target = sections.at_address(ints(words[places]))
        first = sections.start[row] + -sections.address[row] % width
        sources.append(first + places[target >= 0] * width)
        targets.append(target[target >= 0])
    return References.between(joined(sources), joined(targets))


def _scan(image: Image, into: Bools, find: Finder) -> References:
    sections = image.sections
    into = into & (sections.vm_size > 0) & (sections.address != -1)
    if not can_scan(image) or not into.any():
        return References()
    low = int(sections.address[into].min())
    high = int((sections.address + sections.vm_size)[into].max())
    sources, targets = [], []
    for row in np.flatnonzero(sections.of_class(Class.CODE) & (sections.vm_size > 0)).tolist():
        content = image.contents(row)[: sections.vm_size[row]]
        address = int(sections.address[row])
        for count, at in enumerate(range(0, len(content), _CHUNK), 1):
            for offset, target in _found_at(image, content, at, address, low, high, find):
                sources.append(sections.start[row] + offset)
                targets.append(target)
            if count % 8 == 0:
                release(image.data)
    release(image.data)
    source, target = joined(sources), sections.at_address(joined(targets))
    inside = np.append(into, False)[sections.index_of(target)]
    return References.between(source[inside], target[inside])


def _found_at(
    image: Image, content: Bytes, at: int, address: int, low: int, high: int, find: Finder
) -> Found:
    """What `find` sees in the chunk that starts `at`, as offsets into the whole section."""
    piece = content[max(0, at - _BEFORE) : at + _CHUNK + _AFTER]
    code = np.zeros(_BEFORE + min(len(content) - at, _CHUNK) + 2 * _AFTER, np.uint8)
    code[max(0, _BEFORE - at) :][: len(piece)] = piece
    for offset, target in find(image, _Chunk(code, address + at - _BEFORE, low, high)):
        own = (offset >= _BEFORE) & (offset < len(code) - 2 * _AFTER)
        yield offset[own] + (at - _BEFORE), target[own]


def _branches_and_operands(image: Image, chunk: _Chunk) -> Found:
    yield from _operands(image, chunk)
    yield from (_x86_branches if image.architecture == "x86_64" else _arm64_branches)(chunk)


def _within(image: Image, chunk: _Chunk) -> Found:
    if image.architecture == "arm64":
        yield from _arm64_branches(chunk)
        yield from _arm64_nearby(chunk)
    else:
        yield from _x86_branches(chunk, conditional=True)
        if image.architecture == "x86_64":
            yield _rip_relative(chunk)


def _operands(image: Image, chunk: _Chunk) -> Found:
    if image.architecture == "arm64":
        yield from _arm64_nearby(chunk)
        yield from _arm64_paged(chunk, anchors=image.format == "ELF")
        return
    yield _possible(image, chunk.code, *_rip_relative(chunk))
    if image.fixed_address and image.base_address < 1 << 32:
        yield _absolute(chunk)
    # A symbol table means mingw, whose compilers never count from the base.
    if image.format == "PE" and image.stripped:
        yield _image_relative(chunk, image.base_address)


# Those that always write to their operand.
_WRITES = opcode_table(
    (0, "00-01 08-09 10-11 18-19 20-21 28-29 30-31 86-89 8c 8f c0-c1 c6-c7 d0-d3 fe")
)


def immediate_length(code: Bytes, modrm: Ints) -> Ints:
    """How many bytes follow the operand at each supposed ModRM byte; -1 if it cannot be one."""
    opcode, second, third = (code[modrm - back] for back in range(1, 4))
    length, page = ONE_BYTE[opcode], _opcode_map(code, modrm)
    test = ((opcode & 0xFE) == 0xF6) & ((code[modrm] & 0x30) == 0)
    length[test] = np.where(opcode[test] == 0xF6, 1, 4)
    length[(length == 4) & ((second == 0x66) | ((third == 0x66) & (second >> 4 == 4)))] = 2
    length = np.where((page == 1) & (AFTER_0F[opcode] >= 0), AFTER_0F[opcode], length)
    return np.where((page == 2) | (page == 3), ints(page) - 2, length)


def _opcode_map(code: Bytes, modrm: Ints) -> Ints:
    """From VEX, EVEX or the escape bytes: 0 for one-byte opcodes, then 0F, 0F38 and 0F3A."""
    opcode, second, third, fourth, fifth = (code[modrm - back] for back in range(1, 6))
    evex = (fifth == 0x62) & (fourth & 8 == 0) & (third & 4 == 4)
    page = np.where(fourth == 0xC4, third & 0x1F, np.where(evex, fourth & 7, 0))
    # No VEX instruction, and hardly an EVEX one, has the opcode of arithmetic with an immediate.
    page[(opcode & 0xFC == 0x80) | (opcode == 0xC7)] = 0
    page[(second == 0x0F) | (third == 0xC5)] = 1
    page[(third == 0x0F) & (second == 0x38)] = 2
    page[(third == 0x0F) & (second == 0x3A)] = 3
    # A prefix may be the tail of the instruction before; loads and LEA are far likelier.
    page[((opcode | 6) == 0x8F) & (second >> 4 == 4)] = 0
    return page


def _possible(image: Image, code: Bytes, place: Ints, address: Ints) -> tuple[Ints, Ints]:
    """Without the writes to read-only memory, which are misreadings of `and eax, 0xc000`."""
    sections = image.sections
    rows = np.flatnonzero(_WRITES[code[place - 2]] == 0)
    rows = rows[_opcode_map(code, place[rows] - 1) == 0]
    fixed = sections.of_class(Class.CODE, Class.RODATA)
    section = sections.index_of(sections.at_address(address[rows]))
    possible = np.ones(len(place), bool)
    possible[rows] = ~np.append(fixed, False)[section]
    return place[possible], address[possible]


def _rip_relative(chunk: _Chunk) -> tuple[Ints, Ints]:
    code = chunk.code
    modrm = np.flatnonzero((code[_BEFORE - 1 : -_AFTER] & 0xC7) == 5) + (_BEFORE - 1)
    address = gather(code, modrm + 1, "<i4") + (modrm + (chunk.address + 5))
    near = (address >= chunk.low - 4) & (address < chunk.high)
    modrm, address = modrm[near], address[near]
    # Most are a 64-bit LEA or MOV, which need no closer look.
    other = np.flatnonzero((gather(code, modrm - 2, "<u2") & 0xF9F8) != 0x8948)
    immediate = np.zeros(len(modrm), np.int64)
    immediate[other] = immediate_length(code, modrm[other])
    real = immediate >= 0
    return modrm[real] + 1, (address + immediate)[real]


def _is_displacement(code: Bytes, place: Ints) -> Bools:
    """Whether each place follows a ModRM byte, or that and a SIB, that asks for 32 bits."""
    last, before = code[place - 1], code[place - 2]
    plain = (last >> 6 == 2) & (last & 7 != 4) & (immediate_length(code, place - 1) >= 0)
    indexed = (before & 0xC7 == 0x84) | ((before & 0xC7 == 4) & (last & 7 == 5))
    found: Bools = plain | (indexed & (immediate_length(code, place - 2) >= 0))
    return found


def _words_within(code: Bytes, low: int, high: int) -> tuple[Ints, Ints]:
    """Each place whose 32 bits lie in the range, and their value."""
    places = [
        np.flatnonzero((words >= low) & (words < high)) * 4 + shift
        for shift in range(4)
        for words in [code[shift:][: (len(code) - _AFTER) // 4 * 4].view("<u4")]
    ]
    place = joined(places)
    return place, ints(gather(code, place, "<u4"))


def _absolute(chunk: _Chunk) -> tuple[Ints, Ints]:
    code = chunk.code
    place, address = _words_within(code, max(chunk.low, 0), min(chunk.high, 2**32 - 1))
    last = code[place - 1]
    # MOV to a register, PUSH, and arithmetic on the accumulator.
    real = (last >> 3 == 0x17) | (last == 0x68) | among(last, (0x05, 0x2D, 0x3D))
    real |= _is_displacement(code, place)
    # MOV or arithmetic with an operand of each possible length before the immediate.
    for operand in (1, 2, 3, 5, 6):
        modrm = code[place - operand]
        mode, base = modrm >> 6, modrm & 7
        length = 1 + ints((mode < 3) & (base == 4)) + (mode == 1)
        length += 4 * ((mode == 2) | ((mode == 0) & (base == 5)))
        opcode = code[place - operand - 1]
        real |= (length == operand) & ((opcode == 0x81) | ((opcode == 0xC7) & (modrm & 0x38 == 0)))
    return place[real], address[real]


def _image_relative(chunk: _Chunk, base: int) -> tuple[Ints, Ints]:
    """MSVC indexes a table as [register holding __ImageBase + index + the table's RVA]."""
    code = chunk.code
    if not len(_rip_relative(replace(chunk, low=base + 4, high=base + 1))[0]):
        return ints(), ints()
    # Small displacements are far more often the fields of a structure.
    low = max(chunk.low - base, 1 << 12)
    place, offset = _words_within(code, low, min(max(chunk.high - base, 0), 2**32 - 1))
    real = _is_displacement(code, place)
    return place[real], offset[real] + base


def _x86_branches(chunk: _Chunk, conditional: bool = False) -> Found:
    """One byte in twelve looks like a short conditional jump, so those are given on request."""
    code = chunk.code[:-_AFTER]
    near = (code & 0xFE) == 0xE8
    near[1:] |= (code[:-1] == 0x0F) & ((code[1:] & 0xF0) == 0x80)
    short = (code == 0xEB) | (code >> 4 == 7) if conditional else code == 0xEB
    for opcodes, width in ((near, 4), (short, 1)):
        place = np.flatnonzero(opcodes) + 1
        address = gather(chunk.code, place, f"<i{width}") + (place + (chunk.address + width))
        wanted = chunk.wanted(address)
        yield place[wanted], address[wanted]


def _signed(field: Ints, bits: int) -> Ints:
    sign = 1 << (bits - 1)
    return ((field & (2 * sign - 1)) ^ sign) - sign


def _matching(chunk: _Chunk, mask: int, value: int) -> tuple[Ints, Ints]:
    index = np.flatnonzero((chunk.words & mask) == value)
    return index, ints(chunk.words[index])


def _adr_distance(word: Ints) -> Ints:
    return _signed(word >> 5, 19) << 2 | (word >> 29 & 3)


def _arm64_nearby(chunk: _Chunk) -> Found:
    index, word = _matching(chunk, 0x9F000000, 0x10000000)  # ADR
    yield index * 4, chunk.address + index * 4 + _adr_distance(word)
    index, word = _matching(chunk, 0x3B000000, 0x18000000)  # LDR (literal)
    yield index * 4, chunk.address + index * 4 + (_signed(word >> 5, 19) << 2)


def _arm64_paged(chunk: _Chunk, anchors: bool) -> Found:
    """ADRP puts a page in a register, and a later ADD, load or store gives the offset in it."""
    words = chunk.words
    pages, word = _matching(chunk, 0x9F000000, 0x90000000)
    known = np.full(len(words), -1, np.int64)
    known[pages] = (chunk.address + pages * 4 & ~0xFFF) + (_adr_distance(word) << 12)
    # Arithmetic and single integer loads put something else in the register of their low bits.
    writes = ((words & 0x1C000000) == 0x10000000) | ((words & 0x0E000000) == 0x0A000000)
    writes |= ((words & 0x3C000000) == 0x38000000) & ((words & 0x00C00000) != 0)
    writers = np.flatnonzero(writes)
    register = (words[writers] & 31).astype(np.uint8)
    order = np.argsort(register, kind="stable")
    keys = ints(register[order]) << 32 | writers[order]

    def held(index: Ints, word: Ints) -> Ints:
        """The address in each instruction's base register, or -1."""
        base = word >> 5 & 31
        writer = pick(keys, ints(np.searchsorted(keys, base << 32 | index)) - 1)
        return pick(known, np.where(writer >> 32 == base, writer & 0xFFFFFFFF, -1))

    formed, is_base = [], np.bincount(words[pages] & 31, minlength=32) > 0
    for mask, value in ((0xFFC00000, 0x91000000), (0x3B000000, 0x39000000)):  # ADD; LDR, STR
        index, word = _matching(chunk, mask, value)
        paged = is_base[word >> 5 & 31]
        index, word = index[paged], word[paged]
        origin = held(index, word)
        address = origin + ((word >> 10 & 0xFFF) << _access_scale(word) * (value == 0x39000000))
        formed.append((index[origin != -1], address[origin != -1]))
        yield formed[-1][0] * 4, formed[-1][1]
    if not anchors:
        return
    # GCC counts back from an anchor, which may itself lie past the end of the data.
    known[pages], known[formed[0][0]] = -1, formed[0][1]
    for mask, value in _COUNTING_BACK:
        index, word = _matching(chunk, mask, value)
        rows, distance = arm64_offsets(word)
        origin = held(index[rows], word[rows])
        yield index[rows][origin != -1] * 4, (origin + distance)[origin != -1]


def _arm64_branches(chunk: _Chunk) -> Found:
    # B and BL; B.cond; CBZ and CBNZ; TBZ and TBNZ.
    for mask, value, shift, bits in (
        (0x7C000000, 0x14000000, 0, 26),
        (0xFF000010, 0x54000000, 5, 19),
        (0x7E000000, 0x34000000, 5, 19),
        (0x7E000000, 0x36000000, 5, 14),
    ):
        index, word = _matching(chunk, mask, value)
        yield index * 4, chunk.address + index * 4 + (_signed(word >> shift, bits) << 2)
