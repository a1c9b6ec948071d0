"""Putting the measured files into Linux's page cache in the same way, however they were written.

A fault maps the cached pages around it, and whole large folios. So two copies of one library
differ in RSS by megabytes when one was just linked and the other was read from disk.
"""

import contextlib
import os
from collections.abc import Iterable, Sequence

from binheft.memory.procfs import mappings_of, module_mappings
from binheft.memory.runs import ProcessReading

_SYSTEM_FOLDERS = ("/usr/", "/lib/", "/lib64/", "/bin/", "/sbin/")
_CHUNK = 1 << 20


class PageCache:
    def __init__(self) -> None:
        self._settled: set[tuple[int, int, int]] = set()

    def settle(self, paths: Iterable[str]) -> bool:
        """Cache each file whole, in single pages. False if all of them already were."""
        known = len(self._settled)
        for path in paths:
            # A file that cannot be settled is still measured.
            with contextlib.suppress(OSError), open(path, "rb", buffering=0) as file:
                status = os.fstat(file.fileno())
                identity = status.st_dev, status.st_ino, status.st_mtime_ns
                if identity in self._settled:
                    continue
                self._settled.add(identity)
                # Only clean pages can be dropped, and it is read-ahead that makes large folios.
                os.fdatasync(file.fileno())
                for advice in (os.POSIX_FADV_DONTNEED, os.POSIX_FADV_RANDOM):
                    os.posix_fadvise(file.fileno(), 0, 0, advice)
                while file.read(_CHUNK):
                    pass
        return len(self._settled) > known


def own_modules(processes: Sequence[ProcessReading]) -> set[str]:
    """The programs and libraries that were mapped, less the system's, which all subjects share."""
    return {
        mapping.path
        for process in processes
        for mapping in module_mappings(mappings_of(process.smaps))
        if mapping.path.startswith("/")
        and not mapping.path.startswith(_SYSTEM_FOLDERS)
        and os.path.isfile(mapping.path)
    }
