"""The members of a zip: a wheel, APK, AAR, IPA, JAR or NuGet package, or the shell of a .conda."""

import stat
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from binheft.formats.containers import Member
from binheft.model.errors import MalformedError


@contextmanager
def zip_members(file: Path) -> Iterator[list[Member]]:
    """They can be read in any order, and by several threads, until the context ends."""
    try:
        with _opened(file) as archive:
            yield [
                _member(archive, entry)
                for entry in archive.infolist()
                # Some Windows tools write backslashes.
                if not entry.filename.endswith(("/", "\\"))
            ]
    except (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, UnicodeError) as error:
        raise _damaged(error) from error


def _opened(file: Path) -> zipfile.ZipFile:
    try:
        return zipfile.ZipFile(file)
    except ValueError as error:
        raise _damaged(error) from error


def _member(archive: zipfile.ZipFile, entry: zipfile.ZipInfo) -> Member:
    if entry.flag_bits & 1:
        raise MalformedError(f"{entry.filename} is encrypted; unpack the zip first")
    # zipfile puts no bound on the memory that the other methods take for one read.
    if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise MalformedError(
            f"{entry.filename} is neither stored nor deflated; unpack the zip first"
        )
    if not 0 <= entry.header_offset <= archive.start_dir - entry.compress_size:
        raise _damaged(zipfile.BadZipFile(f"{entry.filename} lies outside it"))
    return Member(
        entry.filename.replace("\\", "/"),
        entry.file_size,
        entry.compress_size,
        partial(archive.open, entry),
        checksum=entry.CRC,
        is_link=stat.S_ISLNK(entry.external_attr >> 16),
    )


def _damaged(error: Exception) -> MalformedError:
    return MalformedError(f"is a damaged or truncated zip: {str(error) or 'it ends too early'}")
