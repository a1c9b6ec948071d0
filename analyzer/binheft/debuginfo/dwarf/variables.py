"""The addresses of each unit's variables, found by their shape among the unit's bytes.

A variable's location is a block of one operation: its length, DW_OP_addr, the address. A search
for those two bytes is a thousand times faster than decoding each entry, and a chance match would
have to be followed by an address that lies in a data section.
"""

from collections.abc import Sequence
from itertools import zip_longest

import numpy as np

from binheft.debuginfo.dwarf.entries import At
from binheft.debuginfo.dwarf.link_time import shared_addresses
from binheft.debuginfo.dwarf.scan import CHUNK
from binheft.debuginfo.dwarf.sections import DwarfSections
from binheft.debuginfo.dwarf.units import Unit
from binheft.debuginfo.spans import Spans
from binheft.model.arrays import Bytes, Ints, gather, ints, joined

_OP_ADDR = 0x03
_OP_CONSTANT = {2: 0x0A, 4: 0x0C, 8: 0x0E}
_OP_FORM_TLS_ADDRESS, _OP_GNU_PUSH_TLS_ADDRESS = 0x9B, 0xE0


def located_addresses(entries: Bytes, size: int, order: str) -> tuple[Spans, Spans]:
    """The addresses of variables, and the offsets of thread-local ones within their block.

    The owner of each is where its location is in `entries`.
    """
    plain = _blocks(entries, 1 + size, _OP_ADDR)
    local = _blocks(entries, 2 + size, _OP_CONSTANT[size])
    last = entries[local + 2 + size]
    local = local[(last == _OP_FORM_TLS_ADDRESS) | (last == _OP_GNU_PUSH_TLS_ADDRESS)]

    def operands(blocks: Ints) -> Spans:
        return Spans.of(gather(entries, blocks + 2, f"{order}u{size}"), 0, blocks)

    return operands(plain), operands(local)


def _blocks(entries: Bytes, length: int, operation: int) -> Ints:
    found = []
    for at in range(0, len(entries) - length, CHUNK):
        chunk = entries[at : min(at + CHUNK, len(entries) - length) + 1]
        found.append(np.flatnonzero((chunk[:-1] == length) & (chunk[1:] == operation)) + at)
    return joined(found)


def indexed_addresses(sections: DwarfSections, units: Sequence[Unit]) -> Spans:
    """What each unit lists in .debug_addr, where clang and split DWARF keep every address."""
    users: dict[int, list[int]] = {}
    for index, unit in enumerate(units):
        if (base := unit.number(At.ADDR_BASE, At.GNU_ADDR_BASE)) is not None:
            users.setdefault(base, []).append(index)
    table, bases, parts, shared = sections["addr"], sorted(users), [], []
    for base, following in zip_longest(bases, bases[1:]):
        end = len(table) if following is None else following - _header(units[users[following][0]])
        if len(own := users[base]) > 1:
            shared += own
            continue
        words, size = table[base : max(base, end)], units[own[0]].encoding.address_size
        addresses = words[: len(words) // size * size].view(f"{sections.order}u{size}")
        parts.append(Spans.of(addresses, 0, own[0]))
    shared.sort()
    for found in shared_addresses(sections, [units[index] for index in shared]) if shared else ():
        parts.append(Spans.of(found.start, 0, ints(shared)[found.owner]))
    return Spans.concat(parts)


def _header(unit: Unit) -> int:
    """The size of what opens the unit's table."""
    return 2 * unit.encoding.offset_size if unit.encoding.version >= 5 else 0
