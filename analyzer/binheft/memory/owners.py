"""Charging resident pages to modules, and to the sections and symbols that lie in them."""

import os
import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from binheft.ledger.selection import stand_in_notes
from binheft.memory.modules import Module, Modules, bytes_in_pages
from binheft.memory.procfs import (
    ANONYMOUS,
    EXCLUSIVE,
    FILE_BACKED,
    PAGE,
    PRESENT,
    Mapping,
    mappings_of,
    module_mappings,
)
from binheft.memory.runs import ProcessReading
from binheft.memory.views import Leaf, leaves
from binheft.model.arrays import NOWHERE, Ints, shifted
from binheft.model.memory import MemoryOptions, ResidentRow
from binheft.model.owners import Owner, Role
from binheft.model.sections import Class
from binheft.model.size import FUNCTION_LABELS, Query

_PAGE_NOTE = (
    "Resident does not mean used: memory comes in whole pages, and reading one byte of a file "
    "can bring in the 64 KiB around it. 'binheft used' shows which code ran."
)
_REST_OF_PAGES = "[rest of pages]"


@dataclass(frozen=True)
class Owners:
    rows: tuple[ResidentRow, ...]
    unread: tuple[ResidentRow, ...]
    notes: list[str]


class _Pages:
    """For each page of a module, in how many processes it is resident, and dirty."""

    def __init__(self, module: Module) -> None:
        sections = module.image.sections
        self.module = module
        self.base = module.image.base_address // PAGE * PAGE
        ends = (sections.address + sections.vm_size)[sections.address != NOWHERE]
        count = -((self.base - int(ends.max(initial=self.base))) // PAGE)
        self.resident, self.dirty = np.zeros((2, count), np.int64)

    def add(self, mapping: Mapping, load_address: int, flags: bytes) -> tuple[int, int]:
        """Returns the resident and dirty bytes of the mapping that lie in this module."""
        bits = np.frombuffer(flags, np.uint8)
        present = (bits & PRESENT) != 0
        # A page that was only read maps the kernel's page of zeros, which RSS leaves out.
        surplus = max(0, int(present.sum()) - mapping.rss // PAGE)
        present[np.flatnonzero(present & ((bits & (FILE_BACKED | EXCLUSIVE)) == 0))[:surplus]] = 0
        first = (mapping.start - load_address) // PAGE
        count = max(0, min(len(bits), len(self.resident) - first))
        dirty = present & ((bits & FILE_BACKED) == 0)
        self.resident[first : first + count] += present[:count]
        self.dirty[first : first + count] += dirty[:count]
        return int(present[:count].sum()) * PAGE, int(dirty[:count].sum()) * PAGE

    def within_ranges(self, pages: Ints) -> Ints:
        """The bytes of each of the module's ranges that lie in these pages."""
        module = self.module
        address = module.image.sections.address_of(module.ranges.position)
        return bytes_in_pages(shifted(address, -self.base), module.ledger.vm, pages)


class _Placed:
    """The pages of each module, and by path the bytes that lie in none."""

    def __init__(
        self, processes: Sequence[ProcessReading], read: Callable[[str], Module | None]
    ) -> None:
        self.pages: dict[str, _Pages] = {}
        self.resident, self.dirty = Counter[str](), Counter[str]()
        for process in processes:
            mappings = mappings_of(process.smaps)
            placed = self._place(mappings, process.pages, read) if process.pages else {}
            for mapping in mappings:
                resident, dirty = placed.get(mapping.start, (0, 0))
                self.resident[mapping.path or ANONYMOUS] += mapping.rss - resident
                self.dirty[mapping.path or ANONYMOUS] += mapping.dirty - dirty

    def _place(
        self,
        mappings: Sequence[Mapping],
        flags: dict[int, bytes],
        read: Callable[[str], Module | None],
    ) -> dict[int, tuple[int, int]]:
        placed, path, load_address = {}, "", 0
        for mapping in module_mappings(mappings):
            if mapping.path.startswith("/"):
                if (module := read(mapping.path)) is None:
                    path = ""
                    continue
                if mapping.path not in self.pages:
                    self.pages[mapping.path] = _Pages(module)
                # Small modules map their first page twice, so only a page past the end starts anew.
                past = mapping.start >= load_address + len(self.pages[mapping.path].resident) * PAGE
                if mapping.path != path or past:
                    path, load_address = mapping.path, mapping.start - mapping.offset
            if path and mapping.start in flags:
                pages = self.pages[path]
                placed[mapping.start] = pages.add(mapping, load_address, flags[mapping.start])
        return placed


def written_pages(processes: Sequence[ProcessReading], modules: Modules) -> Counter[str]:
    """The dirty bytes of each module, by name."""
    written = Counter[str]()
    for path, pages in _Placed(processes, modules.get).pages.items():
        written[Path(path).name] += int(pages.dirty.sum()) * PAGE
    return written


def resident_rows(
    processes: Sequence[ProcessReading], options: MemoryOptions, only: Path | None, modules: Modules
) -> Owners:
    """Rows that add up to the RSS. With `only`, other modules stay whole, and come after it."""
    library = only and only.resolve()

    def views_of(path: str) -> tuple[str, ...]:
        return options.views if library in (None, Path(path)) else ("module",)

    placed = _Placed(processes, lambda path: modules.get(path, views_of(path)))
    rows, unread = [], []
    for path, pages in placed.pages.items():
        name, views = Path(path).name, views_of(path)
        outside = placed.resident.pop(path), placed.dirty.pop(path)
        rows += _module_rows(pages, name, views, options.match, *outside)
        if library in (None, Path(path)):
            unread += _unread_rows(pages, name, views, options.match)
    for path, resident in placed.resident.items():
        name = Path(path).name if path.startswith("/") else path
        size = os.path.getsize(path) if os.path.isfile(path) and path.startswith("/") else None
        if resident and re.search(options.match or "", name):
            rows.append(ResidentRow(name, name, size, resident, placed.dirty[path]))
    rows.sort(key=lambda row: (-row.resident, -(row.file or 0), row.module, row.name))
    if library:
        rows.sort(key=lambda row: row.module != library.name)
    unread.sort(key=lambda row: (row.resident - (row.file or 0), row.module, row.name))

    notes = [_PAGE_NOTE]
    if not any(process.pages for process in processes):
        notes = ["This system does not say which pages are resident, so files are shown whole."]
    split = [
        own.module.ledger for path, own in placed.pages.items() if views_of(path) != ("module",)
    ]
    notes += [] if len(split) != 1 else stand_in_notes(Query(options.views), *split)
    return Owners(tuple(rows), tuple(unread), notes)


def _row(leaf: Leaf, module: str) -> ResidentRow:
    file, resident, dirty = leaf.figures
    return ResidentRow(leaf.name, module, file, resident, dirty, leaf.outer, leaf.owner)


def _module_rows(
    pages: _Pages, name: str, views: Sequence[str], match: str | None, *outside: int
) -> list[ResidentRow]:
    """`outside` is what the file's mappings hold beyond the loaded image: resident, and dirty."""
    ledger = pages.module.ledger
    resident, dirty = map(pages.within_ranges, (pages.resident, pages.dirty))
    # A row for each of 100,000 symbols that are not in memory would say nothing.
    pooled = resident if views[-1] in FUNCTION_LABELS and not match else None
    found = leaves(ledger, name, views, match, [ledger.file, resident, dirty], pooled)
    counts = zip((pages.resident, pages.dirty), outside, (resident, dirty), strict=True)
    slack = [0, *(int(own.sum()) * PAGE + more - int(known.sum()) for own, more, known in counts)]
    *outer, last = path = [name if view == "module" else _REST_OF_PAGES for view in views]
    if any(slack) and any(re.search(match or "", part) for part in path):
        if found and len(views) == 1 and views[0] == "module":
            found[0].figures[:] = map(sum, zip(found[0].figures, slack, strict=True))
        else:
            found.append(Leaf(tuple(outer), last, Owner(last, Role.POOL), slack))
    return [_row(leaf, name) for leaf in found]


def _unread_rows(
    pages: _Pages, name: str, views: Sequence[str], match: str | None
) -> list[ResidentRow]:
    ledger = pages.module.ledger
    read_only = ledger.classes == Class.RODATA
    resident = pages.within_ranges(np.minimum(pages.resident, 1))
    columns = [ledger.vm * read_only, resident * read_only, np.zeros_like(resident)]
    rows = (_row(leaf, name) for leaf in leaves(ledger, name, views, match, columns))
    return [row for row in rows if (row.file or 0) > row.resident]
