"""The Linux calls that Python lacks: ptrace, prctl, personality and a seccomp filter."""

import ctypes
import os
import struct
from collections.abc import Sequence
from enum import IntEnum
from typing import NamedTuple

from binheft.memory.runs import Stop

_libc = ctypes.CDLL(None, use_errno=True)

WAIT_FOR_THREADS = 0x40000000
"""__WALL."""


class Request(IntEnum):
    CONTINUE = 7
    GET_REGISTERS = 12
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


class Registers(ctypes.Structure):
    """x86-64's user_regs_struct, as far as `rip`, and room for the rest."""

    _NAMES = "r15 r14 r13 r12 rbp rbx r11 r10 r9 r8 rax rcx rdx rsi rdi orig_rax rip"
    _fields_ = (
        *((name, ctypes.c_int64) for name in _NAMES.split()),
        ("rest", ctypes.c_int64 * 10),
    )


class _Calls(NamedTuple):
    """The system calls that make a stop."""

    names: tuple[str, ...]
    argument: int | None = None
    any_bit: int = 0
    one_of: tuple[int, ...] = ()
    """With `argument`: only when that one has any of these bits, or one of these values."""


_MAP_FIXED, _PROT_EXEC = 0x10, 4
_SHRINKING = ("munmap", "brk", "mremap", "madvise", "process_madvise", "shmat", "shmdt")
_CALLS = {
    Stop.RELEASE: (
        _Calls((*_SHRINKING, "truncate", "ftruncate", "fallocate", "execve", "execveat")),
        _Calls(("mmap",), 3, any_bit=_MAP_FIXED),
    ),
    Stop.WRITE: (_Calls(("write", "writev"), 0, one_of=(1, 2)),),
    Stop.MAP_CODE: (_Calls(("mmap",), 2, any_bit=_PROT_EXEC),),
    Stop.UNMAP: (_Calls(("munmap",)),),
    Stop.EXECUTE: (_Calls(("execve", "execveat")),),
    Stop.TRACE: (_Calls(("ptrace",)),),
}
_AUDIT_ARCHITECTURES = {"x86_64": 0xC000003E, "aarch64": 0xC00000B7, "riscv64": 0xC00000F3}
# On x86-64, and in the table that the newer architectures share.
_NUMBERS = {
    "brk": (12, 214), "execve": (59, 221), "execveat": (322, 281), "fallocate": (285, 47),
    "ftruncate": (77, 46), "kcmp": (312, 272), "madvise": (28, 233), "mmap": (9, 222),
    "mremap": (25, 216), "munmap": (11, 215), "process_madvise": (440, 440), "ptrace": (101, 117),
    "shmat": (30, 196), "shmdt": (67, 197), "truncate": (76, 45), "write": (1, 64),
    "writev": (20, 66),
}  # fmt: skip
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


def event_message(task: int) -> int:
    """At a fork or clone, the new task. At a stop of our filter, which Stop it is."""
    message = ctypes.c_ulong()
    ptrace(Request.GET_EVENT_MESSAGE, task, ctypes.addressof(message))
    return message.value


def registers(task: int) -> Registers:
    """All zero if it has been killed meanwhile."""
    found = Registers()
    ptrace(Request.GET_REGISTERS, task, ctypes.addressof(found))
    return found


def call_number(name: str, machine: str) -> int:
    on_x86_64, elsewhere = _NUMBERS[name]
    return on_x86_64 if machine == "x86_64" else elsewhere


def share_memory(first: int, second: int) -> bool:
    """As the child of a vfork does with its parent. False when the kernel will not say."""
    if (machine := os.uname().machine) not in _AUDIT_ARCHITECTURES:
        return False
    return _call("syscall", call_number("kcmp", machine), first, second, _KCMP_VM, 0, 0) == 0


def adopt_orphans() -> None:
    """Make daemons our children, so that they can be found and ended."""
    _prctl(_PR_SET_CHILD_SUBREAPER, 1)


def steady_children() -> bool:
    """Give the programs that we start the same pages each time. False if addresses stay random."""
    _prctl(_PR_SET_THP_DISABLE, 1)
    current = _call("personality", 0xFFFFFFFF)
    return current != -1 and _call("personality", current | _ADDR_NO_RANDOMIZE) != -1


def _filter(stops: Sequence[Stop], machine: str) -> list[tuple[int, ...]]:
    """Classic BPF. A step is its code, the steps to skip if true and if false, and a value."""
    load, if_equal, if_any_bit, give = 0x20, 0x15, 0x45, 0x06
    number_at, architecture_at, arguments_at = 0, 4, 16
    allow, trace = 0x7FFF0000, 0x7FF00000

    def test(offset: int, jump: int, values: Sequence[int], rest: int) -> list[tuple[int, ...]]:
        """Goes on if any value matches, and otherwise skips the `rest` steps that follow."""
        last = len(values) - 1
        jumps = [(jump, last - at, rest * (at == last), value) for at, value in enumerate(values)]
        return [(load, 0, 0, offset), *jumps]

    steps: list[tuple[int, ...]] = []
    for stop in stops:
        for calls in _CALLS[stop]:
            rule: list[tuple[int, ...]] = [(give, 0, 0, trace | stop)]
            if calls.argument is not None:
                jump = if_any_bit if calls.any_bit else if_equal
                values = calls.one_of or (calls.any_bit,)
                rule = test(arguments_at + 8 * calls.argument, jump, values, 1) + rule
            numbers = [call_number(name, machine) for name in calls.names]
            steps += test(number_at, if_equal, numbers, len(rule)) + rule
    native = test(architecture_at, if_equal, [_AUDIT_ARCHITECTURES[machine]], len(steps))
    return [*native, *steps, (give, 0, 0, allow)]


def stop_at(stops: Sequence[Stop]) -> bool:
    """Make this process stop for its tracer before these calls. False if that is not allowed."""
    if (machine := os.uname().machine) not in _AUDIT_ARCHITECTURES:
        return False
    steps = _filter(stops, machine)
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
    program = ctypes.create_string_buffer(struct.pack("HP", len(steps), ctypes.addressof(code)))
    return _prctl(_PR_SET_NO_NEW_PRIVS, 1) and _prctl(
        _PR_SET_SECCOMP, _SECCOMP_MODE_FILTER, ctypes.addressof(program)
    )
