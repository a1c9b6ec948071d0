"""The files in which probe.c leaves its counts. The layouts here mirror its structs."""

import struct
from pathlib import Path

from binheft.memory.runs import ProbeReport

FOLDER_VARIABLE = "BINHEFT_PROBE"
FRAMES = 8
HEADER = struct.Struct("=QQQQ4096s")
"""Sites in use, live bytes, their peak, whether the probe ran out of memory, and the program."""
SITE = struct.Struct(f"=QQQQQ{FRAMES}Q")
"""Allocations, allocated, zeroed, copied, the copy of the maps that applies, and the callers."""
_PROCESS_DIGITS = 8


def read_reports(folder: str) -> list[ProbeReport]:
    """What each process has counted so far. The files are sparse, so read only the used part."""
    reports = []
    for path in sorted(Path(folder).glob("*.counts")):
        with path.open("rb") as file:
            header = file.read(HEADER.size)
            if len(header) == HEADER.size:
                sites = file.read(HEADER.unpack(header)[0] * SITE.size)
                maps = path.with_suffix(".maps")
                copies = maps.read_bytes() if maps.exists() else b""
                reports.append(ProbeReport(path.name[:_PROCESS_DIGITS], header + sites, copies))
    return reports
