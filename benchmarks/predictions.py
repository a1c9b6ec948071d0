"""What `binheft savings` predicts, beside what a real rebuild or relink saves.

python -m benchmarks.predictions [--subject NAME] [--toolchain NAME]
    Follows the printed advice of every counted finding, one lever after another.
python -m benchmarks.predictions --data {functions,none} [--subject NAME] [--toolchain NAME]
    Unreferenced data alone, with every toolchain, from a build with those sections of their own.

Builds are kept in .cache/predictions.
"""

import argparse
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from benchmarks.subjects import CACHE, COMPILERS, HELD_OUT, SUBJECTS, Build, Sources, build, run
from binheft.build.runtime import Switches, build_runtime
from binheft.build.toolchains import find_toolchain
from binheft.insights.savings import find_savings
from binheft.ledger.demangle import display_name
from binheft.model.savings import Finding

# What has sections of its own. With `none`, the linker is not asked to collect either.
SPLITS = {
    "none": (),
    "functions": ("-ffunction-sections",),
    "both": ("-ffunction-sections", "-fdata-sections"),
}
RUNTIME_TOOLCHAINS = ("gcc", "clang", "mingw", "clang-cl")
ADVICE_TOOLCHAINS = ("gcc", "gcc-lld", "clang")
DATA_TOOLCHAINS = tuple(name for name in COMPILERS if name not in ("gcc-lld", "gcc-fixed"))
_DATA = r"\.(rodata|rdata|data|bss|tdata|tbss)"
_TABLES = r"\.(eh_frame|gcc_except|rela?\.|relr\.|plt|got|dyn|gnu\.(hash|version)|hash)"
# The sections that shrink by each counted finding. What else the file loses is its symbol table.
_SECTIONS = {
    "unreferenced-data": _DATA,
    "unreferenced-code": r"\.text",
    "unreferenced-tables": _TABLES,
    "identical-functions": r"\.text",
    "identical-function-tables": _TABLES,
    "packable-relocations": _TABLES,
    "debug-info": r"\.debug",
}
_LEVERS = ("collect", "fold", "pack-relocations")


@dataclass(frozen=True)
class Outcome:
    actual: int
    from_objects: int
    from_image: int
    wrongly_dead: tuple[str, ...]
    """Symbols called exactly dead that the relinked image still has."""


@dataclass(frozen=True)
class Followed:
    finding: Finding
    from_objects: Finding | None
    actual: int
    left: int
    """What the same finding still claims afterwards."""


def size_of(path: Path, sections: str) -> int:
    """Of the sections whose names start like this pattern, as llvm-readobj gives them."""
    total, name = 0, ""
    size_field = "VirtualSize:" if path.suffix == ".dll" else "Size:"
    for line in run("llvm-readobj-19", "--sections", path).splitlines():
        field, _, value = line.strip().partition(" ")
        if field == "Name:":
            name = value
        elif field == size_field and re.match(sections, name):
            total += int(value, 0)
    return total


def symbol_names(library: Path) -> Counter[str]:
    """From the symbol table, or else from the map, since lld-link writes no table."""
    link_map = Path(f"{library}.map")
    if library.with_suffix(".pdb").exists():
        rows = (line.split() for line in link_map.read_text().splitlines())
        names = [row[1] for row in rows if len(row) > 3 and row[0][4:5] == ":"]
    else:
        rows = (line.split() for line in run("llvm-nm-19", "--defined-only", library).splitlines())
        # GNU ld leaves the names of what it dropped from a PE, in no section.
        names = [row[2] for row in rows if len(row) > 2 and row[1] != "?"]
    return Counter(display_name(name.encode()) for name in names)


def outcome(before: Build, after: Build) -> Outcome:
    from_objects = find_savings(before.inputs, top=0)
    dead = Counter(
        item.owner.name if item.owner and item.name[0] not in '["' else item.name
        for finding in from_objects.findings
        if finding.kind.startswith("unreferenced-") and finding.exact
        for item in finding.items
    )
    # Static symbols can share a name, so it is the count that must fall.
    were, are = symbol_names(before.library), symbol_names(after.library)
    return Outcome(
        size_of(before.library, _DATA) - size_of(after.library, _DATA),
        from_objects.bytes_of("unreferenced-data"),
        find_savings([before.library]).bytes_of("unreferenced-data"),
        tuple(name for name, count in dead.items() if are[name] and were[name] - are[name] < count),
    )


def measure(subject: str, toolchain: str, baseline: str, folder: Path) -> Outcome:
    def built(split: str) -> Build:
        if subject == "runtime":
            place, switches = (
                folder / f"runtime-{toolchain}-{split}",
                Switches(gc_data=split == "both"),
            )
            made = build_runtime(find_toolchain(toolchain), place, switches)
            return Build(made.library, (*made.objects, made.archive))
        collect = "/opt:ref" if toolchain == "clang-msvc" else "-Wl,--gc-sections"
        return build(subject, toolchain, folder, SPLITS[split], [collect] * (split != "none"))

    return outcome(built(baseline), built("both"))


def advised_flags(fix: str, verb: str) -> list[str]:
    """As a reader would take them from the sentence."""
    words = re.search(rf"{verb} with((?: -[^ ]*[^ .])+)", fix, re.IGNORECASE)
    return words[1].split() if words else []


def follow_advice(subject: str, toolchain: str, folder: Path) -> Iterator[Followed]:
    """All figures are those for the plain build. Each lever is pulled on top of the earlier."""
    plain = build(subject, toolchain, folder, [], [])
    counted = [own for own in find_savings([plain.library]).findings if own.counted]
    linker = "bfd" if toolchain in ("gcc", "gcc-fixed") else "lld"
    from_objects = {own.kind: own for own in find_savings(plain.inputs, linker=linker).findings}
    before, compiling, linking = plain.library, list[str](), list[str]()

    def compared(findings: Sequence[Finding], before: Path, after: Path) -> Iterator[Followed]:
        left = find_savings([after])
        for own in findings:
            sections = _SECTIONS.get(own.kind, _SECTIONS["debug-info"])
            actual = size_of(before, sections) - size_of(after, sections)
            if own.kind == "symbol-table":
                actual = before.stat().st_size - after.stat().st_size - actual
            yield Followed(own, from_objects.get(own.kind), actual, left.bytes_of(own.kind))

    for lever in (*_LEVERS, "strip"):
        if findings := [own for own in counted if own.lever == lever]:
            if lever == "strip":
                before, compiling, linking = plain.library, [], []
            compiling += advised_flags(findings[0].fix, "compile")
            linking += advised_flags(findings[0].fix, "link")
            after = build(subject, toolchain, folder, compiling, linking).library
            yield from compared(findings, before, after)
            before = after
    if unchecked := {own.lever for own in counted} - {*_LEVERS, "strip"}:
        raise RuntimeError(f"counted, but never followed: {unchecked}")


def _beside(predicted: int, actual: int) -> str:
    return f"{predicted:,} ({predicted / actual - 1:+.1%})" if actual > 0 else f"{predicted:,}"


def _figure(finding: Finding | None, actual: int) -> str:
    return f"{'' if finding.exact else '~'}{_beside(finding.bytes, actual)}" if finding else ""


def _print_row(*cells: str) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


def _advice_table(subjects: Sequence[str], toolchains: Sequence[str]) -> None:
    _print_row("subject", "toolchain", "finding", "saved", "from the image", "from objects", "left")
    print("|---|---|---|--:|--:|--:|--:|")
    for subject in subjects:
        name = subject + " (held out)" * (subject in HELD_OUT)
        # Only a program can have a fixed address.
        fixed = ["gcc-fixed"] * (not isinstance(SUBJECTS[subject], Sources))
        for toolchain in toolchains or (*ADVICE_TOOLCHAINS, *fixed):
            for own in follow_advice(subject, toolchain, CACHE / "predictions"):
                figures = (_figure(found, own.actual) for found in (own.finding, own.from_objects))
                _print_row(
                    name, toolchain, own.finding.kind, f"{own.actual:,}", *figures, f"{own.left:,}"
                )


def _data_table(subjects: Sequence[str], toolchains: Sequence[str], baseline: str) -> None:
    _print_row(
        "subject", "toolchain", "relink saved", "from objects", "from the image", "wrongly dead"
    )
    print("|---|---|--:|--:|--:|--:|")
    for subject in subjects:
        usable = RUNTIME_TOOLCHAINS if subject == "runtime" else DATA_TOOLCHAINS
        for toolchain in [own for own in toolchains or usable if own in usable]:
            found = measure(subject, toolchain, baseline, CACHE / "predictions")
            figures = (_beside(own, found.actual) for own in (found.from_objects, found.from_image))
            wrong = ", ".join(found.wrongly_dead[:5]) or "none"
            _print_row(subject, toolchain, f"{found.actual:,}", *figures, wrong)


def main() -> None:
    parser = argparse.ArgumentParser(description="Check predicted savings against real builds.")
    parser.add_argument("--subject", action="append", choices=("runtime", *SUBJECTS))
    parser.add_argument("--toolchain", action="append", choices=(*COMPILERS, "clang-cl"))
    parser.add_argument("--data", choices=("functions", "none"))
    arguments = parser.parse_args()
    if arguments.data is None:
        _advice_table(arguments.subject or [*SUBJECTS], arguments.toolchain or [])
        return
    in_c = [
        name for name, own in SUBJECTS.items() if isinstance(own, Sources) and own.suffix == ".c"
    ]
    subjects = ["runtime"] * (arguments.data != "none") + in_c
    _data_table(arguments.subject or subjects, arguments.toolchain or [], arguments.data)


if __name__ == "__main__":
    main()
