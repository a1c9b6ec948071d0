"""Maps of Apple's linker and of ld64.lld."""

import re
from bisect import bisect_right

from binheft.debuginfo.maps.listing import NO_OBJECT, Entry, Listing, OutputSection
from binheft.model.platforms import Format

_RANGE = rb"^0x([0-9A-F]{1,16})\s+0x([0-9A-F]{1,16})[ \t]+"
_FILE = re.compile(rb"^\[ *(\d{1,9})\] ([^\n]*)", re.M)
_SECTION = re.compile(_RANGE + rb"(\S+)[ \t]+(\S+)", re.M | re.I)
_ATOM = re.compile(_RANGE + rb"\[ *(\d{1,9})\] ([^\n]*)", re.M | re.I)
# Since Xcode 15, a member is written `libz.a[3](inflate.o)`.
_MEMBER_NUMBER = re.compile(rb"\[\d+\](?=\()")
_SYMBOL = re.compile(rb"_(\S+)|([-+]\[.*\])")


def read_ld64(text: bytes) -> Listing | None:
    head, _, rest = text.partition(b"\n# Sections:\n")
    if b"# Object files:\n" not in head or not rest:
        return None
    listing = Listing("ld64", (Format.MACHO,), whole_pieces=False)
    files = {int(number): _MEMBER_NUMBER.sub(b"", path) for number, path in _FILE.findall(head)}
    files[0] = NO_OBJECT
    sections, _, atoms = rest.partition(b"\n# Symbols:\n")
    for address, size, _, name in _SECTION.findall(sections):
        if int(size, 16):
            listing.sections.append(OutputSection(name, int(address, 16), int(size, 16)))
    starts = [section.address for section in listing.sections]
    for address, size, number, name in _ATOM.findall(atoms):
        address, size = int(address, 16), int(size, 16)
        section = bisect_right(starts, address) - 1
        if section < 0:
            continue
        entry = Entry(section, address, size, files.get(int(number), NO_OBJECT))
        if size:
            listing.pieces.append(entry)
        # Other rows describe what has no name: `literal string: ...`, `ltmp2`.
        if symbol := _SYMBOL.fullmatch(name):
            listing.symbols.append(entry._replace(name=symbol[1] or symbol[2]))
    return listing
