"""Opening the debug file that belongs to a binary, and refusing those that do not."""

from __future__ import annotations

from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from binheft.debuginfo import separate
from binheft.debuginfo.dwarf.sections import DwarfSections
from binheft.debuginfo.locate import Candidate, bundle_files, candidates
from binheft.files import map_file
from binheft.formats.binary import open_binary, reading, same_architecture
from binheft.model.errors import BinheftError
from binheft.model.frozen import frozen
from binheft.model.image import Image

if TYPE_CHECKING:
    from binheft.debuginfo.pdb.database import Database

_PDB_STARTS = (b"Microsoft ", b"BSJB")


@frozen
class DebugFile:
    path: Path
    content: Image | Database

    @cached_property
    def dwarf(self) -> DwarfSections | None:
        """Kept, so that each section is inflated once for all views."""
        found = DwarfSections(self.content) if isinstance(self.content, Image) else None
        return found if found and "info" in found else None


def given_debug_file(image: Image, binary: Path, given: Path) -> DebugFile:
    """`given` is the file, a .dSYM bundle, or a folder to look in."""
    if not given.is_dir():
        return _open(image, binary, given)
    inside = [Candidate(path, True) for path in bundle_files(given)]
    if found := _first_match(image, binary, inside or list(candidates(image, binary, given))):
        return found
    raise BinheftError(f"{given}: holds no debug file for {binary.name}")


def find_debug_file(image: Image, binary: Path) -> DebugFile | None:
    try:
        return _first_match(image, binary, list(candidates(image, binary)))
    except BinheftError as error:
        way_on = "give the right one with --debug-file, or move this one away"
        raise BinheftError(f"{error}; {way_on}") from error


def _first_match(image: Image, binary: Path, choices: list[Candidate]) -> DebugFile | None:
    refusals = []
    for path, expected in choices:
        try:
            return _open(image, binary, path)
        except BinheftError as error:
            refusals += [error] if expected else []
    if refusals:
        raise refusals[0]
    return None


def _open(image: Image, binary: Path, path: Path) -> DebugFile:
    data = map_file(path)
    content: Image | Database
    with reading(path):
        if data[:16].tobytes().startswith(_PDB_STARTS):
            from binheft.debuginfo.pdb.database import Database
            from binheft.debuginfo.pdb.reader import pdb_mismatch

            content = Database(data)
            reason = pdb_mismatch(image, content)
        else:
            slices = open_binary(path).images
            alike = (s for s in slices if same_architecture(s.architecture, image.architecture))
            content = next(alike, slices[0])
            reason = separate.mismatch(image, content)
    if reason:
        raise BinheftError(f"{path}: is not the debug file of {binary.name}: {reason}")
    return DebugFile(path, content)
