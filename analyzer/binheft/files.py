"""Mapping input files and replacing output files."""

import mmap
import os
import stat
from pathlib import Path

import numpy as np

from binheft.model.arrays import Bytes
from binheft.model.errors import BinheftError


def map_file(path: Path) -> Bytes:
    """The file's bytes, read on demand."""
    try:
        status = path.stat()
        if stat.S_ISDIR(status.st_mode):
            raise BinheftError(f"{path}: is a directory, not a file")
        if not stat.S_ISREG(status.st_mode):
            raise BinheftError(f"{path}: is a pipe or device; save it to a file first")
        if not status.st_size:
            raise BinheftError(f"{path}: is empty")
        with path.open("rb") as file:
            return np.frombuffer(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ), np.uint8)
    except OSError as error:
        raise BinheftError(f"{path}: {error.strerror}") from error


def release(data: Bytes) -> None:
    """Give back the pages of a mapped file that a scan has touched. They reload on demand."""
    owner: object = data
    while isinstance(owner, np.ndarray):
        owner = owner.base
    mapping = owner.obj if isinstance(owner, memoryview) else None
    if isinstance(mapping, mmap.mmap) and hasattr(mmap, "MADV_DONTNEED"):
        mapping.madvise(mmap.MADV_DONTNEED)


def write_atomically(path: Path, content: bytes) -> None:
    """Write the whole of `content` to `path`, or leave what was there."""
    try:
        if path.exists() and not path.is_file():
            # A device or pipe, such as /dev/stdout, must be written to and not replaced.
            path.write_bytes(content)
            return
        target = path.resolve()
        target.parent.mkdir(parents=True, exist_ok=True)
        partial = target.with_name(f".binheft-{os.getpid()}.partial")
        try:
            partial.write_bytes(content)
            if target.exists():
                partial.chmod(stat.S_IMODE(target.stat().st_mode))
            partial.replace(target)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise BinheftError(f"{path}: cannot write: {error.strerror}") from error
