"""What a PE or COFF section is for, from its name and characteristics."""

import re

import numpy as np

from binheft.model.arrays import Ints, ints
from binheft.model.names import Names
from binheft.model.sections import Class, SectionFlag

HOLDS_CODE = 0x20
INITIALIZED = 0x40
UNINITIALIZED = 0x80
LINKER_INPUT = 0x200 | 0x800
"""IMAGE_SCN_LNK_INFO or IMAGE_SCN_LNK_REMOVE: read by the linker, never copied to the image."""
COMDAT = 0x1000
MANY_RELOCATIONS = 0x01000000
EXECUTABLE = 0x20000000
WRITABLE = 0x80000000

GCC_VERSION = re.compile(rb"GCC: [ -~]{1,80}")
"""What mingw puts in `.rdata$zzz`, as ELF has it in `.comment`."""

_DEBUG = (b".debug", b".zdebug", b".stab", b".gnu_debuglink")
# Without a string table a name is cut to eight bytes, hence `.eh_fram`.
_UNWIND = (b".pdata", b".xdata", b".sxdata", b".eh_fram", b".eh_frame", b".gcc_except_table")
_LINKING = (
    b".idata", b".edata", b".didat", b".reloc", b".gfids", b".giats", b".gljmp", b".gehcont",
    b".CRT", b".ctors", b".dtors", b".00cfg",
)  # fmt: skip
_OTHER = (b".rsrc", b".buildid", b".voltbl", b".retplne", b".llvmbc", b".llvmcmd")
# GNU ld's script also gathers `.text.*` and the priorities of `.ctors.*`.
_DOTTED = (b".text.", b".ctors.", b".dtors.")


def group_names(names: Names) -> Names:
    """The image section that each section of an object joins: `.rdata` for `.rdata$r`."""
    lengths = names.find(b"$", 1)
    for prefix in _DOTTED:
        lengths[names.startswith(prefix)] = len(prefix) - 1
    return Names(names.blob, names.starts, lengths)


def classes(groups: Names, characteristics: Ints) -> Ints:
    rules = (
        (groups.startswith(*_DEBUG), Class.DEBUG),
        (characteristics & (HOLDS_CODE | EXECUTABLE) != 0, Class.CODE),
        (groups.equals(*_UNWIND), Class.UNWIND),
        (groups.equals(*_LINKING), Class.LINKING),
        (groups.equals(*_OTHER) | (characteristics & LINKER_INPUT != 0), Class.OTHER),
        (groups.equals(b".tls"), Class.TLS),
        (characteristics & (UNINITIALIZED | INITIALIZED) == UNINITIALIZED, Class.BSS),
        (characteristics & WRITABLE != 0, Class.DATA),
    )
    return ints(np.select([rule for rule, _ in rules], [kind for _, kind in rules], Class.RODATA))


def writable(characteristics: Ints) -> Ints:
    return np.where(characteristics & WRITABLE, int(SectionFlag.WRITABLE), 0)
