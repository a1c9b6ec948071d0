"""Reading a git repository's commits. Nothing here writes to it."""

import os
import subprocess
from dataclasses import dataclass
from pathlib import Path

from binheft.model.errors import BinheftError
from binheft.model.history import WORKING_TREE, Revision

# Git sets these for a hook. They would aim every command, a build's too, at the user's checkout.
_REPOSITORY_VARIABLES = (
    "GIT_DIR",
    "GIT_COMMON_DIR",
    "GIT_WORK_TREE",
    "GIT_INDEX_FILE",
    "GIT_OBJECT_DIRECTORY",
    "GIT_PREFIX",
)


class GitError(BinheftError):
    """Git ran, and refused."""


def git(folder: Path, *words: str | Path, stdin: str = "", **variables: str) -> str:
    """What a git command prints, less its last line end."""
    try:
        done = subprocess.run(
            ["git", "-C", folder, *words],
            input=os.fsencode(stdin),
            capture_output=True,
            env={**os.environ, **variables},
        )
    except FileNotFoundError as error:
        raise BinheftError("git is not installed, or not on PATH") from error
    if done.returncode:
        reason = done.stderr.decode(errors="replace").strip().partition("\n")[0]
        raise GitError(f"{folder}: git: {reason.removeprefix('fatal: ')}")
    return os.fsdecode(done.stdout).removesuffix("\n")


@dataclass(frozen=True)
class Repository:
    root: Path

    @staticmethod
    def around(folder: Path) -> "Repository":
        for name in _REPOSITORY_VARIABLES:
            os.environ.pop(name, None)
        return Repository(Path(git(folder, "rev-parse", "--show-toplevel")).resolve())

    def ends(self, span: str) -> tuple[Revision, Revision]:
        """As git diff reads it: `A..B`, `A...B` from their merge base, or `A` and the files."""
        dots = "..." if "..." in span else ".."
        first, ranged, second = (part.strip() for part in span.partition(dots))
        if not ranged:
            return self.revision(first), WORKING_TREE
        before, after = self.revision(first or "HEAD"), self.revision(second or "HEAD")
        if dots == "..":
            return before, after
        try:
            base = git(self.root, "merge-base", str(before.commit), str(after.commit))
        except GitError as error:
            raise BinheftError(f"{span}: the two have no common commit{self._hint()}") from error
        return self.revision(base), after

    def revision(self, name: str) -> Revision:
        try:
            found = git(self.root, "rev-parse", "--verify", "-q", "--end-of-options", name)
            if found.startswith("^"):
                raise GitError(name)
            return self._log("-1", f"{found}^{{commit}}")[0]
        except GitError as error:
            raise BinheftError(f"'{name}' is not a commit in {self.root}{self._hint()}") from error

    def commits(self, span: str) -> list[Revision]:
        """The first parents that lead to B and are not in A, after the commit they start on."""
        before, after = self.ends(span)
        newer = self._log(
            "--first-parent", "--reverse", f"{before.commit}..{after.commit or 'HEAD'}"
        )
        if not newer and after.commit:
            raise BinheftError(f"{span}: holds no commits; the older revision goes first")
        if not newer:
            return [self.revision("HEAD"), WORKING_TREE]
        # Where the lines have forked, A is not what the first commit changed.
        start = self._log("--first-parent", "-2", str(newer[0].commit))[1:]
        uncommitted = [WORKING_TREE] if not after.commit and self.has_changes() else []
        return [*start, *newer, *uncommitted]

    def has_changes(self) -> bool:
        return bool(git(self.root, "--no-optional-locks", "status", "--porcelain", "-unormal"))

    def _log(self, *words: str) -> list[Revision]:
        options = ("-z", "--no-show-signature", "--encoding=UTF-8", "--format=%H%n%s%n%an%n%cI")
        text = os.fsencode(git(self.root, "log", *options, *words, "--")).decode(errors="replace")
        return [Revision(*record.split("\n")) for record in text.split("\0") if record]

    def _hint(self) -> str:
        if git(self.root, "rev-parse", "--is-shallow-repository") != "true":
            return ""
        return "; this clone is shallow, so run 'git fetch --unshallow'"
