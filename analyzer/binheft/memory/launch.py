"""Choosing how a subject runs on this machine, and turning a failed run into one clear line."""

import contextlib
import os
import platform
import re
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from binheft.formats.binary import open_binary
from binheft.formats.magic import FileType
from binheft.memory import native
from binheft.memory.locate import check_runs_here, checked_type, is_script, locate, start_error
from binheft.memory.native import UnavailableError
from binheft.memory.page_cache import PageCache, own_modules
from binheft.memory.python_host import extension_name, python_host
from binheft.memory.runs import TRACES_ITSELF, Job, Run, describe_status
from binheft.memory.supervisor import Supervisor
from binheft.model.errors import BinheftError
from binheft.model.memory import MemoryOptions, Subject

_SYSTEM = {"darwin": "macOS", "win32": "Windows"}.get(sys.platform, platform.system())
_SYSTEM_OF_FORMAT = {FileType.MACHO: "macOS", FileType.FAT: "macOS", FileType.PE: "Windows"}
_ATTEMPTS = 5
_HOST_REFUSED = 125


class UnreadError(UnavailableError):
    """The program ran well, but its memory could not be read."""

    def __init__(self, run: Run) -> None:
        super().__init__(
            "its memory could not be read: it ends too soon, or hides it from its owner"
        )
        self.run = run


@dataclass
class Launch:
    subject: Subject
    path: Path
    """The program or library."""
    system: str
    job: Job
    runner: Callable[[Job], Run]
    notes: list[str] = field(default_factory=list)
    in_python: bool = False
    """It is an extension, whose host is an interpreter."""
    _cache: PageCache = field(default_factory=PageCache)
    _modules: set[str] = field(default_factory=set)

    def first_run(self) -> Run:
        """A run shows which libraries it loads. If it has some of its own, it is repeated."""
        run = self.run(self.job)
        self._modules = own_modules(run) - {self.job.program}
        return self.run(self.job) if self._cache.settle(self._modules) else run

    def run(self, job: Job) -> Run:
        """A run that reached its checkpoint. Sampling can miss a brief one, which is repeated."""
        for _ in range(_ATTEMPTS):
            run = self._run_once(job)
            if run.reading is not None or job.heap_folder is not None:
                return run
        raise UnreadError(run)

    def _run_once(self, job: Job) -> Run:
        put_in_place(self.subject)
        if self.system == "Linux":
            self._cache.settle([str(self.path), *self._modules])
        run = self.runner(job)
        if run.start_error:
            raise start_error(self.subject.name, self.path, run.start_error)
        if problem := self._problem(job, run):
            if run.status is not None and run.status < 0 and not is_script(self.path):
                # The kernel starts a truncated program, which then crashes. Name the real cause.
                open_binary(self.path)
            lines = (run.stderr.strip() or run.stdout.strip())[-4096:].splitlines()
            last = lines[-1].decode(errors="replace").strip()[-300:] if lines else ""
            if job.pauses and run.status == _HOST_REFUSED:
                raise BinheftError(f"{self.subject.name}: {self._refusal(run, last)}")
            said = f"; it last printed: {last}" if last else ""
            if job.trace and not run.not_followed and re.search(rb"ptrace|debugger", run.stderr):
                said += (
                    f"; {TRACES_ITSELF}" if job.code else "; if it cannot be traced, add --no-trace"
                )
            raise BinheftError(f"{self.subject.name}: {problem}{said}")
        return run

    def _refusal(self, run: Run, said: str) -> str:
        """From the words of dlerror."""
        said = said.removeprefix(f"{self.path}: ")
        if self.in_python:
            return f"cannot be {'called' if len(run.pauses) > 1 else 'imported'}: {said}"
        if len(run.pauses) > 1:
            return f"exports no function '{self.subject.call}'; one in C++ needs extern \"C\""
        if "dynamically load" in said and "executable" in said:
            return "is a program, not a library; measure it as a command"
        return f"cannot be loaded: {said}"

    def _problem(self, job: Job, run: Run) -> str:
        wanted = f"'{os.fsdecode(job.line)}'"
        if run.not_followed:
            return run.not_followed
        if run.refusal:
            return f"cannot be loaded: {run.refusal}"
        if run.status is None and not run.reached_line:
            what = f"had not printed {wanted}" if job.line else "was still running"
            held = "; on Windows it must flush it" if job.line and self.system == "Windows" else ""
            return f"{what} after {job.timeout:g} s (--timeout), and was ended{held}"
        if run.status is not None and not run.reached_line:
            if job.line:
                return f"{describe_status(run.status)} without printing {wanted}"
            if run.status:
                return describe_status(run.status)
        if job.pauses and len(run.pauses) < (3 if self.subject.call else 2):
            return "made the process that loaded it exit"
        return ""


@contextlib.contextmanager
def workplace() -> Iterator[tuple[Supervisor, Path]]:
    """A supervisor and a scratch folder, for as many runs as are needed."""
    with (
        tempfile.TemporaryDirectory(prefix="binheft-") as folder,
        contextlib.closing(Supervisor()) as supervisor,
    ):
        yield supervisor, Path(folder)


def put_in_place(subject: Subject) -> None:
    if subject.prepare is not None:
        subject.prepare()


def prepare(
    subject: Subject, options: MemoryOptions, supervisor: Supervisor, scratch: Path
) -> Launch:
    """Raises UnavailableError when the subject is sound but cannot run here."""
    put_in_place(subject)
    # Windows' names have no letter case, and Python spells them in capitals.
    spelled = str.upper if _SYSTEM == "Windows" else str
    environment = {**os.environ, **{spelled(n): v for n, v in subject.environment.items()}}
    if subject.directory is not None:
        environment["PWD"] = str(subject.directory.resolve())
    path = locate(subject, environment)
    kind = checked_type(subject, path)
    job = Job(
        str(path),
        subject.command,
        None if subject.directory is None else str(subject.directory.absolute()),
        environment,
        options.timeout,
        options.at,
        os.fsencode(options.line),
        options.trace,
        pauses=subject.library is not None,
        pages=options.by is not None,
    )
    if _SYSTEM == "Windows" and subject.library is None and kind in (FileType.PE, FileType.UNKNOWN):
        from binheft.memory.windows_debugger import run_debugged

        return Launch(subject, path, _SYSTEM, replace(job, trace=False), run_debugged)
    if kind is FileType.PE:
        return _in_windows_host(subject, path, job, scratch)
    if (system := _SYSTEM_OF_FORMAT.get(kind, _SYSTEM)) != _SYSTEM:
        raise UnavailableError(f"it is for {system}, and this is {_SYSTEM}")
    if kind is FileType.ELF and _SYSTEM in _SYSTEM_OF_FORMAT.values():
        raise UnavailableError(f"it is an ELF file, and this is {_SYSTEM}")
    launch = Launch(subject, path, _SYSTEM, job, supervisor.run)
    if subject.library is not None:
        _give_host(launch)
    if _SYSTEM != "Linux":
        from binheft.memory.sampled import run_sampled

        launch.runner, launch.job = run_sampled, replace(launch.job, trace=False)
        launch.notes.append(f"A program cannot be followed on {_SYSTEM}, so its peak was sampled.")
        # On macOS, a hook for another processor would keep the program from starting.
        with contextlib.suppress(BinheftError):
            if not is_script(path):
                check_runs_here(subject.name, path)
                _stop_at_exit(launch, os.getpid(), scratch)
    elif not (options.trace and supervisor.can_trace()):
        _do_without_tracing(launch, supervisor, scratch)
    return launch


def preloading(job: Job, library: Path, scratch: Path, variables: dict[str, str]) -> Job:
    # The loader splits its list at spaces and colons, which the cache's path may hold.
    link = scratch / library.name
    if not link.is_symlink():
        link.symlink_to(library)
    name = "DYLD_INSERT_LIBRARIES" if sys.platform == "darwin" else "LD_PRELOAD"
    preload = f"{link}:{job.environment.get(name, '')}".rstrip(":")
    return replace(job, environment={**job.environment, **variables, name: preload})


def _give_host(launch: Launch) -> None:
    path = launch.path
    check_runs_here(launch.subject.name, path)
    if name := extension_name(path, open_binary(path).images[0]):
        command, full_name = python_host(path, name)
        program, launch.in_python = command[0], True
        package = ", and so its package," if full_name != name else ""
        launch.notes.append(f"It is a Python extension: {full_name}{package} was imported.")
    else:
        program, command = str(native.load_host()), ("load_host", str(path))
    arguments = (*command, *filter(None, [launch.subject.call]))
    launch.job = replace(launch.job, program=program, arguments=arguments)


def _in_windows_host(subject: Subject, path: Path, job: Job, scratch: Path) -> Launch:
    from binheft.memory import windows

    if job.at != "exit":
        raise UnavailableError("a DLL, or a program under wine, can be read only at its end")
    if windows.UNDER_WINE:
        job = replace(job, environment={**windows.WINE_SETTINGS, **job.environment})
    wine = windows.find_wine()
    architecture = open_binary(path).images[0].architecture
    host = windows.start_host(wine, native.windows_host(architecture), job.environment)
    target = windows.windows_path(path)
    if subject.library is None:
        arguments: tuple[str, ...] = (
            "run",
            subprocess.list2cmdline([target, *subject.command[1:]]),
        )
    else:
        arguments = ("load", target, *filter(None, [subject.call]))
    return Launch(
        subject,
        path,
        "wine" if wine else "Windows",
        replace(job, arguments=arguments),
        partial(windows.run_in_host, host=host, scratch=scratch),
        [windows.WINE_NOTE] if wine else [],
    )


def _do_without_tracing(launch: Launch, supervisor: Supervisor, scratch: Path) -> None:
    cause = "Tracing is forbidden here" if launch.job.trace else "Tracing is off"
    launch.notes.append(
        f"{cause}, so child processes were sampled and not stopped: brief ones may be missing."
    )
    launch.job = replace(launch.job, trace=False)
    _stop_at_exit(launch, supervisor.pid, scratch)


def _stop_at_exit(launch: Launch, parent: int, scratch: Path) -> None:
    if launch.subject.library is not None or launch.job.at == "line":
        return
    # AddressSanitizer, a common reason not to trace, objects to preloaded libraries.
    sanitizer = f"{launch.job.environment.get('ASAN_OPTIONS', '')}:verify_asan_link_order=0"
    variables = {"BINHEFT_SUPERVISOR": str(parent), "ASAN_OPTIONS": sanitizer}
    try:
        launch.job = preloading(launch.job, native.exit_hook(), scratch, variables)
    except UnavailableError as error:
        launch.notes.append(f"To be read at its exit it needs a hook, and {error}.")
