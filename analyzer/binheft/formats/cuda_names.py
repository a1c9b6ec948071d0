"""The parts of nvcc's names that differ in every build: process ids, and hashes of paths."""

import re
from dataclasses import replace

import numpy as np

from binheft.model.arrays import ints
from binheft.model.ledger import Aliases, Ledger
from binheft.model.names import Names

_MARKS = (re.compile(rb"tmpxft_"), re.compile(rb"_cu_[0-9a-f]{8}"))
_TEMPORARY_FILE = re.compile(rb"tmpxft_[0-9a-f]{8}_[0-9a-f]{8}-\d+_")
_TEMPORARY_NAME = re.compile(rb"(?<=tmpxft_)[0-9a-f]{8}_[0-9a-f]{8}_\d+")
# A hash of the path, the file's name, a hash of its first symbol, and perhaps a process id.
_MODULE = re.compile(
    rb"(?:(?P<length>\d\d)(?P<kind>_GLOBAL__N__|_INTERNAL_))?"
    rb"(?P<path>[0-9a-f]{8})_\d{1,3}_\w{1,200}?_cu_(?P<rest>[0-9a-f]{8}(?:_\d+)?)"
)
_HEX = re.compile(rb"[0-9a-f]")


def without_build_ids(ledger: Ledger) -> Ledger:
    """So that two builds of one source have the same names."""
    labels = {
        view: replace(own, names=_steady(own.names), scopes=own.scopes and _steady(own.scopes))
        for view, own in ledger.labels.items()
    }
    aliases = Aliases(ledger.aliases.symbol, _steady(ledger.aliases.names))
    return replace(ledger, labels=labels, aliases=aliases)


def _steady(names: Names) -> Names:
    blob = np.ascontiguousarray(names.blob).data
    marks = sorted(found.start() for mark in _MARKS for found in mark.finditer(blob))
    if not marks:
        return names
    rows = np.flatnonzero(names.first_of(ints(marks)) < names.lengths)
    codes, each_once = names.take(rows).unique()
    return names.replaced(rows, Names.of(map(_steady_name, each_once.tolist())).take(codes))


def _steady_name(name: bytes) -> bytes:
    """Zeros take their place in a mangled name, whose parts must keep their lengths."""
    name = _TEMPORARY_NAME.sub(lambda found: _zeroed(found[0]), _TEMPORARY_FILE.sub(b"", name))
    steady = bytearray(name)
    for found in _MODULE.finditer(name):
        end = found.end()
        if found["length"]:
            # The length of the next part follows the process id directly.
            end -= (end - found.start("kind") - int(found["length"])) % 100
        for first, stop in (found.span("path"), (found.start("rest"), end)):
            steady[first:stop] = _zeroed(name[first:stop])
    return bytes(steady)


def _zeroed(text: bytes) -> bytes:
    return _HEX.sub(b"0", text)
