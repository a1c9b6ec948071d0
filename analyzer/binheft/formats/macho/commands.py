"""The header and load commands of one Mach-O file, slice or archive member."""

from __future__ import annotations

import struct
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Literal, NamedTuple

from binheft.formats.layout import Members
from binheft.model.arrays import Bytes
from binheft.model.errors import MalformedError
from binheft.model.names import to_text
from binheft.model.platforms import Architecture

X86, ARM, X86_64, ARM64, ARM64_32 = 7, 12, 0x1000007, 0x100000C, 0x200000C
_ARCHITECTURES = {
    X86: "x86",
    ARM: "arm",
    X86_64: "x86_64",
    ARM64: "arm64",
    ARM64_32: "arm64_32",
    18: "ppc",
    0x1000012: "ppc64",
}
# Variants that can lie beside their plain architecture in one fat file.
_VARIANTS = {
    (X86_64, 8): "x86_64h",
    (ARM64, 2): "arm64e",
    (ARM, 6): "armv6",
    (ARM, 9): "armv7",
    (ARM, 11): "armv7s",
    (ARM, 12): "armv7k",
}
_MAGICS: dict[bytes, tuple[Literal["<", ">"], int]] = {
    b"\xce\xfa\xed\xfe": ("<", 4),
    b"\xcf\xfa\xed\xfe": ("<", 8),
    b"\xfe\xed\xfa\xce": (">", 4),
    b"\xfe\xed\xfa\xcf": (">", 8),
}
_PLAIN_HEADER_SIZE = 28
_REQUIRED_BY_DYLD = 0x80000000
# Plainly, weakly, to export its symbols again, lazily, and upwards.
_LOADS_LIBRARY = (0xC, 0x18, 0x1F, 0x20, 0x23)
EXECUTABLE, POSITION_INDEPENDENT = 2, 0x200000


class Command(IntEnum):
    """Without the LC_REQ_DYLD bit."""

    SEGMENT = 0x1
    SYMTAB = 0x2
    DYSYMTAB = 0xB
    SEGMENT_64 = 0x19
    UUID = 0x1B
    CODE_SIGNATURE = 0x1D
    SEGMENT_SPLIT_INFO = 0x1E
    ENCRYPTION_INFO = 0x21
    DYLD_INFO = 0x22
    FUNCTION_STARTS = 0x26
    MAIN = 0x28
    DATA_IN_CODE = 0x29
    DYLIB_CODE_SIGN_DRS = 0x2B
    ENCRYPTION_INFO_64 = 0x2C
    LINKER_OPTIMIZATION_HINT = 0x2E
    BUILD_VERSION = 0x32
    DYLD_EXPORTS_TRIE = 0x33
    DYLD_CHAINED_FIXUPS = 0x34
    ATOM_INFO = 0x36
    FUNCTION_VARIANTS = 0x37
    FUNCTION_VARIANT_FIXUPS = 0x38
    LAZY_LOAD_DYLIB_INFO = 0x3A


class SegmentCommand(NamedTuple):
    name: str
    address: int
    vm_size: int
    file_offset: int
    file_size: int
    protection: int


class SectionHeader(NamedTuple):
    name: bytes
    segment_name: bytes
    address: int
    size: int
    offset: int
    alignment_power: int
    relocation_table: int
    relocations: int
    flags: int
    first_indirect: int
    """Of stubs and slots: the row of the indirect symbol table that names the first."""
    stub_size: int
    segment: int


def architecture(cpu: int, subtype: int) -> Architecture:
    plain = _ARCHITECTURES.get(cpu, f"cpu {cpu:#x}")
    return Architecture(_VARIANTS.get((cpu, subtype & 0xFFFFFF), plain))


@dataclass(eq=False, repr=False)
class Commands:
    """File offsets are as stored: from `start`."""

    start: int
    size: int
    order: Literal["<", ">"]
    pointer_size: int
    cpu: int
    architecture: Architecture
    file_type: int
    flags: int
    header_size: int
    """With the load commands."""
    segments: list[SegmentCommand] = field(default_factory=list)
    sections: list[SectionHeader] = field(default_factory=list)
    libraries: list[str] = field(default_factory=list)
    others: dict[int, bytes] = field(default_factory=dict)
    """The body of the last command of each other kind."""

    def fields(self, command: Command, count: int) -> tuple[int, ...]:
        """The first 32-bit fields of a command; zeros if the file has none."""
        body = self.others.get(command, b"").ljust(4 * count, b"\0")
        return struct.unpack_from(f"{self.order}{count}I", body)

    @property
    def is_encrypted(self) -> bool:
        kinds = (Command.ENCRYPTION_INFO, Command.ENCRYPTION_INFO_64)
        return any(self.fields(kind, 3)[2] for kind in kinds)

    @property
    def symbol_size(self) -> int:
        return 8 + self.pointer_size


def read_commands(data: Bytes, members: Members, member: int) -> Commands:
    start, size = int(members.offset[member]), int(members.size[member])
    view = data.data[start : start + size]
    if size < _PLAIN_HEADER_SIZE:
        raise members.truncated("the Mach-O header", member)
    if view[:4].tobytes() not in _MAGICS:
        raise MalformedError("damaged: a slice is not Mach-O")
    order, width = _MAGICS[view[:4].tobytes()]
    cpu, subtype, kind, count, length, flags = struct.unpack_from(f"{order}6I", view, 4)
    at = _PLAIN_HEADER_SIZE + width - 4
    end = at + length
    if end > size:
        raise members.truncated("the table of load commands", member)
    commands = Commands(
        start, size, order, width, cpu, architecture(cpu, subtype), kind, flags, end
    )
    for _ in range(count):
        command, length = struct.unpack_from(f"{order}II", view, at) if at + 8 <= end else (0, 0)
        if not 8 <= length <= end - at:
            raise MalformedError("damaged: a load command has an impossible size")
        body = view[at + 8 : at + length].tobytes()
        if command in (Command.SEGMENT, Command.SEGMENT_64):
            _read_segment(commands, body, command == Command.SEGMENT_64)
        elif command & ~_REQUIRED_BY_DYLD in _LOADS_LIBRARY:
            name = int.from_bytes(body[:4], "little" if order == "<" else "big") - 8
            commands.libraries.append(to_text(_trimmed(body[name:])))
        else:
            commands.others[command & ~_REQUIRED_BY_DYLD] = body
        at += length
    return commands


def _read_segment(commands: Commands, body: bytes, wide: bool) -> None:
    # Signed, so that a kernel's addresses wrap as they do in `sections_of`.
    word, reserved = ("q", "4x") if wide else ("I", "")
    segment = struct.Struct(f"{commands.order}16s4{word}4xII4x")
    section = struct.Struct(f"{commands.order}16s16s2{word}7I{reserved}")
    name, *place, count = segment.unpack_from(body.ljust(segment.size, b"\0"))
    if segment.size + count * section.size > len(body):
        raise MalformedError("damaged: a segment has more sections than its load command holds")
    index = len(commands.segments)
    commands.segments.append(SegmentCommand(to_text(_trimmed(name)), *place))
    for name, owner, *numbers in section.iter_unpack(body[segment.size :][: count * section.size]):
        header = SectionHeader._make([_trimmed(name), _trimmed(owner), *numbers, index])
        commands.sections.append(header)


def _trimmed(name: bytes) -> bytes:
    return name.partition(b"\0")[0]
