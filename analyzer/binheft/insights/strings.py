"""The literals of one build, or what became of them in another."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np

from binheft.formats.binary import reading
from binheft.graph.program import LinkOptions, Program
from binheft.graph.reading import one_analysis, package_among, program_of
from binheft.insights.items import notes_by_binary, notes_of, units_of
from binheft.insights.literals import string_table
from binheft.insights.sources import locate
from binheft.insights.survivors import causes_of
from binheft.ledger.packages import opened_package
from binheft.ledger.pairing import pair_paths
from binheft.model.arrays import Ints, ints
from binheft.model.size import Companions
from binheft.model.strings import Status, StringRow, StringsResult

_NO_COMPANIONS = Companions()
_STATUS_ORDER = (None, "survived", "added", "removed")


class _Entry(NamedTuple):
    row: StringRow
    text: bytes
    unit: str
    """By this and the text it is found in the sources."""


class _Build:
    def __init__(self, name: str, path: Path, companions: Companions, with_origins: bool) -> None:
        """`name` is the one that it has in a package."""
        self.name, self.analysis = name, one_analysis(path, companions, with_origins)
        with reading(path):
            self.table = string_table(self.analysis)
        self.rows = ints(np.argsort(-self.table.size, kind="stable"))
        self.notes = notes_of(self.analysis, "most owners have no name")

    @cached_property
    def _program(self) -> Program:
        return program_of(self.analysis, LinkOptions())

    def listed(self, rows: Ints, docs: bool, status: Status | None) -> list[_Entry]:
        table = self.table
        rows = rows[table.doc[rows]] if docs else rows
        ranges, texts = self.analysis.attribution.at(table.position[rows]), table.text.take(rows)
        causes = [("", "")] * len(rows)
        if status in ("survived", "added") and len(rows):
            causes = causes_of(self._program, self._program.atoms.at(table.position[rows]))
        columns = (
            texts.texts(),
            table.size[rows].tolist(),
            table.section.names.take(table.section.codes[rows]).texts(),
            self.analysis.names(ranges),
            table.doc[rows].tolist(),
        )
        listed = (
            StringRow(text, size, section, owner, doc, status, cause, fix * doc, binary=self.name)
            for text, size, section, owner, doc, (cause, fix) in zip(*columns, causes, strict=True)
        )
        return list(map(_Entry, listed, texts.tolist(), units_of(self.analysis, ranges)))


def list_strings(
    path: Path,
    companions: Companions = _NO_COMPANIONS,
    docs: bool = False,
    source: Path | None = None,
) -> StringsResult:
    """Of a binary, or of each in a package."""
    entries, notes = [], {}
    with _binaries(path, companions) as files:
        for name, file in files.items():
            build = _Build(name, file, companions, source is not None)
            entries += build.listed(build.rows, docs, None)
            notes[name] = build.notes
    return _result(path.name, None, docs, entries, notes, source)


def compare_strings(
    before_path: Path,
    after_path: Path,
    companions: Companions = _NO_COMPANIONS,
    docs: bool = True,
    source: Path | None = None,
) -> StringsResult:
    """Copies are paired one to one, so of three before and one after, two were removed.

    A debug file or map in `companions` belongs to the later build, whose symbols give the causes.
    """
    plain, entries, notes = Companions(arch=companions.arch), [], {}
    with _binaries(before_path, plain) as old, _binaries(after_path, companions) as new:
        pairs = pair_paths(list(old), list(new))
        if len(old) == len(new) == 1:
            pairs = dict(zip(new, old, strict=True))
        for name, file in new.items():
            after = _Build(name, file, companions, with_origins=True)
            notes[name] = after.notes
            if name not in pairs:
                entries += after.listed(after.rows, docs, "added")
                continue
            before = _Build(name, old[pairs[name]], plain, source is not None)
            survived, added, removed = _paired(before, after)
            entries += after.listed(survived, docs, "survived") + after.listed(added, docs, "added")
            entries += before.listed(removed, docs, "removed")
        for name in [name for name in old if name not in pairs.values()]:
            before = _Build(name, old[name], plain, source is not None)
            entries += before.listed(before.rows, docs, "removed")
            notes[name] = before.notes
    names = [path.name for path in (before_path, after_path)]
    first, second = names if names[0] != names[1] else (str(before_path), str(after_path))
    return _result(first, second, docs, entries, notes, source)


@contextmanager
def _binaries(path: Path, companions: Companions) -> Iterator[dict[str, Path]]:
    """By their names in a package. A file by itself has the empty name."""
    if package_among([path], companions, LinkOptions()):
        with opened_package(path, companions.arch) as package:
            yield package.binaries
    else:
        yield {"": path}


def _result(
    name: str,
    after_name: str | None,
    docs: bool,
    entries: list[_Entry],
    by_binary: dict[str, list[str]],
    source: Path | None,
) -> StringsResult:
    rows = [entry.row for entry in entries]
    notes = by_binary[""] if "" in by_binary else notes_by_binary(by_binary)
    if source is not None:
        places, remarks = locate([e.text for e in entries], [e.unit for e in entries], source)
        notes += remarks
        rows = [
            replace(row, file=place.file, line=place.line) if place else row
            for row, place in zip(rows, places, strict=True)
        ]
    rows.sort(key=lambda row: (_STATUS_ORDER.index(row.status), -row.size))
    return StringsResult(name, after_name, docs, tuple(rows), source is not None, tuple(notes))


def _paired(before: _Build, after: _Build) -> tuple[Ints, Ints, Ints]:
    """The rows of `after` that survived and that were added, and those of `before` that left."""
    waiting: dict[bytes, list[int]] = defaultdict(list)
    for row, text in enumerate(before.table.text.tolist()):
        waiting[text].append(row)
    known, left = np.zeros(len(after.table), bool), np.ones(len(before.table), bool)
    for row, text in enumerate(after.table.text.tolist()):
        known[row] = text in waiting
        if waiting.get(text):
            partner = waiting[text].pop()
            left[partner] = False
            # A name such as `Add_doc` may mark it in one build alone.
            after.table.doc[row] |= before.table.doc[partner]
    known = known[after.rows]
    return after.rows[known], after.rows[~known], before.rows[left[before.rows]]
