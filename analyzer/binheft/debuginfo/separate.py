"""A separate ELF or PE debug file, or a dSYM: whether it is the binary's, and its symbols."""

import zlib
from dataclasses import replace

import numpy as np

from binheft.debuginfo.locate import has_debuglink, names_pdb
from binheft.files import release
from binheft.model.arrays import NOWHERE, Bytes, filled, pick
from binheft.model.image import Image
from binheft.model.platforms import Architecture, Format
from binheft.model.sections import STORED_PROGRAM, Class, SectionFlag
from binheft.model.symbols import Symbols

_CHUNK = 1 << 24


def mismatch(image: Image, debug: Image) -> str:
    """Why `debug` is not from the link that made `image`, or empty."""
    if (debug.format, debug.architecture) != (image.format, image.architecture):
        kinds = [f"{file.architecture} {file.format}" for file in (debug, image)]
        return f"it is {kinds[0]} and the binary is {kinds[1]}"
    if not debug.linked:
        return "it is an object file; .dwo and .dwp files are not needed"
    ours, theirs = image.debug_link, debug.debug_link
    if ours.identity and theirs.identity:
        what = "UUID" if image.format == Format.MACHO else "build id"
        differs = f"its {what} is {theirs.identity.hex()} and the binary's is {ours.identity.hex()}"
        return differs if ours.identity != theirs.identity else ""
    if _is_unstripped_copy(image, debug):
        return ""
    if ours.check is not None and has_debuglink(image):
        crc = _crc(debug.data)
        differs = f"its CRC is {crc:08x} and the binary's debug link has {ours.check:08x}"
        return differs if crc != ours.check else ""
    if names_pdb(image):
        return "the binary's debug file is a PDB"
    if ours.identity or theirs.identity:
        return "only one of the two has a build id"
    return (
        ""
        if _layout(image).keys() == _layout(debug).keys()
        else "its sections have other sizes or addresses"
    )


def is_provable(image: Image, debug: Image) -> bool:
    """Whether more than the layout of the sections ties the two together."""
    link = image.debug_link
    return bool(link.identity) or link.check is not None or _is_unstripped_copy(image, debug)


def _crc(data: Bytes) -> int:
    crc = 0
    for start in range(0, len(data), _CHUNK):
        crc = zlib.crc32(data[start : start + _CHUNK].data, crc)
        release(data)
    return crc


def _layout(image: Image) -> dict[tuple[bytes, int, int], int]:
    """The row of each loaded section, by name, address and size."""
    sections = image.sections
    loaded = (
        (sections.vm_size > 0)
        & ~sections.has(SectionFlag.MADE_UP)
        & ~sections.of_class(Class.DEBUG)
    )
    return {
        (sections.name.raw(row), int(sections.address[row]), int(sections.vm_size[row])): row
        for row in np.flatnonzero(loaded).tolist()
    }


def _is_unstripped_copy(image: Image, debug: Image) -> bool:
    theirs = _layout(debug)
    ours = [
        (key, row)
        for key, row in _layout(image).items()
        if image.sections.classes[row] in STORED_PROGRAM
    ]
    return bool(ours) and all(
        key in theirs and np.array_equal(image.contents(row), debug.contents(theirs[key]))
        for key, row in ours
    )


def symbols_in(image: Image, debug: Image) -> Symbols:
    """The debug file's symbols at their positions in `image`."""
    symbols, sections = debug.symbols, debug.sections
    position = image.sections.at_address(sections.address_of(symbols.position))
    # .tbss has no address of its own.
    start, ours = filled(len(sections), NOWHERE), _layout(image)
    for key, row in _layout(debug).items():
        if key in ours:
            start[row] = image.sections.start[ours[key]]
    section = sections.index_of(symbols.position)
    moved = pick(start, section) + symbols.position - sections.start[section]
    position = np.where(pick(start, section) != NOWHERE, moved, position)
    if image.architecture == Architecture.PPC64:
        from binheft.formats.elf.image import ElfImage

        # A debug file's .opd is empty, so only the binary says where these symbols' code is.
        if isinstance(image, ElfImage) and image.descriptors:
            position = image.descriptors.followed(position)
    return replace(symbols, position=position).take(position != NOWHERE)
