"""Symbols for the vtables and type information of a stripped image, from the names they hold."""

import re

import numpy as np
import pycxxfilt

from binheft.model.arrays import NOWHERE, Bools, Ints, among, distinct, filled, ints, spread
from binheft.model.image import Image, References
from binheft.model.names import Names
from binheft.model.platforms import Format
from binheft.model.sections import Class
from binheft.model.symbols import SymbolFlag, Symbols

_ITANIUM_NAME = re.compile(rb"\*?([1-9NSZ][\w$.]{2,4096})\0")
_ITANIUM_OPENINGS = among(np.arange(256), list(b"*123456789NSZ"))
_MSVC_NAME = re.compile(rb"\.\?A[UV]([!-~]{1,4096}@@)\0")
_MOST_BASES = 256
_LOCATOR_WORDS, _HIERARCHY_WORDS, _BASE_WORDS = 6, 4, 7
_HEX_LETTERS = bytes.maketrans(b"0123456789abcdef", b"ABCDEFGHIJKLMNOP")


class _Slots:
    """The pointers in an image's data, in order."""

    def __init__(self, image: Image, pointers: References) -> None:
        order = np.argsort(pointers.source, kind="stable")
        self.at, self.target = pointers.source[order], pointers.target[order]
        self.follows_another: Bools = np.diff(self.at, prepend=-99) == image.pointer_size
        self.target_class = image.class_at(self.target)
        # An imported function, such as the one for a pure virtual call, has no position here.
        callable_ = (self.target_class == Class.CODE) | (self.target == NOWHERE)
        self._continues_table = self.follows_another & callable_

    def functions_after(self, rows: Ints, stops: Ints) -> Ints:
        """How many function pointers directly follow each of these slots, short of `stops`."""
        breaks = np.flatnonzero(~self._continues_table | among(self.at, stops))
        breaks = np.append(breaks, len(self.at))
        return breaks[np.searchsorted(breaks, rows, "right")] - rows - 1


def rtti_symbols(image: Image, pointers: References) -> Symbols:
    slots = _Slots(image, pointers)
    return Symbols.concat([*_itanium(image, slots), *_msvc(image, slots)])


def _symbols(
    pattern: bytes, types: list[bytes], position: Ints, size: Ints, exact: bool
) -> Symbols:
    flags = filled(len(types), SymbolFlag.NONE if exact else SymbolFlag.UNSIZED)
    return Symbols.of(Names.of(pattern % name for name in types), position, size, flags)


def _itanium(image: Image, slots: _Slots) -> list[Symbols]:
    """A type_info is a vtable pointer, then a pointer to its mangled name."""
    word = image.pointer_size
    rows = np.flatnonzero(slots.follows_another & (slots.target_class == Class.RODATA))
    offsets = image.sections.offset_of(slots.target[rows])
    likely = (offsets >= 0) & _ITANIUM_OPENINGS[image.data[offsets]]
    found = [
        (row, match.end() - offset, match[1])
        for row, offset in zip(rows[likely].tolist(), offsets[likely].tolist(), strict=True)
        if (match := _ITANIUM_NAME.match(image.data.data, offset)) and _is_type(match[1])
    ]
    rows, types = ints([row for row, _, _ in found]), [name for _, _, name in found]
    info = slots.at[rows] - word

    # A vtable is an offset, a pointer to its type_info, and its functions.
    users = np.flatnonzero(among(slots.target, info) & ~slots.follows_another)
    functions = slots.functions_after(users, info)
    users, functions = users[functions > 0], functions[functions > 0]
    owners = [types[index] for index in np.searchsorted(info, slots.target[users])]
    return [
        _symbols(b"_ZTS%b", types, slots.target[rows], ints([size for _, size, _ in found]), True),
        _symbols(b"_ZTI%b", types, info, _info_sizes(image, slots, info), False),
        _symbols(b"_ZTV%b", owners, slots.at[users] - word, (functions + 2) * word, False),
    ]


def _info_sizes(image: Image, slots: _Slots, info: Ints) -> Ints:
    """Two words, then a pointer to the only base, or flags, a count and two words for each."""
    word = image.pointer_size
    rest = info + 2 * word
    has_one = among(rest, slots.at) & ~among(rest, info)
    count = image.numbers_at(rest + 4, f"{image.byte_order}u4")
    has_list = (
        ~among(rest, slots.at) & among(rest + 8, slots.at) & (count > 0) & (count < _MOST_BASES)
    )
    return 2 * word + has_one * word + has_list * (8 + 2 * word * count)


def _is_type(name: bytes) -> bool:
    try:
        return bool(pycxxfilt.demangle(f"_ZTS{name.decode()}"))
    except ValueError:
        return False


def _msvc(image: Image, slots: _Slots) -> list[Symbols]:
    """A type descriptor holds its name. A vtable follows a pointer to a locator that names one."""
    if image.format != Format.PE:
        return []
    sections, word = image.sections, image.pointer_size
    descriptors = {
        int(sections.start[section]) + match.start() - 2 * word: match[0][:-1]
        for section in np.flatnonzero(sections.of_class(Class.DATA))
        for match in _MSVC_NAME.finditer(image.contents(section).data, 2 * word)
    }
    names = list(descriptors.values())
    sizes = ints([len(name) + 1 + 2 * word for name in names])
    found = [
        _symbols(b"??_R0%b@8", [name[1:] for name in names], ints(list(descriptors)), sizes, True)
    ]
    for section in np.flatnonzero(sections.of_class(Class.RODATA)):
        content = image.contents(section)
        words = content[: len(content) // 4 * 4].view("<u4")
        # A 64-bit locator starts with 1, and ends with its own offset from the image base.
        first = np.flatnonzero(words[: max(0, len(words) - _LOCATOR_WORDS + 1)] == 1)
        own = sections.address[section] - image.base_address + 4 * first
        first = first[words[first + 5] == own]
        described = sections.at_address(image.base_address + ints(words[first + 3]))
        known = among(described, list(descriptors))
        locator = sections.start[section] + 4 * first[known]
        types = [descriptors[position][4:] for position in described[known].tolist()]
        users = np.flatnonzero(among(slots.target, locator))
        owners = [types[index] for index in np.searchsorted(locator, slots.target[users])]
        size = (slots.functions_after(users, ints()) + 1) * word
        found += [
            _symbols(b"??_R4%b6B@", types, locator, 0 * locator + 4 * _LOCATOR_WORDS, True),
            _symbols(b"??_7%b6B@", owners, slots.at[users], size, False),
            *_hierarchies(image, int(section), ints(words[first[known] + 4]), descriptors),
        ]
    return found


def _hierarchies(
    image: Image, section: int, roots: Ints, descriptors: dict[int, bytes]
) -> list[Symbols]:
    """A hierarchy points at an array of bases, the class first. A base has a hierarchy too."""
    sections, content = image.sections, image.contents(section)
    words = content[: len(content) // 4 * 4].view("<i4")
    origin = int(sections.address[section]) - image.base_address

    def index(rva: Ints) -> Ints:
        return (ints(rva) - origin) // 4

    def fits(at: Ints, count: Ints | int) -> Bools:
        return (at >= 0) & (at + count <= len(words))

    hierarchy = distinct(index(roots))
    # The bases of a base are bases too, so the second round finds no more.
    for last in (False, True):
        hierarchy = hierarchy[fits(hierarchy, _HIERARCHY_WORDS)]
        count, array = ints(words[hierarchy + 2]), index(words[hierarchy + 3])
        whole = (count > 0) & fits(array, count)
        hierarchy, count, array = hierarchy[whole], count[whole], array[whole]
        if count.sum() > len(words):
            return []
        bases = distinct(index(words[spread(array, count)]))
        bases = bases[fits(bases, _BASE_WORDS)]
        if not last:
            hierarchy = distinct(np.append(hierarchy, index(words[bases + 6])))

    described = sections.at_address(image.base_address + ints(words[bases])).tolist()
    type_of = {
        base: descriptors[position][4:]
        for base, position in zip(bases.tolist(), described, strict=True)
        if position in descriptors
    }
    bases, own = ints(list(type_of)), index(words[array])
    known = among(own, bases)
    types = [type_of[base] for base in own[known].tolist()]
    places = words[bases[:, None] + np.arange(2, 6)].tolist()
    mangled = {place: b"".join(map(_mangled, place)) for place in set(map(tuple, places))}
    names = [mangled[tuple(at)] + name for at, name in zip(places, type_of.values(), strict=True)]
    start, each = sections.start[section], filled(len(types), 4 * _HIERARCHY_WORDS)
    return [
        _symbols(b"??_R3%b8", types, start + 4 * hierarchy[known], each, True),
        _symbols(b"??_R2%b8", types, start + 4 * array[known], 4 * count[known] + 4, False),
        _symbols(b"??_R1%b8", names, start + 4 * bases, 0 * bases + 4 * _BASE_WORDS, True),
    ]


def _mangled(number: int) -> bytes:
    size = abs(number)
    digits = b"%d" % (size - 1) if 0 < size <= 10 else (b"%x@" % size).translate(_HEX_LETTERS)
    return b"?" * (number < 0) + digits
