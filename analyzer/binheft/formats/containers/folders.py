"""The files of a folder on disk, and a folder to unpack into."""

import os
import re
from contextlib import suppress
from itertools import count
from pathlib import Path

from binheft.formats.containers.roles import TOOL_FOLDERS, is_library_name
from binheft.model.delivery import Omission, Skipped
from binheft.model.errors import BinheftError

_DEEPEST, _LONGEST_NAME = 32, 100
# What would leave the folder, or means something else to Windows.
_UNSAFE = re.compile(r"(^|/)(\.\.|(con|prn|aux|nul|com\d|lpt\d)(\.[^/]*)?)(/|$)|[\\:\0]", re.I)


def files_under(root: Path) -> tuple[dict[str, Path], list[Skipped]]:
    """Each file once, by its path from the root; and what was passed over."""
    files: list[Path] = []
    passed: dict[Path, Omission] = {}
    folders, real_root = [root], root.resolve()
    while folders:
        for entry in _listing(folders.pop()):
            path = Path(entry.path)
            if os.path.isfile(entry):
                files.append(path)
            elif not os.path.isdir(entry):
                if entry.is_symlink() and is_library_name(entry.name):
                    passed[path] = Omission.BROKEN_LINK
            elif entry.name in TOOL_FOLDERS:
                passed[path] = Omission.TOOL_FOLDER
            elif not entry.is_symlink():
                folders.append(path)
            elif not path.resolve().is_relative_to(real_root):
                passed[path] = Omission.LINKED_FOLDER
    by_target: dict[str, Path] = {}
    # Real files first, so that libfoo.so.1.2 is the name kept and its links are dropped.
    for file in sorted(files, key=lambda file: (file.is_symlink(), file)):
        by_target.setdefault(os.path.realpath(file), file)
    return (
        {file.relative_to(root).as_posix(): file for file in by_target.values()},
        [Skipped(path.relative_to(root).as_posix(), why) for path, why in sorted(passed.items())],
    )


def _listing(folder: Path) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as entries:
            return list(entries)
    except OSError as error:
        raise BinheftError(f"{folder}: {error.strerror}") from error


class Scratch:
    """Files keep their layout where they can, since debug files are looked for beside binaries."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._numbers = folder, count()

    def inner(self) -> "Scratch":
        return Scratch(self._folder / str(next(self._numbers)))

    def new(self, name: str) -> Path:
        """An empty file of its own, even for names that this system refuses or takes for one."""
        base = name.rpartition("/")[2]
        for folder, path in (("files", name), (str(next(self._numbers)), base)):
            if path and path.count("/") < _DEEPEST and not _UNSAFE.search(path):
                with suppress(OSError, UnicodeError):
                    return _created(self._folder / folder / path)
        tame = re.sub(r"[^\w.+-]", "_", base, flags=re.ASCII)[-_LONGEST_NAME:]
        return _created(self._folder / str(next(self._numbers)) / f"_{tame}")


def _created(file: Path) -> Path:
    file.parent.mkdir(parents=True, exist_ok=True)
    file.touch(exist_ok=False)
    return file
