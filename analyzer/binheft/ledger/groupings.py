"""What each view groups a ledger's rows by."""

from __future__ import annotations

import posixpath
import re
from collections import Counter
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from binheft.ledger.demangle import display_name, is_rust, linkage_free_hashes, steady_names
from binheft.ledger.qualified import family_of, namespace_of
from binheft.model.arrays import Bools, Hashes, Ints, distinct, factorize, ints
from binheft.model.errors import BinheftError, suggestion
from binheft.model.frozen import frozen
from binheft.model.image import Kind
from binheft.model.ledger import CLASSES, Labels, Ledger
from binheft.model.names import Names, mix
from binheft.model.size import VIEWS

KINDS = (
    "symbol", "string", "wide string", "vtable", "RTTI", "jump table", "constant", "pointer table",
    "unwind record", "relocation", "symbol entry", "format structure", "function without a name",
    "padding", "unnamed",
)  # fmt: skip
assert len(KINDS) == len(Kind)

_STRUCTOR = re.compile(rb"[CD]([0-3])[EIB]")
_STRUCTOR_VARIANTS = {b"0": "deleting", b"1": "complete", b"2": "base", b"3": "allocating"}


@frozen
class Grouping:
    """Row `i` of the ledger is in group `codes[i]`. Only the groups shown need a text."""

    codes: Ints
    names: Names
    of_symbols: bool = False
    """Its groups end where symbols do, so an inferred size makes theirs inferred."""
    mangled: bool = False
    files: Names | None = None
    """For each group, the source file that tells it from another of its name; else empty."""
    instances: Ints | None = None
    """For each row, a code for its symbol, where groups count their symbols."""

    def texts(self, groups: Ints) -> list[str]:
        """The names of these groups, no two alike."""
        if not self.mangled:
            return self.names.take(groups).texts()
        raw = self.names.take(groups).tolist()
        texts = [display_name(name) for name in raw]
        if self.files is not None:
            for index in np.flatnonzero(self.files.lengths[groups]).tolist():
                texts[index] += f" ({self.files.text(groups[index])})"
        # A class has several constructors and destructors that demangle alike.
        uses, seen = Counter(texts), Counter[str]()
        for index, text in enumerate(texts):
            if uses[text] > 1:
                if variants := _STRUCTOR.findall(raw[index]):
                    text += f" [{_STRUCTOR_VARIANTS[variants[-1]]}]"
                seen[text] += 1
                texts[index] = text if seen[text] == 1 else f"{text} #{seen[text]}"
        return texts

    def take(self, rows: Bools | slice) -> Grouping:
        instances = None if self.instances is None else self.instances[rows]
        return replace(self, codes=self.codes[rows], instances=instances)

    def all_texts(self) -> list[str]:
        return self.texts(np.arange(len(self.names)))


def grouping_of(ledger: Ledger, view: str, before_rows: int | None = None) -> Grouping:
    """In a comparison, the first `before_rows` rows are one build's and the rest the other's."""
    if view == "class":
        return Grouping(ledger.classes, Names.of(CLASSES))
    if view == "kind":
        return Grouping(ledger.kinds, Names.of(KINDS), of_symbols=True)
    if view == "directory":
        return _regrouped(grouping_of(ledger, "unit"), _directory_of)
    if view in ("namespace", "family"):
        symbols = _symbols(_labels(ledger, "symbol"), before_rows, steady=True)
        if view == "namespace":
            return _regrouped(symbols, namespace_of)
        return replace(_regrouped(symbols, family_of), instances=symbols.codes)
    if view == "symbol":
        return _symbols(_labels(ledger, view), before_rows, steady=before_rows is not None)
    labels = _labels(ledger, view)
    used = used_codes(labels.codes, len(labels.names))
    codes, names = labels.names.take(used).unique()
    return Grouping(_recoded(labels, used, codes), names)


def used_codes(codes: Ints, count: int) -> Ints:
    used = np.zeros(count, bool)
    used[codes] = True
    return np.flatnonzero(used)


def _labels(ledger: Ledger, view: str) -> Labels:
    if view == "binary" and view not in ledger.labels:
        return Labels.constant(ledger.name, len(ledger.file))
    if view not in ledger.labels:
        raise BinheftError(f"unknown view '{view}'; {suggestion(view, VIEWS)}")
    return ledger.labels[view]


def _recoded(labels: Labels, used: Ints, groups: Ints) -> Ints:
    table = np.zeros(len(labels.names), np.int32)
    table[used] = groups
    return table[labels.codes]


def _directory_of(unit: str) -> str:
    return unit if unit.startswith("[") else posixpath.dirname(unit) or "[unknown directory]"


def _regrouped(finer: Grouping, coarser: Callable[[str], str]) -> Grouping:
    texts = map(display_name, finer.names.tolist()) if finer.mangled else finer.names.texts()
    codes, names = Names.of(map(coarser, texts)).unique()
    return Grouping(codes[finer.codes], names, finer.of_symbols)


def _symbols(labels: Labels, before_rows: int | None, steady: bool) -> Grouping:
    used = used_codes(labels.codes, len(labels.names))
    names = labels.names.take(used)
    rust = is_rust(names)
    if rust.any():
        readable = Names.of(map(display_name, names.take(rust).tolist()))
        names = names.replaced(np.flatnonzero(rust), readable)
    if steady:
        names = steady_names(names)
    keys = linkage_free_hashes(names) if steady else names.hashes()
    files = None
    if labels.scopes is not None:
        # Rust's "files" are codegen units, whose names are hashes too.
        files = labels.scopes.take(used)
        files = replace(files, lengths=files.lengths * ~rust)
        is_before = np.zeros(len(labels.names), bool)
        is_before[labels.codes[:before_rows]] = True
        files = replace(files, lengths=files.lengths * _clashes(keys, files, is_before[used]))
        scoped = np.flatnonzero(files.lengths)
        keys[scoped] += mix(files.take(scoped).hashes())
    groups, first = factorize(keys)
    return Grouping(
        _recoded(labels, used, groups),
        names.take(first),
        of_symbols=True,
        mangled=True,
        files=None if files is None else files.take(first),
    )


def _clashes(keys: Hashes, files: Names, side: Bools) -> Bools:
    """The names that one build has in more than one file. Others may move without churn."""
    scoped = np.flatnonzero(files.lengths)
    if not len(scoped):
        return np.zeros(len(keys), bool)
    name, firsts = factorize(keys)
    # Only a name that one build has twice can clash.
    twice = np.bincount(name * 2 + side, minlength=2 * len(firsts)) > 1
    scoped = scoped[(twice[::2] | twice[1::2])[name[scoped]]]
    file = np.zeros(len(keys), np.int64)
    file[scoped] = 1 + files.take(scoped).unique()[0]
    span = int(file.max()) + 1
    homes = distinct((name * 2 + ints(side)) * span + file) // span
    clashing = np.zeros(len(firsts), bool)
    clashing[homes[1:][homes[1:] == homes[:-1]] // 2] = True
    return clashing[name]
