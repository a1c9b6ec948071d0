"""Text that is nowhere in a file whole, since instructions copy or compare it a word at a time."""

import re
from collections.abc import Iterator, Sequence

import numpy as np

from binheft.gate.immediates import FINDERS, SPARE
from binheft.gate.text_runs import PRINTABLE, SHORTEST_RUN
from binheft.ledger.analysis import Analysis
from binheft.model.arrays import (
    Bools,
    Bytes,
    Ints,
    batches,
    containing,
    ints,
    joined,
    looked_up,
    offsets_of,
    spread,
)
from binheft.model.image import Image, Kind
from binheft.model.names import Names
from binheft.model.platforms import Architecture
from binheft.model.sections import Class
from binheft.model.snapshot import Strings

_WINDOW = 1 << 18
_WIDEST = 32
# The ends of a text are within so many bytes of code, and so many pieces, of the rest.
_NEAR_BYTES, _NEAR_PIECES = 48, 8
# The opcodes of MOVUPS, MOVAPS, MOVDQA and MOVQ, and the bytes that each loads.
_VECTOR_LOADS = {0x10: 16, 0x28: 16, 0x6F: 16, 0x7E: 8}


def text_pieces(analysis: Analysis) -> tuple[Ints, Names]:
    """In the order of the code, each with its place there. A short one needs a longer nearby."""
    found = [_as_text(*own) for own in (*_immediates(analysis.image), _loaded(analysis))]
    position, letters = joined([own[0] for own in found]), np.concatenate([own[1] for own in found])
    length = (letters != 0).sum(axis=1)
    order = np.lexsort((-length, position))
    order = order[np.diff(position[order], prepend=-1) > 0]
    # Wide text has a zero after each letter, so half as many letters count as long.
    is_long = (length >= SHORTEST_RUN) | (letters[:, 2] != 0) & (letters[:, 1] == 0)
    long = position[order[is_long[order]]]
    reached = (np.searchsorted(long, position[order] + own) for own in (-_NEAR_BYTES, _NEAR_BYTES))
    order = order[np.not_equal(*reached)]
    letters, length = letters[order], length[order]
    return position[order], Names(letters[letters != 0], offsets_of(length), length)


def _immediates(image: Image) -> Iterator[tuple[Ints, Bytes]]:
    if (find := FINDERS.get(image.architecture.family)) is None:
        return
    sections = image.sections
    rows = np.flatnonzero(sections.of_class(Class.CODE) & (sections.file_size > 0))
    counts = -(-sections.file_size[rows] // _WINDOW)
    start = spread(sections.start[rows], counts, _WINDOW)
    end = np.repeat((sections.start + sections.file_size)[rows], counts)
    size = np.minimum(end - start, _WINDOW)
    for own in batches(size, _WINDOW):
        padded = (size[own] + SPARE + 3) & ~3
        first, stored = offsets_of(padded), sections.offset_of(start[own])
        code = np.zeros(padded.sum(), np.uint8)
        windows = Names(image.data, stored, np.minimum(padded, len(image.data) - stored))
        windows.copy_into(code, first)
        offset, value = find(code)
        window = containing(first, first + size[own], offset)
        position = (offset + (start[own] - first)[window])[window >= 0]
        yield position, value[window >= 0].astype("<i8").view(np.uint8).reshape(-1, 8)


def _loaded(analysis: Analysis) -> tuple[Ints, Bytes]:
    """The constants that code takes a piece from, each at the place of that code."""
    image, ranges, references = analysis.image, analysis.attribution, analysis.references
    kept = image.class_at(references.source) == Class.CODE
    kept &= (image.class_at(references.target) == Class.RODATA) & (references.target >= 0)
    source, target = references.source[kept], references.target[kept]
    row = ranges.at(target)
    size = (ranges.position + ranges.size)[row] - target
    size *= (ranges.kind[row] == Kind.CONSTANT) & (size <= _WIDEST)
    if image.architecture.family in (Architecture.X86, Architecture.X86_64):
        opcode = image.numbers_at(source - 2, "u1")
        # A VEX prefix of two bytes may ask for a register twice as wide.
        is_double = image.numbers_at(source - 4, "<u2") & 0x4FF == 0x4C5
        for load, width in _VECTOR_LOADS.items():
            size = np.where(opcode == load, width << is_double, size)
    source, target, size = source[size > 0], target[size > 0], size[size > 0]
    column = np.arange(_WIDEST)
    content = image.data.take(image.sections.offset_of(target)[:, None] + column, mode="clip")
    return source, content * (column < size[:, None])


def _as_text(position: Ints, content: Bytes) -> tuple[Ints, Bytes]:
    """The rows that hold UTF-8 and zeros only. Either end may be in the middle of a letter."""
    rows = np.flatnonzero((content[:, 0] >= ord("\t")) & (content[:, 0] < 0xF5))
    content = content.take(rows, axis=0)
    leads, follows = (content >= 0xC2) & (content < 0xF5), content & 0xC0 == 0x80
    fits: Bools = looked_up(PRINTABLE, content) | (content == 0) | leads | follows
    may_open = ~leads[:, :-1] | (content[:, 1:] == 0)
    fits[:, 1:] &= np.where(follows[:, 1:], content[:, :-1] >= 0x80, may_open)
    # As words, since numpy is slow to reduce short rows.
    is_text, widening = ~(~fits).view(np.uint64).any(axis=1), (0, _WIDEST - content.shape[1])
    return position[rows[is_text]], np.pad(content[is_text], ((0, 0), widening))


def spelling(pattern: str, pieces: Strings) -> Iterator[list[int]]:
    """For each function whose pieces spell all that is no wildcard in the pattern, their rows."""
    texts, owners = pieces.text.tolist(), ints(pieces.owner.hashes())
    found: list[dict[int, list[int]]] = []
    for part in filter(None, re.split(r"[*?]", pattern)):
        wanted = part.encode(errors="surrogateescape")
        chains = (_chain(wanted, texts, owners, row) for row in range(len(texts)))
        found.append({int(owners[chain[0]]): chain for chain in chains if chain})
    for owner in found[0] if found else ():
        if all(owner in own for own in found):
            yield [row for own in found for row in own[owner]]


def _chain(wanted: bytes, texts: Sequence[bytes], owners: Ints, first: int) -> list[int]:
    """Neighbouring pieces that spell `wanted`, which begins in `first`. They may overlap."""
    text = texts[first]
    if wanted[0] not in text or len(text) < min(len(wanted), SHORTEST_RUN // 2):
        return []
    if wanted in text:
        return [first]
    done, chain = _overlap(text, wanted), [first]
    while done and done < len(wanted):
        near = range(
            max(0, chain[-1] - _NEAR_PIECES), min(len(texts), chain[-1] + _NEAR_PIECES + 1)
        )
        # Only the end of a text is taken a letter or two at a time.
        is_end = len(wanted) - done < SHORTEST_RUN
        reaches = [
            (_reach(wanted, done, texts[row]), row)
            for row in near
            if owners[row] == owners[first] and (is_end or len(texts[row]) > 1)
        ]
        done, row = max(reaches, default=(0, first))
        chain.append(row)
    return chain if done else []


def _overlap(text: bytes, wanted: bytes) -> int:
    """How much of the start of `wanted` is the end of `text`."""
    return next((size for size in range(len(text), 0, -1) if text.endswith(wanted[:size])), 0)


def _reach(wanted: bytes, done: int, text: bytes) -> int:
    """How much is spelled once `text` is laid at or before `done`; 0 if that adds nothing."""
    for start in range(done, max(-1, done - len(text)), -1):
        if text.startswith(wanted[start : start + len(text)]):
            return start + len(text)
    return 0
