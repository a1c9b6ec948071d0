"""The regions of a linker script, from the "Memory Configuration" of GNU ld's map."""

import re

from binheft.model.names import to_text
from binheft.model.regions import Region

# The headings may be translated, but the table always ends with the region called *default*.
_TABLE_END = re.compile(rb"^\*default\*[ \t]+0x", re.M)
_REGION = re.compile(rb"(\S+)[ \t]+0x([0-9a-f]{1,16})[ \t]+0x([0-9a-f]{1,16})(?:[ \t]+[!a-z ]*)?")


def declared_regions(map_text: bytes) -> tuple[Region, ...]:
    """In the linker's order. Other linkers' maps have none."""
    end = _TABLE_END.search(map_text)
    regions = []
    for line in reversed(map_text[: end.start() if end else 0].splitlines()):
        if not (row := _REGION.fullmatch(line)):
            break
        regions.append(Region(to_text(row[1]), int(row[2], 16), int(row[3], 16)))
    return tuple(reversed(regions))
