"""Charging resident pages to modules, and to the sections and symbols that lie in them."""

import os
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from binheft.memory.modules import Module, Modules
from binheft.memory.procfs import (
    EXCLUSIVE,
    FILE_BACKED,
    PAGE,
    PRESENT,
    Mapping,
    mappings_of,
    module_mappings,
)
from binheft.memory.runs import ProcessReading
from binheft.model.arrays import NOWHERE, Ints, ints, sum_by
from binheft.model.memory import ResidentRow
from binheft.model.sections import Class

_PAGE_NOTE = (
    "Resident does not mean used: memory comes in whole pages, and reading one byte of a file "
    "can bring in the 64 KiB around it."
)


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
        self.resident, self.dirty = np.zeros((2, count + 1), np.int64)

    def add(self, mapping: Mapping, load_address: int, flags: bytes) -> tuple[int, int]:
        """Returns the resident and dirty bytes of the mapping that lie in this module."""
        bits = np.frombuffer(flags, np.uint8)
        present = (bits & PRESENT) != 0
        # A page that was only read maps the kernel's page of zeros, which RSS leaves out.
        surplus = max(0, int(present.sum()) - mapping.rss // PAGE)
        present[np.flatnonzero(present & ((bits & (FILE_BACKED | EXCLUSIVE)) == 0))[:surplus]] = 0
        first = (mapping.start - load_address) // PAGE
        count = max(0, min(len(bits), len(self.resident) - 1 - first))
        dirty = present & ((bits & FILE_BACKED) == 0)
        self.resident[first : first + count] += present[:count]
        self.dirty[first : first + count] += dirty[:count]
        return int(present[:count].sum()) * PAGE, int(dirty[:count].sum()) * PAGE

    def within_ranges(self, pages: Ints) -> Ints:
        """The bytes of each of the module's ranges that lie in these pages."""
        module = self.module
        address = module.image.sections.address_of(module.position)
        before = (np.cumsum(pages) - pages) * PAGE

        def below(addresses: Ints) -> Ints:
            page, rest = np.divmod(np.clip(addresses - self.base, 0, (len(pages) - 1) * PAGE), PAGE)
            return ints(before[page] + pages[page] * rest)

        return np.where(address == NOWHERE, 0, below(address + module.vm) - below(address))


def resident_rows(
    processes: Sequence[ProcessReading], view: str, only: Path | None, modules: Modules
) -> Owners:
    """Rows that add up to the RSS. With `only`, other modules stay whole, and come after it."""

    def view_of(path: str) -> str:
        return view if only is None or path == str(only.resolve()) else "module"

    pages: dict[str, _Pages] = {}
    others: dict[str, list[int]] = defaultdict(lambda: [0, 0])
    notes = [_PAGE_NOTE]
    for process in processes:
        mappings = mappings_of(process.smaps)
        placed: dict[int, tuple[int, int]] = {}
        path, load_address = "", 0
        for mapping in module_mappings(mappings):
            if mapping.path.startswith("/"):
                module = modules.get(mapping.path, view_of(mapping.path) == "symbol")
                if module is None or not process.pages:
                    path = ""
                    continue
                if mapping.path not in pages:
                    pages[mapping.path] = _Pages(module)
                # Small modules map their first page twice, so only a page past the end starts anew.
                past = (
                    mapping.start >= load_address + (len(pages[mapping.path].resident) - 1) * PAGE
                )
                if mapping.path != path or past:
                    path, load_address = mapping.path, mapping.start - mapping.offset
            if path and mapping.start in process.pages:
                flags = process.pages[mapping.start]
                placed[mapping.start] = pages[path].add(mapping, load_address, flags)
        for mapping in mappings:
            resident, dirty = placed.get(mapping.start, (0, 0))
            others[mapping.path or "[anonymous]"][0] += mapping.rss - resident
            others[mapping.path or "[anonymous]"][1] += mapping.dirty - dirty
    if not any(process.pages for process in processes):
        notes = ["This system does not say which pages are resident, so files are shown whole."]

    rows, unread = [], []
    for path, module_pages in pages.items():
        whole = view_of(path) == "module"
        rows += _module_rows(module_pages, Path(path).name, whole, others.pop(path))
        unread += _unread_rows(module_pages, Path(path).name, whole)
    for path, (resident, dirty) in others.items():
        name = Path(path).name if path.startswith("/") else path
        size = os.path.getsize(path) if os.path.isfile(path) and path.startswith("/") else None
        if resident:
            rows.append(ResidentRow(name, name, size, resident, dirty))
    rows.sort(key=lambda row: (-row.resident, -(row.file or 0), row.module, row.name))
    if only is not None:
        library = only.resolve().name
        unread = [row for row in unread if row.module == library]
        rows.sort(key=lambda row: row.module != library)
    unread.sort(key=lambda row: (row.resident - (row.file or 0), row.module, row.name))
    return Owners(tuple(rows), tuple(unread), notes)


def _module_rows(pages: _Pages, name: str, whole: bool, outside: list[int]) -> list[ResidentRow]:
    """`outside` is what the file's mappings hold beyond the loaded image."""
    module = pages.module
    all_resident = int(pages.resident.sum()) * PAGE + outside[0]
    all_dirty = int(pages.dirty.sum()) * PAGE + outside[1]
    if whole:
        return [ResidentRow(name, name, int(module.file.sum()), all_resident, all_dirty)]
    file, resident, dirty = (
        sum_by(module.owner, values, len(module.names))
        for values in (module.file, *map(pages.within_ranges, (pages.resident, pages.dirty)))
    )
    # A row for each of 100,000 symbols that are not in memory would say nothing.
    shown = resident > 0 if module.symbols else (resident > 0) | (file > 0)
    rows = _named_rows(module, name, ints(np.flatnonzero(shown)), file, resident, dirty)
    if absent := int(file[~shown].sum()):
        rows.append(ResidentRow("[not resident]", name, absent, 0, 0))
    if slack := all_resident - int(resident.sum()):
        rows.append(ResidentRow("[rest of pages]", name, 0, slack, all_dirty - int(dirty.sum())))
    return rows


def _unread_rows(pages: _Pages, name: str, whole: bool) -> list[ResidentRow]:
    module = pages.module
    read_only = module.classes == Class.RODATA
    size, resident = (
        sum_by(module.owner[read_only], values[read_only], len(module.names))
        for values in (module.vm, pages.within_ranges(np.minimum(pages.resident, 1)))
    )
    absent = ints(np.flatnonzero(size > resident))
    if whole and len(absent):
        return [ResidentRow(name, name, int(size.sum()), int(resident.sum()), 0)]
    return _named_rows(module, name, absent, size, resident, np.zeros_like(size))


def _named_rows(module: Module, name: str, owners: Ints, *columns: Ints) -> list[ResidentRow]:
    from binheft.ledger.demangle import display_name

    raw = module.names.take(owners)
    names = list(map(display_name, raw.tolist())) if module.symbols else raw.texts()
    figures = zip(names, *(column[owners].tolist() for column in columns), strict=True)
    return [ResidentRow(owner, name, *sizes) for owner, *sizes in figures]
