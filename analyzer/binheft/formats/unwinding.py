"""What a function needs in order to be unwound.

An unwind index lists every function, and so keeps none. It works the other way round: a function
that is kept keeps what its record refers to.
"""

import numpy as np

from binheft.formats.tables import charged
from binheft.model.arrays import Bools
from binheft.model.image import Image, Kind, References
from binheft.model.sections import Class

# A record of these gives the end of its function too, which may be where another starts.
_WITH_EXTENTS = (b".eh_frame", b"__eh_frame", b".pdata", b".sframe")
_INDEXES = (*_WITH_EXTENTS, b".ARM.exidx", b"__compact_unwind", b"__unwind_info")


def is_unwind_index(image: Image) -> Bools:
    """For each section."""
    return image.sections.name.startswith(*_INDEXES)


def unwind_edges(image: Image, found: References) -> References:
    """From each function to its exception table, its personality routine and what it catches.

    They stand in for those of `found` that start in an index. One whose source is NOWHERE comes
    from a record that functions share.
    """
    sections = image.sections
    in_index = np.append(is_unwind_index(image), False)
    claims = [claim for claim in image.claims if claim.kind == Kind.UNWIND]

    listed = found.take(in_index[sections.index_of(found.source)])
    function = charged(claims, listed.source)
    has_extent = sections.name.startswith(*_WITH_EXTENTS)[sections.index_of(listed.source)]
    is_itself = (image.class_at(listed.target) == Class.CODE) & has_extent & (function >= 0)
    is_itself |= (listed.target == function) & (function >= 0)
    parts = [References(function, listed.target, listed.symbol).take(~is_itself), image.handlers]

    for claim in claims:
        is_table = ~in_index[sections.index_of(claim.position)] & (claim.causes >= 0)
        parts.append(References.between(claim.causes, claim.position).take(is_table))
    return References.concat(parts)
