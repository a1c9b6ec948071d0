"""Owners that share a name: which are one thing, which is which in two builds, how each is shown.

Owners come as Labels with a row for each. In a comparison, `earlier` marks those of one build.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from binheft.model.arrays import (
    Bools,
    Hashes,
    Ints,
    among,
    factorize,
    ints,
    ordinals_of,
    repeated,
    rows_of,
    sum_by,
    zeros,
)
from binheft.model.ledger import Labels
from binheft.model.names import Names, combined_hashes
from binheft.model.owners import Owner

# How many of a path's last parts are tried, to tell x/util.c from y/util.c in another checkout.
_TAIL_DEPTHS = (1, 2, 3, 5)


class Extents(NamedTuple):
    """The bytes of each owner once loaded."""

    own: Ints
    """Of a symbol itself."""
    charged: Ints
    """With the literals and table entries that it pays for."""


class _Things(NamedTuple):
    """Owners with their duplicates merged, in the order of their ordinals."""

    name: Ints
    earlier: Bools
    unordered: Bools
    scopes: Names
    members: Hashes


def identities(
    owners: Labels, name: Ints, earlier: Bools, extents: Callable[[], Extents], unordered: Bools
) -> Ints:
    """A number for each owner, which those of one `name` share when they are the same thing.

    A name that each build has once is one thing wherever it lives, so a move is no change.
    The ordinals of `unordered` owners say nothing about which is which.
    """
    twice = np.bincount(name * 2 + earlier, minlength=2 * len(name)) > 1
    rows = np.flatnonzero((twice[::2] | twice[1::2])[name])
    own, blank = owners.owners(rows), Names.blank(len(rows))
    scopes, members = own.scopes or blank, (own.members or blank).hashes()
    ordinals = zeros(len(rows)) if own.ordinals is None else own.ordinals
    keys = combined_hashes(name[rows], earlier[rows], scopes.hashes(), members, ordinals)
    thing, first = factorize(keys)
    rank, order = factorize(ints(ordinals[first]) * len(rows) + first)
    thing, first = rank[thing], first[order]
    row = rows[first]
    things = _Things(name[row], earlier[row], unordered[row], scopes.take(first), members[first])

    def extents_of_things() -> Extents:
        return Extents(*(sum_by(thing, column[rows], len(first)) for column in extents()))

    identity = np.zeros(len(name), np.int64)
    identity[rows] = 1 + _paired(things, cache(extents_of_things)).shared_numbers()[thing]
    return identity


def _paired(things: _Things, extents: Callable[[], Extents]) -> Pairs:
    """By their files; then, where one came or went, by their sizes; then in order."""
    pairs, name = Pairs(things.earlier), things.name
    if not things.earlier.any():
        return pairs
    pairs.join_lone(combined_hashes(name))
    files = things.scopes.only(pairs.free).packed()
    depths = _TAIL_DEPTHS if b"/"[0] in files.blob else _TAIL_DEPTHS[:1]
    tails = [files.path_tails(depth).hashes() for depth in depths]
    # A member may have been renamed, so the second time round it does not count.
    several = (things.members != things.members[0]).any()
    for member in [things.members] * int(several) + [0 * things.members]:
        for tail in tails:
            pairs.join_lone(combined_hashes(name, member, tail))
        home = combined_hashes(name, member, tails[0])
        doubtful = (things.unordered | ~pairs.balanced(home)) & pairs.free
        if among(home[doubtful & things.earlier], home[doubtful & ~things.earlier]).any():
            pairs.join_in_order(combined_hashes(home, *extents()), doubtful)
            pairs.join_in_order(combined_hashes(home, extents().own), doubtful)
        pairs.join_in_order(home)
    return pairs


class Pairs:
    """Matches the items of an earlier build with those of a later one, by one key after another."""

    def __init__(self, earlier: Bools) -> None:
        self._earlier = earlier
        self.partner = np.arange(len(earlier))
        """An item that has none is its own."""

    @property
    def free(self) -> Bools:
        return np.equal(self.partner, np.arange(len(self.partner)))

    def shared_numbers(self) -> Ints:
        """A number for each item, which only its partner has too."""
        return np.minimum(self.partner, np.arange(len(self.partner)))

    def balanced(self, keys: Hashes) -> Bools:
        """Whether the two builds have equally many free items with each item's key."""
        code = factorize(keys)[0]
        return np.equal(np.bincount(code, np.where(self._earlier, -1, 1) * self.free)[code], 0)

    def join_lone(
        self,
        keys: Hashes,
        eligible: Bools | bool = True,
        kept: Callable[[Ints, Ints], Bools] | None = None,
    ) -> None:
        """Pair free items whose key no other free item of their build has, if `kept` agrees."""
        old, new = (own[~repeated(keys[own])] for own in self._sides(eligible))
        old, new = _matched(old, keys[old], new, keys[new])
        agreed = kept(old, new) if kept else slice(None)
        self._join(old[agreed], new[agreed])

    def join_in_order(self, keys: Hashes, eligible: Bools | bool = True) -> None:
        """Pair the first free item of each build that has a key, then the second, and so on."""
        old, new = self._sides(eligible)
        old_keys, new_keys = (combined_hashes(keys[i], ordinals_of(keys[i])) for i in (old, new))
        self._join(*_matched(old, old_keys, new, new_keys))

    def _sides(self, eligible: Bools | bool) -> tuple[Ints, Ints]:
        free = self.free & eligible
        return np.flatnonzero(free & self._earlier), np.flatnonzero(free & ~self._earlier)

    def _join(self, old: Ints, new: Ints) -> None:
        self.partner[old], self.partner[new] = new, old


def _matched(old: Ints, old_keys: Hashes, new: Ints, new_keys: Hashes) -> tuple[Ints, Ints]:
    """Those with a key that the other side has too, side by side. No side repeats a key."""
    found = rows_of(old_keys, new_keys)
    return old[found[found >= 0]], new[found >= 0]


def qualifiers(namesakes: Sequence[Owner]) -> list[str]:
    """What to put after their common name so that no two read alike: ` (x/util.c)`, ` #2`."""
    scopes = _shortest_tails({owner.scope for owner in namesakes})
    members = Counter(scope for scope, _ in {(owner.scope, owner.member) for owner in namesakes})
    uses, texts = Counter[str](), [""] * len(namesakes)
    for index, owner in sorted(enumerate(namesakes), key=lambda entry: entry[1].ordinal):
        parts = (scopes[owner.scope], owner.member * (members[owner.scope] > 1))
        home = ", ".join(dict.fromkeys(filter(None, parts)))
        uses[home] += 1
        texts[index] = f" ({home})" * bool(home) + f" #{uses[home]}" * (uses[home] > 1)
    return texts


def _shortest_tails(paths: set[str]) -> dict[str, str]:
    """For each path, the fewest of its last parts that no other path ends with."""
    shortest: dict[str, str] = {}
    depth = 0
    while left := paths - shortest.keys():
        depth += 1
        tails = {path: "/".join(path.split("/")[-depth:]) for path in left}
        uses = Counter(tails.values())
        shortest |= {path: tail for path, tail in tails.items() if uses[tail] == 1 or tail == path}
    return shortest
