"""The symbol records of a PDB that have an address, as columns.

Most records describe locals and line ranges. Instead of stepping over each, every aligned word
that has a wanted kind is taken for a record, and kept if its length ends exactly with its name.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields, replace
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from binheft.debuginfo.pdb.database import Database
from binheft.debuginfo.pdb.streams import words
from binheft.files import release
from binheft.formats.tables import owners, scopes
from binheft.model.arrays import (
    NOWHERE,
    Bools,
    Bytes,
    Hashes,
    Ints,
    among,
    batches,
    containing,
    factorize,
    filled,
    gather,
    ints,
    joined,
    offsets_of,
    sum_by,
)
from binheft.model.errors import MalformedError
from binheft.model.names import Names

_BATCH_BYTES = 1 << 22
_SEPARATED_CODE, _BUILD_INFO = 0x1132, 0x114C
_PUBLIC_CODE = 0b11
_THREAD_LOCAL = (0x1112, 0x1113)


class Role(IntEnum):
    PUBLIC = 0
    PROCEDURE = 1
    VARIABLE = 2


class _Layout(NamedTuple):
    """Offsets are from the start of the record. The section follows the address."""

    global_kinds: tuple[int, ...]
    local_kinds: tuple[int, ...]
    detail_at: int
    address_at: int
    name_at: int


_LAYOUTS = {
    Role.PUBLIC: _Layout((0x110E,), (), 4, 8, 14),
    Role.PROCEDURE: _Layout((0x1110, 0x1147), (0x110F, 0x1146), 16, 32, 39),
    Role.VARIABLE: _Layout((0x110D, 0x1113), (0x110C, 0x1112), 4, 8, 14),
}


@dataclass(frozen=True)
class Records:
    name: Names
    address: Ints
    """From the image's base."""
    detail: Ints
    """A procedure's size, a variable's type, or whether a public symbol is code."""
    is_local: Ints
    module: Ints
    """The one that declares it, or NOWHERE."""

    @staticmethod
    def concat(parts: Sequence[Records]) -> Records:
        columns = (joined([getattr(part, f.name) for part in parts]) for f in fields(Records)[1:])
        return Records(Names.concat([part.name for part in parts]), *columns)

    def __len__(self) -> int:
        return len(self.address)

    def keys(self) -> Hashes:
        """Equal for equal names at one address."""
        return self.name.hashes() + self.address.view(np.uint64)

    def take(self, rows: Ints | Bools) -> Records:
        columns = (getattr(self, f.name)[rows] for f in fields(Records)[1:])
        return Records(self.name.take(rows), *columns)


@dataclass(frozen=True)
class SymbolRecords:
    publics: Records
    procedures: Records
    variables: Records
    fragments: Records
    """Parts that the optimiser moved out of a procedure. `detail` is their size."""
    fragment_parent: Ints
    """The address of each one's procedure."""
    build_info: Ints
    """For each module, the id of the record that names its source, or 0."""


class _Stream:
    """The symbols of some modules end to end, or else those that all modules share."""

    def __init__(
        self, database: Database, parts: Sequence[Bytes], first_module: int = NOWHERE
    ) -> None:
        parts = [part[: len(part) // 4 * 4] for part in parts]
        self.data = np.concatenate(parts) if len(parts) > 1 else parts[0]
        self._database = database
        self._first_module = first_module
        self._bases = offsets_of(ints([len(part) for part in parts]))
        kinds = self.data.view("<u2")[1::2]
        self._starts = np.flatnonzero(kinds >> 8 == 0x11) * 4
        self._kinds = kinds[self._starts // 4]
        self._sizes = self.field(self._starts, 0, 2) + 2

    def module_of(self, starts: Ints) -> Ints:
        return self._first_module + ints(np.searchsorted(self._bases, starts, "right")) - 1

    def scope_ends(self, procedures: Ints) -> Ints:
        """A procedure gives the offset, in its module, of the record that closes it."""
        return (
            self.field(procedures, 8) + self._bases[self.module_of(procedures) - self._first_module]
        )

    def field(self, starts: Ints, at: int, width: int = 4) -> Ints:
        return ints(gather(self.data, starts + at, f"<u{width}"))

    def address(self, starts: Ints, offset_at: int, section_at: int) -> Ints:
        section, offset = self.field(starts, section_at, 2), self.field(starts, offset_at)
        return self._database.relative_address(section, offset)

    def fixed(self, kind: int, size: int) -> Ints:
        starts = self._starts[(self._kinds == kind) & (self._sizes == size)]
        return ints(starts[starts + size <= len(self.data)])

    def named(self, role: Role, tls_template: int = 0) -> tuple[Ints, Records]:
        """Where each record starts, and what it holds."""
        layout = _LAYOUTS[role]
        rows = np.flatnonzero(among(self._kinds, layout.global_kinds + layout.local_kinds))
        starts, sizes = self._starts[rows], self._sizes[rows]
        fits = (sizes % 4 == 0) & (sizes > layout.name_at + 1) & (starts + sizes <= len(self.data))
        rows, starts, sizes = rows[fits], starts[fits], sizes[fits]
        # The name's terminator is the first zero among the record's last four bytes.
        tail = (starts + sizes - 4)[:, None] + np.arange(4)
        first = starts + layout.name_at
        zeros = (self.data[tail] == 0) & (tail > first[:, None])
        lengths = tail[:, 0] + zeros.argmax(axis=1) - first
        address = self.address(starts, layout.address_at, layout.address_at + 4)
        if tls_template:
            # These count from the template, which link.exe puts in the middle of .rdata.
            own = among(self._kinds[rows], _THREAD_LOCAL) & (address != NOWHERE)
            address[own] = tls_template + self.field(starts[own], layout.address_at)
        kept = np.flatnonzero(zeros.any(axis=1) & (address != NOWHERE))
        # Records never overlap, which also bounds the bytes copied from a damaged stream.
        kept = kept[(starts + sizes)[kept] <= np.append(starts[kept][1:], len(self.data))]
        names = Names(self.data, first[kept], lengths[kept]).packed()
        is_local = ints(among(self._kinds[rows[kept]], layout.local_kinds))
        starts = starts[kept]
        detail = self.field(starts, layout.detail_at)
        records = Records(names, address[kept], detail, is_local, self.module_of(starts))
        whole = names.find(b"\0") == names.lengths
        return starts[whole], records.take(whole)


def read_records(database: Database, tls_template: int) -> SymbolRecords:
    """`tls_template` is the RVA of the image's thread-local data, or 0."""
    procedures, variables, enclosing, fragments, parents = [], [], [], [], []
    build_info = filled(len(database.modules), 0)
    shared_records: list[Ints] = []
    for stream in _module_streams(database, shared_records):
        starts, found = stream.named(Role.PROCEDURE)
        procedures.append(found)
        places, statics = stream.named(Role.VARIABLE, tls_template)
        variables.append(statics)
        enclosing.append(scopes(found.name, containing(starts, stream.scope_ends(starts), places)))
        places = stream.fixed(_SEPARATED_CODE, 32)
        zeros = filled(len(places), 0)
        address, size = stream.address(places, 20, 28), stream.field(places, 12)
        fragments.append(
            Records(Names.of([""]).take(zeros), address, size, zeros, stream.module_of(places))
        )
        parents.append(stream.address(places, 24, 30))
        places = stream.fixed(_BUILD_INFO, 8)
        build_info[stream.module_of(places)] = stream.field(places, 4)
    stream = _Stream(database, [database.streams.read(database.symbol_stream)])
    _, publics = stream.named(Role.PUBLIC)
    places, shared = stream.named(Role.VARIABLE, tls_template)
    shared = replace(shared, module=_only_user(shared_records, places))
    in_modules = _qualified(Records.concat(variables), Names.concat(enclosing))
    # link.exe lists a module's statics a second time, without their function.
    repeated = among(shared.address, in_modules.address) & (shared.is_local > 0)
    return SymbolRecords(
        replace(publics, detail=publics.detail & _PUBLIC_CODE),
        Records.concat(procedures),
        Records.concat([in_modules, shared.take(~repeated)]),
        Records.concat(fragments),
        joined(parents),
        build_info,
    )


def _module_streams(database: Database, shared_records: list[Ints]) -> Iterator[_Stream]:
    """Also collects what ends each module's stream: the offsets of its shared records."""
    sizes = ints([module.symbols_size + module.lines_size for module in database.modules])
    unread = len(database.streams.data)
    for rows in batches(sizes, _BATCH_BYTES):
        parts = []
        for module in database.modules[rows]:
            whole = database.streams.read(module.stream)
            if (unread := unread - len(whole)) < 0:
                raise MalformedError("damaged: the PDB's modules share their streams")
            parts.append(whole[: module.symbols_size])
            shared_records.append(words(whole[module.symbols_size + module.lines_size + 4 :]))
        release(database.streams.data)
        yield _Stream(database, parts, rows.start)


def _only_user(shared_records: list[Ints], places: Ints) -> Ints:
    """The module that lists each shared record, or NOWHERE unless exactly one does."""
    module = owners(ints([len(listed) for listed in shared_records]))
    row = containing(places, places + 1, joined(shared_records))
    module, row = module[row != NOWHERE], row[row != NOWHERE]
    only = np.bincount(row, minlength=len(places)) == 1
    return np.where(only, sum_by(row, module, len(places)), NOWHERE)


def _qualified(variables: Records, procedures: Names) -> Records:
    """Name each static after its function, once, though every inlined copy lists it again."""
    _, first = factorize(variables.keys())
    variables, procedures = variables.take(first), procedures.take(first)
    plain = variables.name.find(b":") == variables.name.lengths
    rows = np.flatnonzero((procedures.lengths > 0) & plain)
    pairs = zip(procedures.take(rows).tolist(), variables.name.take(rows).tolist(), strict=True)
    return replace(variables, name=variables.name.replaced(rows, Names.of(map(b"::".join, pairs))))
