"""The `Binary-Size:` trailers of the commits under review."""

import os
from pathlib import Path

from binheft.build.git import GitError, git
from binheft.model.errors import BinheftError
from binheft.model.gate import Rules, Waiver
from binheft.model.names import to_text

TRAILER = "Binary-Size"
_USUAL_TRUNKS = ("main", "master", "trunk", "develop")


def waivers_for(rules: Rules, since: str | None) -> tuple[tuple[Waiver, ...], list[str]]:
    """Those that count, and notes on why none does."""
    try:
        git(rules.root, "rev-parse", "--git-dir")
    except BinheftError as error:
        if since is not None:
            raise BinheftError(f"--since {since}: {error}") from error
        return (), [f"No {TRAILER} trailer could be read: {error}"] * rules.allow_waivers
    waivers = _trailers(rules.root, _own_commits(rules.root, since))
    if not rules.allow_waivers:
        ignored = f"A commit has a {TRAILER} trailer, but [gate] does not set allow_waivers."
        return (), [ignored] * bool(waivers)
    advice = (
        "If the growth is meant, end the message of one of this change's own commits with a "
        f"blank line and '{TRAILER}: <reason>'."
    )
    return waivers, [] if waivers else [advice]


def _own_commits(folder: Path, since: str | None) -> list[str]:
    """As `git log` takes them. What the main branch had before this change is never among them."""
    name, tips = _trunk(folder)
    branch = _git(folder, "symbolic-ref", "--quiet", "--short", "HEAD")
    on_side_branch = bool(tips) and branch not in ("", name)
    # Once it has landed, the main branch holds the change itself.
    earlier = [f"^{tip}" for tip in tips if on_side_branch or not _holds(folder, tip, "HEAD")]
    if since is not None:
        if not (start := _commit(folder, since)):
            raise BinheftError(f"--since {since}: no such commit here; a shallow clone may lack it")
        return ["HEAD", f"^{start}", *earlier]
    lands_a_branch = any(_holds(folder, tip, "HEAD^") for tip in tips) or not (tips or branch)
    if lands_a_branch and _commit(folder, "HEAD^"):
        return ["HEAD^..HEAD", *earlier]
    # A merge of the main branch into this one leaves its last commit the one under review.
    caught_up = any(_holds(folder, tip, "HEAD^2") for tip in tips)
    return ["--first-parent", f"--max-count={1 + caught_up}", "HEAD", *earlier]


def _trunk(folder: Path) -> tuple[str, list[str]]:
    """The main branch, and its commit here and on each remote."""
    listed = ("--format=%(refname) %(symref)", "refs/heads", "refs/remotes")
    refs = dict(line.split(" ") for line in _git(folder, "for-each-ref", *listed).splitlines())
    declared = refs.get("refs/remotes/origin/HEAD", "").removeprefix("refs/remotes/origin/")
    for name in filter(None, (declared, *_USUAL_TRUNKS)):
        if tips := [ref for ref in refs if _branch_of(ref) == name]:
            return name, tips
    return "", []


def _branch_of(ref: str) -> str:
    return ref.split("/", 2 if ref.startswith("refs/heads/") else 3)[-1]


def _trailers(folder: Path, revisions: list[str]) -> tuple[Waiver, ...]:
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


def _holds(folder: Path, branch: str, revision: str) -> bool:
    commit = _commit(folder, revision)
    return bool(commit) and _git(folder, "merge-base", branch, commit) == commit


def _commit(folder: Path, revision: str) -> str:
    name = f"{revision}^{{commit}}"
    return _git(folder, "rev-parse", "--verify", "--quiet", "--end-of-options", name).strip()


def _git(folder: Path, *words: str) -> str:
    """Empty where there is no such commit."""
    try:
        return git(folder, *words)
    except GitError:
        return ""
