"""Following one run on Linux, and reading its memory while it is stopped at a checkpoint."""

import contextlib
import os
import select
import signal
import time
from resource import struct_rusage

from binheft.memory import kernel, procfs
from binheft.memory.child import Child, signal_descendants
from binheft.memory.kernel import Event, Request
from binheft.memory.runs import (
    LAST_SAMPLE_NOTE,
    Job,
    ProcessReading,
    Reading,
    Run,
    Stop,
    sampling_interval,
)

_SHUTDOWN_SECONDS = 2.0
_SYSCALL_RETURNED = signal.SIGTRAP | 0x80
_COUNTER_SLACK = 1 << 20
_CLEARLY_HEAVIER = 1.25


class Watcher:
    """`wake` becomes readable when a child changes state; `cancel` when the run must be dropped."""

    LEAST_GROWTH = 0.001
    """Reading takes time in proportion to the size, so a growth by a smaller share is skipped."""

    def __init__(self, job: Job, wake: int, cancel: int) -> None:
        self.job, self.wake, self.cancel = job, wake, cancel
        self.run = Run()
        self.child = Child(job)
        self.root = self.child.pid
        self.owner = {self.root: self.root}
        """The process of each traced thread."""
        self.threads: dict[int, set[int]] = {self.root: {self.root}}
        """The live threads of each process that has memory of its own."""
        self.announced: dict[int, int] = {}
        self.held: set[int] = set()
        """A new task waits until its parent has announced it, and so told a fork from a vfork."""
        self.started = self.finished = False
        self.origin = time.perf_counter()
        self.cpu_origin = 0.0
        self.largest = 0
        self.heaviest = 0
        """The size of the largest single process at the time of the reading."""
        self.last_sample: Reading | None = None

    def watch(self) -> Run:
        try:
            self._start()
            self._follow(self.job.timeout)
            if self.run.reached_line:
                self._shut_down()
            elif self.run.status is not None and any(map(procfs.quick_rss, procfs.descendants())):
                self.run.notes.append("It left processes running when it exited. They were ended.")
            if not self.child.traced:
                self.run.reading = self.run.reading or self.last_sample
        finally:
            # If we were interrupted while a task stood at its exit, not even SIGKILL would move it.
            for task in self.owner if self.child.traced else ():
                kernel.ptrace(Request.CONTINUE, task)
            self.child.close()
        return self._record()

    def _start(self) -> None:
        self.child.release()
        if not self.child.traced:
            self._begin()
            self.child.await_start()

    def _shut_down(self) -> None:
        """Let a server remove its lock files, or the next run would not start."""
        self.finished = False
        signal_descendants(signal.SIGTERM)
        signal.raise_signal(signal.SIGCHLD)
        with contextlib.suppress(ChildProcessError):
            self._follow(_SHUTDOWN_SECONDS)

    def _begin(self) -> None:
        self.started = True
        self.cpu_origin = procfs.cpu_seconds(self.root)
        self.origin = time.perf_counter()

    def _elapsed(self) -> float:
        return time.perf_counter() - self.origin

    def _follow(self, seconds: float) -> None:
        deadline = time.perf_counter() + seconds
        next_sample = 0.0
        # Stops give a traced program's figures, so it is sampled for little but its timeline.
        spacing = 3 if self.child.traced else 1
        while not self.finished and time.perf_counter() < deadline:
            wait = max(0.0, next_sample - self._elapsed()) if self.started else 0.02
            ready = select.select([self.wake, self.cancel, *self.child.streams], [], [], wait)[0]
            if self.cancel in ready:
                raise EOFError
            if self.wake in ready:
                os.read(self.wake, 1 << 16)
            self._look_for_line()
            self._reap(deadline)
            if self.started and self._elapsed() >= next_sample:
                self._sample()
                next_sample = self._elapsed() + sampling_interval(self._elapsed()) * spacing

    def _reap(self, deadline: float) -> None:
        flags = kernel.WAIT_FOR_THREADS | os.WNOHANG | os.WUNTRACED
        # Tasks that stop without end must not keep us from the output, or from the deadline.
        until = min(deadline, time.perf_counter() + 0.02)
        while not self.finished:
            task, status, usage = os.wait4(-1, flags)
            if not task:
                return
            if not os.WIFSTOPPED(status):
                self._on_death(task, status, usage)
            elif self.child.traced:
                self._on_trace_stop(task, os.WSTOPSIG(status), status >> 16)
            else:
                if task == self.root:
                    self._on_pause()
                os.kill(task, signal.SIGCONT)
            if time.perf_counter() > until:
                break
        signal.raise_signal(signal.SIGCHLD)

    def _on_trace_stop(self, task: int, number: int, event: int) -> None:
        request, delivered = Request.CONTINUE, 0
        if event == Event.STOP and task not in self.owner:
            if task not in self.announced:
                self.held.add(task)
                return
            self._admit(task, self.announced.pop(task))
        elif event == Event.STOP and number != signal.SIGTRAP:
            request = Request.LISTEN
        elif event in (Event.FORK, Event.VFORK, Event.CLONE):
            self._on_new_task(kernel.event_message(task), event)
        elif event == Event.EXEC:
            self._on_exec(task)
        elif event == Event.EXIT:
            self._on_exit(task)
        elif event == Event.SECCOMP:
            request = self._before_call(task, kernel.event_message(task))
        elif number == _SYSCALL_RETURNED:
            self._after_call(task)
        elif not event and number == signal.SIGSTOP and self.job.pauses and task == self.root:
            self._on_pause()
        elif not event:
            delivered = number
            self.run.signals.add(number)
        kernel.ptrace(request, task, delivered)

    def _before_call(self, task: int, stop: int) -> Request:
        if stop == Stop.RELEASE:
            self._read_if_largest()
        return Request.UNTIL_SYSCALL_RETURNS if stop == Stop.WRITE else Request.CONTINUE

    def _after_call(self, task: int) -> None:
        self._look_for_line()

    def _on_new_task(self, task: int, event: int) -> None:
        if task in self.held:
            self.held.remove(task)
            self._admit(task, event)
            kernel.ptrace(Request.CONTINUE, task)
        elif task not in self.owner:
            self.announced[task] = event

    def _admit(self, task: int, event: int) -> None:
        process = self.owner[task] = procfs.process_of(task) if event == Event.CLONE else task
        # Until it executes a program, the child of a vfork is using its parent's memory.
        if event != Event.VFORK:
            self.threads.setdefault(process, set()).add(task)

    def _on_exec(self, process: int) -> None:
        self.threads[process] = {process}
        if not self.started:
            self._begin()

    def _on_exit(self, task: int) -> None:
        process = self.owner.get(task, task)
        threads = self.threads.get(process, set())
        if task in threads and (task == process or len(threads) == 1) and self.started:
            own_peak = procfs.high_water(task)
            self.run.peak_rss = max(self.run.peak_rss, own_peak)
            if self.job.at != "line":
                self._read_if_largest(own_peak)
        self._forget(task)

    def _forget(self, task: int) -> None:
        process = self.owner.get(task, task)
        self.threads.get(process, set()).discard(task)
        if not self.threads.get(process):
            self.threads.pop(process, None)

    def _on_death(self, task: int, status: int, usage: struct_rusage) -> None:
        self._forget(task)
        self.owner.pop(task, None)
        self.held.discard(task)
        if os.WIFSIGNALED(status):
            # A parent that was killed inside a fork will never announce its child.
            for orphan in list(self.held):
                self._on_new_task(orphan, Event.CLONE)
        if task != self.root:
            return
        self._look_for_line()
        self.run.status = os.waitstatus_to_exitcode(status)
        if self.run.reached_line:
            return
        self.finished = True
        self._on_end()
        self.run.wall_seconds = self._elapsed()
        self.run.cpu_seconds = max(0.0, usage.ru_utime + usage.ru_stime - self.cpu_origin)
        # Only ru_maxrss remembers a peak from before an exec, but it starts out at our own size.
        known = max(self.run.peak_rss, procfs.high_water(os.getpid()))
        if usage.ru_maxrss * 1024 > known + _COUNTER_SLACK:
            self.run.peak_rss = usage.ru_maxrss * 1024

    def _on_pause(self) -> None:
        own_peak = procfs.high_water(self.root)
        self.run.peak_rss = max(self.run.peak_rss, own_peak)
        if self.job.pauses:
            self.run.pauses.append(self._read())
        if not self.child.traced:
            self._read_if_largest(own_peak)

    def _look_for_line(self) -> None:
        self.child.drain()
        if self.run.reached_line or not self.child.printed_line:
            return
        processes = self.threads if self.child.traced else procfs.descendants()
        self.run.cpu_seconds = sum(map(procfs.cpu_seconds, processes)) - self.cpu_origin
        self.run.wall_seconds = self._elapsed()
        self.run.peak_rss = max([self.run.peak_rss, *map(procfs.high_water, self._tasks())])
        if self.job.at == "peak":
            self._read_if_largest()
        else:
            reading = self._read()
            self.run.reading = reading if reading.processes else None
        self._on_end()
        self.run.reached_line = self.finished = True

    def _on_end(self) -> None:
        """It has exited or printed its line, and whatever else it started is still there."""

    def _tasks(self) -> list[int]:
        """One live thread of each process: an exited main thread no longer shows the memory."""
        if self.child.traced:
            return [next(iter(threads)) for threads in self.threads.values()]
        apart: list[int] = []
        for process in procfs.descendants():
            if not any(kernel.share_memory(process, other) for other in apart):
                apart.append(process)
        return apart

    def _sample(self) -> None:
        if self.run.reached_line or self.finished:
            return
        tasks = self._tasks()
        if rss := sum(map(procfs.quick_rss, tasks)):
            self.run.sample(self._elapsed(), rss)
        if not rss or self.job.at == "line":
            return
        if self.job.at == "peak":
            self._read_if_largest()
        elif not self.child.traced:
            self.run.peak_rss = max([self.run.peak_rss, *map(procfs.high_water, tasks)])
            if len(tasks) > 1:
                self._read_if_largest()
            elif (reading := self._read(stopped=False)).processes:
                self.last_sample = reading

    def _size(self, task: int) -> int:
        return procfs.quick_rss(task)

    def _read_if_largest(self, own_peak: int = 0) -> None:
        if not self.started:
            return
        sizes = list(map(self._size, self._tasks()))
        rss, heaviest = sum(sizes), max([own_peak, *sizes])
        if self.job.at == "exit" and heaviest > _CLEARLY_HEAVIER * self.heaviest:
            # A launcher's many small shells must not outweigh the program that it then starts.
            self.largest = 0
        if rss > self.largest * (1 + self.LEAST_GROWTH):
            reading = self._read(stopped=self.child.traced)
            if reading.processes:
                self.largest, self.heaviest, self.run.reading = rss, heaviest, reading
                self.run.sample(reading.seconds, rss)

    def _read(self, stopped: bool = True) -> Reading:
        seconds, tasks = self._elapsed(), self._tasks()
        processes = [self._read_process(task, len(tasks) == 1) for task in tasks]
        if stopped and len(tasks) == 1:
            # The time that it stood still for us is not its own.
            self.origin = time.perf_counter() - seconds
        return Reading(seconds, tuple(process for process in processes if process.smaps))

    def _read_process(self, task: int, alone: bool) -> ProcessReading:
        return procfs.read_process(task, alone, self.job.pages)

    def _record(self) -> Run:
        run, child, job = self.run, self.child, self.job
        run.start_error = child.start_error
        run.stdout, run.stderr = child.stdout.end(), child.stderr.end()
        if not child.filtered and job.at == "peak":
            run.reading_sampled = True
            run.notes.append("It could not be stopped at its peak: the largest sample is shown.")
        if not child.filtered and job.at == "line":
            run.notes.append("It could not be stopped at the line, and was read a moment later.")
        if not child.traced and run.reading is self.last_sample:
            run.reading_sampled = run.peak_sampled = True
            run.notes.append(LAST_SAMPLE_NOTE)
        return run
