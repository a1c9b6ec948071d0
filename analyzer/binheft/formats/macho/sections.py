"""What each Mach-O section is for."""

from enum import IntEnum
from functools import cache

from binheft.formats.layout import Section
from binheft.formats.macho.commands import Commands, SectionHeader
from binheft.model.arrays import NOWHERE
from binheft.model.sections import Class, SectionFlag

HEADERS = "[Mach-O headers]"

_INSTRUCTIONS = 0x80000000 | 0x400
_NO_DEAD_STRIP = 0x10000000
_DEBUG = 0x02000000
_WRITE = 2
_UNWIND = (b"__eh_frame", b"__unwind_info", b"__compact_unwind", b"__gcc_except_tab")
_STUBS = (b"__stub_helper", b"__objc_stubs")
_CONSTANT_SEGMENTS = (b"__DATA_CONST", b"__AUTH_CONST")
# An object puts these in __DATA, and the linker moves them to __DATA_CONST.
_CONSTANT_SECTIONS = (b"__const", b"__cfstring")


class Type(IntEnum):
    ZEROFILL = 0x1
    CSTRING_LITERALS = 0x2
    LITERALS_4 = 0x3
    LITERALS_8 = 0x4
    NON_LAZY_POINTERS = 0x6
    LAZY_POINTERS = 0x7
    SYMBOL_STUBS = 0x8
    INITIALIZERS = 0x9
    TERMINATORS = 0xA
    LARGE_ZEROFILL = 0xC
    LITERALS_16 = 0xE
    LAZY_DYLIB_POINTERS = 0x10
    THREAD_REGULAR = 0x11
    THREAD_ZEROFILL = 0x12
    THREAD_VARIABLES = 0x13
    THREAD_POINTERS = 0x14
    THREAD_INITIALIZERS = 0x15
    INITIALIZER_OFFSETS = 0x16


ZEROED = (Type.ZEROFILL, Type.LARGE_ZEROFILL, Type.THREAD_ZEROFILL)
_THREAD = (Type.THREAD_REGULAR, Type.THREAD_ZEROFILL, Type.THREAD_VARIABLES)
_INITIALIZERS = (Type.INITIALIZERS, Type.INITIALIZER_OFFSETS)
_CALLED = (*_INITIALIZERS, Type.TERMINATORS, Type.THREAD_INITIALIZERS)
_POINTER_TABLES = (
    Type.NON_LAZY_POINTERS,
    Type.LAZY_POINTERS,
    Type.LAZY_DYLIB_POINTERS,
    Type.THREAD_POINTERS,
)
LITERAL_SIZES: dict[int, int] = {Type.LITERALS_4: 4, Type.LITERALS_8: 8, Type.LITERALS_16: 16}


def type_of(header: SectionHeader) -> int:
    return header.flags & 0xFF


def label_of(header: SectionHeader) -> bytes:
    return header.segment_name + b"," + header.name


def is_stored(header: SectionHeader) -> bool:
    """A dSYM keeps the image's section headers, with an offset of 0 for their contents."""
    return header.offset > 0 and type_of(header) not in ZEROED


def section_row(commands: Commands, header: SectionHeader, member: int) -> Section:
    """`member` is NOWHERE in a linked image."""
    linked = member == NOWHERE
    # An object has one segment, which allows everything.
    protection = commands.segments[header.segment].protection
    writable = protection & _WRITE != 0 if linked else header.segment_name != b"__TEXT"
    kind, flags = _describe(header.segment_name, header.name, header.flags, writable)
    loaded = kind != Class.DEBUG and (linked or kind != Class.OTHER)
    return Section(
        header.name,
        kind,
        commands.start + header.offset,
        header.size if is_stored(header) else 0,
        header.address if linked and loaded else NOWHERE,
        header.size if loaded else 0,
        flags,
        1 << min(header.alignment_power, 32),
        member=member,
        label=label_of(header),
    )


@cache
def _describe(segment: bytes, name: bytes, bits: int, writable: bool) -> tuple[Class, SectionFlag]:
    kind = bits & 0xFF
    traits = {
        SectionFlag.WRITABLE: writable and not bits & _DEBUG,
        SectionFlag.STRINGS: kind == Type.CSTRING_LITERALS,
        SectionFlag.MERGED: kind == Type.CSTRING_LITERALS or kind in LITERAL_SIZES,
        SectionFlag.RETAINED: kind in _CALLED or bits & _NO_DEAD_STRIP,
        SectionFlag.INITIALIZERS: kind in _INITIALIZERS,
        SectionFlag.STUBS: kind == Type.SYMBOL_STUBS or name in _STUBS,
        SectionFlag.SLOTS: kind in _POINTER_TABLES,
    }
    constant = not writable or segment in _CONSTANT_SEGMENTS or name in _CONSTANT_SECTIONS
    rules = (
        (name in _UNWIND, Class.UNWIND),
        (segment == b"__DWARF" or bits & _DEBUG, Class.DEBUG),
        (segment == b"__LLVM" or name in (b"__llvm_addrsig", b"__info_plist"), Class.OTHER),
        (kind in _THREAD, Class.TLS),
        (kind in ZEROED, Class.BSS),
        (kind in _POINTER_TABLES or kind in _CALLED, Class.LINKING),
        (kind == Type.SYMBOL_STUBS or bits & _INSTRUCTIONS or name == b"__text", Class.CODE),
        (constant, Class.RODATA),
    )
    return (
        next((found for applies, found in rules if applies), Class.DATA),
        SectionFlag(sum(flag for flag, applies in traits.items() if applies)),
    )
