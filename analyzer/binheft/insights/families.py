"""Function templates that were instantiated many times."""

from __future__ import annotations

import re

import numpy as np

from binheft.graph.names import template_stems
from binheft.insights.findings import Advice, Survey, finding_of
from binheft.insights.items import plain_items
from binheft.ledger.demangle import display_name
from binheft.ledger.qualified import family_of
from binheft.model.arrays import Bools, Ints, batches, ints, offsets_of, sum_by
from binheft.model.names import Names
from binheft.model.savings import Finding, LeftOut

_FEWEST_INSTANCES = 4
_SMALLEST_FAMILY = 1024
_BATCH = 1 << 20
_NAME_IN_BRACKETS = re.compile(r"\((?:__\w+ )?\*\w")


def template_families(survey: Survey) -> list[Finding]:
    program, atoms = survey.program, survey.program.atoms
    rows = np.flatnonzero(survey.unclaimed & atoms.is_code & atoms.named & ~program.plumbing)
    raw = program.symbols.name.take(atoms.symbol[rows])
    # Demangling is slow, so first drop the names whose template is too rare to make a family.
    stem, stems = template_stems(raw).unique()
    likely = _large(stem, atoms.size[rows], len(stems)) & (stems.lengths > 0)[stem]
    rows, raw = rows[likely], raw.take(likely)
    families = _families([display_name(name) for name in raw.tolist()])
    family, names = Names.of(families).unique()
    chosen = _large(family, atoms.size[rows], len(names))
    chosen &= (names.lengths > 0)[family]
    rows, family = rows[chosen], family[chosen]
    if not len(rows):
        return []
    survey.unclaimed[rows] = False
    count = ints(np.bincount(family, minlength=len(names)))
    size, names = sum_by(family, atoms.size[rows], len(names))[count > 0], names.take(count > 0)
    items = plain_items(names, size, survey.top, count[count > 0])
    fix = (
        "Move what does not depend on the template's arguments into one plain function, or pass "
        "a pointer or function reference in place of a type."
    )
    title, classes = "Templates with many instantiations", {"code": int(size.sum())}
    advice, exact = Advice(fix, LeftOut.PART), not atoms.inferred[rows].any()
    return finding_of("template-families", title, advice, items, classes, exact=exact)


def _large(group: Ints, size: Ints, count: int) -> Bools:
    many = np.bincount(group, minlength=count) >= _FEWEST_INSTANCES
    return (many & (sum_by(group, size, count) >= _SMALLEST_FAMILY))[group]


def _families(names: list[str]) -> list[str]:
    """`family_of` each name, worked out once for all that differ only inside their brackets."""
    texts, known, families = Names.of(names), dict[bytes | str, str](), []
    for rows in batches(texts.lengths, _BATCH):
        for name, outside in zip(names[rows], _outside_brackets(texts.take(rows)), strict=True):
            # Here a bracket has no partner, or what it holds is part of the family's name.
            odd = name[0] == "<" or "operator<" in name or "operator>" in name or "->" in name
            odd = odd or "`" in name or bool(_NAME_IN_BRACKETS.search(name))
            key = name if odd else outside
            if key not in known:
                known[key] = family_of(name)
            # A plain function that takes a template is a family of its own.
            families.append(known[key] if "<>" in known[key] else "")
    return families


def _outside_brackets(names: Names) -> list[bytes]:
    """`names` must lie end to end."""
    text = names.blob[names.starts[0] : names.starts[-1] + names.lengths[-1]]
    starts = names.starts - names.starts[0]
    opens = (text == ord("<")) | (text == ord("("))
    steps = opens.view(np.int8) - ((text == ord(">")) | (text == ord(")"))).view(np.int8)
    depth = np.cumsum(steps, dtype=np.int32) - opens
    depth -= np.repeat(depth[starts], names.lengths)
    kept = depth <= 0
    lengths = np.add.reduceat(kept, starts, dtype=np.int64)
    return Names(text[kept], offsets_of(lengths), lengths).tolist()
