"""A private copy of a project, for a build that writes beside its sources."""

import json
import os
import shutil
from collections.abc import Collection, Iterator
from itertools import filterfalse
from pathlib import Path

from binheft.build.git import git
from binheft.build.trees import anchor_links, is_build_tree, is_compiled
from binheft.files import write_atomically
from binheft.model.errors import BinheftError

_RECORD = "binheft-copied.json"
# Left in the copy, these would tell the build that it has nothing to do.
_PRODUCT_SUFFIXES = (".o", ".obj", ".lo")
_PRODUCT_NAMES = ("CMakeCache.txt", ".ninja_log")


def copy_sources(root: Path, destination: Path, skipped: Collection[Path]) -> Path:
    """Bring `destination` up to date with the project, and return the place of `root` in it.

    In a git checkout that is every file that git does not ignore; elsewhere, all under `root`.
    Times are kept, so that a second run builds only what changed.
    """
    top, listed = _checkout(root) or (root, [root])
    files = [path for start in listed for path in _files(start, frozenset(skipped))]
    folders = {folder for path in files for folder in path.parents} - {root, *root.parents}
    build_trees = set(filter(is_build_tree, folders))
    names = {
        str(path.relative_to(top))
        for path in files
        if path.suffix not in _PRODUCT_SUFFIXES
        and path.name not in _PRODUCT_NAMES
        and build_trees.isdisjoint(path.parents)
    }
    record = destination.with_name(_RECORD)
    for gone in set(json.loads(record.read_bytes()) if record.exists() else []) - names:
        (destination / gone).unlink(missing_ok=True)
    write_atomically(record, json.dumps(sorted(names)).encode())
    for name in names:
        source, target = top / name, destination / name
        if os.path.lexists(target) and _stamp(target) == _stamp(source):
            continue
        target.parent.mkdir(parents=True, exist_ok=True)
        target.unlink(missing_ok=True)
        shutil.copy2(source, target, follow_symlinks=False)
    place = destination / root.relative_to(top)
    place.mkdir(parents=True, exist_ok=True)
    anchor_links(destination, top)
    return place


def reused_libraries(destination: Path) -> list[str]:
    """Those that were copied in, and that the build since then did not make again."""
    record = destination.with_name(_RECORD)
    if not record.exists():
        return []
    return [
        name
        for name in filter(is_compiled, json.loads(record.read_bytes()))
        if (destination / name).is_file()
        and (destination / name).stat().st_mtime_ns < record.stat().st_mtime_ns
    ]


def holds_objects(folder: Path, skipped: Path | None = None) -> bool:
    for parent, subfolders, files in os.walk(folder):
        subfolders[:] = [name for name in subfolders if Path(parent, name) != skipped]
        if any(name.endswith(_PRODUCT_SUFFIXES) for name in files):
            return True
    return False


def _stamp(path: Path) -> tuple[int, int]:
    status = path.lstat()
    return status.st_mtime_ns, status.st_size


def _checkout(root: Path) -> tuple[Path, list[Path]] | None:
    """The top of the checkout and its files and submodules, if git knows the project."""
    try:
        top = Path(git(root, "rev-parse", "--show-toplevel")).resolve()
        tracked, new = (
            git(top, "ls-files", "-z", "--exclude-standard", which).split("\0")[:-1]
            for which in ("--cached", "--others")
        )
    except BinheftError:
        return None
    paths = [top / name for name in (*tracked, *filterfalse(is_compiled, new))]
    return (top, paths) if any(path.is_relative_to(root) for path in paths) else None


def _files(path: Path, skipped: frozenset[Path]) -> Iterator[Path]:
    if path.name == ".git" or not skipped.isdisjoint((path, *path.parents)):
        return
    if path.is_symlink() or path.is_file():
        yield path
    elif path.is_dir() and not (path / _RECORD).exists():
        for child in path.iterdir():
            yield from _files(child, skipped)
