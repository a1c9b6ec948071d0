"""An ELF file, or an archive's ELF objects, as an Image."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from binheft.formats import layout
from binheft.formats.elf import headers as elf
from binheft.formats.elf.firmware import (
    read_firmware,
    unallocated_note,
)
from binheft.formats.elf.headers import FileHeaders, Flavour, Machine, SectionHeaders
from binheft.formats.elf.linked import LinkedElf
from binheft.formats.elf.loading import Loading
from binheft.formats.elf.patchelf import with_leftovers
from binheft.formats.elf.sections import describe
from binheft.formats.elf.symbols import read_entries
from binheft.formats.elf.tables import ElfImage
from binheft.formats.layout import Members
from binheft.model.arrays import (
    NOWHERE,
    Bytes,
    filled,
)
from binheft.model.errors import MalformedError
from binheft.model.platforms import Architecture, Format
from binheft.model.sections import Class, SectionFlag, Sections

__all__ = ["ElfImage", "read_elf"]

_ARCHITECTURES: dict[int, str] = {member: member.name.lower() for member in Machine}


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
    return ElfImage(
        Format.ELF,
        _architecture(flavour),
        False,
        data,
        Sections.concat([sections, _common_rows(data, flavour, headers)]),
        flavour.word_size,
        flavour.order,
        members=members.name,
        flavour=flavour,
        headers=headers,
        loading=None,
    )


def _linked(data: Bytes, members: Members, flavour: Flavour, files: FileHeaders) -> LinkedElf:
    loading, notes = Loading(data, flavour, files), []
    if files.section_count[0]:
        headers = elf.read_section_headers(data, members, flavour, files)
    else:
        headers = loading.stand_in_sections()
        notes.append(
            "The file has no section headers: rows are its segments and the loader's tables, "
            "classed by segment permissions, and only dynamic symbols have names."
        )
    declared = Sections.concat(
        [describe(headers, linked=True), _header_rows(files, members, linked=True)]
    )
    sections = layout.cover(declared, data, layout.whole(0, len(data)), loading.segments)
    sections = with_leftovers(sections, data, first_gap=len(declared))
    segments = [*loading.segment_names, "TLS"]
    per_thread = (sections.address == NOWHERE) & (sections.vm_size > 0)
    sections.segment[per_thread] = len(segments) - 1
    firmware = read_firmware(loading, headers)
    return LinkedElf(
        Format.ELF,
        _architecture(flavour),
        True,
        data,
        sections,
        flavour.word_size,
        flavour.order,
        base_address=next((s.address - s.file_offset for s in loading.segments), 0),
        fixed_address=bool(files.type[0] == elf.ET_EXEC),
        segments=segments,
        notes=notes + (unallocated_note(headers) if firmware else []),
        has_section_headers=bool(files.section_count[0]),
        load_address=next((segment.address for segment in loading.segments), None),
        load_alignment=loading.alignment,
        firmware=firmware,
        flavour=flavour,
        headers=headers,
        loading=loading,
    )


def _architecture(flavour: Flavour) -> Architecture:
    if flavour.machine in _ARCHITECTURES:
        return Architecture(_ARCHITECTURES[flavour.machine])
    from elftools.elf.enums import ENUM_E_MACHINE

    names = {number: name for name, number in ENUM_E_MACHINE.items() if isinstance(number, int)}
    name = names.get(flavour.machine, f"machine {flavour.machine}")
    return Architecture(name.removeprefix("EM_").lower())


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
    """A common symbol has no section until it is linked into .bss, so each gets a row."""
    entries = read_entries(data, flavour, headers)
    size = np.clip(entries.size[entries.common], 0, layout.MAX_SECTION_SIZE)
    member = entries.each(headers.member)[entries.common]
    rows = layout.unloaded("[common]", 0 * size, 0 * size, member, Class.BSS)
    alignment = np.clip(entries.value[entries.common], 1, 2**32)
    return replace(rows, vm_size=size, alignment=alignment, flags=rows.flags + SectionFlag.WRITABLE)
