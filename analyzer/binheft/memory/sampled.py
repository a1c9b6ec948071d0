"""Runs on macOS: psutil's figures, sampled as it runs."""

import contextlib
import os
import signal
import subprocess
import sys
import threading
import time
from typing import IO

import psutil

from binheft.memory.runs import LAST_SAMPLE_NOTE, Capture, Job, Reading, Run, sampling_interval

_POLL_SECONDS = 0.001
_BRIEF_SECONDS = 0.05
"""Listing children reads every process of the machine, which takes longer than a brief program."""


class Piped:
    """A process whose output is drained by threads, since Windows cannot poll a pipe."""

    def __init__(self, job: Job, stdin: int = subprocess.DEVNULL, flags: int = 0) -> None:
        terminal, stdout = _terminal() if job.line else (None, subprocess.PIPE)
        self.process = subprocess.Popen(
            job.arguments,
            executable=job.program,
            cwd=job.directory,
            env=job.environment,
            stdin=stdin,
            stdout=stdout,
            stderr=subprocess.PIPE,
            bufsize=0,
            start_new_session=True,
            creationflags=flags,
        )
        if terminal:
            os.close(stdout)
        self.root = psutil.Process(self.process.pid)
        self.stdout, self.stderr = Capture(job.line), Capture(job.line)
        self._readers = [
            threading.Thread(target=_drain, args=pair, daemon=True)
            for pair in (
                (terminal or self.process.stdout, self.stdout),
                (self.process.stderr, self.stderr),
            )
        ]
        for reader in self._readers:
            reader.start()

    def ends_within(self, seconds: float, until_stop: bool = False) -> bool:
        deadline = time.perf_counter() + seconds
        while not (ended := self._has_ended()) and time.perf_counter() < deadline:
            if until_stop and self.is_stopped():
                break
            time.sleep(_POLL_SECONDS)
        return ended

    def is_stopped(self) -> bool:
        with contextlib.suppress(psutil.Error):
            return self.root.status() == psutil.STATUS_STOPPED
        return False

    def _has_ended(self) -> bool:
        if sys.platform == "win32":
            return self.process.poll() is not None
        # It is not reaped before `finish`, or its id, which names its group, could be reused.
        try:
            return self.root.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    def finish(self, run: Run) -> None:
        """End its process group, and put its output in `run`, and its status if it had one."""
        ended = self._has_ended()
        if sys.platform != "win32" and self.root.is_running():
            with contextlib.suppress(OSError):
                os.killpg(self.process.pid, signal.SIGKILL)
        self.process.kill()
        status = self.process.wait()
        run.status = status if ended else None
        for reader in self._readers:
            # A process that is not ours to end, such as wine's server, may hold the pipe open.
            reader.join(0.5)
        run.stdout, run.stderr = self.stdout.end(), self.stderr.end()


def _terminal() -> tuple[IO[bytes] | None, int]:
    """Our end and the program's. On a pipe, stdio holds a line back until its buffer fills."""
    if sys.platform == "win32":
        return None, subprocess.PIPE
    import tty

    ours, theirs = os.openpty()
    tty.setraw(theirs)
    return open(ours, "rb", buffering=0), theirs


def _drain(stream: IO[bytes], capture: Capture) -> None:
    # A terminal reports its end as an error.
    with stream, contextlib.suppress(OSError):
        while chunk := stream.read(1 << 16):
            capture.add(chunk)


def run_sampled(job: Job) -> Run:
    run = Run(peak_sampled=True)
    try:
        piped = Piped(job)
    except OSError as error:
        return Run(start_error=error.errno or 1)
    origin, reaped_before = time.perf_counter(), _reaped_cpu_seconds()
    seen: dict[psutil.Process, float] = {}
    """Every process of the tree so far, with its CPU time."""
    root, stops = piped.root, []
    try:
        while (seconds := time.perf_counter() - origin) < job.timeout:
            printed = piped.stdout.found or piped.stderr.found
            with contextlib.suppress(psutil.Error):
                # The load host stops itself after each step, and the hook stops it at its exit.
                stopped = piped.is_stopped()
                family = stopped or printed or seconds > _BRIEF_SECONDS
                reading = _sample(root, family, seconds, seen, run)
                if stopped:
                    stops.append(reading)
                    root.resume()
            if printed or piped.ends_within(sampling_interval(seconds), until_stop=True):
                break
        run.wall_seconds = time.perf_counter() - origin
    finally:
        piped.finish(run)
        for process in seen:
            # psutil checks first that the id has not been reused.
            with contextlib.suppress(psutil.Error):
                process.kill()
    run.cpu_seconds = max(sum(seen.values()), _reaped_cpu_seconds() - reaped_before)
    run.reached_line = piped.stdout.found or piped.stderr.found
    run.pauses = stops if job.pauses else []
    # A launcher is nearly empty by its own exit.
    largest = job.at == "peak" or (job.at == "exit" and len(seen) > 1)
    if largest and run.timeline and not job.pauses:
        seconds, rss = max(run.timeline, key=lambda point: point[1])
        run.reading, run.reading_sampled = Reading(seconds, figures={"rss": rss}), True
    elif stops and not job.line:
        run.reading, run.wall_seconds = stops[-1], stops[-1].seconds
    elif not run.reached_line:
        run.reading_sampled = True
        run.notes.append(LAST_SAMPLE_NOTE)
    return run


def _reaped_cpu_seconds() -> float:
    times = os.times()
    return times.children_user + times.children_system


def _sample(
    root: psutil.Process, family: bool, seconds: float, seen: dict[psutil.Process, float], run: Run
) -> Reading:
    figures = {"rss": 0}

    def add(process: psutil.Process) -> None:
        with contextlib.suppress(psutil.Error):
            seen.setdefault(process, 0.0)
            figures["rss"] += process.memory_info().rss
            times = process.cpu_times()
            seen[process] = times.user + times.system

    add(root)
    with contextlib.suppress(psutil.Error):
        for child in root.children(recursive=True) if family else ():
            add(child)
    reading = Reading(seconds, figures=figures)
    if figures["rss"]:
        run.sample(seconds, figures["rss"])
        run.reading = reading
    return reading
