"""The files that a process had mapped, each read once however many results need it."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from binheft.formats.binary import open_binary
from binheft.model.arrays import Ints, ints
from binheft.model.errors import BinheftError
from binheft.model.image import Image
from binheft.model.names import Names


@dataclass(frozen=True)
class Module:
    """Sorted ranges that cover an image, each with an owner: a section, or a symbol."""

    image: Image
    position: Ints
    file: Ints
    vm: Ints
    classes: Ints
    owner: Ints
    names: Names
    symbols: bool = False

    def owner_at_offset(self, offsets: Ints) -> list[bytes]:
        """The raw name of what holds each offset into the file, or empty."""
        positions = self.image.sections.at_offset(offsets)
        rows = ints(np.searchsorted(self.position, positions, "right")) - 1
        names = self.names.take(self.owner[rows]).tolist()
        return [name if row >= 0 else b"" for name, row in zip(names, rows, strict=True)]


class Modules:
    def __init__(self) -> None:
        self._read: dict[tuple[str, bool], Module | None] = {}

    def get(self, path: str, symbols: bool) -> Module | None:
        """None for a file that has gone, or is no binary, such as a JIT's code cache."""
        if (path, symbols) not in self._read:
            try:
                module = (_by_symbol if symbols else _by_section)(Path(path))
            except BinheftError:
                module = None
            self._read[path, symbols] = module
        return self._read[path, symbols]


def _by_section(path: Path) -> Module:
    image = open_binary(path).images[0]
    sections = image.sections
    owner, names = sections.label.unique()
    return Module(
        image, sections.start, sections.file_size, sections.vm_size, sections.classes, owner, names
    )


def _by_symbol(path: Path) -> Module:
    from binheft.ledger.analysis import analyse

    analysis = analyse(path)[0]
    ledger, labels = analysis.ledger, analysis.ledger.labels["symbol"]
    codes, names = labels.names.unique()
    position = analysis.attribution.position
    owner = codes[labels.codes]
    return Module(
        analysis.image, position, ledger.file, ledger.vm, ledger.classes, owner, names, True
    )
