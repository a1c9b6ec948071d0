"""Letting one binheft at a time build in a folder."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from binheft.build.commands import Progress
from binheft.model.errors import BinheftError


@contextmanager
def locked(folder: Path, what: str, progress: Progress) -> Iterator[None]:
    """`what` is being built there."""
    # SQLite's is the standard library's one lock that every system drops when its holder dies.
    with closing(sqlite3.connect(folder / "lock", timeout=1)) as lock:
        if not _acquired(lock, folder):
            progress(f"waiting for another binheft that is building {what}")
            while not _acquired(lock, folder):
                pass
        yield


def _acquired(lock: sqlite3.Connection, folder: Path) -> bool:
    try:
        lock.execute("BEGIN EXCLUSIVE")
    except sqlite3.DatabaseError as error:
        if error.sqlite_errorcode != sqlite3.SQLITE_BUSY:
            raise BinheftError(f"{folder}: cannot be locked: {error}") from error
        return False
    return True
