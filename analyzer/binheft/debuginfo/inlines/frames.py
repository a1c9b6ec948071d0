"""What a reader of debug information finds of inlined code."""

import numpy as np

from binheft.debuginfo.spans import Spans
from binheft.model.arrays import NOWHERE, Ints
from binheft.model.errors import BinheftError
from binheft.model.frozen import frozen
from binheft.model.names import Names


class UnreadableError(BinheftError):
    """The message says why there are no frames, as a clause."""


@frozen
class Frames:
    """A frame is one copy of a function: out of line, or inlined into another frame."""

    code: Spans
    """By address, each owned by its innermost frame."""
    function: Ints
    """Of each frame. NOWHERE if it has no name."""
    caller: Ints
    """The earlier frame that each is inlined into, or NOWHERE."""
    names: Names
    home: Ints
    """For each function, the one of `files` that it is written in."""
    files: list[str]


def ends_of(links: Ints) -> Ints:
    """Where each row's chain ends. A row links to an earlier one, or to NOWHERE."""
    end = np.where(links == NOWHERE, np.arange(len(links)), links)
    while not np.array_equal(further := end[end], end):
        end = further
    return end
