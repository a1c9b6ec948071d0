"""Who answers for each symbol's change. Bytes only move between entries, so the sum holds."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

import numpy as np

from binheft.causes.change import Change
from binheft.model.arrays import Bools, Ints, filled, sum_by
from binheft.model.causes import Cause


class Books:
    """An entry for each symbol of a change, and then for each further cause that is found."""

    def __init__(self, change: Change) -> None:
        self.delta = change.delta.copy()
        self.further: list[Cause] = []
        """Those that are no one symbol. Their figures are filled in last."""
        self.is_part: Bools = np.zeros(len(change), bool)
        """For each symbol, whether to list it under its cause."""
        self.dependencies: dict[int, str] = {}
        """The new library that an entry brought in."""
        self.callers = Counter[int]()
        """How many other functions an entry has changed, by its calls or as a flag."""
        self.notes: list[str] = []
        self._charged_to = np.arange(len(change))

    def __len__(self) -> int:
        return len(self.delta)

    def add(self, causes: Sequence[Cause]) -> Ints:
        """Returns their entries."""
        entries = len(self) + np.arange(len(causes))
        self.further += causes
        self.delta = np.append(self.delta, filled(len(causes), 0))
        self._charged_to = np.append(self._charged_to, entries)
        return entries

    def move(self, payer: Ints, payee: Ints, amount: Ints) -> None:
        """Some of each payer's bytes are the payee's doing."""
        self.delta += sum_by(payee, amount, len(self)) - sum_by(payer, amount, len(self))

    def charge(self, entries: Ints, cause: Ints | int, listed: bool = True) -> None:
        """All that these entries answer for is the doing of `cause`, which is none of them."""
        self._charged_to[entries] = cause
        self.is_part[entries[entries < len(self.is_part)]] = listed

    def causes(self) -> Ints:
        """For each entry, the one that answers for it in the end."""
        return roots_of(self._charged_to)

    def totals(self) -> Ints:
        """0 for an entry that another answers for."""
        return sum_by(self.causes(), self.delta, len(self))


def roots_of(parent: Ints) -> Ints:
    """Where each one's chain of parents ends: at one that is its own."""
    for _ in range(len(parent).bit_length()):
        parent, last = parent[parent], parent
        if np.array_equal(parent, last):
            break
    return parent
