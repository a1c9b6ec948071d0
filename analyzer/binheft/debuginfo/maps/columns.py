"""Maps of lld, mold and `lld-link /lldmap`: numbers, then a name indented by its depth."""

import re

from binheft.debuginfo.maps.listing import NO_OBJECT, Entry, Listing, OutputSection
from binheft.model.platforms import Format

_HEADING = re.compile(rb" *(VMA +LMA|VMA|Address) +Size +Align Out +In +Symbol\n")
_HEX = rb"([0-9a-f]{1,16})"
_REST = rb" +\d+ ( {8}| {16})?([^ \n][^\n]*)"
_TABLES = re.compile(rb"\.(?:plt|got|rel[ar]?\.|dyn|interp|hash|gnu\.|eh_frame_hdr|note\.gnu)")
_SCRIPT_LINE = re.compile(rb"\S+ [-+]?= |(?:PROVIDE|HIDDEN|BYTE|SHORT|LONG|QUAD)\w* ?\(")


def read_columns(text: bytes) -> Listing | None:
    heading = _HEADING.match(text)
    if not heading:
        return None
    size_base = 16
    if heading[1] == b"VMA":
        listing, numbers, size_base = (
            Listing("mold", (Format.ELF,)),
            rb"(?:0x)?%b +(\d{1,19})" % _HEX,
            10,
        )
    elif heading[1] == b"Address":
        listing, numbers = (
            Listing("lld-link", (Format.PE,), relative=True),
            rb"%b +%b" % (_HEX, _HEX),
        )
    else:
        listing, numbers = Listing("lld", (Format.ELF,)), rb"%b +[0-9a-f]+ +%b" % (_HEX, _HEX)
    file = NO_OBJECT
    for address, size, indent, name in re.findall(rb"(?m)^ *" + numbers + _REST, text):
        address, size, section = int(address, 16), int(size, size_base), len(listing.sections) - 1
        if len(indent) < 16 and _SCRIPT_LINE.match(name):
            continue
        if not indent:
            listing.sections.append(OutputSection(name, address, size))
        elif section >= 0 and len(indent) == 8:
            file = name.rpartition(b":(")[0]
            file = NO_OBJECT if file == b"<internal>" else file
            if size:
                listing.pieces.append(Entry(section, address, size, file))
        elif section >= 0 and not name.startswith(b"$"):
            listing.symbols.append(Entry(section, address, size, file, name))
    # mold lists no pieces for the tables that it makes.
    filled = {piece.section for piece in listing.pieces}
    listing.pieces += [
        Entry(section, output.address, output.size, NO_OBJECT)
        for section, output in enumerate(listing.sections)
        if section not in filled and output.address and _TABLES.match(output.name)
    ]
    return listing
