"""Building a project at any revision, and remembering what each build weighed.

Every revision is built, read and run at one path, the stage. Paths end up in `__FILE__`, debug
information, run paths and Rust's hashes, so two paths would make two different binaries.
"""

import hashlib
import os
import re
import shutil
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from binheft import __version__
from binheft.build.checkout import check_out, copy_working_tree
from binheft.build.commands import Progress, shown
from binheft.build.git import GitError, Repository
from binheft.build.products import read_product
from binheft.build.project import Project, build_project, is_linked
from binheft.build.toolchains import version_text
from binheft.build.trees import anchor_links, remove_tree
from binheft.cache import cache_folder
from binheft.ledger.load import Parts, parts_of
from binheft.ledger.snapshot import read_snapshot, write_snapshot
from binheft.model.errors import BinheftError
from binheft.model.history import Revision
from binheft.model.snapshot import Artifact, Binary, Snapshot

_KEPT_TREES = 4
_WORKING_KEY = "working-tree"
_TOOLS = ("cc", "c++", "gcc", "g++", "clang", "clang++", "cl", "ld", "ld.lld", "link", "rustc")
_BUILD_VARIABLES = re.compile(
    r"CC|CXX|AR|LD|CL|LINK|(?!MAKE|M)\w*FLAGS|CMAKE_\w+|CARGO_(PROFILE|BUILD)_\w+|RUSTUP_TOOLCHAIN"
    r"|CPATH|LIBRARY_PATH|PKG_CONFIG_PATH|SDKROOT|MACOSX_DEPLOYMENT_TARGET|INCLUDE|LIB"
)


def repository_of(project: Project) -> Repository:
    """The one that holds the config, or else the one that we are in."""
    try:
        return Repository.around(project.root)
    except GitError:
        return Repository.around(Path.cwd())


class Stage:
    """One repository's part of the cache. Use it through `open_stage`."""

    def __init__(
        self, repository: Repository, project: Project, rebuild: bool, progress: Progress
    ) -> None:
        self.home = cache_folder("revisions", _digest(repository.root))
        self.folder = self.home / "stage"
        self.build = self.folder / "build"
        self._source = self.folder / "source"
        inside = project.root.is_relative_to(repository.root)
        within = project.root.relative_to(repository.root) if inside else Path()
        self.project = replace(project, root=self._source / within)
        self._repository, self._rebuild, self._progress = repository, rebuild, progress
        self._recipe = _recipe(self.project)
        self._staged: Path | None = None
        self._built: set[str] = set()

    def binaries(self, revision: Revision, runnable: bool = False, step: str = "") -> Parts:
        """The revision's binaries, built unless cached. `runnable` keeps its tree for `present`."""
        key = self._key(revision)
        record, tree = self.home / f"{key}.snapshot", self._tree(revision)
        trusted = key in self._built or (revision.commit and not self._rebuild)
        if trusted and (not runnable or tree == self._staged or tree.is_dir()):
            # A record that is missing or damaged is made again.
            with suppress(BinheftError):
                parts = _read_parts(record, revision)
                self._progress(f"{step}using the cached build of {revision.label}")
                if runnable:
                    self.present(revision)
                return parts
        self.clear()
        remove_tree(tree)
        record.unlink(missing_ok=True)
        write_snapshot(self._built_snapshot(revision, step), record)
        self._built.add(key)
        self._staged = tree if runnable else None
        return _read_parts(record, revision)

    def present(self, revision: Revision) -> None:
        """Put a runnable revision's files where they were built."""
        tree = self._tree(revision)
        if tree != self._staged:
            self._park()
            tree.rename(self.folder)
            self._staged = tree

    def clear(self) -> None:
        """Empty the stage, and drop all but the trees last used."""
        self._park()
        trees = sorted(self.home.glob("*.tree"), key=lambda tree: -tree.stat().st_mtime_ns)
        for tree in trees[_KEPT_TREES:]:
            remove_tree(tree)

    def _park(self) -> None:
        tree, self._staged = self._staged, None
        if tree is None:
            remove_tree(self.folder)
        else:
            self.folder.rename(tree).touch()

    def _key(self, revision: Revision) -> str:
        return (
            f"{revision.label}-{_digest(revision.commit, self._recipe)}"
            if revision.commit
            else _WORKING_KEY
        )

    def _tree(self, revision: Revision) -> Path:
        return self.home / f"{self._key(revision)}.tree"

    def _built_snapshot(self, revision: Revision, step: str) -> Snapshot:
        notes = []
        if revision.commit:
            empty = check_out(self._repository.root, revision.commit, self._source)
            notes = [
                f"Submodule {path} is not checked out, so it was left empty." for path in empty
            ]
        else:
            copy_working_tree(self._repository.root, self._source)
        anchor_links(self._source, self._repository.root)
        if not self.project.root.is_dir():
            missing = self.project.root.relative_to(self._source)
            raise BinheftError(f"{revision.label} has no folder {missing} to build in")
        log = self.home / f"{self._key(revision)}.log"
        log.unlink(missing_ok=True)
        made = build_project(
            self.project,
            what=f"building {revision.label}",
            build=self.build,
            log=log,
            progress=lambda text: self._progress(step + text),
        )
        # An archive's bytes are in the file linked from it, and would count twice.
        linked = [path for path in made if is_linked(path)] or made
        notes += [
            f"{path.name} is left out: only linked files count."
            for path in made
            if path not in linked
        ]
        artifacts = [self._artifact(path) for path in linked]
        return Snapshot((replace(artifacts[0], notes=tuple(notes)), *artifacts[1:]))

    def _artifact(self, path: Path) -> Artifact:
        if not path.resolve().is_relative_to(self.folder):
            raise BinheftError(
                f"{path}: is outside the revision's own folders, so builds would share it; "
                "in [build], use relative paths or $BINHEFT_BUILD"
            )
        place = path.parent.resolve() / path.name
        base = next(f for f in (self.build, self._source, place.parent) if place.is_relative_to(f))
        ledger = read_product(path).ledger
        return Artifact(place.relative_to(base).as_posix(), (Binary("", ledger),))


@contextmanager
def open_stage(
    repository: Repository, project: Project, rebuild: bool, progress: Progress
) -> Iterator[Stage]:
    stage = Stage(repository, project, rebuild, progress)
    # In CI the cache is often inside the checkout.
    (stage.home / ".gitignore").write_text("*\n")
    # SQLite's is the standard library's one lock that every system drops when its holder dies.
    with closing(sqlite3.connect(stage.home / "lock", timeout=1)) as lock:
        if not _acquired(lock, stage.home):
            progress(f"waiting for another binheft that is building {repository.root}")
            while not _acquired(lock, stage.home):
                pass
        try:
            yield stage
        finally:
            stage.clear()
            remove_tree(stage.home / f"{_WORKING_KEY}.tree")


def _read_parts(record: Path, revision: Revision) -> Parts:
    artifacts = read_snapshot(record).artifacts
    what = Path(artifacts[0].path).name if len(artifacts) == 1 else "the build"
    return parts_of(f"{what} {'at' if revision.commit else 'in'} {revision.label}", artifacts)


def _acquired(lock: sqlite3.Connection, home: Path) -> bool:
    try:
        lock.execute("BEGIN EXCLUSIVE")
    except sqlite3.DatabaseError as error:
        if error.sqlite_errorcode != sqlite3.SQLITE_BUSY:
            raise BinheftError(f"{home}: cannot lock the cache: {error}") from error
        return False
    return True


def _recipe(project: Project) -> Sequence[object]:
    """All that we can see of what decides a build, besides its commit."""
    text = " ".join([shown(project.command), *project.artifacts, *project.environment.values()])
    used = set(re.findall(r"[$%]\{?(\w+)", text)) - {"PWD"}
    variables = {
        name: value
        for name, value in sorted(os.environ.items())
        if name in used or _BUILD_VARIABLES.fullmatch(name)
    }
    words = re.findall(r"[\w+./\\-]+", " ".join([text, *variables.values()]))
    # A relative path is a file of the project, which the commit covers.
    names = {word for word in (*_TOOLS, *words) if os.path.isabs(word) or not os.path.dirname(word)}
    programs = sorted(filter(None, map(shutil.which, names)))
    tools = [(path, os.stat(path).st_size, os.stat(path).st_mtime_ns) for path in programs]
    # rustup's and ccache's stand-ins stay as they are when the compiler behind them changes.
    compilers = ("cc", "c++", *(["rustc"] if {"cargo", "rustc"}.intersection(words) else []))
    versions = [version_text(name) for name in compilers if shutil.which(name)]
    settings = replace(project, run=None, timeout=None)
    return __version__, settings, variables, tools, versions


def _digest(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:12]
