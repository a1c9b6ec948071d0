"""Where the functions of a module start, and what became of its code in a run."""

from collections.abc import Collection, Sequence
from functools import cached_property

import numpy as np

from binheft.ledger.analysis import Analysis
from binheft.memory.modules import bytes_in_pages
from binheft.model.arrays import Bools, Ints, among, distinct, gather, ints, joined, run_starts
from binheft.model.image import Kind
from binheft.model.sections import Class
from binheft.model.symbols import SymbolFlag

_JUMP, _TWO_BYTE_CODE, _BRANCHES = 0xE9, 0x0F, 0x80


class Functions:
    """A function is known by its code among the owners of the module's ranges."""

    def __init__(self, analysis: Analysis) -> None:
        self.analysis = analysis
        self._sections, self._ranges = analysis.image.sections, analysis.attribution
        self._code = self._ranges.classes == Class.CODE
        # One unwind record covers all the stubs of a table, which are entered anywhere.
        stubs = self._sections.name.startswith(b".plt", b".iplt")[self._ranges.section]
        self._whole = self._code & ~stubs & among(self._ranges.kind, (Kind.SYMBOL, Kind.FUNCTION))

    @cached_property
    def _entries(self) -> Ints:
        """The positions at which a function can be entered."""
        symbols = self.analysis.symbols
        named = symbols.position[symbols.has(SymbolFlag.FUNCTION)]
        entries = distinct(joined([named, self.analysis.image.functions.position, self._cold()]))
        entries = entries[self._sections.offset_of(entries) >= 0]
        return ints(entries[np.append(self._whole, False)[self._ranges.at(entries)]])

    def _cold(self) -> Ints:
        """gcc moves a function's unlikely blocks to NAME.cold, and jumps straight to each."""
        image, ranges = self.analysis.image, self._ranges
        rows = np.flatnonzero(self._whole & (ranges.kind == Kind.SYMBOL))
        names = ranges.names.take(ranges.owner[rows]).tolist()
        stems = {
            row: name.partition(b".cold")[0]
            for row, name in zip(rows.tolist(), names, strict=True)
            if b".cold" in name
        }
        wanted, found = set(stems.values()), []
        for row, name in zip(rows.tolist(), names, strict=True):
            if name not in wanted:
                continue
            position = int(ranges.position[row])
            offset = int(self._sections.offset_of(ints([position]))[0])
            code = image.data[offset : offset + ranges.size[row]]
            jumps = code[:-4] == _JUMP
            jumps[1:] |= (code[:-5] == _TWO_BYTE_CODE) & (code[1:-4] & 0xF0 == _BRANCHES)
            after = np.flatnonzero(jumps) + 5
            start = self._sections.address_of(ints([position]))
            targets = self._sections.at_address(start + after + gather(code, after - 4, "<i4"))
            # Other bytes look like jumps too, but do not happen to lead to this very function's.
            homes = ranges.at(targets).tolist()
            found.append(targets[[stems.get(home) == name for home in homes]])
        return joined(found)

    def first_bytes(self) -> dict[int, int]:
        """The offset of each entry into the file, and the byte that is there."""
        offsets = self._sections.offset_of(self._entries)
        return dict(zip(offsets.tolist(), self.analysis.image.data[offsets].tolist(), strict=True))

    def entered(self, offsets: Sequence[int]) -> Ints:
        """The functions that have these entries, in the same order."""
        return ints(self._ranges.owner[self._ranges.at(self._sections.at_offset(ints(offsets)))])

    def columns(self, called: Sequence[int], pages: Collection[int]) -> list[Ints]:
        """For each range, the figures of a CodeUse."""
        ranges = self._ranges
        size = self.analysis.ledger.vm * self._code
        present = np.bincount(ints(list(pages)))
        resident = bytes_in_pages(self._sections.offset_of(ranges.position), size, present)
        watched = self._whole & among(ranges.owner, ranges.owner[ranges.at(self._entries)])
        ran = watched & among(ranges.owner, self.entered(called))
        unwatched = ~watched & (ranges.kind != Kind.PADDING)
        counted = self._first_of_each(watched)
        return [
            size * ran,
            resident * ~(ran | unwatched),
            (size - resident) * ~ran,
            resident * unwatched,
            ints(counted),
            ints(counted & ran),
        ]

    def _first_of_each(self, chosen: Bools) -> Bools:
        """A function may have been cut into several ranges."""
        rows = np.flatnonzero(chosen)
        rows = rows[np.argsort(self._ranges.owner[rows], kind="stable")]
        first = np.zeros(len(chosen), bool)
        first[rows[run_starts(self._ranges.owner[rows])]] = True
        return first
