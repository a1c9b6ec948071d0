"""What each view groups a ledger's rows by."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import repeat

import numpy as np

from binheft.ledger.demangle import display_name
from binheft.ledger.matching import Side, one_for_each_thing
from binheft.ledger.namesakes import qualifiers
from binheft.model.arrays import Bools, Ints, among, factorize, joined, zeros
from binheft.model.errors import BinheftError, suggestion
from binheft.model.frozen import frozen
from binheft.model.image import Kind
from binheft.model.ledger import CLASSES, Labels, Ledger
from binheft.model.names import Names
from binheft.model.owners import Owner, Role
from binheft.model.size import CAUSE_LABELS, FUNCTION_LABELS, VIEWS

KINDS = (
    "symbol", "string", "wide string", "vtable", "RTTI", "jump table", "constant", "pointer table",
    "unwind record", "relocation", "symbol entry", "format structure", "function without a name",
    "padding", "unnamed",
)  # fmt: skip
assert len(KINDS) == len(Kind)

STAND_INS = {"inlined": "symbol", "source": "unit"}
"""The view that has the bytes which a view's own ranges leave out."""
ELSEWHERE = {"gpu": "[not GPU code]"}
"""The same, for a view that gives those bytes one row."""

_UNKNOWN = "[unknown]"
_STRUCTOR = re.compile(r"[CD]([0-3])[EIB]")
_STRUCTOR_VARIANTS = {"0": "deleting", "1": "complete", "2": "base", "3": "allocating"}


@frozen
class Grouping:
    """Row `i` is in group `codes[i]`. Only the groups that are shown get an Owner and a text."""

    labels: Labels
    """Each of its owners is a group. In a comparison, the rows of the earlier build come first."""
    namesake: Ints | None = None
    """For each group, a code that those with its name share."""
    of_symbols: bool = False
    """Its groups end where symbols do, so an inferred size makes theirs inferred."""
    mangled: bool = False
    instances: Ints | None = None
    """For each row, a code for its symbol, where groups count their symbols."""

    def __len__(self) -> int:
        return len(self.labels.names)

    @property
    def codes(self) -> Ints:
        return self.labels.codes

    @property
    def named(self) -> Bools:
        return self.labels.named

    def owners(self, groups: Ints) -> list[Owner]:
        own, roles = self.labels.owners(groups), list(Role)
        raw, unset = own.names.texts(), zeros(len(groups))
        return list(
            map(
                Owner,
                self.readable(groups) if self.mangled else raw,
                map(roles.__getitem__, (unset if own.roles is None else own.roles).tolist()),
                own.names.only(own.named).texts() if self.mangled else repeat(""),
                own.scopes.texts() if own.scopes else repeat(""),
                own.members.texts() if own.members else repeat(""),
                (unset if own.ordinals is None else own.ordinals).tolist(),
            )
        )

    def texts(self, groups: Ints, owners: Sequence[Owner] = ()) -> list[str]:
        """The names to show for these groups, no two alike. Their `owners` save some work."""
        texts = [owner.name for owner in owners] or self.readable(groups)
        if qualifier := self._qualifiers(groups):
            for index in np.flatnonzero(among(groups, list(qualifier))).tolist():
                texts[index] += qualifier[groups[index]]
        if self.mangled and len(set(texts)) < len(texts):
            return _with_variants(texts, self.labels.names.take(groups))
        return texts

    def all_texts(self) -> list[str]:
        return self.texts(np.arange(len(self)))

    def readable(self, groups: Ints) -> list[str]:
        names = self.labels.names.take(groups)
        return list(map(display_name, names.tolist())) if self.mangled else names.texts()

    def _qualifiers(self, groups: Ints) -> dict[int, str]:
        """For those of these groups that have namesakes, whether or not those are shown."""
        if self.namesake is None:
            return {}
        uses = np.bincount(self.namesake)
        shared = np.zeros(len(uses), bool)
        shared[self.namesake[groups]] = True
        rows = np.flatnonzero((shared & (uses > 1))[self.namesake])
        homes = replace(self, mangled=False).owners(rows)
        sets: dict[int, dict[int, Owner]] = defaultdict(dict)
        for row, name, home in zip(rows.tolist(), self.namesake[rows].tolist(), homes, strict=True):
            sets[name][row] = home
        return {
            row: text
            for own in sets.values()
            for row, text in zip(own, qualifiers(list(own.values())), strict=True)
        }


def _with_variants(texts: list[str], mangled: Names) -> list[str]:
    """A class has several constructors and destructors that demangle alike."""
    uses, seen = Counter(texts), Counter[str]()
    for index, text in enumerate(texts):
        if uses[text] > 1:
            if variants := _STRUCTOR.findall(mangled.text(index)):
                text += f" [{_STRUCTOR_VARIANTS[variants[-1]]}]"
            seen[text] += 1
            texts[index] = text if seen[text] == 1 else f"{text} #{seen[text]}"
    return texts


class Groupings:
    """The views of one ledger, or of an earlier and a later one. Each is worked out once."""

    def __init__(self, *ledgers: Ledger) -> None:
        self.ledgers = ledgers
        self._known: dict[tuple[str, bool], Grouping] = {}

    def of(self, view: str) -> Grouping:
        if view == "class":
            return Grouping(
                Labels(joined([own.classes for own in self.ledgers]), Names.of(CLASSES))
            )
        if view == "kind":
            kinds = joined([own.kinds for own in self.ledgers])
            return Grouping(Labels(kinds, Names.of(KINDS)), of_symbols=True)
        if view in ("directory", "namespace", "family"):
            return self._coarser(view)
        if view in STAND_INS and any(view not in own.labels for own in self.ledgers):
            return self.of(STAND_INS[view])
        return self._by_owner(view, steady=len(self.ledgers) > 1)

    def _coarser(self, view: str) -> Grouping:
        """A view that gathers the groups of another."""
        from binheft.ledger import scopes

        if view == "directory":
            return _regrouped(self.of("unit"), scopes.directories)
        symbols = self._by_owner("symbol", steady=True)
        if view == "namespace":
            return _regrouped(symbols, scopes.namespaces)
        return replace(_regrouped(symbols, scopes.families), instances=symbols.codes)

    def _by_owner(self, view: str, steady: bool) -> Grouping:
        if (view, steady) not in self._known:
            sides = [Side.of(ledger, labels_of(ledger, view)) for ledger in self.ledgers]
            groups, namesake = one_for_each_thing(sides, view, steady)
            of_symbols, mangled = view == "symbol", view in FUNCTION_LABELS
            self._known[view, steady] = Grouping(groups, namesake, of_symbols, mangled)
        return self._known[view, steady]


def grouping_of(ledger: Ledger, view: str) -> Grouping:
    return Groupings(ledger).of(view)


def labels_of(ledger: Ledger, view: str) -> Labels:
    """The ledger's own, or what stands for them where it has none."""
    rows = len(ledger.file)
    if view in ledger.labels:
        return ledger.labels[view]
    if view in STAND_INS:
        return labels_of(ledger, STAND_INS[view])
    if view == "binary":
        return Labels.constant(ledger.name, rows)
    if view in (*ELSEWHERE, *CAUSE_LABELS):
        return Labels.constant(ELSEWHERE.get(view, _UNKNOWN), rows, Role.POOL)
    raise BinheftError(f"unknown view '{view}'; {suggestion(view, VIEWS)}")


def _regrouped(finer: Grouping, coarser: Callable[[Labels], Labels]) -> Grouping:
    """`coarser` gives, for Labels with a row for each finer group, the coarser one of each."""
    labels = coarser(finer.labels.owners(np.arange(len(finer)))).compacted()
    group, first = factorize(labels.names.hashes())
    codes = group.astype(np.int32)[labels.codes][finer.codes]
    return Grouping(replace(labels.owners(first), codes=codes), of_symbols=finer.of_symbols)
