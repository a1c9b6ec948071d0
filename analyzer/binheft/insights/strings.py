"""The literals of one build, or what became of them in another."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from binheft.formats.binary import reading
from binheft.graph.program import LinkOptions
from binheft.graph.reading import one_analysis, package_among, program_of
from binheft.insights.items import notes_by_binary, notes_of, units_of
from binheft.insights.literals import string_table
from binheft.insights.sources import locate
from binheft.insights.survivors import Causes
from binheft.ledger.analysis import Analysis
from binheft.ledger.packages import opened_package
from binheft.ledger.pairing import pair_paths
from binheft.model.arrays import Ints, ints
from binheft.model.names import to_text
from binheft.model.size import Companions
from binheft.model.strings import Status, StringRow, StringsResult, StringTable

_NO_COMPANIONS = Companions()
_STATUS_ORDER = (None, "survived", "added", "removed")


@dataclass(frozen=True)
class _Listing:
    rows: list[StringRow] = field(default_factory=list)
    texts: list[bytes] = field(default_factory=list)
    units: list[str] = field(default_factory=list)
    """The bytes and the compile unit of each row, by which to find it in the sources."""
    notes: Sequence[str] = ()

    def __add__(self, other: _Listing) -> _Listing:
        return _Listing(self.rows + other.rows, self.texts + other.texts, self.units + other.units)


class _Build:
    def __init__(self, path: Path, companions: Companions, with_origins: bool) -> None:
        self.analysis: Analysis = one_analysis(path, companions, with_origins)
        with reading(path):
            self.table: StringTable = string_table(self.analysis)
        self.rows = ints(np.argsort(-self.table.size, kind="stable"))
        self.notes = notes_of(self.analysis, "most owners have no name")

    def only(self, rows: Ints, docs: bool) -> Ints:
        return rows[self.table.doc[rows]] if docs else rows

    def listed(self, docs: bool, status: Status | None) -> _Listing:
        return replace(self.described(self.only(self.rows, docs), status), notes=self.notes)

    def described(self, rows: Ints, status: Status | None) -> _Listing:
        table, ranges = self.table, self.analysis.attribution.at(self.table.position[rows])
        texts = table.text.take(rows).tolist()
        columns = (
            map(to_text, texts),
            table.size[rows].tolist(),
            table.section.names.take(table.section.codes[rows]).texts(),
            self.analysis.names(ranges),
            table.doc[rows].tolist(),
        )
        described = [StringRow(*cells, status=status) for cells in zip(*columns, strict=True)]
        return _Listing(described, texts, units_of(self.analysis, ranges))


def list_strings(
    path: Path,
    companions: Companions = _NO_COMPANIONS,
    docs: bool = False,
    source: Path | None = None,
) -> StringsResult:
    """Of a binary, or of each in a package."""
    with _binaries(path, companions) as files:
        parts = {
            name: _Build(file, companions, source is not None).listed(docs, None)
            for name, file in files.items()
        }
    return _result(path.name, None, docs, parts, source)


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
    plain, parts = Companions(arch=companions.arch), {}
    with _binaries(before_path, plain) as old, _binaries(after_path, companions) as new:
        pairs = pair_paths(list(old), list(new))
        if len(old) == len(new) == 1:
            pairs = dict(zip(new, old, strict=True))
        for name, file in new.items():
            before = _Build(old[pairs[name]], plain, source is not None) if name in pairs else None
            parts[name] = _compared(before, _Build(file, companions, True), docs)
        for name in [name for name in old if name not in pairs.values()]:
            parts[name] = _Build(old[name], plain, source is not None).listed(docs, "removed")
    names = [path.name for path in (before_path, after_path)]
    first, second = names if names[0] != names[1] else (str(before_path), str(after_path))
    return _result(first, second, docs, parts, source)


@contextmanager
def _binaries(path: Path, companions: Companions) -> Iterator[dict[str, Path]]:
    """By their names in a package. A file by itself has the empty name."""
    if package_among([path], companions, LinkOptions()):
        with opened_package(path, companions.arch) as package:
            yield package.binaries
    else:
        yield {"": path}


def _compared(before: _Build | None, after: _Build, docs: bool) -> _Listing:
    survived, added, removed = _paired(before, after) if before else (ints(), after.rows, ints())
    survived, added = after.only(survived, docs), after.only(added, docs)
    present = after.described(survived, "survived") + after.described(added, "added")
    positions = after.table.position[np.append(survived, added)]
    present = replace(present, rows=_with_causes(present.rows, after.analysis, positions))
    present += before.described(before.only(removed, docs), "removed") if before else _Listing()
    return replace(present, notes=after.notes)


def _result(
    name: str, after_name: str | None, docs: bool, parts: dict[str, _Listing], source: Path | None
) -> StringsResult:
    rows = [
        replace(row, binary=binary) if binary else row
        for binary, part in parts.items()
        for row in part.rows
    ]
    notes = (
        parts[""].notes if "" in parts else notes_by_binary({n: p.notes for n, p in parts.items()})
    )
    if source is not None:
        texts = [text for part in parts.values() for text in part.texts]
        places, remarks = locate(texts, [u for part in parts.values() for u in part.units], source)
        notes = [*notes, *remarks]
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


def _with_causes(rows: list[StringRow], analysis: Analysis, positions: Ints) -> list[StringRow]:
    if not rows:
        return rows
    program = program_of(analysis, LinkOptions())
    atoms = program.atoms.at(positions)
    causes, explained = Causes(program, atoms), []
    for row, atom in zip(rows, atoms.tolist(), strict=True):
        cause, fix = causes.of(atom) if atom >= 0 else ("", "")
        explained.append(replace(row, cause=cause, fix=fix if row.doc else ""))
    return explained
