"""Runs through windows_host.c: of DLLs on Windows, and of any PE file under wine elsewhere."""

import platform
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

from binheft.memory.native import UnavailableError
from binheft.memory.runs import LAST_SAMPLE_NOTE, Job, Reading, Run
from binheft.memory.sampled import Piped

UNDER_WINE = sys.platform != "win32"
WINE_NOTE = (
    "These are wine's figures, not Windows': they include wine's own memory, and serve as a "
    "smoke test."
)
# Without the overrides, a new prefix asks in a dialog to install .NET and a browser engine.
WINE_SETTINGS = {"WINEDEBUG": "-all", "WINEDLLOVERRIDES": "mscoree,mshtml="}

_BOOT_SECONDS = 600
_ATTEMPTS = 3
"""About one start of a wine process in two thousand fails for no reason of the program's."""
_INTERNAL_ERROR = 1359
_REFUSALS = {
    5: "access is denied",
    126: "a DLL that it needs is missing",
    127: "a function that it needs, or the one to call, is missing",
    193: "it is not a program for this processor",
    1114: "its initialisation failed",
    _INTERNAL_ERROR: "the system could not start a process",
}


def windows_path(path: Path) -> str:
    return "Z:" + str(path).replace("/", "\\") if UNDER_WINE else str(path)


def find_wine() -> str | None:
    """None on Windows, which needs none."""
    wine = shutil.which("wine") or shutil.which("wine64")
    if UNDER_WINE and wine is None:
        raise UnavailableError("it is for Windows, and wine is not installed")
    return wine if UNDER_WINE else None


def start_host(wine: str | None, host: Path, environment: dict[str, str]) -> tuple[str, ...]:
    """The host's command. Starts wine's services now, so that no run pays for that."""
    if wine is None:
        return (str(host),)
    command = (*_at_fixed_addresses(), wine, str(host))
    try:
        if not any(_succeeds(command, environment) for _ in range(_ATTEMPTS)):
            raise UnavailableError("wine cannot run programs for its processor here")
    except subprocess.TimeoutExpired as error:
        raise UnavailableError(f"wine did not start within {_BOOT_SECONDS} s") from error
    return command


def _at_fixed_addresses() -> tuple[str, ...]:
    """The words that turn off address randomisation, which can take an address that wine needs."""
    setarch = shutil.which("setarch")
    words = (setarch, platform.machine(), "-R") if setarch else ()
    return words if words and _succeeds((*words, "true")) else ()


def _succeeds(command: tuple[str, ...], environment: dict[str, str] | None = None) -> bool:
    quiet = subprocess.DEVNULL
    return not subprocess.run(
        command, env=environment, stdin=quiet, stdout=quiet, stderr=quiet, timeout=_BOOT_SECONDS
    ).returncode


def run_in_host(job: Job, host: tuple[str, ...], scratch: Path) -> Run:
    """The job's arguments are those of the host that follow REPORT."""
    report = scratch / "report.txt"
    for _ in range(_ATTEMPTS):
        run = _run_once(job, host, report)
        # In neither case has the program run, so it is safe to start it again.
        host_died = run.status is not None and not report.exists()
        if not host_died and run.refusal != _REFUSALS[_INTERNAL_ERROR]:
            break
    return run


def _run_once(job: Job, host: tuple[str, ...], report: Path) -> Run:
    report.unlink(missing_ok=True)
    arguments = (*host, windows_path(report), *job.arguments)
    piped = Piped(replace(job, program=host[0], arguments=arguments), subprocess.PIPE)
    run = Run()
    try:
        ended = piped.ends_within(job.timeout)
    finally:
        assert piped.process.stdin is not None
        piped.process.stdin.close()
        piped.ends_within(5)
        piped.finish(run)
    if not ended:
        run.status = None
    elif report.exists():
        for line in report.read_text().splitlines():
            _apply(run, *line.split())
    if run.reading is None and run.timeline:
        seconds, rss = run.timeline[-1]
        run.reading = Reading(seconds, figures={"rss": rss})
        run.reading_sampled = True
        run.notes.append(LAST_SAMPLE_NOTE)
    return run


def _apply(run: Run, word: str, *fields: str) -> None:
    seconds, cpu = map(float, fields[:2])
    rss, peak, private, status = map(int, fields[2:])
    reading = Reading(seconds, figures={"rss": rss, "private": private})
    run.peak_rss = max(run.peak_rss, peak)
    if rss:
        run.sample(seconds, rss)
    if word == "pause":
        run.pauses.append(reading)
    elif word == "exit" and rss > (run.reading.figures["rss"] if run.reading else 0):
        run.reading = reading
    elif word == "end":
        run.status, run.wall_seconds, run.cpu_seconds = status, seconds, cpu
    elif word == "refused":
        run.refusal = _REFUSALS.get(status, f"Windows error {status}")
