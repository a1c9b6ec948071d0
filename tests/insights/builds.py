"""Small programs with known dead parts, and the toolchains that link them."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from benchmarks.predictions import DATA_SECTIONS, size_of
from benchmarks.subjects import Build
from binheft.insights.savings import find_savings
from binheft.ledger.demangle import display_name
from binheft.model.savings import Finding, Savings
from tests.tools import run

PRELUDE = """
#ifdef _WIN32
#define API __declspec(dllexport)
#else
#define API __attribute__((visibility("default")))
#endif
#define OPAQUE __attribute__((noinline))
"""

TABLES = """
const int live_table[1024] = {1, 2, 3};
const int dead_table[2048] = {4, 5, 6};
const int behind_dead_code[512] = {7, 8};
int live_state[64] = {1};
int dead_state[256] = {2};
int live_zeros[128] = {0};
int dead_zeros[768] = {0};
const int behind_pointer[320] = {9};
const int behind_live_pointer[96] = {10};
const int *dead_pointers[4] = {behind_pointer, behind_pointer + 5};
const int *live_pointers[4] = {behind_live_pointer};
OPAQUE int dead_function(int i) { return behind_dead_code[i]; }
OPAQUE int helper(int i) { return live_table[i] + live_state[i]++ + live_zeros[i]++; }
API int entry(int i) { return helper(i) + *live_pointers[i]; }
"""
DEAD_IN_TABLES = {
    "dead_table": 8192,
    "behind_dead_code": 2048,
    "dead_state": 1024,
    "dead_zeros": 3072,
    "behind_pointer": 1280,
    "dead_pointers": 32,
}


@dataclass(frozen=True)
class Tools:
    compile: tuple[str, ...]
    link: tuple[str, ...]
    suffix: str = ".so"


_ELF = ("-fPIC", "-fvisibility=hidden")
_SHARED = ("-shared", "-Wl,--gc-sections")
_CROSS = ("clang-19", "--target=aarch64-linux-gnu")
TOOLS = {
    "gcc": Tools(("gcc", *_ELF), ("gcc", *_SHARED)),
    "clang": Tools(("clang-19", *_ELF), ("clang-19", "-fuse-ld=lld", *_SHARED)),
    "clang-arm64": Tools((*_CROSS, *_ELF), (*_CROSS, "-fuse-ld=lld", "-nostdlib", *_SHARED)),
    "gcc-arm64": Tools(("aarch64-linux-gnu-gcc", *_ELF), ("aarch64-linux-gnu-gcc", *_SHARED)),
    "msvc-style": Tools(
        ("clang-19", "--target=x86_64-pc-windows-msvc", "-g", "-gcodeview"),
        ("lld-link-19", "/dll", "/noentry", "/nodefaultlib", "/debug", "/opt:ref,noicf"),
        ".dll",
    ),
}


def build(
    folder: Path,
    sources: dict[str, str],
    tools: str = "gcc",
    flags: Sequence[str] = ("-ffunction-sections",),
    link_flags: Sequence[str] = (),
) -> Build:
    folder.mkdir(parents=True, exist_ok=True)
    chosen, objects = TOOLS[tools], []
    for name, text in sources.items():
        (folder / name).write_text(PRELUDE + text)
        objects.append(folder / f"{Path(name).stem}.o")
        run(*chosen.compile, "-O2", *flags, "-c", name, "-o", objects[-1].name, cwd=folder)
    library = folder / f"library{chosen.suffix}"
    output = (
        (f"/out:{library}", f"/map:{library}.map") if chosen.suffix == ".dll" else ("-o", library)
    )
    run(*chosen.link, *objects, *link_flags, *output)
    return Build(library, tuple(objects))


def relinked(folder: Path, sources: dict[str, str], tools: str = "gcc") -> tuple[Build, Build]:
    """Without and with data sections."""
    split = ("-ffunction-sections", "-fdata-sections")
    return build(folder / "off", sources, tools), build(folder / "on", sources, tools, split)


def items(savings: Savings, kind: str) -> dict[str, int]:
    """The named items of a finding, and its literals."""
    return {
        item.name: item.bytes
        for finding in savings.findings
        if finding.kind == kind
        for item in finding.items
        if not re.match(r"\[|_", item.name)
    }


def finding(savings: Savings, kind: str) -> Finding:
    (only,) = (own for own in savings.findings if own.kind == kind)
    return only


@dataclass(frozen=True)
class Outcome:
    actual: int
    from_objects: int
    from_image: int
    wrongly_dead: tuple[str, ...]
    """Symbols called exactly dead that the relinked image still has."""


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
        size_of(before.library, DATA_SECTIONS) - size_of(after.library, DATA_SECTIONS),
        from_objects.bytes_of("unreferenced-data"),
        find_savings([before.library]).bytes_of("unreferenced-data"),
        tuple(name for name, count in dead.items() if are[name] and were[name] - are[name] < count),
    )
