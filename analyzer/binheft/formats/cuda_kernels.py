"""The kernels and device functions in one entry of a CUDA fat binary."""

import re
import zlib
from collections import Counter
from typing import NamedTuple

import numpy as np

from binheft.formats import layout
from binheft.formats.containers import Container, Member, shared_out
from binheft.formats.containers.fatbin import MACHINE_CODE, PTX
from binheft.formats.elf import headers as elf
from binheft.model.errors import MalformedError

LARGEST_ENTRY = 1 << 30
# Real code unpacks to about 20 times its size at most.
_MOST_EXPANSION, _ALWAYS_UNPACKED = 200, 64 << 20

_CODE = b".text."
# As `.nv.constant0.NAME` and `.nv.info.NAME`. A name has no dot of its own.
_COMPANION = re.compile(rb"\.nv\..*\.([^.]+)", re.DOTALL)
# With -rdc, nvcc puts this before the mangled name of a static kernel.
_STATIC_PREFIX = re.compile(rb"\A__nv_static_\d+__\w+?_(?=_Z)")
_PTX_FUNCTION = re.compile(
    rb"^(?:\.(?:visible|weak|extern)[ \t]+){0,2}"
    rb"\.(?:entry|func)\s*(?:\([^()]{0,400}\)\s*)?([\w$]+)",
    re.MULTILINE,
)
_PTX_DEBUG = re.compile(rb"^[ \t]*\.section\b", re.MULTILINE)
_BODY_OR_END = re.compile(rb"[{;]")


class Kernel(NamedTuple):
    name: bytes
    """Mangled."""
    size: int
    """Its bytes in the entry as stored; in a compressed one, its share by unpacked size."""
    checksum: int
    """Of its code."""


def kernels_in(container: Container) -> list[list[Kernel] | None]:
    """Those of each member; None where its code cannot be read."""
    room = _ALWAYS_UNPACKED + _MOST_EXPANSION * sum(own.stored or 0 for own in container.members)
    found = []
    for member in container.members:
        affordable = member.size <= min(room, LARGEST_ENTRY)
        room -= member.size * affordable
        found.append(_kernels(member) if affordable else None)
    return found


def _kernels(member: Member) -> list[Kernel] | None:
    if not member.name.startswith((MACHINE_CODE, PTX)):
        return None
    try:
        with member.open() as stream:
            content = stream.read()
        kernels = _of_ptx(content) if member.name.startswith(PTX) else _of_cubin(content)
    except MalformedError:
        return None
    sizes = [kernel.size for kernel in kernels]
    if sum(sizes) > len(content):
        return None
    shares = shared_out(member.stored or 0, [*sizes, len(content) - sum(sizes)]).tolist()
    return [
        Kernel(_STATIC_PREFIX.sub(b"", kernel.name), share, kernel.checksum)
        for kernel, share in zip(kernels, shares, strict=False)
    ]


def _of_cubin(content: bytes) -> list[Kernel]:
    if not content.startswith(b"\x7fELF"):
        raise MalformedError("damaged: GPU machine code is not ELF")
    data, whole = np.frombuffer(content, np.uint8), layout.whole(0, len(content))
    flavour = elf.flavour_of(data, whole)
    files = elf.read_file_headers(data, whole, flavour)
    headers = elf.read_section_headers(data, whole, flavour, files)
    sizes, checksums = Counter[bytes](), {}
    stored = np.flatnonzero((headers.type != elf.Type.NOBITS) & (headers.size > 0))
    places = zip(headers.offset[stored].tolist(), headers.size[stored].tolist(), strict=True)
    room = len(content)
    for name, (offset, size) in zip(headers.name.take(stored).tolist(), places, strict=True):
        if name.startswith(_CODE):
            layout.require("GPU code", offset, size, len(content))
            if (room := room - size) < 0:
                raise MalformedError("damaged: sections of GPU code overlap")
            sizes[name[len(_CODE) :]] += size
            checksums[name[len(_CODE) :]] = zlib.crc32(data[offset : offset + size].data)
        elif (companion := _COMPANION.fullmatch(name)) and 0 <= offset <= len(content) - size:
            sizes[companion[1]] += size
    return [Kernel(name, sizes[name], checksum) for name, checksum in checksums.items()]


def _of_ptx(content: bytes) -> list[Kernel]:
    debug = _PTX_DEBUG.search(content)
    end = debug.start() if debug else len(content)
    heads = list(_PTX_FUNCTION.finditer(content, 0, end))
    kernels = []
    for head, stop in zip(heads, [*(head.start() for head in heads[1:]), end], strict=False):
        opening = _BODY_OR_END.search(content, head.end(), stop)
        if opening and opening[0] == b"{":
            # A variable that follows closes its braces within a line.
            closing = content.rfind(b"\n}", opening.start(), stop)
            text = content[head.start() : closing + 2 if closing >= 0 else stop]
            kernels.append(Kernel(head[1], len(text), zlib.crc32(text)))
    return kernels
