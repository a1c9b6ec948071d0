"""The files in which probe.c leaves its counts. The layouts here mirror its structs."""

import os
import struct
from dataclasses import dataclass
from enum import IntEnum, IntFlag
from pathlib import Path
from typing import NamedTuple

FOLDER_VARIABLE, WAIT_VARIABLE = "BINHEFT_PROBE", "BINHEFT_PROBE_WAITS"
SITE_COUNTS = ("allocations", "allocated", "zeroed", "copied")
SITE_FIELDS = [
    *((name, "i8") for name in (*SITE_COUNTS, "live", "mapped", "at_peak", "peak", "key")),
    *((name, "i4") for name in ("frame", "next")),
]
FRAME_FIELDS = [
    ("address", "i8"),
    *((name, "i4") for name in ("caller", "maps_copy", "next", "unloads")),
]
REGION = struct.Struct("=QQII")
"""Start, end, site, and a RegionKind."""

_HEADER = struct.Struct("=9Q4096s")
_SITE_SIZE, _FRAME_SIZE, _MAX_SITES = 80, 24, 1 << 20
_PROCESS_DIGITS = 8


class ReportFlag(IntFlag):
    FORKED = 1
    ENDED = 2
    """It exited, and did not execute another program."""
    MAPPED = 4
    EXHAUSTED = 8
    FOREIGN_NEW = 16
    SHORTENED = 32
    LOST_CHILD = 64
    """A child that it forked could not open a report."""


class RegionKind(IntEnum):
    MAPPING = 0
    BLOCK = 1
    THREAD_STACK = 2


class Header(NamedTuple):
    flags: int
    site_count: int
    frame_count: int
    live: int
    highest: int
    peaks: int
    regions: int
    """The address of their table in the process."""
    region_count: int
    own_bytes: int
    """The probe's own private memory."""
    program: bytes


@dataclass(frozen=True)
class Report:
    """The counts of one program in one process."""

    name: str
    header: Header
    sites: bytes
    frames: bytes
    maps: bytes
    """Copies of /proc/self/maps, each ended by a NUL."""

    @property
    def process(self) -> int:
        return int(self.name[:_PROCESS_DIGITS], 16)

    @property
    def program(self) -> str:
        return os.fsdecode(self.header.program.rstrip(b"\0"))


def report_paths(folder: str, process: int | None = None) -> list[Path]:
    """Those of one process are in the order of its programs."""
    prefix = "" if process is None else f"{process:0{_PROCESS_DIGITS}x}"
    return sorted(Path(folder).glob(f"{prefix}*.counts"))


def _part(path: Path, offset: int, size: int) -> bytes:
    """The file is sparse, so only what is used is read."""
    with path.open("rb") as file:
        file.seek(offset)
        return file.read(size)


def read_header(path: Path) -> Header:
    """All zero if its process has only just created it."""
    return Header(*_HEADER.unpack(_part(path, 0, _HEADER.size).ljust(_HEADER.size, b"\0")))


def read_sites(path: Path, header: Header) -> bytes:
    return _part(path, _HEADER.size, header.site_count * _SITE_SIZE)


def read_report(path: Path) -> Report:
    header, maps = read_header(path), path.with_suffix(".maps")
    sites = read_sites(path, header)
    # A process that still runs may have added frames for these sites since the header was read.
    frame_bytes = read_header(path).frame_count * _FRAME_SIZE
    frames = _part(path, _HEADER.size + _MAX_SITES * _SITE_SIZE, frame_bytes)
    return Report(path.name, header, sites, frames, maps.read_bytes() if maps.exists() else b"")
