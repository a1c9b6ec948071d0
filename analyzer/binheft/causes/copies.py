"""The inlined code of two builds, matched up.

A *copy* is all of one function that is inlined in one symbol.
"""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from binheft.causes.change import Build, Change, joined_by_name
from binheft.causes.uses import lookup
from binheft.debuginfo.paths import file_name
from binheft.ledger.demangle import display_name
from binheft.ledger.groupings import Grouping
from binheft.ledger.qualified import outline
from binheft.model.arrays import (
    NOWHERE,
    Bools,
    Ints,
    distinct,
    factorize,
    filled,
    ints,
    joined,
    sum_by,
)
from binheft.model.ledger import Labels, Ledger
from binheft.model.names import Names, combined_hashes


class Pieces(NamedTuple):
    """Inlined code, summed by its symbol, its author and the author's caller."""

    is_old: Bools
    symbol: Ints
    author: Ints
    caller: Ints
    """NOWHERE where the symbol itself calls it."""
    size: Ints
    weight: Ints

    def take(self, rows: Bools) -> Pieces:
        return Pieces._make(column[rows] for column in self)

    def followed_by(self, others: Pieces) -> Pieces:
        return Pieces._make(map(np.concatenate, zip(self, others, strict=True)))


class Inlined(NamedTuple):
    functions: Grouping
    renamed: dict[int, str]
    pieces: Pieces
    function_of_code: Ints
    """For each code of the later build's `author` label, or NOWHERE."""
    function_of_symbol: Ints
    """For each symbol that changed and is also inlined somewhere; else NOWHERE."""
    host: Ints
    """For each symbol, the one to compare its copies with: NOWHERE, or else mostly itself."""


def inlined_code(change: Change) -> Inlined:
    (old, old_frames), (new, new_frames) = (
        _pieces_of(build, build is change.before) for build in (change.before, change.after)
    )
    frames, renamed = joined_by_name(old_frames, new_frames, "author")
    of_code = filled(len(change.after.ledger.labels["author"].names), NOWHERE)
    of_code[new.author] = frames.after[: len(new.author)]
    pieces = _by_function(old, frames.before).followed_by(_by_function(new, frames.after))
    of_symbol = _functions_of_symbols(change, frames.grouping)
    host = _hosts(change, pieces, of_symbol, len(frames.grouping))
    pieces = _as_if_still_inlined(change, pieces.take(host[pieces.symbol] >= 0), of_symbol, host)
    return Inlined(frames.grouping, renamed, pieces, of_code, of_symbol, host)


def _pieces_of(build: Build, is_old: bool) -> tuple[Pieces, Ledger]:
    """With codes of the labels; and a ledger with a row for each author, then for each caller."""
    ledger = build.ledger
    authors, callers = ledger.labels["author"], ledger.labels["caller"]
    rows = np.flatnonzero(authors.named[authors.codes])
    group = factorize(ints(build.symbol[rows]) * len(authors.names) + authors.codes[rows])[0]
    group, first = factorize(group * len(callers.names) + callers.codes[rows])
    size, weight = (sum_by(group, own[rows], len(first)) for own in (ledger.vm, build.weight))
    first = rows[first]
    called = callers.named[callers.codes[first]]
    caller = np.where(called, ints(callers.codes[first]), NOWHERE)
    symbol, author = ints(build.symbol[first]), ints(authors.codes[first])
    pieces = Pieces(np.full(len(first), is_old), symbol, author, caller, size, weight)

    labels = Labels.concat([authors.take(first), callers.take(first[called])])
    frames = replace(ledger, labels={}).take(joined([first, first[called]]))
    size = np.pad(size, (0, int(called.sum())))
    return pieces, replace(frames, file=size, vm=size, labels={"author": labels})


def _by_function(pieces: Pieces, functions: Ints) -> Pieces:
    author, callers = np.split(ints(functions), [len(pieces.author)])
    caller = pieces.caller.copy()
    caller[caller != NOWHERE] = callers
    return pieces._replace(author=author, caller=caller)


def _functions_of_symbols(change: Change, functions: Grouping) -> Ints:
    """By name and file. gcc's statics and a PDB's functions are inlined under plain names."""
    symbols = np.flatnonzero(change.is_function & change.resized)
    files = Names.of(map(file_name, change.sources.names)).hashes()[change.sources.code[symbols]]
    names, scopes = functions.labels.names, functions.labels.scopes or Names.blank(len(functions))
    keys = combined_hashes(
        replace(names, lengths=names.find(b"(", 1)).hashes(), scopes.path_tails(1).hashes()
    )
    own = change.symbols.labels.names.take(symbols)
    found = lookup(keys, combined_hashes(own.hashes(), files))
    has_plain = lookup(scopes.take(~names.startswith(b"_Z")).path_tails(1).hashes(), files) >= 0
    rows = np.flatnonzero((found == NOWHERE) & has_plain & own.startswith(b"_Z", b"?"))
    qualified = [outline(display_name(name)) for name in own.take(rows).tolist()]
    for texts in (qualified, [text.rpartition("::")[2] for text in qualified]):
        plain = lookup(keys, combined_hashes(Names.of(texts).hashes(), files[rows]))
        found[rows] = np.where(found[rows] == NOWHERE, plain, found[rows])
    function = filled(len(change), NOWHERE)
    function[symbols] = found
    return function


def _hosts(change: Change, pieces: Pieces, function_of: Ints, count: int) -> Ints:
    """A function that one build has as a symbol may be inlined in a single other in the other."""
    stays = change.was & change.remains & change.is_symbol
    host = np.where(stays, np.arange(len(change)), NOWHERE)
    for is_old, lone in ((True, ~change.was), (False, ~change.remains)):
        side = pieces.take(pieces.is_old == is_old)
        called = side.caller != NOWHERE
        function, symbol = np.divmod(
            distinct(
                joined([side.author, side.caller[called]]) * len(change)
                + joined([side.symbol, side.symbol[called]])
            ),
            len(change),
        )
        only = filled(count + 1, NOWHERE)
        only[function] = np.where(
            (np.bincount(function) == 1)[function] & stays[symbol], symbol, NOWHERE
        )
        host[lone] = only[function_of[lone]]
    # Inlined in several, it stands alone: what is inlined in it may still be what was edited.
    return np.where((host == NOWHERE) & (function_of != NOWHERE), np.arange(len(host)), host)


def _as_if_still_inlined(change: Change, pieces: Pieces, function_of: Ints, host: Ints) -> Pieces:
    """With a piece for the own code of each symbol that has another for its host."""
    is_guest = (host != NOWHERE) & (host != np.arange(len(host)))
    direct = is_guest[pieces.symbol] & (pieces.caller == NOWHERE)
    pieces = pieces._replace(caller=np.where(direct, function_of[pieces.symbol], pieces.caller))
    guests = np.flatnonzero(is_guest)
    size = change.before.size + change.after.size - sum_by(pieces.symbol, pieces.size, len(host))
    weight = np.abs(change.delta) - sum_by(pieces.symbol, pieces.weight, len(host))
    none = filled(len(guests), NOWHERE)
    own = (change.was[guests], guests, function_of[guests], none, size[guests], weight[guests])
    return pieces.followed_by(Pieces(*own))
