"""Laying the sections and tables of a linked Mach-O image over its segments."""

from binheft.formats.layout import Members, Section, Segment, cover, require, sections_of
from binheft.formats.macho import linkedit
from binheft.formats.macho.commands import Commands, SegmentCommand
from binheft.formats.macho.sections import (
    HEADERS,
    ZEROED,
    is_stored,
    label_of,
    section_row,
    type_of,
)
from binheft.formats.macho.symbols import SymbolTable
from binheft.model.arrays import NOWHERE
from binheft.model.names import to_text
from binheft.model.sections import Class, SectionFlag, Sections


def require_contents(commands: Commands) -> None:
    for header in filter(is_stored, commands.sections):
        require(f"section {to_text(label_of(header))}", header.offset, header.size, commands.size)
    for segment in commands.segments:
        require(f"segment {segment.name}", segment.file_offset, segment.file_size, commands.size)


def loaded_segments(commands: Commands) -> list[SegmentCommand]:
    """__PAGEZERO allows no access: it only keeps the lowest 4 GiB from being mapped."""
    return [s for s in commands.segments if s.protection and s.name != "__DWARF"]


def linked_sections(commands: Commands, table: SymbolTable, members: Members) -> Sections:
    rows = [section_row(commands, header, NOWHERE) for header in commands.sections]
    rows.append(Section(HEADERS, Class.OTHER, commands.start, commands.header_size))
    rows += linkedit.table_rows(commands, NOWHERE)
    rows += linkedit.split_symbol_rows(commands, table)
    zeroed = [header.address for header in commands.sections if type_of(header) in ZEROED]
    spans = []
    for index, segment in enumerate(loaded_segments(commands)):
        # A segment fills whole pages of the file. In memory, the end of the last one is where its
        # zeroed sections start, so that padding has no address of its own.
        offset, size = commands.start + segment.file_offset, segment.file_size
        used = min([size, *(at - segment.address for at in zeroed if at >= segment.address)])
        spans.append(Segment(offset, used, segment.address, segment.vm_size))
        if used < size:
            tail = Section("[padding]", Class.OTHER, offset + used, size - used)
            rows.append(tail._replace(flags=SectionFlag.FILLER, segment=index))
    return cover(sections_of(rows), table.data, members, spans)
