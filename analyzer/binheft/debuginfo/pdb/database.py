"""A PDB's identity, its modules, and the pieces that each gave to the image (the DBI stream)."""

import re
import struct
from functools import cached_property
from typing import NamedTuple

import numpy as np

from binheft.debuginfo.pdb.streams import NO_STREAM, Streams
from binheft.debuginfo.spans import Spans
from binheft.model.arrays import NOWHERE, Bytes, Ints, filled, ints, offsets_of
from binheft.model.errors import MalformedError
from binheft.model.names import Names, to_text

_INFO_STREAM, _DBI_STREAM = 1, 3
_HEADER = struct.Struct("<8xI8xH2x5I4x2IH6x")
_MODULE_SIZE = 64
_MODULE = re.compile(rb".{34}(.{14}).{16}([^\0]*)\0([^\0]*)\0", re.S)
# Installers such as conda's shorten paths in place, and fill the rest with zeros. The next
# entry starts with a zero word from link.exe, and with its own number from lld.
_MODULE_PADDINGS = tuple(map(re.compile, (rb"", rb"(?:\0{4}(?=\0{4}))*+", rb"(?:\0{4})*+")))
_CONTRIBUTION_SIZE = {0xEFFE0000 + 19970605: 28, 0xEFFE0000 + 20140516: 32}
_OMAP_FROM_SOURCE, _SECTION_HEADERS = 4, 5
_STRIPPED = 2
_FASTLINK_FEATURE = b"MINI"


class Module(NamedTuple):
    name: str
    """The object file, `Import:x.dll`, or the like of `* Linker *`."""
    container: str
    """The library that held it; else the object file again, or empty."""
    stream: int
    symbols_size: int
    lines_size: int


class Database:
    def __init__(self, data: Bytes) -> None:
        self.streams = Streams(data)
        info, dbi = self.streams.read(_INFO_STREAM).tobytes(), self.streams.read(_DBI_STREAM)
        if len(info) < 28:
            raise MalformedError("damaged: the PDB has no identity")
        if len(dbi) < _HEADER.size:
            raise MalformedError("holds types only: use the PDB that the linker wrote")
        age, symbol_stream, *sizes, optional_size, names_size, flags = _HEADER.unpack_from(dbi.data)
        self.guid = info[12:28]
        # Tools that add source links raise the age in the info stream, but not this one.
        self.age: int = age or int.from_bytes(info[8:12], "little")
        self.symbol_stream: int = symbol_stream
        self.has_private_symbols = not flags & _STRIPPED and _FASTLINK_FEATURE not in info[-12:]
        edges = np.cumsum([_HEADER.size, *sizes, names_size, optional_size])
        if edges[-1] > len(dbi):
            raise MalformedError("damaged: the PDB's list of modules runs past its stream")
        parts = np.split(dbi, edges)
        self._modules, self._contributions, self._files = parts[1], parts[2], parts[4]
        self._optional = parts[7].tobytes()

    def _optional_stream(self, slot: int) -> Bytes:
        number = self._optional[2 * slot : 2 * slot + 2]
        return self.streams.read(int.from_bytes(number, "little") if number else NO_STREAM)

    @property
    def is_rearranged(self) -> bool:
        """A tool moved the code after linking, so the addresses here are not the image's."""
        return bool(len(self._optional_stream(_OMAP_FROM_SOURCE)))

    @cached_property
    def _section_bounds(self) -> tuple[Ints, Ints]:
        headers = self._optional_stream(_SECTION_HEADERS)
        if not len(headers) or len(headers) % 40:
            raise MalformedError("damaged: the PDB lacks the image's section headers")
        words = ints(headers.view("<u4")).reshape(-1, 10)
        return words[:, 3], np.maximum(words[:, 2], words[:, 4])

    def relative_address(self, section: Ints, offset: Ints) -> Ints:
        """Of each `section:offset`, from the image's base. NOWHERE if it is in no section."""
        starts, sizes = self._section_bounds
        row = np.clip(section - 1, 0, len(starts) - 1)
        return np.where((row == section - 1) & (offset < sizes[row]), starts[row] + offset, NOWHERE)

    @cached_property
    def modules(self) -> list[Module]:
        declared = int.from_bytes(self._files[:2].tobytes(), "little")
        for padding in _MODULE_PADDINGS:
            modules = _read_modules(self._modules, padding)
            # One entry too many would give every later piece to the wrong object.
            if modules is not None and (len(modules) == declared or not len(self._files)):
                return modules
        raise MalformedError("damaged: the PDB's list of modules does not add up")

    def contributions(self) -> Spans:
        """By relative address, each owned by a module."""
        table = self._contributions
        if not len(table):
            return Spans.concat([])
        size = _CONTRIBUTION_SIZE.get(int.from_bytes(table[:4].tobytes(), "little"))
        if size is None or (len(table) - 4) % size:
            raise MalformedError("damaged: the PDB's section contributions are of no known layout")
        words = table[4:].view("<u4").reshape(-1, size // 4)
        section, offset, length, _, module = ints(words[:, :5]).T
        spans = Spans(self.relative_address(section & 0xFFFF, offset), length, module & 0xFFFF)
        valid = (spans.start >= 0) & (length > 0) & (length < 2**31)
        return spans.take(valid & (spans.owner < len(self.modules)))

    def files_of(self, module: int) -> list[str]:
        """The source files and headers that the module has lines from."""
        names, first, counts = self._file_lists
        return names.take(slice(first[module], first[module] + counts[module])).texts()

    @cached_property
    def _file_lists(self) -> tuple[Names, Ints, Ints]:
        table, count = self._files, len(self.modules)
        offsets_at = 4 + 4 * count
        if len(table) < offsets_at:
            return Names.of(), filled(count, 0), filled(count, 0)
        # The header's own total is 16 bits wide and overflows.
        counts = ints(table[4 + 2 * count : offsets_at].view("<u2"))
        names_at = offsets_at + 4 * int(counts.sum())
        if names_at > len(table):
            raise MalformedError("damaged: the PDB's list of source files is cut short")
        starts = ints(table[offsets_at:names_at].view("<u4"))
        return Names.terminated(table[names_at:], starts), offsets_of(counts), counts


def _read_modules(table: Bytes, padding: re.Pattern[bytes]) -> list[Module] | None:
    modules, at = [], 0
    while at + _MODULE_SIZE < len(table):
        match = _MODULE.match(table.data, at)
        if not match:
            return None
        stream, size, *lines = struct.unpack("<H3I", match[1])
        modules.append(Module(to_text(match[2]), to_text(match[3]), stream, size, sum(lines)))
        at = match.end() + -match.end() % 4
        at = zeros.end() if (zeros := padding.match(table.data, at)) else at
    return modules
