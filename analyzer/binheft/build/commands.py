"""Running a build step, with its output in a log."""

import contextlib
import os
import re
import shlex
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from binheft.model.errors import BinheftError

Command = str | Sequence[str]
"""A line for the shell, or the words of one program."""
Progress = Callable[[str], None]

_QUOTED = re.compile(r'''\\.|'[^']*'|"(?:\\.|[^"\\])*"''', re.DOTALL)
_TAIL_LINES = 20
_TAIL_BYTES = 8192
_SECONDS_BETWEEN_REPORTS = 15


def silent(_: str) -> None:
    """Progress that goes nowhere."""


def interrupt_on_termination() -> None:
    """Treat SIGTERM and SIGHUP as Ctrl-C. A build has its own session and would outlive us."""
    for name in ("SIGTERM", "SIGHUP"):
        number = getattr(signal, name, None)
        if number and signal.getsignal(number) == signal.SIG_DFL:
            signal.signal(number, signal.default_int_handler)


def shown(command: Command) -> str:
    """As this system's shell takes it."""
    if isinstance(command, str):
        return command.strip()
    return subprocess.list2cmdline(command) if os.name == "nt" else shlex.join(command)


def split_words(line: str) -> list[str]:
    """A measured program runs without a shell, whose memory would be counted with its own."""
    # On Windows a backslash separates folders and escapes nothing.
    line = line.replace("\\", "\\\\") if os.name == "nt" else line
    try:
        words = shlex.split(line.replace("\\\n", ""))
    except ValueError as error:
        raise BinheftError(str(error).lower()) from error
    if operator := re.search(r"[|&;<>]+", _QUOTED.sub(" ", line)):
        raise BinheftError(f"'{operator[0]}' needs a shell: write sh -c '...', or put it in quotes")
    return words


def run_logged(
    command: Command,
    *,
    what: str,
    directory: Path,
    log: Path,
    environment: Mapping[str, str] | None = None,
    timeout: float | None = None,
    progress: Progress = silent,
) -> None:
    """Run `command`, adding its output to `log`. `environment` is added to our own.

    `what` names the step in progress lines and errors: `building baseline`.
    """
    log.parent.mkdir(parents=True, exist_ok=True)
    with log.open("ab") as output:
        output.write(f"$ {shown(command)}\n".encode(errors="backslashreplace"))
        output.flush()
        start = output.tell()
        try:
            process = subprocess.Popen(
                _arguments(command),
                shell=isinstance(command, str) and sys.platform == "win32",
                cwd=directory,
                env={**os.environ, **(environment or {})},
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )
        except OSError as error:
            raise BinheftError(
                f"{what} failed: {error.filename}: {error.strerror}", f"$ {shown(command)}"
            ) from error
    try:
        problem = _wait(process, timeout, lambda text: progress(f"{what}: {text}"), log, start)
    finally:
        if process.poll() is None:
            _end(process)
    if problem:
        detail = "\n".join([f"$ {shown(command)}", *_tail(log, start)])
        raise BinheftError(f"{what} {problem}; the whole log is {log}", detail)


def _arguments(command: Command) -> Command:
    if isinstance(command, str) and sys.platform != "win32":
        # With -e, a command of several lines stops at the first that fails.
        return ["/bin/sh", "-ec", command]
    return for_cmd(command) if isinstance(command, str) else command


def for_cmd(lines: str) -> str:
    """Shell lines as one line for cmd.exe, which takes the `/` in `./app` for a flag."""
    steps = (line.strip() for line in re.sub(r"\\\r?\n", " ", lines).splitlines())
    joined = " && ".join(step for step in steps if step and not step.startswith("#"))
    return re.sub(r'(^|&& *)("[^"]*"|[^\s"]+)', lambda found: found[0].replace("/", "\\"), joined)


def _wait(
    process: subprocess.Popen[bytes],
    timeout: float | None,
    progress: Progress,
    log: Path,
    start: int,
) -> str:
    """What went wrong, or nothing."""
    began = time.monotonic()
    while True:
        left = float("inf") if timeout is None else began + timeout - time.monotonic()
        if left <= 0:
            return f"was stopped after {timeout:g} s"
        try:
            status = process.wait(min(left, _SECONDS_BETWEEN_REPORTS))
        except subprocess.TimeoutExpired:
            latest = "".join(_tail(log, start)[-1:])[:80]
            progress(f"{time.monotonic() - began:.0f} s {latest}".rstrip())
            continue
        if status < 0:
            return f"was killed by signal {-status}"
        return f"failed with exit status {status}" if status else ""


def _end(process: subprocess.Popen[bytes]) -> None:
    """End the command and the compilers it started, which share its process group."""
    if sys.platform == "win32":
        subprocess.run(["taskkill", "/T", "/F", "/PID", str(process.pid)], capture_output=True)
    else:
        with contextlib.suppress(ProcessLookupError, subprocess.TimeoutExpired):
            # Asked first, make and ninja remove the file that they were halfway through.
            os.killpg(process.pid, signal.SIGTERM)
            process.wait(2)
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)
    process.wait()


def _tail(log: Path, start: int) -> list[str]:
    with log.open("rb") as file:
        file.seek(max(start, log.stat().st_size - _TAIL_BYTES))
        lines = file.read(_TAIL_BYTES).decode(errors="replace").splitlines()
    return [line.expandtabs() for line in lines if line.strip()][-_TAIL_LINES:]
