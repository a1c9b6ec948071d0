"""A linker map, checked against its binary and placed in it."""

import codecs
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from binheft.debuginfo.maps.columns import read_columns
from binheft.debuginfo.maps.gnu import read_gnu
from binheft.debuginfo.maps.ld64 import read_ld64
from binheft.debuginfo.maps.listing import NO_OBJECT, Entry, Listing
from binheft.debuginfo.maps.match import place_sections, require_same_symbols
from binheft.debuginfo.maps.msvc import read_msvc
from binheft.debuginfo.paths import file_name, object_and_library
from binheft.debuginfo.spans import Spans
from binheft.files import map_file
from binheft.formats.memory_map import declared_regions
from binheft.formats.tables import scopes, without_prefix
from binheft.model.arrays import NOWHERE, Ints, among, ints, run_starts
from binheft.model.debug import DebugInfo
from binheft.model.errors import BinheftError
from binheft.model.image import Image
from binheft.model.names import Names, to_text
from binheft.model.platforms import Architecture
from binheft.model.sections import Class
from binheft.model.symbols import SymbolFlag, Symbols

_READERS = (read_columns, read_msvc, read_ld64, read_gnu)
_HEAD_SIZE = 64


def read_map(image: Image, binary: Path, path: Path) -> DebugInfo:
    text = _text_of(path)
    listing = _parse(text, path)
    refusal = f"{path}: is not the map of {binary.name}"
    bounds = place_sections(image, listing, refusal)
    files = {
        file: code
        for code, file in enumerate(
            dict.fromkeys(
                entry.file for entries in (listing.pieces, listing.symbols) for entry in entries
            )
        )
    }
    owners = [object_and_library(to_text(file)) for file in files]
    units, libraries = [unit for unit, _ in owners], [library for _, library in owners]

    symbols = _symbols(image, listing, _placed(listing, listing.symbols, bounds, files), units)
    require_same_symbols(image, symbols, listing.timestamp == 0, refusal)
    pieces = _without_overlaps(_placed(listing, listing.pieces, bounds, files))
    made = pieces.owner == files.get(NO_OBJECT, NOWHERE)
    info = DebugInfo(sources=[f"{listing.linker} map {path.name}"], symbols=symbols)
    info.regions = declared_regions(text)
    info.origins.append(pieces.take(~made).origins(units, libraries, listing.whole_pieces))
    info.origins.append(pieces.take(made).made_by_linker())
    if not listing.whole_sections:
        info.notes.append(
            f"{path.name} lists symbols only, so bytes without one count toward the object of "
            "the symbol before them. The PDB has exact ranges."
        )
    if listing.timestamp == 0:
        info.notes.append(
            f"{path.name} has no time stamp, as with /Brepro, so it was matched by addresses only."
        )
    return info


def _text_of(path: Path) -> bytes:
    data = map_file(path)
    head = data[:_HEAD_SIZE].tobytes()
    # PowerShell saves a redirected `-Wl,-M` as UTF-16.
    is_wide = head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    if b"\0" in head and not is_wide:
        raise BinheftError(f"{path}: is not a map: a linker's map is a text file")
    text = str(data.data, "utf-16", "replace").encode() if is_wide else data.tobytes()
    return text.removeprefix(codecs.BOM_UTF8).replace(b"\r\n", b"\n")


def _parse(text: bytes, path: Path) -> Listing:
    for reader in _READERS:
        if listing := reader(text):
            return listing
    raise BinheftError(f"{path}: is not a map from GNU ld, gold, lld, mold, link, lld-link or ld64")


def _placed(
    listing: Listing, entries: Sequence[Entry], bounds: Spans, files: dict[bytes, int]
) -> Spans:
    """By position, row for row, and cut to their sections. NOWHERE if outside them."""
    section = ints([entry.section for entry in entries])
    limit = int(bounds.size.max(initial=0))
    starts = [output.address for output in listing.sections]
    within = ints([min(max(entry.address - starts[entry.section], -1), limit) for entry in entries])
    room = bounds.size[section] - within
    size = np.minimum(ints([min(entry.size, limit) for entry in entries]), room)
    position = np.where((within >= 0) & (room > 0), bounds.start[section] + within, NOWHERE)
    return Spans(position, size, ints([files[entry.file] for entry in entries]))


def _without_overlaps(pieces: Spans) -> Spans:
    """GNU ld lists a section that was merged away with its old size, ahead of what is there."""
    rows: Ints = np.flatnonzero(pieces.start != NOWHERE)
    pieces = pieces.take(rows[np.argsort(pieces.start[rows], kind="stable")])
    end = np.minimum(pieces.end, np.append(pieces.start[1:], pieces.end[-1:]))
    return Spans(pieces.start, end - pieces.start, pieces.owner).take(end > pieces.start)


def _symbols(image: Image, listing: Listing, placed: Spans, units: list[str]) -> Symbols:
    names = Names.of(entry.name for entry in listing.symbols)
    if not listing.whole_sections and image.architecture == Architecture.X86:
        names = without_prefix(names, names.startswith(b"_"))
    is_local = np.array([entry.is_local for entry in listing.symbols], bool)
    # Most maps do not say which symbols are static, but only statics can share a name.
    hashes = names.hashes()
    ordered = np.sort(hashes)
    is_local |= among(hashes, ordered[~run_starts(ordered)])
    sections = image.sections
    is_code = sections.in_class(placed.start, Class.CODE)
    flags = (
        is_code * int(SymbolFlag.FUNCTION)
        + ~is_local * int(SymbolFlag.GLOBAL)
        + (placed.size <= 0) * int(SymbolFlag.UNSIZED)
    )
    scope = scopes(Names.of(map(file_name, units)), np.where(is_local, placed.owner, NOWHERE))
    symbols = Symbols.of(names, placed.start, placed.size, ints(flags), scope=scope)
    return symbols.take(placed.start != NOWHERE)
