"""References in x86 and x86-64 code. An instruction may start at any byte, so each is tried."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from binheft.formats.machines import x86_encoding as encoding
from binheft.formats.machines.machine import AFTER, BEFORE, Hits, Machine, Window
from binheft.model.arrays import Bools, Bytes, Ints, among, gather, ints, joined
from binheft.model.image import Image, References
from binheft.model.platforms import Format
from binheft.model.sections import Class

_SHORT_JUMP, _LEA = 0xEB, 0x8D
_RUN_UP = 64
"""Bytes decoded ahead of a reference, for the decoding to fall into step."""
_LARGEST_FRAME = 1 << 12
_NEARBY = 32
"""Bytes within which a compiler finishes what an instruction begins."""


class X86(Machine):
    reads_sections = True
    uses_anchors = False

    def operands(self, window: Window) -> Iterator[Hits]:
        """Too few to tell what is in use, but enough to say whose most constants are."""
        image, got = window.image, window.image.global_pointer
        if image.format == Format.ELF and image.fixed_address:
            yield _absolute(window)
        elif got is not None:
            # Distances that lead to just before the GOT or past it are more often no such thing.
            wrapped = 2**32 - got
            place, distance = words_within(
                window.code, window.low + wrapped, 2**32 - _LARGEST_FRAME
            )
            yield Hits(place, distance - wrapped).take(_is_displacement(window.code, place))

    def branches(self, window: Window) -> Iterator[Hits]:
        code = window.code[:-AFTER]
        near = _is_call_or_jump(code)
        near[1:] |= (code[:-1] == 0x0F) & (code[1:] >> 4 == 8)
        yield _branch_targets(window, near, 4)
        yield _branch_targets(window, code == _SHORT_JUMP, 1)

    def settled(self, window: Window) -> Iterator[Hits]:
        yield from self.branches(window)
        # One byte in twelve looks like a short conditional jump: too many for a whole image.
        yield _branch_targets(window, window.code[:-AFTER] >> 4 == 7, 1)

    def stubs(self, window: Window) -> Hits:
        direct, through_ebx = (_places_of(window.code, 0xFFFF, jump) for jump in (0x25FF, 0xA3FF))
        jump = np.append(direct, through_ebx)
        slot = ints(gather(window.code, jump + 2, "<i4"))
        slot[len(direct) :] += window.image.global_pointer or 0
        if window.image.pointer_size == 8:
            slot += window.address + jump + 6
        # A stub has 8 or 16 bytes, and the longer kind may have a landing pad before its jump.
        return Hits(np.where(jump % 8, jump & ~15, jump), slot)

    def blank_operands(self, code: Bytes, sites: Ints) -> None:
        is_short = code[sites - 1] == _SHORT_JUMP
        code[sites] = 0
        super().blank_operands(code, sites[~is_short])


class X86_64(X86):
    scans = True

    def operands(self, window: Window) -> Iterator[Hits]:
        image = window.image
        yield _without_impossible_stores(window, _rip_relative(window))
        if image.format == Format.ELF:
            yield from _wide_immediates(window)
        if image.fixed_address and image.base_address < 1 << 32:
            yield _absolute(window)
        # A symbol table means mingw, whose compilers never count from the base.
        if image.format == Format.PE and image.stripped:
            yield _image_relative(window)

    def settled(self, window: Window) -> Iterator[Hits]:
        yield from super().settled(window)
        yield _rip_relative(window)

    def makes_address(self, image: Image, sources: Ints) -> Bools:
        opcode, modrm = (image.numbers_at(sources - back, "u1") for back in (2, 1))
        return np.asarray((modrm & 0xC7 != 5) | (opcode == _LEA))

    def misread(
        self, image: Image, found: References, function_start: Ints, lands_on_start: Bools
    ) -> Bools:
        """Decoding is slow, so only those are checked that chance could well have made: short
        jumps, and what lands inside its target by an unusual instruction."""
        code = image.data
        place = np.maximum(image.sections.offset_of(found.source), 4)
        is_short = (code[place - 1] == _SHORT_JUMP) | (code[place - 1] >> 4 == 7)
        is_movabs = gather(code, place - 2, "<u2") & 0xF8FE == 0xB848
        usual = _is_wide_move(code, place - 1) | _is_call_or_jump(code[place - 1]) | is_movabs
        rows = np.flatnonzero(is_short | ~(usual | lands_on_start))
        run_up = np.clip((found.source - function_start)[rows], 0, np.minimum(place[rows], _RUN_UP))
        place, wrong = place[rows], np.zeros(len(place), bool)
        displacement, immediate, alone = encoding.operands_at(code, place - run_up, place)
        wrong[rows] = ~(displacement | (alone & is_short[rows]) | (immediate & image.fixed_address))
        return wrong

    def counts_back(self, image: Image, sources: Ints, length: Ints) -> Bools:
        """GCC may take the address of a literal's end, and then its start by LEA."""
        code, offset = image.data, image.sections.offset_of(sources)
        at = np.clip(offset[:, None] + np.arange(4, _NEARBY), 0, len(code) - 6)
        is_short = code[at + 1] >> 6 == 1
        distance = np.where(is_short, gather(code, at + 2, "i1"), gather(code, at + 2, "<i4"))
        return np.asarray(((code[at] == _LEA) & (distance == -length[:, None])).any(axis=1))


def _is_call_or_jump(opcode: Bytes) -> Bools:
    found: Bools = opcode & 0xFE == 0xE8
    return found


def _is_wide_move(code: Bytes, modrm: Ints) -> Bools:
    """A 64-bit LEA or MOV, which most references are, and which has no immediate."""
    found: Bools = gather(code, modrm - 2, "<u2") & 0xF9F8 == 0x8948
    return found


def _places_of(code: Bytes, mask: int, value: int) -> Ints:
    """Each offset at which two bytes have these bits."""
    count = (len(code) - AFTER) // 2
    halves = (code[shift : shift + 2 * count].view("<u2") for shift in (0, 1))
    return joined([np.flatnonzero(h & mask == value) * 2 + odd for odd, h in enumerate(halves)])


def _branch_targets(window: Window, is_opcode: Bools, width: int) -> Hits:
    place = np.flatnonzero(is_opcode) + 1
    hits = window.relative(place, ints(gather(window.code, place, f"<i{width}")) + width)
    return hits.take((hits.address >= window.low) & (hits.address < window.high))


def _rip_relative(window: Window) -> Hits:
    code = window.code
    place = np.flatnonzero(code[BEFORE - 1 : -AFTER] & 0xC7 == 5) + BEFORE
    address = gather(code, place, "<i4") + (place + (window.address + 4))
    near = np.flatnonzero((address + 4 >= window.low) & (address < window.high))
    place, address = place[near], address[near]
    # The distance counts from the end of the instruction, which lies past any immediate.
    other = np.flatnonzero(~_is_wide_move(code, place - 1))
    immediate = np.zeros(len(place), np.int64)
    immediate[other] = encoding.immediate_length(code, place[other] - 1)
    return Hits(place, address + immediate).take(immediate >= 0)


def _without_impossible_stores(window: Window, hits: Hits) -> Hits:
    """A store to read-only memory is a misreading of something like `and eax, 0xc000`."""
    image = window.image
    stores = encoding.writes_operand(window.code, hits.offset - 1)
    target = image.class_at(image.sections.at_address(hits.address[stores]))
    stores[stores] = among(target, (Class.CODE, Class.RODATA))
    return hits.take(~stores)


def _wide_immediates(window: Window) -> Iterator[Hits]:
    """The medium and large code models load an address, or its distance from the GOT, by MOVABS."""
    image = window.image
    place = _places_of(window.code, 0xF8FE, 0xB848) + 2
    value = gather(window.code, place, "<i8")
    if image.fixed_address:
        yield Hits(place, value)
        # Its other form loads or stores the accumulator.
        access = np.flatnonzero(window.code[:-AFTER] >> 2 == 0xA0 >> 2) + 1
        yield Hits(access, gather(window.code, access, "<i8"))
    if image.global_pointer is not None:
        # One such load finds the GOT itself, from a label just before or after it.
        finds_got = np.abs(window.address + place + value - image.global_pointer) < _NEARBY
        yield Hits(place, image.global_pointer + value).take(~finds_got)


def words_within(code: Bytes, low: int, high: int) -> Hits:
    """Each place whose 32 bits lie in the range, and their value."""
    low, high = (min(max(bound, 0), 2**32 - 1) for bound in (low, high))
    count = (len(code) - AFTER) // 4
    words = (code[shift : shift + 4 * count].view("<u4") for shift in range(4))
    place = joined(
        [np.flatnonzero(w - low < max(high - low, 0)) * 4 + i for i, w in enumerate(words)]
    )
    return Hits(place, ints(gather(code, place, "<u4")))


def _absolute(window: Window) -> Hits:
    hits = words_within(window.code, window.low, window.high)
    code, place = window.code, hits.offset
    return hits.take(_is_displacement(code, place) | _is_immediate(code, place))


def _image_relative(window: Window) -> Hits:
    """MSVC indexes a table as [register holding __ImageBase + index + the table's RVA]."""
    base = window.image.base_address
    if not len(_rip_relative(replace(window, low=base + 4, high=base + 1)).offset):
        return Hits(ints(), ints())
    # Small displacements are far more often the fields of a structure.
    place, distance = words_within(window.code, max(window.low - base, 1 << 12), window.high - base)
    return Hits(place, distance + base).take(_is_displacement(window.code, place))


def _is_displacement(code: Bytes, place: Ints) -> Bools:
    """Whether each place follows a ModRM byte, or that and a SIB, that asks for 32 bits."""
    last, before = code[place - 1], code[place - 2]
    plain = (last >> 6 == 2) & (last & 7 != 4)
    indexed = (before & 0xC7 == 0x84) | ((before & 0xC7 == 4) & (last & 7 == 5))
    found = np.zeros(len(place), bool)
    for rows, back in ((np.flatnonzero(plain), 1), (np.flatnonzero(indexed), 2)):
        found[rows] |= encoding.immediate_length(code, place[rows] - back) >= 0
    return found


def _is_immediate(code: Bytes, place: Ints) -> Bools:
    """Whether each place could be the 32-bit immediate of a MOV, a PUSH or arithmetic."""
    last = code[place - 1]
    found: Bools = (last >> 3 == 0x17) | among(last, (0x68, 0x05, 0x2D, 0x3D))
    for size in (1, 2, 3, 5, 6):
        rows = np.flatnonzero(among(code[place - size - 1], (0x81, 0xC7)))
        opcode, modrm, sib = (code[place[rows] - size + ahead] for ahead in (-1, 0, 1))
        takes_one = (opcode == 0x81) | (modrm & 0x38 == 0)
        found[rows] |= takes_one & (encoding.operand_size(modrm, sib) == size)
    return found
