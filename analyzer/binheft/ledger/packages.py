"""A folder or package, opened: its binaries on disk, its download, and what was left out."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TypeVar

from binheft.formats.binary import having_slice, open_binary, reading
from binheft.formats.containers.roles import Role, is_library_name
from binheft.formats.containers.unpacking import Contents
from binheft.ledger.download import deflated_files
from binheft.ledger.parallel import on_all_cores
from binheft.model.delivery import Download, Omission, Skipped
from binheft.model.errors import BinheftError, MalformedError
from binheft.model.folding import split_top
from binheft.model.units import format_size

Result = TypeVar("Result")

_WORTH_A_NOTE = (Omission.LINKER_SCRIPT,)
_MOST_NOTES = 10


@dataclass
class Package:
    path: Path
    binaries: dict[str, Path]
    """By path within the package, in order."""
    download: Download | None
    """None for a folder, unless it was asked for."""
    skipped: tuple[Skipped, ...]
    on_disk: dict[str, Path]
    """Every file of a folder."""
    _contents: Contents
    _for_download: bool

    def each(self, read: Callable[[Path, str], Result], here: bool = False) -> dict[str, Result]:
        """`read(file, name)` of each binary. Unless it must run `here`, it has to pickle.

        What only starts like a binary, as test data may, moves to `skipped`. A library that cannot
        be read is an error, unless the download was asked for.
        """
        jobs = [
            partial(_read_one, read, file, name, self.path, self._for_download)
            for name, file in self.binaries.items()
        ]
        sizes = [file.stat().st_size for file in self.binaries.values()]
        results = [job() for job in jobs] if here else on_all_cores(jobs, sizes)
        found = dict(zip(self.binaries, results, strict=True))
        self.leave_out([own for own in found.values() if isinstance(own, Skipped)])
        return {name: own for name, own in found.items() if not isinstance(own, Skipped)}

    @property
    def notes(self) -> tuple[str, ...]:
        told = [own for own in self.skipped if own.leaves_doubt or own.reason in _WORTH_A_NOTE]
        shown, rest = split_top(told, _MOST_NOTES)
        notes = [f"{own}, and is not counted." for own in shown]
        notes += [f"Nor are {len(rest):,} more such files; JSON lists them."] * bool(rest)
        return (*notes, *self._note_on_others())

    def _note_on_others(self) -> list[str]:
        files = self._contents.files
        sizes = [found.size for name, found in files.items() if name not in self.binaries]
        if not sizes or not self.binaries:
            return []
        others = f"{len(sizes):,} other file{'s' * (len(sizes) > 1)} ({format_size(sum(sizes))})"
        unpacked = ", unpacked" * bool(self._contents.entry_count)
        note = f"Only binaries are counted{unpacked}: not the {others}."
        return [note + " The download has them all." * bool(self.download)]

    def leave_out(self, skipped: list[Skipped]) -> None:
        names = {own.path for own in skipped}
        self.binaries = {name: file for name, file in self.binaries.items() if name not in names}
        self.skipped += tuple(skipped)
        if not self.binaries and not self._for_download:
            doubts = [f"; {own}" for own in self.skipped if own.leaves_doubt]
            raise BinheftError(
                f"{self.path}: holds no library, executable or object file{''.join(doubts[:1])}; "
                "only its download can be measured"
            )

    def keep_only(self, arch: str) -> None:
        held = self.each(_architectures)
        with reading(self.path):
            found = having_slice(arch, list(held.values()))
        others = [name for name, has in zip(held, found, strict=True) if not has]
        self.leave_out([Skipped(name, Omission.OTHER_ARCHITECTURE) for name in others])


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
        package = Package(path, binaries, download, (), contents.on_disk, contents, with_download)
        package.leave_out(_skipped(contents, binaries))
        if arch:
            package.keep_only(arch)
        yield package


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


def _architectures(file: Path, _: str) -> list[str]:
    return [image.architecture for image in open_binary(file).images]


def _read_one(
    read: Callable[[Path, str], Result], file: Path, name: str, package: Path, lenient: bool
) -> Result | Skipped:
    """An error names the binary by its place in the package, not by where it was unpacked."""
    try:
        return read(file, name)
    except BinheftError as error:
        cause = str(error).removeprefix(f"{file}: ")
        is_its_own = isinstance(error.__cause__, MalformedError) and cause != str(error)
        if is_its_own and (lenient or not is_library_name(name)):
            return Skipped(name, Omission.MALFORMED, cause.replace(f"{file.parent}{os.sep}", ""))
        message = str(error).replace(str(file), f"{package}/{name}")
        raise BinheftError(message, error.detail) from error
