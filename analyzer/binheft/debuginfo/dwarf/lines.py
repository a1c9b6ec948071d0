"""The file that each instruction was written in, from the units' line programs."""

from collections.abc import Callable

import numpy as np

from binheft.debuginfo.dwarf.forms import fixed_at, numbers_at
from binheft.debuginfo.dwarf.lanes import DAMAGED, PLAIN, Marked, marked_batches
from binheft.debuginfo.dwarf.line_tables import LineTable, Opcodes, line_table
from binheft.debuginfo.dwarf.sections import DwarfSections
from binheft.debuginfo.spans import Spans
from binheft.model.arrays import Bools, Bytes, Ints, containing, factorize, ints, run_starts

_EXTENDED, _COPY, _ADVANCE_PC, _SET_FILE, _CONST_ADD_PC, _FIXED_ADVANCE_PC = 0, 1, 2, 4, 8, 9
_END_SEQUENCE, _SET_ADDRESS = 1, 2
_LONGEST_EXTENDED = 1 << 12
# Marks, for what an opcode does to an address or a file.
_ROW, _END, _ADVANCE, _ADVANCE_BY, _ADVANCE_BY_FIXED, _ADDRESS, _FILE = range(PLAIN + 1, PLAIN + 8)
_BATCH = 2 << 20


def read_lines(
    sections: DwarfSections, is_code: Callable[[Ints], Bools]
) -> tuple[Spans, list[str]]:
    """By address, with each owner an index into the paths."""
    found = {
        table.program: table for unit in sections.units if (table := line_table(sections, unit))
    }
    tables = [found[program] for program in sorted(found)]
    programs = _Programs(sections, tables)
    batches = marked_batches(programs.start, programs.end, programs.step, "line", _BATCH)
    parts = [programs.run(opcodes) for opcodes in batches]
    spans = Spans.concat([spans for spans, _ in parts])
    opens = np.concatenate([np.zeros(0, bool), *(opens for _, opens in parts)])

    # The linker points the sequences of a function's dropped copies at nothing, or at the kept one.
    heads = spans.start[opens]
    is_kept = np.zeros(len(heads), bool)
    is_kept[factorize(heads)[1]] = True
    spans = spans.take((is_kept & is_code(heads))[np.cumsum(opens) - 1] & (spans.size > 0))

    file, first = factorize(spans.owner)
    paths = [tables[key >> 32].path(key & 0xFFFFFFFF) for key in spans.owner[first].tolist()]
    index = {path: row for row, path in enumerate(dict.fromkeys(filter(None, paths)))}
    owner = ints([index.get(path, -1) for path in paths])[file]
    return Spans(spans.start, spans.size, owner), list(index)


class _Programs:
    def __init__(self, sections: DwarfSections, tables: list[LineTable]) -> None:
        self._data, self._order = sections["line"], sections.order
        self.start = ints([table.program for table in tables])
        ends = ints([table.end for table in tables])
        self.end = np.minimum(ends, np.append(self.start[1:], ends[-1:]))
        # Each way of encoding has a row for each opcode.
        kinds = {own: row for row, own in enumerate({table.opcodes for table in tables})}
        self._base = ints([kinds[table.opcodes] for table in tables]) * 256
        self._scale = ints([table.opcodes.instruction_size for table in tables])
        meanings = ints([_meanings(own) for own in kinds]).reshape(-1, 3)
        self._marks, self._has_number = meanings[:, 0].astype(np.uint8), meanings[:, 1] != 0
        self._advance = meanings[:, 2].copy()

    def step(self, at: Ints, table: Ints) -> tuple[Ints, Bytes]:
        opcode = self._data.take(at)
        row, ends = self._base.take(table) + opcode, at + 1
        marks, rows = self._marks.take(row), self._has_number.take(row).nonzero()[0]
        number, ends[rows] = numbers_at(self._data, ends[rows])
        extended = (opcode[rows] == _EXTENDED).nonzero()[0]
        rows, length = rows[extended], number[extended]
        kind = self._data.take(ends[rows], mode="clip")
        marks[rows[kind == _END_SEQUENCE]], marks[rows[kind == _SET_ADDRESS]] = _END, _ADDRESS
        marks[rows[length == 0]] = PLAIN
        marks[rows[(length < 0) | (length > _LONGEST_EXTENDED)]] = DAMAGED
        ends[rows] += length
        ends[(marks == _ADVANCE_BY_FIXED).nonzero()[0]] += 2
        return ends, marks

    def run(self, opcodes: Marked) -> tuple[Spans, Bools]:
        """Runs of one file, owned by a key of table and file, and which of them open a sequence."""
        at, marks = opcodes
        table = containing(self.start, self.end, at)
        rows = np.flatnonzero(marks <= _END)
        is_fresh = run_starts(table)
        is_fresh[1:] |= marks[:-1] == _END

        changes = np.flatnonzero(is_fresh | (marks == _FILE))
        file = np.where(marks[changes] == _FILE, numbers_at(self._data, at[changes] + 1)[0], 1)
        is_edge = marks == _END
        # A change of file takes effect at the next row.
        is_edge[rows[np.searchsorted(rows, changes[changes <= rows.max(initial=-1)])]] = True
        edges = np.flatnonzero(is_edge)
        key = table[edges] << 32 | file[np.searchsorted(changes, edges, "right") - 1] & 0xFFFFFFFF
        address = self._addresses(opcodes, table, is_fresh, edges)
        opens = run_starts(np.cumsum(is_fresh, dtype=np.int32)[edges])
        going = np.flatnonzero(~opens[1:])
        return Spans(address[going], np.diff(address)[going], key[going]), opens[going]

    def _addresses(self, opcodes: Marked, table: Ints, is_fresh: Bools, rows: Ints) -> Ints:
        """The address once each of `rows` has been carried out."""
        (at, marks), data = opcodes, self._data
        advance = self._advance.take(self._base.take(table) + data.take(at))
        own = np.flatnonzero(marks == _ADVANCE_BY)
        advance[own] = numbers_at(data, at[own] + 1)[0] * self._scale[table[own]]
        own = np.flatnonzero(marks == _ADVANCE_BY_FIXED)
        advance[own] = fixed_at(data, at[own] + 1, 2, self._order)
        total = np.cumsum(advance)
        resets = np.flatnonzero(is_fresh | (marks == _ADDRESS))
        length, operand = numbers_at(data, at[resets] + 1)
        given = fixed_at(data, operand + 1, length - 1, self._order)
        origin = np.where(marks[resets] == _ADDRESS, given, advance[resets]) - total[resets]
        return ints(total[rows] + origin[np.searchsorted(resets, rows, "right") - 1])


def _meanings(opcodes: Opcodes) -> list[tuple[int, bool, int]]:
    """Each opcode's mark, whether a number follows it, and how far it moves the address."""
    size, line_range, operands = opcodes
    special = [size * (index // line_range) for index in range(255 - len(operands))]
    known = {
        _COPY: (_ROW, False, 0),
        _ADVANCE_PC: (_ADVANCE_BY, True, 0),
        _SET_FILE: (_FILE, True, 0),
        _CONST_ADD_PC: (_ADVANCE, False, special[-1]),
        _FIXED_ADVANCE_PC: (_ADVANCE_BY_FIXED, False, 0),
    }
    standard = [
        known.get(opcode, (PLAIN if count < 2 else DAMAGED, count > 0, 0))
        for opcode, count in enumerate(operands, 1)
    ]
    return [(PLAIN, True, 0), *standard, *((_ROW, False, advance) for advance in special)]
