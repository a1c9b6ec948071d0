"""How much of the read-only data is accounted for, and where a variable with no size stops."""

import re
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from binheft.ledger.demangle import display_name
from binheft.ledger.layers import Attribution
from binheft.model.arrays import Ints, filled, ints
from binheft.model.image import Kind
from binheft.model.ledger import Labels, Ledger
from binheft.model.names import Names
from binheft.model.owners import Role
from binheft.model.platforms import Format
from binheft.model.sections import Class

LONGEST_UNSIZED = 64 << 10
"""The gap after a symbol may hold any number of things that have no name."""

# What is embedded from a file has a symbol for its end or its length: `_binary_a_png_end`.
_START, _ENDS = rb"(?i)_?(?:start|begin|data)$", (b"end", b"stop", b"size", b"len", b"length")


class Shares(NamedTuple):
    """Of the read-only data. None unless it was attributed."""

    explained: float | None = None
    """What is of a known kind."""
    named: float | None = None
    """What a symbol owns or is charged for."""


def shares_of(ledger: Ledger) -> Shares:
    if "symbol" not in ledger.labels:
        return Shares()
    labels, rows = ledger.labels["symbol"], np.flatnonzero(ledger.classes == Class.RODATA)
    if not (total := int((size := ledger.vm[rows]).sum())):
        return Shares(1.0, 1.0)
    long = _too_long(ledger)
    beyond = int((ledger.vm[long] - LONGEST_UNSIZED)[ledger.classes[long] == Class.RODATA].sum())
    unexplained = int(size.sum(where=ledger.kinds[rows] == Kind.UNNAMED)) + beyond
    named = int(size.sum(where=labels.named[labels.codes[rows]])) - beyond
    return Shares(1 - unexplained / total, named / total)


def open_ended(ranges: Attribution, symbols: Names) -> tuple[str, ...]:
    """The variables that reach past the bound only because nothing is known to follow them."""
    long = np.flatnonzero(ranges.inferred & (ranges.size > LONGEST_UNSIZED))
    long = long[(ranges.kind[long] == Kind.SYMBOL) & (ranges.classes[long] != Class.CODE)]
    return tuple(
        name.decode(errors="surrogateescape")
        for name in ranges.names.take(ranges.owner[long]).tolist()
        if not symbols.equals(*_marks_of_end(name)).any()
    )


def _marks_of_end(name: bytes) -> list[bytes]:
    stems = (name, re.sub(_START, b"", name))
    ends = [own for end in _ENDS for own in (b"_" + end, end.title())]
    return [stem + end for stem in stems for end in ends]


def with_bounds(ledger: Ledger) -> Ledger:
    """With a row of its own for what lies beyond the bound, where compilers record sizes.

    Where they do not, as in Mach-O, all large variables are open-ended, and nearly always own
    the gap after them. They keep it, though it counts as neither explained nor named.
    """
    long = _too_long(ledger)
    if not len(long) or ledger.format != Format.ELF:
        return ledger
    symbols, count = ledger.labels["symbol"], len(ledger.vm)
    names = map(display_name, symbols.names.take(symbols.codes[long]).tolist())
    rest = Labels(np.arange(len(long)), Names.of(f"[unnamed after {name}]" for name in names))
    whole = ledger.take(np.append(np.arange(count), long))
    for sizes in (whole.file, whole.vm):
        sizes[long] = np.minimum(sizes[long], LONGEST_UNSIZED)
        sizes[count:] -= sizes[long]
    whole.kinds[count:] = Kind.UNNAMED
    pools = replace(rest, roles=filled(len(long), Role.POOL))
    return replace(whole, labels=whole.labels | {"symbol": Labels.concat([symbols, pools])})


def _too_long(ledger: Ledger) -> Ints:
    if not ledger.open_ended or "symbol" not in ledger.labels:
        return ints()
    rows = np.flatnonzero(ledger.inferred & (ledger.vm > LONGEST_UNSIZED))
    rows, symbols = rows[ledger.kinds[rows] == Kind.SYMBOL], ledger.labels["symbol"]
    names = symbols.names.take(symbols.codes[rows])
    return ints(rows[names.equals(*Names.of(ledger.open_ended).tolist())])
