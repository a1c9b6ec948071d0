"""The views of where code was written, from the file that holds an image's debug information."""

from collections.abc import Callable, Collection
from operator import attrgetter
from pathlib import Path

import numpy as np

from binheft.debuginfo.dwarf.overlays import in_overlays
from binheft.debuginfo.dwarf.sections import DwarfSections, body_offset
from binheft.debuginfo.dwarf.units import read_units
from binheft.debuginfo.inlines.frames import UnreadableError
from binheft.debuginfo.inlines.views import function_views, source_view
from binheft.formats.bundle import Bundle
from binheft.formats.elf.image import ElfImage
from binheft.model.arrays import NOWHERE, Bools, Ints, containing, factorize
from binheft.model.image import Image
from binheft.model.names import Names
from binheft.model.platforms import Format
from binheft.model.ranges import NamedRanges
from binheft.model.sections import Class
from binheft.model.symbols import SymbolFlag, Symbols

_OF_FUNCTIONS = frozenset(("inlined", "author"))


def written_in_pdb(image: Image, path: Path, wanted: Collection[str]) -> dict[str, NamedRanges]:
    from binheft.debuginfo.inlines.from_pdb import pdb_frames

    def positions(addresses: Ints) -> Ints:
        return image.sections.at_address(addresses + np.int64(image.base_address))

    frames, lines = pdb_frames(path)
    views = function_views(frames, positions, image.sections, wanted)
    if "source" in wanted:
        views |= source_view(lines, frames.files, positions, image.sections)
    return views


def written_in_dwarf(
    image: Image, dwarf: DwarfSections, symbols: Symbols, wanted: Collection[str]
) -> dict[str, NamedRanges]:
    """`dwarf` is that of `image` or of its debug file. A view with no code is left out."""
    dwarf, positions = (dwarf, _placing(image)) if image.linked else _of_objects(image)
    views: dict[str, NamedRanges] = {}

    def is_code(addresses: Ints) -> Bools:
        # Linkers move the ranges of what they drop to address 0 or 1.
        is_placed: Bools = addresses >> 1 != 0
        return is_placed & image.sections.in_class(positions(addresses), Class.CODE)

    if dwarf.units and not _OF_FUNCTIONS.isdisjoint(wanted):
        from binheft.debuginfo.dwarf.tree import Tree
        from binheft.debuginfo.inlines.from_dwarf import dwarf_frames

        units = sorted([*dwarf.units, *read_units(dwarf, partial=True)], key=attrgetter("start"))
        frames = dwarf_frames(
            Tree(dwarf, units), is_code, lambda addresses: _names_at(symbols, positions(addresses))
        )
        views |= function_views(frames, positions, image.sections, wanted)
    if "source" in wanted:
        from binheft.debuginfo.dwarf.lines import read_lines

        views |= source_view(*read_lines(dwarf, is_code), positions, image.sections)
    return views


def _placing(image: Image) -> Callable[[Ints], Ints]:
    """From DWARF's addresses to positions."""
    sections = image.sections

    def positions(addresses: Ints) -> Ints:
        return np.where(in_overlays(sections, addresses), NOWHERE, sections.at_address(addresses))

    code = np.flatnonzero(sections.of_class(Class.CODE))
    if image.format == Format.WASM and len(code):
        body = sections.start[code[0]] + body_offset(image, int(code[0]))
        return lambda addresses: addresses + body
    return positions


def _of_objects(image: Image) -> tuple[DwarfSections, Callable[[Ints], Ints]]:
    from binheft.debuginfo.inlines.linking import FIRST_ADDRESS, linked_dwarf

    # An archive's first part has the archive's own positions.
    objects = image.parts[0].image if isinstance(image, Bundle) and len(image.parts) == 1 else image
    if not isinstance(objects, ElfImage):
        raise UnreadableError("objects other than ELF must be linked first")
    return linked_dwarf(objects), lambda addresses: addresses - FIRST_ADDRESS


def _names_at(symbols: Symbols, positions: Ints) -> Names:
    """Of a function that starts at each, public if one is; else empty."""
    rows = np.flatnonzero(symbols.has(SymbolFlag.FUNCTION) & (symbols.position != NOWHERE))
    rows = rows[np.argsort(~symbols.has(SymbolFlag.GLOBAL)[rows], kind="stable")]
    rows = rows[factorize(symbols.position[rows])[1]]
    starts = symbols.position[rows]
    names = symbols.name.take(rows).extended(len(rows) + 1)
    return names.take(containing(starts, starts + 1, positions))
