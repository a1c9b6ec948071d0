"""A private copy of a project, for a build that writes beside its sources."""

import json
import os
import shutil
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import NamedTuple

from binheft.build.git import git
from binheft.build.trees import anchor_links, is_binary, is_build_tree, is_compiled
from binheft.files import write_atomically
from binheft.model.errors import BinheftError

OURS = ".binheft-made"
"""A file that marks a folder as one that we made, and no part of the project."""
LONG_AGO = 400_000_000
"""The time of a copy of a compiled file. Zip files cannot hold one before 1980."""
_RECORD = "binheft-copied.json"
_OBJECT_SUFFIXES = (".o", ".obj", ".lo")
# In a folder that is both source and build, these tie the build to the user's own path.
_BUILD_STATE = ("CMakeCache.txt", ".ninja_log")
_LARGEST_IGNORED_FOLDER = 64 << 20


@dataclass(frozen=True)
class Sources:
    top: Path
    root: Path
    files: tuple[Path, ...]
    notes: tuple[str, ...]


def list_sources(root: Path, skipped: Collection[Path], ignored_too: bool = False) -> Sources:
    """In a git checkout, every file that git does not ignore; elsewhere, all under `root`.

    Build trees are left out, but never a file that git tracks.
    """
    top, tracked, others = _checkout(root, ignored_too) or (root, [], [_Untracked(root)])
    passed, notes = frozenset(skipped), []
    files = [path for start in tracked for path in _files(start, passed, root)]
    for start in tracked:
        if start.is_dir() and not any(start.iterdir()):
            notes.append(f"Submodule {start.relative_to(top)} is not checked out, so it is empty.")
    for start, ignored in others:
        found = (path for path in _files(start, passed, root) if path.name not in _BUILD_STATE)
        if (own := _unless_large(found) if ignored else list(found)) is None:
            notes.append(f"{start.relative_to(top)} is large and git ignores it: not copied.")
        files += own or []
    return Sources(top, root, tuple(files), tuple(notes))


def copy_sources(sources: Sources, destination: Path) -> Path:
    """Bring `destination` up to date with the project, and return the place of its root there.

    Times are kept, so that a second run builds only what changed. Compiled files are made old,
    so that a build makes them again if it can.
    """
    top, root = sources.top, sources.root
    names = {str(path.relative_to(top)) for path in sources.files}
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
        if not target.is_symlink() and (is_compiled(name) or is_binary(target)):
            os.utime(target, (LONG_AGO, LONG_AGO))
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
        if not name.endswith(_OBJECT_SUFFIXES)
        and (destination / name).is_file()
        and (destination / name).stat().st_mtime == LONG_AGO
    ]


def holds_objects(folder: Path) -> bool:
    for parent, subfolders, files in os.walk(folder):
        subfolders[:] = [name for name in subfolders if not Path(parent, name, OURS).exists()]
        if any(name.endswith(_OBJECT_SUFFIXES) for name in files):
            return True
    return False


def _stamp(path: Path) -> tuple[int, int]:
    status = path.lstat()
    return status.st_mtime_ns, status.st_size


class _Untracked(NamedTuple):
    path: Path
    ignored: bool = False


def _checkout(root: Path, ignored_too: bool) -> tuple[Path, list[Path], list[_Untracked]] | None:
    """The top of the checkout, its files and submodules, and the rest, if git knows the project."""
    try:
        top = Path(git(root, "rev-parse", "--show-toplevel")).resolve()
        tracked, new, ignored = (
            git(top, "ls-files", "-z", "--exclude-standard", *which).split("\0")[:-1]
            for which in (["--cached"], ["--others"], ["--others", "--ignored", "--directory"])
        )
    except BinheftError:
        return None
    if not any((top / name).is_relative_to(root) for name in (*tracked, *new)):
        return None
    others = [_Untracked(top / name) for name in new if ignored_too or not is_compiled(name)]
    others += [_Untracked(top / name, ignored=True) for name in ignored if ignored_too]
    left_out = cache(lambda folder: folder.is_relative_to(top) and _is_no_source(folder, root))
    others = [other for other in others if not any(map(left_out, other.path.parents))]
    return top, [top / name for name in tracked], others


def _is_no_source(folder: Path, root: Path) -> bool:
    """A project that was configured among its own sources is still a project."""
    made = any((folder / mark).exists() for mark in (OURS, _RECORD, "pyvenv.cfg"))
    built = is_build_tree(folder) and not (folder / "CMakeLists.txt").exists()
    return (made or built) and not root.is_relative_to(folder)


def _files(path: Path, skipped: frozenset[Path], root: Path) -> Iterator[Path]:
    if path.name == ".git" or path in skipped:
        return
    if path.is_symlink() or path.is_file():
        yield path
    elif path.is_dir() and not _is_no_source(path, root):
        for child in path.iterdir():
            yield from _files(child, skipped, root)


def _unless_large(files: Iterator[Path]) -> list[Path] | None:
    taken, size = [], 0
    for path in files:
        taken.append(path)
        if (size := size + path.lstat().st_size) > _LARGEST_IGNORED_FOLDER:
            return None
    return taken


def own_folder(folder: Path) -> Path:
    """Make a folder that git and copies of the project pass over."""
    for name, content in ((OURS, b""), (".gitignore", b"*\n")):
        write_atomically(folder / name, content)
    return folder
