"""Runs of commands on Windows itself, where we are their debugger and so need no compiler.

From another system, windows_host.c does the same inside wine.
"""

import contextlib
import ctypes
import platform
import sys
import time
from ctypes import c_uint32, c_void_p
from dataclasses import replace
from enum import IntEnum
from typing import Any

import psutil

from binheft.memory.runs import Job, Reading, Run, sampling_interval
from binheft.memory.sampled import Piped

_DEBUG_PROCESS = 1
_CONTINUE, _NOT_HANDLED = 0x00010002, 0x80010001
_BREAKPOINT = 0x80000003
# A breakpoint in 32-bit code, a thread's name, and a handle that is invalid or cannot be closed.
_ONLY_UNDER_A_DEBUGGER = {0x4000001F, 0x406D1388, 0xC0000008, 0xC0000235}
_HALT = b"\xf4"
"""It faults, and leaves the thread at the instruction."""


class _Kind(IntEnum):
    EXCEPTION = 1
    CREATE_PROCESS = 3
    EXIT_PROCESS = 5
    LOAD_DLL = 6


class _Exception(ctypes.Structure):
    _fields_ = (
        ("code", c_uint32), ("flags", c_uint32), ("record", c_void_p), ("address", c_void_p),
        ("count", c_uint32), ("parameters", c_void_p * 15), ("first_chance", c_uint32),
    )  # fmt: skip


class _Details(ctypes.Union):
    """The handles are a module's file and, for a program, its process."""

    _fields_ = (("exception", _Exception), ("handles", c_void_p * 2), ("status", c_uint32))


class _Event(ctypes.Structure):
    _fields_ = (
        ("kind", c_uint32),
        ("process", c_uint32),
        ("thread", c_uint32),
        ("details", _Details),
    )


def _library(name: str) -> Any:
    if sys.platform == "win32":
        return ctypes.WinDLL(name)
    raise NotImplementedError


def run_debugged(job: Job) -> Run:
    environment = {**job.environment, "_NO_DEBUG_HEAP": "1"}
    # cmd finds a script by the command's first word.
    job = replace(job, environment=environment, arguments=(job.program, *job.arguments[1:]))
    try:
        piped = Piped(job, flags=_DEBUG_PROCESS)
    except OSError as error:
        return Run(start_error=error.errno or 1)
    debugger = _Debugger(job, piped)
    try:
        debugger.follow()
    finally:
        debugger.end_all()
        piped.finish(debugger.run)
    return replace(debugger.run, status=debugger.status)


class _Debugger:
    def __init__(self, job: Job, piped: Piped) -> None:
        self.job, self.piped = job, piped
        self.run = Run(reading_sampled=job.at == "peak")
        self.status: int | None = None
        self._kernel = _library("kernel32")
        # wine reports an exit only once the memory has gone, so stop where every exit begins.
        # ntdll has the same address in all processes.
        self._exit = ctypes.cast(_library("ntdll").RtlExitUserProcess, c_void_p)
        self._handles: dict[int, c_void_p] = {}
        self._cpu: dict[int, float] = {}
        self._greeted: set[int] = set()
        self._origin = time.perf_counter()

    def follow(self) -> None:
        event, next_sample = _Event(), 0.0
        while self.status is None and (seconds := self._elapsed()) < self.job.timeout:
            if self.piped.stdout.found or self.piped.stderr.found:
                self._read(counts=True)
                self.run.reached_line = True
                return
            if seconds >= next_sample:
                self._read(counts=self.job.at == "peak")
                next_sample = seconds + sampling_interval(seconds)
            if self._kernel.WaitForDebugEvent(ctypes.byref(event), 2):
                verdict = c_uint32(self._on_event(event))
                self._kernel.ContinueDebugEvent(event.process, event.thread, verdict)

    def end_all(self) -> None:
        for process, handle in self._handles.items():
            self._kernel.TerminateProcess(handle, 1)
            self._kernel.DebugActiveProcessStop(process)

    def _elapsed(self) -> float:
        return time.perf_counter() - self._origin

    def _on_event(self, event: _Event) -> int:
        if event.kind in (_Kind.CREATE_PROCESS, _Kind.LOAD_DLL):
            self._kernel.CloseHandle(c_void_p(event.details.handles[0]))
        if event.kind == _Kind.CREATE_PROCESS:
            self._handles[event.process] = c_void_p(event.details.handles[1])
            if platform.machine() == "AMD64":
                self._write_at_exit(event.process, _HALT)
        elif event.kind == _Kind.EXIT_PROCESS:
            self._read(counts=not self.job.line)
            del self._handles[event.process]
            if event.process == self.piped.process.pid:
                self.status = event.details.status
        elif event.kind == _Kind.EXCEPTION:
            return self._on_exception(event.process, event.details.exception)
        return _CONTINUE

    def _on_exception(self, process: int, exception: _Exception) -> int:
        if exception.address == self._exit.value:
            self._read(counts=not self.job.line)
            self._write_at_exit(process, ctypes.string_at(self._exit, 1))
        elif not exception.first_chance:
            # Left to itself, it would wait at a dialog about the crash.
            self._kernel.TerminateProcess(self._handles[process], c_uint32(exception.code))
        elif exception.code == _BREAKPOINT and process not in self._greeted:
            # The loader greets a debugger with one breakpoint. Any other is the program's own.
            self._greeted.add(process)
        elif exception.code not in _ONLY_UNDER_A_DEBUGGER:
            return _NOT_HANDLED
        return _CONTINUE

    def _write_at_exit(self, process: int, instruction: bytes) -> None:
        handle, size = self._handles[process], ctypes.c_size_t(1)
        self._kernel.WriteProcessMemory(handle, self._exit, instruction, size, None)
        self._kernel.FlushInstructionCache(handle, self._exit, size)

    def _read(self, counts: bool) -> None:
        """Of the readings that count, the largest is kept."""
        run, figures = self.run, {"rss": 0, "private": 0}
        for number in self._handles:
            with contextlib.suppress(psutil.Error):
                process = psutil.Process(number)
                memory: Any = process.memory_info()
                figures["rss"] += memory.rss
                # The same figure as `private`, which wine leaves at zero.
                figures["private"] += memory.pagefile
                run.peak_rss = max(run.peak_rss, memory.peak_wset)
                self._cpu[number] = sum(process.cpu_times()[:2])
        run.wall_seconds, run.cpu_seconds = self._elapsed(), sum(self._cpu.values())
        if figures["rss"]:
            run.sample(run.wall_seconds, figures["rss"])
        if counts and figures["rss"] > (run.reading.figures["rss"] if run.reading else 0):
            run.reading = Reading(run.wall_seconds, figures=figures)
