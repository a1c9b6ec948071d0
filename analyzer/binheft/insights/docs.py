"""Documentation that a binary carries."""

from __future__ import annotations

import numpy as np

from binheft.graph.merging import merged_twins
from binheft.graph.program import quoted
from binheft.insights.findings import Survey, ranked_items
from binheft.insights.literals import doc_flags
from binheft.model.arrays import Ints
from binheft.model.savings import Finding


def doc_strings(survey: Survey) -> list[Finding]:
    program, literals = survey.program, survey.program.literals
    atom = program.atoms.at(literals.position)
    first_copy = merged_twins(program) == np.arange(len(program.atoms))
    present = np.append(survey.unclaimed & first_copy, False)[atom]
    rows = np.flatnonzero(present & doc_flags(program.texts, literals, program.symbols))
    if not len(rows):
        return []
    survey.unclaimed[atom[rows]] = False

    def describe(shown: Ints) -> list[tuple[str, str]]:
        holders = atom[rows[shown]]
        names = [
            program.name_of(holder)
            if program.atoms.named[holder]
            else quoted(program.texts.raw(row))
            for holder, row in zip(holders.tolist(), rows[shown].tolist(), strict=True)
        ]
        return list(zip(names, program.origins_of(holders), strict=True))

    total = int(literals.size[rows].sum())
    fix = (
        "Pass each through a macro that a release build defines as an empty string; then "
        "binheft strings BEFORE AFTER --docs lists those that are still there, and why."
    )
    items = tuple(ranked_items(literals.size[rows], describe, survey.top))
    return [
        Finding(
            "doc-strings",
            "Doc strings and other long prose",
            total,
            total,
            total,
            False,
            fix,
            items,
        )
    ]
