"""Every finding that `binheft savings` counts, beside what following its printed advice saves.

python -m benchmarks.predictions [--subject NAME] [--toolchain NAME] [--collected]

Exits with 1 if an exact figure is off by over 2%, or an estimate by over 10%, however small it is,
or if a finding is still counted once its advice was followed. Builds stay in .cache/predictions.
"""

import argparse
import re
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from benchmarks.libraries import HELD_OUT, SUBJECTS
from benchmarks.subjects import CACHE, TOOLCHAINS, Sources, build, run
from binheft.insights.savings import find_savings
from binheft.model.savings import Finding, Savings

DATA_SECTIONS = r"\.(rodata|rdata|data|bss|tdata|tbss)|__(const|cstring|literal|data|bss|common)"
_CODE = r"\.text|__text"
_TABLES = (
    r"\.(eh_frame|gcc_except|rela?\.|relr\.|plt|got|dyn|gnu\.(hash|version)|hash|[pxi]data|reloc)"
    r"|__(unwind_info|eh_frame|gcc_except|stub|got|la_symbol)"
)
# The sections that shrink by each finding. What else a stripped file loses is its symbol table.
_SECTIONS = {
    "unreferenced-data": DATA_SECTIONS,
    "unreferenced-code": _CODE,
    "unreferenced-tables": _TABLES,
    "identical-functions": _CODE,
    "identical-function-tables": _TABLES,
    "packable-relocations": _TABLES,
    "debug-info": r"\.debug",
    "symbol-table": r"\.debug",
}
_LEVERS = ("collect", "fold", "pack-relocations", "strip")
_AS_CLANG_SPELLS = {"/Gy": "-ffunction-sections", "/Gw": "-fdata-sections"}
_EXACT, _ESTIMATE = 0.02, 0.1
_NATIVE = ("gcc", "gcc-lld", "clang")


@dataclass(frozen=True)
class Followed:
    kind: str
    saved: int
    from_image: Finding | None
    from_objects: Finding | None
    afterwards: Finding | None

    @property
    def is_missed(self) -> bool:
        return bool(self.afterwards and self.afterwards.counted) or any(
            abs(own.bytes - self.saved) > (_EXACT if own.exact else _ESTIMATE) * self.saved
            for own in (self.from_image, self.from_objects)
            if own and own.counted
        )


def size_of(path: Path, sections: str, stored: bool = False) -> int:
    """Of the sections whose names start like this pattern, as llvm-readobj gives them."""
    total, name = 0, ""
    in_pe = "RawDataSize:" if stored else "VirtualSize:"
    size_field = in_pe if path.suffix == ".dll" else "Size:"
    for line in run("llvm-readobj-19", "--sections", path).splitlines():
        field, _, value = line.strip().partition(" ")
        if field == "Name:":
            name = value
        elif field == size_field and re.match(sections, name):
            total += int(value, 0)
    return total


def advised_flags(fix: str, verb: str) -> list[str]:
    """As a reader would take them from the sentence."""
    words = re.search(rf"{verb} with((?: [-/][^ ]*[^ .])+)", fix, re.IGNORECASE)
    return [_AS_CLANG_SPELLS.get(word, word) for word in words[1].split()] if words else []


def _by_kind(savings: Savings) -> dict[str, Finding]:
    return {own.kind: own for own in savings.findings}


def _saved(kind: str, before: Path, after: Path) -> int:
    sections, stored = _SECTIONS[kind], kind in ("debug-info", "symbol-table")
    saved = size_of(before, sections, stored) - size_of(after, sections, stored)
    return before.stat().st_size - after.stat().st_size - saved if kind == "symbol-table" else saved


def follow_advice(subject: str, toolchain: str, collected: bool) -> Iterator[Followed]:
    """All figures are those for the first build. Each lever is pulled on top of the earlier."""
    tools = TOOLCHAINS[toolchain]
    built = partial(build, SUBJECTS[subject], toolchain, CACHE / "predictions" / subject)
    collecting = "/OPT:REF" if toolchain == "clang-msvc" else "-Wl,--gc-sections"
    start = (["-ffunction-sections"], [collecting]) if collected else ([], [])
    first = built(*start)
    from_image = _by_kind(find_savings([first.library]))
    from_objects = _by_kind(find_savings(first.inputs, linker=tools.linker_name))
    counted = [own for own in (*from_image.values(), *from_objects.values()) if own.counted]
    if unchecked := {own.lever for own in counted} - {*_LEVERS}:
        raise RuntimeError(f"counted, but never followed: {unchecked}")
    before, (compiling, linking) = first.library, start
    for lever in _LEVERS:
        fix = next((own.fix for own in counted if own.lever == lever), None)
        if fix is None:
            continue
        if lever == "strip":
            before, (compiling, linking) = first.library, start
        compiling = [*compiling, *advised_flags(fix, "compile")]
        linking = [*linking, *advised_flags(fix, "link")]
        after = built(compiling, linking).library
        left = _by_kind(find_savings([after]))
        for kind, own in (from_objects | from_image).items():
            if own.lever == lever and kind in _SECTIONS:
                figures = (found.get(kind) for found in (from_image, from_objects, left))
                yield Followed(kind, _saved(kind, before, after), *figures)
        before = after


def _figure(finding: Finding | None, saved: int = 0) -> str:
    """In brackets if it is not in the total."""
    if finding is None:
        return ""
    figure = f"{'' if finding.exact else '~'}{finding.bytes:,}"
    figure += f" ({finding.bytes / saved - 1:+.1%})" if saved > 0 else ""
    return figure if finding.counted else f"[{figure} {finding.left_out}]"


def _toolchains_for(subject: str) -> Sequence[str]:
    """Only a program can have a fixed address, and LLVM's archives are for this machine alone."""
    if isinstance(SUBJECTS[subject], Sources):
        return [name for name in TOOLCHAINS if name != "gcc-fixed"]
    return [*_NATIVE, "gcc-fixed", *["gcc-arm64", "clang-arm64"] * (subject == "libstdc++")]


def _print_row(*cells: str) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


def main() -> int:
    parser = argparse.ArgumentParser(description="Check predicted savings against real builds.")
    parser.add_argument("--subject", action="append", choices=SUBJECTS)
    parser.add_argument("--toolchain", action="append", choices=TOOLCHAINS)
    parser.add_argument(
        "--collected", action="store_true", help="start from function sections, collected"
    )
    arguments, misses = parser.parse_args(), 0
    titles = ("saved", "from the image", "from objects", "afterwards", "verdict")
    _print_row("subject", "toolchain", "finding", *titles)
    print("|---|---|---|--:|--:|--:|--:|---|")
    for subject in arguments.subject or SUBJECTS:
        name = subject + " (held out)" * (subject in HELD_OUT)
        for toolchain in _toolchains_for(subject):
            # For Mach-O that leaves no flag to add.
            is_done = arguments.collected and TOOLCHAINS[toolchain].suffix == ".dylib"
            if is_done or toolchain not in (arguments.toolchain or TOOLCHAINS):
                continue
            for own in follow_advice(subject, toolchain, arguments.collected):
                figures = (_figure(one, own.saved) for one in (own.from_image, own.from_objects))
                cells = (f"{own.saved:,}", *figures, _figure(own.afterwards))
                _print_row(name, toolchain, own.kind, *cells, "MISS" * own.is_missed)
                misses += own.is_missed
    print(f"\n{misses} missed.")
    return int(misses > 0)


if __name__ == "__main__":
    sys.exit(main())
