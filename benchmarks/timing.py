"""CPU time and peak memory of whole processes, run in turns so that drift hits all alike."""

import os
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

Command = Sequence[str | Path]

BINHEFT = (sys.executable, "-m", "binheft")


class Cost(NamedTuple):
    seconds: float
    """User and system time."""
    peak: int
    """In bytes. Never below this process's own size, so import nothing large beside it."""
    wall_seconds: float


def cost_of(command: Command) -> Cost:
    """Exit status 1 is no failure: a gate that is over budget gives it."""
    began = time.perf_counter()
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode > ("gate" in command) or process.returncode < 0:
        raise subprocess.CalledProcessError(process.returncode, command)
    return Cost(
        usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024, time.perf_counter() - began
    )


def interleaved(commands: Mapping[str, Command], runs: int) -> dict[str, Cost]:
    """The least time of each command, since other work only ever adds to it; the most memory."""
    # pip compiles what it installs, but not a checkout.
    root = Path(__file__).resolve().parent.parent
    cost_of([sys.executable, "-m", "compileall", "-q", root / "analyzer", root / "reports"])
    rounds = [[cost_of(command) for command in commands.values()] for _ in range(runs)]
    return {
        name: Cost(
            min(cost.seconds for cost in costs),
            max(cost.peak for cost in costs),
            min(cost.wall_seconds for cost in costs),
        )
        for name, costs in zip(commands, zip(*rounds, strict=True), strict=True)
    }
