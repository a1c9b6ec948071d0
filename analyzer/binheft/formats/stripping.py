"""The size that a file would have once stripped, worked out from its tables.

A linked ELF or PE is laid out as GNU strip does it, and Mach-O and WebAssembly as llvm-strip does.
Objects and archives need their symbols to be linked, so they lose what `strip -S` takes.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, cast

import numpy as np

from binheft.formats.bundle import Bundle
from binheft.model.arrays import Bools, Ints, among, factorize
from binheft.model.image import Image
from binheft.model.names import combined_hashes
from binheft.model.platforms import Format
from binheft.model.sections import Class, SectionFlag, Sections

if TYPE_CHECKING:
    from binheft.formats.elf.image import ElfImage
    from binheft.formats.elf.linked import LinkedElf
    from binheft.formats.macho.image import MachOImage
    from binheft.formats.pe.image import PeImage

# Classed as debug information, but strip leaves them.
_LEFT_BY_STRIP = (b".gnu_debuglink", b".gnu_debugdata", b".gnu_debugaltlink", b".BTF", b".ctf")
_SHF_GROUP = 0x200
_PE_SECTION_HEADER = 40
# A section's header, and its entry in the symbol table.
_COFF_SECTION_COST = _PE_SECTION_HEADER + 2 * 18
_CODE_SIGNATURE_PAGE, _CODE_SIGNATURE_HASH = 4096, 32


def stripped_size(image: Image) -> int:
    if image.stored_size is not None:
        return image.stored_size
    sections = image.sections
    size = int(sections.file_size.sum())
    if not image.linked:
        return size - _debug_of_objects(image)
    if image.format == Format.ELF:
        return _linked_elf(cast("LinkedElf", image))
    if image.format == Format.MACHO:
        return min(size, _linked_macho(cast("MachOImage", image)))
    if image.format == Format.PE:
        return size - _shed_by_pe(cast("PeImage", image))
    return size - _size_of(sections, _debug(sections))


def _aligned(offset: int, alignment: int) -> int:
    return offset + -offset % max(alignment, 1)


def _debug(sections: Sections) -> Bools:
    return sections.of_class(Class.DEBUG) & ~sections.name.startswith(*_LEFT_BY_STRIP)


def _size_of(sections: Sections, rows: Bools | Ints) -> int:
    return int(sections.file_size[rows].sum())


def _debug_of_objects(image: Image) -> int:
    if isinstance(image, Bundle):
        return sum(_debug_of_objects(part.image) for part in image.parts)
    sections = image.sections
    gone = _debug(sections) & ~sections.name.startswith(b".symtab", b".strtab")
    gone[sections.made_up("[symbol table]", "[string table]")] = False
    size = _size_of(sections, gone)
    if image.format == Format.ELF:
        return size + _elf_records(cast("ElfImage", image), gone)
    header = {Format.COFF: _COFF_SECTION_COST, Format.MACHO: 56 + 3 * image.pointer_size}
    declared = int((gone & ~sections.has(SectionFlag.MADE_UP)).sum())
    return size + declared * header.get(image.format, 0)


def _elf_records(image: ElfImage, gone: Bools) -> int:
    """The headers, names, symbols and groups that go with these sections."""
    from binheft.formats.elf.headers import STATIC_RELOCATIONS

    headers = image.headers
    gone = gone[: len(headers.type)]
    header, symbol = 16 + 6 * image.pointer_size, 8 + 2 * image.pointer_size
    contents = gone & ~among(headers.type, STATIC_RELOCATIONS)
    size = int(gone.sum()) * header + int(contents.sum()) * symbol
    names = headers.name.take(contents)
    once = factorize(combined_hashes(names.hashes(), headers.member[contents]))[1]
    size += int(names.lengths[once].sum()) + len(once)
    if (gone & headers.has(_SHF_GROUP)).any():
        # With -g3, each header's macros are a group of their own.
        grouped = contents[image.groups.comdat]
        size += int((image.groups.signature.lengths[grouped] + 1 + header + symbol).sum())
    return size


def _linked_elf(image: LinkedElf) -> int:
    from binheft.formats.elf.headers import SHF_ALLOC, STATIC_RELOCATIONS, Type

    headers, sections = image.headers, image.sections
    unloaded = ~headers.has(SHF_ALLOC)
    gone = unloaded & (_debug(sections)[: len(unloaded)] | among(headers.type, STATIC_RELOCATIONS))
    if not gone.any():
        return len(image.data)
    end = _loaded_end(image, headers.offset[gone])
    for row in np.flatnonzero(unloaded & ~gone & ~among(headers.type, (Type.NULL, Type.STRTAB))):
        end = _aligned(end, int(headers.alignment[row])) + int(sections.file_size[row])
    # The table of section names stores a name that ends another only once.
    names = {name[::-1] for name in headers.name.take(~gone).tolist()} | {b".shstrtab"[::-1]}
    ordered = sorted(names)
    following = zip(ordered, [*ordered[1:], b""], strict=True)
    end += 1 + sum(len(name) + 1 for name, after in following if not after.startswith(name))
    table = int((~gone).sum()) * (16 + 6 * image.pointer_size)
    return (
        _aligned(end, image.pointer_size)
        + table
        + _size_of(sections, sections.made_up("[overlay]"))
    )


def _loaded_end(image: LinkedElf, gone: Ints) -> int:
    """A segment that an editor such as patchelf put after the debug sections moves up."""
    headers = image.sections.made_up("[ELF headers]")
    end, page = _size_of(image.sections, headers), image.load_alignment or 4096
    for segment in sorted(image.loading.segments):
        offset = segment.file_offset
        if (gone < offset).any():
            offset = min(offset, end + (offset - end) % page)
        if segment.file_size:
            end = max(end, offset + segment.file_size)
    return end


def _shed_by_pe(image: PeImage) -> int:
    """Debug data in a loaded section stays, as does the record that names the PDB."""
    sections = image.sections
    gone = _debug(sections)
    gone[sections.made_up("[debug data]")] = False
    dropped = int((gone & (sections.vm_size > 0)).sum())
    if not dropped:
        return _size_of(sections, gone)
    alignment = image.headers.file_alignment
    kept = len(image.segments) - 1 - dropped
    table_end = int(image.headers.coff.section_table[0]) + kept * _PE_SECTION_HEADER
    spare = _size_of(sections, sections.made_up("[PE headers]")) - _aligned(table_end, alignment)
    return _size_of(sections, gone) + max(spare, 0)


def _linked_macho(image: MachOImage) -> int:
    """Only undefined symbols stay in the table: dyld finds the exports in their trie."""
    from binheft.formats.macho.symbols import EXTERNAL, KIND, STAB

    sections, table = image.sections, image.table
    size = int(sections.file_size.sum())
    referenced_dynamically = table.description & 0x10 != 0
    stays = table.type & (STAB | KIND | EXTERNAL) == EXTERNAL
    stays |= referenced_dynamically & (table.type & STAB == 0)
    gone = _debug(sections)
    gone[sections.made_up("[dynamic symbols]", "[dynamic strings]")] = True
    if stays.all():
        return size
    strings = _aligned(2 + int((table.spelled.lengths[stays] + 1).sum()), image.pointer_size)
    shed = _size_of(sections, gone) - int(stays.sum()) * table.step - strings
    if len(sections.made_up("[code signature]")):
        shed += shed // _CODE_SIGNATURE_PAGE * _CODE_SIGNATURE_HASH
    return size - shed
