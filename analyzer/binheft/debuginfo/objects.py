"""The source file of an object, and of each member of an archive."""

import struct
from itertools import islice

import numpy as np

from binheft.debuginfo.dwarf.line_tables import source_path
from binheft.debuginfo.dwarf.sections import DwarfSections, debug_rows
from binheft.debuginfo.dwarf.units import read_units
from binheft.debuginfo.paths import clean_path, main_source
from binheft.debuginfo.pdb.types import BUILD_INFO, TypeRecords
from binheft.debuginfo.spans import Spans
from binheft.files import release
from binheft.model.arrays import NOWHERE, Bytes, Ints, among, ints, run_starts
from binheft.model.debug import DebugInfo
from binheft.model.errors import MalformedError
from binheft.model.image import Image
from binheft.model.names import to_text

_CODEVIEW_SIGNATURE = 4
_STRING_TABLE = 0xF3


def member_sources(image: Image) -> DebugInfo:
    sections = image.sections
    dwarf = _by_member(image, debug_rows(image))
    tables = _by_member(image, sections.named(".symtab"))
    symbols = _by_member(image, sections.named(".debug$S"))
    types = _by_member(image, sections.named(".debug$T"))
    sources, damaged = {}, 0
    for count, member in enumerate(dwarf.keys() | symbols.keys()):
        try:
            if member in dwarf:
                table = int(tables[member][0]) if member in tables else NOWHERE
                source = _dwarf_source(DwarfSections(image, dwarf[member], table))
            else:
                source = _built_from(image, types.get(member, ints()))
                name = image.members.text(member) if member >= 0 else ""
                source = source or _listed_source(image.contents(symbols[member][0]), name)
        except MalformedError:
            source, damaged = "", damaged + 1
        if source:
            sources[member] = source
        if not count % 16:
            release(image.data)

    info = DebugInfo()
    if damaged:
        info.notes.append(f"The debug information of {damaged} of the objects is damaged.")
    if sources:
        members = ints(sorted(sources))
        rows = np.flatnonzero(among(sections.member, members) & (sections.extent > 0))
        unit = np.searchsorted(members, sections.member[rows])
        spans = Spans.of(sections.start[rows], sections.extent[rows], unit)
        info.origins.append(spans.origins([sources[member] for member in members.tolist()]))
        info.sources.append("DWARF" if dwarf else "CodeView")
    return info


def _by_member(image: Image, rows: Ints) -> dict[int, Ints]:
    rows = rows[np.argsort(image.sections.member[rows], kind="stable")]
    members = image.sections.member[rows]
    firsts = np.flatnonzero(run_starts(members))
    return dict(zip(members[firsts].tolist(), np.split(rows, firsts[1:]), strict=False))


def _dwarf_source(dwarf: DwarfSections) -> str:
    """Empty for the output of `ld -r`, which has several, and for packed relocations."""
    if "crel.info" in dwarf:
        return ""
    units = list(islice(read_units(dwarf), 2))
    return source_path(dwarf, units[0]) if len(units) == 1 else ""


def _built_from(image: Image, type_sections: Ints) -> str:
    """With /Z7 and from clang, the object's own types end with a record of how it was built."""
    for row in type_sections[:1]:
        types = TypeRecords(image.contents(row)[_CODEVIEW_SIGNATURE:])
        for index in types.of_kind(BUILD_INFO)[-1:]:
            return types.source_of(index)
    return ""


def _listed_source(symbols: Bytes, member: str) -> str:
    """With /Zi the types are in another file, but the object still names the files it is from."""
    at = _CODEVIEW_SIGNATURE
    while at + 8 <= len(symbols):
        kind, size = struct.unpack_from("<II", symbols.data, at)
        if kind == _STRING_TABLE:
            files = to_text(symbols[at + 8 : at + 8 + size].tobytes()).split("\0")
            return clean_path(main_source(files, member))
        at += 8 + size + -size % 4
    return ""
