"""What the loader reads of a linked ELF file: segments, dynamic tags and notes."""

from __future__ import annotations

import struct
from enum import IntEnum
from functools import cached_property
from itertools import takewhile
from operator import itemgetter
from typing import NamedTuple

from binheft.formats.elf import headers as elf
from binheft.formats.elf.headers import FileHeaders, Flavour, SectionHeaders, Tag, Type
from binheft.formats.layout import Segment, require
from binheft.model.arrays import NOWHERE, Bytes, among, as_signed, filled, gather, ints
from binheft.model.errors import MalformedError
from binheft.model.frozen import frozen
from binheft.model.names import Names


class SegmentType(IntEnum):
    LOAD = 1
    DYNAMIC = 2
    INTERP = 3
    NOTE = 4
    TLS = 7
    GNU_EH_FRAME = 0x6474E550
    GNU_STACK = 0x6474E551
    ARM_EXIDX = 0x70000001


_NT_GNU_BUILD_ID = 3
_PF_X, _PF_W, _PF_R = 1, 2, 4
_MAX_ENTRIES = 1 << 16

# The tables that dynamic tags locate: address tag, size tag, and the section's usual name.
_DYNAMIC_TABLES = (
    (Tag.STRTAB, Tag.STRSZ, ".dynstr", Type.STRTAB),
    (Tag.SYMTAB, None, ".dynsym", Type.DYNSYM),
    (Tag.HASH, None, ".hash", Type.HASH),
    (Tag.GNU_HASH, None, ".gnu.hash", Type.GNU_HASH),
    (Tag.VERSYM, None, ".gnu.version", Type.VERSYM),
    (Tag.VERDEF, None, ".gnu.version_d", Type.VERDEF),
    (Tag.VERNEED, None, ".gnu.version_r", Type.VERNEED),
    (Tag.RELA, Tag.RELASZ, ".rela.dyn", Type.RELA),
    (Tag.REL, Tag.RELSZ, ".rel.dyn", Type.REL),
    (Tag.RELR, Tag.RELRSZ, ".relr.dyn", Type.RELR),
    (Tag.ANDROID_RELA, Tag.ANDROID_RELASZ, ".rela.dyn", Type.ANDROID_RELA),
    (Tag.ANDROID_REL, Tag.ANDROID_RELSZ, ".rel.dyn", Type.ANDROID_REL),
    (Tag.ANDROID_RELR, Tag.ANDROID_RELRSZ, ".relr.dyn", Type.ANDROID_RELR),
    (Tag.PREINIT_ARRAY, Tag.PREINIT_ARRAYSZ, ".preinit_array", Type.PREINIT_ARRAY),
    (Tag.INIT_ARRAY, Tag.INIT_ARRAYSZ, ".init_array", Type.INIT_ARRAY),
    (Tag.FINI_ARRAY, Tag.FINI_ARRAYSZ, ".fini_array", Type.FINI_ARRAY),
)
_SEGMENT_TABLES: dict[int, tuple[str, Type]] = {
    SegmentType.DYNAMIC: (".dynamic", Type.DYNAMIC),
    SegmentType.INTERP: (".interp", Type.PROGBITS),
    SegmentType.NOTE: (".note", Type.NOTE),
    SegmentType.GNU_EH_FRAME: (".eh_frame_hdr", Type.PROGBITS),
    SegmentType.ARM_EXIDX: (".ARM.exidx", Type.PROGBITS),
}


class _ProgramHeader(NamedTuple):
    p_type: int
    p_flags: int
    p_offset: int
    p_vaddr: int
    p_filesz: int
    p_memsz: int
    p_paddr: int
    p_align: int


class _Part(NamedTuple):
    name: str
    type: Type
    flags: int
    address: int
    size: int


@frozen
class Loading:
    data: Bytes
    flavour: Flavour
    file: FileHeaders

    @cached_property
    def headers(self) -> list[_ProgramHeader]:
        places = dict.fromkeys(["offset", "vaddr", "paddr", "filesz", "memsz"], "word")
        fields = {"flags": "u4", **places} if self.flavour.word_size == 8 else places
        layout = self.flavour.record(type="u4", **{**fields, "flags": "u4"}, align="word")
        offset, count = int(self.file.segments_offset[0]), int(self.file.segment_count[0])
        step = int(self.file.segment_entry_size[0])
        if count and (step < layout.itemsize or count > _MAX_ENTRIES):
            raise MalformedError("damaged: the ELF header describes impossible program headers")
        require("the program header table", offset, count * step, len(self.data))
        table = gather(self.data, ints([offset + i * step for i in range(count)]), layout)
        columns = [table[name.removeprefix("p_")].tolist() for name in _ProgramHeader._fields]
        return [_ProgramHeader(*row) for row in zip(*columns, strict=True)]

    def of_type(self, kind: int) -> list[_ProgramHeader]:
        return [header for header in self.headers if header.p_type == kind]

    @cached_property
    def segments(self) -> list[Segment]:
        loads = self.of_type(SegmentType.LOAD)
        if any(max(load.p_offset, load.p_filesz, load.p_memsz) >= 2**48 for load in loads):
            raise MalformedError("damaged: a segment declares an impossible size")
        return [
            Segment(load.p_offset, load.p_filesz, as_signed(load.p_vaddr), load.p_memsz)
            for load in loads
        ]

    @cached_property
    def segment_names(self) -> list[str]:
        letters = {_PF_R: "R", _PF_W: "W", _PF_X: "X"}
        return [
            f"LOAD #{index} ({''.join(x for bit, x in letters.items() if load.p_flags & bit)})"
            for index, load in enumerate(self.of_type(SegmentType.LOAD))
        ]

    @property
    def alignment(self) -> int | None:
        return min((max(load.p_align, 1) for load in self.of_type(SegmentType.LOAD)), default=None)

    @cached_property
    def tls_address(self) -> int:
        return next((as_signed(header.p_vaddr) for header in self.of_type(SegmentType.TLS)), 0)

    def load_address(self, offset: int, address: int) -> int:
        """Where the section that has this offset and address is stored on the chip."""
        loads = self.of_type(SegmentType.LOAD)
        for load in loads if any(load.p_paddr for load in loads) else ():
            if 0 <= offset - load.p_offset == address - load.p_vaddr <= load.p_filesz:
                return load.p_paddr + offset - load.p_offset
        return address

    @cached_property
    def dynamic(self) -> list[tuple[int, int]]:
        """The tag and value of each entry."""
        layout = self.flavour.record(tag="word", value="word")
        for header in self.of_type(SegmentType.DYNAMIC):
            table = self.data[header.p_offset :][: header.p_filesz]
            count = min(len(table) // layout.itemsize, _MAX_ENTRIES)
            entries = table[: count * layout.itemsize].view(layout).tolist()
            return [(tag, as_signed(value)) for tag, value in takewhile(itemgetter(0), entries)]
        return []

    @cached_property
    def tags(self) -> dict[int, int]:
        return dict(self.dynamic)

    def build_id(self, offset: int, size: int) -> bytes:
        """The GNU build id among the notes in this range, or empty."""
        notes = self.data[offset:][: min(size, _MAX_ENTRIES)].tobytes()
        header, at = struct.Struct(f"{self.flavour.order}3I"), 0
        while at + header.size <= len(notes):
            name_size, content_size, kind = header.unpack_from(notes, at)
            content = at + header.size + (name_size + 3 & ~3)
            if kind == _NT_GNU_BUILD_ID and notes[at + header.size : content] == b"GNU\0":
                return notes[content : content + content_size]
            at = content + (content_size + 3 & ~3)
        return b""

    def stand_in_sections(self) -> SectionHeaders:
        """For a file with no section headers: the loader's tables, and the rest of each segment."""
        for name, segment in zip(self.segment_names, self.segments, strict=True):
            require(f"segment {name}", segment.file_offset, segment.file_size, len(self.data))
        tables = self._tables()
        parts = [_Part("", Type.NULL, 0, 0, 0), *tables, *self._remainders(tables)]
        names = [part.name for part in parts]
        kind, flags, address, size = (ints(column) for column in list(zip(*parts, strict=True))[1:])
        link = filled(len(parts), NOWHERE)
        relocations = [Type.RELA, Type.REL, Type.ANDROID_RELA, Type.ANDROID_REL]
        for table, types in ((".dynstr", [Type.DYNSYM]), (".dynsym", relocations)):
            if table in names:
                link[among(kind, types)] = names.index(table)
        offset = ints([self._offset_of(part.address) for part in parts])
        zeros = filled(len(parts), 0)
        return SectionHeaders(
            Names.of(names), kind, flags, address, offset, size, link, zeros, zeros + 1, zeros,
            ints([len(parts)]), made_up=range(1 + len(tables), len(parts)),
        )  # fmt: skip

    def _offset_of(self, address: int) -> int:
        for segment in self.segments:
            if 0 <= address - segment.address < segment.file_size:
                return segment.file_offset + address - segment.address
        return 0

    def _tables(self) -> list[_Part]:
        tags = self.tags
        plt = (
            (".rela.plt", Type.RELA) if tags.get(Tag.PLTREL) == Tag.RELA else (".rel.plt", Type.REL)
        )
        found = [
            _Part(name, kind, elf.SHF_ALLOC, tags[tag], tags.get(size_tag or 0, NOWHERE))
            for tag, size_tag, name, kind in (*_DYNAMIC_TABLES, (Tag.JMPREL, Tag.PLTRELSZ, *plt))
            if tag in tags
        ] + [
            _Part(*_SEGMENT_TABLES[h.p_type], elf.SHF_ALLOC, as_signed(h.p_vaddr), h.p_filesz)
            for h in self.headers
            if h.p_type in _SEGMENT_TABLES
        ]
        found = [part for part in found + self._frames() if self._offset_of(part.address)]
        found.sort(key=lambda part: part.address)
        # A table whose size no tag gives runs up to the next: linkers put them side by side.
        ends = [s.address + s.file_size for s in self.segments] + [p.address for p in found]
        sized = []
        for part in found:
            room = min(end for end in ends if end > part.address) - part.address
            sized.append(part._replace(size=room if part.size < 0 else min(room, part.size)))
        return sized

    def _frames(self) -> list[_Part]:
        """.eh_frame, which its index points to, up to the record of length zero that ends it."""
        pc_relative_int32 = 0x1B
        for index in self.of_type(SegmentType.GNU_EH_FRAME)[:1]:
            head = self.data[index.p_offset :][:8]
            if len(head) < 8 or head[1] != pc_relative_int32:
                break
            address = as_signed(index.p_vaddr) + 4 + int(head.view(f"{self.flavour.order}i4")[1])
            start = end = self._offset_of(address)
            while start and end + 4 <= len(self.data):
                length = int(self.data[end : end + 4].view(f"{self.flavour.order}u4")[0])
                end += 4 + length
                if not length:
                    return [_Part(".eh_frame", Type.PROGBITS, elf.SHF_ALLOC, address, end - start)]
        return []

    def _remainders(self, tables: list[_Part]) -> list[_Part]:
        file = self.file
        headers_end = int(
            file.segments_offset[0] + file.segment_count[0] * file.segment_entry_size[0]
        )
        parts = []
        loads = self.of_type(SegmentType.LOAD)
        for name, segment, load in zip(self.segment_names, self.segments, loads, strict=True):
            flags = elf.SHF_ALLOC
            flags |= elf.SHF_EXECINSTR if load.p_flags & _PF_X else 0
            flags |= elf.SHF_WRITE if load.p_flags & _PF_W else 0
            at = segment.address + (headers_end if segment.file_offset == 0 else 0)
            end = segment.address + segment.file_size
            inside = [table for table in tables if at <= table.address < end]
            for table in [*inside, _Part("", Type.NULL, 0, end, 0)]:
                # A gap of less than a word is alignment, which is named as padding later.
                if table.address - at >= self.flavour.word_size:
                    parts.append(_Part(f"[{name}]", Type.PROGBITS, flags, at, table.address - at))
                at = table.address + table.size
            if segment.vm_size > segment.file_size:
                zeroed = segment.vm_size - segment.file_size
                parts.append(_Part(f"[zeroed end of {name}]", Type.NOBITS, flags, end, zeroed))
        return parts
