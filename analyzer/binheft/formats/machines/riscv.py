"""References in RISC-V code, with or without compressed instructions.

LUI or AUIPC puts the upper 20 bits of an address in a register, and a later addition, load, store
or call gives the rest. The linker shortens such pairs to one instruction where it can.
"""

from collections.abc import Iterator

import numpy as np

from binheft.formats.machines.machine import (
    Hits,
    Machine,
    Window,
    Writes,
    bits,
    instruction_starts,
    keep_bits,
    scattered,
    signed,
)
from binheft.model.arrays import NOWHERE, Bools, Bytes, Ints, among, gather, ints, pick
from binheft.model.image import Image

_LOAD, _LOAD_FLOAT, _ARITHMETIC, _AUIPC, _STORE, _STORE_FLOAT = 0x03, 0x07, 0x13, 0x17, 0x23, 0x27
_REGISTERS, _LUI, _BRANCH, _JALR, _JAL = 0x33, 0x37, 0x63, 0x67, 0x6F
# Compressed instructions, by their top three and low two bits.
_C_MASK = 0xE003
_C_LW, _C_LD, _C_SW, _C_SD = 0x4000, 0x6000, 0xC000, 0xE000
_C_ADDI, _C_JAL, _C_LI, _C_LUI, _C_J = 0x0001, 0x2001, 0x4001, 0x6001, 0xA001
_C_ADDI4SPN, _C_MOVE, _C_LWSP, _C_LDSP = 0x0000, 0x8002, 0x4002, 0x6002
_STACK_POINTER, _GLOBAL_POINTER, _STUB_REGISTER = 2, 3, 28
_SAVED_REGISTERS = (8, 9, *range(18, 28))


class _Instructions:
    def __init__(self, window: Window) -> None:
        halves = ints(window.halves)
        index = np.flatnonzero(instruction_starts(halves & 3 == 3)[:-1])
        self.window, self.offset = window, 2 * index
        self.word = word = halves[index + 1] << 16 | halves[index]
        self.opcode, self.short = word & 0x7F, word & _C_MASK
        self.destination, self.base = bits(word, 7, 5), bits(word, 15, 5)

    def with_distance(self, *opcodes: int) -> tuple[Ints, Ints]:
        """The rows that add 12 bits to their base register, and each distance."""
        rows = np.flatnonzero(among(self.opcode, opcodes))
        word, opcode = self.word[rows], self.opcode[rows]
        stores = among(opcode, (_STORE, _STORE_FLOAT))
        distance = signed(np.where(stores, scattered(word, (25, 7), (7, 5)), word >> 20), 12)
        adds = (opcode != _ARITHMETIC) | (bits(word, 12, 3) == 0)
        return rows[adds], distance[adds]

    def completed(self, *opcodes: int) -> Hits:
        """The addresses that instructions of these kinds finish."""
        window, (rows, distance) = self.window, self.with_distance(*opcodes)
        writers, register = self._writers()
        write = Writes(self.offset[writers], register).last_before(
            self.offset[rows], self.base[rows]
        )
        origin = pick(self._upper_parts(), pick(writers, write))
        from_global = self.base[rows] == _GLOBAL_POINTER
        origin[from_global] = window.image.global_pointer or NOWHERE
        address = origin + distance
        if window.image.pointer_size == 4:
            address &= 2**32 - 1
        return Hits(self.offset[rows], address).take(origin != NOWHERE)

    def _upper_parts(self) -> Ints:
        """What each instruction puts in its register if that may start an address, or NOWHERE."""
        word, image = self.word, self.window.image
        upper = signed(word & ~0xFFF, 32)
        absolute = image.fixed_address
        return np.select(
            [
                self.opcode == _AUIPC,
                (self.opcode == _LUI) & absolute,
                (self.short == _C_LUI) & (self.destination != _STACK_POINTER) & absolute,
            ],
            [self.window.address + self.offset + upper, upper, _short_constant(word) << 12],
            NOWHERE,
        )

    def _writers(self) -> tuple[Ints, Ints]:
        """The rows that replace what a register holds, and each register."""
        word, short = self.word, self.short
        writes = among(self.opcode, (_LOAD, _ARITHMETIC, _AUIPC, _LUI, _REGISTERS))
        writes |= among(short, (_C_LI, _C_LUI, _C_LWSP, _C_LDSP))
        writes |= (short == _C_MOVE) & (bits(word, 2, 5) != 0)
        few_registers = among(short, (_C_ADDI4SPN, _C_LW, _C_LD))
        # An early return restores the saved registers, but the code below it still has them set.
        restores = among(short, (_C_LWSP, _C_LDSP))
        restores |= (self.opcode == _LOAD) & (self.base == _STACK_POINTER)
        writes &= ~(restores & among(self.destination, _SAVED_REGISTERS))
        rows = np.flatnonzero(writes | few_registers)
        return rows, np.where(few_registers, 8 + bits(word, 2, 3), self.destination)[rows]

    def relative(self, wanted: Bools, count: int, *fields: tuple[int, int]) -> Hits:
        """Branches whose distance, in halfwords, is spelled by these fields of `count` bits."""
        distance = 2 * signed(scattered(self.word[wanted], *fields), count)
        return self.window.relative(self.offset[wanted], distance)


_ACCESSES = (_ARITHMETIC, _LOAD, _LOAD_FLOAT, _STORE, _STORE_FLOAT)


class RiscV(Machine):
    scans = reads_sections = knows_offsets = True

    def operands(self, window: Window) -> Iterator[Hits]:
        yield _Instructions(window).completed(*_ACCESSES)

    def branches(self, window: Window) -> Iterator[Hits]:
        code = _Instructions(window)
        yield code.completed(_JALR)
        yield code.relative(code.opcode == _JAL, 20, (31, 1), (12, 8), (20, 1), (21, 10))
        yield code.relative(code.opcode == _BRANCH, 12, (31, 1), (7, 1), (25, 6), (8, 4))
        # RV64 has another instruction in the place of C.JAL.
        jumps = (code.short == _C_J) | (code.short == _C_JAL) & (window.image.pointer_size == 4)
        fields = (12, 1), (8, 1), (9, 2), (6, 1), (7, 1), (2, 1), (11, 1), (3, 3)
        yield code.relative(jumps, 11, *fields)

    def stubs(self, window: Window) -> Hits:
        load, slot = _Instructions(window).completed(_LOAD)
        is_stub = bits(ints(window.words[load // 4]), 15, 5) == _STUB_REGISTER
        return Hits(load - 4, slot).take(is_stub)

    def blank_operands(self, code: Bytes, sites: Ints) -> None:
        """Only jumps: absolute addresses are the same in functions that use the same things."""
        word = ints(gather(code, sites, "<u4"))
        keep_bits(code, sites[word & 0x7F == _JAL], 0xFFF)
        keep_bits(code, sites[among(word & _C_MASK, (_C_J, _C_JAL))], 0xFFFF0000 | _C_MASK)

    def makes_address(self, image: Image, sources: Ints) -> Bools:
        return np.asarray(image.numbers_at(sources, "u1") & 0x7F == _ARITHMETIC)

    def offsets(self, window: Window) -> tuple[Ints, Ints]:
        code = _Instructions(window)
        rows, distance = code.with_distance(*_ACCESSES)
        wanted = code.base[rows] > _GLOBAL_POINTER
        word, short = code.word, code.short
        forms = [
            among(short, (_C_LW, _C_SW)),
            among(short, (_C_LD, _C_SD)),
            (short == _C_ADDI) & (code.destination > _GLOBAL_POINTER),
        ]
        distances = [
            4 * scattered(word, (5, 1), (10, 3), (6, 1)),
            8 * scattered(word, (5, 2), (10, 3)),
            _short_constant(word),
        ]
        compressed = np.flatnonzero(np.any(forms, axis=0))
        return (
            code.offset[np.append(rows[wanted], compressed)],
            np.append(distance[wanted], np.select(forms, distances)[compressed]),
        )


def _short_constant(word: Ints) -> Ints:
    return signed(scattered(word, (12, 1), (2, 5)), 6)
