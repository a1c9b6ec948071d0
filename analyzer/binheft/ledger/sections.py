"""What a ledger has from the file's headers alone: figures, classes, sections and members."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

import numpy as np

from binheft.formats.stripping import stripped_size
from binheft.ledger.evidence import lacks_of_file
from binheft.ledger.gpu import gpu_code, gpu_ranges
from binheft.ledger.identity import ARCHIVE, member_labels, section_labels
from binheft.ledger.layers import Attribution
from binheft.ledger.range_views import edges_of, with_range_views
from binheft.model.arrays import Ints, filled, joined, narrowed
from binheft.model.delivery import Delivery
from binheft.model.image import Image, Kind
from binheft.model.ledger import REVISION, Labels, Ledger
from binheft.model.names import Names
from binheft.model.owners import Role
from binheft.model.ranges import NamedRanges
from binheft.model.sections import Class, SectionFlag

_NO_SEGMENT = "[in no segment]"


def reader_views(image: Image, views: Collection[str]) -> dict[str, NamedRanges]:
    table = gpu_ranges(image) if "gpu" in views else None
    return {"gpu": table} if table else {}


def classed(image: Image, ranges: Attribution) -> Attribution:
    """Cut where the class changes within a section, with the class of each range."""
    sections, islands = image.sections, image.islands
    # The file's copy of a data section may stop short, as a PE's .data does.
    stored_end = sections.start + sections.file_size
    short = sections.of_class(Class.DATA) & (sections.file_size < sections.vm_size)
    ranges = ranges.cut(joined([stored_end[short], islands.position, islands.end]))
    classes = ranges.classes
    if len(islands.position):
        island = islands.at(ranges.position)
        classes[island >= 0] = islands.classes[island[island >= 0]]
    data = np.flatnonzero(classes == Class.DATA)
    classes[data[ranges.position[data] >= stored_end[ranges.section[data]]]] = Class.BSS
    return ranges


def by_section(path: Path, image: Image, views: Collection[str] = ()) -> tuple[Attribution, Ledger]:
    """The quick cut, which reads no symbols. The ledger has a row for each of the ranges."""
    sections, tables = image.sections, reader_views(image, views)
    rows = np.flatnonzero(sections.extent > 0)
    whole = Attribution(
        position=sections.start[rows],
        size=sections.extent[rows],
        kind=np.where(sections.has(SectionFlag.FILLER)[rows], Kind.PADDING, Kind.STRUCTURE),
        inferred=np.zeros(len(rows), bool),
        owner=rows,
        root=np.arange(len(rows)),
        section=rows,
        names=sections.label,
        roles=filled(len(sections), Role.POOL),
        classes=sections.classes[rows].astype(np.int8),
    )
    ranges = classed(image, whole).cut(edges_of(tables.values()))
    ledger = with_rows(described(path, image), image, ranges)
    return ranges, with_range_views(ledger, sections, ranges, tables)


def described(path: Path, image: Image) -> Ledger:
    """What is true of the file as a whole, in a ledger that has no rows yet."""
    return Ledger(
        path.name,
        image.format,
        image.architecture,
        image.compiler,
        notes=tuple(image.notes),
        delivery=Delivery({image.architecture: stripped_size(image)}, gpu=gpu_code(image)),
        lacks=lacks_of_file(image),
        firmware=image.firmware,
        needed=image.needed,
        load_alignment=image.load_alignment or 0,
        revision=REVISION,
    )


def with_rows(ledger: Ledger, image: Image, ranges: Attribution) -> Ledger:
    """The figures, and the owners that sections alone give."""
    sections, section = image.sections, ranges.section
    stored = sections.file_size
    if image.stored_size is not None:
        stored = stored * (sections.file_offset < image.stored_size)

    def before(ends: Ints) -> Ints:
        room = ends[section]
        room -= ranges.position
        np.clip(room, 0, ranges.size, out=room)
        return narrowed(room)

    segment = np.where(sections.segment < 0, len(image.segments), sections.segment)
    segments = Labels(segment.astype(np.int32)[section], Names.of([*image.segments, _NO_SEGMENT]))
    whole_file = ledger.name if image.linked and not len(image.members) else ARCHIVE
    return replace(
        ledger,
        file=before(sections.start + stored),
        vm=before(sections.start + sections.vm_size),
        classes=ranges.classes,
        kinds=ranges.kind,
        inferred=ranges.inferred,
        labels={
            "section": section_labels(sections, section),
            "segment": segments.pooling(_NO_SEGMENT),
            "member": member_labels(image, section, whole_file),
            "slice": Labels.constant(image.architecture, len(section)),
        },
    )
