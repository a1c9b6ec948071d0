"""Which unit first brought each string of .debug_str."""

import re
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from binheft.debuginfo.dwarf.cursor import Cursor
from binheft.debuginfo.dwarf.entries import At
from binheft.debuginfo.dwarf.scan import CHUNK, RELEASE_EVERY, words_in
from binheft.debuginfo.dwarf.sections import DwarfSections
from binheft.debuginfo.dwarf.units import Unit
from binheft.debuginfo.spans import Spans
from binheft.files import release
from binheft.model.arrays import NOWHERE, Bools, Bytes, Ints, filled, ints, joined, run_starts
from binheft.model.platforms import Format

_SMALLEST_WINDOW = 1 << 12
# A miss costs this many hits, so a run survives only where most of its strings are referred to.
_MISS = -3
# A run that starts elsewhere than expected must be too long to be chance.
_CONVINCING_RUN = 16
_HASHING_LINKERS = re.compile(r"\b(?:LLD|mold) \d")


class StringOwners:
    """Show it each unit in order.

    A unit with a table of string offsets says which strings it uses. In any other the offsets are
    spread among the entries, but GNU linkers store strings in the order that they first meet them.
    So the strings that a unit brought are an unbroken run after those of the unit before it, and
    the offset of each occurs somewhere in the unit's bytes. lld and mold store them by hash, which
    leaves such strings without a unit.
    """

    def __init__(self, sections: DwarfSections) -> None:
        self._sections = sections
        self._next = 0
        self._in_order = not _HASHING_LINKERS.search(sections.image.compiler)
        self._in_order &= sections.image.format != Format.WASM

    @cached_property
    def _edges(self) -> Ints:
        """Where each string starts, and where the last ends."""
        table = self._sections["str"]
        ends = [ints([0])]
        for at in range(0, len(table), CHUNK):
            ends.append(np.flatnonzero(table[at : at + CHUNK] == 0) + (at + 1))
            if not at % RELEASE_EVERY:
                release(table)
        return joined(ends)

    @cached_property
    def _owner(self) -> Ints:
        return filled(len(self._edges) - 1, NOWHERE)

    def add(self, index: int, unit: Unit, *contents: Bytes) -> None:
        """`contents` are the unit's entries and macros."""
        base = unit.number(At.STR_OFFSETS_BASE)
        if base is not None:
            self._add_listed(index, base, unit.encoding.offset_size)
        elif self._in_order and unit.encoding.offset_size == 4:
            self._add_run(index, contents)

    def spans(self) -> Spans:
        """By offset into the section."""
        first = np.flatnonzero(run_starts(self._owner))
        edges = np.append(self._edges[first], self._edges[-1])
        spans = Spans(edges[:-1], np.diff(edges), self._owner[first])
        return spans.take(spans.owner >= 0)

    def _add_listed(self, index: int, base: int, width: int) -> None:
        end, _ = Cursor(self._sections, "str_offsets", base - 2 * width).length()
        words = self._sections["str_offsets"][base : base + max(0, end - base) // width * width]
        offsets = ints(words.view(f"{self._sections.order}u{width}"))
        rows = (
            np.searchsorted(
                self._edges, offsets[(offsets >= 0) & (offsets < self._edges[-1])], "right"
            )
            - 1
        )
        rows = rows[self._owner[rows] == NOWHERE]
        self._owner[rows] = index
        while self._next < len(self._owner) and self._owner[self._next] != NOWHERE:
            self._next += 1

    def _add_run(self, index: int, contents: Sequence[Bytes]) -> None:
        window = max(sum(map(len, contents)), _SMALLEST_WINDOW)
        while self._next < len(self._owner):
            first = self._next
            low = int(self._edges[first])
            starts = self._edges[
                first : min(np.searchsorted(self._edges, low + window), len(self._owner))
            ]
            hits = np.zeros(len(starts), bool)
            for content in contents:
                hits |= words_in(content, low, window, self._sections.order)[starts - low]
            start, stop = _best_run(hits)
            if start and stop - start < _CONVINCING_RUN:
                start, stop = 0, int(np.argmin(hits))
            rows = first + start + np.flatnonzero(hits[start:stop])
            self._owner[rows[self._owner[rows] == NOWHERE]] = index
            self._next = first + stop
            if stop < len(hits):
                return
            window *= 2


def _best_run(hits: Bools) -> tuple[int, int]:
    """The stretch in which hits most outweigh misses."""
    score = np.append(0, np.cumsum(np.where(hits, 1, _MISS)))
    stop = int(np.argmax(score - np.minimum.accumulate(score)))
    return int(np.argmin(score[: stop + 1])), stop
