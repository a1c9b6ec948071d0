"""The ledger: every byte of a file once, with its owners."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import field, replace
from enum import Flag, auto

import numpy as np

from binheft.model.arrays import (
    Bools,
    Ints,
    among,
    indexes,
    ints,
    joined,
    offsets_of,
    sum_by,
    zeros,
)
from binheft.model.delivery import Delivery
from binheft.model.frozen import frozen
from binheft.model.names import Names
from binheft.model.owners import Role
from binheft.model.regions import Firmware
from binheft.model.sections import COUNTED_IN_MEMORY, Class
from binheft.model.size import Measure

CLASSES = tuple(member.name.lower() for member in Class)
GLOBAL_DATA = ("rodata", "data", "bss", "tls")
METRICS = ("file", "vm", *CLASSES, "global_data")
ACCOUNT = 2
"""The version of the rules by which bytes get their owners and classes."""
REVISION = 1
"""Counts the corrections to those rules: so far to inlined code, and to PE and arm64 extents."""


class Lack(Flag):
    """Evidence that a ledger does not have."""

    NOTHING = 0
    SYMBOLS = auto()
    """The file is stripped, and no debug file or map makes up for that."""
    LOCAL_SYMBOLS = auto()
    """Some functions or variables have lost their names, as after `strip -x`."""
    MACHINE_CODE = auto()
    """Some members hold only compiler IR."""
    NESTED_ARCHIVES = auto()
    """Some members are archives, which are not opened."""
    CONTENTS = auto()
    """The file is packed, as by UPX, so its real code and data cannot be seen."""
    SECTIONS = auto()
    """The file has no section headers."""


@frozen
class Labels:
    """One kind of owner: row `i` of the ledger belongs to owner `codes[i]`.

    The other columns have an entry for each owner, and are the fields of an Owner. One that is
    None is empty or 0 throughout. Two codes may stand for the same owner.
    """

    codes: Ints
    names: Names
    scopes: Names | None = None
    members: Names | None = None
    ordinals: Ints | None = None
    roles: Ints | None = None

    @staticmethod
    def constant(name: str, rows: int, role: Role = Role.NAMED) -> Labels:
        return Labels(zeros(rows), Names.of([name]), roles=ints([role]))

    @staticmethod
    def concat(parts: Sequence[Labels]) -> Labels:
        if len(parts) == 1:
            return parts[0]
        counts = [len(part.names) for part in parts]
        bases = offsets_of(ints(counts))

        def texts(columns: list[Names | None]) -> Names | None:
            whole = [own or Names.blank(count) for own, count in zip(columns, counts, strict=True)]
            return Names.concat(whole) if any(columns) else None

        def numbers(columns: list[Ints | None]) -> Ints | None:
            pairs = zip(columns, counts, strict=True)
            whole = [zeros(count) if own is None else own for own, count in pairs]
            return joined(whole) if any(own is not None for own in columns) else None

        return Labels(
            joined([part.codes + np.int32(base) for part, base in zip(parts, bases, strict=True)]),
            Names.concat([part.names for part in parts]),
            texts([part.scopes for part in parts]),
            texts([part.members for part in parts]),
            numbers([part.ordinals for part in parts]),
            numbers([part.roles for part in parts]),
        )

    @property
    def named(self) -> Bools:
        """For each code, whether the name is from the binary or its sources, and not ours."""
        return self.having(Role.NAMED)

    def having(self, role: Role) -> Bools:
        return np.equal(zeros(len(self.names)) if self.roles is None else self.roles, role)

    def pooling(self, *names: str) -> Labels:
        """With these names marked as labels of our own."""
        ours = self.names.equals(*(name.encode() for name in names))
        roles = Role.NAMED if self.roles is None else self.roles
        return replace(self, roles=np.where(ours, Role.POOL, roles))

    def take(self, rows: Ints | Bools | slice) -> Labels:
        return replace(self, codes=self.codes[rows])

    def owners(self, codes: Ints) -> Labels:
        """These owners alone, with a row for each."""
        return Labels(
            np.arange(len(codes), dtype=np.int32),
            self.names.take(codes),
            None if self.scopes is None else self.scopes.take(codes),
            None if self.members is None else self.members.take(codes),
            None if self.ordinals is None else self.ordinals[codes],
            None if self.roles is None else self.roles[codes],
        )

    def compacted(self) -> Labels:
        """Without the owners that no row has."""
        used = self.used()
        code = np.zeros(len(self.names), np.int32)
        code[used] = np.arange(len(used))
        return replace(self.owners(used), codes=code[self.codes])

    def used(self, further: Ints | None = None) -> Ints:
        """The codes that some row has, and these."""
        used = np.zeros(len(self.names), bool)
        # One that is the same throughout takes no memory, and no time.
        used[self.codes if any(self.codes.strides) else self.codes[:1]] = True
        if further is not None:
            used[further] = True
        return np.flatnonzero(used)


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
    file: Ints = field(default_factory=ints)
    vm: Ints = field(default_factory=ints)
    """Both may be 32 bits wide."""
    classes: Ints = field(default_factory=ints)
    """A Class for each row."""
    kinds: Ints = field(default_factory=ints)
    """A Kind for each row."""
    inferred: Bools = field(default_factory=lambda: np.zeros(0, bool))
    """The row's size comes from the gap to the next thing known."""
    labels: dict[str, Labels] = field(default_factory=dict)
    """Always section, segment, member and slice; when attributed, symbol, unit and library."""
    aliases: Aliases = field(default_factory=Aliases)
    sources: tuple[str, ...] = ()
    """Where the names came from."""
    notes: tuple[str, ...] = ()
    delivery: Delivery = field(default_factory=Delivery)
    lacks: Lack = Lack.NOTHING
    firmware: Firmware | None = None
    needed: tuple[str, ...] | None = None
    """The shared libraries that it loads. None where that was not recorded."""
    load_alignment: int = 0
    account: int = ACCOUNT
    revision: int = 0
    """Of its account. That of a binary which is read now is REVISION."""
    open_ended: tuple[str, ...] = ()
    """The long variables whose ends nothing marks, still mangled."""

    @property
    def architectures(self) -> list[str]:
        return self.architecture.split(", ")

    def take(self, rows: Ints | Bools) -> Ledger:
        rows = indexes(rows)
        return replace(
            self,
            file=self.file[rows],
            vm=self.vm[rows],
            classes=self.classes[rows],
            kinds=self.kinds[rows],
            inferred=self.inferred[rows],
            labels={view: labels.take(rows) for view, labels in self.labels.items()},
        )

    def sizes(self) -> dict[Measure, Ints]:
        """Each row in every measure that the file has."""
        sizes = {Measure.FILE: self.file, Measure.VM: self.vm}
        if self.firmware:
            sections, placed = self.labels["section"], self.firmware.placements
            flash = sections.names.equals(*(own.section.encode() for own in placed if own.in_flash))
            ram = sections.names.equals(*(own.section.encode() for own in placed if own.in_ram))
            sizes[Measure.FLASH] = self.file * flash[sections.codes]
            sizes[Measure.RAM] = self.vm * ram[sections.codes]
        return sizes

    def totals(self) -> dict[str, int]:
        """Each of METRICS, and those further figures that are known."""
        counted = np.where(among(self.classes, COUNTED_IN_MEMORY), self.vm, self.file)
        totals = {str(measure): int(column.sum()) for measure, column in self.sizes().items()}
        totals.update(zip(CLASSES, sum_by(self.classes, counted, len(Class)).tolist(), strict=True))
        totals["global_data"] = sum(totals[name] for name in GLOBAL_DATA)
        return totals | self.delivery.totals()
