"""How much read-only data has an owner, and how well DWARF and PDB agree with the linker's map.

python -m benchmarks.origins
"""

import math
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.corpus import fetch
from binheft.build.runtime import build_runtime
from binheft.build.toolchains import find_toolchain
from binheft.debuginfo.maps.reader import read_map
from binheft.debuginfo.paths import LINKER, file_name
from binheft.ledger.analysis import analyse, read_ledger
from binheft.ledger.explained import shares_of
from binheft.model.arrays import NOWHERE, Bools, filled, ints, spread
from binheft.model.ledger import Labels
from binheft.model.sections import Class

TOOLCHAINS = (
    *(("gcc", None), ("clang", None), ("mingw", None), ("clang-cl", None)),
    *(("zig", None), ("zig", "aarch64-linux-gnu"), ("zig", "aarch64-macos")),
)
CORPUS = (
    *("llvm44.so", "py311d", "stdcxx.so", "rbd.so", "python312.dll", "libcrypto-3-x64.dll"),
    *("ort23.dylib", "ort22.so", "ort23.so", "ort22.dll", "ort23.dll"),
)
_SHARES = "explained | named owner | source or object file | made by the linker"


@dataclass(frozen=True)
class Agreement:
    """Bytes of code and data."""

    mapped: int
    """That the map gives to an object."""
    attributed: int
    """Of those, that debug information gives a unit."""
    agreeing: int
    """Of those, whose unit is the source of the map's object."""


def agreement(binary: Path, map_file: Path) -> Agreement:
    """The ledger is made without the map."""
    (analysis,) = analyse(binary)
    image, ranges, units = analysis.image, analysis.attribution, analysis.ledger.labels["unit"]
    pieces = read_map(image, binary, map_file).origins[0]
    names = units.names.texts()
    unit = filled(image.sections.span, NOWHERE)
    known = units.named[units.codes]
    unit[spread(ranges.position[known], ranges.size[known])] = np.repeat(
        units.codes[known], ranges.size[known]
    )
    loaded = image.sections.classes[image.sections.index_of(pieces.position)] <= Class.TLS
    found = unit[spread(pieces.position[loaded], pieces.size[loaded])]
    listed = np.repeat(pieces.origin[loaded], pieces.size[loaded])
    same = np.array([[_is_made_from(made, name) for name in names] for made in pieces.units])
    attributed = found != NOWHERE
    return Agreement(len(found), int(attributed.sum()), int(same[listed, found][attributed].sum()))


def _is_made_from(made: str, source: str) -> bool:
    """`libz.a(lib_a-inflate.o)` is made from `src/inflate.c`."""
    made, source = (
        file_name(name).rstrip(")").rpartition("(")[2].partition(".")[0] for name in (made, source)
    )
    return f"-{made}".endswith(f"-{source}")


class Shares(NamedTuple):
    """Of read-only data in memory."""

    explained: float
    named: float
    with_unit: float
    of_linker: float

    def __str__(self) -> str:
        # Rounded down, so that 100% means every byte.
        return " | ".join(f"{math.floor(share * 1000) / 10:g}%" for share in self)


def read_only_shares(binary: Path) -> Shares:
    ledger = read_ledger(binary)
    size = ledger.vm * ints(ledger.classes == Class.RODATA)

    def share(view: str, wanted: Callable[[Labels], Bools]) -> float:
        labels = ledger.labels[view]
        return int(size[wanted(labels)[labels.codes]].sum()) / int(size.sum())

    return Shares(
        shares_of(ledger).explained or 0.0,
        share("symbol", lambda labels: labels.named),
        share("unit", lambda labels: labels.named),
        share("unit", lambda labels: labels.names.equals(LINKER.encode())),
    )


def main() -> None:
    agreements = []
    print(f"| included runtime | {_SHARES} |\n|---|--:|--:|--:|--:|")
    for name, target in TOOLCHAINS:
        title = f"{name}, {target}" if target else name
        with tempfile.TemporaryDirectory() as folder:
            build = build_runtime(find_toolchain(name, target), Path(folder))
            print(f"| {title} | {read_only_shares(build.library)} |")
            if build.map_file:
                agreements.append((title, agreement(build.library, build.map_file)))
    print(f"\n| file | {_SHARES} |\n|---|--:|--:|--:|--:|")
    for name in CORPUS:
        print(f"| {name} | {read_only_shares(fetch(name))} |")
    print("\n| included runtime | has a unit | of those, as in the map |\n|---|--:|--:|")
    for title, found in agreements:
        shares = found.attributed / found.mapped, found.agreeing / found.attributed
        print(f"| {title} | {shares[0]:.1%} | {shares[1]:.2%} |")


if __name__ == "__main__":
    main()
