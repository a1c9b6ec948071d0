"""The CUDA code of an image, by architecture."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from binheft.formats.layout import Section, sections_of
from binheft.model.arrays import Bytes
from binheft.model.image import Image
from binheft.model.platforms import Architecture, Format
from binheft.model.sections import Class

if TYPE_CHECKING:
    from binheft.formats.containers import Container

# A PE cuts a section's name to eight bytes.
GPU_SECTIONS = (b".nv_fatbin", b"__nv_relfatbin", b"__nv_fatbin", b".nv_fatb", b"__nv_rel")


def read_fatbin_file(data: Bytes, offset: int, size: int) -> Image:
    """As the section that a compiler would embed it in."""
    section = Section(GPU_SECTIONS[0], Class.RODATA, offset, size, vm_size=size)
    return Image(Format.CUDA, Architecture("gpu"), False, data, sections_of([section]))


def gpu_containers(image: Image) -> list[Container]:
    """One for each section of GPU code."""
    sections = image.sections
    rows = np.flatnonzero(sections.name.equals(*GPU_SECTIONS) & (sections.file_size > 0))
    if not len(rows):
        return []
    from binheft.formats.containers.fatbin import read_fatbins

    return [
        read_fatbins(image.data, int(sections.file_offset[row]), int(sections.file_size[row]))
        for row in rows
    ]
