"""The figures of a file as it is shipped, which no sum of a ledger's rows gives."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from enum import Enum
from typing import NamedTuple

from binheft.model.frozen import frozen

DELIVERY_METRICS = ("stripped", "download")
OVERHEAD = "[package headers]"
UNREADABLE_GPU_CODE = "[unreadable GPU code]"


class Omission(Enum):
    """Why a file of a package is in none of the figures of its binaries."""

    NOT_A_BINARY = "is named like a binary but is not one"
    LINKER_SCRIPT = "is named like a binary but is a linker script"
    BROKEN_LINK = "is a link that leads nowhere"
    LINKED_FOLDER = "is a link to a folder elsewhere, which is not followed"
    UNREADABLE = "is named like a package but cannot be opened"
    MALFORMED = "starts like a binary but cannot be read"
    COMPILER_IR = "holds compiler IR, not machine code"
    COMPRESSED = "is a compressed binary, which is not unpacked"
    INTERMEDIATE = "is an object file, and the package also holds what such files are linked into"
    TOOL_FOLDER = "is a folder of a tool's own files"
    OTHER_ARCHITECTURE = "is for another architecture"


_HARMLESS = (
    Omission.LINKER_SCRIPT,
    Omission.INTERMEDIATE,
    Omission.TOOL_FOLDER,
    Omission.OTHER_ARCHITECTURE,
)


class Skipped(NamedTuple):
    path: str
    reason: Omission
    detail: str = ""

    @property
    def leaves_doubt(self) -> bool:
        """It may stand for code that ships, so a figure without it may be too low."""
        return self.reason not in _HARMLESS

    def __str__(self) -> str:
        return f"{self.path} {self.reason.value}{f' ({self.detail})' if self.detail else ''}"


class Entry(NamedTuple):
    """One file of a package, binary or not."""

    path: str
    unpacked: int
    compressed: int
    checksum: int
    """The CRC-32 of its contents."""
    estimated: bool = False
    """It is compressed in one stream with others, so `compressed` is its share of that."""


@frozen
class Download:
    """A package's own size; of a bare binary or a folder, that of its files deflated."""

    size: int
    entries: tuple[Entry, ...]
    is_package: bool

    @property
    def overhead(self) -> int:
        """The package's headers and directory."""
        return self.size - sum(entry.compressed for entry in self.entries)

    @property
    def unpacked(self) -> int:
        return sum(entry.unpacked for entry in self.entries)


class GpuCode(NamedTuple):
    """The entries of a file's CUDA fat binaries that are for one architecture."""

    name: str
    """`sm_90` for machine code, `compute_90` for PTX; or UNREADABLE_GPU_CODE."""
    entries: int
    stored: int
    """With the entries' headers."""
    unpacked: int

    @staticmethod
    def summed(parts: Iterable[GpuCode]) -> tuple[GpuCode, ...]:
        """One for each name, the largest first."""
        sums: dict[str, GpuCode] = {}
        for part in parts:
            own = sums.get(part.name, GpuCode(part.name, 0, 0, 0))
            sums[part.name] = own._replace(
                entries=own.entries + part.entries,
                stored=own.stored + part.stored,
                unpacked=own.unpacked + part.unpacked,
            )
        return tuple(sorted(sums.values(), key=lambda own: (-own.stored, own.name)))


@frozen
class Delivery:
    stripped: Mapping[str, int] | None = None
    """By slice. None where a snapshot did not record it."""
    download: Download | None = None
    """None for what is no package, unless it was asked for."""
    skipped: tuple[Skipped, ...] = ()
    gpu: tuple[GpuCode, ...] = ()

    @staticmethod
    def of_all(parts: Sequence[Delivery]) -> Delivery:
        """Each figure is known only if it is for every part."""
        sizes = [part.stripped for part in parts if part.stripped is not None]
        downloads = [part.download for part in parts if part.download]
        download = Download(
            sum(own.size for own in downloads),
            tuple(entry for own in downloads for entry in own.entries),
            all(own.is_package for own in downloads),
        )
        return Delivery(
            sum(map(Counter, sizes), Counter[str]()) if len(sizes) == len(parts) else None,
            download if parts and len(downloads) == len(parts) else None,
            tuple(skipped for part in parts for skipped in part.skipped),
            GpuCode.summed(code for part in parts for code in part.gpu),
        )

    def totals(self) -> dict[str, int]:
        """Those of DELIVERY_METRICS that are known."""
        stripped = {} if self.stripped is None else {"stripped": sum(self.stripped.values())}
        return stripped | ({"download": self.download.size} if self.download else {})
