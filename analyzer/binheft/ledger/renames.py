"""Finding the symbols that a build has under another name.

A snapshot holds no contents, so the evidence is names, sizes and places. Every rule pairs two
symbols only when no third fits as well, since a false pair would hide a real addition.
"""

import re
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from binheft.ledger.groupings import Grouping
from binheft.ledger.layers import SYMBOL_KINDS
from binheft.ledger.namesakes import Pairs
from binheft.ledger.qualified import outline
from binheft.model.arrays import NOWHERE, Bools, Ints, among, filled, ints, joined, sum_by
from binheft.model.image import Kind
from binheft.model.ledger import Ledger
from binheft.model.names import Names, combined_hashes

Shares = NDArray[np.float64]

# Below this, unrelated functions and variables are too often of one size.
_LEAST_TELLING_SIZE = 48
_LEAST_IF_RESIZED = 1024
_MOST_CHANCE = 0.02
_MOST_RESIZED, _MOST_IF_MOVED = 2, 1.1
# Names are slow to take apart. The largest are tried, and then more while most turn out renamed.
_FIRST_TRIED = 500
_SCOPE = re.compile(r"(?:\b\w+|\(anonymous namespace\))::")
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+")
_HUNGARIAN = {"k", "g", "s", "m"}


class Renames(NamedTuple):
    """Pairs of groups of the symbol view."""

    old: Ints
    new: Ints


class _Lone(NamedTuple):
    """The symbols that only one of the builds has."""

    group: Ints
    size: Ints
    """Without what it is charged for."""
    kind: Ints
    """Its class, and whether it is a vtable or the like."""
    previous: Ints
    following: Ints
    """The nearest symbols in the file that both builds have."""


def find_renames(before: Ledger, after: Ledger, symbols: Grouping) -> Renames:
    """`symbols` groups the rows of both."""
    sides = np.split(symbols.codes, [len(before.file)])
    present = np.zeros((2, len(symbols)), bool)
    for side, codes in enumerate(sides):
        present[side, codes] = True
    stays = present[0] & present[1]
    old, new = _lone(before, sides[0], symbols, stays), _lone(after, sides[1], symbols, stays)
    if not len(old.group) or not len(new.group):
        return Renames(old.group[:0], new.group[:0])
    lone = _Lone(*map(joined, zip(old, new, strict=True)))
    earlier = np.arange(len(lone.group)) < len(old.group)
    largest = np.argsort(-lone.size, kind="stable")
    count = _FIRST_TRIED
    while True:
        rows = largest[:count]
        pairs, tried = Pairs(earlier[rows]), _Lone(*(column[rows] for column in lone))
        _pair_by_name(pairs, tried, symbols.readable(tried.group))
        _pair_by_size(pairs, tried, _chance_of_equal_sizes(tried.size, lone.size, earlier))
        if count >= len(largest) or pairs.free.mean() > 1 / 2:
            old_rows = np.flatnonzero(earlier[rows] & ~pairs.free)
            return Renames(tried.group[old_rows], tried.group[pairs.partner[old_rows]])
        count *= 4


def _lone(ledger: Ledger, codes: Ints, symbols: Grouping, stays: Bools) -> _Lone:
    rows = np.flatnonzero(among(ledger.kinds, SYMBOL_KINDS))
    group = codes[rows]
    size = sum_by(group, np.maximum(ledger.file[rows], ledger.vm[rows]), len(symbols))
    first = filled(len(symbols), NOWHERE)
    first[group[::-1]] = np.arange(len(group))[::-1]
    first = np.sort(first[(first >= 0) & ~stays & symbols.named])
    anchors = np.flatnonzero(stays[group])
    around = joined([filled(1, NOWHERE), group[anchors], filled(1, NOWHERE)])
    place, rows = np.searchsorted(anchors, first), rows[first]
    kind = ints(ledger.classes[rows]) * len(Kind) + ledger.kinds[rows]
    return _Lone(group[first], size[group[first]], kind, around[place], around[place + 1])


def _pair_by_name(pairs: Pairs, lone: _Lone, names: list[str]) -> None:
    outlines = list(map(outline, names))
    words = list(map(_words, outlines))
    qualified, last, unqualified = (
        combined_hashes(lone.kind, Names.of(texts).hashes())
        for texts in (outlines, map(" ".join, words), (_SCOPE.sub("", name) for name in names))
    )
    is_plain = np.array(["<>" not in text for text in outlines])
    is_distinctive = np.array([len(own) > 1 and "operator" not in own for own in words])
    is_telling = lone.size >= _LEAST_TELLING_SIZE

    # Moved to another namespace, class or file.
    pairs.join_lone(combined_hashes(unqualified, lone.size), is_distinctive | is_telling)
    # Other parameters; or other template arguments, of which one may have been renamed.
    pairs.join_lone(qualified, kept=lambda old, new: is_plain[old] | _alike(lone, 1, old, new))
    # The same words, written in another way; or in another place, where many classes may have them.
    scope = Names.of(text.rpartition("::")[0] for text in outlines).hashes()
    for keys, factor in ((combined_hashes(last, scope), _MOST_RESIZED), (last, _MOST_IF_MOVED)):
        pairs.join_lone(keys, is_plain & is_distinctive, partial(_alike, lone, factor))
    # Even one word will do for something so large, whose size has hardly changed.
    is_large = is_plain & (lone.size >= _LEAST_IF_RESIZED)
    pairs.join_lone(last, is_large, partial(_alike, lone, _MOST_IF_MOVED))


def _alike(lone: _Lone, factor: float, old: Ints, new: Ints) -> Bools:
    sizes = lone.size[old], lone.size[new]
    return np.less_equal(np.maximum(*sizes), np.minimum(*sizes) * factor)


def _words(qualified: str) -> list[str]:
    """Of the last part of the name: `crc` and `table`, for `crc_table` and for `a::kCrcTable`."""
    words = [word.lower() for word in _WORD.findall(qualified.rpartition("::")[2])]
    return words[1:] if len(words) > 1 and words[0] in _HUNGARIAN else words


def _pair_by_size(pairs: Pairs, lone: _Lone, chance: Shares) -> None:
    """The name says nothing. The size is the same, and either the place is too or that is rare."""
    sized = combined_hashes(lone.kind, lone.size)
    is_telling = lone.size >= _LEAST_TELLING_SIZE
    pairs.join_lone(combined_hashes(sized, lone.previous, lone.following), is_telling)
    pairs.join_lone(sized, is_telling & (chance <= _MOST_CHANCE))
    for neighbour in (lone.previous, lone.following):
        pairs.join_lone(combined_hashes(sized, neighbour), is_telling & (chance <= 1))


def _chance_of_equal_sizes(size: Ints, every_size: Ints, earlier: Bools) -> Shares:
    """How many unrelated pairs would match by chance, among the sizes from half to twice each.

    A round size is likelier: between 2,048 and 8,192 there are few multiples of 4,096.
    """
    old_near, new_near = (
        np.searchsorted(own, size * 2, "right") - np.searchsorted(own, size // 2)
        for own in (np.sort(every_size[earlier]), np.sort(every_size[~earlier]))
    )
    equally_round = 1.5 * size / np.maximum(size & -size, 1)
    chance: Shares = old_near * new_near / np.maximum(equally_round, 1)
    return chance
