"""Finding the binaries in a directory, a wheel or a zip."""

import os
import shutil
import stat
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import IO, Generic, TypeVar

from binheft.formats.magic import HEAD_SIZE, FileType, file_type
from binheft.model.errors import BinheftError
from binheft.model.units import format_size

MAX_UNPACKED_BYTES = 16 << 30
MAX_ZIP_DEPTH = 3
MAX_ZIP_ENTRIES = 1_000_000

_ZIP_SUFFIXES = (".zip", ".whl", ".jar", ".aar", ".apk", ".aab", ".ipa", ".nupkg")
_OBJECT_SUFFIXES = (".o", ".obj")
_DEBUG_SUFFIXES = (".pdb", ".debug", ".dbg", ".dwo", ".dwp")
_LIBRARY_SUFFIXES = {".so", ".dll", ".dylib", ".pyd", ".exe", ".wasm"}
_SKIPPED_FOLDERS = {".git", "CMakeFiles", "__MACOSX"}
_NOT_BINARIES = (FileType.UNKNOWN, FileType.IR, FileType.COFF, FileType.IMPORT)

Result = TypeVar("Result")


@dataclass(frozen=True)
class Package(Generic[Result]):
    binaries: dict[str, Result]
    """By path within the package, in order."""
    notes: tuple[str, ...]


def read_package(path: Path, read: Callable[[Path, str], Result]) -> Package[Result]:
    """Call `read(file, name in the package)` for each binary, while it exists on disk."""
    with tempfile.TemporaryDirectory(prefix="binheft-", ignore_cleanup_errors=True) as scratch:
        contents = _Contents(path, Path(scratch))
        if path.is_dir():
            contents.add_folder(path)
        else:
            contents.add_zip(path, "", 1)
        contents.unpack()
        found = contents.linked or contents.objects
        if not found:
            raise BinheftError(f"{path}: holds no library, executable or object file")
        binaries = {}
        for name, file in sorted(found.items()):
            try:
                binaries[name] = read(file, name)
            except BinheftError as error:
                message = str(error).replace(str(file), f"{path}/{name}")
                raise BinheftError(message, error.detail) from error
    return Package(binaries, contents.notes(found))


@dataclass
class _Contents:
    root: Path
    scratch: Path
    linked: dict[str, Path] = field(default_factory=dict)
    objects: dict[str, Path] = field(default_factory=dict)
    """Counted only when there is nothing else: a build folder also holds what they became."""
    sizes: dict[str, int] = field(default_factory=dict)
    unpacked: int = 0
    entries: int = 0
    zips: list[tuple[Path, str]] = field(default_factory=list)
    """Each with the prefix of its entries' names."""

    def add_folder(self, folder: Path) -> None:
        seen = set()
        # Real files first, so that libfoo.so.1.2 is the name kept and its links are dropped.
        for file in sorted(_files_under(folder), key=lambda file: (file.is_symlink(), file)):
            target = file.resolve()
            if target in seen:
                continue
            seen.add(target)
            name = file.relative_to(folder).as_posix()
            with file.open("rb") as stream:
                head = stream.read(HEAD_SIZE)
            if _is_zip(name, head):
                self.add_zip(file, f"{name}/", 1)
            else:
                self._add_file(file, name, head, file.stat().st_size)

    def add_zip(self, file: Path, prefix: str, depth: int) -> None:
        """Unpacks only the zips inside, so that the limits are checked before the bulk is."""
        shown = self._shown(prefix)
        if depth > MAX_ZIP_DEPTH:
            raise BinheftError(f"{shown}: zips are nested more than {MAX_ZIP_DEPTH} deep")
        folder = self.scratch / str(len(self.zips))
        self.zips.append((file, prefix))
        inner = []
        with _opened(file, shown) as archive:
            entries = _entries(archive, shown)
            # zipfile never yields more than an entry declares, so this bounds what is written.
            self.unpacked += sum(entry.file_size for entry in entries.values())
            self.entries += len(archive.infolist())
            if self.unpacked > MAX_UNPACKED_BYTES:
                limit = format_size(MAX_UNPACKED_BYTES)
                raise BinheftError(f"{shown}: unpacks to more than the limit of {limit}")
            if self.entries > MAX_ZIP_ENTRIES:
                raise BinheftError(
                    f"{shown}: holds more than the limit of {MAX_ZIP_ENTRIES:,} files"
                )
            for name in [name for name in entries if name.lower().endswith(_ZIP_SUFFIXES)]:
                with archive.open(entries[name]) as source:
                    if _is_zip(name, head := source.read(HEAD_SIZE)):
                        _save(head, source, folder / name)
                        inner.append(name)
        for name in inner:
            self.add_zip(folder / name, f"{prefix}{name}/", depth + 1)

    def unpack(self) -> None:
        """The binaries of every zip, and the debug files that are looked for beside them."""
        for number, (file, prefix) in enumerate(self.zips):
            with _opened(file, self._shown(prefix)) as archive:
                for name, entry in _entries(archive, self._shown(prefix)).items():
                    place = self.scratch / str(number) / name
                    with archive.open(entry) as source:
                        head = source.read(HEAD_SIZE)
                        if _is_binary(head) or _is_debug_file(name) or _is_object(name):
                            _save(head, source, place)
                    if not _is_zip(name, head):
                        self._add_file(place, prefix + name, head, entry.file_size)

    def notes(self, counted: dict[str, Path]) -> tuple[str, ...]:
        others = {name: size for name, size in self.sizes.items() if name not in counted}
        notes = [
            f"{name} is named like a binary but is not one, and is not counted."
            for name in sorted(others)
            if PurePosixPath(name).suffix.lower() in _LIBRARY_SUFFIXES
        ]
        if others:
            files = f"{len(others):,} other file{'s' * (len(others) > 1)}"
            size = format_size(sum(others.values()))
            unpacked = ", unpacked" if self.zips else ""
            notes.append(f"Only binaries are counted{unpacked}: not the {files} ({size}).")
        return tuple(notes)

    def _add_file(self, file: Path, name: str, head: bytes, size: int) -> None:
        self.sizes[name] = size
        # Wavefront models end in .obj too.
        if _is_object(name) and file_type(head) is not FileType.UNKNOWN:
            self.objects[name] = file
        elif _is_binary(head) and not _is_debug_file(name):
            self.linked[name] = file

    def _shown(self, prefix: str) -> str:
        return f"{self.root}/{prefix}".rstrip("/")


@contextmanager
def _opened(file: Path, shown: str) -> Iterator[zipfile.ZipFile]:
    try:
        with zipfile.ZipFile(file) as archive:
            yield archive
    except (zipfile.BadZipFile, zlib.error, EOFError, ValueError, NotImplementedError) as error:
        cause = str(error) or "it ends too early"
        raise BinheftError(f"{shown}: is a damaged or truncated zip: {cause}") from error
    except OSError as error:
        raise BinheftError(f"{shown}: cannot be unpacked: {error.strerror}") from error


def _entries(archive: zipfile.ZipFile, shown: str) -> dict[str, zipfile.ZipInfo]:
    """The files, without folders and links, by where they are unpacked."""
    entries: dict[str, zipfile.ZipInfo] = {}
    for entry in archive.infolist():
        if entry.filename.endswith(("/", "\\")) or stat.S_ISLNK(entry.external_attr >> 16):
            continue
        name = _relative_name(entry, shown)
        # Wheels are known to repeat a licence, but two libraries of one name leave a doubt.
        if name in entries and entries[name].CRC != entry.CRC:
            with archive.open(entry) as source:
                if _is_binary(source.read(HEAD_SIZE)):
                    raise BinheftError(f"{shown}: holds {name} twice")
        if _SKIPPED_FOLDERS.isdisjoint(name.split("/")):
            entries[name] = entry
    return entries


def _files_under(folder: Path) -> Iterator[Path]:
    def refuse(error: OSError) -> None:
        raise BinheftError(f"{error.filename}: {error.strerror}")

    for parent, folders, names in os.walk(folder, onerror=refuse):
        folders[:] = [name for name in folders if name not in _SKIPPED_FOLDERS]
        yield from filter(Path.is_file, (Path(parent, name) for name in names))


def _relative_name(entry: zipfile.ZipInfo, shown: str) -> str:
    """Where a readable entry goes under the folder that it is unpacked in."""
    if entry.flag_bits & 1:
        raise BinheftError(f"{shown}: {entry.filename} is encrypted; unpack the zip first")
    # zipfile puts no bound on the memory that the other methods take for one read.
    if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise BinheftError(
            f"{shown}: {entry.filename} is neither stored nor deflated; unpack the zip first"
        )
    # Some Windows tools write backslashes.
    parts = [part for part in entry.filename.replace("\\", "/").split("/") if part not in ("", ".")]
    if not parts or ".." in parts or Path(*parts).drive:
        raise BinheftError(f"{shown}: {entry.filename} would be unpacked outside its folder")
    return "/".join(parts)


def _save(head: bytes, rest: IO[bytes], path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as target:
        target.write(head)
        shutil.copyfileobj(rest, target, 1 << 20)


def _is_binary(head: bytes) -> bool:
    """COFF has no magic number, so only its suffix tells it from data. Text can start `MZ` too."""
    kind = file_type(head)
    if kind is FileType.ARCHIVE:
        return not head.startswith(b"debian-binary", 8)
    return kind not in _NOT_BINARIES and (kind is not FileType.PE or b"\0" in head)


def _is_zip(name: str, head: bytes) -> bool:
    return name.lower().endswith(_ZIP_SUFFIXES) and head.startswith(b"PK")


def _is_object(name: str) -> bool:
    return name.lower().endswith(_OBJECT_SUFFIXES)


def _is_debug_file(name: str) -> bool:
    return name.lower().endswith(_DEBUG_SUFFIXES) or ".dsym/" in name.lower()
