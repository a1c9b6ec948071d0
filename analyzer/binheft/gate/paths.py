"""The paths and patterns of a config, and the files that they match."""

import glob
import os
import posixpath
from collections.abc import Sequence
from fnmatch import fnmatch
from pathlib import Path, PurePosixPath

from binheft.model.errors import suggestion

_MOST_NEIGHBOURS = 2000


def no_match(pattern: str, root: Path) -> str:
    return f"'{pattern}' matches nothing; {_nearest_file(pattern, root)}"


def expand(pattern: str, root: Path) -> list[Path]:
    if (root / pattern).exists():
        return [root / pattern]
    # `build/**` is one package, and not each folder and file under it.
    if pattern.rstrip("/").rpartition("/")[2] == "**":
        return expand(pattern.rstrip("/").removesuffix("**"), root)
    return [root / name for name in sorted(glob.glob(pattern, root_dir=root, recursive=True))]


def relative_path(file: Path, root: Path) -> Path:
    """Links on the way to `root` are followed, and those inside it kept, as `build` may be one."""
    file, root = Path(os.path.abspath(file)), root.resolve()
    for up in reversed(file.parents):
        if up.resolve() == root:
            return file.relative_to(up)
    # No relative path leads to another drive.
    return Path(os.path.relpath(file, root)) if file.drive.lower() == root.drive.lower() else file


def distinct_files(paths: Sequence[Path]) -> list[Path]:
    """libfoo.so and the libfoo.so.1.2 that it links to count once, under the first name."""
    first: dict[str, Path] = {}
    for path in paths:
        first.setdefault(os.path.realpath(path), path)
    return list(first.values())


def shapes_of(pattern: str, root: Path) -> tuple[str, ...]:
    """The parts of a pattern, from `root` on."""
    if os.path.isabs(pattern):
        pattern = relative_path(Path(pattern), root).as_posix()
    parts = PurePosixPath(posixpath.normpath(pattern)).parts
    return parts[:-1] if parts[-1:] == ("**",) else parts


def is_match(shapes: Sequence[str], path: str, hidden: bool = False) -> bool:
    """As `expand` would find it. With `hidden`, a wildcard also matches a leading dot."""
    parts = PurePosixPath(path).parts

    def fits(at: int, shape: str) -> bool:
        shown = hidden or not parts[at].startswith(".") or shape.startswith(".")
        return parts[at] == shape or (shown and fnmatch(parts[at], shape))

    reached = {0}
    for shape in shapes:
        if shape != "**":
            reached = {at + 1 for at in reached if at < len(parts) and fits(at, shape)}
            continue
        for at in range(len(parts) - 1):
            if at in reached and fits(at, "*"):
                reached.add(at + 1)
    return len(parts) in reached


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
