"""Functions that changed wherever they are inlined, as opposed to being called more."""

from __future__ import annotations

import numpy as np

from binheft.causes.books import Books, roots_of
from binheft.causes.change import Change
from binheft.causes.copies import inlined_code
from binheft.causes.files import source_name
from binheft.causes.uses import NewUses
from binheft.debuginfo.votes import most_voted
from binheft.model.arrays import (
    NOWHERE,
    Bools,
    Ints,
    among,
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

MANY_CALLERS = 3
"""So many functions are not edited at once to call the same thing, unless that is the edit."""
SPREAD = 8
"""A function that grew this many times as much as a call explains has had an edit of its own."""


class Inlining:
    """Arrays have an entry for each copy of a function in a symbol that both builds have."""

    def __init__(self, change: Change) -> None:
        self._change = change
        self._code = code = inlined_code(change)
        self._count = len(code.functions)
        pieces = code.pieces
        host, called = code.host[pieces.symbol], np.flatnonzero(pieces.caller != NOWHERE)
        keys = joined([self._key(host, pieces.author), self._key(host, pieces.caller)[called]])
        copies, first = factorize(keys)
        self._keys = keys[first]
        self._host, self._function = np.divmod(self._keys, max(1, self._count))
        self._copy_of_piece, callers = np.split(copies, [len(host)])
        # A function counts what it inlines too: it may have no instruction of its own.
        counted = joined([np.arange(len(host)), called])
        self._before, self._after = (
            sum_by(copies, (pieces.size * side)[counted], len(first))
            for side in (pieces.is_old, ~pieces.is_old)
        )
        outer = filled(len(host), 0)
        outer[called] = callers + 1
        outer = most_voted(self._copy_of_piece, outer, len(first), pieces.size + 1)
        self._outer = np.maximum(outer - 1, NOWHERE)
        """The copy that each is inlined in, or NOWHERE for the symbol itself."""
        self._entry = filled(len(first), NOWHERE)

    def _key(self, symbol: Ints, function: Ints) -> Ints:
        return ints(symbol) * self._count + function

    def _copies_making(self, uses: NewUses) -> Ints:
        """NOWHERE for a reference that the symbol itself makes."""
        host = self._code.host[uses.referrer]
        function = pick(self._code.function_of_code, uses.author)
        copy = containing(self._keys, self._keys + 1, self._key(host, function))
        return np.where((function == NOWHERE) | (host == NOWHERE), NOWHERE, copy)

    def book(self, books: Books, uses: NewUses | None) -> None:
        """Each inlined byte goes to the innermost edited function around it, if there is one."""
        calling = self._calling_anew(uses) if uses else np.zeros(self._count, bool)
        is_edited = (self._resized_alike() | self._adopted() | calling)[self._function]
        # One more entry stands for the symbol itself, where NOWHERE leads.
        parent = np.append(np.where(is_edited, np.arange(len(is_edited)), self._outer), NOWHERE)
        blamed = roots_of(parent)[:-1]
        blamed = np.where(
            np.append(is_edited, False)[blamed], pick(self._function, blamed), NOWHERE
        )
        functions = distinct(blamed[blamed != NOWHERE])
        entry = filled(self._count, NOWHERE)
        entry[functions] = books.add(self._causes(functions))
        self._entry = pick(entry, blamed)

        pieces, payee = self._code.pieces, self._entry[self._copy_of_piece]
        moved = payee != NOWHERE
        delta = np.where(pieces.is_old, -pieces.weight, pieces.weight)
        books.move(pieces.symbol[moved], payee[moved], delta[moved])
        is_sure = calling | (self._per_function(self._after > self._before) >= MANY_CALLERS)
        self._charge_hosts(books, entry[functions[is_sure[functions]]], uses)
        # An edited function may also be a symbol, or have grown too large to be inlined.
        owner = pick(entry, self._code.function_of_symbol)
        owner = np.where(owner == NOWHERE, self._code.host, owner)
        symbols = np.flatnonzero((owner != NOWHERE) & (owner != np.arange(len(owner))))
        books.charge(symbols, owner[symbols], listed=False)

    def _charge_hosts(self, books: Books, sure: Ints, uses: NewUses | None) -> None:
        """What grows in a function makes it save more registers, and brings its own literals.

        The rest of a host's change goes with what grew most in it, if that is the larger part or,
        being among the entries that are `sure` to be edits, a fair one.
        """
        change, pieces, payee = self._change, self._code.pieces, self._entry[self._copy_of_piece]
        rows = np.flatnonzero(payee != NOWHERE)
        host, payee = pieces.symbol[rows], payee[rows]
        growth = np.where(pieces.is_old, -pieces.size, pieces.size)[rows]
        rest = change.after.size - change.before.size - sum_by(host, growth, len(change))
        pair, first = factorize(host * len(books) + payee)
        host, payee, growth = host[first], payee[first], sum_by(pair, growth, len(first))
        fits = np.abs(rest[host]) <= growth * np.where(among(payee, sure), SPREAD, 1)
        fits &= (growth > 0) & change.was[host]
        if uses:
            fits &= ~among(host, self.referrers(uses))
        cause = most_voted(host[fits], payee[fits], len(change), growth[fits])
        books.charge(np.flatnonzero(cause != NOWHERE), cause[cause != NOWHERE], listed=False)

    def referrers(self, uses: NewUses) -> Ints:
        """The entry of the books that answers for each reference."""
        entry = pick(self._entry, self._copies_making(uses))
        return np.where(entry == NOWHERE, uses.referrer, entry)

    def hosts(self) -> tuple[Ints, Ints]:
        """Each edited function's entry, and a symbol that it is inlined in."""
        copies = np.flatnonzero(self._entry != NOWHERE)
        return self._entry[copies], self._host[copies]

    def _per_function(self, copies: Bools | Ints) -> Ints:
        return np.bincount(self._function[copies], minlength=self._count)

    def _resized_alike(self) -> Bools:
        """Most of the copies that it had grew, if only too large to stay; or most shrank."""
        was, change, function_of = self._before > 0, self._change, self._code.function_of_symbol
        has_new_body = among(self._function, function_of[~change.was])
        outgrown = has_new_body & (self._after == 0)
        grown = self._per_function(was & ((self._after > self._before) | outgrown))
        shrunk = self._per_function(was & (self._after < self._before))
        most: Bools = 2 * np.maximum(grown, shrunk) > self._per_function(was)
        return most

    def _adopted(self) -> Bools:
        """Many different functions have begun to inline it, as when it used to be empty."""
        caller = pick(self._function, self._outer)
        caller = np.where(caller == NOWHERE, self._count + self._host, caller)
        new = np.flatnonzero(self._before == 0)
        begun = new[factorize(self._key(caller, self._function)[new])[1]]
        had = self._per_function(self._before > 0)
        least = np.where(had > 0, np.maximum(had, MANY_CALLERS), 2)
        return np.greater_equal(self._per_function(begun), least)

    def _calling_anew(self, uses: NewUses) -> Bools:
        """It was there before, and most of its copies now refer to what was not."""
        function_of = self._code.function_of_symbol
        # In a function that kept its size, it is other bytes that a scan took for a reference.
        is_real = self._change.resized[uses.referrer] & (function_of[uses.referred] == NOWHERE)
        copies = self._copies_making(uses)[is_real]
        calling = self._per_function(distinct(copies[copies != NOWHERE]))
        existed = self._per_function(self._before > 0) > 0
        existed[function_of[self._change.was & (function_of != NOWHERE)]] = True
        return np.greater(2 * calling * existed, self._per_function(self._after > 0))

    def _causes(self, functions: Ints) -> list[Cause]:
        changed = np.flatnonzero(self._before != self._after)
        counts = self._per_function(changed)[functions]
        host = filled(self._count, 0)
        host[self._function[changed]] = self._host[changed]
        hosts = iter(self._change.symbols.readable(host[functions][counts == 1]))
        owners = self._code.functions.owners(functions)
        return [
            Cause(
                CauseKind.INLINED,
                owner.name,
                0,
                source_name(owner.scope),
                count,
                host=next(hosts) if count == 1 else "",
                renamed_from=self._code.renamed.get(function, ""),
            )
            for function, owner, count in zip(
                functions.tolist(), owners, counts.tolist(), strict=True
            )
        ]
