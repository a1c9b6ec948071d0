"""ELF's sorted indexes of unwind records, which have one entry a function."""

import numpy as np

from binheft.model.arrays import filled, ints
from binheft.model.image import Claim, Image, Kind

# Version 1, a 32-bit pointer and count, and entries of two 32-bit offsets from the index itself.
_USUAL_INDEX = b"\x01\x1b\x03\x3b"


def frame_index(image: Image) -> list[Claim]:
    sections, claims = image.sections, []
    for section in sections.named(".eh_frame_hdr"):
        content = image.contents(section)
        if content[:4].tobytes() == _USUAL_INDEX and len(content) >= 12:
            count = (len(content) - 12) // 8
            offsets = content[12 : 12 + 8 * count].view(f"{image.byte_order}i4")[::2]
            function = sections.at_address(sections.address[section] + ints(offsets))
            entry = sections.start[section] + 12 + 8 * np.arange(count)
            claims.append(Claim(Kind.UNWIND, "[unwind index]", entry, filled(count, 8), function))
    return claims


def arm_index(image: Image) -> list[Claim]:
    """.ARM.exidx entries start with a 31-bit offset from the entry to its function."""
    sections, claims = image.sections, []
    for section in sections.named(".ARM.exidx") if image.linked else ():
        content = image.contents(section)
        within = 8 * np.arange(len(content) // 8)
        offsets = ints(content[: 8 * len(within)].view(f"{image.byte_order}i4")[::2] << 1 >> 1)
        function = sections.at_address((sections.address[section] + within + offsets) & ~1)
        entry = sections.start[section] + within
        claims.append(Claim(Kind.UNWIND, "[unwind index]", entry, 0 * entry + 8, function))
    return claims
