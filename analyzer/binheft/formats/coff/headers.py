"""The file headers and section tables of COFF objects, and of the one inside a PE."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from binheft.files import release
from binheft.formats.layout import Members
from binheft.formats.tables import few_names, owners, padded_names
from binheft.model.arrays import Bytes, Ints, Records, filled, gather, ints, offsets_of, spread
from binheft.model.errors import MalformedError
from binheft.model.frozen import frozen
from binheft.model.names import Names, to_text
from binheft.model.platforms import Architecture

I386, ARMNT, AMD64, ARM64, ARM64EC, ARM64X = 0x14C, 0x1C4, 0x8664, 0xAA64, 0xA641, 0xA64E
_ARCHITECTURES = {
    I386: "x86",
    0x1C0: "arm",
    0x1C2: "arm",
    ARMNT: "arm",
    AMD64: "x86_64",
    ARM64: "arm64",
    ARM64EC: "arm64",
    ARM64X: "arm64",
    0x5064: "riscv64",
    0x6264: "loongarch64",
}

FILE_HEADER = np.dtype(
    {
        "names": ["machine", "sections", "symbol_table", "symbols", "optional_size"],
        "formats": ["<u2", "<u2", "<u4", "<u4", "<u2"],
        "offsets": [0, 2, 8, 12, 16],
        "itemsize": 20,
    }
)
_BIG_HEADER = np.dtype(
    {
        "names": ["machine", "sections", "symbol_table", "symbols"],
        "formats": ["<u2", "<u4", "<u4", "<u4"],
        "offsets": [6, 44, 48, 52],
        "itemsize": 56,
    }
)
_BIG_SIGNATURE = 0xFFFF0000
SECTION_HEADER = np.dtype(
    [
        ("name", "S8"),
        ("virtual_size", "<u4"),
        ("address", "<u4"),
        ("size", "<u4"),
        ("offset", "<u4"),
        ("relocation_table", "<u4"),
        ("line_table", "<u4"),
        ("relocations", "<u2"),
        ("lines", "<u2"),
        ("flags", "<u4"),
    ]
)
SYMBOL_SIZE, BIG_SYMBOL_SIZE = 18, 20
_BASE64 = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/"


def architecture(machine: int) -> Architecture:
    return Architecture(_ARCHITECTURES.get(machine, f"machine {machine:#x}" if machine else "any"))


@frozen
class Headers:
    """One row a member. Offsets are into `data`."""

    data: Bytes
    members: Members
    machine: Ints
    section_table: Ints
    section_count: Ints
    symbol_table: Ints
    symbol_count: Ints
    symbol_size: Ints

    @staticmethod
    def read(data: Bytes, members: Members, start: int = 0) -> Headers:
        """`start` is where the header lies in each member: in a PE, after the signature."""
        at = filled(len(members), start)
        members.require("the COFF header", at, filled(len(members), FILE_HEADER.itemsize))
        plain = gather(data, members.offset + start, FILE_HEADER)
        big = gather(data, members.offset + start, "<u4") == _BIG_SIGNATURE
        members.require("the COFF header", at, big * _BIG_HEADER.itemsize)
        extended = gather(data, members.offset[big] + start, _BIG_HEADER)

        def column(name: str) -> Ints:
            values = ints(plain[name])
            values[big] = extended[name]
            return values

        plain_size = FILE_HEADER.itemsize + ints(plain["optional_size"])
        section_table = start + np.where(big, _BIG_HEADER.itemsize, plain_size)
        section_count, symbol_table = column("sections"), column("symbol_table")
        members.require("the section table", section_table, section_count * SECTION_HEADER.itemsize)
        return Headers(
            data,
            members,
            column("machine"),
            members.offset + section_table,
            section_count,
            members.offset + symbol_table,
            np.where(symbol_table > 0, column("symbols"), 0),
            np.where(big, BIG_SYMBOL_SIZE, SYMBOL_SIZE),
        )

    @cached_property
    def section_member(self) -> Ints:
        return owners(self.section_count)

    @cached_property
    def first_section(self) -> Ints:
        return offsets_of(self.section_count)

    @property
    def section_entry(self) -> Ints:
        return spread(self.section_table, self.section_count, SECTION_HEADER.itemsize)

    @cached_property
    def sections(self) -> Records:
        table = gather(self.data, self.section_entry, SECTION_HEADER)
        release(self.data)
        return table

    def require_contents(self) -> None:
        """Check the sections first: a cut also takes the tables after them, which says less."""
        table, member = self.sections, self.section_member
        ends = ints(table["offset"]) + table["size"]
        cut = (table["offset"] > 0) & (table["size"] > 0) & (ends > self.members.size[member])
        if cut.any():
            first = np.flatnonzero(cut)[np.argmin(ends[cut])]
            name = to_text(table["name"][first].partition(b"\0")[0])
            # A long name is in the string table, which is gone too.
            number = first - self.first_section[member[first]] + 1
            what = f"section number {number}" if name.startswith("/") else f"section {name}"
            raise self.members.truncated(what, int(member[first]))

    @cached_property
    def string_table(self) -> Ints:
        return self.symbol_table + self.symbol_count * self.symbol_size

    @cached_property
    def string_size(self) -> Ints:
        """With the four bytes that hold it. 0 where there is no table."""
        members = self.members
        table = self.symbol_table - members.offset
        members.require("the symbol table", table, self.symbol_count * self.symbol_size)
        at = self.string_table - members.offset
        # Some tools leave an empty table out.
        present = (table > 0) & (at != members.size)
        members.require("the string table", at, present * 4)
        size = filled(len(members), 0)
        size[present] = np.maximum(gather(self.data, self.string_table[present], "<u4"), 4)
        members.require("the string table", at, size)
        return size

    def long_names(self, member: Ints, index: Ints) -> Names:
        """Some names from the string tables."""
        table = self.string_table[member]
        return few_names(self.data, table + index, table + self.string_size[member])

    @cached_property
    def section_names(self) -> Names:
        """A name of more than eight bytes is `/` and its offset into the string table."""
        names = padded_names(self.sections["name"])
        rows = np.flatnonzero(names.startswith(b"/"))
        if len(rows):
            rows = rows[self.string_size[self.section_member[rows]] > 0]
        if not len(rows):
            return names
        index = ints([_long_name_offset(name) for name in names.take(rows).tolist()])
        return names.replaced(rows, self.long_names(self.section_member[rows], index))


def _long_name_offset(name: bytes) -> int:
    if name[1:].isdigit():
        return int(name[1:])
    # Past 9,999,999, seven decimal digits no longer fit, and base 64 follows two slashes.
    digits = [_BASE64.find(character) for character in name[2:]]
    if not name.startswith(b"//") or -1 in digits:
        raise MalformedError("damaged: a section's long name has no valid offset")
    return sum(digit << 6 * place for place, digit in enumerate(reversed(digits)))
