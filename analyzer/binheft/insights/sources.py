"""Finding where in C and C++ sources a literal was written."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from binheft.model.errors import BinheftError

SUFFIXES = {
    ".c", ".cc", ".cpp", ".cxx", ".c++", ".cppm", ".ixx", ".cu", ".cuh", ".m", ".mm", ".h", ".hh",
    ".hpp", ".hxx", ".h++", ".inc", ".inl", ".ipp", ".tcc", ".def",
}  # fmt: skip
_KEY = 32
"""A literal that a macro has added to is recognised by this many bytes of one end."""

_TOKEN = re.compile(
    rb"""
      (?P<comment> //(?:\\\n|[^\n])* | /\*.*?(?:\*/|\Z) )
    | (?:u8|[uUL])?R"(?P<fence>[^\s()\\]{0,16})\( (?P<raw>.*?) (?:\)(?P=fence)"|\Z)
    | (?:u8|[uUL])?"(?P<quoted>(?:[^"\\\n]++|\\.)*+)"?
    | (?P<directive> \#[ \t]*(?:include|import|line|error|warning|pragma)\b[^\n]* )
    | '(?:[^'\\\n]|\\.){1,8}'
    | \d[\w']*+
    | \w++
    """,
    re.VERBOSE | re.DOTALL,
)
_ESCAPE = re.compile(
    rb"\\(?:([0-7]{1,3})|x([0-9a-fA-F]+)|u([0-9a-fA-F]{4})|U([0-9a-fA-F]{8})|(.))", re.DOTALL
)
_SIMPLE_ESCAPES = dict(zip(b"abefnrtv", b"\a\b\x1b\f\n\r\t\v", strict=True))


class Place(NamedTuple):
    file: str
    line: int


def locate(
    texts: Sequence[bytes], hints: Sequence[str], directory: Path
) -> tuple[list[Place | None], list[str]]:
    """Where each text is written, and notes. A file named like its hint wins among several."""
    if not directory.is_dir():
        raise BinheftError(
            f"{directory}: is not a directory; --source takes the root of the sources"
        )
    whole: dict[bytes, list[Place]] = {text: [] for text in texts}
    starts = {text[:_KEY] for text in texts}
    ends = {text[-_KEY:] for text in texts}
    pieces: dict[bytes, list[tuple[bytes, Place]]] = {}
    notes = []
    paths = list(_source_files(directory))
    if not paths:
        notes.append(f"{directory} holds no C or C++ source files.")
    for path in paths:
        try:
            source = path.read_bytes()
        except OSError as error:
            notes.append(f"{path} was not searched: {error.strerror}.")
            continue
        for text, line in source_literals(source):
            place = Place(path.as_posix(), line)
            if text in whole:
                whole[text].append(place)
            elif len(text) >= _KEY:
                for key in {text[:_KEY], text[-_KEY:]}:
                    if key in starts or key in ends:
                        pieces.setdefault(key, []).append((text, place))

    def best(text: bytes, hint: str) -> Place | None:
        near = pieces.get(text[:_KEY], []) + pieces.get(text[-_KEY:], [])
        near.sort(key=lambda piece: -len(piece[0]))
        places = whole[text] or [place for part, place in near if part in text or text in part]
        stem = Path(hint).name.partition(".")[0]
        hinted = (place for place in places if Path(place.file).name.partition(".")[0] == stem)
        return next(hinted, places[0] if places else None)

    return [best(text, hint) for text, hint in zip(texts, hints, strict=True)], notes


def source_literals(source: bytes) -> Iterator[tuple[bytes, int]]:
    """The value and first line of each string literal, with adjacent ones joined."""
    source = source.replace(b"\r\n", b"\n")
    parts: list[bytes] = []
    line, counted, end = 1, 0, 0
    for token in _TOKEN.finditer(source):
        kind = token.lastgroup
        if parts and (
            kind not in ("comment", "raw", "quoted")
            or source[end : token.start()].replace(b"\\\n", b"").strip()
        ):
            yield b"".join(parts), line
            parts = []
        end = token.end()
        if kind in ("raw", "quoted"):
            if not parts:
                line += source.count(b"\n", counted, token.start())
                counted = token.start()
            parts.append(token["raw"] if kind == "raw" else _ESCAPE.sub(_unescape, token["quoted"]))
    if parts:
        yield b"".join(parts), line


def _unescape(escape: re.Match[bytes]) -> bytes:
    octal, hexadecimal, short, long, other = escape.groups()
    if other:
        return b"" if other == b"\n" else bytes([_SIMPLE_ESCAPES.get(other[0], other[0])])
    value = int(octal, 8) if octal else int(hexadecimal or short or long, 16)
    if value < 256 and (octal or hexadecimal):
        return bytes([value])
    return chr(min(value, 0x10FFFF)).encode("utf-8", "surrogatepass")


def _source_files(directory: Path) -> Iterator[Path]:
    for folder, folders, names in os.walk(directory):
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        paths = (Path(folder, name) for name in sorted(names))
        yield from (path for path in paths if path.suffix.lower() in SUFFIXES and path.is_file())
