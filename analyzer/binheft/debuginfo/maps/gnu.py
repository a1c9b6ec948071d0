"""Maps of GNU ld and gold, recognised by their shape, since the headings are translated."""

import re

from binheft.debuginfo.maps.listing import NO_OBJECT, Entry, Listing, OutputSection
from binheft.model.platforms import Format

_NUMBER = rb"0x([0-9a-f]{1,16})\b"
# A long name pushes its numbers to the next line.
_LINE = re.compile(
    rb"^(?:( ?)(\*\* [^\n]*?|[^\s]+)(?: +|\n {16,})%b +%b ?([^\n]*)(?:\n {30,}%b \()?"
    rb"| {16}%b {16}([^ \n][^\n]*))" % ((_NUMBER,) * 4),
    re.M,
)
_ASSIGNMENT = re.compile(rb"[\w.$]+ [-+*/|&]?= |(?:PROVIDE|HIDDEN|ASSERT)\w* \(")
_DATA_STATEMENT = re.compile(rb"(?:BYTE|SHORT|LONG|S?QUAD|FILL) ")
# GNU ld books the tables that it makes to the first object on its command line.
_SYNTHETIC = re.compile(
    rb"\.(?:i?plt|i?got|rel[ar]?\.|dyn|interp|hash|gnu\.(?:hash|version)|eh_frame_hdr"
    rb"|note\.gnu\.(?:build-id|property)|glue_7|v4_bx|vfp11_veneer|buildid|reloc|edata)"
)
# With -ffunction-sections and -fdata-sections, a section is named after its one symbol.
_OWN_SECTION = re.compile(
    rb"\.(?:text(?:\.(?:startup|unlikely|hot|exit))?|rodata|rdata|t?bss|tdata"
    rb"|data(?:\.rel(?:\.ro)?(?:\.local)?)?)[.$]"
    rb"(?!(?:startup|unlikely|hot|exit|local|zzz|ro|rel|ro\.local|rel\.ro|rel\.local|rel\.ro\.local)$)"
    rb"(?!(?:.*\.)?(?:str\d+\.\d+|cst\d+)$)([A-Za-z_].*)"
)


def read_gnu(text: bytes) -> Listing | None:
    listing = Listing("GNU ld or gold", (Format.ELF, Format.PE))
    file = NO_OBJECT
    for match in _LINE.finditer(text):
        indent, name, address, size, rest, size_before, symbol_address, symbol = match.groups()
        section = len(listing.sections) - 1
        if symbol:
            if section >= 0 and file and not _ASSIGNMENT.match(symbol):
                _add_symbol(listing, Entry(section, int(symbol_address, 16), 0, file, symbol))
        elif not indent:
            listing.sections.append(OutputSection(name, int(address, 16), int(size, 16)))
            file = NO_OBJECT
        elif section >= 0 and int(size, 16):
            # From binutils 2.41, the first of the sections that were merged stands for them all.
            pooled = size_before and int(size_before, 16) < int(size, 16) and _is_mergeable(name)
            made = name.startswith(b"*") or _SYNTHETIC.match(name) or _DATA_STATEMENT.match(rest)
            file = NO_OBJECT if made or pooled or rest == b"linker stubs" else rest
            piece = Entry(section, int(address, 16), int(size, 16), file)
            listing.pieces.append(piece)
            if file and (own := _OWN_SECTION.fullmatch(name)):
                listing.symbols.append(piece._replace(name=own[1], is_local=True))
    return listing if listing.pieces else None


def _is_mergeable(name: bytes) -> bool:
    return bool(re.search(rb"\.(?:str\d|cst\d|comment|debug_(?:line_)?str$)", name))


def _add_symbol(listing: Listing, symbol: Entry) -> None:
    """A listed symbol replaces the one guessed from its section's name, and takes its size."""
    last = listing.symbols[-1] if listing.symbols else None
    if last and last.is_local and last.address == symbol.address:
        listing.symbols.pop()
        symbol = symbol._replace(size=last.size * (last.name == symbol.name))
    listing.symbols.append(symbol)
