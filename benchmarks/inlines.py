"""The views `inlined` and `source` against llvm-symbolizer, and their time against Bloaty's.

python -m benchmarks.inlines [--no-time] [FILE...]

A file has DWARF, and is a path or a name in the corpus. Bytes of code are drawn at random, and
count where llvm-symbolizer has a source line for them. A function agrees when the two names
demangle alike or are aliases of one symbol; a file, when the paths are the same.

A .dll with a PDB beside it is held against the inline sites that llvm-pdbutil lists, on every byte
of its procedures. llvm-symbolizer misses many of MSVC's sites.
"""

import argparse
import json
import posixpath
import re
import subprocess
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.corpus import fetch
from benchmarks.timing import BINHEFT, interleaved
from binheft.formats.binary import open_binary
from binheft.ledger.analysis import analysis_of
from binheft.ledger.demangle import display_name
from binheft.model.sections import Class
from binheft.model.size import Companions

CORPUS = ("py311d", "stdcxx.so", "rbd.so")
_SAMPLES = 20_000
_CLONE = re.compile(r"(?:\.(?:cold|part|isra|constprop|lto_priv|localalias|llvm|\d+))+$|@.*GLIBC.*")
_PDB_RECORD = re.compile(
    r"S_[GL]PROC32 .*?`(?P<procedure>.*)`\n.*addr = (?P<section>\d+):(?P<offset>\d+), code size = "
    r"(?P<size>\d+)|inlinee = \w+ \((?P<inlinee>.*)\), parent|code (?P<end>end )?0x(?P<code>\w+)"
)
_PDB_NAME_LENGTH = 32


class Agreement(NamedTuple):
    """Shares of the bytes drawn."""

    described: float
    functions: float
    files: float


def _plain(name: bytes) -> str:
    return display_name(_CLONE.sub("", name.decode()).encode())


def agreement(path: Path, samples: int = _SAMPLES) -> Agreement:
    image = open_binary(path).images[0]
    analysis = analysis_of(path, image, Companions(), views=("inlined", "source"))
    ledger, ranges = analysis.ledger, analysis.attribution
    code = np.flatnonzero(ledger.classes == Class.CODE)
    random = np.random.default_rng(0)
    rows = random.choice(code, samples, p=ledger.vm[code] / ledger.vm[code].sum())
    addresses = image.sections.address_of(ranges.position[rows] + random.integers(ledger.vm[rows]))
    command = ["llvm-symbolizer-19", f"--obj={path}", "--output-style=JSON", "--no-demangle"]
    asked = "\n".join(map(hex, addresses.tolist()))
    answers = subprocess.run(command, input=asked, capture_output=True, text=True, check=True)

    symbols = analysis.symbols
    places: dict[str, set[int]] = {}
    for name, position in zip(symbols.name.texts(), symbols.position.tolist(), strict=True):
        places.setdefault(name, set()).update([position] * (position >= 0))
    described = functions = files = 0
    inlined, source = ledger.labels["inlined"], ledger.labels["source"]
    for row, line in zip(rows.tolist(), answers.stdout.splitlines(), strict=True):
        frame = json.loads(line)["Symbol"][0]
        if not frame["Line"] or not frame["FunctionName"]:
            continue
        described += 1
        ours, theirs = inlined.names.raw(inlined.codes[row]), frame["FunctionName"]
        is_alias = bool(places.get(ours.decode(), set()) & places.get(theirs, set()))
        functions += is_alias or _plain(theirs.encode()) == _plain(ours)
        file = posixpath.normpath(frame["FileName"])
        files += _same_file(file, source.names.text(source.codes[row]))
    return Agreement(described / samples, functions / described, files / described)


def agreement_with_pdb(path: Path) -> float:
    image = open_binary(path).images[0]
    analysis = analysis_of(path, image, Companions(), views=("inlined",))
    command = ["llvm-pdbutil-19", "dump", "--symbols", str(path.with_suffix(".pdb"))]
    dump = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    starts = image.sections.start
    theirs, names = np.full(image.sections.span, -1), list[str]()
    procedure, opened = 0, None
    # A site is listed after those around it, so the innermost is written last.
    for found in _PDB_RECORD.finditer(dump):
        if name := found["procedure"] or found["inlinee"]:
            names.append(name.removesuffix("..."))
        if found["procedure"]:
            procedure = starts[int(found["section"]) - 1] + int(found["offset"])
            theirs[procedure : procedure + int(found["size"])] = len(names) - 1
        elif found["code"]:
            at = procedure + int(found["code"], 16)
            if opened is not None:
                theirs[opened:at] = len(names) - 1
            opened = None if found["end"] else at
    labels, described = analysis.ledger.labels["inlined"], np.flatnonzero(theirs >= 0)
    rows = np.searchsorted(analysis.attribution.position, described, "right") - 1
    pairs = Counter(zip(labels.codes[rows].tolist(), theirs[described].tolist(), strict=True))
    ours = [display_name(name) for name in labels.names.tolist()]
    same = sum(count for (own, other), count in pairs.items() if _names(ours[own], names[other]))
    return same / len(described)


def _names(ours: str, theirs: str) -> bool:
    """llvm-pdbutil gives an inlinee no scope or parameters, and cuts it short."""
    is_cut = len(theirs) == _PDB_NAME_LENGTH
    return bool(re.search(rf"(?<!\w){re.escape(theirs)}" + r"(?!\w)" * (not is_cut), ours))


def _same_file(theirs: str, ours: str) -> bool:
    """llvm-symbolizer puts a unit's folder before a path that -ffile-prefix-map has remapped."""
    return theirs == ours or (not theirs.startswith("/") and theirs.endswith(f"/{ours}"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--no-time", action="store_true", help="agreement alone")
    parser.add_argument("files", nargs="*", default=CORPUS, metavar="FILE")
    arguments = parser.parse_args()
    paths = [Path(name) if Path(name).exists() else fetch(name) for name in arguments.files]
    # First, since a process inherits the peak memory of the one that starts it.
    for path in [] if arguments.no_time else paths:
        commands = {view: [*BINHEFT, "size", path, "--by", view] for view in ("inlined", "source")}
        commands["Bloaty"] = ["bloaty", "-d", "inlines", path]
        costs = interleaved(commands, runs=1 if path.stat().st_size > 100 << 20 else 3)
        cells = (
            f"{name} {cost.seconds:.2f} s, {cost.peak >> 20} MiB" for name, cost in costs.items()
        )
        print(f"| {path.name} | {' | '.join(cells)} |", flush=True)
    for path in paths:
        if path.suffix == ".dll" and path.with_suffix(".pdb").exists():
            print(f"| {path.name} | functions {agreement_with_pdb(path):.2%} |", flush=True)
            continue
        found = agreement(path)
        print(
            f"| {path.name} | {found.described:.1%} has a line | functions {found.functions:.2%} "
            f"| files {found.files:.2%} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
