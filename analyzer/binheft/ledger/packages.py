"""A folder or package, opened: its binaries on disk, its download, and what was left out."""

from __future__ import annotations

import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TypeVar

from binheft.formats.binary import architectures_of, no_such_slice, reading, same_architecture
from binheft.formats.containers.roles import Role
from binheft.formats.containers.unpacking import Contents
from binheft.ledger.download import deflated_files
from binheft.ledger.parallel import on_all_cores
from binheft.model.delivery import Download, Omission, Skipped
from binheft.model.errors import BinheftError
from binheft.model.units import format_size

Result = TypeVar("Result")


@dataclass(frozen=True)
class Package:
    path: Path
    binaries: dict[str, Path]
    """By path within the package, in order."""
    download: Download | None
    """None for a folder, unless it was asked for."""
    skipped: tuple[Skipped, ...]
    notes: tuple[str, ...]
    on_disk: dict[str, Path]
    """Every file of a folder."""

    def each(self, read: Callable[[Path, str], Result]) -> dict[str, Result]:
        """`read(file, name)` of each binary. It may run in another process, so it must pickle."""
        jobs = [
            partial(_naming_errors, read, file, name, self.path)
            for name, file in self.binaries.items()
        ]
        sizes = [file.stat().st_size for file in self.binaries.values()]
        return dict(zip(self.binaries, on_all_cores(jobs, sizes), strict=True))


@contextmanager
def opened_package(
    path: Path, arch: str | None = None, with_download: bool = False
) -> Iterator[Package]:
    """One that holds no binary is refused, unless it is its download that is asked for."""
    with tempfile.TemporaryDirectory(prefix="binheft-", ignore_cleanup_errors=True) as scratch:
        contents = Contents(path, Path(scratch))
        download = contents.download
        if with_download and not download:
            download = deflated_files(contents.on_disk.items())
        # Objects count only when there is nothing else: a build folder also has what they became.
        binaries = _files(contents, Role.LINKED) or _files(contents, Role.OBJECT)
        skipped = _skipped(contents, binaries)
        if not binaries and not with_download:
            doubts = [f"; {own}" for own in skipped if own.leaves_doubt]
            raise BinheftError(
                f"{path}: holds no library, executable or object file{''.join(doubts[:1])}; "
                "only its download can be measured"
            )
        notes = [f"{own}, and is not counted." for own in skipped if _is_worth_a_note(own)]
        notes += _note_on_others(contents, binaries)
        if arch and binaries:
            unwanted = _of_other_architectures(path, binaries, arch)
            binaries = {name: file for name, file in binaries.items() if name not in unwanted}
            skipped += [Skipped(name, Omission.OTHER_ARCHITECTURE) for name in unwanted]
        yield Package(path, binaries, download, tuple(skipped), tuple(notes), contents.on_disk)


def _files(contents: Contents, role: Role) -> dict[str, Path]:
    found = sorted(contents.files.items())
    return {name: own.file for name, own in found if own.role is role and own.file}


def _skipped(contents: Contents, binaries: dict[str, Path]) -> list[Skipped]:
    skipped = list(dict.fromkeys(contents.skipped))
    for name, found in sorted(contents.files.items()):
        if isinstance(found.role, Omission):
            skipped.append(Skipped(name, found.role))
        elif found.role is Role.OBJECT and name not in binaries:
            skipped.append(Skipped(name, Omission.INTERMEDIATE))
    return skipped


def _note_on_others(contents: Contents, binaries: dict[str, Path]) -> list[str]:
    sizes = [found.size for name, found in contents.files.items() if name not in binaries]
    if not sizes or not binaries:
        return []
    files = f"{len(sizes):,} other file{'s' * (len(sizes) > 1)} ({format_size(sum(sizes))})"
    note = f"Only binaries are counted{', unpacked' * bool(contents.entry_count)}: not the {files}."
    return [note + " The download has them all." * bool(contents.download)]


def _is_worth_a_note(skipped: Skipped) -> bool:
    return skipped.leaves_doubt or skipped.reason is Omission.LINKER_SCRIPT


def _of_other_architectures(path: Path, binaries: dict[str, Path], arch: str) -> list[str]:
    held = {
        name: _naming_errors(lambda file, _: architectures_of(file), file, name, path)
        for name, file in binaries.items()
    }
    unwanted = [name for name in held if not any(same_architecture(arch, a) for a in held[name])]
    if len(unwanted) == len(held):
        with reading(path):
            raise no_such_slice(arch, (name for names in held.values() for name in names))
    return unwanted


def _naming_errors(
    read: Callable[[Path, str], Result], file: Path, name: str, package: Path
) -> Result:
    """An error names the binary by its place in the package, not by where it was unpacked."""
    try:
        return read(file, name)
    except BinheftError as error:
        message = str(error).replace(str(file), f"{package}/{name}")
        raise BinheftError(message, error.detail) from error
