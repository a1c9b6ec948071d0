"""Two builds joined by symbol, with what is known of each symbol."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from binheft.causes.files import source_name
from binheft.debuginfo.paths import is_third_party
from binheft.ledger.comparison import JoinedView, joined_view
from binheft.ledger.demangle import display_name
from binheft.ledger.groupings import labels_of
from binheft.ledger.layers import SYMBOL_KINDS
from binheft.ledger.renames import find_renames
from binheft.model.arrays import NOWHERE, Bools, Ints, among, filled, ints, pick, sum_by
from binheft.model.image import Kind
from binheft.model.ledger import Labels, Ledger
from binheft.model.sections import Class

_UPHEAVAL = 2000


def joined_by_name(before: Ledger, after: Ledger, label: str) -> tuple[JoinedView, dict[int, str]]:
    """With a renamed function or variable under its new name; and the old name of each."""
    grouping, earlier, later = joined_view(before, after, label)
    old, new = find_renames(before, after, grouping)
    group = np.arange(len(grouping), dtype=np.int32)
    group[old] = new
    names = dict(zip(new.tolist(), grouping.readable(old), strict=True))
    return JoinedView(grouping, group[earlier], later), names


class Build:
    """One side. Each row of its ledger has a `weight` in the metric, and one of `count` symbols."""

    def __init__(self, ledger: Ledger, weight: Ints, symbol: Ints, count: int) -> None:
        self.ledger, self.weight, self.symbol = ledger, weight, symbol
        self.size = sum_by(symbol, ledger.vm, count)
        """Of each symbol, with what is charged to it, whatever the metric."""
        self.home = self._home_rows(count)
        """The row that stands for each symbol, or NOWHERE if this build lacks it."""

    @property
    def knows_inlining(self) -> bool:
        return "author" in self.ledger.labels

    def _home_rows(self, count: int) -> Ints:
        """The largest piece of a symbol's own bytes that was written in the function itself."""
        ledger, home = self.ledger, filled(count, NOWHERE)
        home[self.symbol] = np.arange(len(self.symbol))
        rows = np.flatnonzero(among(ledger.kinds, (*SYMBOL_KINDS, Kind.FUNCTION)))
        score = ints(ledger.vm[rows])
        if self.knows_inlining:
            author, source = ledger.labels["author"], labels_of(ledger, "source")
            rank = 2 * ~author.named[author.codes[rows]] + ~third_party(source)[source.codes[rows]]
            score = np.minimum(score, 1 << 40) + (rank << 41)
        rows = rows[np.argsort(score, kind="stable")]
        home[self.symbol[rows]] = rows
        return home


def third_party(files: Labels) -> Bools:
    """For each code."""
    found, used = np.zeros(len(files.names), bool), files.used()
    found[used] = [is_third_party(path) for path in files.names.take(used).texts()]
    return found


def _is_template(mangled: bytes) -> bool:
    if mangled.startswith(b"?"):
        return b"?$" in mangled.partition(b"@@")[0]
    # Only a template's name says its return type, so what comes before the parameters is enough.
    text = display_name(mangled) if b"I" in mangled else ""
    return "<" in text.replace("(anonymous", "").partition("(")[0]


class Places:
    """A view of files or libraries, for each symbol: as it is now, or else as it was."""

    def __init__(self, before: Build, after: Build, view: str) -> None:
        homes = [own.home[own.home != NOWHERE] for own in (before, after)]
        joined = joined_view(before.ledger.take(homes[0]), after.ledger.take(homes[1]), view)
        named = joined.grouping.named
        texts = joined.grouping.labels.names.texts()
        self.names = [text if known else "" for text, known in zip(texts, named, strict=True)]
        """Empty for what is unknown."""
        self.is_new = named & ~among(np.arange(len(named)), joined.before)
        self.code = filled(len(before.home), 0)
        self.code[before.home != NOWHERE] = joined.before
        self.code[after.home != NOWHERE] = joined.after
        self.known: Bools = named[self.code]

    @cached_property
    def files(self) -> list[str]:
        """The names as a reviewer knows them."""
        return [source_name(path) for path in self.names]


class Change:
    """Its arrays have an entry for each symbol of either build. A renamed one is one symbol."""

    def __init__(self, before: Ledger, after: Ledger, weights: tuple[Ints, Ints]) -> None:
        joined, self.renamed = joined_by_name(before, after, "symbol")
        """The earlier name of each that has a new one."""
        self.symbols = joined.grouping
        count = len(self.symbols)
        self.before = Build(before, weights[0], joined.before, count)
        self.after = Build(after, weights[1], joined.after, count)
        self.delta = sum_by(self.after.symbol, weights[1], count)
        self.delta -= sum_by(self.before.symbol, weights[0], count)
        self.was: Bools = self.before.home != NOWHERE
        self.remains: Bools = self.after.home != NOWHERE
        self.kinds = self._of_homes(before.kinds, after.kinds)
        self.classes = self._of_homes(before.classes, after.classes)

    def __len__(self) -> int:
        return len(self.delta)

    def _of_homes(self, before: Ints, after: Ints) -> Ints:
        return np.where(self.remains, pick(after, self.after.home), pick(before, self.before.home))

    @cached_property
    def is_symbol(self) -> Bools:
        """It has a name of its own, and is no pool of ours."""
        return self.symbols.named & (self.was | self.remains)

    @cached_property
    def is_function(self) -> Bools:
        return self.is_symbol & np.equal(self.classes, Class.CODE) & ~self.is_stub

    @cached_property
    def is_stub(self) -> Bools:
        """The linker made it, to reach a function of this or another library."""
        names = self.symbols.labels.names
        return names.endswith(b"@plt") | names.endswith(b"@stub") | names.startswith(b"__imp_")

    @cached_property
    def is_counted(self) -> Bools:
        """It has some bytes in the metric."""
        return sum_by(self.after.symbol, self.after.weight, len(self)) > 0

    @cached_property
    def resized(self) -> Bools:
        """Whatever the metric: a function that was edited may bring in nothing but data."""
        return np.not_equal(self.before.size, self.after.size)

    @cached_property
    def is_upheaval(self) -> bool:
        """Thousands of symbols came and went, as between releases, so no few edits explain it."""
        lone = self.is_symbol & (self.was != self.remains)
        return bool(min((lone & self.was).sum(), (lone & self.remains).sum()) >= _UPHEAVAL)

    @cached_property
    def sources(self) -> Places:
        return Places(self.before, self.after, "source")

    @cached_property
    def units(self) -> Places:
        return Places(self.before, self.after, "unit")

    @cached_property
    def libraries(self) -> Places:
        return Places(self.before, self.after, "library")

    @cached_property
    def is_third_party(self) -> Bools:
        found = np.array([is_third_party(path) for path in self.sources.names], bool)
        return found[self.sources.code]

    def is_instance(self, symbols: Ints) -> Bools:
        """Whether the compiler made each from a template or a class, and no one wrote it."""
        names = self.symbols.labels.names.take(symbols)
        found = self.is_third_party[symbols] | among(self.kinds[symbols], (Kind.VTABLE, Kind.RTTI))
        found |= names.startswith(b"_ZSt", b"_ZNSt", b"_ZNKSt")
        rows = np.flatnonzero(~found & names.startswith(b"_Z", b"?", b"_R"))
        found[rows] = [_is_template(name) for name in names.take(rows).tolist()]
        return found

    def loaded_libraries(self) -> tuple[list[str], list[str]]:
        """The shared libraries that it no longer loads, and those that it has begun to."""
        had, has = self.before.ledger.needed, self.after.ledger.needed
        if had is None or has is None:
            return [], []
        return [name for name in had if name not in has], [name for name in has if name not in had]
