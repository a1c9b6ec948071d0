"""The files that a process had mapped, each read once however many results need it."""

from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from binheft.formats.binary import open_binary
from binheft.ledger.analysis import Analysis, analysis_of
from binheft.ledger.layers import Attribution
from binheft.ledger.sections import by_section
from binheft.memory.procfs import PAGE
from binheft.model.arrays import NOWHERE, Ints, ints
from binheft.model.errors import BinheftError
from binheft.model.image import Image
from binheft.model.ledger import Ledger
from binheft.model.size import SYMBOL_VIEWS, Companions

_OF_SECTIONS = frozenset({"module", "section", "class", "segment"})


@dataclass(frozen=True)
class Module:
    """Row `i` of the ledger is range `i`."""

    image: Image
    ranges: Attribution
    ledger: Ledger

    def range_at_offset(self, offsets: Ints) -> Ints:
        return self.ranges.at(self.image.sections.at_offset(offsets))


def bytes_in_pages(starts: Ints, sizes: Ints, pages: Ints) -> Ints:
    """How much of each range lies in pages, each counted as often as `pages` says."""
    pages = np.append(pages, 0)
    before = (np.cumsum(pages) - pages) * PAGE

    def below(ends: Ints) -> Ints:
        page, rest = np.divmod(np.clip(ends, 0, (len(pages) - 1) * PAGE), PAGE)
        return ints(before[page] + pages[page] * rest)

    return np.where(starts == NOWHERE, 0, below(starts + sizes) - below(starts))


def analysed(path: str, views: Collection[str], debug_file: Path | None = None) -> Analysis:
    """With symbols, and with debug information as far as the views need it."""
    origins = bool(set(views) - _OF_SECTIONS - set(SYMBOL_VIEWS))
    image = open_binary(Path(path)).images[0]
    return analysis_of(Path(path), image, Companions(debug_file), origins, views)


class Modules:
    def __init__(self) -> None:
        self._read: dict[tuple[str, frozenset[str]], Module | None] = {}

    def get(self, path: str, views: Collection[str] = ()) -> Module | None:
        """None for a file that has gone, or is no binary, such as a JIT's code cache."""
        key = path, frozenset(views) - _OF_SECTIONS
        if key not in self._read:
            try:
                self._read[key] = _read(*key) if path.startswith("/") else None
            except BinheftError:
                self._read[key] = None
        return self._read[key]


def _read(path: str, views: Collection[str]) -> Module:
    if views:
        analysis = analysed(path, views)
        return Module(analysis.image, analysis.attribution, analysis.ledger)
    image = open_binary(Path(path)).images[0]
    return Module(image, *by_section(Path(path), image))
