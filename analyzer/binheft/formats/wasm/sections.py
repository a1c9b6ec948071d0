"""The rows of a WebAssembly module: its sections, with each data segment set apart."""

from collections.abc import Iterator

from binheft.formats.layout import Section
from binheft.formats.wasm.custom import SegmentInfo, segment_info
from binheft.formats.wasm.module import CODE, CUSTOM, DATA, HEADER_SIZE, DataSegment, Module
from binheft.model.arrays import NOWHERE
from binheft.model.sections import Class, SectionFlag

UNNAMED_SEGMENT = b"data"

_LINKING = (b"type", b"import", b"function", b"table", b"export", b"start", b"element")
_DEBUG = (b".debug", b"reloc..debug", b"name", b"sourceMappingURL", b"external_debug_info")
_SEGMENTS = {
    b".rodata": Class.RODATA,
    b".data.rel.ro": Class.RODATA,
    b".data": Class.DATA,
    b".bss": Class.BSS,
    b".tdata": Class.TLS,
    b".tbss": Class.TLS,
}
_STRINGS, _RETAIN = 1, 4


def module_rows(module: Module, member: int) -> Iterator[Section]:
    """`member` is NOWHERE for a linked module."""
    yield Section("[WebAssembly header]", Class.OTHER, module.start, HEADER_SIZE, member=member)
    described = segment_info(module)
    for section in module.sections:
        size, at = section.end - section.start, section.start
        if section.id == CODE:
            # Code has no address, but it is loaded.
            yield Section(section.name, Class.CODE, at, size, vm_size=size, member=member)
        elif section.id == DATA:
            for index, segment in enumerate(module.segments):
                if section.start < segment.start <= section.end:
                    yield _headers(at, segment.start, member)
                    info = described.get(index, SegmentInfo(UNNAMED_SEGMENT, 0, 0))
                    yield _segment_row(segment, info, member)
                    at = segment.start + segment.size
            if at < section.end:
                yield _headers(at, section.end, member)
        else:
            yield Section(
                section.name, _class_of(section.id, section.name), at, size, member=member
            )


def _headers(start: int, end: int, member: int) -> Section:
    return Section("[data segment headers]", Class.OTHER, start, end - start, member=member)


def _class_of(id: int, name: bytes) -> Class:
    if id != CUSTOM:
        return Class.LINKING if name in _LINKING else Class.OTHER
    if name.startswith(_DEBUG):
        return Class.DEBUG
    return Class.LINKING if name.startswith((b"linking", b"reloc.", b"dylink")) else Class.OTHER


def _segment_row(segment: DataSegment, info: SegmentInfo, member: int) -> Section:
    parents = (name for name in _SEGMENTS if (info.name + b".").startswith(name + b"."))
    label = next(parents, info.name)
    kind = _SEGMENTS.get(label, Class.DATA)
    flags = SectionFlag.NONE if kind == Class.RODATA else SectionFlag.WRITABLE
    flags |= SectionFlag.STRINGS | SectionFlag.MERGED if info.flags & _STRINGS else 0
    flags |= SectionFlag.RETAINED if info.flags & _RETAIN else 0
    return Section(
        info.name,
        kind,
        segment.start,
        segment.size,
        segment.address if member == NOWHERE else NOWHERE,
        segment.size,
        flags,
        1 << min(info.alignment_power, 32),
        member=member,
        label=label,
    )
