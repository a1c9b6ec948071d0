"""The views of where code was written, from the file that holds an image's debug information."""

from collections.abc import Collection
from pathlib import Path

import numpy as np

from binheft.debuginfo.dwarf.overlays import in_overlays
from binheft.debuginfo.inlines.linking import FIRST_ADDRESS, with_dwarf_alone
from binheft.debuginfo.inlines.symcache import Chains, UnreadableError, read_chains
from binheft.debuginfo.inlines.views import written_views
from binheft.formats.bundle import Bundle
from binheft.formats.elf.image import ElfImage
from binheft.model.arrays import NOWHERE, Ints, ints
from binheft.model.image import Image
from binheft.model.platforms import Format
from binheft.model.ranges import NamedRanges
from binheft.model.sections import Class


def read_written(
    image: Image, dwarf: Image | None, path: Path, wanted: Collection[str]
) -> dict[str, NamedRanges]:
    """`path` holds `dwarf`, which may be `image` itself; without that, it is a PDB."""
    chains, positions = _of_linked(image, dwarf, path) if image.linked else _of_objects(image)
    return written_views(chains, positions, image.sections, wanted)


def _of_linked(image: Image, dwarf: Image | None, path: Path) -> tuple[Chains, Ints]:
    sections, base = image.sections, image.base_address
    file: Path | bytes = path
    if isinstance(dwarf, ElfImage) and dwarf.load_address is not None:
        # symbolic counts from the first segment. Firmware may have code below that, in RAM.
        base = dwarf.load_address
        if (sections.address[sections.of_class(Class.CODE) & (sections.vm_size > 0)] < base).any():
            file, base = with_dwarf_alone(dwarf), 0
    chains = read_chains(file, image.debug_link.identity)
    if image.format == Format.WASM:
        return chains, sections.at_offset(ints(chains.starts))
    addresses = ints(chains.starts) + np.int64(base)
    return chains, np.where(
        in_overlays(sections, addresses), NOWHERE, sections.at_address(addresses)
    )


def _of_objects(image: Image) -> tuple[Chains, Ints]:
    # An archive's first part has the archive's own positions.
    objects = image.parts[0].image if isinstance(image, Bundle) and len(image.parts) == 1 else image
    if not isinstance(objects, ElfImage):
        raise UnreadableError("objects other than ELF must be linked first")
    chains = read_chains(with_dwarf_alone(objects))
    return chains, ints(chains.starts) - FIRST_ADDRESS
