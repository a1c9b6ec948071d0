"""Data that costs more than its size: zeros stored in the file, and pointers to relocate."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from binheft.insights.findings import Advice, Survey
from binheft.insights.margins import PAGE
from binheft.model.arrays import distinct, ints
from binheft.model.platforms import Format
from binheft.model.savings import Finding, LeftOut
from binheft.model.sections import Class, SectionFlag
from binheft.model.units import format_size

_SMALLEST_ZEROED = 256
_ZERO_SHARE = 0.9
_FEWEST_POINTERS = 16


def zero_data(survey: Survey) -> list[Finding]:
    program, atoms = survey.program, survey.program.atoms
    rows = np.flatnonzero(survey.unclaimed & (atoms.classes == Class.DATA))
    rows = rows[program.stored(rows) >= _SMALLEST_ZEROED]
    content = program.contents(rows)
    spans = zip(content.starts.tolist(), content.lengths.tolist(), strict=True)
    # Counted in words, or a table of small integers would be mostly zeros too.
    blank = 4 * ints(
        [
            size // 4 - np.count_nonzero(content.blob[at : at + size // 4 * 4].view("u4"))
            for at, size in spans
        ]
    )
    # A pointer that the loader fills in may be zero in the file.
    pointers = np.bincount(program.references_from(rows)[0], minlength=len(rows))
    blank -= pointers * program.image.pointer_size
    mostly = blank >= _ZERO_SHARE * content.lengths
    advice = Advice(
        "Leave it all zero and set the few other fields at run time, so that it moves to .bss "
        "and takes no room in the file."
    )
    title = "Writable data that is all or mostly zeros"
    found = survey.of_atoms("zero-data", title, advice, rows[mostly], size=blank[mostly])
    return [replace(finding, vm=0) for finding in found]


def pointer_tables(survey: Survey) -> list[Finding]:
    program, atoms, image = survey.program, survey.program.atoms, survey.program.image
    if image.fixed_address:
        return []
    source = (image.pointers if image.linked else program.references).source
    holder = atoms.at(source)
    relocated = atoms.is_data & (
        image.sections.has(SectionFlag.WRITABLE)[atoms.section] | (image.format != Format.ELF)
    )
    count = np.bincount(holder[holder >= 0], minlength=len(atoms))
    tables = (
        survey.unclaimed & relocated & (count >= _FEWEST_POINTERS) & (atoms.named | image.linked)
    )
    inside = source[np.append(tables, False)[holder]]
    if image.linked and len(inside):
        dirtied = format_size(len(distinct(image.sections.address_of(inside) // PAGE)) * PAGE)
        # Windows shares a relocated DLL's pages between processes.
        each = " in each process" * (image.format != Format.PE)
        survey.notes.append(
            f"Relocating the {len(inside):,} pointers in its tables dirties {dirtied}{each}."
        )
    title = "Tables of pointers that the loader relocates"
    advice = Advice(
        "Store offsets or fixed-size char arrays in place of pointers, so that the pages stay "
        "clean and shared.",
        LeftOut.PART,
    )
    rows = np.flatnonzero(tables)
    return survey.of_atoms(
        "pointer-tables", title, advice, rows, exact=True, count=ints(count[rows])
    )
