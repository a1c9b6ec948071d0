"""Running a workload twice: as it is, for its resident code, then with its functions marked."""

import platform
import signal
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatch
from functools import cached_property
from pathlib import Path

from binheft.memory.functions import Functions
from binheft.memory.launch import Launch, prepare, put_in_place, workplace
from binheft.memory.locate import check_subject
from binheft.memory.modules import analysed
from binheft.memory.native import UnavailableError
from binheft.memory.procfs import figures_of
from binheft.memory.runs import Marks, Run
from binheft.model.arrays import Ints
from binheft.model.errors import BinheftError, suggestion
from binheft.model.memory import MemoryOptions, Subject
from binheft.model.platforms import Architecture, Format
from binheft.model.used import CodeUse, UsedOptions

_ONLY_HERE = "which functions run can be seen only for x86-64 programs on Linux"


@dataclass(frozen=True)
class Watched:
    path: str
    name: str
    functions: Functions
    called: Sequence[int]
    pages: set[int]

    @cached_property
    def columns(self) -> dict[str, Ints]:
        return self.functions.columns(self.called, self.pages)

    @property
    def use(self) -> CodeUse:
        return CodeUse(**{name: int(column.sum()) for name, column in self.columns.items()})


@dataclass(frozen=True)
class Workload:
    modules: list[Watched]
    rss: int
    seconds: float
    watched_seconds: float
    notes: list[str]


def run_workload(subject: Subject, options: UsedOptions, report: Callable[[str], None]) -> Workload:
    """Raises UnavailableError when that cannot be done on this machine."""
    line = options.line
    running = MemoryOptions(at="line" if line else "exit", line=line, timeout=options.timeout)
    check_subject(subject, running)
    if (platform.system(), platform.machine()) != ("Linux", "x86_64"):
        raise UnavailableError(
            f"{_ONLY_HERE}, and this is {platform.system()} on {platform.machine()}"
        )
    with workplace() as (supervisor, scratch):
        launch = prepare(subject, running, supervisor, scratch)
        if launch.system != "Linux":
            raise UnavailableError(f"{_ONLY_HERE}, and it is for Windows")
        if not launch.job.trace:
            raise UnavailableError(
                "its functions cannot be watched: tracing is forbidden here, or binheft is itself "
                "being traced"
            )
        launch.job = replace(launch.job, code=True)
        report(f"running {subject.name}, to see which code is resident")
        plain = launch.first_run()
        put_in_place(subject)
        notes = list(plain.notes)
        functions = _read_modules(launch, plain, options, notes, report)
        report(f"running {subject.name}, to see which functions run")
        watched = _marked_run(launch, plain, functions)
    if unsteady := watched.called.keys() ^ plain.resident_code.keys():
        names = ", ".join(sorted(Path(path).name for path in unsteady))
        if options.modules and unsteady & functions.keys():
            raise BinheftError(f"{subject.name}: only one of two runs loaded {names}")
        notes.append(f"Not watched, as only one of the two runs loaded them: {names}.")
        functions = {path: own for path, own in functions.items() if path not in unsteady}
    modules = [
        Watched(
            path, _name(path, list(functions)), own, watched.called[path], plain.resident_code[path]
        )
        for path, own in functions.items()
    ]
    assert plain.reading is not None
    rss = figures_of(plain.reading.processes)["rss"]
    return Workload(modules, rss, plain.wall_seconds, watched.wall_seconds, notes)


def _read_modules(
    launch: Launch, run: Run, options: UsedOptions, notes: list[str], report: Callable[[str], None]
) -> dict[str, Functions]:
    host = str(Path(launch.job.program).resolve()) if launch.job.pauses else ""
    loaded = [path for path in run.resident_code if path != host or launch.in_python]
    chosen = [path for typed in options.modules for path in _meant(typed, loaded, launch.subject)]
    named = set(chosen) or {str(launch.path.resolve())}
    if options.debug_file and options.debug_file.is_file() and len(named) > 1:
        raise BinheftError("--debug-file is for one module; for several, give a folder")
    functions = {}
    for path in dict.fromkeys(chosen or loaded):
        report(f"finding the functions of {Path(path).name}")
        try:
            analysis = analysed(path, options.by, options.debug_file if path in named else None)
            image = analysis.image
            if (image.format, image.architecture) != (Format.ELF, Architecture.X86_64):
                raise UnavailableError(f"{_ONLY_HERE}, not {image.format} for {image.architecture}")
            functions[path] = Functions(analysis)
        except BinheftError as error:
            if path in named:
                raise
            notes.append(
                f"{Path(path).name} was not watched: {str(error).removeprefix(f'{path}: ')}."
            )
    if not functions:
        raise UnavailableError(f"{_ONLY_HERE}, and it ran none")
    return functions


def _meant(typed: str, loaded: Sequence[str], subject: Subject) -> list[str]:
    """By its path, its name with or without versions and suffixes, or a pattern."""
    file = str(Path(typed).expanduser().resolve())
    if file in loaded:
        return [file]
    for pattern in (typed, f"{typed}[.-]*"):
        if found := [path for path in loaded if fnmatch(Path(path).name.lower(), pattern.lower())]:
            return found
    names = sorted({Path(path).name for path in loaded})
    raise BinheftError(f"{subject.name} did not load '{typed}'; {suggestion(typed, names)}")


def _name(path: str, paths: Sequence[str]) -> str:
    """As few of its folders as tell it from the others."""
    parts = Path(path).parts
    others = [Path(other).parts for other in paths if other != path]
    depth = next(n for n in range(1, len(parts) + 1) if all(o[-n:] != parts[-n:] for o in others))
    return str(Path(*parts[-depth:]))


def _marked_run(launch: Launch, plain: Run, functions: dict[str, Functions]) -> Run:
    # A fault resets the handler of a signal that is blocked, so take one that the program never
    # gets. Unlike int3, these two leave the thread at the instruction: one is invalid, one is hlt.
    faults = {signal.SIGILL: 0x06, signal.SIGSEGV: 0xF4}
    number = next((own for own in faults if own not in plain.signals), None)
    if number is None:
        raise BinheftError(
            f"{launch.subject.name}: handles both SIGILL and SIGSEGV as it runs, and one of them "
            "is needed to see which functions it calls"
        )
    first_bytes = {path: own.first_bytes() for path, own in functions.items()}
    try:
        return launch.run(
            replace(launch.job, marks=Marks(int(number), faults[number], first_bytes))
        )
    except BinheftError as error:
        raise BinheftError(
            f"{error}. That was only once its functions were marked: if it reads or checks its own "
            "code, watch other libraries with --module"
        ) from error
