"""Every run of text in an image's data, as the `strings` program would find it."""

from collections.abc import Callable

import numpy as np

from binheft.model.arrays import (
    Bools,
    Bytes,
    Ints,
    among,
    batches,
    ints,
    joined,
    looked_up,
    offsets_of,
    spread,
)
from binheft.model.image import Image, Ranges

SHORTEST_RUN = 4
_CHUNK = 1 << 22
PRINTABLE = among(np.arange(256), [*b"\t\n\r", *range(0x20, 0x7F)])
_NEVER_TEXT = 0xFF
_LONGEST_LETTER = 4
# For each length of a letter in UTF-8, the first bytes that it can have.
_UTF8_LEADS = {2: (0xC2, 0xDF), 3: (0xE0, 0xEF), 4: (0xF0, 0xF4)}


def narrow_runs(image: Image, searched: Ranges) -> Ranges:
    """In UTF-8."""
    return _runs(image, searched, _is_utf8, SHORTEST_RUN)


def wide_runs(image: Image, searched: Ranges) -> Ranges:
    """ASCII in UTF-16, as Windows keeps it."""
    return _runs(image, searched, _is_utf16, 2 * SHORTEST_RUN)


def _is_utf8(data: Bytes) -> Bools:
    is_text = looked_up(PRINTABLE, data).copy()
    leads = np.flatnonzero(data >= _UTF8_LEADS[2][0])
    for length, (lowest, highest) in _UTF8_LEADS.items():
        leads = leads[leads + length <= len(data)]
        leads = leads[data[leads + length - 1] & 0xC0 == 0x80]
        whole = leads[(data[leads] >= lowest) & (data[leads] <= highest)]
        is_text[whole[:, None] + np.arange(length)] = True
    return is_text


def _is_utf16(data: Bytes) -> Bools:
    starts_letter = looked_up(PRINTABLE, data[:-1]) & (data[1:] == 0)
    is_text: Bools = np.append(starts_letter, False) | np.append(False, starts_letter)
    return is_text


def _runs(
    image: Image, searched: Ranges, is_text: Callable[[Bytes], Bools], shortest: int
) -> Ranges:
    starts: list[Ints] = []
    sizes: list[Ints] = []
    offsets = image.sections.offset_of(searched.position)
    for rows in batches(searched.size, _CHUNK):
        data, firsts = _end_to_end(image.data, offsets[rows], searched.size[rows])
        start, end = _edges(data, is_text).reshape(-1, 2).T
        start, end = start[end - start >= shortest], end[end - start >= shortest]
        holder = np.searchsorted(firsts, start, "right") - 1
        starts.append(start + (searched.position[rows] - firsts)[holder])
        sizes.append(end - start)
    return Ranges(joined(starts), joined(sizes))


def _end_to_end(data: Bytes, offsets: Ints, sizes: Ints) -> tuple[Bytes, Ints]:
    """The ranges with a byte between them that is no text, and where each of them starts."""
    firsts = offsets_of(sizes + 1)
    if len(sizes) == 1:
        return data[offsets[0] : offsets[0] + sizes[0]], firsts
    gathered = data.take(spread(offsets, sizes + 1), mode="clip")
    gathered[firsts + sizes] = _NEVER_TEXT
    return gathered, firsts


def _edges(data: Bytes, is_text: Callable[[Bytes], Bools]) -> Ints:
    """Where each run starts and ends, in turn."""
    edges, in_run = [], False
    for at in range(0, len(data), _CHUNK):
        # A letter may straddle either end of the chunk.
        margin = min(at, _LONGEST_LETTER)
        chunk = is_text(data[at - margin : at + _CHUNK + _LONGEST_LETTER])[margin:][:_CHUNK]
        edges.append(np.flatnonzero(np.diff(chunk, prepend=in_run)) + at)
        in_run = bool(chunk[-1])
    return joined([*edges, ints([len(data)] * in_run)])
