"""How many planted renames `compare` finds in real libraries, and how many pairs are false.

python -m benchmarks.renames [FILE...]

Two copies of a library are made with objcopy. Each loses the names of other symbols, which then
look added or removed, and in the second some are given names that share nothing with the old.
"""

import random
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

from benchmarks.corpus import fetch
from binheft.ledger.analysis import read_ledger
from binheft.ledger.comparison import compare_ledgers
from binheft.model.size import Needs, Query

_FILES = ("py311d", "stdcxx.so")
_RENAMED = 100
_ADDED_AND_REMOVED = (10, 150)
_LEAST_SIZE = 48


def _symbols(path: Path) -> list[str]:
    """Those that are alone at their address and with their name, and not tiny."""
    listing = subprocess.run(["nm", "-S", path], capture_output=True, text=True, check=True).stdout
    rows = [row for row in map(str.split, listing.splitlines()) if len(row) == 4]
    uses = Counter(word for address, _, _, name in rows for word in (address, name.split(".")[0]))
    return [
        name
        for address, size, kind, name in rows
        if uses[address] == uses[name] == 1 and kind.islower() and int(size, 16) >= _LEAST_SIZE
    ]


def measure(path: Path, others: int, folder: Path) -> str:
    names = _symbols(path)
    chosen = random.Random(0).sample(names, _RENAMED + 2 * others)
    planted = {old: f"q{number}" for number, old in enumerate(chosen[:_RENAMED])}
    added, removed = chosen[_RENAMED::2], chosen[_RENAMED + 1 :: 2]
    renames = [f"--redefine-sym={old}={new}" for old, new in planted.items()]
    before, after = folder / "before", folder / "after"
    for copy, lost, flags in ((before, added, []), (after, removed, renames)):
        stripped = [f"--strip-symbol={name}" for name in lost]
        subprocess.run(["objcopy", "--strip-debug", *stripped, *flags, path, copy], check=True)
    old, new = (read_ledger(copy, needs=Needs(("symbol",))) for copy in (before, after))
    rows = compare_ledgers(old, new, Query(("symbol",), top=0)).rows
    found = {row.owner.symbol: row.renamed_to for row in rows if row.renamed_to}
    right = sum(planted.get(symbol) == name for symbol, name in found.items())
    return f"| {path.name} | {others} | {right} of {_RENAMED} | {len(found) - right} |"


def main(files: list[str]) -> None:
    print("| file | added, and removed | renames found | false pairs |\n|---|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as folder:
        for path in map(Path, files) if files else map(fetch, _FILES):
            for others in _ADDED_AND_REMOVED:
                print(measure(path, others, Path(folder)))


if __name__ == "__main__":
    main(sys.argv[1:])
