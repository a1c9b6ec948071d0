"""Where the functions of a module start, and what became of its code in a run."""

from collections.abc import Collection, Sequence
from functools import cached_property

import numpy as np

from binheft.formats.machines.x86_encoding import LONGEST, decode
from binheft.formats.scanning import code_references
from binheft.ledger.analysis import Analysis
from binheft.memory.modules import bytes_in_pages
from binheft.model.arrays import Bools, Ints, among, containing, distinct, factorize, ints, joined
from binheft.model.image import Kind
from binheft.model.sections import Class, SectionFlag
from binheft.model.symbols import SymbolFlag

_JUMP, _TWO_BYTE_CODE, _BRANCHES = 0xE9, 0x0F, 0x80
_RUN_UP = 512
"""Decoding that starts at any byte is in step long before this."""


class Functions:
    """A function is known by its code among the owners of the module's ranges."""

    def __init__(self, analysis: Analysis) -> None:
        self.analysis = analysis
        self._sections, self._ranges = analysis.image.sections, analysis.attribution
        self._code = self._ranges.classes == Class.CODE
        # One unwind record covers all the stubs of a table, which are entered anywhere.
        stubs = self._sections.has(SectionFlag.STUBS)[self._ranges.section]
        self._whole = self._code & ~stubs & among(self._ranges.kind, (Kind.SYMBOL, Kind.FUNCTION))

    @cached_property
    def _entries(self) -> Ints:
        """The positions at which a function can be entered."""
        symbols = self.analysis.symbols
        named = symbols.position[symbols.has(SymbolFlag.FUNCTION)]
        starts = distinct(joined([named, self.analysis.image.functions.position]))
        starts = starts[self._sections.offset_of(starts) >= 0]
        starts = ints(starts[np.append(self._whole, False)[self._ranges.at(starts)]])
        return distinct(joined([starts, self._side_entries(starts)])) if len(starts) else starts

    def _side_entries(self, starts: Ints) -> Ints:
        """gcc splits a function's unlikely blocks off, and jumps straight to each of them."""
        image = self.analysis.image
        jumps = code_references(image)
        place = self._sections.offset_of(jumps.source)
        opcode = image.data[place - 1]
        is_branch = (image.data[place - 2] == _TWO_BYTE_CODE) & (opcode & 0xF0 == _BRANCHES)
        jumps = jumps.take((opcode == _JUMP) | is_branch)
        ends = self._ends(starts)
        source, target = (containing(starts, ends, at) for at in (jumps.source, jumps.target))
        to_start = jumps.target == starts[target]
        # The way back leads into a function that has been entered already.
        is_return = among(target * len(starts) + source, (source * len(starts) + target)[to_start])
        rows = (source >= 0) & (target >= 0) & (source != target) & ~to_start & ~is_return
        # Other bytes look like jumps too, and a mark inside an instruction would change it.
        jumps, source, target = jumps.take(rows), source[rows], target[rows]
        is_jump = image.data[self._sections.offset_of(jumps.source) - 1] == _JUMP
        real = self._starts_instruction(jumps.source - np.where(is_jump, 1, 2), starts[source])
        return ints(jumps.target[real & self._starts_instruction(jumps.target, starts[target])])

    def _starts_instruction(self, positions: Ints, function_starts: Ints) -> Bools:
        data, place = self.analysis.image.data, self._sections.offset_of(positions)
        at = place - np.minimum(positions - function_starts, _RUN_UP)
        while len(rows := np.flatnonzero((at < place) & (place + 3 * LONGEST < len(data)))):
            at[rows] = decode(data, at[rows]).end
        reached: Bools = at == place
        return reached

    def _ends(self, starts: Ints) -> Ints:
        ranges = self._ranges
        last = np.zeros(len(ranges.names), np.int64)
        np.maximum.at(last, ranges.owner[self._whole], (ranges.position + ranges.size)[self._whole])
        following = np.append(starts[1:], self._sections.span)
        return ints(np.minimum(last[ranges.owner[ranges.at(starts)]], following))

    def first_bytes(self) -> dict[int, int]:
        """The offset of each entry into the file, and the byte that is there."""
        offsets = self._sections.offset_of(self._entries)
        return dict(zip(offsets.tolist(), self.analysis.image.data[offsets].tolist(), strict=True))

    def entered(self, offsets: Sequence[int]) -> Ints:
        """The functions that have these entries, in the same order."""
        return ints(self._ranges.owner[self._ranges.at(self._sections.at_offset(ints(offsets)))])

    def columns(self, called: Sequence[int], pages: Collection[int]) -> dict[str, Ints]:
        """For each range, the figures of a CodeUse."""
        ranges = self._ranges
        size = self.analysis.ledger.vm * self._code
        present = np.bincount(ints(list(pages)))
        resident = bytes_in_pages(self._sections.offset_of(ranges.position), size, present)
        watched = self._whole & among(ranges.owner, ranges.owner[ranges.at(self._entries)])
        ran = watched & among(ranges.owner, self.entered(called))
        # A function may have been cut into several ranges, of which the first counts it.
        rows, counted = np.flatnonzero(watched), np.zeros(len(watched), bool)
        counted[rows[factorize(ranges.owner[rows])[1]]] = True
        return {
            "ran": size * ran,
            "idle": resident * (watched & ~ran),
            "unloaded": (size - resident) * ~ran,
            "unwatched": resident * ~watched,
            "functions": ints(counted),
            "functions_ran": ints(counted & ran),
        }
