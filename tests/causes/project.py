"""Two builds of a small library, and the causes of the difference."""

from pathlib import Path

from binheft.causes.find import find_causes
from binheft.ledger.analysis import read_ledger
from binheft.model.causes import Causes
from binheft.model.size import CAUSE_LABELS, STANDARD_VIEWS, Companions, Needs
from tests.tools import run

GCC = ("gcc", "-g", "-O2", "-fPIC", "-shared")
GXX = ("g++", *GCC[1:])


def api(count: int, body: str = "check(x); return x * {i} + y;") -> str:
    return "".join(f"int api{i}(int x, int y) {{ {body.format(i=i + 3)} }}\n" for i in range(count))


def build(folder: Path, sources: dict[str, str], *command: str) -> Path:
    """`command` is the compiler, and then what goes after the sources."""
    folder.mkdir(exist_ok=True)
    for name, text in sources.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(text)
    units = [name for name in sources if not name.endswith(".h")]
    run(command[0], *units, *command[1:], "-o", "lib.so", cwd=folder)
    return folder / "lib.so"


def causes_between(old: Path, new: Path, metric: str = "vm", files: bool = True) -> Causes:
    """Both tables must add up to the difference of the totals."""
    analyses: list = []
    ledgers = []
    for path in (old, new):
        analyses.clear()
        listing = path.with_suffix(".map")
        companions = Companions(map_file=listing if listing.exists() else None)
        needs = Needs((*STANDARD_VIEWS, *CAUSE_LABELS), keep=analyses.append)
        ledgers.append(read_ledger(path, companions, needs))
    causes = find_causes(*ledgers, metric, lambda: analyses * files)
    growth = ledgers[1].totals()[metric] - ledgers[0].totals()[metric]
    assert causes.delta == growth
    assert sum(row.delta for row in causes.rows) == growth
    assert sum(row.delta for row in causes.sources) == growth
    return causes


def edit(
    folder: Path,
    sources: dict[str, str],
    edited: dict[str, str],
    command: tuple[str, ...] = GCC,
    more: tuple[str, ...] = (),
    **options,
) -> Causes:
    """`edited` replaces or adds sources, and `more` is added to the command."""
    old = build(folder / "old", sources, *command)
    return causes_between(old, build(folder / "new", sources | edited, *command, *more), **options)


def code_size(path: Path) -> int:
    """By binutils."""
    lines = run("size", "-A", path).splitlines()
    return sum(int(line.split()[1]) for line in lines if line.startswith(".text"))
