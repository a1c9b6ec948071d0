"""A revision's files in a folder of our own, with nothing written to the user's repository.

`git worktree` would register itself there and run the user's hooks.
"""

import itertools
import os
import shutil
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from binheft.build.git import GitError, git
from binheft.build.trees import BUILD_TREE_MARKS, is_binary, is_compiled
from binheft.model.errors import BinheftError

_SUBMODULE_MODE, _LINK_MODE = "160000", "120000"
_OUTSIDE_SPARSE_CHECKOUT = "S"
_MOST_LINKED = 100_000
_NAMED = 5
_WHOLE_CHECKOUT = ("core.sparseCheckout", "core.splitIndex", "core.fsmonitor", "submodule.recurse")


@dataclass
class LeftOut:
    """What a copy lacks, by its path."""

    submodules: list[str] = field(default_factory=list)
    compiled: list[str] = field(default_factory=list)

    def include(self, folder: str, inner: "LeftOut") -> None:
        self.submodules += [f"{folder}/{path}" for path in inner.submodules]
        self.compiled += [f"{folder}/{path}" for path in inner.compiled]

    def notes(self) -> list[str]:
        notes = [
            f"Submodule {path} is not checked out, so it was left empty; run 'git submodule "
            "update --init --recursive'."
            for path in self.submodules
        ]
        if self.compiled:
            names = ", ".join(self.compiled[:_NAMED]) + ", ..." * (len(self.compiled) > _NAMED)
            notes.append(
                f"Compiled files that git does not track were left out of the build: {names}."
            )
        return notes


def check_out(source: Path, commit: str, target: Path) -> LeftOut:
    _borrow_history(source, commit, target)
    # The user's repository writes the files, as it has the filters and can fill a partial clone.
    git(
        target,
        *(word for setting in _WHOLE_CHECKOUT for word in ("-c", f"{setting}=false")),
        *("read-tree", "--reset", "-u", commit),
        GIT_DIR=git(source, "rev-parse", "--absolute-git-dir"),
        GIT_WORK_TREE=str(target),
        GIT_INDEX_FILE=str(target / ".git" / "index"),
    )
    left_out = LeftOut()
    for path, pinned in _entries(source, commit, _SUBMODULE_MODE).items():
        if _is_checked_out(source / path):
            left_out.include(path, check_out(source / path, pinned, target / path))
        else:
            left_out.submodules.append(path)
    return left_out


def submodules(source: Path, commit: str) -> list[str]:
    """Those that `check_out` can fill. The commit says what with."""
    found = []
    for path, pinned in _entries(source, commit, _SUBMODULE_MODE).items():
        if _is_checked_out(source / path):
            found += [path, *(f"{path}/{inner}" for inner in submodules(source / path, pinned))]
    return found


def linked_from_outside(source: Path, commit: str) -> Iterator[Path]:
    """The files that the commit's links lead to, and that it does not hold itself."""
    for path, blob in _entries(source, commit, _LINK_MODE).items():
        goal = Path(os.path.normpath((source / path).parent / git(source, "cat-file", "-p", blob)))
        if not goal.is_relative_to(source):
            yield from itertools.islice(goal.rglob("*") if goal.is_dir() else [goal], _MOST_LINKED)


def copy_working_tree(source: Path, target: Path) -> LeftOut:
    """Tracked files as they are now, and new ones that are neither ignored nor a build's."""
    _borrow_history(source, git(source, "rev-parse", "HEAD"), target)
    git(target, "read-tree", "HEAD")
    tracked, absent, left_out = {}, [], LeftOut()
    for entry in _listed(source, "--stage", "-t"):
        description, _, name = entry.partition("\t")
        tag, mode, *_ = description.split()
        tracked[name] = mode
        if tag == _OUTSIDE_SPARSE_CHECKOUT and not os.path.lexists(source / name):
            absent.append(name)
    git(target, "checkout-index", "-z", "--stdin", stdin="\0".join(absent))
    new = _new_sources(source, tracked, left_out)
    # New files keep their age and tracked ones are fresh, so that make trusts no old output.
    for names, copy in ((new, shutil.copy2), (list(tracked), shutil.copy)):
        for name in names:
            if (source / name).is_symlink() or (source / name).is_file():
                (target / name).parent.mkdir(parents=True, exist_ok=True)
                copy(source / name, target / name, follow_symlinks=False)
            elif _is_checked_out(source / name):
                left_out.include(name.rstrip("/"), copy_working_tree(source / name, target / name))
            elif tracked.get(name) == _SUBMODULE_MODE:
                left_out.submodules.append(name)
    return left_out


def _new_sources(source: Path, tracked: Collection[str], left_out: LeftOut) -> list[str]:
    untracked = _listed(source, "--others", "--exclude-standard")
    products = []
    for name, mark in itertools.product(untracked, BUILD_TREE_MARKS):
        if f"/{name}".endswith(f"/{mark}"):
            folder = name.removesuffix(mark)
            # A build beside the sources shares its folder with them.
            shared = any(own.startswith(folder) for own in tracked)
            products += [name, f"{folder}CMakeFiles/"] if shared else [folder]
    new = [name for name in untracked if not name.startswith(tuple(products))]
    # A 3D model ends in .obj too.
    files = [name for name in filter(is_compiled, new) if (source / name).is_file()]
    compiled = {name for name in files if is_binary(source / name)}
    left_out.compiled += sorted(compiled)
    return [name for name in new if name not in compiled]


def _is_checked_out(folder: Path) -> bool:
    return (folder / ".git").exists()


def _entries(source: Path, commit: str, mode: str) -> dict[str, str]:
    """The object of each path that has this mode."""
    try:
        listing = git(source, "ls-tree", "-r", "-z", commit)
    except GitError as error:
        raise BinheftError(f"{source}: lacks commit {commit[:8]}; run 'git fetch' there") from error
    entries = (entry.partition("\t") for entry in listing.split("\0") if entry.startswith(mode))
    return {path: description.split()[2] for description, _, path in entries}


def _listed(folder: Path, *options: str) -> list[str]:
    return git(folder, "ls-files", "-z", *options).split("\0")[:-1]


def _borrow_history(source: Path, commit: str, target: Path) -> None:
    """A repository at `commit` that reads the user's objects, so that `git describe` works."""
    target.mkdir(parents=True, exist_ok=True)
    hashing, objects, shallow = git(
        source,
        "rev-parse",
        "--show-object-format",
        "--git-path",
        "objects",
        "--git-path",
        "shallow",
    ).split("\n")
    git(target, "init", "--quiet", "--template=", f"--object-format={hashing}")
    alternates = target / ".git" / "objects" / "info" / "alternates"
    alternates.write_bytes(os.fsencode((source / objects).resolve().as_posix()) + b"\n")
    if (source / shallow).exists():
        shutil.copyfile(source / shallow, target / ".git" / "shallow")
    tags = git(source, "for-each-ref", "--format=create %(refname) %(objectname)", "refs/tags")
    lines = ["option no-deref", f"update HEAD {commit}", *tags.splitlines(), ""]
    git(
        target,
        "-c",
        f"core.hooksPath={os.devnull}",
        "update-ref",
        "--stdin",
        stdin="\n".join(lines),
    )
