"""The paths and patterns of a config, and the files that they match."""

import glob
import os
from collections.abc import Sequence
from fnmatch import fnmatchcase
from itertools import takewhile
from pathlib import Path, PurePosixPath

from binheft.model.errors import BinheftError, suggestion
from binheft.model.gate import Ban, Budget

_MOST_NEIGHBOURS = 2000


def files_of(rule: Budget | Ban, root: Path) -> list[Path]:
    files = []
    for pattern in rule.patterns:
        if not (found := expand(pattern, root)):
            hint = _nearest_file(pattern, root)
            raise BinheftError(f"{rule.where}: '{pattern}' matches nothing; {hint}")
        files += found
    return files


def expand(pattern: str, root: Path) -> list[Path]:
    if (root / pattern).exists():
        return [root / pattern]
    found = [root / name for name in sorted(glob.glob(pattern, root_dir=root, recursive=True))]
    # `build/**` is one package, and not each folder and file under it.
    return found[:1] if pattern.rstrip("/").endswith("**") else found


def relative_path(file: Path, root: Path) -> Path:
    """Links on the way to `root` are followed, and those inside it kept, as `build` may be one."""
    file, root = Path(os.path.abspath(file)), root.resolve()
    inside = (file.relative_to(up) for up in reversed(file.parents) if up.resolve() == root)
    return next(inside, Path(os.path.relpath(file, root)))


def distinct_files(paths: Sequence[Path]) -> list[Path]:
    """libfoo.so and the libfoo.so.1.2 that it links to count once, under the first name."""
    first: dict[str, Path] = {}
    for path in paths:
        first.setdefault(os.path.realpath(path), path)
    return list(first.values())


def ends_alike(pattern: str, path: str) -> bool:
    """Whether they agree for as far as both go back. Anything can stand before a `**`."""
    wanted = reversed(PurePosixPath(pattern.removesuffix("/**")).parts)
    parts = zip(takewhile("**".__ne__, wanted), reversed(path.split("/")), strict=False)
    return all(_fits(part, shape) for shape, part in parts)


def is_match(pattern: str, path: str) -> bool:
    """As `expand` would find it."""
    parts = path.split("/")
    reached = {0}
    for shape in PurePosixPath(pattern.removesuffix("/**")).parts:
        if shape == "**" and reached:
            reached = set(range(min(reached), len(parts)))
        else:
            reached = {at + 1 for at in reached if at < len(parts) and _fits(parts[at], shape)}
    return len(parts) in reached


def _fits(name: str, shape: str) -> bool:
    return name == shape or fnmatchcase(name, shape)


def _nearest_file(pattern: str, root: Path) -> str:
    """Looks in the deepest folder of the pattern that exists."""
    parts = Path(pattern).parts
    depth = max(n for n in range(len(parts)) if root.joinpath(*parts[:n]).is_dir()) if parts else 0
    folder = Path(*parts[:depth])
    names = sorted(entry.name for entry in (root / folder).iterdir())[:_MOST_NEIGHBOURS]
    hint = suggestion(parts[depth], names) if names else ""
    if not hint.startswith("did you mean"):
        return "has it been built?"
    place = f" in {folder.as_posix()}" if depth else ""
    return f"has it been built, or {hint.removesuffix('?')}{place}?"
