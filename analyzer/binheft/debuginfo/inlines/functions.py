"""One identity for each function of the source, however often it was inlined, split or cloned."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from binheft.debuginfo.inlines.symcache import Chains
from binheft.debuginfo.votes import most_voted
from binheft.model.arrays import NOWHERE, Bools, Ints, among, factorize, filled, ints, joined
from binheft.model.frozen import frozen
from binheft.model.names import Names

_C, _CPP = 1, 2


@frozen
class Functions:
    names: Names
    home: Ints
    """The file that each is written in."""
    of_calls: Ints
    of_ranges: Ints
    """The function of each frame, or NOWHERE where only a symbol is known."""


def functions_of(chains: Chains) -> Functions:
    """A function is its name and its file, so that statics of one name stay apart."""
    calls, ranges = chains.calls, chains.ranges
    file, call = joined([calls.file, ranges.file]), joined([calls.call, ranges.call])
    listed = joined([calls.function, ranges.function])
    outer = listed[_outermost(call)]
    rows = np.flatnonzero((file != NOWHERE) & (listed != NOWHERE))
    file, listed, outer = ints(file[rows]), listed[rows], outer[rows]

    # The file that an inlined function's host is in stands for the unit that saw its definition.
    own = listed == outer
    host = most_voted(outer[own], file[own], len(chains.functions))[outer]
    codes, names = _plain_names(chains, listed, host).unique()
    name = codes[listed]
    home = _homes(name, host, file, names.startswith(b"_Z", b"_R")[name] & ~own)
    function, first = factorize(name * len(chains.files) + home)
    of_frames = filled(len(call), NOWHERE)
    of_frames[rows] = function
    return Functions(names.take(name[first]), home[first], *np.split(of_frames, [len(calls.call)]))


def _outermost(call: Ints) -> Ints:
    """The frame that each one's chain ends in. A call is listed before what it inlines."""
    outer = np.where(call == NOWHERE, np.arange(len(call)), call)
    while not np.array_equal(further := outer[outer], outer):
        outer = further
    return outer


def _plain_names(chains: Chains, listed: Ints, host: Ints) -> Names:
    """Without gcc's `.cold` or `.isra.0`, and without the parameters that a PDB gives even C."""
    names = chains.functions
    lengths = np.where(among(chains.languages, (_C, _CPP)), names.find(b".", 1), names.lengths)
    is_c = np.array([*(path.lower().endswith(".c") for path in chains.files), False])
    in_c = listed[is_c[host]]
    lengths[in_c] = np.minimum(lengths, names.find(b"(", 1))[in_c]
    return replace(names, lengths=lengths)


def _homes(name: Ints, host: Ints, file: Ints, is_external: Bools) -> Ints:
    """For each frame. A line may be from another file: an #include, or the optimiser's slip."""
    usual = most_voted(name, file, int(name.max(initial=0)) + 1)[name]
    sighting, first = factorize(name * (int(host.max(initial=0)) + 2) + host + 1)
    is_usual = np.zeros(len(first), bool)
    is_usual[sighting[is_external | (file == usual)]] = True
    return np.where(is_usual[sighting], usual, most_voted(sighting, file, len(first))[sighting])
