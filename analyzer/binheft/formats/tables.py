"""Reading one kind of table from many archive members at once."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from binheft.files import release
from binheft.formats.layout import Members, unloaded
from binheft.model.arrays import (
    NOWHERE,
    Bools,
    Bytes,
    Ints,
    Records,
    batches,
    containing,
    factorize,
    filled,
    ints,
    offsets_of,
    pick,
    roomy,
)
from binheft.model.errors import MalformedError
from binheft.model.frozen import frozen
from binheft.model.image import Claim, Image, Kind
from binheft.model.names import Names
from binheft.model.sections import Class, SectionFlag, Sections
from binheft.model.symbols import SymbolFlag, Symbols

_RELEASE_EVERY, _KEPT_MAPPED = 1 << 24, 1 << 21
_TERMINATED = re.compile(rb"[^\0]*")


def owners(counts: Ints) -> Ints:
    """For each entry of some tables laid end to end, the index of its table."""
    return np.repeat(np.arange(len(counts)), counts)


def padded_names(fields: Records) -> Names:
    """Names in fields of one width, which end at a NUL or fill the field."""
    width = fields.dtype.itemsize
    grid = np.zeros((len(fields), width + 1), np.uint8)
    grid[:, :width] = np.ascontiguousarray(fields).view(np.uint8).reshape(-1, width)
    return Names(grid.ravel(), np.arange(len(fields)) * (width + 1), ints(grid.argmin(axis=1)))


def without_prefix(names: Names, rows: Bools) -> Names:
    """These names, less the first character of the chosen rows."""
    return Names(names.blob, names.starts + rows, names.lengths - rows)


def scopes(files: Names, file: Ints) -> Names:
    """The name of each symbol's file; empty where that is NOWHERE."""
    return Names(files.blob, np.append(files.starts, 0)[file], np.append(files.lengths, 0)[file])


def member_scopes(members: Members, member: Ints, local: Bools) -> Names:
    """A local symbol's archive member. A lone object's name would differ between two builds."""
    return scopes(members.name, np.where(local & (members.offset[member] > 0), member, NOWHERE))


def common_sections(member: Ints, size: Ints) -> Sections:
    """A zeroed section for each common symbol, which has none until it is linked."""
    nothing = filled(len(member), 0)
    rows = unloaded("[common]", nothing, nothing, member, Class.BSS)
    return replace(rows, vm_size=size, flags=rows.flags + int(SectionFlag.WRITABLE))


def inside(sections: Sections, section: Ints, offset: Ints) -> Ints:
    """The position of each offset into a section, or NOWHERE if there is no such byte."""
    held = (offset >= 0) & (offset < np.append(sections.extent, 0)[section])
    return np.where(held, np.append(sections.start, 0)[section] + offset, NOWHERE)


def nearest(sections: Sections, section: Ints, offset: Ints) -> Ints:
    """As `inside`, but an offset past either end stays in its section, as `&table[n]` means to."""
    last = np.append(sections.extent, 0)[section] - 1
    return inside(sections, section, np.minimum(np.maximum(offset, 0), last))


def whole_sections(
    kind: Kind, label: str, sections: Sections, rows: Ints | Bools, cause: Ints | None = None
) -> Claim:
    return Claim(kind, label, sections.start[rows], sections.extent[rows], cause)


def entries(kind: Kind, label: str, position: Ints, size: Ints | int, cause: Ints) -> Claim:
    """A claim of the entries that have a place and a cause. A later claim takes the others."""
    sizes = np.broadcast_to(size, len(position))
    keep = np.flatnonzero((position >= 0) & (cause >= 0) & (sizes > 0))
    return Claim(kind, label, position[keep], sizes[keep], cause[keep])


def charged(claims: Sequence[Claim], positions: Ints) -> Ints:
    """The cause that the first of these claims to hold each position gives it, or NOWHERE."""
    found = filled(len(positions), NOWHERE)
    for claim in claims:
        if claim.cause is not None:
            order = np.argsort(claim.position, kind="stable")
            starts = claim.position[order]
            held = containing(starts, starts + claim.size[order], positions)
            found = np.where(found < 0, pick(claim.cause[order], held), found)
    return found


@frozen
class StringTables:
    """The string table of each member, in one blob."""

    blob: Bytes
    base: Ints
    size: Ints

    @staticmethod
    def read(data: Bytes, offset: Ints, size: Ints, head: Bytes | None = None) -> StringTables:
        """`head` starts the blob, so that other names can share it without a further copy."""
        if head is None and len(size) == 1:
            return StringTables(data[offset[0] : offset[0] + size[0]], filled(1, 0), size)
        head = data[:0] if head is None else head
        # A NUL after each, so that a damaged table's last name does not run into the next.
        base = len(head) + offsets_of(size + 1)
        blob = roomy(len(head) + int(size.sum()) + len(size))
        blob[: len(head)], blob[base + size] = head, 0
        for rows in batches(size, _RELEASE_EVERY):
            for to, start, length in np.column_stack([base, offset, size])[rows].tolist():
                blob[to : to + length] = data[start : start + length]
            if len(blob) > _KEPT_MAPPED:
                release(data)
        return StringTables(blob, base, size)

    def starts(self, member: Ints, index: Ints) -> Ints:
        return np.where(index < self.size[member], self.base[member] + index, NOWHERE)

    def names(self, member: Ints, index: Ints) -> Names:
        return Names.terminated(self.blob, self.starts(member, index))


def few_names(data: Bytes, starts: Ints, ends: Ints) -> Names:
    """Copies of the NUL-terminated strings at `starts`, without a scan of the tables they are in.

    Each stops at its end at the latest. The copies together are at most as long as `data`.
    """
    codes, first = factorize(starts)
    spans = zip(starts[first].tolist(), ends[first].tolist(), strict=True)
    names, room = [], len(data)
    for start, end in spans:
        match = _TERMINATED.match(data.data, start, max(start, end))
        names.append(match[0] if match else b"")
        if (room := room - len(names[-1])) < 0:
            raise MalformedError("damaged: the names in a string table overlap")
    return Names.of(names).take(codes)


def texts_at(image: Image, positions: Ints) -> Names:
    """As `few_names`, within the section of each position. Empty where the file has no bytes."""
    sections, offset = image.sections, image.sections.offset_of(positions)
    end = pick(sections.file_offset + sections.file_size, sections.index_of(positions))
    return few_names(image.data, offset, np.where(offset < 0, 0, end))


def exported_symbols(sections: Sections, names: Names, position: Ints) -> Symbols:
    """From a loader's table, which has no sizes."""
    flags = int(SymbolFlag.GLOBAL | SymbolFlag.EXPORTED | SymbolFlag.UNSIZED)
    is_function = sections.in_class(position, Class.CODE) * int(SymbolFlag.FUNCTION)
    return Symbols.of(names, position, filled(len(position), 0), flags + is_function)


def imported_symbols(names: Names) -> Symbols:
    flags = filled(len(names), SymbolFlag.GLOBAL | SymbolFlag.UNDEFINED)
    return Symbols.of(names, filled(len(names), NOWHERE), filled(len(names), 0), flags)
