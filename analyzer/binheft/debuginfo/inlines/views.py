"""Frames and lines as the named ranges of the views `inlined` and `source`, and of causes."""

from collections.abc import Callable, Collection

import numpy as np

from binheft.debuginfo.inlines.frames import Frames, ends_of
from binheft.debuginfo.paths import is_third_party
from binheft.debuginfo.spans import Spans
from binheft.model.arrays import NOWHERE, Ints, pick, run_starts
from binheft.model.names import Names
from binheft.model.ranges import NamedRanges
from binheft.model.sections import Class, Sections


def function_views(
    frames: Frames, positions: Callable[[Ints], Ints], sections: Sections, wanted: Collection[str]
) -> dict[str, NamedRanges]:
    """Empty if no code has a function. `positions` takes addresses."""
    code = _placed(frames.code, positions, sections)
    labels = {"inlined": frames.function} if "inlined" in wanted else {}
    if "author" in wanted:
        labels["author"], labels["caller"] = _own_functions(frames)
    homes = Names.of(frames.files).take(frames.home)
    return {
        view: _runs(code, function[code.owner], frames.names, homes)
        for view, function in labels.items()
        if len(code)
    }


def source_view(
    lines: Spans, files: list[str], positions: Callable[[Ints], Ints], sections: Sections
) -> dict[str, NamedRanges]:
    """Empty if no code has a line."""
    code = _placed(lines, positions, sections)
    return {"source": _runs(code, code.owner, Names.of(files))} if len(code) else {}


def _placed(spans: Spans, positions: Callable[[Ints], Ints], sections: Sections) -> Spans:
    starts = positions(spans.start)
    is_code = sections.in_class(starts, Class.CODE) & (spans.owner != NOWHERE)
    return spans.placed(np.where(is_code, starts, NOWHERE), sections)


def _own_functions(frames: Frames) -> tuple[Ints, Ints]:
    """For each frame, the two innermost inlined functions at or around it that are the project's.

    What the standard library inlines is the doing of whoever called it.
    """
    third_party = np.array([is_third_party(path) for path in frames.files], bool)
    is_own = np.append(~third_party[frames.home], False)[frames.function]
    is_own &= frames.caller != NOWHERE
    nearest = ends_of(np.where(is_own, NOWHERE, frames.caller))
    first = np.where(is_own[nearest], nearest, NOWHERE)
    second = pick(first, pick(frames.caller, first))
    return pick(frames.function, first), pick(frames.function, second)


def _runs(spans: Spans, label: Ints, names: Names, scopes: Names | None = None) -> NamedRanges:
    """The spans that have a label, each joined to the one before where they are alike."""
    opens = run_starts(label)
    opens[1:] |= spans.start[1:] != spans.end[:-1]
    first = np.flatnonzero(opens)
    sizes = np.add.reduceat(spans.size, first)
    known = label[first] != NOWHERE
    first = first[known]
    return NamedRanges(spans.start[first], sizes[known], label[first], names, scopes)
