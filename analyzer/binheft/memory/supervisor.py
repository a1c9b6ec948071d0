"""The small process that starts, traces and ends the programs on Linux.

It is apart from the caller so that it can wait for any child, adopt orphans and fork without
disturbing the caller, and so that it can still clean up when the caller is killed.
"""

import contextlib
import os
import pickle
import signal
import subprocess
import sys
from typing import Any

from binheft.memory.runs import Job, Run
from binheft.model.errors import BinheftError


class Supervisor:
    """Starts on first use. Closing its input, as our death does, makes it end everything."""

    def __init__(self) -> None:
        self._process: subprocess.Popen[bytes] | None = None
        self._can_trace = False

    @property
    def pid(self) -> int:
        return self._started().pid

    def can_trace(self) -> bool:
        self._started()
        return self._can_trace

    def run(self, job: Job) -> Run:
        requests = self._started().stdin
        assert requests is not None
        with contextlib.suppress(BrokenPipeError):
            pickle.dump(job, requests)
            requests.flush()
        run: Run = self._answer()
        return run

    def _started(self) -> subprocess.Popen[bytes]:
        if self._process is None:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                start_new_session=True,
            )
            self._can_trace = self._answer()
        return self._process

    def _answer(self) -> Any:
        assert self._process is not None and self._process.stdout is not None
        try:
            return pickle.load(self._process.stdout)
        except (EOFError, pickle.UnpicklingError) as error:
            raise BinheftError("the process that watches the program was killed") from error

    def close(self) -> None:
        if self._process is not None:
            with contextlib.suppress(BrokenPipeError), self._process:
                pass


def _serve() -> None:
    from binheft.memory import kernel
    from binheft.memory.child import end_descendants
    from binheft.memory.code_watch import CodeWatcher
    from binheft.memory.heap_watch import HeapWatcher
    from binheft.memory.linux import Watcher

    kernel.adopt_orphans()
    steady = kernel.steady_children()
    wake, waker = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
    signal.set_wakeup_fd(waker, warn_on_full_buffer=False)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    answer: bool | Run = kernel.can_trace()
    end_descendants()
    while True:
        pickle.dump(answer, sys.stdout.buffer)
        sys.stdout.buffer.flush()
        job: Job = pickle.load(sys.stdin.buffer)
        watcher = CodeWatcher if job.code else HeapWatcher if job.heap_folder else Watcher
        answer = run = watcher(job, wake, cancel=sys.stdin.fileno()).watch()
        if not steady:
            run.notes.append("Address randomisation cannot be turned off here, so RSS varies more.")


if __name__ == "__main__":
    with contextlib.suppress(EOFError, BrokenPipeError, pickle.UnpicklingError):
        _serve()
    # Nobody is reading, so an unfinished answer must not be flushed.
    os._exit(0)
