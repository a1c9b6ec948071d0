"""Putting the measured files into Linux's page cache in the same way, however they were written.

A fault maps the cached pages around it, and whole large folios. So two copies of one library
differ in RSS by megabytes when one was just linked and the other was read from disk.
"""

import contextlib
import os
from collections.abc import Iterable

from binheft.memory.procfs import mappings_of, module_mappings
from binheft.memory.runs import Run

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


def is_own(path: str) -> bool:
    """A file that is not the system's, whose files all subjects share."""
    return path.startswith("/") and not path.startswith(_SYSTEM_FOLDERS) and os.path.isfile(path)


def own_modules(run: Run) -> set[str]:
    """Of the programs and libraries that were mapped."""
    processes = run.reading.processes if run.reading else ()
    mapped = {m.path for each in processes for m in module_mappings(mappings_of(each.smaps))}
    return set(filter(is_own, mapped | run.resident_code.keys()))
