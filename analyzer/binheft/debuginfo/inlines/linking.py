"""The DWARF of ELF objects as a linker would join it, with each section at its position."""

import numpy as np

from binheft.debuginfo.dwarf.sections import DwarfSections, debug_rows, section_key, unpacked
from binheft.debuginfo.inlines.frames import UnreadableError
from binheft.formats.elf.headers import STATIC_RELOCATIONS, Machine
from binheft.formats.elf.image import ElfImage
from binheft.formats.elf.relocations import read_relocations
from binheft.formats.elf.symbols import read_symbols
from binheft.model.arrays import NOWHERE, Bytes, Ints, among, filled, gather, ints, pick
from binheft.model.errors import MalformedError

FIRST_ADDRESS = 0x1000
"""That of position 0 in linked objects. At 0, code looks as if the linker had dropped it."""

_NEEDED = ("info", "abbrev", "line", "str", "line_str", "str_offsets", "addr", "ranges", "rnglists")
# For each machine, the types of relocation that store a plain address, by their width.
_ABSOLUTE: dict[int, dict[int, int]] = {
    Machine.X86: {4: 1},
    Machine.X86_64: {4: 10, 8: 1},
    Machine.ARM: {4: 2},
    Machine.ARM64: {4: 258, 8: 257},
    Machine.PPC64: {4: 1, 8: 38},
    Machine.S390: {4: 4, 8: 22},
}


def linked_dwarf(image: ElfImage) -> DwarfSections:
    rows = debug_rows(image)
    keys = map(section_key, image.sections.name.take(rows).texts())
    parts: dict[str, list[Bytes]] = {key: [] for key in _NEEDED}
    sizes = dict.fromkeys(_NEEDED, 0)
    output, offset = filled(len(image.sections), NOWHERE), filled(len(image.sections), 0)
    for row, key in zip(rows.tolist(), keys, strict=True):
        if key in parts:
            parts[key].append(unpacked(image, row))
            output[row], offset[row] = _NEEDED.index(key), sizes[key]
            sizes[key] += len(parts[key][-1])
    contents = {key: np.concatenate([np.zeros(0, np.uint8), *own]) for key, own in parts.items()}
    _relocate(image, list(contents.values()), output, offset)
    return DwarfSections(image, contents=contents)


def _relocate(image: ElfImage, contents: list[Bytes], output: Ints, offset: Ints) -> None:
    """Each section is `offset` into its `output` of `contents`, or that is NOWHERE."""
    if image.flavour.machine not in _ABSOLUTE:
        raise UnreadableError(f"the objects of {image.architecture} must be linked first")
    headers, sections = image.headers, image.sections
    patched = headers.row(headers.member, headers.info)
    tables = headers.of_type(*STATIC_RELOCATIONS)
    tables = tables[pick(output, patched[tables]) != NOWHERE]
    if not len(tables):
        return
    relocations = read_relocations(image.data, image.flavour, headers, tables)
    symbols = read_symbols(image, image.flavour, headers, 0)
    anchor = pick(symbols.anchor, symbols.row(headers.link[relocations.table], relocations.symbol))
    home = ints(np.searchsorted(sections.start, anchor, "right")) - 1
    shift = np.where(output == NOWHERE, FIRST_ADDRESS, offset - sections.start)
    value = np.where(anchor == NOWHERE, 0, anchor + shift[home] + relocations.addend)
    section = patched[relocations.table]
    for width, kind in _ABSOLUTE[image.flavour.machine].items():
        word = f"{image.byte_order}u{width}"
        for index, content in enumerate(contents):
            rows = np.flatnonzero(among(relocations.type, [kind]) & (output[section] == index))
            at = offset[section[rows]] + relocations.offset[rows]
            if ((at < 0) | (at > len(content) - width)).any():
                raise MalformedError("damaged: a relocation lies outside its debug section")
            stored = ints(gather(content, at, word)) * relocations.addend_in_place[rows]
            written = (value[rows] + stored).astype(word).view(np.uint8).reshape(-1, width)
            for byte in range(width):
                content[at + byte] = written[:, byte]
