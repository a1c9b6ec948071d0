"""Independent jobs on all cores.

multiprocessing would import the caller's main module again on Windows and macOS, and so rerun a
script that uses the API. These workers are plain child processes that are sent pickles.
"""

import os
import pickle
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO, TypeVar, cast

Result = TypeVar("Result")

MOST_WORKERS = 8
# A worker takes about as long to start as it does to read this much.
_BYTES_FOR_A_WORKER = 8 << 20
_BYTES_FOR_A_JOB = 1 << 20
_READY = b"."
_WORKER = (
    "import pickle, sys; sys.path[:] = pickle.load(sys.stdin.buffer); "
    "from binheft.ledger.parallel import serve; serve()"
)


def cores() -> int:
    """Those that this process may use, and no more than are worth their memory."""
    usable = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count()
    return min(usable or 1, MOST_WORKERS)


def on_all_cores(jobs: Sequence[Callable[[], Result]], sizes: Sequence[int]) -> list[Result]:
    """The result of each job. Whatever a worker fails at is done here, so errors arise here."""
    largest_first = sorted(range(len(jobs)), key=lambda index: -sizes[index])
    besides_largest = sum(sizes[index] + _BYTES_FOR_A_JOB for index in largest_first[1:])
    helpers = min(cores() - 1, len(jobs) - 1, besides_largest // _BYTES_FOR_A_WORKER)
    results: dict[int, Result] = {}
    if helpers > 0:
        with tempfile.TemporaryDirectory(prefix="binheft-", ignore_cleanup_errors=True) as folder:
            _share(jobs, largest_first, results, helpers, Path(folder))
    return [results[index] if index in results else job() for index, job in enumerate(jobs)]


def _share(
    jobs: Sequence[Callable[[], Result]],
    order: list[int],
    results: dict[int, Result],
    helpers: int,
    folder: Path,
) -> None:
    # Threads can share a list's iterator.
    waiting = iter(order)
    workers = [worker for _ in range(helpers) if (worker := _started())]
    feeders = [
        threading.Thread(target=_feed, args=(worker, jobs, waiting, results, folder))
        for worker in workers
    ]
    try:
        for feeder in feeders:
            feeder.start()
        for index in waiting:
            with suppress(Exception):
                results[index] = jobs[index]()
        for feeder in feeders:
            feeder.join()
    finally:
        order.clear()
        for worker in workers:
            worker.kill()
            worker.wait()


def serve() -> None:
    """A worker's loop. It ends when its input does, or with the first job that fails."""
    while True:
        os.write(sys.stdout.fileno(), _READY)
        job, file = pickle.load(sys.stdin.buffer)
        # Through a pipe, each 64 KiB would wait for the busy parent's interpreter lock.
        with file.open("wb") as stream:
            pickle.dump(job(), stream, pickle.HIGHEST_PROTOCOL)


def _started() -> subprocess.Popen[bytes] | None:
    try:
        return subprocess.Popen(
            [sys.executable, "-P", "-c", _WORKER],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
        )
    except OSError:
        return None


def _feed(
    worker: subprocess.Popen[bytes],
    jobs: Sequence[Callable[[], Result]],
    waiting: Iterator[int],
    results: dict[int, Result],
    folder: Path,
) -> None:
    questions, answers = cast(IO[bytes], worker.stdin), cast(IO[bytes], worker.stdout)

    def ask(question: object) -> None:
        questions.write(pickle.dumps(question))
        questions.flush()
        if answers.read(len(_READY)) != _READY:
            raise EOFError

    done = []
    with suppress(OSError, EOFError), questions, answers:
        ask(sys.path)
        for index in waiting:
            ask((jobs[index], folder / str(index)))
            done.append(index)
    for index in done:
        with suppress(OSError), (folder / str(index)).open("rb") as stream:
            results[index] = pickle.load(stream)
