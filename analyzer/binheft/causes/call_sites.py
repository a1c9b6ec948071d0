"""Many functions that grew by beginning to call one thing, as that thing's doing."""

import numpy as np

from binheft.causes.books import Books
from binheft.causes.change import Change
from binheft.causes.inlining import MANY_CALLERS, SPREAD
from binheft.debuginfo.votes import most_voted
from binheft.model.arrays import NOWHERE, Ints, among
from binheft.model.causes import Cause, CauseKind

_MANY_IMPORTERS = 10


def charge_call_sites(books: Books, callers: Ints, callees: Ints) -> None:
    """Each of these entries refers to the other."""
    cause = books.causes()
    callees = cause[callees]
    own = (cause[callers] == callers) & ~among(callers, callees)
    callee = most_voted(callers[own], callees[own], len(books), np.bincount(callees)[callees[own]])
    growth = books.totals()
    callers = np.flatnonzero((callee != NOWHERE) & (growth > 0))
    callee, growth = callee[callers], growth[callers]
    order = np.lexsort((growth, callee))
    counts = np.bincount(callee)[callee]
    median = growth[order][np.searchsorted(callee[order], callee) + counts // 2]
    alike = (counts >= MANY_CALLERS) & (growth <= SPREAD * median)
    books.charge(callers[alike], callee[alike], listed=False)
    books.callers.update(callee[alike].tolist())


def charge_importers(change: Change, books: Books, callers: Ints, stubs: Ints) -> None:
    """A macro, or inlined code that no debug information shows, is known by what it calls.

    The copies of a header's function are left to be joined under its own name.
    """
    sources, units = change.sources, change.units
    in_header = [
        sources.names[sources.code[own]] != units.names[units.code[own]] for own in callers
    ]
    kept = ~np.array(in_header, bool) & ~change.is_instance(callers)
    callers, stubs = callers[kept], stubs[kept]
    common = np.flatnonzero(np.bincount(stubs) >= _MANY_IMPORTERS)
    names = (f"new calls to {name.partition('@')[0]}" for name in change.symbols.readable(common))
    entries = books.add([Cause(CauseKind.SHARED, name, 0, count=0) for name in names])
    books.charge(common, entries, listed=False)
    kept = among(stubs, common)
    charge_call_sites(books, callers[kept], stubs[kept])
