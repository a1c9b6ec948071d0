"""Inline chains as the named ranges of the views `inlined` and `source`, and of causes."""

from __future__ import annotations

from collections.abc import Collection

import numpy as np

from binheft.debuginfo.inlines.functions import Functions, functions_of
from binheft.debuginfo.inlines.symcache import Chains
from binheft.debuginfo.paths import is_third_party
from binheft.debuginfo.spans import Spans
from binheft.model.arrays import NOWHERE, Ints, ints, pick, run_starts
from binheft.model.names import Names
from binheft.model.ranges import NamedRanges
from binheft.model.sections import Class, Sections


def written_views(
    chains: Chains, positions: Ints, sections: Sections, wanted: Collection[str]
) -> dict[str, NamedRanges]:
    """`positions` are those of the chains' ranges. Empty if none of them has a source line."""
    functions = functions_of(chains)
    files = Names.of(chains.files)
    sizes = np.diff(ints(chains.starts), append=ints(chains.starts[-1:]))
    spans = Spans(positions, sizes, np.arange(len(sizes)))
    spans = spans.take((functions.of_ranges != NOWHERE) & sections.in_class(positions, Class.CODE))
    spans = spans.placed(spans.start, sections)
    if not len(spans):
        return {}

    def of_functions(labels: Ints) -> NamedRanges:
        return _runs(spans, labels, functions.names, files.take(functions.home))

    views = {}
    if "inlined" in wanted:
        views["inlined"] = of_functions(functions.of_ranges)
    if "source" in wanted:
        views["source"] = _runs(spans, chains.ranges.file, files)
    if "author" in wanted:
        views["author"], views["caller"] = map(of_functions, _own_frames(chains, functions))
    return views


def _own_frames(chains: Chains, functions: Functions) -> tuple[Ints, Ints]:
    """For each range, the two innermost inlined functions that are the project's own.

    What the standard library inlines is the doing of whoever called it.
    """
    third_party = np.array([is_third_party(path) for path in chains.files], bool)
    is_own = np.append(~third_party[functions.home], False)
    calls, ranges = chains.calls, chains.ranges
    # For each call, the nearest own one at or around it. The last stands for none.
    rows = np.arange(len(calls.call))
    nearest = np.where(is_own[functions.of_calls] & (calls.call != NOWHERE), rows, calls.call)
    nearest = np.append(nearest, NOWHERE)
    while not np.array_equal(further := nearest[nearest], nearest):
        nearest = further
    first = nearest[ranges.call]
    second = nearest[pick(calls.call, first)]
    first, second = pick(functions.of_calls, first), pick(functions.of_calls, second)
    itself = is_own[functions.of_ranges] & (ranges.call != NOWHERE)
    return np.where(itself, functions.of_ranges, first), np.where(itself, first, second)


def _runs(spans: Spans, labels: Ints, names: Names, scopes: Names | None = None) -> NamedRanges:
    """The spans that have a label, each joined to the one before where they are alike."""
    label = labels[spans.owner]
    opens = run_starts(label)
    opens[1:] |= spans.start[1:] != spans.end[:-1]
    first = np.flatnonzero(opens)
    sizes = np.add.reduceat(spans.size, first)
    known = label[first] != NOWHERE
    first = first[known]
    return NamedRanges(spans.start[first], sizes[known], label[first], names, scopes)
