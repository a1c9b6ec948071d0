"""Walking a folder or package, and putting on disk the files that readers need."""

from __future__ import annotations

import re
import zlib
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from functools import partial
from itertools import chain
from pathlib import Path
from typing import IO, NamedTuple

import zstandard

from binheft.files import map_file
from binheft.formats.containers import Member, shared_out
from binheft.formats.containers.ar import read_archive
from binheft.formats.containers.folders import Scratch, files_under
from binheft.formats.containers.roles import TOOL_FOLDERS, Role, is_package_name, role_of
from binheft.formats.containers.tars import LARGEST_READ, tar_members
from binheft.formats.containers.zips import zip_members
from binheft.formats.magic import HEAD_SIZE, PackageType, package_type
from binheft.model.delivery import Download, Entry, Omission, Skipped
from binheft.model.errors import BinheftError, MalformedError
from binheft.model.units import format_size

MAX_UNPACKED_BYTES = 16 << 30
MAX_DEPTH = 3
MAX_ENTRIES = 1_000_000

_KEPT = (Role.LINKED, Role.OBJECT, Role.DEBUG_FILE, Role.PACKAGE)
_CONDA_PART = re.compile(r"(pkg|info)-[^/]*\.tar\.zst")
# Where dpkg-deb --raw-extract puts each.
_DEB_PARTS = {"data": "", "control": "DEBIAN/"}
# About what a tar header comes to once compressed.
_HEADER_WEIGHT = 24
# It may compress well among others, though not alone.
_SMALL_FILE = 4096


class Found(NamedTuple):
    role: Role | Omission
    size: int
    file: Path | None = None
    """Where it is on disk, if it is of any use there."""


class _Place(NamedTuple):
    """A package that is being opened."""

    shown: str
    prefix: str
    """Of the names of its files."""
    depth: int
    scratch: Scratch


class Contents:
    """Every file of a folder or package and of the packages inside it, by its path there."""

    def __init__(self, root: Path, scratch: Path) -> None:
        self.files: dict[str, Found] = {}
        self.skipped: list[Skipped] = []
        self.download: Download | None = None
        self.on_disk: dict[str, Path] = {}
        """The files of a folder, with its packages as they are."""
        self.entry_count = self._unpacked = 0
        self._root, self._scratch = root, Scratch(scratch)
        self._zips: list[tuple[Path, _Place]] = []
        if root.is_dir():
            self._add_folder()
        else:
            entries = tuple(self._add_package(root, "", 1))
            self.download = Download(root.stat().st_size, entries, is_package=True)
        # Last, so that the limits are checked before the bulk is unpacked.
        for file, place in self._zips:
            skipping = self._skipping_unreadable(place.prefix.rstrip("/"))
            with skipping, _named(place), zip_members(file) as members:
                self._unpack_zip(members, place)

    def _add_folder(self) -> None:
        self.on_disk, self.skipped = files_under(self._root)
        for name, file in self.on_disk.items():
            self._add(name, Found(role_of(name, _head_of(file)), file.stat().st_size, file), 0)

    def _add(self, name: str, found: Found, depth: int) -> None:
        if found.role is not Role.PACKAGE or found.file is None:
            self.files[name] = found
            return
        # A tar in a package is most often test data, so even its size does not cost the rest.
        is_zip = package_type(_head_of(found.file)) is PackageType.ZIP
        with self._skipping_unreadable(name, limits_too=not is_zip):
            self._add_package(found.file, f"{name}/", depth + 1)

    @contextmanager
    def _skipping_unreadable(self, name: str, limits_too: bool = False) -> Iterator[None]:
        """For an inner package. The outermost has no name."""
        try:
            yield
        except _UnreadableError as error:
            if not name or (isinstance(error.cause, _LimitError) and not limits_too):
                raise
            self.skipped.append(Skipped(name, Omission.UNREADABLE, str(error.cause)))

    def _add_package(self, file: Path, prefix: str, depth: int) -> list[Entry]:
        place = _Place(f"{self._root}/{prefix}".rstrip("/"), prefix, depth, self._scratch.inner())
        kind = package_type(_head_of(file))
        with _named(place):
            if depth > MAX_DEPTH:
                raise _LimitError(f"is nested more than {MAX_DEPTH} deep")
            if kind is PackageType.ZIP:
                with zip_members(file) as members:
                    if sum(member.stored or 0 for member in members) > file.stat().st_size:
                        raise MalformedError("is a damaged zip: its entries overlap")
                    entries = self._survey_zip(members, place)
                self._zips.append((file, place))
                return entries
            if kind is PackageType.DEB:
                return self._add_deb(file, place)
            return self._add_tar(lambda: file.open("rb"), file.stat().st_size, "", place)

    def _add_deb(self, file: Path, place: _Place) -> list[Entry]:
        data = map_file(file)
        entries, parts = [], set()
        for member in read_archive(data, 0, len(data), file.parent).members:
            part, is_tar, _ = member.name.partition(".tar")
            if is_tar and part in _DEB_PARTS:
                entries += self._add_tar(member.open, member.size, _DEB_PARTS[part], place)
                parts.add(part)
        if "data" not in parts:
            raise MalformedError("is a truncated .deb: it has no data.tar")
        return entries

    def _add_tar(
        self, open_stream: Callable[[], IO[bytes]], stored: int, folder: str, place: _Place
    ) -> list[Entry]:
        """Of one compressed stream, each file gets a share by how well it compresses alone."""
        entries, weigher = [], zstandard.ZstdCompressor(level=1)
        with tar_members(open_stream) as members:
            for member in members:
                self._count([member])
                named = member._replace(name=folder + _plain_name(member.name))
                if not member.is_link and (entry := self._add_streamed(named, place, weigher)):
                    entries.append(entry)
        return _sharing(stored, entries) if any(own.estimated for own in entries) else entries

    def _add_streamed(
        self, member: Member, place: _Place, weigher: zstandard.ZstdCompressor
    ) -> Entry | None:
        """A file of an inner package is no entry of the download, and is read only if needed."""
        checksum = weight = 0
        compressor = weigher.compressobj(member.size)
        with member.open() as source:
            head = source.read(HEAD_SIZE)
            found = self._placed(member, head, place)
            if place.prefix and not (found and found.file):
                if found:
                    self.files[place.prefix + member.name] = found
                return None
            with found.file.open("wb") if found and found.file else nullcontext() as target:
                for chunk in chain([head], iter(partial(source.read, LARGEST_READ), b"")):
                    checksum = zlib.crc32(chunk, checksum)
                    weight += len(compressor.compress(chunk)) if member.stored is None else 0
                    if target:
                        target.write(chunk)
        if found:
            self._add(place.prefix + member.name, found, place.depth)
        if member.stored is not None:
            return Entry(member.name, member.size, member.stored, checksum)
        weight += len(compressor.flush())
        return Entry(member.name, member.size, weight, checksum, estimated=True)

    def _survey_zip(self, members: Sequence[Member], place: _Place) -> list[Entry]:
        """Opens only the packages inside."""
        self._count(members)
        entries = []
        for member in _with_plain_names(members):
            if _is_conda_part(member, place):
                entries += self._add_tar(member.open, member.stored or 0, "", place)
                continue
            entries.append(
                Entry(member.name, member.size, member.stored or 0, member.checksum or 0)
            )
            if is_package_name(member.name) and not member.is_link:
                found = self._placed(member, _head_in(member), place)
                if found:
                    _save(member, found)
                    self._add(place.prefix + member.name, found, place.depth)
        return entries

    def _unpack_zip(self, members: Sequence[Member], place: _Place) -> None:
        unpacked: dict[str, tuple[Member, Found]] = {}
        for member in _with_plain_names(members):
            if member.is_link or is_package_name(member.name):
                continue
            if not (found := self._placed(member, _head_in(member), place)):
                continue
            # Wheels are known to repeat a licence, but two libraries of one name leave a doubt.
            twin, other = unpacked.get(member.name, (member, found))
            if twin.checksum != member.checksum and Role.LINKED in (found.role, other.role):
                raise MalformedError(f"holds {member.name} twice")
            unpacked.setdefault(member.name, (member, found))
        kept = sorted((own for own in unpacked.values() if own[1].file), key=lambda o: -o[0].size)
        # zlib lets other threads run.
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(lambda own: _save(*own), kept))
        self.files |= {place.prefix + name: found for name, (_, found) in unpacked.items()}

    def _placed(self, member: Member, head: bytes, place: _Place) -> Found | None:
        """What it is, and a new empty file for it if it is needed. None in a tool's folder."""
        parts = member.name.split("/")
        for index, part in enumerate(parts):
            if part in TOOL_FOLDERS:
                folder = place.prefix + "/".join(parts[: index + 1])
                self.skipped.append(Skipped(folder, Omission.TOOL_FOLDER))
                return None
        role = role_of(member.name, head)
        return Found(role, member.size, place.scratch.new(member.name) if role in _KEPT else None)

    def _count(self, members: Sequence[Member]) -> None:
        # No reader yields more than a member declares, so this bounds what is written.
        unpacked = self._unpacked + sum(member.size for member in members)
        if unpacked > MAX_UNPACKED_BYTES:
            limit = format_size(MAX_UNPACKED_BYTES)
            raise _LimitError(f"unpacks to more than the limit of {limit}")
        if self.entry_count + len(members) > MAX_ENTRIES:
            raise _LimitError(f"holds more than the limit of {MAX_ENTRIES:,} files")
        self._unpacked, self.entry_count = unpacked, self.entry_count + len(members)


class _LimitError(MalformedError):
    pass


class _UnreadableError(BinheftError):
    def __init__(self, shown: str, cause: MalformedError) -> None:
        super().__init__(f"{shown}: {cause}")
        self.cause = cause


@contextmanager
def _named(place: _Place) -> Iterator[None]:
    try:
        yield
    except MalformedError as error:
        raise _UnreadableError(place.shown, error) from error
    except OSError as error:
        raise BinheftError(f"{place.shown}: cannot be unpacked: {error.strerror}") from error


def _sharing(stream: int, weighed: list[Entry]) -> list[Entry]:
    """A file that does not compress costs its size, unless the stream is too small for that."""
    fixed = [own.unpacked * (own.compressed >= own.unpacked > _SMALL_FILE) for own in weighed]
    fixed = fixed if sum(fixed) <= stream else [0] * len(fixed)
    weights = [0 if size else own.compressed for own, size in zip(weighed, fixed, strict=True)]
    shares = shared_out(stream - sum(fixed), [*weights, _HEADER_WEIGHT * len(weighed)])[:-1] + fixed
    return [own._replace(compressed=n) for own, n in zip(weighed, shares.tolist(), strict=True)]


def _is_conda_part(member: Member, place: _Place) -> bool:
    return place.shown.lower().endswith(".conda") and bool(_CONDA_PART.fullmatch(member.name))


def _with_plain_names(members: Sequence[Member]) -> Iterator[Member]:
    for member in members:
        name = _plain_name(member.name)
        if not name or ".." in name.split("/"):
            raise MalformedError(f"{member.name} would be unpacked outside its folder")
        yield member._replace(name=name)


def _plain_name(name: str) -> str:
    return "/".join(part for part in name.split("/") if part not in ("", "."))


def _head_of(file: Path) -> bytes:
    try:
        with file.open("rb") as stream:
            return stream.read(HEAD_SIZE)
    except OSError as error:
        raise BinheftError(f"{file}: {error.strerror}") from error


def _head_in(member: Member) -> bytes:
    with member.open() as stream:
        return stream.read(HEAD_SIZE)


def _save(member: Member, found: Found) -> None:
    if found.file:
        with member.open() as source, found.file.open("wb") as target:
            target.writelines(iter(partial(source.read, LARGEST_READ), b""))
