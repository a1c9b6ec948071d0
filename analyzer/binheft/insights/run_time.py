"""The tables that exceptions, backtraces and dynamic casts need."""

import numpy as np

from binheft.insights.findings import WORTH_A_FINDING, Survey, pulling
from binheft.levers.table import NO_EXCEPTIONS, NO_RTTI, NO_UNWIND_TABLES, PANIC_ABORT
from binheft.levers.toolchain import Compiler
from binheft.model.image import Kind
from binheft.model.platforms import Format
from binheft.model.savings import Finding, LeftOut
from binheft.model.sections import Class


def unwind_tables(survey: Survey) -> list[Finding]:
    program, atoms, toolchain = survey.program, survey.program.atoms, survey.program.toolchain
    # The ABIs of Windows and macOS require them.
    if not program.image.linked or toolchain.format != Format.ELF:
        return []
    handlers = (atoms.classes == Class.UNWIND) & ~survey.leaving
    size = survey.entries_of(~survey.leaving, Kind.UNWIND) + survey.room_of(handlers)
    title, advice = "Unwind tables", pulling(NO_UNWIND_TABLES, toolchain, LeftOut.BEHAVIOUR)
    if handlers.any() and advice:
        # The compiler writes them for all that an exception could pass through, come what may.
        lever = PANIC_ABORT if toolchain.compiler == Compiler.RUSTC else NO_EXCEPTIONS
        title = "Unwind and exception tables"
        advice = pulling(
            lever, toolchain, LeftOut.PART, f"{{}} Then {advice.fix[0].lower()}{advice.fix[1:]}"
        )
    return survey.of_sections("unwind-tables", title, advice, size)


def type_information(survey: Survey) -> list[Finding]:
    program, atoms = survey.program, survey.program.atoms
    rows = np.flatnonzero((atoms.kind == Kind.RTTI) & survey.unclaimed)
    if atoms.size[rows].sum() < WORTH_A_FINDING:
        return []
    advice = pulling(NO_RTTI, program.toolchain, LeftOut.PART)
    return survey.of_atoms("type-information", "Run-time type information", advice, rows)
