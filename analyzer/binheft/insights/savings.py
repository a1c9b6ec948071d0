"""Running every finding over a program, or over each binary of a package."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from binheft.formats.go import is_go
from binheft.graph.program import LinkOptions, Program
from binheft.graph.reading import package_among, program_of, read_program
from binheft.insights import (
    checks,
    docs,
    duplicates,
    dynamic,
    exports,
    families,
    initializers,
    run_time,
    stripping,
    unreferenced,
    writable,
)
from binheft.insights.findings import Survey
from binheft.insights.gpu import gpu_findings
from binheft.insights.hints import hints_for
from binheft.insights.items import first_and_others, notes_by_binary, program_notes
from binheft.insights.packaged import package_findings
from binheft.ledger.analysis import Analysis
from binheft.ledger.packages import Package, opened_package
from binheft.model.savings import Finding, Hint, LeftOut, Savings, folded_items
from binheft.model.size import Companions

# Bytes that two findings could name go to the earlier, so those that are counted come first.
FINDINGS: tuple[Callable[[Survey], list[Finding]], ...] = (
    unreferenced.unreferenced,
    duplicates.identical_functions,
    dynamic.packable_relocations,
    stripping.debug_tables,
    dynamic.calls_to_itself,
    dynamic.leftovers,
    docs.doc_strings,
    checks.function_signatures,
    checks.source_paths,
    exports.exported_data,
    duplicates.duplicate_data,
    writable.zero_data,
    run_time.unwind_tables,
    run_time.type_information,
    families.template_families,
    writable.pointer_tables,
    initializers.static_initializers,
    exports.leaked_exports,
    exports.exported_symbols,
)
# The advice of the others is for the compilers and linkers of C, C++ and Rust.
_FOR_GO = (stripping.debug_tables,)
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
    """Of a linked file, a package, or objects and archives in link order.

    `top` is how many items of each finding are named, or 0 for all.
    """
    options = LinkOptions(roots, whole_archive, linker)
    if path := package_among(paths, companions, options):
        with opened_package(path, companions.arch, with_download=not path.is_dir()) as package:
            return _of_package(package, companions, top)
    return _of_program(read_program(paths, companions, options), top)


def savings_of(analysis: Analysis, top: int) -> Savings:
    return _of_program(program_of(analysis, LinkOptions()), top)


def _of_program(program: Program, top: int, place: str = "") -> Savings:
    survey = Survey(program, top)
    finders = _FOR_GO if is_go(program.image) else FINDINGS
    findings = [finding for find in finders for finding in find(survey)]
    findings += _folded(gpu_findings(program.image), top)
    notes = (*program_notes(program), *survey.notes)
    hints, firmware = tuple(hints_for(program, place)), bool(program.image.firmware)
    return Savings(program.name, program.method, _ranked(findings), notes, hints, firmware)


def _ranked(findings: Iterable[Finding]) -> tuple[Finding, ...]:
    return tuple(sorted(findings, key=lambda finding: (not finding.counted, -finding.bytes)))


def _folded(findings: Iterable[Finding], top: int) -> list[Finding]:
    return [replace(finding, items=folded_items(finding.items, top)) for finding in findings]


def _of_binary(companions: Companions, top: int, file: Path, name: str) -> Savings:
    return _of_program(read_program([file], companions, LinkOptions()), top, name)


def _of_package(package: Package, companions: Companions, top: int) -> Savings:
    parts = package.each(partial(_of_binary, companions, top))
    alike: dict[tuple[str, str, LeftOut | None], dict[str, Finding]] = defaultdict(dict)
    hinted: dict[Hint, list[str]] = defaultdict(list)
    for name, part in parts.items():
        for finding in part.findings:
            alike[finding.kind, finding.fix, finding.left_out][name] = finding
        for hint in part.hints:
            hinted[hint].append(name)
    kinds = Counter(kind for kind, *_ in alike)
    findings = [_together(own, top, kinds[kind] > 1) for (kind, *_), own in alike.items()]
    findings += _folded(package_findings(package), top)
    hints = tuple(replace(hint, binaries=tuple(names)) for hint, names in hinted.items())
    notes = notes_by_binary({name: part.notes for name, part in parts.items()})
    method = "From each binary by itself, unpacked: the download falls by less."
    return Savings(package.path.name, method, _ranked(findings), (*package.notes, *notes), hints)


def _together(by_binary: Mapping[str, Finding], top: int, says_where: bool) -> Finding:
    findings = list(by_binary.values())
    where = f", in {first_and_others(list(by_binary))}" * says_where
    items = (replace(item, binary=name) for name, own in by_binary.items() for item in own.items)
    return replace(
        findings[0],
        title=findings[0].title + where,
        bytes=sum(finding.bytes for finding in findings),
        file=sum(finding.file for finding in findings),
        vm=sum(finding.vm for finding in findings),
        exact=all(finding.exact for finding in findings),
        items=folded_items(items, top),
        classes=sum((Counter(finding.classes) for finding in findings), Counter[str]()),
    )
