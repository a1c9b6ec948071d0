"""Refusing heap figures when some part of the heap was out of the probe's sight."""

from collections import Counter
from pathlib import Path

from binheft.memory.modules import Modules
from binheft.memory.native import UnavailableError
from binheft.memory.probe import Report, ReportFlag
from binheft.memory.procfs import mappings_of
from binheft.memory.runs import Run
from binheft.model.symbols import SymbolFlag

_NOT_PRELOADED = "is linked statically or does not take preloaded libraries"
_INSTEAD = "; 'private' and 'peak_rss' count all of its memory"
# Entry points that go round malloc, in a library or linked in.
_ALLOCATORS = {
    b"mallocx": "jemalloc",
    b"je_malloc": "jemalloc",
    b"_rjem_malloc": "jemalloc",
    b"_rjem_mallocx": "jemalloc",
    b"tc_malloc": "tcmalloc",
    b"tc_new": "tcmalloc",
    b"mi_malloc": "mimalloc",
    b"mi_malloc_aligned": "mimalloc",
    b"runtime.mallocgc": "Go's allocator",
}
# CPython carries mimalloc, but uses it only when asked.
PYTHON_ALLOCATOR = b"PyObject_Malloc"


def check_run(run: Run, traced: bool) -> None:
    """Raises UnavailableError unless every program of the run carried a probe that kept up."""
    probed = Counter(own.process for own in run.reports if not own.header.flags & ReportFlag.FORKED)
    names = {(report.process, report.program) for report in run.reports}
    for execution in run.executions:
        probed[execution.process] -= 1
        name = Path(execution.program).name
        if not execution.kept_probe:
            raise UnavailableError(
                f"{name} was executed with a cleared environment, which drops the probe, so its "
                "heap cannot be counted; pass on LD_PRELOAD and BINHEFT_PROBE, or run it directly"
            )
        if probed[execution.process] < 0 or (execution.process, execution.program) not in names:
            raise UnavailableError(f"{name} {_NOT_PRELOADED}, so its heap cannot be counted")
    if not run.reports:
        raise UnavailableError(f"it {_NOT_PRELOADED}, so its heap cannot be counted")
    for report in run.reports:
        if report.header.flags & ReportFlag.EXHAUSTED:
            raise UnavailableError("the probe ran out of memory for its table of live blocks")
        if report.header.flags & ReportFlag.LOST_CHILD:
            raise UnavailableError(
                f"a child of {Path(report.program).name} could not write its counts, as after a "
                f"change of user or root folder, so its heap cannot be counted{_INSTEAD}"
            )
        if report.header.flags & ReportFlag.FOREIGN_NEW:
            raise UnavailableError(
                f"{Path(report.program).name} takes operator new from a library that has no malloc "
                f"and does not pass each block on from one, so its heap cannot be counted{_INSTEAD}"
            )
    if not traced:
        _check_ends(run)


def _check_ends(run: Run) -> None:
    for report in {report.process: report for report in run.reports}.values():
        there = run.reached_line and _runs_program(run, report)
        if not report.header.flags & ReportFlag.ENDED and not there:
            raise UnavailableError(
                f"{Path(report.program).name} was killed, or executed a program without the probe, "
                "and with tracing off that cannot be followed"
            )


def _runs_program(run: Run, report: Report) -> bool:
    processes = run.reading.processes if run.reading else ()
    return any(
        own.heap and own.heap.report == report.name and b"/probe.so" in own.smaps
        for own in processes
    )


def check_allocators(reports: list[Report], modules: Modules) -> None:
    """Raises UnavailableError if a program gets its blocks by a way that the probe cannot see."""
    for program, maps in {(report.program, report.maps) for report in reports}:
        paths = {m.path for m in mappings_of(maps.replace(b"\0", b"")) if "x" in m.permissions}
        symbols = {path: _allocator_symbols(path, modules) for path in sorted(paths)}
        offered = {name for defined, _ in symbols.values() for name in defined}
        for path, (defined, wanted) in symbols.items():
            name = Path(path).name
            if path == program and b"malloc" in defined:
                raise UnavailableError(
                    f"{name} has a malloc of its own, so its heap cannot be counted{_INSTEAD}"
                )
            # A library that also defines malloc is the allocator itself.
            own = set() if defined & {b"malloc", PYTHON_ALLOCATOR} else defined
            if used := sorted((own | (wanted & offered)) & _ALLOCATORS.keys()):
                raise UnavailableError(
                    f"{name} calls {_ALLOCATORS[used[0]]} directly, and not through malloc, so "
                    f"its heap cannot be counted{_INSTEAD}"
                )


def _allocator_symbols(path: str, modules: Modules) -> tuple[set[bytes], set[bytes]]:
    """Those that it defines, and those that it imports."""
    if (module := modules.get(path)) is None:
        return set(), set()
    symbols = module.image.symbols
    symbols = symbols.take(symbols.name.equals(b"malloc", PYTHON_ALLOCATOR, *_ALLOCATORS))
    imported = symbols.has(SymbolFlag.UNDEFINED)
    return set(symbols.name.take(~imported).tolist()), set(symbols.name.take(imported).tolist())
