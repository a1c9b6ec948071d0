"""The savings that would bring a figure back within its budget."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from binheft.gate.figures import in_regions
from binheft.gate.targets import Target
from binheft.ledger.groupings import grouping_of
from binheft.ledger.metrics import weighed
from binheft.levers.table import STRIP
from binheft.model.arrays import sum_by
from binheft.model.errors import BinheftError
from binheft.model.gate import Saving
from binheft.model.ledger import CLASSES, GLOBAL_DATA, Ledger
from binheft.model.owners import Owner
from binheft.model.regions import Region
from binheft.model.savings import Finding, LeftOut

_LARGEST_ITEMS = 200
_LARGEST_SEARCHED = 64 << 20
_UNREAL = (LeftOut.PART, LeftOut.DONE)
_CLASSES_OF = {
    **{name: (name,) for name in CLASSES},
    "global_data": GLOBAL_DATA,
    "flash": ("code", "rodata", "data", "unwind"),
    "ram": ("data", "bss", "tls"),
}


class _Offer(NamedTuple):
    saving: Saving
    counted: bool
    owners: set[tuple[Target, Owner]]


@dataclass
class Adviser:
    """Looks through each file once. A snapshot holds too little to look through."""

    notes: list[str] = field(default_factory=list)
    _findings: dict[tuple[Target, bool], Sequence[Finding]] = field(default_factory=dict)

    def savings(
        self, metric: str, targets: Sequence[Target], excess: int, regions: Sequence[Region]
    ) -> tuple[Saving, ...]:
        """The fewest that cover the excess, and those that need only flags before the others."""
        if metric == "download":
            return ()
        binaries = [member for target in targets for member in target.members]
        offers: list[_Offer] = []
        for binary in binaries:
            if findings := self._of(binary, every_item=":" in metric):
                sizes = _within(findings, in_regions(binary.ledger, regions), metric)
                offers += _by_lever(binary, findings, sizes, named=len(binaries) > 1)
        chosen: list[Saving] = []
        taken: set[tuple[Target, Owner]] = set()
        for offer in sorted(offers, key=lambda own: (not own.counted, -own.saving.bytes)):
            # No byte is in two counted findings, but another may be about the same ones.
            adds_up = offer.counted or taken.isdisjoint(offer.owners)
            if adds_up and sum(own.bytes for own in chosen) < excess:
                chosen.append(offer.saving)
                taken |= offer.owners
        return tuple(chosen)

    def _of(self, binary: Target, every_item: bool) -> Sequence[Finding]:
        key = binary, every_item
        if key not in self._findings:
            found = self._search(binary, 0 if every_item else _LARGEST_ITEMS) if binary.file else ()
            self._findings[key] = [own for own in found if own.left_out not in _UNREAL]
        return self._findings[key]

    def _search(self, binary: Target, top: int) -> Sequence[Finding]:
        from binheft.insights.savings import savings_of

        if binary.ledger.vm.sum() > _LARGEST_SEARCHED:
            self.notes.append(
                f"To keep the gate quick, a file as large as {binary.name} is not searched for "
                "savings; run 'binheft savings' on it."
            )
            return ()
        try:
            slices = binary.analyses()
            return savings_of(slices[0], top).findings if len(slices) == 1 else ()
        except BinheftError:
            # The verdict stands without advice, as for an archive with no roots.
            return ()


def _by_lever(
    binary: Target, findings: Sequence[Finding], sizes: Sequence[int], named: bool
) -> Iterator[_Offer]:
    """One lever takes away all the findings that name it."""
    groups: dict[tuple[bool, str], list[Finding]] = defaultdict(list)
    totals: Counter[tuple[bool, str]] = Counter()
    for size, finding in sorted(zip(sizes, findings, strict=True), key=lambda pair: -pair[0]):
        if size > 0:
            key = finding.counted, finding.lever or finding.kind
            groups[key].append(finding)
            totals[key] += size
    for key, group in groups.items():
        first, exact = group[0], all(own.exact for own in group)
        title = "; ".join(own.title for own in group) + f" in {binary.name}" * named
        fix = f"{first.fix} {first.price}".strip()
        saving = Saving(first.kind, title, totals[key], exact, fix, first.lever)
        owners = {(binary, item.owner) for own in group for item in own.items if item.owner}
        yield _Offer(saving, first.counted, owners)


def _within(findings: Sequence[Finding], ledger: Ledger, metric: str) -> list[int]:
    """The bytes of each finding that the metric counts."""
    if metric in _CLASSES_OF:
        return [sum(own.classes.get(name, 0) for name in _CLASSES_OF[metric]) for own in findings]
    if metric in ("file", "vm"):
        return [own.file if metric == "file" else own.vm for own in findings]
    if metric == "stripped":
        return [
            (own.file - own.classes.get("debug", 0)) * (own.lever != STRIP.name) for own in findings
        ]
    if metric == "doc_strings":
        return [own.bytes * (own.kind == "doc-strings") for own in findings]
    owned = _by_owner(weighed(ledger, metric))
    return [(_by_item(own) & owned).total() if own.vm else 0 for own in findings]


def _by_owner(ledger: Ledger) -> Counter[Owner | None]:
    grouping = grouping_of(ledger, "symbol")
    sizes = sum_by(grouping.codes, ledger.vm, len(grouping))
    groups = np.flatnonzero(sizes)
    return Counter(dict(zip(grouping.owners(groups), sizes[groups].tolist(), strict=True)))


def _by_item(finding: Finding) -> Counter[Owner | None]:
    sizes: Counter[Owner | None] = Counter()
    for item in finding.items:
        sizes[item.owner] += item.bytes
    return sizes
