"""Turning the sections that a reader found into a cover of the whole file."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from binheft.model.arrays import (
    NOWHERE,
    Bools,
    Bytes,
    Ints,
    among,
    ascending,
    containing,
    distinct,
    filled,
    gather,
    ints,
    pick,
)
from binheft.model.columns import Columns
from binheft.model.errors import MalformedError
from binheft.model.frozen import frozen
from binheft.model.names import Names
from binheft.model.sections import Class, SectionFlag, Sections

MAX_SECTION_SIZE = 1 << 44
"""Far above any real section, and low enough that sums of sizes fit 64 bits."""

_PADDING_BYTES = among(np.arange(256), (0, 0x0A, 0x90, 0xCC, 0xD4))
# A longer gap is checked at its two ends only.
_PADDING_SAMPLE = 1 << 12


class Section(NamedTuple):
    """One row of Sections, for readers that find a handful. `label` defaults to the name."""

    name: bytes | str
    """Bytes as the file has them, or text that we made up."""
    kind: Class
    file_offset: int
    file_size: int
    address: int = NOWHERE
    vm_size: int = 0
    flags: SectionFlag = SectionFlag.NONE
    alignment: int = 1
    segment: int = NOWHERE
    member: int = NOWHERE
    label: bytes | str | None = None


class Segment(NamedTuple):
    """A range that the loader maps: `file_size` bytes of the file, then zeros up to `vm_size`."""

    file_offset: int
    file_size: int
    address: int
    vm_size: int


@frozen
class Members(Columns):
    """Where some objects lie in the mapped file. A lone object file is one member."""

    name: Names
    offset: Ints
    size: Ints

    def __len__(self) -> int:
        return len(self.offset)

    def require(self, what: str, offset: Ints, size: Ints, member: Ints | None = None) -> None:
        """Refuse ranges, given from the start of each one's member, that run past its end."""
        member = np.arange(len(self)) if member is None else member
        beyond = np.flatnonzero(_beyond(offset, size, self.size[member]))
        if len(beyond):
            raise self.truncated(what, int(member[beyond[0]]))

    def truncated(self, what: str, member: int) -> MalformedError:
        whole = f"member {self.name.text(member)}" if self.offset[member] else "the file"
        return MalformedError(f"truncated: {what} runs past the end of {whole}")


def require(what: str, offset: int, size: int, end: int) -> None:
    """Refuse a declared range that the file does not hold."""
    if size and not 0 <= offset <= offset + size <= end:
        raise MalformedError(f"truncated: {what} runs past the end of the file")


def read_within(what: str, table: Bytes, offsets: Ints, dtype: str) -> Ints:
    """The number at each offset that a table gives into itself."""
    if ((offsets < 0) | (offsets > len(table) - np.dtype(dtype).itemsize)).any():
        raise MalformedError(f"damaged: {what} points past its own end")
    return ints(gather(table, offsets, dtype))


def sections_of(rows: Sequence[Section]) -> Sections:
    def column(name: str) -> Ints:
        # Addresses in the upper half, as kernels have, wrap to negative numbers.
        return ints(np.array([getattr(row, name) % 2**64 for row in rows], np.uint64))

    made_up = ints([isinstance(row.name, str) for row in rows]) * int(SectionFlag.MADE_UP)
    return Sections(
        Names.of(row.name for row in rows),
        Names.of(row.name if row.label is None else row.label for row in rows),
        column("kind"),
        column("flags") | made_up,
        *map(column, ("file_offset", "file_size", "address", "vm_size")),
        *map(column, ("alignment", "segment", "member")),
    )


def unloaded(label: str, offset: Ints, size: Ints, member: Ints, kind: Class) -> Sections:
    """Rows of one name for ranges that are only in the file, such as each member's header."""
    one = sections_of([Section(label, kind, 0, 0)]).take(filled(len(offset), 0))
    return replace(one, file_offset=offset, file_size=size, member=member)


def padding(offset: Ints, size: Ints) -> Sections:
    rows = unloaded("[padding]", offset, size, filled(len(size), NOWHERE), Class.OTHER)
    return replace(rows, flags=rows.flags + int(SectionFlag.FILLER))


def cover(
    sections: Sections, data: Bytes, members: Members, segments: Sequence[Segment] = ()
) -> Sections:
    """The sections in their order, then a row for each gap, so that every byte is in one row.

    `members` is the part of the file to cover: for a linked image, one unnamed range. A section
    that runs past its member is refused, and one that overlaps another is cut. Headers and gaps
    inside one of `segments` get its index and their address.
    """
    _check_ranges(sections, members)
    sections = _without_overlaps(sections)
    loaded = np.array(segments, np.int64).reshape(-1, 4)
    sections = Sections.concat([sections, _file_gaps(sections, data, members, loaded)])
    if not segments:
        return sections
    sections = _placed_in(sections, loaded)
    return Sections.concat([sections, _memory_gaps(sections, loaded)])


def whole(offset: int, size: int) -> Members:
    """The one range of a linked image, for `cover`."""
    return Members(Names.of([""]), ints([offset]), ints([size]))


def _beyond(offset: Ints, size: Ints, end: Ints) -> Bools:
    outside = (offset < 0) | (size < 0) | (offset > end) | (size > end - offset)
    return outside & np.not_equal(size, 0)


def _check_ranges(sections: Sections, members: Members) -> None:
    member = np.maximum(sections.member, 0)
    offset = sections.file_offset - members.offset[member]
    beyond = np.flatnonzero(_beyond(offset, sections.file_size, members.size[member]))
    if len(beyond):
        first = int(beyond[np.argmin(sections.file_offset[beyond])])
        name = sections.name.text(first)
        what = name.strip("[]") if sections.has(SectionFlag.MADE_UP)[first] else f"section {name}"
        raise members.truncated(what, int(member[first]))
    absurd = (sections.vm_size < 0) | (sections.vm_size > MAX_SECTION_SIZE)
    if absurd.any() or sections.vm_size.sum(dtype=float) > 2**52:
        name = sections.name.text(int(np.argmax(sections.vm_size.view(np.uint64))))
        raise MalformedError(f"damaged: section {name} declares an impossible size")


def _without_overlaps(sections: Sections) -> Sections:
    """Bytes that two sections declare go to the one that starts first."""
    rows = np.flatnonzero(sections.file_size > 0)
    rows = rows[np.argsort(sections.file_offset[rows], kind="stable")]
    offset, size = sections.file_offset.copy(), sections.file_size.copy()
    reached = np.maximum.accumulate(offset[rows] + size[rows])[:-1]
    later = rows[1:]
    lost = np.clip(reached - offset[later], 0, size[later])
    offset[later] += lost
    size[later] -= lost
    return replace(sections, file_offset=offset, file_size=size)


def uncovered(starts: Ints, ends: Ints, outer: Ints, outer_ends: Ints) -> tuple[Ints, Ints, Ints]:
    """The parts of the outer ranges that no inner range covers: start, size, outer range."""
    edges = distinct(np.concatenate([starts, ends, outer, outer_ends]))
    points = edges[:-1]
    depth = np.searchsorted(ascending(starts), points, "right")
    depth -= np.searchsorted(ascending(ends), points, "right")
    order = np.lexsort((outer_ends, outer))
    owner = pick(order, containing(outer[order], outer_ends[order], points))
    free = (depth == 0) & (owner >= 0)
    return points[free], np.diff(edges)[free], owner[free]


def _file_gaps(sections: Sections, data: Bytes, members: Members, segments: Ints) -> Sections:
    stored = sections.file_size > 0
    starts = sections.file_offset[stored]
    # Empty ranges at the edges of segments split a gap into its loaded and unloaded parts.
    cuts = np.concatenate([segments[:, 0], segments[:, 0] + segments[:, 1]])
    offset, size, member = uncovered(
        np.concatenate([starts, cuts]),
        np.concatenate([starts + sections.file_size[stored], cuts]),
        members.offset,
        members.offset + members.size,
    )
    last = offset + size == (members.offset + members.size)[member]
    blank = (size < 16) & ~last
    for gap in np.flatnonzero(~blank):
        content = data[offset[gap] : offset[gap] + size[gap]]
        sample = np.concatenate([content[:_PADDING_SAMPLE], content[-_PADDING_SAMPLE:]])
        blank[gap] = _PADDING_BYTES[sample].all()
    names = Names.of(["[padding]", "[overlay]", "[outside any section]"])
    name = names.take(np.where(blank, 0, np.where(last, 1, 2)))
    member = np.where(members.name.lengths[member] > 0, member, NOWHERE)
    gaps = unloaded("", offset, size, member, Class.OTHER)
    return replace(gaps, name=name, label=name, flags=gaps.flags + blank * int(SectionFlag.FILLER))


def _placed_in(sections: Sections, segments: Ints) -> Sections:
    """Give each row its segment, and an address to the headers and gaps that one maps."""
    address, vm_size = sections.address.copy(), sections.vm_size.copy()
    segment = sections.segment.copy()
    offset = sections.file_offset
    made_up = sections.has(SectionFlag.MADE_UP) & (sections.file_size > 0)
    for index, (file_offset, file_size, start, size) in enumerate(segments):
        mapped_end = file_offset + min(file_size, size)
        mapped = made_up & (address == NOWHERE) & (offset >= file_offset) & (offset < mapped_end)
        address[mapped] = start + offset[mapped] - file_offset
        vm_size[mapped] = np.minimum(sections.file_size[mapped], mapped_end - offset[mapped])
        inside = (address != NOWHERE) & (address >= start) & (address < start + size)
        segment[inside & (segment == NOWHERE)] = index
    return replace(sections, address=address, vm_size=vm_size, segment=segment)


def _memory_gaps(sections: Sections, segments: Ints) -> Sections:
    loaded = sections.is_addressed
    starts = sections.address[loaded]
    address, size, segment = uncovered(
        starts, starts + sections.vm_size[loaded], segments[:, 2], segments[:, 2] + segments[:, 3]
    )
    if size.sum(dtype=float) > MAX_SECTION_SIZE or (size < 0).any():
        raise MalformedError("damaged: a segment declares an impossible size")
    zeros = filled(len(size), 0)
    return replace(padding(zeros, zeros), address=address, vm_size=size, segment=segment)
