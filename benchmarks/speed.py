"""binheft beside the peers on PATH: CPU time, peak memory and the share of loaded bytes named.

python -m benchmarks.speed [--runs N] [--match TEXT]
"""

import argparse
import csv
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from benchmarks.corpus import fetch
from benchmarks.timing import BINHEFT, Command, Cost, cost_of, interleaved

_BLOATY_VIEWS = {
    "section": "sections",
    "symbol": "symbols",
    "unit": "compileunits",
    "inlined": "inlines",
}
_UNREAD_BY_BLOATY = (".dll", ".lib")
_LINKED_ELF = (".so", "")
_EXCEEDED = "code=1KiB"
_PACKAGED = (
    "llvm43.so", "llvm44.so", "ort22.so", "ort23.so", "ort22.dll", "ort23.dll", "ort22.dylib",
    "ort23.dylib", "py311d", "stdcxx.so",
)  # fmt: skip


@dataclass(frozen=True)
class Work:
    view: str
    """Or `savings`."""
    files: tuple[str, ...]
    """Two are compared."""

    def __str__(self) -> str:
        what = {"savings": "savings", "inlined": "inlined code"}.get(self.view, f"{self.view}s")
        return f"{what} of {' against '.join(reversed(self.files))}"

    def commands(self) -> dict[str, Command]:
        *before, after = map(fetch, self.files)
        if self.view == "savings":
            return {"binheft": [*BINHEFT, "savings", after]}
        ours: Command = ["compare" if before else "size", *before, after, "--by", self.view]
        commands: dict[str, Command] = {"binheft": [*BINHEFT, *ours]}
        if shutil.which("bloaty") and after.suffix not in _UNREAD_BY_BLOATY:
            base: Command = ["--", *before] if before else []
            commands["bloaty"] = ["bloaty", "-d", _BLOATY_VIEWS[self.view], after, *base]
        if self.view == "section":
            commands["llvm-size"] = ["llvm-size", "-A", after]
            commands["import numpy"] = [sys.executable, "-c", "import numpy"]
        elif self.view == "symbol" and not before:
            commands["llvm-nm"] = ["llvm-nm", "--quiet", "--demangle", after]
        return commands


WORK = (
    Work("symbol", ("llvm44.so",)),
    Work("symbol", ("llvm43.so", "llvm44.so")),
    Work("unit", ("rbd.so",)),
    *(Work("symbol", (name,)) for name in ("codegen.a", "rbd.so", "py311d", "ort23.dylib")),
    *(Work("symbol", (name,)) for name in ("python312.dll", "protobuf.lib")),
    *(Work("inlined", (name,)) for name in ("py311d", "stdcxx.so", "rbd.so")),
    Work("savings", ("llvm44.so",)),
    *(Work("section", (name,)) for name in ("llvm44.so", "ort23.so", "ort23.dll", "python312.dll")),
)


def _lines(command: Command) -> Iterator[str]:
    with subprocess.Popen(command, stdout=subprocess.PIPE, errors="replace") as process:
        yield from process.stdout or ()


def _named_and_loaded(command: Command, column: str) -> tuple[int, int]:
    """Both tools put what they cannot name in brackets."""
    rows = csv.reader(_lines(command))
    at = next(rows).index(column)
    named = loaded = 0
    for row in rows:
        loaded += int(row[at])
        named += 0 if row[0].startswith("[") else int(row[at])
    return named, loaded


def _listed_by_nm(command: Command) -> int:
    """Aliases count once."""
    total, previous = 0, ""
    for line in _lines(command):
        if (entry := re.match(r"([0-9a-f]+ ([0-9a-f]+)) ", line)) and entry[1] != previous:
            total, previous = total + int(entry[2], 16), entry[1]
    return total


def named_shares(work: Work, commands: dict[str, Command]) -> dict[str, float]:
    """From runs of their own, since the timed ones print only the largest rows."""
    if work.view not in ("symbol", "unit") or len(work.files) > 1:
        return {}
    named, loaded = _named_and_loaded([*commands["binheft"], "--top=0", "--format=csv"], "vm")
    shares = {"binheft": named / loaded}
    if "bloaty" in commands:
        named, own = _named_and_loaded([*commands["bloaty"], "-n", "0", "--csv"], "vmsize")
        shares["bloaty"] = named / own
    if "llvm-nm" in commands and Path(work.files[0]).suffix in _LINKED_ELF:
        shares["llvm-nm"] = _listed_by_nm(["llvm-nm", "-nS", fetch(work.files[0])]) / loaded
    return shares


def _cell(cost: Cost, share: float | None) -> str:
    named = "" if share is None else f", {share:.1%}"
    return f"{cost.seconds:.2f} s, {cost.peak / 2**20:.0f} MiB{named}"


def _row(work: Work, runs: int) -> str:
    commands = work.commands()
    costs, shares = interleaved(commands, runs), named_shares(work, commands)
    cells = {tool: _cell(cost, shares.get(tool)) for tool, cost in costs.items()}
    ratios = ["", ""]
    if peer := costs.get("bloaty"):
        ours = costs["binheft"]
        ratios = [f"{peer.seconds / ours.seconds:.1f}×", f"{ours.peak / peer.peak:.2f}×"]
    main = [cells.pop("binheft"), cells.pop("bloaty", "")]
    others = "; ".join(f"{tool}: {cell}" for tool, cell in cells.items())
    return f"| {' | '.join([str(work), *main, *ratios, others])} |"


def _waiting_rows(runs: int, folder: Path) -> Iterator[str]:
    """What CI runs, as multiples of listing the symbols of llvm44.so in the same rounds."""
    old, new, baseline = fetch("llvm43.so"), fetch("llvm44.so"), folder / "baseline.binheft"
    cost_of([*BINHEFT, "snapshot", old, "--output", baseline])
    package = folder / "package"
    package.mkdir()
    for name in _PACKAGED:
        shutil.copy(fetch(name), package)
    report: Command = ["compare", old, new, "--by", "symbol", "--output", folder / "change.html"]
    work: dict[str, Command] = {
        "symbols of llvm44.so": ["size", new, "--by", "symbol"],
        "snapshot of llvm43.so": ["snapshot", old, "--output", folder / "again.binheft"],
        "a failing gate on llvm44.so, with its causes": [
            "gate", new, "--baseline", baseline, "--max-growth", _EXCEEDED,
        ],
        "their comparison as HTML": report,
        "the same with `--causes`": [*report, "--causes"],
    }  # fmt: skip
    costs = interleaved({name: [*BINHEFT, *words] for name, words in work.items()}, runs)
    for name, cost in costs.items():
        multiple = cost.seconds / costs["symbols of llvm44.so"].seconds
        yield f"| {name} | {_cell(cost, None)} | {multiple:.1f}× |"
    large = cost_of([*BINHEFT, "size", fetch("dnnl.lib"), "--by", "symbol"])
    yield f"| symbols of dnnl.lib, one run | {_cell(large, None)} | |"
    listing: Command = [*BINHEFT, "size", package, "--by", "symbol"]
    one_core: Command = ["taskset", "--cpu-list", str(min(os.sched_getaffinity(0))), *listing]
    one, every = (
        cost.wall_seconds for cost in interleaved({"1": one_core, "all": listing}, runs).values()
    )
    yield (
        f"| symbols of a folder of {len(_PACKAGED)} libraries, wall time | {every:.2f} s on "
        f"{os.cpu_count()} cores, {one:.2f} s on one | {one / every:.2f}× as fast |"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--match", default="", help="only the work whose name holds this text")
    arguments = parser.parse_args()
    print("| work | binheft | Bloaty | speed | memory | others |\n|---|---|---|--:|--:|---|")
    for work in WORK:
        if arguments.match in str(work):
            print(_row(work, arguments.runs), flush=True)
    if arguments.match in "what CI runs":
        print("\n| what CI runs | binheft | multiple |\n|---|---|--:|")
        with tempfile.TemporaryDirectory() as folder:
            for row in _waiting_rows(arguments.runs, Path(folder)):
                print(row, flush=True)


if __name__ == "__main__":
    main()
