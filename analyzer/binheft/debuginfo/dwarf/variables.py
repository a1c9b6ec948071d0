"""The addresses of each unit's variables, found by their shape among the unit's bytes.

A variable's location is a block of one operation: its length, DW_OP_addr, the address. A search
for those two bytes is a thousand times faster than decoding each entry, and a chance match would
have to be followed by an address that lies in a data section.
"""

from collections.abc import Sequence

import numpy as np

from binheft.debuginfo.dwarf.scan import CHUNK
from binheft.debuginfo.dwarf.sections import DwarfSections
from binheft.debuginfo.dwarf.units import At, Unit
from binheft.debuginfo.spans import Spans
from binheft.model.arrays import Bytes, Ints, gather, ints, joined

_OP_ADDR = 0x03
_OP_CONSTANT = {2: 0x0A, 4: 0x0C, 8: 0x0E}
_OP_FORM_TLS_ADDRESS, _OP_GNU_PUSH_TLS_ADDRESS = 0x9B, 0xE0


def located_addresses(entries: Bytes, size: int, order: str) -> tuple[Ints, Ints]:
    """The addresses of variables, and the offsets of thread-local ones within their block."""
    plain = _blocks(entries, 1 + size, _OP_ADDR)
    local = _blocks(entries, 2 + size, _OP_CONSTANT[size])
    last = entries[local + 2 + size]
    local = local[(last == _OP_FORM_TLS_ADDRESS) | (last == _OP_GNU_PUSH_TLS_ADDRESS)]
    word = f"{order}u{size}"
    return ints(gather(entries, plain + 2, word)), ints(gather(entries, local + 2, word))


def _blocks(entries: Bytes, length: int, operation: int) -> Ints:
    found = []
    for at in range(0, len(entries) - length, CHUNK):
        chunk = entries[at : min(at + CHUNK, len(entries) - length) + 1]
        found.append(np.flatnonzero((chunk[:-1] == length) & (chunk[1:] == operation)) + at)
    return joined(found)


def indexed_addresses(sections: DwarfSections, units: Sequence[Unit]) -> Spans:
    """What each unit lists in .debug_addr, where clang and split DWARF keep every address."""
    bases = [
        (base, index)
        for index, unit in enumerate(units)
        if (base := unit.number(At.ADDR_BASE, At.GNU_ADDR_BASE)) is not None
    ]
    bases.sort()
    table = sections["addr"]
    parts = []
    for (base, index), (following, other) in zip(
        bases, [*bases[1:], (len(table), -1)], strict=False
    ):
        encoding = units[other].encoding
        has_header = other >= 0 and encoding.version >= 5
        words = table[base : max(base, following - has_header * 2 * encoding.offset_size)]
        size = units[index].encoding.address_size
        addresses = words[: len(words) // size * size].view(f"{sections.order}u{size}")
        parts.append(Spans.of(addresses, 0, index))
    return Spans.concat(parts)
