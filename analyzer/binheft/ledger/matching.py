"""Deciding which owners, of one ledger or of two builds, are one thing."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from binheft.ledger.demangle import hash_free_names
from binheft.ledger.layers import SYMBOL_KINDS
from binheft.ledger.namesakes import Extents, Pairs, identities
from binheft.ledger.steady import is_part_of_function, linkage_free_hashes, steady_names
from binheft.model.arrays import (
    NOWHERE,
    Bools,
    Hashes,
    Ints,
    among,
    factorize,
    filled,
    ints,
    joined,
    ordinals_of,
    sum_by,
)
from binheft.model.ledger import ACCOUNT, Labels, Ledger
from binheft.model.names import Names, combined_hashes
from binheft.model.size import FUNCTION_LABELS


class Side(NamedTuple):
    """One build's labels for one view."""

    ledger: Ledger
    labels: Labels
    used: Ints
    """The codes that some row has. Below, an *owner* is one of these, of each side in turn."""

    @staticmethod
    def of(ledger: Ledger, labels: Labels) -> Side:
        return Side(ledger, labels, labels.used())

    def by_code(self, of_owners: Ints) -> Ints:
        table = np.full(len(self.labels.names), NOWHERE, np.int32)
        table[self.used] = of_owners
        return table

    def sums(self, column: Ints) -> Ints:
        return sum_by(self.labels.codes, column, len(self.labels.names))[self.used]


class _Keyed(NamedTuple):
    owners: Labels
    """As they are to be shown."""
    keys: Hashes
    """Equal for equal names."""
    rust: Bools


def one_for_each_thing(sides: Sequence[Side], view: str, steady: bool) -> tuple[Labels, Ints]:
    """Labels for the rows of each side in turn, and a code for the name of each of their owners.

    If `steady`, names that differ only in what a compiler makes up afresh are the same.
    """
    owners = Labels.concat([side.labels.owners(side.used) for side in sides])
    if any(side.ledger.account < ACCOUNT for side in sides):
        # Its namesakes were told apart by the base names of their files alone.
        scopes = owners.scopes and owners.scopes.path_tails(1)
        owners = replace(owners, scopes=scopes, members=None, ordinals=None)
    spelled = owners.names
    earlier = np.arange(len(spelled)) < len(spelled) - len(sides[-1].used)
    if view in FUNCTION_LABELS:
        owners, keys, rust = _keyed_symbols(owners, steady)
    else:
        keys, rust = owners.names.hashes(), np.zeros(len(owners.names), bool)

    name = factorize(keys)[0]
    if view == "symbol" and len(sides) > 1:
        name = _through_aliases(name, keys, earlier, sides)
    if steady and view in FUNCTION_LABELS:
        owners = _with_parts_at_home(owners, spelled, name * 2 + earlier)
    identity = identities(owners, name, earlier, lambda: _extents(sides), rust)
    group, first = factorize(name * (identity.max(initial=0) + 1) + identity)
    # Each group is named as the later build has it.
    first[group[~earlier][::-1]] = np.flatnonzero(~earlier)[::-1]

    parts = np.split(group, np.cumsum([len(side.used) for side in sides])[:-1])
    codes = [side.by_code(own)[side.labels.codes] for side, own in zip(sides, parts, strict=True)]
    groups = _removed_last(owners.owners(first), name[first], earlier[first], identity[first] > 0)
    return replace(groups, codes=joined(codes)), name[first]


def _removed_last(groups: Labels, name: Ints, removed: Bools, has_namesakes: Bools) -> Labels:
    """One that is gone may have had the ordinal that another has now, so it gets a later one."""
    if groups.ordinals is None or not (removed & has_namesakes).any():
        return groups
    rows = np.flatnonzero(among(name, name[removed & has_namesakes]))
    rows = rows[np.lexsort((groups.ordinals[rows], removed[rows]))]
    own = groups.owners(rows)
    homes = (texts.hashes() for texts in (own.scopes, own.members) if texts is not None)
    ordinals = groups.ordinals.copy()
    ordinals[rows[removed[rows]]] = ordinals_of(combined_hashes(name[rows], *homes))[removed[rows]]
    return replace(groups, ordinals=ordinals)


def _keyed_symbols(owners: Labels, steady: bool) -> _Keyed:
    names, rust = hash_free_names(owners.names)
    # Rust's files and members are codegen units, whose names are hashes too.
    scopes, members = (own and own.only(~rust) for own in (owners.scopes, owners.members))
    owners = replace(owners, scopes=scopes, members=members)
    if not steady:
        return _Keyed(owners, names.hashes(), rust)
    shown, ordinals = steady_names(owners, ~rust), owners.ordinals
    if ordinals is not None:
        # Without their counters, the helpers that a compiler makes up are all one thing.
        homeless = np.equal((scopes or Names.blank(len(shown))).lengths, 0)
        ordinals = np.where(homeless & (shown.lengths != owners.names.lengths), 0, ordinals)
    keys = linkage_free_hashes(shown)
    keys[rust] = names.take(rust).hashes()
    return _Keyed(replace(owners, names=shown, ordinals=ordinals), keys, rust)


def _with_parts_at_home(owners: Labels, spelled: Names, function: Ints) -> Labels:
    """`f.cold` is local to its file though `f` is global, and is the same thing all the same.

    `function` is equal for the owners of one name in one build.
    """
    if owners.scopes is None:
        return owners
    is_local, is_part = owners.scopes.lengths > 0, is_part_of_function(spelled, owners.names)
    whole = filled(int(function.max(initial=0)) + 1, NOWHERE)
    whole[function[~is_local & ~is_part]] = np.flatnonzero(~is_local & ~is_part)
    rows = np.flatnonzero(is_local & (whole[function] >= 0))
    homes = combined_hashes(function[rows], owners.scopes.take(rows).path_tails(1).hashes())
    rows = rows[is_part[rows] & ~among(homes, homes[~is_part[rows]])]
    source = np.arange(len(function))
    source[rows] = whole[function[rows]]
    return owners.owners(source)


def _extents(sides: Sequence[Side]) -> Extents:
    return Extents(
        joined(
            [side.sums(side.ledger.vm * among(side.ledger.kinds, SYMBOL_KINDS)) for side in sides]
        ),
        joined([side.sums(side.ledger.vm) for side in sides]),
    )


def _through_aliases(name: Ints, keys: Hashes, earlier: Bools, sides: Sequence[Side]) -> Ints:
    """Which of several names owns the bytes may differ by build, as for a constructor's two.

    So a name that only one build's owners have joins the other build's owner with that alias.
    """
    builds = np.zeros((2, len(name)), bool)
    builds[ints(earlier), name] = True
    lone = (builds[0] != builds[1])[name]
    renumbered = np.arange(len(name))
    for in_side, side in zip((earlier, ~earlier), sides, strict=True):
        aliases = side.ledger.aliases
        holder = side.by_code(np.flatnonzero(in_side))[aliases.symbol]
        rows, others = np.flatnonzero((holder >= 0) & lone[holder]), np.flatnonzero(lone & ~in_side)
        alias_keys = _keyed_symbols(Labels(rows, aliases.names.take(rows).packed()), True).keys
        owner = np.append(holder[rows], others)
        pairs = Pairs(np.arange(len(owner)) < len(rows))
        pairs.join_lone(np.append(alias_keys, keys[others]))
        paired = np.flatnonzero(~pairs.free[: len(rows)])
        paired = paired[factorize(owner[paired])[1]]
        own, counterpart = owner[paired], owner[pairs.partner[paired]]
        renumbered[name[counterpart]] = name[own]
        lone[own] = lone[counterpart] = False
    return renumbered[name]
