"""The literals of one build, or what became of them in another."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from binheft.formats.binary import reading
from binheft.graph.program import LinkOptions, notes_of
from binheft.graph.reading import one_analysis, program_of
from binheft.insights.literals import string_table
from binheft.insights.sources import locate
from binheft.insights.survivors import Causes
from binheft.ledger.analysis import Analysis
from binheft.ledger.demangle import display_name
from binheft.model.arrays import Ints, containing, ints
from binheft.model.names import to_text
from binheft.model.size import Companions
from binheft.model.strings import Status, StringRow, StringsResult, StringTable

_NO_COMPANIONS = Companions()


class _Build:
    def __init__(self, path: Path, companions: Companions, with_origins: bool) -> None:
        self.analysis: Analysis = one_analysis(path, companions, with_origins)
        with reading(path):
            self.table: StringTable = string_table(self.analysis)
        self.rows = ints(np.argsort(-self.table.size, kind="stable"))
        self.notes = notes_of(self.analysis, "most owners have no name")

    def only(self, rows: Ints, docs: bool) -> Ints:
        return rows[self.table.doc[rows]] if docs else rows

    def described(self, rows: Ints, status: Status | None) -> list[StringRow]:
        table = self.table
        texts = table.text.take(rows).tolist()
        sections = table.section.names.take(table.section.codes[rows]).texts()
        owners = table.owner.names.take(table.owner.codes[rows]).tolist()
        shown = {owner: display_name(owner) for owner in set(owners)}
        columns = zip(
            texts,
            table.size[rows].tolist(),
            sections,
            owners,
            table.doc[rows].tolist(),
            strict=True,
        )
        return [
            StringRow(to_text(text), size, section, shown[owner], doc, status)
            for text, size, section, owner, doc in columns
        ]

    def units(self, rows: Ints) -> Sequence[str]:
        ranges, units = self.analysis.attribution, self.analysis.ledger.labels["unit"]
        row = containing(ranges.position, ranges.position + ranges.size, self.table.position[rows])
        return units.names.take(units.codes[row]).texts()


def list_strings(
    path: Path,
    companions: Companions = _NO_COMPANIONS,
    docs: bool = False,
    source: Path | None = None,
) -> StringsResult:
    build = _Build(path, companions, source is not None)
    chosen = build.only(build.rows, docs)
    rows, remarks = _located(build.described(chosen, None), source, [(build, chosen)])
    notes = (*build.notes, *remarks)
    return StringsResult(path.name, None, docs, tuple(rows), source is not None, notes)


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
    before = _Build(before_path, Companions(arch=companions.arch), source is not None)
    after = _Build(after_path, companions, True)
    survived, added, removed = _paired(before, after)
    survived, added = after.only(survived, docs), after.only(added, docs)
    removed, present = before.only(removed, docs), np.append(survived, added)
    rows = after.described(survived, "survived") + after.described(added, "added")
    rows = _with_causes(rows, after.analysis, after.table.position[present])
    rows += before.described(removed, "removed")
    rows, remarks = _located(rows, source, [(after, present), (before, removed)])
    names = [path.name for path in (before_path, after_path)]
    first, second = names if names[0] != names[1] else (str(before_path), str(after_path))
    notes = (*after.notes, *remarks)
    return StringsResult(first, second, docs, tuple(rows), source is not None, notes)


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
    causes, explained = Causes(program), []
    for row, atom in zip(rows, program.atoms.at(positions).tolist(), strict=True):
        cause, fix = causes.of(atom) if atom >= 0 else ("", "")
        explained.append(replace(row, cause=cause, fix=fix if row.doc else ""))
    return explained


def _located(
    rows: list[StringRow], source: Path | None, builds: Sequence[tuple[_Build, Ints]]
) -> tuple[list[StringRow], list[str]]:
    """`builds` has the rows of the tables that `rows` describe, in the same order."""
    if source is None:
        return rows, []
    texts = [text for build, own in builds for text in build.table.text.take(own).tolist()]
    units = [unit for build, own in builds for unit in build.units(own)]
    places, remarks = locate(texts, units, source)
    return [
        replace(row, file=place.file, line=place.line) if place else row
        for row, place in zip(rows, places, strict=True)
    ], remarks
