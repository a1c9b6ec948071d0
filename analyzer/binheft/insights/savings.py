"""Running every finding over a program."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from pathlib import Path

from binheft.graph.program import LinkOptions
from binheft.graph.reading import read_program
from binheft.insights import docs, duplicates, families, overhead, unreferenced, writable
from binheft.insights.findings import Survey
from binheft.model.savings import Finding, Savings
from binheft.model.size import Companions

# Bytes that two findings could name go to the earlier.
FINDINGS: tuple[Callable[[Survey], list[Finding]], ...] = (
    unreferenced.unreferenced,
    docs.doc_strings,
    unreferenced.exported_data,
    duplicates.duplicate_data,
    duplicates.identical_functions,
    writable.zero_data,
    overhead.debug_tables,
    families.template_families,
    writable.pointer_tables,
    overhead.static_initializers,
    overhead.exported_symbols,
)
_NO_COMPANIONS = Companions()


def find_savings(
    paths: Sequence[Path],
    roots: Sequence[str] = (),
    companions: Companions = _NO_COMPANIONS,
    *,
    whole_archive: bool = False,
    linker: str | None = None,
    top: int = 20,
) -> Savings:
    """Of one linked file, or of objects and archives in link order. `top` is items a finding."""
    program = read_program(paths, companions, LinkOptions(roots, whole_archive, linker))
    survey = Survey(program, top)
    findings = [finding for find in FINDINGS for finding in find(survey)]
    findings.sort(key=lambda finding: (not finding.counted, -finding.bytes))
    return Savings(program.name, program.method, tuple(findings), (*program.notes, *survey.notes))
