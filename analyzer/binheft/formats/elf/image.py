"""An ELF file, or an archive's ELF objects, as an Image."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from binheft.formats import layout
from binheft.formats.elf import headers as elf
from binheft.formats.elf.headers import FileHeaders, Flavour, SectionHeaders
from binheft.formats.elf.linked import LinkedElf
from binheft.formats.elf.loading import Loading
from binheft.formats.elf.patchelf import with_leftovers
from binheft.formats.elf.sections import describe
from binheft.formats.elf.symbols import read_entries
from binheft.formats.elf.tables import ElfImage
from binheft.formats.layout import Members
from binheft.formats.tables import common_sections
from binheft.model.arrays import (
    NOWHERE,
    Bytes,
    filled,
)
from binheft.model.errors import MalformedError
from binheft.model.sections import Class, Sections

__all__ = ["ElfImage", "read_elf"]


def read_elf(data: Bytes, members: Members) -> ElfImage:
    """The members must share a word size, byte order and machine."""
    flavour = elf.flavour_of(data, members)
    files = elf.read_file_headers(data, members, flavour)
    if files.type[0] == elf.ET_CORE:
        raise MalformedError("is a core dump, not a library or program")
    if files.type[0] != elf.ET_REL and members.offset[0] == 0:
        return _linked(data, members, flavour, files)
    headers = elf.read_section_headers(data, members, flavour, files)
    declared = [describe(headers, linked=False), _header_rows(files, members, linked=False)]
    sections = layout.cover(Sections.concat(declared), data, members)
    commons = _common_rows(data, flavour, headers)
    image = ElfImage(data, Sections.concat([sections, commons]), flavour, headers)
    image.members = members.name
    return image


def _linked(data: Bytes, members: Members, flavour: Flavour, files: FileHeaders) -> LinkedElf:
    loading = Loading(data, flavour, files)
    if files.section_count[0]:
        headers = elf.read_section_headers(data, members, flavour, files)
    else:
        headers = loading.stand_in_sections()
    declared = Sections.concat(
        [describe(headers, linked=True), _header_rows(files, members, linked=True)]
    )
    sections = layout.cover(declared, data, layout.whole(0, len(data)), loading.segments)
    return LinkedElf(with_leftovers(sections, data, first_gap=len(declared)), headers, loading)


def _header_rows(files: FileHeaders, members: Members, linked: bool) -> Sections:
    member = filled(1, NOWHERE) if linked else np.arange(len(members))
    tables = {
        "[ELF headers]": (0 * member, files.size + 0 * member),
        "[program headers]": (
            files.segments_offset,
            files.segment_count * files.segment_entry_size,
        ),
        "[section headers]": (
            files.sections_offset,
            files.section_count * files.section_entry_size,
        ),
    }
    rows = []
    for name, (offset, size) in tables.items():
        kept = size > 0
        start = (members.offset + offset)[kept]
        rows.append(layout.unloaded(name, start, size[kept], member[kept], Class.OTHER))
    return Sections.concat(rows)


def _common_rows(data: Bytes, flavour: Flavour, headers: SectionHeaders) -> Sections:
    entries = read_entries(data, flavour, headers)
    size = np.clip(entries.size[entries.common], 0, layout.MAX_SECTION_SIZE)
    rows = common_sections(entries.each(headers.member)[entries.common], size)
    return replace(rows, alignment=np.clip(entries.value[entries.common], 1, 2**32))
