"""What the memory commands assume of Linux and its C library, against the system's headers."""

import ctypes
from pathlib import Path

import pytest

from binheft.memory import kernel
from binheft.memory.kernel import Event, Registers, Request
from tests.planted import compiled
from tests.tools import binheft_json, run

REQUESTS = ("CONT", "GETREGS", "SYSCALL", "GETEVENTMSG", "SEIZE", "LISTEN")


@pytest.mark.parametrize(
    ("machine", "header"),
    [("x86_64", "asm"), ("aarch64", "asm-generic"), ("riscv64", "asm-generic")],
)
def test_numbers_are_those_of_the_kernel_headers(machine: str, header: str) -> None:
    ours = {
        f"AUDIT_ARCH_{machine.upper()}": kernel._AUDIT_ARCHITECTURES[machine],
        **{f"__NR_{name}": kernel.call_number(name, machine) for name in kernel._NUMBERS},
        "MAP_FIXED": kernel._MAP_FIXED,
        "PROT_EXEC": kernel._PROT_EXEC,
        "sizeof(struct user_regs_struct)": ctypes.sizeof(Registers),
        **{
            f"__builtin_offsetof(struct user_regs_struct, {name})": getattr(Registers, name).offset
            for name in ("rax", "rdi", "rsi", "r8", "r9", "r10", "rip")
        },
        **{f"PTRACE_{name}": int(value) for name, value in zip(REQUESTS, Request, strict=True)},
        **{f"PTRACE_EVENT_{event.name}": int(event) for event in Event},
    }
    headers = f"{header}/unistd", "linux/audit", "linux/ptrace", "linux/mman", "sys/user"
    lines = [f"#include <{name}.h>" for name in headers]
    lines += [f'_Static_assert({name} == {value}, "{name}");' for name, value in ours.items()]
    run("gcc", "-fsyntax-only", "-xc", "-", stdin="\n".join(lines))


def test_a_peak_before_fexecve_is_read(tmp_path: Path) -> None:
    source = """
    #include <fcntl.h>
    #include <unistd.h>
    volatile char pages[4 << 20];
    int main(int count, char **words, char **environment) {
        for (int at = 0; at < sizeof pages; at += 4096) pages[at] = 1;
        return fexecve(open("/bin/true", O_RDONLY), words, environment);
    }
    """
    path = compiled(tmp_path, "app", "gcc", source)
    metrics = binheft_json("memory", "--runs=1", "--at=peak", "--", path)["metrics"]
    assert 4 << 20 <= metrics["private"]["median"] < 5 << 20


def test_every_allocating_function_of_glibc_is_counted(tmp_path: Path) -> None:
    source = """
    #include <malloc.h>
    #include <stdlib.h>
    int main(void) {
        void *block;
        malloc(1), calloc(1, 2), realloc(0, 4), reallocarray(0, 1, 8), memalign(16, 16);
        aligned_alloc(16, 32), posix_memalign(&block, 16, 64), valloc(128), pvalloc(256);
    }
    """
    path = compiled(tmp_path, "app", "gcc -w -fno-builtin", source)
    metrics = binheft_json("memory", "--runs=1", "--heap", "--", path)["metrics"]
    assert (metrics["allocations"]["median"], metrics["allocated"]["median"]) == (9, 511)
