"""The sections of a PE, its headers, and the tables that follow the last section."""

from binheft.formats.coff import classes
from binheft.formats.layout import Section, cover, require, sections_of, whole
from binheft.formats.pe.debug import debug_entries
from binheft.formats.pe.headers import Directory, PeHeaders
from binheft.formats.pe.mapping import Mapping
from binheft.model.arrays import Bytes, ints
from binheft.model.sections import Class, SectionFlag, Sections

HEADERS = "[PE headers]"


def pe_sections(data: Bytes, headers: PeHeaders) -> Sections:
    """The section table's rows in its order, then the rest. Each section is its own segment."""
    headers.coff.require_contents()
    rows = _section_rows(headers)
    stored = min([headers.size, *(row.file_offset for row in rows if row.file_size)])
    mapped = min([headers.size, *(row.address - headers.base for row in rows)])
    rows.append(Section(HEADERS, Class.OTHER, 0, stored, headers.base, mapped, segment=0))
    rows += _unloaded_rows(Mapping(data, sections_of(rows), headers))
    offset, size = headers.directories.get(Directory.SIGNATURE, (len(data), 0))
    require("the signature", offset, size, len(data))
    signature = [Section("[signature]", Class.OTHER, offset, size)] if size else []
    if offset + size < len(data) or any(row.file_offset + row.file_size > offset for row in rows):
        return cover(sections_of(rows + signature), data, whole(0, len(data)))
    # Signing appends to the file, so what was its overlay still is.
    return Sections.concat(
        [cover(sections_of(rows), data, whole(0, offset)), sections_of(signature)]
    )


def _section_rows(headers: PeHeaders) -> list[Section]:
    table, names = headers.coff.sections, headers.coff.section_names
    # The linker's own flags have no meaning in an image.
    characteristics = ints(table["flags"]) & ~classes.LINKER_INPUT
    kinds, flags = classes.classes(names, characteristics), classes.writable(characteristics)
    return [
        Section(
            names.raw(index),
            Class(kinds[index]),
            int(section["offset"]),
            int(section["size"]) if section["offset"] else 0,
            headers.base + int(section["address"]),
            # The loader reads a VirtualSize of 0 as SizeOfRawData.
            int(section["virtual_size"] or section["size"]),
            SectionFlag(int(flags[index])),
            max(headers.alignment, 1),
            segment=index + 1,
        )
        for index, section in enumerate(table)
    ]


def _unloaded_rows(mapping: Mapping) -> list[Section]:
    coff = mapping.headers.coff
    symbols, strings = int(coff.symbol_table[0]), int(coff.string_table[0])
    records = debug_entries(mapping)
    records = records[(records["rva"] == 0) & (records["offset"] > 0)]
    rows = [
        Section("[symbol table]", Class.DEBUG, symbols, strings - symbols),
        Section("[string table]", Class.DEBUG, strings, int(coff.string_size[0])),
        *(Section("[debug data]", Class.DEBUG, int(r["offset"]), int(r["size"])) for r in records),
    ]
    return [row for row in rows if row.file_size]
