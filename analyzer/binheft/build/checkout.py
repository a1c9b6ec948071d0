"""A revision's files in a folder of our own, with nothing written to the user's repository.

`git worktree` would register itself there and run the user's hooks.
"""

import os
import shutil
from pathlib import Path

from binheft.build.git import GitError, git
from binheft.build.trees import BUILD_TREE_MARKS, is_compiled
from binheft.model.errors import BinheftError

_SUBMODULE_MODE = "160000"
_WHOLE_CHECKOUT = ("core.sparseCheckout", "core.splitIndex", "core.fsmonitor", "submodule.recurse")


def check_out(source: Path, commit: str, target: Path) -> list[str]:
    """Returns the submodules left empty, which are those that the user has not checked out."""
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
    empty = []
    for entry in _listed(target, "--stage"):
        description, _, path = entry.partition("\t")
        mode, pinned, _ = description.split()
        if mode != _SUBMODULE_MODE:
            continue
        if not (source / path / ".git").exists():
            empty.append(path)
            continue
        try:
            git(source / path, "cat-file", "-e", pinned)
        except GitError as error:
            raise BinheftError(
                f"{source / path}: lacks commit {pinned[:8]}, which {commit[:8]} needs; "
                "run 'git fetch' there"
            ) from error
        empty += [f"{path}/{inner}" for inner in check_out(source / path, pinned, target / path)]
    return empty


def copy_working_tree(source: Path, target: Path) -> None:
    """Tracked files as they are now, and new ones that are neither ignored nor compiled."""
    _borrow_history(source, git(source, "rev-parse", "HEAD"), target)
    git(target, "read-tree", "HEAD")
    untracked = _listed(source, "--others", "--exclude-standard")
    build_trees = tuple(
        name.removesuffix(mark)
        for name in untracked
        for mark in BUILD_TREE_MARKS
        if name.endswith(f"/{mark}")
    )
    # Untracked files keep their age and tracked ones are new, so that make trusts no old output.
    for name in untracked:
        if not name.startswith(build_trees) and not is_compiled(name):
            _copy(source / name, target / name, keep_age=True)
    for name in dict.fromkeys(_listed(source, "--cached")):
        _copy(source / name, target / name, keep_age=False)


def _copy(source: Path, target: Path, keep_age: bool) -> None:
    if source.is_symlink() or source.is_file():
        target.parent.mkdir(parents=True, exist_ok=True)
        (shutil.copy2 if keep_age else shutil.copy)(source, target, follow_symlinks=False)
    elif (source / ".git").exists():
        copy_working_tree(source, target)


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
