"""What could leave a binary, and what keeps a symbol in it."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Item:
    name: str
    bytes: int
    origin: str = ""
    """The object or source file that it comes from, where known."""
    count: int = 1
    """How many copies, instantiations or pointers it stands for."""
    folded: int = 0
    """How many items this last one stands for; 0 for an ordinary item."""


@dataclass(frozen=True)
class Finding:
    kind: str
    title: str
    bytes: int
    """What it is about, in the file or in memory. The items add up to this."""
    file: int
    vm: int
    exact: bool
    fix: str
    items: tuple[Item, ...]
    counted: bool = True
    """False when `bytes` is a cost to know about, which the fix does not take away whole."""


@dataclass(frozen=True)
class Savings:
    name: str
    method: str
    """Where the references came from and what the roots were, in a sentence."""
    findings: tuple[Finding, ...]
    """Those that are counted first, the largest first. No byte is in two of those."""
    notes: tuple[str, ...] = ()

    def bytes_of(self, kind: str) -> int:
        return sum(finding.bytes for finding in self.findings if finding.kind == kind)

    @property
    def totals(self) -> dict[str, int]:
        counted = [finding for finding in self.findings if finding.counted]
        return {
            "bytes": sum(finding.bytes for finding in counted),
            "file": sum(finding.file for finding in counted),
            "vm": sum(finding.vm for finding in counted),
        }


@dataclass(frozen=True, slots=True)
class Link:
    name: str
    size: int
    section: str
    origin: str = ""


@dataclass(frozen=True)
class Why:
    name: str
    subject: Link
    root: str | None
    """Why the first link of the chain is kept: `exported`. None when nothing keeps the subject."""
    chain: tuple[Link, ...]
    """From a root to the subject; empty when nothing keeps it."""
    referrers: tuple[Item, ...]
    retained: tuple[Item, ...]
    """The subject, and all that is reached only through it."""
    file: int
    vm: int
    """What would leave with it."""
    exact: bool
    notes: tuple[str, ...] = ()
