"""Choosing how a subject runs on this machine, and turning a failed run into one clear line."""

import contextlib
import errno
import math
import os
import platform
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from binheft.formats.binary import open_binary, same_architecture
from binheft.formats.magic import HEAD_SIZE, FileType, describe_unknown, file_type
from binheft.memory import native
from binheft.memory.native import UnavailableError
from binheft.memory.page_cache import PageCache, own_modules
from binheft.memory.python_host import extension_name, python_host
from binheft.memory.runs import Job, Run, describe_status
from binheft.memory.supervisor import Supervisor
from binheft.model.errors import BinheftError
from binheft.model.memory import MemoryOptions, Subject

LIBRARY_NAME = re.compile(r"\.(so(\.\d+)*|dll|pyd|dylib)$", re.IGNORECASE)

_SYSTEM = {"darwin": "macOS", "win32": "Windows"}.get(sys.platform, platform.system())
_SYSTEM_OF_FORMAT = {FileType.MACHO: "macOS", FileType.FAT: "macOS", FileType.PE: "Windows"}
_HOST_REFUSED = 125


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
        """A run that reached its checkpoint."""
        put_in_place(self.subject)
        if self.system == "Linux":
            self._cache.settle([str(self.path), *self._modules])
        run = self.runner(job)
        if run.start_error:
            raise _start_error(self.subject.name, self.path, run.start_error)
        if problem := self._problem(job, run):
            if run.status is not None and run.status < 0 and not _head(self.path).startswith(b"#!"):
                # The kernel starts a truncated program, which then crashes. Name the real cause.
                open_binary(self.path)
            lines = (run.stderr.strip() or run.stdout.strip())[-4096:].splitlines()
            last = lines[-1].decode(errors="replace").strip()[-300:] if lines else ""
            if job.pauses and run.status == _HOST_REFUSED:
                raise BinheftError(f"{self.subject.name}: {self._refusal(run, last)}")
            said = f"; it last printed: {last}" if last else ""
            if job.trace and not job.code and re.search(rb"(?i)ptrace|debugger", run.stderr):
                said += "; if it cannot run while it is traced, add --no-trace"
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
            slowed = " under the heap probe" if job.heap_folder else ""
            return f"{what} after {job.timeout:g} s (--timeout){slowed}, and was ended"
        if run.status is not None and not run.reached_line:
            if job.line:
                return f"{describe_status(run.status)} without printing {wanted}"
            if run.status:
                return describe_status(run.status)
        if job.pauses and len(run.pauses) < (3 if self.subject.call else 2):
            return "made the process that loaded it exit"
        if run.reading is None and job.heap_folder is None:
            return "its memory could not be read: it ended too soon, or it hides it from its owner"
        return ""


@contextlib.contextmanager
def workplace() -> Iterator[tuple[Supervisor, Path]]:
    """A supervisor and a scratch folder, for as many runs as are needed."""
    with (
        tempfile.TemporaryDirectory(prefix="binheft-") as folder,
        contextlib.closing(Supervisor()) as supervisor,
    ):
        yield supervisor, Path(folder)


def check_subject(subject: Subject, options: MemoryOptions) -> None:
    if not 0 < options.timeout < math.inf:
        raise BinheftError(f"the timeout must be a number of seconds above 0: {options.timeout:g}")
    if (options.at == "line") != bool(options.line):
        raise BinheftError("a checkpoint at a line needs the text that the program prints")
    if subject.library is None and not (subject.command and subject.command[0]):
        raise BinheftError("the command to run is empty")
    if any("\0" in word for word in subject.command):
        raise BinheftError(f"{subject.name}: a command cannot hold a NUL character")
    if subject.library is not None and options.at == "line":
        raise BinheftError(f"{subject.name}: a library is read once loaded, not at a line")
    if subject.call and subject.library is None:
        raise BinheftError("--call names a function of a library, so it needs --load")


def put_in_place(subject: Subject) -> None:
    if subject.prepare is not None:
        subject.prepare()


def prepare(
    subject: Subject, options: MemoryOptions, supervisor: Supervisor, scratch: Path
) -> Launch:
    """Raises UnavailableError when the subject is sound but cannot run here."""
    put_in_place(subject)
    environment = {**os.environ, **subject.environment}
    if subject.directory is not None:
        environment["PWD"] = str(subject.directory.resolve())
    path = _locate(subject, environment)
    kind = _checked_type(subject, path)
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
        pages=options.by is not None or options.heap,
    )
    if kind is FileType.PE:
        try:
            return _for_windows(subject, path, job, scratch)
        except UnavailableError:
            if _SYSTEM != "Windows" or subject.library is not None:
                raise
    elif (system := _SYSTEM_OF_FORMAT.get(kind, _SYSTEM)) != _SYSTEM:
        raise UnavailableError(f"it is for {system}, and this is {_SYSTEM}")
    elif kind is FileType.ELF and _SYSTEM in _SYSTEM_OF_FORMAT.values():
        raise UnavailableError(f"it is an ELF file, and this is {_SYSTEM}")
    launch = Launch(subject, path, _SYSTEM, job, supervisor.run)
    if subject.library is not None:
        _give_host(launch)
    if _SYSTEM != "Linux":
        from binheft.memory.sampled import run_sampled

        launch.runner = run_sampled
    elif not (options.trace and supervisor.can_trace()):
        _do_without_tracing(launch, supervisor, scratch)
    return launch


def preloading(job: Job, library: Path, scratch: Path, variables: dict[str, str]) -> Job:
    # The loader splits its list at spaces and colons, which the cache's path may hold.
    link = scratch / library.name
    if not link.is_symlink():
        link.symlink_to(library)
    preload = f"{link}:{job.environment.get('LD_PRELOAD', '')}".rstrip(":")
    return replace(job, environment={**job.environment, **variables, "LD_PRELOAD": preload})


def _locate(subject: Subject, environment: dict[str, str]) -> Path:
    directory = subject.directory or Path()
    if not directory.is_dir():
        raise BinheftError(f"{directory}: no such folder to run {subject.name} in")
    if subject.library is not None:
        return (directory / subject.library).absolute()
    word = subject.command[0]
    if os.path.dirname(word):
        return (directory / word).absolute()
    if found := shutil.which(word, path=environment.get("PATH")):
        return Path(found).absolute()
    if not (directory / word).is_file():
        words = "; give the command's words apart, without quotes" if " " in word else ""
        raise BinheftError(f"{word}: command not found{words}")
    return (directory / word).absolute()


def _head(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(HEAD_SIZE)


def _checked_type(subject: Subject, path: Path) -> FileType:
    shown = subject.library or subject.command[0]
    try:
        if path.exists() and not path.is_file():
            raise BinheftError(
                f"{shown}: is a {'directory' if path.is_dir() else 'pipe or device'}"
            )
        head = _head(path)
    except OSError as error:
        raise BinheftError(f"{shown}: {error.strerror}") from error
    kind = file_type(head)
    script = subject.library is None and (head.startswith(b"#!") or _SYSTEM == "Windows")
    if kind is FileType.UNKNOWN and not script:
        raise BinheftError(f"{shown}: {describe_unknown(head) if head else 'is empty'}")
    if len(subject.command) == 1 and LIBRARY_NAME.search(path.name):
        raise BinheftError(f"{shown}: is a library, not a program; measure it with --load")
    return kind


def _start_error(name: str, path: Path, number: int) -> BinheftError:
    if number == errno.EACCES:
        return BinheftError(f"{name}: cannot be run: permission denied; is it marked executable?")
    if number not in (errno.ENOEXEC, errno.ENOENT):
        return BinheftError(f"{name}: cannot be run: {os.strerror(number)}")
    first_line = _head(path).partition(b"\n")[0]
    if first_line.startswith(b"#!"):
        ends = "; it has Windows line ends" if first_line.endswith(b"\r") else ""
        interpreter = os.fsdecode(first_line[2:].strip())
        return BinheftError(f"{name}: its interpreter '{interpreter}' cannot be run{ends}")
    _check_runs_here(name, path)
    return UnavailableError("the dynamic loader that it names is not installed")


def _check_runs_here(name: str, path: Path) -> None:
    images = open_binary(path).images
    if not images[0].linked:
        raise BinheftError(f"{name}: is an object file or static library; link it first")
    if not any(same_architecture(image.architecture, platform.machine()) for image in images):
        built_for = " and ".join(image.architecture for image in images)
        raise UnavailableError(f"it is for {built_for}, and this machine is {platform.machine()}")


def _give_host(launch: Launch) -> None:
    path = launch.path
    _check_runs_here(launch.subject.name, path)
    if name := extension_name(path, open_binary(path).images[0]):
        command, full_name = python_host(path, name)
        program, launch.in_python = command[0], True
        package = ", and so its package," if full_name != name else ""
        launch.notes.append(f"It is a Python extension: {full_name}{package} was imported.")
    else:
        program, command = str(native.load_host()), ("load_host", str(path))
    arguments = (*command, *filter(None, [launch.subject.call]))
    launch.job = replace(launch.job, program=program, arguments=arguments)


def _for_windows(subject: Subject, path: Path, job: Job, scratch: Path) -> Launch:
    from binheft.memory import windows

    if job.at != "exit":
        raise UnavailableError("a Windows program can be stopped and read only at its exit")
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
    if launch.subject.library is None and launch.job.at != "line":
        # Without a compiler each run says that it shows a sample.
        with contextlib.suppress(UnavailableError):
            # AddressSanitizer, a common reason not to trace, objects to preloaded libraries.
            sanitizer = f"{launch.job.environment.get('ASAN_OPTIONS', '')}:verify_asan_link_order=0"
            variables = {"BINHEFT_SUPERVISOR": str(supervisor.pid), "ASAN_OPTIONS": sanitizer}
            launch.job = preloading(launch.job, native.exit_hook(), scratch, variables)
