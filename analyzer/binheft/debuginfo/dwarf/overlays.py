"""Placing DWARF's addresses where overlays share them."""

from collections import defaultdict

import numpy as np

from binheft.debuginfo.paths import file_name
from binheft.debuginfo.spans import Spans
from binheft.model.arrays import NOWHERE, Bools, Ints
from binheft.model.sections import Sections
from binheft.model.symbols import Symbols


def in_overlays(sections: Sections, addresses: Ints) -> Bools:
    """Whether several sections are loaded at each address."""
    start = sections.address[sections.is_addressed]
    end = start + sections.vm_size[sections.is_addressed]
    start, end = np.sort(start), np.sort(end)
    if (start[1:] >= end[:-1]).all():
        return np.zeros(len(addresses), bool)
    opened, closed = (np.searchsorted(edges, addresses, "right") for edges in (start, end))
    shared: Bools = opened - closed > 1
    return shared


def positions_of(sections: Sections, spans: Spans, symbols: Symbols, units: list[str]) -> Ints:
    """DWARF names no section, so the symbols say which overlay is meant. NOWHERE if they cannot."""
    positions, shared = sections.at_address(spans.start), in_overlays(sections, spans.start)
    if not shared.any():
        return positions
    address = sections.address_of(symbols.position)
    starting = defaultdict(list)
    for row in np.flatnonzero(symbols.size > 0).tolist():
        starting[int(address[row])].append(row)
    ends, taken = set((symbols.position + symbols.size).tolist()), set[int]()
    # In the order of the link, which is also that of the statics in the symbol table.
    for span in sorted(np.flatnonzero(shared).tolist(), key=spans.owner.__getitem__):
        file = file_name(units[spans.owner[span]])
        fitting = [
            row
            for row in starting[int(spans.start[span])]
            if symbols.position[row] not in taken
            and file_name(symbols.scope.text(row)) in ("", file)
            and (not spans.size[span] or symbols.position[row] + spans.size[span] in ends)
        ]
        statics = [row for row in fitting if symbols.scope.lengths[row]]
        places = set(symbols.position[statics[:1] or fitting].tolist())
        positions[span] = places.pop() if len(places) == 1 else NOWHERE
        taken.add(int(positions[span]))
    return positions
