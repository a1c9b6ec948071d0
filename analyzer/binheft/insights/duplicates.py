"""Read-only data and functions that are there more than once."""

from __future__ import annotations

import numpy as np

from binheft.graph.copies import copies, functions, handling_exceptions, listing_types
from binheft.graph.passengers import of_c_library
from binheft.graph.roots import Root
from binheft.insights.findings import ALREADY, Advice, Survey, pulling
from binheft.insights.margins import bounded, shifting_padding
from binheft.levers.table import FOLD, MERGE_CONSTANTS
from binheft.levers.toolchain import Compiler, Linker
from binheft.model.arrays import Ints, among, distinct
from binheft.model.savings import Finding, LeftOut
from binheft.model.sections import Class
from binheft.model.symbols import SymbolFlag

_SMALLEST_CONSTANT = 16
_LEFT_BY_FOLDING = 0.0025
_FOLD_AS_PREDICTED = (Linker.LLD, Linker.LINK, Linker.LLD_LINK)
"""Other linkers have other rules, so with them the figure is that of a change to lld."""


def duplicate_data(survey: Survey) -> list[Finding]:
    program, atoms = survey.program, survey.program.atoms
    whole = (atoms.named | atoms.is_text) & survey.first_copies & survey.unclaimed
    # The loader fills a copied import in, and what is always kept is not the user's to share.
    whole &= ~atoms.of_symbols(program.symbols.has(SymbolFlag.IMPORTED)) & ~of_c_library(program)
    whole &= program.root != Root.RETAINED
    found = copies(
        program, whole & (atoms.classes == Class.RODATA) & (atoms.size >= _SMALLEST_CONSTANT)
    )
    fix = (
        "Define each once: a static const in a header is copied into every file, and an inline "
        "constexpr or extern const is not."
    )
    if flags := MERGE_CONSTANTS.flags(program.toolchain):
        fix += f" Some merge with {flags}."
    if program.toolchain.compiler == Compiler.RUSTC:
        fix = "Define each once, as a static: a const is copied into every crate that uses it."
    title = "Further copies of the same constants and strings"
    return survey.of_atoms(
        "duplicate-data", title, Advice(fix), found.rows, exact=True, group=found.group
    )


def identical_functions(survey: Survey) -> list[Finding]:
    program, toolchain = survey.program, survey.program.toolchain
    left_out = None if toolchain.linker in _FOLD_AS_PREDICTED else LeftOut.TOOLCHAIN
    advice = pulling(FOLD, toolchain, left_out)
    # For mingw each function's section bears its name, and lld folds only sections of one name.
    if advice is None or not program.complete or toolchain.mingw:
        return []
    sizes, handling = program.atoms.size, handling_exceptions(program)
    candidates = survey.unclaimed & functions(program) & ~of_c_library(program)
    # For ELF, lld folds none that has an exception table. For PE, those whose tables are equal.
    rows, group = copies(program, candidates & ~handling)
    maybe = _in_further_copies(sizes[candidates & handling & toolchain.linker.microsoft])
    margins = {"functions with exception tables may fold too": maybe}
    margins |= shifting_padding(program, candidates)
    if toolchain.linker.microsoft and program.image.linked:
        # These linkers fold by default, and then leave a few whose difference does not show.
        folded = sizes[rows].sum() < _LEFT_BY_FOLDING * sizes[program.atoms.is_code].sum()
        advice = pulling(FOLD, toolchain, LeftOut.DONE, ALREADY) if folded else advice
    title = "Further copies of identical functions"
    found = survey.of_atoms("identical-functions", title, advice, rows, group=group, padded=True)
    findings = bounded(found, margins)
    if program.image.linked:
        gone = np.zeros(len(program.atoms), bool)
        gone[rows] = True
        # Clang says that the address of an exception table does not matter, so those fold too.
        labels = program.symbols.position[program.symbols.name.startswith(b"GCC_except_table")]
        tables = survey.unclaimed & among(program.atoms.position, labels)
        gone[copies(program, tables).rows] = True
        # One that lists types holds its distance to each, which hides whether it is a copy.
        maybe = _in_further_copies(sizes[tables & ~gone & listing_types(program)])
        title = "Unwind records of identical functions"
        found = survey.of_tables("identical-function-tables", title, advice, gone)
        findings += bounded(found, {"exception tables that list types may fold too": maybe})
    return findings


def _in_further_copies(sizes: Ints) -> int:
    """If all of one size were equal."""
    return int(sizes.sum() - distinct(sizes).sum())
