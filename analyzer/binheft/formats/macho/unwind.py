"""Compact unwind: the __unwind_info of an image, and the __compact_unwind of objects."""

import numpy as np

from binheft.formats.eh_frame import exception_tables
from binheft.formats.layout import read_within
from binheft.formats.tables import entries, owners
from binheft.model.arrays import Ints, ints, spread
from binheft.model.image import Claim, Image, Kind

_RECORDS = "[unwind records]"
_COMPRESSED_PAGE = 3


def unwind_info_claims(image: Image, section: int) -> list[Claim]:
    """An index of pages of entries, and a list of the functions that have an exception table."""
    content, sections = image.contents(section), image.sections
    start = sections.start[section]

    def words(at: Ints, dtype: str = "u4") -> Ints:
        return read_within("__unwind_info", content, at, image.byte_order + dtype)

    index, count = words(ints([20, 24])) if len(content) >= 28 else (0, 0)
    if count < 2 or index + 12 * count > len(content):
        return []
    # The last row of the index only marks where the others end.
    first_function, page, lists = words(index + 4 * np.arange(3 * count)).reshape(-1, 3).T
    page = page[:-1]
    compressed, counts = words(page) == _COMPRESSED_PAGE, words(page + 6, "u2")
    if counts.sum() * 4 > len(content) or lists[-1] > len(content):
        return []
    of_page = owners(counts)
    step = np.where(compressed, 4, 8)[of_page]
    entry = (page + words(page + 4, "u2"))[of_page] + spread(0 * counts, counts) * step
    offset = words(entry)
    offset = np.where(compressed[of_page], (offset & 0xFFFFFF) + first_function[of_page], offset)
    listed = np.arange(lists[0], lists[-1] - 7, 8)
    function, table, unwound = (
        sections.at_address(image.base_address + column)
        for column in (words(listed), words(listed + 4), offset)
    )
    return [
        entries(Kind.UNWIND, _RECORDS, start + entry, step, unwound),
        entries(Kind.UNWIND, _RECORDS, start + listed, 8, function),
        exception_tables(image, table, function),
    ]


def compact_unwind_claims(image: Image) -> list[Claim]:
    """Each record: function, length, encoding, personality, exception table."""
    sections, references, width = image.sections, image.references, image.pointer_size
    step = 3 * width + 8
    record = sections.entries(sections.named("__compact_unwind"), step)
    function, table = (references.starting_at(record + at).target for at in (0, step - width))
    return [
        entries(Kind.UNWIND, _RECORDS, record, step, function),
        exception_tables(image, table, function),
    ]
