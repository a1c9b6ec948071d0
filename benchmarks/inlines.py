"""The views `inlined` and `source` against llvm-symbolizer, and their time against Bloaty's.

python -m benchmarks.inlines [--no-time] [FILE...]

A file has DWARF, and is a path or a name in the corpus. Bytes of code are drawn at random, and
count where llvm-symbolizer has a source line for them. A function agrees when the two names
demangle alike or are aliases of one symbol; a file, when the paths are the same.
"""

import argparse
import json
import posixpath
import re
import subprocess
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
        found = agreement(path)
        print(
            f"| {path.name} | {found.described:.1%} has a line | functions {found.functions:.2%} "
            f"| files {found.files:.2%} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
