"""Maps of `link /MAP` and `lld-link /map`, which list symbols but no input sections."""

import re
from bisect import bisect_right

from binheft.debuginfo.maps.listing import NO_OBJECT, Entry, Listing, OutputSection
from binheft.model.platforms import Format

_HEADER = re.compile(
    rb"Timestamp is ([0-9a-f]{8})\b[^\n]*\s+Preferred load address is ([0-9a-f]{8,16})\b", re.I
)
_PLACE = rb"^ ([0-9a-f]{4}):([0-9a-f]{8}) +"
_GROUP = re.compile(_PLACE + rb"([0-9a-f]{8})H (\S+)", re.M | re.I)
_SYMBOL = re.compile(_PLACE + rb"(\S+) +([0-9a-f]{8,16}) (?:[f ] [i ] )? *([^\n]+)", re.M | re.I)
_STATICS = re.compile(rb"^ Static symbols$", re.M)


def read_msvc(text: bytes) -> Listing | None:
    header = _HEADER.search(text, 0, 4096)
    if not header:
        return None
    listing = Listing(
        "MSVC link or lld-link", (Format.PE,), relative=True, timestamp=int(header[1], 16)
    )
    listing.whole_pieces = listing.whole_sections = False
    base = int(header[2], 16)
    statics = match.start() if (match := _STATICS.search(text)) else len(text)
    groups = sorted(
        (int(section, 16), int(offset, 16), int(size, 16), name)
        for section, offset, size, name in _GROUP.findall(text)
        if int(size, 16)
    )
    starts = [group[:2] for group in groups]
    seen: dict[int, int] = {}
    for match in _SYMBOL.finditer(text):
        section, offset, address = int(match[1], 16), int(match[2], 16), int(match[4], 16) - base
        group = bisect_right(starts, (section, offset)) - 1
        if group < 0 or groups[group][0] != section or offset >= sum(groups[group][1:3]):
            continue
        _, start, size, name = groups[group]
        if group not in seen:
            seen[group] = len(listing.sections)
            listing.sections.append(OutputSection(name, address - offset + start, size))
        file = _object(match[5].strip())
        listing.symbols.append(
            Entry(seen[group], address, 0, file, match[3], match.start() > statics)
        )
        # The piece is cut at the next one when the map is placed.
        listing.pieces.append(Entry(seen[group], address, start + size - offset, file))
    return listing


def _object(column: bytes) -> bytes:
    """`zlib:inflate.obj` as other linkers write it."""
    if column.startswith(b"<"):
        return NO_OBJECT
    library, colon, member = column.partition(b":")
    return b"%b.lib(%b)" % (library, member) if colon else column
