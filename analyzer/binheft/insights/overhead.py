"""What a linked file carries beside its code and data: start-up work, exports, debug tables."""

from __future__ import annotations

import numpy as np

from binheft.insights.findings import Survey, ranked_items
from binheft.ledger.demangle import display_name
from binheft.model.arrays import Bools, Ints, factorize
from binheft.model.savings import Finding
from binheft.model.sections import Class
from binheft.model.symbols import SymbolFlag

_FROM_THE_RUNTIME = (b"frame_dummy", b"register_frame_ctor", b"__gcc_register_frame")
_DEBUG_PREFIXES = (
    b".debug", b".zdebug", b".rela.debug", b".rel.debug", b".stab", b".gdb_index", b"__debug",
    b"__DWARF", b".gnu_debugdata",
)  # fmt: skip
# ELF: symbol, version and hash entries. PE: address, name pointer and ordinal. Mach-O: nlist, trie.
_EXPORT_ENTRY = {"ELF": 30, "PE": 10, "Mach-O": 24}


def static_initializers(survey: Survey) -> list[Finding]:
    program = survey.program
    rows = program.initializers[survey.unclaimed[program.initializers]]
    boilerplate = np.append(program.symbols.name.equals(*_FROM_THE_RUNTIME), False)
    rows = rows[~boilerplate[program.atoms.symbol[rows]]]
    return survey.finding(
        "static-initializers",
        f"Static initialisers, run at every load ({len(rows):,})",
        "Make the objects that they build constexpr or constinit (std::string_view for "
        "std::string), or build them on first use in a function.",
        rows,
        exact=True,
        counted=False,
    )


def exported_symbols(survey: Survey) -> list[Finding]:
    image = survey.program.image
    symbols = image.symbols
    rows = np.flatnonzero(symbols.has(SymbolFlag.EXPORTED))
    if not image.linked or not len(rows):
        return []
    names = symbols.name.take(rows)
    names = names.take(factorize(names.hashes())[1])
    size = names.lengths + 1 + _EXPORT_ENTRY.get(image.format, 2)

    def describe(shown: Ints) -> list[tuple[str, str]]:
        return [(display_name(name), "") for name in names.take(shown).tolist()]

    total, items = int(size.sum()), tuple(ranked_items(size, describe, survey.top))
    title = f"Names and table entries of exported symbols ({len(names):,})"
    fix = survey.program.toolchain.hiding
    return [Finding("exported-symbols", title, total, total, total, False, fix, items, False)]


def debug_tables(survey: Survey) -> list[Finding]:
    image = survey.program.image
    sections = image.sections
    if not image.linked:
        return []
    # The link to a separate debug file is what stripping leaves behind.
    removable = (sections.classes == Class.DEBUG) & ~sections.name.startswith(b".gnu_debuglink")
    debug = removable & (
        sections.name.startswith(*_DEBUG_PREFIXES) | sections.label.startswith(*_DEBUG_PREFIXES)
    )

    def finding(kind: str, title: str, chosen: Bools, exact: bool) -> list[Finding]:
        rows = np.flatnonzero(chosen & (sections.file_size > 0))
        if not len(rows):
            return []
        size = sections.file_size[rows]
        items = ranked_items(
            size,
            lambda shown: [(n, "") for n in sections.label.take(rows[shown]).texts()],
            survey.top,
        )
        total, vm = int(size.sum()), int(sections.vm_size[rows].sum())
        return [
            Finding(
                kind,
                title,
                total,
                total,
                vm,
                exact,
                survey.program.toolchain.stripping,
                tuple(items),
            )
        ]

    # Mach-O's one table also has the imports and exports, which stay.
    return [
        *finding("debug-info", "Debug information", debug, True),
        *finding("symbol-table", "Symbol table", removable & ~debug, image.format != "Mach-O"),
    ]
