"""Runs on macOS, and on Windows without a compiler: psutil's figures, sampled as it runs."""

import contextlib
import os
import signal
import subprocess
import sys
import threading
import time
from typing import IO

import psutil

from binheft.memory.runs import Capture, Job, Reading, Run, sampling_interval

_POLL_SECONDS = 0.001
_SAMPLED = (
    "Memory was sampled while it ran, as this system cannot stop it at a checkpoint: "
    "RSS is the last sample, and a brief peak may have been missed."
)


class Piped:
    """A process whose output is drained by threads, since Windows cannot poll a pipe."""

    def __init__(self, job: Job, stdin: int = subprocess.DEVNULL) -> None:
        self.process = subprocess.Popen(
            job.arguments,
            executable=job.program,
            cwd=job.directory,
            env=job.environment,
            stdin=stdin,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            bufsize=0,
            start_new_session=True,
        )
        self.root = psutil.Process(self.process.pid)
        self.stdout, self.stderr = Capture(job.line), Capture(job.line)
        self._readers = [
            threading.Thread(target=_drain, args=pair, daemon=True)
            for pair in ((self.process.stdout, self.stdout), (self.process.stderr, self.stderr))
        ]
        for reader in self._readers:
            reader.start()

    def ends_within(self, seconds: float) -> bool:
        deadline = time.perf_counter() + seconds
        while not (ended := self._has_ended()) and time.perf_counter() < deadline:
            time.sleep(_POLL_SECONDS)
        return ended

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


def _drain(stream: IO[bytes], capture: Capture) -> None:
    with stream:
        while chunk := stream.read(1 << 16):
            capture.add(chunk)


def run_sampled(job: Job) -> Run:
    run = Run(notes=[] if job.pauses else [_SAMPLED])
    try:
        piped = Piped(job)
    except OSError as error:
        return Run(start_error=error.errno or 1)
    origin, reaped_before = time.perf_counter(), _reaped_cpu_seconds()
    seen: dict[psutil.Process, float] = {}
    """Every process of the tree so far, with its CPU time."""
    root = piped.root
    try:
        while (seconds := time.perf_counter() - origin) < job.timeout:
            printed = piped.stdout.found or piped.stderr.found
            with contextlib.suppress(psutil.Error):
                paused = job.pauses and root.status() == psutil.STATUS_STOPPED
                reading = _sample(root, seconds, seen, run)
                if paused:
                    run.pauses.append(reading)
                    root.resume()
            if printed or piped.ends_within(sampling_interval(seconds)):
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
    if run.pauses:
        run.reading = run.pauses[-1]
    elif job.at == "peak" and run.timeline:
        seconds, rss = max(run.timeline, key=lambda point: point[1])
        run.reading = Reading(seconds, figures={"rss": rss})
    return run


def _reaped_cpu_seconds() -> float:
    times = os.times()
    return times.children_user + times.children_system


def _sample(
    root: psutil.Process, seconds: float, seen: dict[psutil.Process, float], run: Run
) -> Reading:
    figures = {"rss": 0}
    for process in (root, *root.children(recursive=True)):
        with contextlib.suppress(psutil.Error):
            seen.setdefault(process, 0.0)
            memory, times = process.memory_info(), process.cpu_times()
            seen[process] = times.user + times.system
            figures["rss"] += memory.rss
            if sys.platform == "win32":
                figures["private"] = figures.get("private", 0) + memory.private
                run.peak_rss = max(run.peak_rss, memory.peak_wset)
    reading = Reading(seconds, figures=figures)
    if figures["rss"]:
        run.sample(seconds, figures["rss"])
        run.reading = reading
    return reading
