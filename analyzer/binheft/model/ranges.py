"""How a reader or debug information adds a view."""

from binheft.model.arrays import Ints
from binheft.model.frozen import frozen
from binheft.model.names import Names


@frozen
class NamedRanges:
    """Ranges of positions, in any order. Where they overlap, the first to start wins."""

    position: Ints
    size: Ints
    label: Ints
    """For each range, an index into `names`."""
    names: Names
    scopes: Names | None = None
    """For each name, the file that tells a local one from another of its name; else empty."""
    pools: tuple[str, ...] = ()
    """Those of the names that are labels of our own."""
