"""Functions that changed wherever they are inlined, as opposed to being called more."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from binheft.causes.books import Books, roots_of
from binheft.causes.change import Build, Change, joined_by_name
from binheft.causes.files import source_name
from binheft.debuginfo.votes import most_voted
from binheft.ledger.demangle import display_name
from binheft.ledger.qualified import outline
from binheft.model.arrays import (
    NOWHERE,
    Bools,
    Ints,
    containing,
    distinct,
    factorize,
    filled,
    ints,
    joined,
    pick,
    sum_by,
)
from binheft.model.causes import Cause, CauseKind
from binheft.model.ledger import Labels, Ledger

MANY_CALLERS = 3
"""So many functions are not edited at once to call the same thing, unless that is the edit."""


class _Calls(NamedTuple):
    """The inlined code of one build, summed by symbol, by author and by the author's caller."""

    symbol: Ints
    size: Ints
    weight: Ints
    has_caller: Bools
    frames: Ledger
    """A row for the author of each, then one for each caller."""


class Inlining:
    """A *copy* is all of one function that is inlined in one symbol that both builds have."""

    def __init__(self, change: Change) -> None:
        self._change = change
        old, new = (_calls_in(own, change) for own in (change.before, change.after))
        frames, self._renamed = joined_by_name(old.frames, new.frames, "author")
        self._functions = frames.grouping
        sides = [_split(frames.before, old), _split(frames.after, new)]
        author, caller = (joined(column) for column in zip(*sides, strict=True))
        symbol = joined([old.symbol, new.symbol])
        is_old = np.arange(len(symbol)) < len(old.symbol)
        size = joined([old.size, new.size])

        called = np.flatnonzero(caller != NOWHERE)
        keys = joined([self._key(symbol, author), self._key(symbol, caller)[called]])
        copies, first = factorize(keys)
        self._keys = keys[first]
        self._symbol, self._function = np.divmod(self._keys, max(1, len(self._functions)))
        copy, outer = copies[: len(author)], filled(len(author), len(first))
        outer[called] = copies[len(author) :]
        # A function counts what it inlines too: it may have no instruction of its own.
        counted = joined([np.arange(len(author)), called])
        self._before, self._after = (
            sum_by(copies, (size * side)[counted], len(first)) for side in (is_old, ~is_old)
        )
        self._outer = most_voted(copy, outer, len(first), size + 1)
        """The copy that each is inlined in. Past the last for the symbol itself."""
        self._outer[self._outer == NOWHERE] = len(first)
        self._copy, self._delta = copy, joined([-old.weight, new.weight])
        self._entry = filled(len(first), NOWHERE)
        self._after_codes = new.frames.labels["author"].codes[: len(new.symbol)], sides[1][0]

    def _key(self, symbol: Ints, function: Ints) -> Ints:
        return ints(symbol) * len(self._functions) + function

    def book(self, books: Books) -> None:
        """Each inlined byte goes to the innermost edited function around it, if there is one."""
        edited = self._edited()
        count = len(self._keys)
        parent = np.where(edited[self._function], np.arange(count), self._outer)
        blamed = pick(self._function, _within(roots_of(np.append(parent, count))[:-1], count))
        blamed[~np.append(edited, False)[blamed]] = NOWHERE
        functions = distinct(blamed[blamed != NOWHERE])
        entry = filled(len(self._functions), NOWHERE)
        entry[functions] = books.add(self._causes(functions))
        self._entry = pick(entry, blamed)
        moved = np.flatnonzero(self._entry[self._copy] != NOWHERE)
        copy = self._copy[moved]
        books.move(self._symbol[copy], self._entry[copy], self._delta[moved])
        self._charge_own_bodies(books, entry[functions])

    def entries_of(self, symbols: Ints, authors: Ints) -> Ints:
        """Who answers for the code of these `author` codes in these symbols of the later build."""
        function = filled(len(self._change.after.ledger.labels["author"].names), NOWHERE)
        function[self._after_codes[0]] = self._after_codes[1]
        function = pick(function, authors)
        copy = containing(self._keys, self._keys + 1, self._key(symbols, function))
        entry = np.where(function == NOWHERE, NOWHERE, pick(self._entry, copy))
        return np.where(entry == NOWHERE, symbols, entry)

    def hosts(self) -> tuple[Ints, Ints]:
        """Each edited function's entry, and a symbol that it is inlined in."""
        copies = np.flatnonzero(self._entry != NOWHERE)
        return self._entry[copies], self._symbol[copies]

    def _edited(self) -> Bools:
        """Most of its copies changed the same way, or many callers have begun to use it."""

        def per_function(copies: Bools) -> Ints:
            return np.bincount(self._function[copies], minlength=len(self._functions))

        was = self._before > 0
        grown = per_function(was & (self._after > self._before))
        shrunk = per_function(was & (self._after < self._before))
        caller = pick(self._function, _within(self._outer, len(self._keys)))
        caller = np.where(caller == NOWHERE, len(self._functions) + self._symbol, caller)
        begun = np.zeros(len(was), bool)
        rows = np.flatnonzero(~was)
        begun[rows[factorize(caller[rows] * len(self._functions) + self._function[rows])[1]]] = True
        had = per_function(was)
        adopted = per_function(begun) >= np.maximum(had, MANY_CALLERS)
        return (2 * np.maximum(grown, shrunk) > had) | adopted

    def _causes(self, functions: Ints) -> list[Cause]:
        changed = np.flatnonzero(self._before != self._after)
        counts = np.bincount(self._function[changed], minlength=len(self._functions))[functions]
        host = filled(len(self._functions), 0)
        host[self._function[changed]] = self._symbol[changed]
        hosts = iter(self._change.symbols.owners(host[functions][counts == 1]))
        return [
            Cause(
                CauseKind.INLINED,
                owner.name,
                0,
                source_name(owner.scope),
                count,
                host=next(hosts).name if count == 1 else "",
                renamed_from=self._renamed.get(function, ""),
            )
            for function, owner, count in zip(
                functions.tolist(), self._functions.owners(functions), counts.tolist(), strict=True
            )
        ]

    def _charge_own_bodies(self, books: Books, entries: Ints) -> None:
        """An edited function may also be a symbol, or have grown too large to be inlined.

        gcc and a PDB name an inlined function unlike its symbol, so they meet by plain name.
        """
        change = self._change
        causes = (books.further[entry - len(change)] for entry in entries.tolist())
        edited = {
            (cause.source, outline(cause.name)): entry
            for cause, entry in zip(causes, entries.tolist(), strict=True)
        }
        files = {file for file, _ in edited}
        nearby = np.array([file in files for file in change.sources.files], bool)[
            change.sources.code
        ]
        symbols = np.flatnonzero(nearby & change.is_function & change.resized)
        found = []
        for symbol, raw in zip(
            symbols, change.symbols.labels.names.take(symbols).tolist(), strict=True
        ):
            file, name = (
                change.sources.files[change.sources.code[symbol]],
                outline(display_name(raw)),
            )
            found.append(
                edited.get((file, name), edited.get((file, name.rpartition("::")[2]), NOWHERE))
            )
        entry = ints(found)
        books.charge(symbols[entry != NOWHERE], entry[entry != NOWHERE], listed=False)


def _within(index: Ints, count: int) -> Ints:
    return np.where(index < count, index, NOWHERE)


def _calls_in(build: Build, change: Change) -> _Calls:
    ledger = build.ledger
    authors, callers = ledger.labels["author"], ledger.labels["caller"]
    kept = change.was & change.remains & change.is_symbol
    rows = np.flatnonzero(authors.named[authors.codes] & kept[build.symbol])
    group = factorize(ints(build.symbol[rows]) * len(authors.names) + authors.codes[rows])[0]
    group, first = factorize(group * len(callers.names) + callers.codes[rows])
    size, weight = (sum_by(group, own[rows], len(first)) for own in (ledger.vm, build.weight))
    first = rows[first]
    has_caller = callers.named[callers.codes[first]]
    frames = Labels.concat([authors.take(first), callers.take(first[has_caller])])
    rows = joined([first, first[has_caller]])
    framed = replace(replace(ledger, labels={}).take(rows), labels={"author": frames})
    sizes = np.pad(size, (0, len(rows) - len(size)))
    framed = replace(framed, file=sizes, vm=sizes)
    return _Calls(ints(build.symbol[first]), size, weight, has_caller, framed)


def _split(functions: Ints, calls: _Calls) -> tuple[Ints, Ints]:
    """The author and the caller of each of `calls`, from the functions of its frames."""
    caller = filled(len(calls.symbol), NOWHERE)
    caller[calls.has_caller] = functions[len(caller) :]
    return ints(functions[: len(caller)]), caller
