"""Naming the source file of a symbol as a reviewer knows it."""

import itertools
import os
import re
from collections.abc import Collection, Iterator
from pathlib import Path

import numpy as np

from binheft.formats.binary import open_binary, reading
from binheft.ledger.demangle import display_name
from binheft.model.errors import BinheftError
from binheft.model.ledger import Ledger
from binheft.model.names import Names, to_text
from binheft.model.symbols import SymbolFlag

_MOST_OBJECTS = 500
_MOST_FOLDERS = 2000


def source_name(unit: str) -> str:
    """From the current folder, where it is inside that. Empty when it names no source."""
    # Without debug information, rustc names only the batch that it compiled a symbol in.
    if re.search(r"-cgu\.\d+$", unit):
        return ""
    return unit.removeprefix(to_text(os.fsencode(f"{Path.cwd().as_posix()}/")))


def units_of_symbols(ledger: Ledger) -> Names:
    """For each code of the ledger's symbols, the unit that it is from, or nothing."""
    symbols, units = ledger.labels["symbol"], ledger.labels["unit"]
    # The last row written for a symbol is its largest, which is its own code or data.
    order = np.argsort(ledger.vm, kind="stable")
    unit = np.zeros(len(symbols.names), int)
    unit[symbols.codes[order]] = units.codes[order]
    return units.names.only(units.named).take(unit)


def defining_objects(binary: Path, names: Collection[str]) -> dict[str, str]:
    """For a build without debug information: the object near `binary` that defines each name.

    A name that several objects define is left out.
    """
    found: dict[str, list[str]] = {}
    for path in itertools.islice(_objects_under(binary.parent), _MOST_OBJECTS):
        try:
            with reading(path):
                symbols = open_binary(path).images[0].symbols
        except BinheftError:
            continue
        defined = symbols.name.take(symbols.has(SymbolFlag.GLOBAL) & (symbols.position >= 0))
        for name in set(map(display_name, defined.tolist())).intersection(names):
            found.setdefault(name, []).append(_object_name(path))
    return {name: objects[0] for name, objects in found.items() if len(set(objects)) == 1}


def _objects_under(folder: Path) -> Iterator[Path]:
    """The newest first: they are the ones that a change rebuilt."""
    objects = [
        Path(parent, name)
        for parent, _, names in itertools.islice(os.walk(folder), _MOST_FOLDERS)
        for name in names
        if name.endswith((".o", ".obj"))
    ]
    return iter(sorted(filter(Path.is_file, objects), key=lambda path: -path.stat().st_mtime))


def _object_name(path: Path) -> str:
    """CMake compiles src/a.c to CMakeFiles/TARGET.dir/src/a.c.o."""
    _, found, source = path.with_suffix("").as_posix().rpartition(".dir/")
    return source if found and "." in source else path.as_posix()
