"""Where a binary's debug file may be, in the order to try."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from binheft.debuginfo.paths import file_name
from binheft.model.image import Image
from binheft.model.platforms import Format

_SYSTEM_FOLDER = Path("usr/lib/debug")


class Candidate(NamedTuple):
    path: Path
    expected: bool
    """It has the name and place of this binary's debug file, so a mismatch means it is stale."""


def has_debuglink(image: Image) -> bool:
    return bool(len(image.sections.named(".gnu_debuglink")))


def names_pdb(image: Image) -> bool:
    return image.format == Format.PE and bool(image.debug_link.path) and not has_debuglink(image)


def candidates(image: Image, binary: Path, folder: Path | None = None) -> Iterator[Candidate]:
    """The files that exist, in `folder` if the user chose one."""
    folders = [folder] if folder else list(dict.fromkeys([binary.parent, binary.resolve().parent]))
    finder = (
        _pdbs if names_pdb(image) else _bundles if image.format == Format.MACHO else _linked_files
    )
    seen = {binary.resolve()}
    for candidate in finder(image, binary, folders):
        if os.path.isfile(candidate.path) and candidate.path.resolve() not in seen:
            seen.add(candidate.path.resolve())
            yield candidate


def _entries(folder: Path) -> list[Path]:
    try:
        return sorted(folder.iterdir())
    except OSError:
        return []


def _any_case(folders: Iterable[Path], name: str) -> Iterator[Path]:
    """Names from Windows match in any letter case."""
    for folder in folders:
        yield from (path for path in _entries(folder) if path.name.lower() == name.lower())


def _pdbs(image: Image, binary: Path, folders: list[Path]) -> Iterator[Candidate]:
    recorded = image.debug_link.path
    for path in _any_case(folders, file_name(recorded)):
        yield Candidate(path, True)
    # A binary that was renamed along with its PDB, or one that shares its stem with another.
    for path in _any_case(folders, f"{binary.stem}.pdb"):
        yield Candidate(path, False)
    # Opening a path on a share would reach the network on a binary's word.
    if Path(recorded).is_absolute() and not recorded.startswith(("\\\\", "//")):
        yield Candidate(Path(recorded), False)


def _linked_files(image: Image, binary: Path, folders: list[Path]) -> Iterator[Candidate]:
    """Where gdb looks, and the same places in a package that was unpacked anywhere."""
    name, build_id = file_name(image.debug_link.path), image.debug_link.identity.hex()
    for folder in folders:
        if name:
            yield Candidate(folder / name, True)
            yield Candidate(folder / ".debug" / name, True)
        if name or build_id:
            yield Candidate(folder / f"{binary.name}.debug", False)
    for folder in map(Path.resolve, folders):
        by_id = Path(".build-id", build_id[:2], f"{build_id[2:]}.debug")
        if build_id:
            yield Candidate(folder / by_id, False)
        for root in [folder, *folder.parents, Path("/")]:
            if build_id:
                yield Candidate(root / _SYSTEM_FOLDER / by_id, False)
            if name and folder.is_relative_to(root):
                yield Candidate(root / _SYSTEM_FOLDER / folder.relative_to(root) / name, False)


def _bundles(image: Image, binary: Path, folders: list[Path]) -> Iterator[Candidate]:
    if not image.debug_link.identity:
        return
    for folder in folders:
        for path in bundle_files(folder / f"{binary.name}.dSYM"):
            yield Candidate(path, True)
        # A framework's or application's bundle is beside the folder that holds the binary.
        around = [parent for parent in (folder, *folder.parents) if parent.suffix]
        others = [parent.with_name(f"{parent.name}.dSYM") for parent in around]
        for bundle in [*others, *(path for path in _entries(folder) if path.suffix == ".dSYM")]:
            yield from (Candidate(path, False) for path in bundle_files(bundle))


def bundle_files(bundle: Path) -> list[Path]:
    """The debug files in a .dSYM folder."""
    return [path for path in _entries(bundle / "Contents/Resources/DWARF") if path.name[0] != "."]
