"""Following the code that a run maps on x86-64: which of it is resident, or which functions run.

A mark replaces a function's first byte, in the process's own copy, with an instruction that
faults. The fault stops the thread at that byte, which is then put back for good. So a function
costs one stop however often it is called, and since one byte is written whole, other threads
can go on running meanwhile.
"""

import contextlib
import mmap
import os
from dataclasses import dataclass, field
from resource import struct_rusage
from typing import NamedTuple

from binheft.memory import kernel, procfs
from binheft.memory.kernel import Event, Request
from binheft.memory.linux import Watcher
from binheft.memory.procfs import PAGE, PRESENT
from binheft.memory.runs import TRACES_ITSELF, Job, Run, Stop


class _Region(NamedTuple):
    start: int
    end: int
    path: str
    offset: int


@dataclass
class _Space:
    """The code of one process."""

    regions: list[_Region] = field(default_factory=list)
    """The latest first, since it may lie over an earlier one."""
    memory: int | None = None
    """Its /proc/PID/mem, kept open: a process may later forbid opening it."""


class CodeWatcher(Watcher):
    def __init__(self, job: Job, wake: int, cancel: int) -> None:
        super().__init__(job, wake, cancel)
        self.spaces: dict[int, _Space] = {}
        self.mapping: set[int] = set()
        """The tasks that are inside an mmap of code."""
        self.last_mark: dict[int, int] = {}
        self.called: dict[str, dict[int, None]] = {}

    def _space(self, task: int) -> _Space:
        process = self.owner.get(task, task)
        return self.spaces.get(process) or self.spaces.setdefault(process, _Space())

    def _drop_space(self, process: int) -> None:
        if (space := self.spaces.pop(process, None)) and space.memory is not None:
            os.close(space.memory)

    def _memory(self, task: int) -> int:
        space = self._space(task)
        if space.memory is None:
            space.memory = os.open(f"/proc/{task}/mem", os.O_RDWR)
        return space.memory

    def _give_up(self, reason: str) -> None:
        self.run.not_followed, self.finished = reason, True

    def _on_trace_stop(self, task: int, number: int, event: int) -> None:
        marks = self.job.marks
        try:
            if marks and number == marks.signal and not event and self._lift_mark(task):
                kernel.ptrace(Request.CONTINUE, task)
                return
            if event in (Event.FORK, Event.VFORK, Event.CLONE):
                self.spaces[kernel.event_message(task)] = _Space(list(self._space(task).regions))
            super()._on_trace_stop(task, number, event)
        except OSError as error:
            # A task that was killed meanwhile has no memory, and needs none.
            if procfs.quick_rss(task):
                self._give_up(f"its code cannot be read and marked: {error.strerror}")
            kernel.ptrace(Request.CONTINUE, task)

    def _on_exec(self, process: int) -> None:
        super()._on_exec(process)
        self._drop_space(process)
        self.last_mark.pop(process, None)
        if not self.child.accepted_filter():
            self._give_up("its libraries cannot be seen as they load: seccomp is forbidden here")
        for found in procfs.mappings_of(procfs.read(process, "maps")):
            if found.permissions.endswith("xp") and found.path.startswith("/"):
                self._add(process, _Region(found.start, found.end, found.path, found.offset))

    def _before_call(self, task: int, stop: int) -> Request:
        if stop == Stop.MAP_CODE:
            self.mapping.add(task)
            return Request.UNTIL_SYSCALL_RETURNS
        if stop == Stop.TRACE:
            self._give_up(TRACES_ITSELF)
        elif stop == Stop.EXECUTE:
            self._note_resident(task, self._space(task).regions)
        elif stop == Stop.UNMAP:
            call, space = kernel.registers(task), self._space(task)
            start, end = call.rdi, call.rdi + call.rsi
            self._note_resident(task, [r for r in space.regions if r.start < end and start < r.end])
            space.regions = [r for r in space.regions if r.start < start or end < r.end]
        return super()._before_call(task, stop)

    def _after_call(self, task: int) -> None:
        if task not in self.mapping:
            return super()._after_call(task)
        self.mapping.remove(task)
        call = kernel.registers(task)
        # A mark in a shared mapping would be written to the file.
        if call.rax > 0 and not call.r10 & (mmap.MAP_SHARED | mmap.MAP_ANONYMOUS):
            path = os.readlink(f"/proc/{task}/fd/{call.r8 & 0xFFFFFFFF}")
            self._add(task, _Region(call.rax, call.rax + call.rsi, path, call.r9))
        return None

    def _add(self, task: int, region: _Region) -> None:
        self._space(task).regions.insert(0, region)
        self.run.resident_code.setdefault(region.path, set())
        if self.job.marks is None:
            return
        called = self.called.setdefault(region.path, {})
        first_bytes = self.job.marks.first_bytes.get(region.path, {})
        low, high = region.offset, region.offset + region.end - region.start
        offsets = [at for at in first_bytes if low <= at < high and at not in called]
        if not offsets:
            return
        first = min(offsets)
        address, memory = region.start + first - low, self._memory(task)
        code = bytearray(os.pread(memory, max(offsets) + 1 - first, address))
        if len(code) <= max(offsets) - first or any(
            code[at - first] != first_bytes[at] for at in offsets
        ):
            self._give_up(f"{os.path.basename(region.path)} changed between two runs")
            return
        for at in offsets:
            code[at - first] = self.job.marks.byte
        os.pwrite(memory, code, address)

    def _lift_mark(self, task: int) -> bool:
        """False if the signal is the program's own."""
        assert self.job.marks is not None
        address = kernel.registers(task).rip
        # A function may begin with a faulting instruction of its own.
        if self.last_mark.pop(task, None) == address:
            return False
        for start, end, path, offset in self._space(task).regions:
            if start <= address < end:
                offset += address - start
                byte = self.job.marks.first_bytes.get(path, {}).get(offset)
                if byte is None:
                    return False
                os.pwrite(self._memory(task), bytes([byte]), address)
                self.last_mark[task] = address
                if not self.run.reached_line:
                    self.called[path][offset] = None
                return True
        return False

    def _note_resident(self, task: int, regions: list[_Region]) -> None:
        if self.job.marks or self.run.reached_line:
            return
        for start, end, path, offset in regions:
            flags = enumerate(procfs.page_flags(task, start, end), offset // PAGE)
            self.run.resident_code[path].update(page for page, bits in flags if bits & PRESENT)

    def _on_exit(self, task: int) -> None:
        if len(self.threads.get(self.owner.get(task, task), ())) == 1:
            self._note_resident(task, self._space(task).regions)
        super()._on_exit(task)

    def _on_death(self, task: int, status: int, usage: struct_rusage) -> None:
        self._drop_space(task)
        self.last_mark.pop(task, None)
        super()._on_death(task, status, usage)

    def _on_end(self) -> None:
        for task in self._tasks():
            with contextlib.suppress(OSError):
                self._note_resident(task, self._space(task).regions)

    def _record(self) -> Run:
        for process in list(self.spaces):
            self._drop_space(process)
        self.run.called = {path: list(offsets) for path, offsets in self.called.items()}
        return super()._record()
