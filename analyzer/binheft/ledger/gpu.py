"""The owners of CUDA code: its architectures and its kernels."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from binheft.formats.cuda import gpu_containers
from binheft.model.arrays import Ints, ints, joined, offsets_of
from binheft.model.delivery import UNREADABLE_GPU_CODE, GpuCode
from binheft.model.image import Image, Kind
from binheft.model.names import Names
from binheft.model.owners import Role
from binheft.model.ranges import NamedRanges

if TYPE_CHECKING:
    from binheft.formats.containers import Container
    from binheft.ledger.layers import Layers

_BESIDES_KERNELS = "[GPU tables and data]"
_UNREAD = "[GPU code that was not unpacked]"


def gpu_code(image: Image) -> tuple[GpuCode, ...]:
    """From the headers alone, so it costs next to nothing."""
    codes = []
    for container in gpu_containers(image):
        sizes = zip(container.members, entries_of(container)[1].tolist(), strict=True)
        codes += [GpuCode(member.name, 1, size, member.size) for member, size in sizes]
        unread = container.own.file_size[container.own.named(UNREADABLE_GPU_CODE)]
        codes += [GpuCode(UNREADABLE_GPU_CODE, 1, size, size) for size in unread.tolist()]
    return GpuCode.summed(codes)


def gpu_ranges(image: Image) -> NamedRanges | None:
    """The `gpu` view: each entry with its header, and what lies between the entries."""
    offsets, sizes, names = [], [], []
    for container in gpu_containers(image):
        own, (offset, size) = container.own, entries_of(container)
        between = own.member < 0
        offsets += [offset, own.file_offset[between]]
        sizes += [size, own.file_size[between]]
        names += [container.table.name, own.name.take(between)]
    if not names:
        return None
    from binheft.formats.containers.fatbin import HEADERS

    label, each_once = Names.concat(names).unique()
    position = image.sections.at_offset(joined(offsets))
    return NamedRanges(
        position, joined(sizes), label, each_once, pools=(HEADERS, UNREADABLE_GPU_CODE)
    )


def paint_gpu_code(layers: Layers, image: Image) -> None:
    """Before all else: a host symbol may cover a whole fat binary, and PTX reads as literals."""
    for container in gpu_containers(image):
        _paint(layers, image, container)


def _paint(layers: Layers, image: Image, container: Container) -> None:
    from binheft.formats.cuda_kernels import kernels_in

    def paint(offset: Ints, size: Ints, names: Names, role: Role, estimated: bool = False) -> None:
        codes, each_once = names.unique()
        owners = layers.named(each_once, role)[codes]
        position = image.sections.at_offset(offset[size > 0])
        layers.paint(position, size[size > 0], Kind.STRUCTURE, owners[size > 0], inferred=estimated)

    found = kernels_in(container)
    for compressed in (False, True):
        entries = [
            (member.offset, kernels)
            for member, kernels in zip(container.members, found, strict=True)
            if kernels and compressed == (member.size != member.stored)
        ]
        sizes = [ints([kernel.size for kernel in kernels]) for _, kernels in entries]
        # A compressed entry has no place for each kernel, so all are laid from its start.
        starts = [first + offsets_of(own) for (first, _), own in zip(entries, sizes, strict=True)]
        names = Names.of(kernel.name for _, kernels in entries for kernel in kernels)
        paint(joined(starts), joined(sizes), names, Role.NAMED, compressed)
    table, own = container.table, container.own
    rest = Names.of(_UNREAD if kernels is None else _BESIDES_KERNELS for kernels in found)
    paint(table.offset, table.size, rest, Role.POOL)
    paint(own.file_offset, own.file_size, own.name, Role.POOL)


def entries_of(container: Container) -> tuple[Ints, Ints]:
    """The offset and size of each member with its header."""
    headers = np.flatnonzero(container.own.member >= 0)
    own = container.own
    return own.file_offset[headers], own.file_size[headers] + container.table.size
