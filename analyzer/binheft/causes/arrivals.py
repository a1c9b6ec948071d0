"""New instantiations and newly linked code, charged to the edit that brought them in.

A function that refers to a new symbol is new or was edited. So following references back from a
new symbol, through new ones, ends at its cause.
"""

from __future__ import annotations

import posixpath
import re
from functools import cached_property

import numpy as np

from binheft.causes.books import Books
from binheft.causes.change import Change
from binheft.causes.inlining import MANY_CALLERS
from binheft.debuginfo.votes import most_voted
from binheft.graph.search import Graph
from binheft.ledger.demangle import display_name
from binheft.ledger.qualified import outline
from binheft.model.arrays import (
    NOWHERE,
    Bools,
    Ints,
    among,
    distinct,
    factorize,
    filled,
    ints,
    joined,
)
from binheft.model.causes import Cause, CauseKind
from binheft.model.image import Kind
from binheft.model.names import Names
from binheft.model.owners import Role

# Without debug information, so many new symbols in a row are taken for a library's.
_LIBRARY_RUN = 8
# A caller that grew this many times as much as most did has had an edit of its own.
_CALL_SITE_SPREAD = 8
_MANY_SITES = 10
_STARTUP_CODE = 4 << 10
_LEAST_TABLE = 128
_PACKAGE = re.compile(r"/registry/src/[^/]+/([^/]+)/|/git/checkouts/([^/]+)-\w+/")


def _is_template(mangled: bytes) -> bool:
    if mangled.startswith(b"?"):
        return b"?$" in mangled.partition(b"@@")[0]
    # Only a template's name says its return type, so what comes before the parameters is enough.
    return (
        b"I" in mangled and "<" in display_name(mangled).replace("(anonymous", "").partition("(")[0]
    )


class Arrivals:
    """Arrays have an entry for each symbol of the change."""

    def __init__(self, change: Change, books: Books) -> None:
        self._change, self._books = change, books
        unclaimed = np.equal(books.causes()[: len(change)], np.arange(len(change)))
        is_thing = ~change.symbols.labels.having(Role.POOL) & (change.kinds != Kind.FUNCTION)
        self.is_new: Bools = ~change.was & change.remains & is_thing & unclaimed
        self.symbols = np.flatnonzero(self.is_new)

    def book(self, referrer: Ints, referred: Ints) -> None:
        """Each of these entries of the books refers to a symbol."""
        books, change = self._books, self._change
        referrer = books.causes()[referrer]
        is_new = np.append(self.is_new, np.zeros(len(books) - len(change), bool))
        to_body = ~change.was[referred] & ~is_new[referred] & ~is_new[referrer]
        self._charge_call_sites(referrer[to_body], books.causes()[referred[to_body]])
        kept = is_new[referred] & (referrer != referred)
        referrer, referred = referrer[kept], referred[kept]
        first = factorize(referrer * len(change) + referred)[1]
        referrer, referred = referrer[first], referred[first]

        inner = is_new[referrer]
        library = self._libraries(referrer, referred)
        parent = self._parents(referrer[inner], referred[inner], referred[~inner], library)
        callers, entries = referrer[~inner], referred[~inner]
        growth = books.totals()[callers].clip(0)
        caller = most_voted(entries, callers, len(change), growth + 1)
        # What many functions have begun to use is the change itself.
        shared = np.bincount(entries, minlength=len(change)) >= MANY_CALLERS
        shared[shared] = ~self._is_instance(np.flatnonzero(shared))
        shared &= (library == NOWHERE) & change.is_symbol
        # A caller of the same size now calls another name: what it calls was renamed and edited.
        same = (caller != NOWHERE) & (caller < len(change)) & (library == NOWHERE)
        same[same] = ~change.resized[caller[same]] & change.is_function[same]
        same[same] = ~self._is_instance(np.flatnonzero(same))
        direct = ~same & (caller != NOWHERE) & ~shared
        parent[direct] = caller[direct]
        written = self._written_tables(parent, library)
        parent[written] = written

        self._charge_common_libraries(parent, library, callers, entries)
        charged = np.flatnonzero(self.is_new & (parent != NOWHERE))
        charged = charged[parent[charged] != charged]
        books.charge(charged, parent[charged])
        sites = shared[entries] & ~change.is_stub[entries]
        self._charge_call_sites(callers[sites], entries[sites])
        sites = shared[entries] & change.is_stub[entries] & (callers < len(change))
        self._charge_imports(callers[sites], entries[sites])
        self._name_dependencies(library, entries)

    def book_without_references(self) -> None:
        """Instantiations go together by their unit, and a library's symbols by their library."""
        books, change = self._books, self._change
        library = self._libraries(ints(), ints())
        self._charge_to_libraries(np.flatnonzero(library != NOWHERE), library)
        rest = self.symbols[(library == NOWHERE)[self.symbols] & (change.delta[self.symbols] != 0)]
        instances = rest[self._is_instance(rest)]
        unit, first = factorize(change.units.code[instances])
        several = np.bincount(unit) > 1
        files = [change.units.files[code] for code in change.units.code[instances[first[several]]]]
        entry = filled(len(first), NOWHERE)
        entry[several] = books.add(
            [Cause(CauseKind.INSTANCES, "new template instantiations", 0, file) for file in files]
        )
        books.charge(instances[several[unit]], entry[unit[several[unit]]])
        if several.any() or (library != NOWHERE).any():
            books.notes.append(
                "Which function brought in the new code is found in the built file, which a "
                "snapshot or package does not give."
            )

    def _is_instance(self, symbols: Ints) -> Bools:
        """Whether the compiler made each from a template or a class, and no one wrote it."""
        change = self._change
        names = change.symbols.labels.names.take(symbols)
        found = change.is_third_party[symbols]
        found |= among(change.kinds[symbols], (Kind.VTABLE, Kind.RTTI))
        rows = np.flatnonzero(~found & names.startswith(b"_Z", b"?", b"_R"))
        found[rows] = [_is_template(name) for name in names.take(rows).tolist()]
        return found

    def _libraries(self, referrer: Ints, referred: Ints) -> Ints:
        """For each new symbol that came with a whole object, a number for that; else NOWHERE.

        That is a static library's, a new unit's that another unit uses, or a run of neighbours
        that the debug information does not cover.
        """
        change, units = self._change, self._change.units
        unit = np.append(units.code, filled(len(self._books) - len(change), NOWHERE))
        used = unit[referred][unit[referred] != unit[referrer]]
        is_member = change.libraries.known & ~self._is_own_archive
        in_new_unit = units.is_new[units.code] & (among(units.code, distinct(used)) | is_member)
        has_units = self._has_units
        library = np.where(self.is_new & in_new_unit & has_units, units.code, NOWHERE)

        placed = np.flatnonzero(change.remains & change.is_symbol)
        placed = placed[np.argsort(change.after.home[placed])]
        loose = self.is_new[placed] & (~units.known[placed] | (not has_units))
        run = np.cumsum(~loose)
        if not has_units:
            loose &= np.bincount(run, loose)[run] >= _LIBRARY_RUN
            loose[loose] = ~self._is_instance(placed[loose])
            loose &= np.bincount(run, loose)[run] >= _LIBRARY_RUN
            if not len(referred):
                return library
        symbols = placed[loose & ~change.is_stub[placed]]
        run = run[loose & ~change.is_stub[placed]]
        # Debug information often leaves out a vtable or a constant, but never code.
        has_code = np.bincount(run, change.is_function[symbols])[run] > 0
        library[symbols[has_code]] = len(units.names) + run[has_code]
        return library

    @cached_property
    def _has_units(self) -> bool:
        """Debug information or a map covers the project's own code, and not its statics alone."""
        change, size = self._change, self._change.after.size
        old = change.was & change.is_function
        known, unknown = (
            size[old & own].sum() for own in (change.units.known, ~change.units.known)
        )
        scopes = change.symbols.labels.scopes or Names.blank(len(change))
        has_globals = (old & change.units.known & (scopes.lengths == 0)).any()
        return bool(has_globals and unknown <= max(known, _STARTUP_CODE))

    @cached_property
    def _is_own_archive(self) -> bool:
        """Everything in an archive is in that library, which is then no dependency."""
        return sum(map(bool, self._change.libraries.names)) == 1 and bool(
            self._change.libraries.known[self._change.was].any()
        )

    def _parents(self, referrer: Ints, referred: Ints, entries: Ints, library: Ints) -> Ints:
        """For each new symbol, the new one that leads to it: itself for a first, or NOWHERE.

        The linker takes an object whole, so its symbols lead to one another.
        """
        count = len(self._change)
        members = np.flatnonzero(library != NOWHERE)
        hub = count + factorize(library[members])[0]
        graph = Graph.of(
            count + len(members), joined([referrer, members, hub]), joined([referred, hub, members])
        )
        parent = graph.search(distinct(entries))
        unused = self.is_new & (library == NOWHERE) & (parent[:count] == NOWHERE)
        unused[referred] = False
        later = graph.search(np.flatnonzero(unused), avoid=np.flatnonzero(parent != NOWHERE))
        parent = np.where(parent == NOWHERE, later, parent)
        return np.where(parent >= count, parent[parent], parent)[:count]

    def _written_tables(self, parent: Ints, library: Ints) -> Ints:
        """A new table that the edit itself uses was written with it, and is what to look at."""
        change = self._change
        is_data = self.is_new & change.is_symbol & ~change.is_function & ~change.is_stub
        is_data &= change.after.size >= _LEAST_TABLE
        tables = np.flatnonzero(is_data & (library == NOWHERE) & (parent != NOWHERE))
        user = parent[tables]
        is_old = ~among(user, self.symbols)
        tables = tables[is_old | (parent[np.where(is_old, 0, user)] == user)]
        return ints(tables[~self._is_instance(tables)])

    def _charge_common_libraries(
        self, parent: Ints, library: Ints, callers: Ints, entries: Ints
    ) -> None:
        """A library is its own cause if no edit leads to it, or if unchanged functions use it."""
        change = self._change
        unchanged = (callers < len(change)) & ~change.resized[callers.clip(0, len(change) - 1)]
        unchanged &= library[entries] != NOWHERE
        is_common = len(distinct(callers[unchanged])) >= MANY_CALLERS
        symbols = np.flatnonzero((library != NOWHERE) & ((parent == NOWHERE) | is_common))
        self._charge_to_libraries(symbols, library)
        parent[symbols] = symbols

    def _charge_to_libraries(self, symbols: Ints, library: Ints) -> None:
        change, books = self._change, self._books
        objects, first = factorize(library[symbols])
        unloaded = ", ".join(change.loaded_libraries()[0])
        otherwise = f"{unloaded}, now linked statically" if unloaded else "new code of a library"
        names = [self._library_name(symbol) or otherwise for symbol in symbols[first].tolist()]
        each_once = list(dict.fromkeys(names))
        entries = books.add([Cause(CauseKind.DEPENDENCY, name, 0) for name in each_once])
        entry = dict(zip(each_once, entries.tolist(), strict=True))
        books.charge(symbols, ints([entry[name] for name in names])[objects])

    def _library_name(self, symbol: int) -> str:
        """Of a new static library, a package, or a new folder of sources. Empty if none is."""
        change = self._change
        library = int(change.libraries.code[symbol])
        if change.libraries.is_new[library]:
            return change.libraries.names[library]
        unit = change.units.code[symbol]
        for path in (change.sources.names[change.sources.code[symbol]], change.units.names[unit]):
            if package := _PACKAGE.search(path):
                return package[1] or package[2]
        folder = posixpath.dirname(change.units.files[unit])
        if folder and folder not in self._old_folders:
            return f"{folder}/"
        return change.libraries.names[library] * (not self._is_own_archive)

    @cached_property
    def _old_folders(self) -> set[str]:
        change = self._change
        return {
            posixpath.dirname(file)
            for file, is_new in zip(change.units.files, change.units.is_new, strict=True)
            if not is_new
        }

    def _name_dependencies(self, library: Ints, entries: Ints) -> None:
        """For each cause, the library that most of what it brought is from.

        One that only a map could name is known by one of `entries`, which old code calls.
        """
        change, books = self._change, self._books
        cause = books.causes()
        is_theirs = (library != NOWHERE) | change.is_third_party
        symbols = np.flatnonzero(self.is_new & is_theirs & books.is_part)
        place, first = factorize(change.sources.code[symbols])
        weight = change.after.size[symbols] + 1
        largest = most_voted(cause[symbols], place, len(books), weight)
        for entry in np.flatnonzero(largest != NOWHERE).tolist():
            if name := self._library_name(int(symbols[first[largest[entry]]])):
                books.dependencies[entry] = name
        is_prebuilt = self._has_units & (library >= len(change.units.names)) & books.is_part
        called = distinct(entries[is_prebuilt[entries] & change.is_function[entries]])
        for symbol, name in zip(called.tolist(), change.symbols.readable(called), strict=True):
            books.dependencies.setdefault(int(cause[symbol]), f"the library of {outline(name)}")
        imports = np.flatnonzero(self.is_new & change.is_stub & books.is_part)
        if len(imports) and (loaded := change.loaded_libraries()[1]):
            entry = int(np.argmax(np.bincount(cause[imports])))
            books.dependencies.setdefault(entry, ", ".join(loaded))
        else:
            books.is_part[imports] = False

    def _charge_imports(self, callers: Ints, stubs: Ints) -> None:
        """A macro, or inlined code that no debug information shows, is known by what it calls."""
        change, books = self._change, self._books
        files = change.sources.files, change.units.files
        places = zip(change.sources.code[callers], change.units.code[callers], strict=True)
        in_header = np.array([files[0][one] != files[1][other] for one, other in places], bool)
        kept = ~in_header & ~self._is_instance(callers)
        callers, stubs = callers[kept], stubs[kept]
        common = np.flatnonzero(np.bincount(stubs) >= _MANY_SITES)
        names = (name.partition("@")[0] for name in change.symbols.readable(common))
        entries = books.add(
            [Cause(CauseKind.SHARED, f"new calls to {name}", 0, count=0) for name in names]
        )
        books.charge(common, entries, listed=False)
        kept = among(stubs, common)
        self._charge_call_sites(callers[kept], stubs[kept])

    def _charge_call_sites(self, callers: Ints, callees: Ints) -> None:
        """The growth of functions that all began to call one thing is that thing's doing."""
        books = self._books
        cause = books.causes()
        own = (
            (cause[callers] == callers)
            & (callers != cause[callees])
            & ~among(callers, cause[callees])
        )
        callee = most_voted(
            callers[own], cause[callees[own]], len(books), np.bincount(callees)[callees[own]]
        )
        growth = books.totals()
        callers = np.flatnonzero((callee != NOWHERE) & (growth > 0))
        callee, growth = callee[callers], growth[callers]
        order = np.lexsort((growth, callee))
        counts = np.bincount(callee)[callee]
        median = growth[order][np.searchsorted(callee[order], callee) + counts // 2]
        alike = (counts >= MANY_CALLERS) & (growth <= _CALL_SITE_SPREAD * median)
        books.charge(callers[alike], callee[alike], listed=False)
        books.callers.update(callee[alike].tolist())
