"""The savings that would bring a figure back within its budget."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from binheft.gate.figures import in_regions
from binheft.gate.targets import Target
from binheft.ledger.groupings import grouping_of
from binheft.ledger.metrics import weighed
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
        offers: dict[tuple[Target, bool, str], list[tuple[int, Finding]]] = {}
        for binary in binaries:
            findings = self._of(binary, every_item=":" in metric)
            sizes = (
                _within(findings, in_regions(binary.ledger, regions), metric) if findings else []
            )
            # One lever takes away all the findings that name it.
            for size, own in sorted(zip(sizes, findings, strict=True), key=lambda pair: -pair[0]):
                if size > 0:
                    key = binary, own.counted, own.lever or own.kind
                    offers.setdefault(key, []).append((size, own))
        totals = {key: sum(size for size, _ in parts) for key, parts in offers.items()}
        chosen: list[Saving] = []
        taken: set[tuple[Target, Owner | None]] = set()
        for key in sorted(offers, key=lambda key: (not key[1], -totals[key])):
            (binary, counted, _), findings = key, [finding for _, finding in offers[key]]
            owners = {(binary, item.owner) for own in findings for item in own.items if item.owner}
            # No byte is in two counted findings, but another may be about the same ones.
            if sum(own.bytes for own in chosen) < excess and (counted or taken.isdisjoint(owners)):
                place = f" in {binary.name}" if len(binaries) > 1 else ""
                chosen.append(_saving(findings, totals[key], place))
                taken |= owners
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


def _saving(findings: Sequence[Finding], size: int, place: str) -> Saving:
    first = findings[0]
    title = "; ".join(finding.title for finding in findings) + place
    exact = all(finding.exact for finding in findings)
    return Saving(first.kind, title, size, exact, f"{first.fix} {first.price}".strip(), first.lever)


def _within(findings: Sequence[Finding], ledger: Ledger, metric: str) -> list[int]:
    """The bytes of each finding that the metric counts."""
    if metric in _CLASSES_OF:
        return [sum(own.classes.get(name, 0) for name in _CLASSES_OF[metric]) for own in findings]
    if metric in ("file", "vm"):
        return [own.file if metric == "file" else own.vm for own in findings]
    if metric == "stripped":
        return [own.file - own.classes.get("debug", 0) for own in findings]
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
