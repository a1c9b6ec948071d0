"""The frames of the functions that DWARF describes, less the copies that the linker dropped."""

from collections.abc import Callable

import numpy as np

from binheft.debuginfo.dwarf.entries import At, Tag
from binheft.debuginfo.dwarf.tree import Entries, Tree
from binheft.debuginfo.inlines.declarations import Declarations, functions_of, read_declarations
from binheft.debuginfo.inlines.frames import Frames, ends_of
from binheft.debuginfo.spans import Spans
from binheft.files import release
from binheft.model.arrays import (
    NOWHERE,
    Bools,
    Ints,
    among,
    distinct,
    factorize,
    filled,
    ints,
    joined,
    pick,
    shifted,
)
from binheft.model.names import Names


def dwarf_frames(
    tree: Tree, is_code: Callable[[Ints], Bools], symbol_names: Callable[[Ints], Names]
) -> Frames:
    """Both functions take addresses."""
    copies = _KeptCopies(tree, is_code)
    for found in tree.find((Tag.SUBPROGRAM, Tag.INLINED_SUBROUTINE), At.LOW_PC, At.RANGES):
        copies.add(*found)
    caller, declared = joined(copies.caller), joined(copies.declared)
    declarations = Declarations(*map(joined, zip(*copies.declarations, strict=True)))
    symbols = symbol_names(joined(copies.entry_points))
    emitted = declared[caller == NOWHERE]
    function, names, home, files = functions_of(tree, declarations, emitted, symbols)
    release(tree.sections.image.data)
    return Frames(Spans.concat(copies.code), function[declared], caller, names, home, files)


class _KeptCopies:
    """The linker points a function's dropped copies at nothing, or at the first, which it kept."""

    def __init__(self, tree: Tree, is_code: Callable[[Ints], Bools]) -> None:
        self._tree, self._is_code, self._taken = tree, is_code, ints()
        self.code: list[Spans] = []
        self.caller: list[Ints] = []
        self.declarations = [Declarations(ints(), ints(), ints())]
        self.declared: list[Ints] = []
        """Each frame's row of the declarations."""
        self.entry_points: list[Ints] = []
        """Of the frames that are not inlined."""

    def add(self, found: Entries, parent: Ints) -> None:
        outer = np.flatnonzero(found.are(Tag.SUBPROGRAM))
        parent[outer] = NOWHERE
        is_kept = self._first_copies(found, outer)[ends_of(parent)]
        entries, caller = found.take(is_kept), pick(np.cumsum(is_kept) - 1, parent[is_kept])
        origin = np.where(caller == NOWHERE, entries.offset, entries.references(At.ABSTRACT_ORIGIN))
        declared, first = factorize(origin)
        declarations = read_declarations(self._tree, origin[first])

        code = self._code_of(entries)
        # A function's first range has its entry point.
        entry_points = filled(len(entries), NOWHERE)
        entry_points[code.owner[::-1]] = code.start[::-1]
        is_named = (declarations.name[declared] != NOWHERE) | (caller == NOWHERE)
        code = _innermost(code.take(is_named[code.owner]))

        frames = sum(map(len, self.caller))
        self.code.append(Spans(code.start, code.size, code.owner + frames))
        self.caller.append(shifted(caller, frames))
        self.declared.append(declared + sum(len(own.name) for own in self.declarations))
        self.declarations.append(declarations)
        self.entry_points.append(entry_points[caller == NOWHERE])

    def _first_copies(self, found: Entries, outer: Ints) -> Bools:
        code = self._code_of(found.take(outer)).first_at_each_start()
        code = code.take(~among(code.start, self._taken))
        self._taken = joined([self._taken, code.start])
        is_first = np.zeros(len(found), bool)
        is_first[outer[code.owner]] = True
        return is_first

    def _code_of(self, entries: Entries) -> Spans:
        code = entries.code()
        return code.take(np.flatnonzero((code.size > 0) & self._is_code(code.start)))


def _innermost(code: Spans) -> Spans:
    """Disjoint, each with the highest owner that covers it: an entry follows those around it.

    Two blocks of 2**level pieces cover a range, and each level hands its blocks to their halves.
    """
    end = code.end
    edges = distinct(joined([code.start, end]))
    first, last = np.searchsorted(edges, code.start), np.searchsorted(edges, end)
    levels = np.frexp(last - first)[1] - 1
    owner = filled(len(edges), NOWHERE)
    for level in range(levels.max(initial=0), -1, -1):
        own = np.flatnonzero(levels == level)
        for block in (first[own], last[own] - (1 << level)):
            np.maximum.at(owner, block, code.owner[own])
        if half := 1 << level >> 1:
            owner[half:] = np.maximum(owner[half:], owner[:-half])
    return Spans(edges[:-1], np.diff(edges), owner[:-1]).take(owner[:-1] != NOWHERE)
