"""The header and first entry of each compile unit."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from binheft.debuginfo.dwarf.cursor import (
    FORM_LINE_STRP,
    FORM_STRP,
    STRING_INDEX_FORMS,
    Cursor,
    Encoding,
    Value,
)
from binheft.debuginfo.dwarf.entries import At, Attributes, Tag, read_abbreviation
from binheft.debuginfo.dwarf.sections import DwarfSections
from binheft.debuginfo.paths import LINK_TIME_UNIT, clean_path, main_source
from binheft.model.names import to_text

_UNIT_COMPILE, _UNIT_SKELETON = 1, 4
_UNIT_TAGS = bytes([Tag.COMPILE_UNIT, Tag.PARTIAL_UNIT, Tag.SKELETON_UNIT])
_LINE_PATH, _LINE_DIRECTORY = 1, 2


@dataclass(frozen=True)
class Unit:
    start: int
    end: int
    encoding: Encoding
    abbreviations: int
    attributes: Attributes
    children: int
    """Where the entry after the first starts."""

    def number(self, *attributes: At) -> int | None:
        """The value of the first of these attributes that the unit has."""
        return next(
            (self.attributes[at].number for at in attributes if at in self.attributes), None
        )


def read_units(sections: DwarfSections) -> Iterator[Unit]:
    """Compile and skeleton units. Type units and dwz's partial units belong to no one source."""
    cursor = Cursor(sections, "info")
    for start, end, width in cursor.tables():
        version = cursor.fixed(2)
        if not 2 <= version <= 5:
            raise cursor.damaged(f"has a unit of unknown version {version}")
        if version < 5:
            abbreviations, address_size = cursor.offset(width), cursor.fixed(1)
        else:
            kind, address_size = cursor.fixed(1), cursor.fixed(1)
            abbreviations = cursor.offset(width)
            if kind not in (_UNIT_COMPILE, _UNIT_SKELETON):
                continue
            cursor.at += 8 if kind == _UNIT_SKELETON else 0
        if address_size not in (2, 4, 8):
            raise cursor.damaged(f"has a unit with addresses of {address_size} bytes")
        encoding = Encoding(version, width, address_size)
        attributes = _first_entry(sections, cursor, abbreviations, encoding)
        if attributes is not None:
            yield Unit(start, end, encoding, abbreviations, attributes, cursor.at)


def source_path(sections: DwarfSections, unit: Unit) -> str:
    """The file that was compiled, or empty."""

    def text(attribute: At) -> str:
        value = unit.attributes.get(attribute)
        return _string(sections, unit, value) if value else ""

    name = text(At.NAME)
    if name == "<artificial>":
        return LINK_TIME_UNIT
    if not name:
        # The name is in a .dwo or in dwz's shared file, but the line table here has it too.
        output = text(At.DWO_NAME) or text(At.GNU_DWO_NAME)
        name = _source_in_line_table(sections, unit, output) or output
    return clean_path(name, text(At.COMP_DIR))


def producer(sections: DwarfSections, unit: Unit) -> str:
    """The compiler, and from gcc its flags."""
    value = unit.attributes.get(At.PRODUCER)
    return _string(sections, unit, value) if value else ""


def _first_entry(
    sections: DwarfSections, entry: Cursor, table: int, encoding: Encoding
) -> Attributes | None:
    start = entry.at
    if not entry.number():
        return None
    code = sections["info"][start : entry.at].tobytes()
    abbreviation = read_abbreviation(_find_abbreviation(sections, table, code))
    return None if abbreviation.tag == Tag.PARTIAL_UNIT else abbreviation.read(entry, encoding)


def _find_abbreviation(sections: DwarfSections, table: int, code: bytes) -> Cursor:
    """A cursor at the tag. Two zeros and then a code occur only where an abbreviation starts."""
    data = sections["abbrev"].data
    cursor = Cursor(sections, "abbrev", table + len(code))
    if data[table : cursor.at] == code:
        return cursor
    pattern = b"\0\0" + re.escape(code) + b"[" + _UNIT_TAGS + b"]"
    found = re.compile(pattern).search(data, table) if 0 <= table < len(data) else None
    if not found:
        raise cursor.damaged("lacks the layout of a unit")
    cursor.at = found.end() - 1
    return cursor


def _string(sections: DwarfSections, unit: Unit, value: Value) -> str:
    if value.form in STRING_INDEX_FORMS:
        width = unit.encoding.offset_size
        entry = (unit.number(At.STR_OFFSETS_BASE) or 0) + value.number * width
        value = Value(FORM_STRP, Cursor(sections, "str_offsets", entry).offset(width))
    if value.form in (FORM_STRP, FORM_LINE_STRP):
        table = "str" if value.form == FORM_STRP else "line_str"
        return to_text(Cursor(sections, table, value.number).text())
    return to_text(value.text)


def _source_in_line_table(sections: DwarfSections, unit: Unit, output: str) -> str:
    start = unit.number(At.STMT_LIST)
    if start is None:
        return ""
    cursor = Cursor(sections, "line", start)
    _, width = cursor.length()
    version = cursor.fixed(2)
    # Skip to opcode_base, then over the lengths of the standard opcodes.
    cursor.at += width + (7 if version >= 5 else 5 if version == 4 else 4)
    opcodes = cursor.fixed(1) - 1
    cursor.at += opcodes
    if version >= 5:
        encoding = Encoding(version, width, unit.encoding.address_size)
        folders = [path for path, _ in _line_entries(sections, unit, cursor, encoding)]
        name, folder = next(_line_entries(sections, unit, cursor, encoding), ("", 0))
        # Folder 0 is the unit's own, which the caller puts in front.
        return clean_path(name, folders[folder] if 0 < folder < len(folders) else "")
    folders = ["", *map(to_text, iter(cursor.text, b""))]
    files = []
    for file in iter(cursor.text, b""):
        folder, _, _ = cursor.number(), cursor.number(), cursor.number()
        files.append(clean_path(to_text(file), folders[folder] if folder < len(folders) else ""))
    return main_source(files, output)


def _line_entries(
    sections: DwarfSections, unit: Unit, cursor: Cursor, encoding: Encoding
) -> Iterator[tuple[str, int]]:
    """The path and folder of each entry in a DWARF 5 table of folders or of files."""
    layout = [(cursor.number(), cursor.number()) for _ in range(cursor.fixed(1))]
    for _ in range(cursor.number()):
        start = cursor.at
        fields = {content: cursor.value(form, encoding) for content, form in layout}
        if _LINE_PATH not in fields or cursor.at == start:
            raise cursor.damaged("lists a file without a name")
        folder = fields.get(_LINE_DIRECTORY)
        yield _string(sections, unit, fields[_LINE_PATH]), folder.number if folder else 0
