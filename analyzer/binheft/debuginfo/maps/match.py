"""Whether a map is from the link that made a binary, and where its sections are."""

import numpy as np

from binheft.debuginfo.maps.listing import Listing, OutputSection
from binheft.debuginfo.spans import Spans
from binheft.model.arrays import NOWHERE, Bools, among, filled, gather, ints
from binheft.model.errors import BinheftError
from binheft.model.image import Image
from binheft.model.names import to_text
from binheft.model.platforms import Format
from binheft.model.sections import Class, SectionFlag
from binheft.model.symbols import SymbolFlag, Symbols

# Tools such as patchelf and strip move or drop the other classes after linking.
_CHECKED = (Class.CODE, Class.RODATA, Class.DATA, Class.BSS)
_PE_SHORT_NAME = 8


def place_sections(image: Image, listing: Listing, refusal: str) -> Spans:
    """The positions of each of the map's sections. One that the binary lacks has size 0."""
    if image.format not in listing.formats:
        raise BinheftError(
            f"{refusal}: it is from {listing.linker}, and the binary is {image.format}"
        )
    # With /Brepro, lld-link leaves the map's at 0, and puts a hash of the file in the binary.
    if listing.timestamp and listing.timestamp != _link_time(image):
        raise BinheftError(
            f"{refusal}: its timestamp is {listing.timestamp:08x} and the binary's is "
            f"{_link_time(image):08x}"
        )
    base = image.base_address if listing.relative else 0
    outputs = [
        OutputSection(
            name, (address + base + 2**63) % 2**64 - 2**63, min(size, image.sections.span)
        )
        for name, address, size in listing.sections
    ]
    sections = image.sections
    named = sections.of_class(*_CHECKED) & ~sections.has(SectionFlag.MADE_UP)
    if listing.whole_sections and named.any():
        return _by_name(image, outputs, named, refusal)
    address = ints([output.address for output in outputs])
    position = np.where(address != 0, sections.at_address(address), NOWHERE)
    if not (position != NOWHERE).any():
        raise BinheftError(f"{refusal}: it lists none of the binary's addresses")
    room = sections.end[sections.index_of(position)] - position
    size = ints([output.size for output in outputs])
    if listing.timestamp == 0 and (beyond := (position == NOWHERE) | (size > room)).any():
        name = to_text(outputs[int(np.argmax(beyond))].name)
        raise BinheftError(f"{refusal}: its {name} does not fit in the binary's")
    return Spans.of(position, np.where(position == NOWHERE, 0, np.minimum(size, room)), 0)


def _link_time(image: Image) -> int:
    header = ints(gather(image.data, ints([0x3C]), "<u4"))
    return int(gather(image.data, header + 8, "<u4")[0])


def _by_name(image: Image, outputs: list[OutputSection], required: Bools, refusal: str) -> Spans:
    sections = image.sections

    def key(name: bytes) -> bytes:
        short = image.format == Format.PE and not name.startswith(b".debug")
        return name[:_PE_SHORT_NAME] if short else name.rpartition(b",")[2]

    listed: dict[bytes, list[int]] = {}
    for index, output in enumerate(outputs):
        listed.setdefault(key(output.name), []).append(index)
    start, size = filled(len(outputs), NOWHERE), filled(len(outputs), 0)
    for row, name in enumerate(sections.name.tolist()):
        address, stored = int(sections.address[row]), int(sections.file_size[row])
        length = int(sections.vm_size[row]) or stored
        # GNU ld's map rounds a PE's sections up, as the file does.
        sizes = (length, stored) if image.format == Format.PE else (length,)
        candidates = listed.get(key(name), [])
        same = (i for i in candidates if address in (NOWHERE, outputs[i].address))
        index = next((i for i in same if outputs[i].size in sizes), NOWHERE)
        if index != NOWHERE and not sections.flags[row] & SectionFlag.COMPRESSED:
            start[index], size[index] = sections.start[row], length
        # `objcopy --add-section` adds read-only data that no map has.
        elif required[row] and length and (candidates or sections.classes[row] != Class.RODATA):
            found = f"section {to_text(name)} has {length} bytes at {address:#x}, but the map"
            if not candidates:
                raise BinheftError(f"{refusal}: {found} lacks it")
            output = outputs[candidates[0]]
            raise BinheftError(f"{refusal}: {found} has {output.size} at {output.address:#x}")
    return Spans.of(start, size, 0)


def require_same_symbols(image: Image, listed: Symbols, is_undated: bool, refusal: str) -> None:
    """Objects linked in another order can leave every section's size as it was."""
    own = image.symbols
    own = own.take((own.position != NOWHERE) & own.has(SymbolFlag.GLOBAL))
    # A PE's export may be a thunk, or another function under a new name. But where a map's
    # date is missing, they are the best evidence left, and its linker makes no such thunks.
    if image.format == Format.PE and not is_undated:
        own = own.take(~own.has(SymbolFlag.EXPORTED))
    ours, theirs = own.name.hashes(), listed.name.hashes()
    shared = among(theirs, ours) & listed.has(SymbolFlag.GLOBAL)
    # A map may give a Thumb function's address with its low bit set.
    places = [ours + (own.position + odd).view(np.uint64) for odd in (0, 1)]
    moved = shared & ~among(theirs + listed.position.view(np.uint64), np.concatenate(places))
    if moved.any():
        name = listed.name.text(int(np.argmax(moved)))
        raise BinheftError(f"{refusal}: it has {name} at another address")
