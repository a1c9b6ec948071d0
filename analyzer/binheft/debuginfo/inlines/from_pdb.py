"""The frames of a PDB, with one identity for each function however often it was inlined."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from binheft.debuginfo.inlines.frames import Frames, ends_of
from binheft.debuginfo.inlines.symcache import Chains, read_chains
from binheft.debuginfo.spans import Spans
from binheft.debuginfo.votes import most_voted
from binheft.model.arrays import NOWHERE, Bools, Ints, among, factorize, filled, ints, joined
from binheft.model.names import Names

_C, _CPP = 1, 2


def pdb_frames(pdb: Path) -> tuple[Frames, Spans]:
    """And the code of each of their files. Addresses count from the image's base.

    A function is its name and its file, so that statics of one name stay apart.
    """
    chains = read_chains(pdb)
    calls, ranges = chains.calls, chains.ranges
    file, call = joined([calls.file, ranges.file]), joined([calls.call, ranges.call])
    listed = joined([calls.function, ranges.function])
    outer = listed[ends_of(call)]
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

    starts = ints(chains.starts)
    code = Spans(starts, np.diff(starts, append=starts[-1:]), np.arange(len(calls.call), len(call)))
    code = code.take(of_frames[code.owner] != NOWHERE)
    frames = Frames(code, of_frames, ints(call), names.take(name[first]), home[first], chains.files)
    return frames, replace(code, owner=ints(ranges.file)[code.owner - len(calls.call)])


def _plain_names(chains: Chains, listed: Ints, host: Ints) -> Names:
    """Without the suffix of a clone, and without the parameters that a PDB gives even C."""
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
