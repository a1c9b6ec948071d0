"""A PDB's inline chains as columns, from the tables that the symbolic library builds.

Its own lookups take one address at a time, which is too slow for a whole file. The layout is that
of symbolic-symcache's `raw` module: a header, then four tables and the strings, each aligned.
"""

from __future__ import annotations

import os
import struct
from pathlib import Path

import numpy as np

from binheft.debuginfo.dwarf.forms import numbers_at
from binheft.debuginfo.inlines.frames import UnreadableError
from binheft.debuginfo.paths import clean_path
from binheft.model.arrays import NOWHERE, Bytes, Ints, ints
from binheft.model.frozen import frozen
from binheft.model.names import Names

_VERSION = 9
_HEADER = struct.Struct("<4xI36x5I16x")
_FILE = np.dtype([("root", "<i4"), ("folder", "<i4"), ("name", "<i4"), ("server", "V12")])
_FUNCTION = np.dtype([("name", "<i4"), ("unused", "V4"), ("entry", "<u4"), ("language", "<i4")])
_LOCATION = np.dtype([("file", "<i4"), ("line", "<i4"), ("function", "<i4"), ("call", "<i4")])
_ALIGNMENT = 8


@frozen
class Places:
    """In the source. A column of NOWHERE is unknown."""

    function: Ints
    file: Ints
    call: Ints
    """The row of `Chains.calls` at which the function was inlined, or NOWHERE."""


@frozen
class Chains:
    starts: Ints
    """From the file's load address. Each range reaches the next."""
    ranges: Places
    """The innermost frame of each."""
    calls: Places
    functions: Names
    languages: Ints
    """Of each function, in symbolic's numbers."""
    files: list[str]


def read_chains(pdb: Path) -> Chains:
    try:
        from symbolic.debuginfo import Archive
        from symbolic.exceptions import SymbolicError
    except (ImportError, OSError) as error:
        raise UnreadableError("the Python package symbolic, which reads it, is missing") from error
    try:
        found = next(Archive.open(os.fsencode(pdb)).iter_objects())
        tables = found.make_symcache().open_stream().read()  # type: ignore[no-untyped-call]
    except SymbolicError as error:
        problem = error.message.splitlines()[-1].strip().removeprefix("caused by: ")
        raise UnreadableError(f"symbolic cannot read its debug information ({problem})") from error
    return _parsed(np.frombuffer(tables, np.uint8))


def _parsed(data: Bytes) -> Chains:
    version, *counts, _ = _HEADER.unpack_from(data.data)
    if version != _VERSION:
        raise UnreadableError(
            f"this symbolic writes tables of version {version}, not {_VERSION}; install symbolic 13"
        )
    tables, at = [], _HEADER.size
    for layout, count in zip((_FILE, _FUNCTION, _LOCATION, np.dtype("<u4")), counts, strict=True):
        tables.append(np.frombuffer(data, layout, count, at))
        at += tables[-1].nbytes + -tables[-1].nbytes % _ALIGNMENT
    files, functions, locations, starts = tables
    strings = data[at:]
    # The ranges' own locations come last, in their order.
    calls, ranges = (
        Places(part["function"], part["file"], part["call"])
        for part in np.split(locations, [len(locations) - len(starts)])
    )
    parts = [_strings(strings, files[part]).texts() for part in ("root", "folder", "name")]
    paths = [
        clean_path(name, clean_path(folder or ".", root))
        for root, folder, name in zip(*parts, strict=True)
    ]
    names = _strings(strings, functions["name"]).packed()
    return Chains(starts, ranges, calls, names, ints(functions["language"]), paths)


def _strings(table: Bytes, offsets: Ints) -> Names:
    """Each follows its length in LEB128. One at NOWHERE is empty."""
    lengths, starts = numbers_at(table, ints(offsets).clip(0))
    return Names(table, starts, lengths * (offsets != NOWHERE))
