"""The `Binary-Size:` trailers of the commits under review."""

import os
from pathlib import Path

from binheft.build.git import GitError, git
from binheft.model.errors import BinheftError
from binheft.model.gate import Waiver
from binheft.model.names import to_text

TRAILER = "Binary-Size"


def obstacle(folder: Path) -> str | None:
    """Why git shows no commits here, as in a checkout that belongs to another user."""
    try:
        git(folder, "rev-parse", "--git-dir")
    except BinheftError as error:
        return str(error)
    return None


def read_waivers(folder: Path, since: str | None) -> tuple[Waiver, ...]:
    """From the commits after `since`; by default HEAD, and what it merged."""
    if since is None:
        start = _commit(folder, "HEAD^")
        revisions = [f"{start}..HEAD"] if start else ["-1", "HEAD"]
    elif start := _commit(folder, since):
        revisions = [f"{start}..HEAD"]
    else:
        raise BinheftError(f"--since {since}: no such commit here; a shallow clone may lack it")
    trailers = f"%(trailers:key={TRAILER},valueonly,unfold)"
    log = _git(
        folder, "log", "--no-show-signature", "-z", f"--format=%h%n{trailers}", *revisions, "--"
    )
    commits = [entry.split("\n") for entry in log.split("\0")]
    return tuple(
        Waiver(commit, to_text(os.fsencode(reason.strip())))
        for commit, *reasons in commits
        for reason in reasons
        if reason.strip()
    )


def _commit(folder: Path, revision: str) -> str:
    name = f"{revision}^{{commit}}"
    return _git(folder, "rev-parse", "--verify", "--quiet", "--end-of-options", name).strip()


def _git(folder: Path, *words: str) -> str:
    """Empty where there is no such commit."""
    try:
        return git(folder, *words)
    except GitError:
        return ""
