"""The numbers that each machine's ABI gives to the relocations that we treat apart."""

from typing import NamedTuple

from binheft.formats.elf.headers import Machine


class RelocationTypes(NamedTuple):
    relative: tuple[int, ...] = ()
    """Adds the address at which the image is loaded."""
    copy: tuple[int, ...] = ()
    """Copies a variable of a library into the program."""
    thread_local: tuple[int, ...] = ()
    """Dynamic: stands for a thread's block or an offset into it, not for an address."""
    word_addend: tuple[int, ...] = ()
    """In a REL table, has as its addend the 32-bit word that it patches."""
    pc_relative: tuple[int, ...] = ()
    """Of x86, where code counts from the end of the instruction."""


_TYPES: dict[int, RelocationTypes] = {
    Machine.X86: RelocationTypes((8,), (5,), (14, 35, 36, 37, 41), (1, 2, 4, 9, 32, 34), (2, 4)),
    Machine.X86_64: RelocationTypes((8,), (5,), (16, 17, 18, 36), pc_relative=(2, 4)),
    Machine.ARM: RelocationTypes((23,), (20,), (13, 17, 18, 19), (2, 3, 38, 41)),
    Machine.ARM64: RelocationTypes((1027,), (1024,), (1028, 1029, 1030, 1031)),
    Machine.RISCV: RelocationTypes((3,), (4,), (6, 7, 8, 9, 10, 11)),
    Machine.MIPS: RelocationTypes((), (126,), (38, 39, 40, 41, 47, 48), (2,)),
    Machine.PPC64: RelocationTypes((22,), (19,), (68, 73, 78)),
    Machine.S390: RelocationTypes((12,), (9,), (54, 55, 56)),
}
ARM_31_BITS, ARM_HALF_MOVES, THUMB_HALF_MOVES = 42, (43, 44), (47, 48)


def types_of(machine: int) -> RelocationTypes:
    return _TYPES.get(machine, RelocationTypes())
