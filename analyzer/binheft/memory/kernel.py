"""The Linux calls that Python lacks: ptrace, prctl, personality and a seccomp filter."""

import ctypes
import os
import struct
from enum import IntEnum
from typing import NamedTuple

_libc = ctypes.CDLL(None, use_errno=True)

WAIT_FOR_THREADS = 0x40000000
"""__WALL."""


class Request(IntEnum):
    CONTINUE = 7
    UNTIL_SYSCALL_RETURNS = 24
    GET_EVENT_MESSAGE = 0x4201
    SEIZE = 0x4206
    LISTEN = 0x4208


class Event(IntEnum):
    FORK = 1
    VFORK = 2
    CLONE = 3
    EXEC = 4
    EXIT = 6
    SECCOMP = 7
    STOP = 128


class _Calls(NamedTuple):
    audit_architecture: int
    releases: tuple[int, ...]
    """munmap, brk, mremap, madvise, shmdt, execve and execveat: they can make a process smaller."""
    writes: tuple[int, ...]
    """write and writev."""
    kcmp: int


_GENERIC = (215, 214, 216, 233, 197, 221, 281), (64, 66), 272
_CALLS = {
    "x86_64": _Calls(0xC000003E, (11, 12, 25, 28, 67, 59, 322), (1, 20), 312),
    "aarch64": _Calls(0xC00000B7, *_GENERIC),
    "riscv64": _Calls(0xC00000F3, *_GENERIC),
}
_MARK_SYSCALL_STOPS, _KILL_WITH_TRACER = 1, 1 << 20
_PR_SET_SECCOMP, _PR_SET_CHILD_SUBREAPER, _PR_SET_NO_NEW_PRIVS, _PR_SET_THP_DISABLE = 22, 36, 38, 41
_SECCOMP_MODE_FILTER = 2
_KCMP_VM = 1
_ADDR_NO_RANDOMIZE = 0x0040000


def _call(function: str, *arguments: int) -> int:
    return int(getattr(_libc, function)(*map(ctypes.c_long, arguments)))


def _prctl(option: int, value: int, pointer: int = 0) -> bool:
    return _call("prctl", option, value, pointer, 0, 0) == 0


def ptrace(request: Request, task: int, data: int = 0) -> bool:
    """False when the task has been killed meanwhile, or may not be traced."""
    return _call("ptrace", request, task, 0, data) == 0


def seize(process: int) -> bool:
    """Trace a process and all that it starts. They die if we do."""
    events = sum(1 << event for event in Event if event != Event.STOP)
    return ptrace(Request.SEIZE, process, events | _MARK_SYSCALL_STOPS | _KILL_WITH_TRACER)


def can_trace() -> bool:
    """Tried in a child, since some sandboxes kill the process that asks."""
    if not (tracer := os.fork()):
        waiting, held = os.pipe()
        if not (tracee := os.fork()):
            os.close(held)
            os.read(waiting, 1)
            os._exit(0)
        os._exit(0 if seize(tracee) else 1)
    return os.waitpid(tracer, 0)[1] == 0


def new_task(parent: int) -> int:
    """What a parent that is stopped at a fork or clone has started."""
    message = ctypes.c_ulong()
    ptrace(Request.GET_EVENT_MESSAGE, parent, ctypes.addressof(message))
    return message.value


def share_memory(first: int, second: int) -> bool:
    """As the child of a vfork does with its parent. False when the kernel will not say."""
    calls = _CALLS.get(os.uname().machine)
    return calls is not None and _call("syscall", calls.kcmp, first, second, _KCMP_VM, 0, 0) == 0


def adopt_orphans() -> None:
    """Make daemons our children, so that they can be found and ended."""
    _prctl(_PR_SET_CHILD_SUBREAPER, 1)


def steady_children() -> bool:
    """Give the programs that we start the same pages each time. False if addresses stay random."""
    _prctl(_PR_SET_THP_DISABLE, 1)
    current = _call("personality", 0xFFFFFFFF)
    return current != -1 and _call("personality", current | _ADDR_NO_RANDOMIZE) != -1


def stop_at(checkpoint: str) -> bool:
    """Make this process stop for its tracer before each release of memory (for the checkpoint
    `peak`) or each write to its standard output and error (for `line`)."""
    calls = _CALLS.get(os.uname().machine)
    if calls is None:
        return False
    load, jump_if_equal, give = 0x20, 0x15, 0x06
    number_at, architecture_at, first_argument_at = 0, 4, 16
    allow, trace = (give, 0, 0, 0x7FFF0000), (give, 0, 0, 0x7FF00000)

    def allow_unless(offset: int, values: tuple[int, ...]) -> list[tuple[int, int, int, int]]:
        tests = [(jump_if_equal, len(values) - i, 0, value) for i, value in enumerate(values)]
        return [(load, 0, 0, offset), *tests, allow]

    steps = allow_unless(architecture_at, (calls.audit_architecture,))
    if checkpoint == "peak":
        steps += allow_unless(number_at, calls.releases)
    else:
        steps += allow_unless(number_at, calls.writes) + allow_unless(first_argument_at, (1, 2))
    steps.append(trace)
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
    program = ctypes.create_string_buffer(struct.pack("HP", len(steps), ctypes.addressof(code)))
    return _prctl(_PR_SET_NO_NEW_PRIVS, 1) and _prctl(
        _PR_SET_SECCOMP, _SECCOMP_MODE_FILTER, ctypes.addressof(program)
    )
