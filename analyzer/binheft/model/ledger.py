"""The ledger: every byte of a file once, with its owners."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import field, replace

import numpy as np

from binheft.model.arrays import Bools, Ints, ints, joined, offsets_of, sum_by
from binheft.model.frozen import frozen
from binheft.model.names import Names
from binheft.model.sections import Class

CLASSES = tuple(member.name.lower() for member in Class)
GLOBAL_DATA = ("rodata", "data", "bss", "tls")
METRICS = ("file", "vm", *CLASSES, "global_data")


@frozen
class Labels:
    """One kind of owner: row `i` of the ledger belongs to `names[codes[i]]`. Names may repeat."""

    codes: Ints
    names: Names
    scopes: Names | None = None
    """For symbols: the file of each local name, so that equal names stay apart."""

    @staticmethod
    def constant(name: str, rows: int) -> Labels:
        return Labels(np.broadcast_to(np.int8(0), rows), Names.of([name]))

    @staticmethod
    def concat(parts: Sequence[Labels]) -> Labels:
        bases = offsets_of(ints([len(part.names) for part in parts]))
        scopes = [
            Names.of([""]).take(np.zeros(len(part.names), int))
            if part.scopes is None
            else part.scopes
            for part in parts
        ]
        return Labels(
            joined([part.codes + np.int32(base) for part, base in zip(parts, bases, strict=True)]),
            Names.concat([part.names for part in parts]),
            Names.concat(scopes) if any(part.scopes is not None for part in parts) else None,
        )

    def take(self, rows: Ints | Bools) -> Labels:
        return Labels(self.codes[rows], self.names, self.scopes)


@frozen
class Aliases:
    """Further names for bytes that a symbol owns: aliases, and functions the linker folded."""

    symbol: Ints = field(default_factory=ints)
    """A code of the ledger's symbol labels."""
    names: Names = field(default_factory=Names.of)


@frozen
class Ledger:
    """A row is some bytes that have all their owners in common. Rows add up to the file."""

    name: str
    format: str
    architecture: str
    compiler: str
    file: Ints
    vm: Ints
    """Both may be 32 bits wide."""
    classes: Ints
    """A Class for each row."""
    kinds: Ints
    """A Kind for each row."""
    inferred: Bools
    """The row's size comes from the gap to the next thing known."""
    labels: dict[str, Labels]
    """Always section, segment, member and slice; when attributed, symbol, unit and library."""
    aliases: Aliases = field(default_factory=Aliases)
    explained: float | None = None
    """The share of read-only data that is of a known kind. None unless attributed."""
    sources: tuple[str, ...] = ()
    """Where the names came from."""
    notes: tuple[str, ...] = ()

    def take(self, rows: Ints | Bools) -> Ledger:
        return replace(
            self,
            file=self.file[rows],
            vm=self.vm[rows],
            classes=self.classes[rows],
            kinds=self.kinds[rows],
            inferred=self.inferred[rows],
            labels={view: labels.take(rows) for view, labels in self.labels.items()},
        )

    def totals(self, rows: Bools | None = None) -> dict[str, int]:
        """Each of METRICS. Classes that a program uses count in memory, the rest in the file."""
        file, vm, classes = self.file, self.vm, self.classes
        if rows is not None:
            file, vm, classes = file[rows], vm[rows], classes[rows]
        sums = sum_by(classes, np.where(classes < Class.LINKING, vm, file), len(Class))
        totals = {"file": int(file.sum()), "vm": int(vm.sum())}
        totals.update(zip(CLASSES, sums.tolist(), strict=True))
        totals["global_data"] = sum(totals[name] for name in GLOBAL_DATA)
        return totals
