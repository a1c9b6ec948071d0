"""What could leave a binary, and what keeps a symbol in it."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from enum import StrEnum

from binheft.model.folding import others_name, split_top
from binheft.model.owners import Owner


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
    owner: Owner | None = None
    """Whom the ledger charges for it: a symbol itself, or the function that uses a literal."""
    binary: str = ""
    """Its file within a package."""


def folded_items(items: Iterable[Item], top: int) -> tuple[Item, ...]:
    """The `top` largest, and one for the others, those that were folded before among them."""
    ranked = sorted(items, key=lambda item: (bool(item.folded), -item.bytes))
    shown, rest = split_top(ranked, top)
    rest += [item for item in shown if item.folded]
    shown = [item for item in shown if not item.folded]
    if rest:
        folded = sum(item.folded or 1 for item in rest)
        size, count = sum(item.bytes for item in rest), sum(item.count for item in rest)
        shown.append(Item(others_name(folded), size, "", count, folded))
    return tuple(shown)


class LeftOut(StrEnum):
    """Why a finding is not in the total."""

    SOURCE = "source"
    """It needs a change to the source."""
    API = "api"
    """Clients may use what would go."""
    BEHAVIOUR = "behaviour"
    TOOLCHAIN = "toolchain"
    """It needs another linker, or another way of packaging."""
    PART = "part"
    """The figure is a cost, of which the fix takes away an unknown part."""
    UNCERTAIN = "uncertain"
    """A relink may differ from the figure by more than a tenth."""
    DONE = "done"
    """The link most likely drops it already."""
    NOT_FLASHED = "not-flashed"
    """It is in the file of some firmware, but never reaches the chip."""


@dataclass(frozen=True)
class Finding:
    kind: str
    title: str
    """The same for every file, so that the findings of several can be added up."""
    bytes: int
    """What it is about, in the file or in memory. The items add up to this."""
    file: int
    vm: int
    exact: bool
    fix: str
    items: tuple[Item, ...]
    left_out: LeftOut | None = None
    lever: str | None = None
    """The name of the lever that `fix` gives the flags of."""
    price: str = ""
    """What is given up for it, in a sentence."""
    classes: Mapping[str, int] = field(default_factory=dict)
    """Its bytes in each class, measured as the ledger's totals are."""

    @property
    def counted(self) -> bool:
        """Flags alone give it, with this toolchain and no change to the API."""
        return self.left_out is None

    @property
    def flash(self) -> int:
        """Were it firmware, as `ram` too."""
        return self.file * (self.left_out is not LeftOut.NOT_FLASHED)

    @property
    def ram(self) -> int:
        return min(self.vm, sum(self.classes.get(name, 0) for name in ("data", "bss", "tls")))


@dataclass(frozen=True)
class Hint:
    """Something to do whose effect the file alone does not tell."""

    kind: str
    title: str
    fix: str
    lever: str | None = None
    binaries: tuple[str, ...] = ()
    """Those of a package that it is about."""


@dataclass(frozen=True)
class Savings:
    name: str
    method: str
    """Where the references came from and what the roots were, in a sentence."""
    findings: tuple[Finding, ...]
    """Those that are counted first, the largest first. No byte is in two of those."""
    notes: tuple[str, ...] = ()
    hints: tuple[Hint, ...] = ()
    firmware: bool = False

    def bytes_of(self, kind: str) -> int:
        return sum(finding.bytes for finding in self.findings if finding.kind == kind)

    def predicted(self) -> dict[str, int]:
        """The bytes of the file that each lever would save. One that is absent is unknown."""
        saved: dict[str, int] = {}
        for finding in self.findings:
            if finding.lever and finding.left_out is not LeftOut.PART:
                saved[finding.lever] = saved.get(finding.lever, 0) + finding.file
        return {lever: size for lever, size in saved.items() if size}

    @property
    def totals(self) -> dict[str, int]:
        counted = [finding for finding in self.findings if finding.counted]
        measures = ("bytes", "file", "vm", *("flash", "ram") * self.firmware)
        return {name: sum(getattr(finding, name) for finding in counted) for name in measures}


class Step(StrEnum):
    """How one thing keeps another, from the surest way to the least sure."""

    REFERENCE = "reference"
    UNWINDING = "unwinding"
    """A function keeps its unwind data and exception table."""
    GROUP = "group"
    """A linker keeps or drops them together."""
    GUESS = "guess"
    """No reference leads there, but one lands close by, or the bytes run on into it."""


@dataclass(frozen=True, slots=True)
class Link:
    name: str
    size: int
    section: str
    origin: str = ""
    via: Step | None = None
    """How the link before it in a chain keeps it."""
    owner: Owner | None = None


@dataclass(frozen=True)
class Why:
    name: str
    subject: Link
    root: str | None
    """Why the first link of the chain is kept: `exported`. None when nothing keeps the subject."""
    chain: tuple[Link, ...]
    """From a root to the subject; empty when nothing keeps it."""
    referrers: tuple[Item, ...]
    guessed_referrers: tuple[Item, ...]
    retained: tuple[Item, ...]
    """The subject, and all that is reached only through it."""
    file: int
    vm: int
    """What would leave with it."""
    exact: bool
    notes: tuple[str, ...] = ()
