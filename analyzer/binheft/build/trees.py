"""Folders that a build has written, and copies of a project."""

import os
import re
import shutil
import stat
from pathlib import Path

from binheft.formats.magic import HEAD_SIZE, FileType, file_type

BUILD_TREE_MARKS = ("CMakeCache.txt", "meson-private/coredata.dat", "CACHEDIR.TAG")
"""Of CMake, Meson and Cargo. Their trees are tied to the path where they were made."""
_COMPILED = re.compile(r"\.(l?o|obj|a|r?lib|so(\.\d+)*|dll|dylib)$", re.IGNORECASE)


def is_compiled(name: str) -> bool:
    """Left in a copy, an earlier build's object or library tells make that it has nothing to do."""
    return bool(_COMPILED.search(name))


def type_of(path: Path) -> FileType:
    with path.open("rb") as file:
        return file_type(file.read(HEAD_SIZE))


def is_binary(path: Path) -> bool:
    return type_of(path) != FileType.UNKNOWN


def is_build_tree(folder: Path) -> bool:
    return any((folder / mark).is_file() for mark in BUILD_TREE_MARKS)


def anchor_links(copy: Path, original: Path) -> None:
    """A link that leaves the project leads to the same place from its copy, and any other stays
    in the copy, so that no build writes through it into the project."""
    for folder, subfolders, files in os.walk(copy):
        for link in filter(Path.is_symlink, (Path(folder, name) for name in subfolders + files)):
            start = original / link.parent.relative_to(copy)
            goal = Path(os.path.normpath(start / link.readlink()))
            if goal.is_relative_to(original) and not goal.is_relative_to(copy):
                own = copy / goal.relative_to(original)
                goal = own if link.readlink().is_absolute() else link.readlink()
            if goal != link.readlink():
                link.unlink()
                link.symlink_to(goal)


def remove_tree(tree: Path) -> None:
    """Some builds leave read-only folders, and on Windows a read-only file cannot be deleted."""
    shutil.rmtree(tree, ignore_errors=True)
    if tree.exists():
        for folder, subfolders, files in os.walk(tree):
            for path in (Path(folder, name) for name in subfolders + files):
                if not path.is_symlink():
                    path.chmod(stat.S_IRWXU)
        shutil.rmtree(tree)
