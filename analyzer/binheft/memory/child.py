"""Starting a program on Linux, draining its output, and ending all that it left running."""

import contextlib
import os
import signal
import tty
from typing import NoReturn

from binheft.memory import kernel, procfs
from binheft.memory.runs import Capture, Job

_CHUNK = 1 << 16
_UNFILTERED = b"u"
_PEEK = os.WEXITED | os.WNOHANG | os.WNOWAIT | kernel.WAIT_FOR_THREADS


class Child:
    """A forked process that waits for `release` before it becomes the job's program."""

    def __init__(self, job: Job) -> None:
        if job.line:
            # On a pipe, C's stdio would hold the line back until its buffer filled.
            stdout = os.openpty()
            tty.setraw(stdout[1])
        else:
            stdout = os.pipe()
        stderr = os.pipe()
        waiting, self._go = os.pipe()
        self._answer, answering = os.pipe()
        self.pid = os.fork()
        if not self.pid:
            os.close(self._go)
            _become(job, waiting, answering, stdout[1], stderr[1])
        for descriptor in (stdout[1], stderr[1], waiting, answering):
            os.close(descriptor)
        self.stdout, self.stderr = Capture(job.line), Capture(job.line)
        self.streams = {stdout[0]: self.stdout, stderr[0]: self.stderr}
        """Those still open."""
        for descriptor in self.streams:
            os.set_blocking(descriptor, False)
        self.traced = job.trace and kernel.seize(self.pid)
        self.filtered = self.traced and bool(job.stops)
        self.start_error = 0

    def release(self) -> None:
        os.write(self._go, b"f" if self.filtered else _UNFILTERED)

    def await_start(self) -> None:
        """Returns once the program has been executed, or could not be."""
        while answer := os.read(self._answer, 1):
            if answer == b"\0":
                self.filtered = False
            else:
                self.start_error = answer[0]

    def accepted_filter(self) -> bool:
        """Once the program has been executed: whether it will make the job's stops."""
        self.await_start()
        return self.filtered

    @property
    def printed_line(self) -> bool:
        return self.stdout.found or self.stderr.found

    def drain(self) -> None:
        """Take what has been written, but not so much that a flood keeps us from other work."""
        for descriptor, capture in list(self.streams.items()):
            for _ in range(32):
                try:
                    chunk = os.read(descriptor, _CHUNK)
                except BlockingIOError:
                    break
                except OSError:
                    # A terminal reports its end as an error.
                    chunk = b""
                if not chunk:
                    os.close(descriptor)
                    del self.streams[descriptor]
                    break
                capture.add(chunk)

    def close(self) -> None:
        end_descendants()
        self.await_start()
        self.drain()
        for descriptor in (*self.streams, self._go, self._answer):
            os.close(descriptor)


def signal_descendants(number: int) -> bool:
    """Signals our children and tracees, and the process groups that they lead. False if none.

    Only their ids are safe to use: any other descendant may be reaped by its own parent at any
    moment, and its id given to a stranger. No stranger can be in a group of our sessions.
    """
    signalled = set()
    for process in procfs.descendants():
        with contextlib.suppress(OSError):
            # This fails unless it is we who must reap it.
            os.waitid(os.P_PID, process, _PEEK)
            if (group := os.getpgid(process)) not in signalled:
                (os.killpg if group == process else os.kill)(process, number)
                signalled.add(process)
    return bool(signalled)


def end_descendants() -> None:
    """Orphans become our children, so when we have no child, nothing is left."""
    flags = kernel.WAIT_FOR_THREADS | os.WNOHANG
    while True:
        try:
            task, status = os.waitpid(-1, flags)
        except ChildProcessError:
            return
        if task and os.WIFSTOPPED(status):
            with contextlib.suppress(OSError):
                os.kill(task, signal.SIGKILL)
            kernel.ptrace(kernel.Request.CONTINUE, task)
        if task:
            flags |= os.WNOHANG
        elif signal_descendants(signal.SIGKILL):
            flags &= ~os.WNOHANG
        else:
            # What is left runs as another user, as under sudo, and waiting might never end.
            return


def _become(job: Job, waiting: int, answering: int, stdout: int, stderr: int) -> NoReturn:
    try:
        os.setsid()
        signal.set_wakeup_fd(-1)
        for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
            signal.signal(ignored_by_python, signal.SIG_DFL)
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(stdout, 1)
        os.dup2(stderr, 2)
        order = os.read(waiting, 1)
        if order:
            if job.directory is not None:
                os.chdir(job.directory)
            if order != _UNFILTERED and not kernel.stop_at(job.stops):
                os.write(answering, b"\0")
            os.execve(job.program, job.arguments, job.environment)
    except OSError as error:
        os.write(answering, bytes([error.errno or 1]))
    finally:
        os._exit(127)
