"""Which new symbols came with a whole object that the linker took, and whose library that is."""

from __future__ import annotations

import posixpath
import re
from functools import cached_property

import numpy as np

from binheft.causes.books import Books
from binheft.causes.change import Change, Places
from binheft.debuginfo.votes import most_voted
from binheft.ledger.qualified import outline
from binheft.model.arrays import NOWHERE, Bools, Ints, among, distinct, factorize, ints
from binheft.model.causes import Cause, CauseKind
from binheft.model.names import Names

LEAST_SYMBOLS = 8
"""So many new symbols together are taken for a library's, where nothing else tells."""
_STARTUP_CODE = 4 << 10
_PACKAGE = re.compile(r"/registry/src/[^/]+/([^/]+)/|/git/checkouts/([^/]+)-\w+/")
# Any new code may need these, and what it brought in is not theirs.
_RUNTIME = re.compile(
    r"(?:.*/)?(?:lib(?:c|stdc\+\+|c\+\+|gcc_s|System)\.|ld-|vcruntime|msvc|api-ms-|kernel32)", re.I
)


class Libraries:
    """Arrays have an entry for each symbol of the change."""

    def __init__(self, change: Change, is_new: Bools, used_from_elsewhere: Ints) -> None:
        """`used_from_elsewhere` are the symbols that another unit refers to."""
        self._change = change
        units = change.units
        is_linked = among(units.code, distinct(units.code[used_from_elsewhere]))
        is_linked |= change.libraries.is_new[change.libraries.code]
        in_new_unit = is_new & units.is_new[units.code] & is_linked & self._has_units
        run = self._runs(is_new)
        self.object: Ints = np.where(in_new_unit, units.code, run)
        """A number that the symbols of one object share; NOWHERE for the others."""
        self.is_linked: Bools = self.object != NOWHERE
        self._is_prebuilt = self.is_linked & ~in_new_unit & self._has_units
        rows = np.flatnonzero(self.is_linked)
        objects, first = factorize(self.object[rows])
        named = np.array([bool(self._name(symbol)) for symbol in rows[first].tolist()], bool)
        self.is_foreign: Bools = self._is_prebuilt | self.is_linked & bool(self._unloaded)
        """It is known to be a library's, as opposed to a new file of the project."""
        self.is_foreign[rows[named[objects]]] = True

    @cached_property
    def _has_units(self) -> bool:
        """Debug information or a map covers the project's own code, and not its statics alone."""
        change, size, placed = self._change, self._change.after.size, self._change.units.known
        old = change.was & change.is_function
        scopes = change.symbols.labels.scopes or Names.blank(len(change))
        has_globals = (old & placed & (scopes.lengths == 0)).any()
        known, unknown = size[old & placed].sum(), size[old & ~placed].sum()
        return bool(has_globals and unknown <= max(known, _STARTUP_CODE))

    @cached_property
    def _unloaded(self) -> str:
        return ", ".join(self._change.loaded_libraries()[0])

    def _runs(self, is_new: Bools) -> Ints:
        """A number past those of the units for each run of new neighbours that have no unit."""
        change = self._change
        placed = np.flatnonzero(change.remains & change.is_symbol & ~change.is_stub)
        placed = placed[np.argsort(change.after.home[placed])]
        loose = is_new[placed] & ~(change.units.known[placed] & self._has_units)
        run = np.cumsum(~loose)
        if self._has_units:
            # Debug information often leaves out a vtable or a constant, but never code.
            loose &= np.bincount(run, loose & change.is_function[placed])[run] > 0
        else:
            loose &= np.bincount(run, loose)[run] >= LEAST_SYMBOLS
            loose[loose] = ~change.is_instance(placed[loose])
            loose &= np.bincount(run, loose)[run] >= LEAST_SYMBOLS
        numbers = np.full(len(change), NOWHERE)
        numbers[placed[loose]] = len(change.units.names) + run[loose]
        return numbers

    def _name(self, symbol: int) -> str:
        """Of its static library, package or folder of sources, if that is new; else empty."""
        change = self._change
        library = int(change.libraries.code[symbol])
        if change.libraries.is_new[library]:
            return change.libraries.names[library]
        paths = (own.names[own.code[symbol]] for own in (change.sources, change.units))
        if package := next(filter(None, map(_package, paths)), ""):
            return package * (package not in self._old_packages)
        folder = posixpath.dirname(change.units.files[int(change.units.code[symbol])])
        return f"{folder}/" if folder and folder not in self._old_folders else ""

    @cached_property
    def _old_packages(self) -> set[str]:
        places = (self._change.sources, self._change.units)
        return {_package(own.names[code]) for own in places for code in _old(own)}

    @cached_property
    def _old_folders(self) -> set[str]:
        units = self._change.units
        return {posixpath.dirname(units.files[code]) for code in _old(units)}

    def charge(self, books: Books, symbols: Ints) -> None:
        """Make the library of each its cause."""
        objects, first = factorize(self.object[symbols])
        unnamed = "a library without debug information"
        otherwise = f"{self._unloaded}, now linked statically" if self._unloaded else unnamed
        names = [self._name(symbol) or otherwise for symbol in symbols[first].tolist()]
        each_once = list(dict.fromkeys(names))
        entries = books.add([Cause(CauseKind.DEPENDENCY, name, 0) for name in each_once])
        entry = dict(zip(each_once, entries.tolist(), strict=True))
        books.charge(symbols, ints([entry[name] for name in names])[objects])

    def name_dependencies(self, books: Books, called: Ints) -> None:
        """For each cause, the library that most of what it brought is from.

        One that only a map could name is known by a function of it that is `called`.
        """
        change, cause = self._change, books.causes()[: len(self._change)]
        brought = books.is_part & ~change.was
        symbols = np.flatnonzero(brought & (self.is_linked | change.is_third_party))
        place, first = factorize(change.sources.code[symbols])
        largest = most_voted(cause[symbols], place, len(books), change.after.size[symbols] + 1)
        for entry in np.flatnonzero(largest != NOWHERE).tolist():
            name = self._name(int(symbols[first[largest[entry]]]))
            # What is new with the cause itself is no dependency of it.
            if name and (entry >= len(change) or name != self._name(entry)):
                books.dependencies[entry] = name

        prebuilt = brought & self._is_prebuilt
        is_many = np.bincount(cause[prebuilt], minlength=len(books)) >= LEAST_SYMBOLS
        called = distinct(called[(prebuilt & change.is_function & is_many[cause])[called]])
        for symbol, name in zip(called.tolist(), change.symbols.readable(called), strict=True):
            books.dependencies.setdefault(int(cause[symbol]), f"the library of {outline(name)}")

        imports = np.flatnonzero(brought & change.is_stub)
        loaded = [name for name in change.loaded_libraries()[1] if not _RUNTIME.match(name)]
        if len(imports) and loaded:
            importer = int(np.argmax(np.bincount(cause[imports])))
            books.dependencies.setdefault(importer, ", ".join(loaded))
        else:
            books.is_part[imports] = False


def _old(places: Places) -> list[int]:
    codes: list[int] = np.flatnonzero(~places.is_new).tolist()
    return codes


def _package(path: str) -> str:
    found = _PACKAGE.search(path)
    return found[1] or found[2] if found else ""
