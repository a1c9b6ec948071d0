"""New instantiations and newly linked code, charged to the edit that brought them in.

A function that refers to a new symbol is new or was edited. So following references back from a
new symbol, through new ones, ends at its cause.
"""

from __future__ import annotations

import numpy as np

from binheft.causes.books import Books
from binheft.causes.call_sites import charge_call_sites, charge_importers
from binheft.causes.change import Change
from binheft.causes.inlining import MANY_CALLERS
from binheft.causes.libraries import LEAST_SYMBOLS, Libraries
from binheft.debuginfo.votes import most_voted
from binheft.graph.search import Graph
from binheft.model.arrays import NOWHERE, Bools, Ints, distinct, factorize, filled, ints, joined
from binheft.model.causes import Cause, CauseKind
from binheft.model.image import Kind
from binheft.model.owners import Role

_LEAST_TABLE = 128


def book_arrivals(change: Change, books: Books, referrer: Ints, referred: Ints) -> None:
    """Each of these entries of the books refers to a symbol that the earlier build lacks."""
    is_new, cause = _unclaimed(change, books), books.causes()
    referrer = cause[referrer]
    inner = np.pad(is_new, (0, len(books) - len(change)))[referrer]
    # What is no longer inlined has a cause already, but the calls to it have not.
    to_body = ~is_new[referred] & ~inner
    charge_call_sites(books, referrer[to_body], referred[to_body])
    rows = np.flatnonzero(is_new[referred] & (referrer != referred))
    rows = rows[factorize(referrer[rows] * len(change) + referred[rows])[1]]
    referrer, referred, inner = referrer[rows], referred[rows], inner[rows]
    callers, entries = referrer[~inner], referred[~inner]

    unit = np.append(change.units.code, filled(len(books) - len(change), NOWHERE))
    libraries = Libraries(change, is_new, referred[unit[referred] != unit[referrer]])
    unchanged = ~np.pad(change.resized, (0, len(books) - len(change)), constant_values=True)
    is_old_use = unchanged[callers] & libraries.is_foreign[entries]
    # A library that was not loaded before has no old users: a scan took other bytes for those.
    if not change.loaded_libraries()[0] and libraries.is_foreign[entries[~is_old_use]].any():
        callers, entries = callers[~is_old_use], entries[~is_old_use]
    parent = _parents(is_new, libraries, referrer[inner], referred[inner], entries)
    caller = most_voted(entries, callers, len(change), books.totals()[callers].clip(0) + 1)
    shared, renamed = _own_causes(change, libraries, caller, entries)
    parent = np.where((caller != NOWHERE) & ~shared & ~renamed, caller, parent)
    tables = _written_tables(change, is_new, libraries, parent)
    parent[tables] = tables

    # A library is its own cause if no edit leads to it, or if unchanged functions use it.
    is_common = (
        len(distinct(callers[unchanged[callers] & libraries.is_foreign[entries]])) >= MANY_CALLERS
    )
    apart = libraries.is_foreign & ((parent == NOWHERE) | is_common)
    libraries.charge(books, np.flatnonzero(apart))
    charged = np.flatnonzero(~apart & (parent != NOWHERE) & (parent != np.arange(len(change))))
    books.charge(charged, parent[charged])

    sites = shared[entries] & ~change.is_stub[entries]
    charge_call_sites(books, callers[sites], entries[sites])
    sites = shared[entries] & change.is_stub[entries] & (callers < len(change))
    charge_importers(change, books, callers[sites], entries[sites])
    libraries.name_dependencies(books, referred[books.causes()[referred] == referrer])


def book_arrivals_without_references(change: Change, books: Books) -> None:
    """Instantiations go together by their unit, and a library's symbols by their library."""
    is_new = _unclaimed(change, books)
    # A unit with many symbols is more likely linked for some of them than written all at once.
    is_crowded = np.bincount(change.units.code, is_new)[change.units.code] >= LEAST_SYMBOLS
    libraries = Libraries(change, is_new, np.flatnonzero(is_crowded))
    libraries.charge(books, np.flatnonzero(libraries.is_foreign))
    rest = np.flatnonzero(is_new & ~libraries.is_foreign & (change.delta != 0))
    instances = rest[change.is_instance(rest)]
    units = change.units.code[instances]
    several = np.flatnonzero(np.bincount(units) > 1)
    name, entry = "new template instantiations", filled(len(change.units.names), NOWHERE)
    entry[several] = books.add(
        [Cause(CauseKind.INSTANCES, name, 0, change.units.files[unit]) for unit in several]
    )
    books.charge(instances[entry[units] != NOWHERE], entry[units][entry[units] != NOWHERE])
    if len(several) or libraries.is_foreign.any():
        books.notes.append(
            "Which function brought in the new code is found in the built file, which a snapshot "
            "or package does not give."
        )


def _unclaimed(change: Change, books: Books) -> Bools:
    """The symbols and literals that are new, and that nothing answers for yet."""
    is_free = np.equal(books.causes()[: len(change)], np.arange(len(change)))
    is_thing = ~change.symbols.labels.having(Role.POOL) & (change.kinds != Kind.FUNCTION)
    found: Bools = ~change.was & change.remains & is_thing & is_free
    return found


def _parents(
    is_new: Bools, libraries: Libraries, referrer: Ints, referred: Ints, entries: Ints
) -> Ints:
    """For each new symbol, the new one that leads to it: itself for a first, or NOWHERE.

    The first are those that old code uses, and after them those that nothing does. The linker
    takes an object whole, so its symbols lead to one another.
    """
    count, members = len(is_new), np.flatnonzero(libraries.is_linked)
    hub = count + factorize(libraries.object[members])[0]
    sources, targets = joined([referrer, members, hub]), joined([referred, hub, members])
    graph = Graph.of(count + len(members), sources, targets)
    parent = graph.search(distinct(entries))
    unused = is_new.copy()
    unused[referred] = False
    for roots in (unused & ~libraries.is_linked, unused & ~libraries.is_foreign):
        later = graph.search(np.flatnonzero(roots), avoid=np.flatnonzero(parent != NOWHERE))
        parent = np.where(parent == NOWHERE, later, parent)
    return np.where(parent >= count, parent[parent], parent)[:count]


def _own_causes(
    change: Change, libraries: Libraries, caller: Ints, entries: Ints
) -> tuple[Bools, Bools]:
    """Of what old code uses, that which is the change itself, and not its caller.

    Many functions have begun to use it; or its caller has the size that it had, so it is an old
    function that was both renamed and edited.
    """
    is_written = change.is_symbol & ~libraries.is_linked & (caller != NOWHERE)
    shared = is_written & (np.bincount(entries, minlength=len(change)) >= MANY_CALLERS)
    renamed = is_written & change.is_function & (caller < len(change))
    renamed[renamed] = ~change.resized[caller[renamed]]
    for found in (shared, renamed):
        found[found] = ~change.is_instance(np.flatnonzero(found))
    return shared, renamed


def _written_tables(change: Change, is_new: Bools, libraries: Libraries, parent: Ints) -> Ints:
    """A new table that the edit itself uses was written with it, and is what to look at."""
    is_table = is_new & change.is_symbol & ~change.is_function & ~change.is_stub
    is_table &= (change.after.size >= _LEAST_TABLE) & ~libraries.is_foreign
    tables = np.flatnonzero(is_table & (parent != NOWHERE))
    user = parent[tables].clip(0, len(change) - 1)
    is_direct = (parent[tables] >= len(change)) | ~is_new[user] | (parent[user] == user)
    return ints(tables[is_direct][~change.is_instance(tables[is_direct])])
