"""The members of a static archive (GNU, BSD, Darwin, thin, or an MSVC .lib), or of a .deb."""

from __future__ import annotations

import re
from pathlib import Path

import numpy as np

from binheft.files import map_file, release
from binheft.formats import layout
from binheft.formats.containers import Container, Member
from binheft.formats.layout import Section
from binheft.model.arrays import Bytes, ints, offsets_of
from binheft.model.errors import BinheftError, MalformedError
from binheft.model.names import to_text
from binheft.model.sections import Class, Sections

THIN_MAGIC = b"!<thin>\n"

_HEADER = 60
_INDEXES = (b"/", b"/SYM64/", b"/<ECSYMBOLS>/", b"/<XFGHASHMAP>/", b"/<HYBRIDMAP>/")
_LONG_NAME = re.compile(rb"(.*?)(?:/?\n|\0|$)", re.DOTALL)
_LONGEST_NAME = 4096
_RELEASE_EVERY = 4 << 20


def is_thin(data: Bytes, start: int) -> bool:
    return data[start : start + len(THIN_MAGIC)].tobytes() == THIN_MAGIC


def read_archive(data: Bytes, start: int, size: int, folder: Path) -> Container:
    """The data of a thin one goes on with its members' files, whose names start from `folder`."""
    view, end = data.data, start + size
    thin = is_thin(data, start)
    own = [Section("[archive headers]", Class.OTHER, start, 8)]
    names: list[bytes] = []
    spans: list[tuple[int, int]] = []
    headers: list[tuple[int, int]] = []
    padding: list[int] = []
    long_names = b""
    at = start + 8
    while at < end:
        name, content, length = _read_header(view, at, end, long_names)
        special = name in _INDEXES or name == b"//" or name.startswith(b"__.SYMDEF")
        stored = length if special or not thin else 0
        what = "the archive's index" if special else f"member {to_text(name)}"
        layout.require(what, content, stored, end)
        if name == b"//":
            long_names = view[content : content + length].tobytes()
            own.append(Section("[archive member names]", Class.OTHER, at, content + length - at))
        elif special:
            own.append(Section("[archive symbol index]", Class.LINKING, at, content + length - at))
        else:
            names.append(name)
            spans.append((content, length))
            headers.append((at, content - at))
        # The system maps the pages around each header too.
        if at // _RELEASE_EVERY != (content + stored) // _RELEASE_EVERY:
            release(data)
        at = content + stored
        if (at - start) % 2 and at < end:
            padding.append(at)
            at += 1
    _check_index(view, own, start, end)

    offset, sizes = ints(spans).reshape(-1, 2).T
    if thin:
        files = [_thin_member(folder, name) for name in names]
        sizes = ints([len(file) for file in files])
        offset, data = len(data) + offsets_of(sizes), np.concatenate([data, *files])
    header_offset, header_size = ints(headers).reshape(-1, 2).T
    pads = ints(padding)
    parts = [
        layout.sections_of(own),
        layout.unloaded(
            "[archive headers]", header_offset, header_size, np.arange(len(names)), Class.OTHER
        ),
        layout.padding(pads, 0 * pads + 1),
    ]
    members = [
        Member.plain(name.decode("utf-8", "surrogateescape"), data, first, length)
        for name, first, length in zip(names, offset.tolist(), sizes.tolist(), strict=True)
    ]
    return Container(data, members, Sections.concat(parts))


def _read_header(view: memoryview, at: int, end: int, long_names: bytes) -> tuple[bytes, int, int]:
    """The member's name, and the offset and length of its content."""
    layout.require("an archive member's header", at, _HEADER, end)
    header = view[at : at + _HEADER].tobytes()
    name, digits = header[:16].rstrip(b" "), header[48:58].strip()
    if header[58:] != b"`\n" or not digits.isdigit():
        raise MalformedError(f"damaged: no archive member starts at offset {at}")
    content, length = at + _HEADER, int(digits)
    if name.startswith(b"#1/") and name[3:].isdigit():
        name_length = min(int(name[3:]), length)
        layout.require("an archive member's name", content, name_length, end)
        name = view[content : content + name_length].tobytes().rstrip(b"\0")
        content, length = content + name_length, length - name_length
    elif reference := re.fullmatch(rb"/(\d+)(:\d+)?/?", name.replace(b" ", b"")):
        if reference[2]:
            raise MalformedError("is a thin archive of other archives; measure those instead")
        first = int(reference[1])
        found = _LONG_NAME.match(long_names[first : first + _LONGEST_NAME])
        name = found[1] if found else name
    elif not name.startswith(b"/"):
        name = name.removesuffix(b"/")
    return name or b"[unnamed member]", content, length


def _check_index(view: memoryview, own: list[Section], start: int, end: int) -> None:
    """An archive cut between two members looks whole, but its index still lists the rest."""
    index = next((row for row in own if row.name == "[archive symbol index]"), None)
    if index is None:
        return
    header = view[index.file_offset : index.file_offset + _HEADER].tobytes()
    content = view[index.file_offset + _HEADER : index.file_offset + index.file_size].tobytes()
    name = header[:16].rstrip()
    if name.startswith(b"#1/") and name[3:].isdigit():
        name, content = content[: int(name[3:])].rstrip(b"\0"), content[int(name[3:]) :]
    width = 8 if b"64" in name else 4
    if name.startswith(b"__.SYMDEF"):
        words = np.frombuffer(content, f"<u{width}", len(content) // width)
        members = words[2 : 1 + int(words[:1].sum()) // width : 2]
        if words[:1].sum() > len(content):  # Written on a big-endian Mac.
            return
    else:
        words = np.frombuffer(content, f">u{width}", len(content) // width)
        members = words[1 : 1 + int(words[:1].sum())]
    if len(members) and int(members.max()) >= end - start:
        raise MalformedError("truncated: the symbol index lists members past the end of the file")


def _thin_member(folder: Path, name: bytes) -> Bytes:
    try:
        return map_file(folder / name.decode("utf-8", "surrogateescape"))
    except (BinheftError, ValueError) as error:
        raise MalformedError(f"a member of this thin archive cannot be read: {error}") from error
