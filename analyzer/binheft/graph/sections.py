"""What the name and group of a section say about how a linker treats it."""

import re

from binheft.model.arrays import Bools, Ints, joined, spread
from binheft.model.image import Image
from binheft.model.platforms import Format
from binheft.model.sections import PROGRAM, SectionFlag

_ORDINARY = (
    b".text", b".rodata", b".rdata", b".data", b".data.rel.ro", b".bss", b".tdata", b".tbss",
    b".ltext", b".lrodata", b".ldata", b".lbss", b".srodata", b".sdata", b".sbss", b"[common]",
    b".rodata.str", b".rodata.cst", b".gcc_except_table", b".xdata", b".ARM.extab",
)  # fmt: skip
_ORDINARY_IN_MACHO = (
    b"__text", b"__const", b"__cstring", b"__ustring", b"__data", b"__bss", b"__common",
    b"__literal", b"[common]",
)  # fmt: skip
_NAMED_BY_A_SCRIPT = re.compile(rb"(?:^|[._])(?:text|rodata|datas?|bss)(?:$|[._])")
# What compilers put after the name of a section that many functions or variables share.
_SHARED_SUFFIXES = (
    b".unlikely", b".unlikely.", b".startup", b".exit", b".hot", b".hot.",
    b".rel", b".local", b".ro",
)  # fmt: skip


def is_ordinary(image: Image) -> Bools:
    """The sections that compilers choose by themselves, as against those a source file names."""
    sections = image.sections
    if image.format == Format.MACHO:
        return sections.name.startswith(*_ORDINARY_IN_MACHO)
    ordinary = sections.label.equals(*_ORDINARY)
    if image.firmware:
        # Its linker script gathers the ordinary sections under names such as `.flash.text`.
        ordinary |= [bool(_NAMED_BY_A_SCRIPT.search(name)) for name in sections.name.tolist()]
    return ordinary


def merged_entries(image: Image) -> Ints:
    """Where each constant starts in the sections that a linker merges constant by constant."""
    sections, starts = image.sections, []
    for size in (4, 8, 16, 32):
        rows = sections.name.endswith(b".cst%d" % size) | sections.name.equals(
            b"__literal%d" % size
        )
        starts.append(spread(sections.start[rows], sections.file_size[rows] // size, size))
    return joined(starts)


def is_indivisible(image: Image) -> Bools:
    """The sections of objects that are already one symbol's own, so that no flag splits them."""
    sections = image.sections
    own = sections.has(SectionFlag.COMDAT)
    if image.format == Format.ELF:
        own = (sections.name.lengths > sections.label.lengths) & sections.of_class(*PROGRAM)
        own &= ~sections.has(SectionFlag.MERGED)
        for suffix in _SHARED_SUFFIXES:
            own &= ~sections.name.endswith(suffix)
    own[image.groups.companion] = True
    return own
