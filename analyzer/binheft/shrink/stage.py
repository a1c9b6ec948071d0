"""The folders that builds are made in, and the record of what each trial showed.

Every build is made and run at one path, the stage, since paths end up in binaries. Trees that are
needed again wait beside it under their names.
"""

import gc
import json
import os
import shutil
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from binheft.build.fingerprint import digest
from binheft.build.source_copy import Sources, copy_sources
from binheft.build.trees import remove_tree
from binheft.files import write_atomically
from binheft.levers.toolchain import Flags

if TYPE_CHECKING:
    from _typeshed import DataclassInstance

Result = TypeVar("Result", bound="DataclassInstance")
_LABEL = "label.json"


class Tree(StrEnum):
    BASELINE = "baseline"
    """The project as it comes. Nothing changes it."""
    KEPT = "kept"
    """Compiled with the steps kept so far."""
    TRIAL = "trial"


class Stage:
    def __init__(self, home: Path, sources: Sources, build_in_root: str | None) -> None:
        self.home, self.folder, self._sources = home, home / "stage", sources
        self.root = self.folder / "source" / sources.root.relative_to(sources.top)
        self.build = self.root / build_in_root if build_in_root else self.folder / "build"
        self.recipe = self.folder / "recipe"
        self.log = self.folder / "build.log"
        """Of all that was run in the tree on the stage."""

    def flags_of(self, tree: Tree) -> Flags | None:
        """What it was built with, if it is there and whole."""
        for folder in (self.folder, self.home / tree):
            name, flags = _label(folder)
            if name == tree:
                return flags
        return None

    def present(self, tree: Tree) -> None:
        if _label(self.folder)[0] != tree:
            self._park()
            (self.home / tree).rename(self.folder)

    def start(self, like: Tree | None = None) -> None:
        """Put a copy of a tree, or else of the sources, on the stage. It has no name yet."""
        self._park()
        if like:
            unnamed = shutil.ignore_patterns(_LABEL)
            shutil.copytree(self.home / like, self.folder, symlinks=True, ignore=unnamed)
        else:
            copy_sources(self._sources, self.folder / "source")
            self.build.mkdir(exist_ok=True)

    def name(self, tree: Tree, flags: Flags) -> None:
        """Call what is on the stage by this name, in place of any other tree that has it."""
        self.drop(tree)
        write_atomically(self.folder / _LABEL, json.dumps([tree, asdict(flags)]).encode())

    def drop(self, tree: Tree) -> None:
        (self.home / tree / _LABEL).unlink(missing_ok=True)
        remove_tree(self.home / tree)

    def clear(self) -> None:
        remove_tree(self.folder)
        for tree in Tree:
            self.drop(tree)

    def _park(self) -> None:
        close_files()
        if tree := _label(self.folder)[0]:
            self.drop(tree)
            self.folder.rename(self.home / tree)
        remove_tree(self.folder)


def close_files() -> None:
    """Windows cannot move a file that is mapped, and one that we have read is until it is freed."""
    if os.name == "nt":
        gc.collect()


def _label(folder: Path) -> tuple[Tree | None, Flags | None]:
    try:
        tree, flags = json.loads((folder / _LABEL).read_bytes())
    except FileNotFoundError:
        return None, None
    return Tree(tree), Flags(**{kind: tuple(words) for kind, words in flags.items()})


class Journal:
    """A search that is run again takes the same steps, and finds their results here."""

    def __init__(self, path: Path, fingerprint: str) -> None:
        self._path, self._fingerprint = path, fingerprint
        self._results: dict[str, dict[str, Any]] = {}
        self._is_begun = False
        # One that is missing or damaged only costs the builds.
        with suppress(OSError, ValueError, KeyError, TypeError):
            self._results = json.loads(path.read_bytes())[fingerprint]
            self._is_begun = True

    def __bool__(self) -> bool:
        return self._is_begun

    def save(self) -> None:
        write_atomically(self._path, json.dumps({self._fingerprint: self._results}).encode())

    def result(self, kind: type[Result], key: object, work: Callable[[], Result]) -> Result:
        name = f"{kind.__name__}-{digest(key)}"
        if name not in self._results:
            self._results[name] = asdict(work())
            self.save()
        return kind(**self._results[name])
