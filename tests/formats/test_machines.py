"""Each step of reading instructions, on a few that an assembler encodes."""

import numpy as np
import pytest

from binheft.formats import scanning
from binheft.formats.machines import x86_encoding
from binheft.formats.machines.machine import Writes, instruction_starts, scattered, signed
from binheft.model.arrays import NOWHERE, ints
from binheft.model.image import Ranges, References
from tests.formats.oracle import edges, image_of, row_of
from tests.planted import compiled

THUMB, ARM = "thumbv7a-none-eabihf", "armv7a-none-eabihf"
ARM64, RISCV, X86_64 = "aarch64-linux-gnu", "riscv32 -march=rv32imac", "x86_64-linux-gnu"
_QUARTERS = "movz x3, #:abs_g0_nc:variable; movz x4, #1; " + "; ".join(
    f"movk x3, #:abs_{part}:variable" for part in ("g1_nc", "g2_nc", "g3")
)


def test_signed_fields():
    assert signed(ints([0, 7, 8, 15, 0x1F]), 4).tolist() == [0, 7, -8, -1, -1]


def test_scattered_fields_are_joined_from_the_most_significant():
    assert scattered(ints([0xABCD]), (0, 4), (12, 4), (4, 8)).tolist() == [0xDABC]


def test_the_second_half_of_a_long_instruction_starts_nothing():
    looks_long = np.array([0, 1, 1, 1, 0, 0, 1, 0], bool)
    assert np.flatnonzero(instruction_starts(looks_long)).tolist() == [0, 1, 3, 5, 6]


def test_a_read_sees_the_last_write_of_its_own_register():
    writes = Writes(offset=ints([0, 4, 8]), register=ints([1, 2, 1]))
    found = writes.last_before(ints([0, 8, 12, 12, 12]), ints([1, 1, 1, 2, 3]))
    assert found.tolist() == [NOWHERE, 0, 2, 1, NOWHERE]


def test_references_are_looked_up_by_source():
    found = References(ints([30, 10]), ints([3, 1]), ints([7, 5])).starting_at(ints([10, 11, 30]))
    assert (found.target.tolist(), found.symbol.tolist()) == ([1, NOWHERE, 3], [5, NOWHERE, 7])


@pytest.mark.parametrize(
    ("encoded", "displacement", "immediate"),
    [
        ("c3", 0, 0),
        ("48 8b 05 11 11 11 11", 4, 0),
        ("66 c7 44 24 11 22 22", 1, 2),
        ("48 b8 22 22 22 22 22 22 22 22", 0, 8),
        ("f7 04 85 11 11 11 11 22 22 22 22", 4, 4),
        ("f7 15 11 11 11 11", 4, 0),
        ("c4 e3 7d 18 05 11 11 11 11 22", 4, 1),
        ("62 f1 7c 48 10 40 11", 1, 0),
        ("0f 84 22 22 22 22", 0, 4),
    ],
)
def test_x86_fields(encoded, displacement, immediate):
    """Displacements are written as 11 and immediates as 22."""
    instruction = bytes.fromhex(encoded)
    code = np.frombuffer(instruction + bytes(16), np.uint8)
    first, second, end = (int(at[0]) for at in x86_encoding.decode(code, ints([0])))
    assert instruction[first:] == b"\x11" * displacement + b"\x22" * immediate
    assert (second - first, end) == (displacement, len(instruction))


def _linked(folder, target, body):
    source = (
        ".syntax unified\n" * (target in (THUMB, ARM))
        + ".thumb\n" * (target == THUMB)
        + ".globl _start\n.type before, %function\nbefore: nop; nop\n.size before, . - before\n"
        + f".type _start, %function\n_start: {body}\n.size _start, . - _start\n"
        + ".balign 4\n.type after, %function\nafter: nop; nop\n.size after, . - after\n"
        + ".data\n.balign 16\n.zero 0x1800\nvariable: .zero 64\n.size variable, 64\n"
        + ".set __global_pointer$, variable + 20\n.globl __global_pointer$"
    )
    command = f"clang-19 --target={target} -nostdlib -static -fuse-ld=lld"
    return image_of(compiled(folder, "a.elf", command, source, suffix=".s"))


@pytest.mark.parametrize(
    ("target", "body", "reached"),
    [
        (THUMB, "bl before; b.w after", ["before+0", "after+0"]),
        (THUMB, "beq.n before; bne.w after", ["before+0", "after+0"]),
        (THUMB, "ldr r1, =variable+8; ldr.w r9, =after; .ltorg", ["variable+8", "after+0"]),
        (THUMB, "movw r9, :lower16:variable; nop; movt r9, :upper16:variable", ["variable+0"]),
        (THUMB, "ldr r2, 2f; 1: add r2, pc; .balign 4; 2: .long variable-1b-4", ["variable+0"]),
        # The second halfword looks like a load from the pool.
        (THUMB, "ldr.w r4, [r0, #0x800]; nop; nop; .long variable", []),
        (ARM, "bl before; beq after", ["before+0", "after+0"]),
        (ARM, "movw r9, :lower16:variable; movt r9, :upper16:variable", ["variable+0"]),
        (ARM, "ldr r2, 2f; 1: add r2, pc, r2; 2: .long variable-1b-8", ["variable+0"]),
        (ARM64, "adrp x1, variable; ldr x0, [x1, :lo12:variable+16]", ["variable+16"]),
        (ARM64, "adrp x1, variable; mov x1, x2; add x0, x1, :lo12:variable", []),
        (ARM64, _QUARTERS, ["variable+0"]),
        (ARM64, "ldr x0, =variable; .ltorg", ["variable+0"]),
        (ARM64, "bl before; cbz x0, after", ["before+0", "after+0"]),
        (RISCV, "lui a0, %hi(variable); sw a1, %lo(variable+4)(a0)", ["variable+4"]),
        (RISCV, "lui a0, %hi(variable); mv a0, a2; lb a1, %lo(variable)(a0)", []),
        (RISCV, "lui s0, %hi(variable); lw s0, 8(sp); lb a1, %lo(variable)(s0)", ["variable+0"]),
        (RISCV, "lla a0, variable+12; lw a1, -16(gp)", ["variable+12", "variable+4"]),
        (RISCV, "c.jal before; .option norelax; call after", ["before+0", "after+0"]),
        (X86_64, "movw $7, variable+2(%rip); call after", ["variable+2", "after+0"]),
        (
            X86_64,
            "movabs $variable, %r9; mov variable+8(,%rax,4), %eax",
            ["variable+0", "variable+8"],
        ),
    ],
)
def test_references(tmp_path, target, body, reached):
    image = _linked(tmp_path, target, body)
    found = References.concat([scanning.code_references(image), scanning.data_references(image)])
    places = {place for _, place in edges(image, found) if not place.startswith("_start")}
    assert places == set(reached)


@pytest.mark.parametrize(
    ("target", "body", "constants"),
    [
        (THUMB, "ldr r0, [r1, #8]; strb.w r0, [r9, #300]; ldr r0, [sp, #4]", {8, 300}),
        (THUMB, "ldrd r0, r1, [r2, #-16]; add.w r0, r1, #0x440", {-16, -12, 0x440}),
        (ARM, "ldr r0, [r1, #-8]; ldrh r0, [r1, #34]; add r0, r1, #0x440", {-8, 34, 0x440}),
        (ARM64, "ldr x0, [x1, 24]; ldp w0, w1, [x2, -8]; ldr x0, [sp, 8]", {24, -8, -4}),
        (RISCV, "lw a0, 68(a1); sb a0, -3(t1); lw a0, 4(sp)", {68, -3}),
    ],
)
def test_constants_added_to_registers(tmp_path, target, body, constants):
    image = _linked(tmp_path, target, body)
    function = image.symbols.take(ints([row_of(image, "_start")]))
    _, _, found = scanning.anchor_offsets(image, Ranges(function.position, function.size))
    assert set(found.tolist()) == constants


@pytest.mark.parametrize(
    ("target", "body", "falls"),
    [
        (THUMB, "eor r1, r1, #0x80000000", True),
        (THUMB, "nop; bx lr", False),
        (THUMB, "b.w before", False),
        (ARM, "eor r1, r1, #0x80000000", True),
        (ARM, "mov pc, lr", False),
        (ARM, "bx lr", False),
        (ARM64, "add x0, x0, 1", True),
        (ARM64, "ret", False),
    ],
)
def test_falling_into_the_next_function(tmp_path, target, body, falls):
    image = _linked(tmp_path, target, body)
    after = image.symbols.position[[row_of(image, "after")]]
    assert scanning.falls_into(image, after).tolist() == [falls]


@pytest.mark.parametrize(
    ("target", "call", "load", "step"),
    [
        (THUMB, "bl before", "ldr r0, =variable", "movs r1, #{}"),
        (ARM, "bl before", "ldr r0, =variable", "mov r1, #{}"),
        (ARM64, "bl before", "adrp x0, variable; add x0, x0, :lo12:variable", "mov w1, {}"),
        (RISCV, "c.jal before; jal t0, after", "lw a0, -4(gp)", "li a1, {}"),
        (X86_64, "call before", "lea variable(%rip), %rax", "mov ${}, %cl"),
    ],
)
def test_copies_of_code_differ_only_in_what_is_blanked(tmp_path, target, call, load, step):
    pool = "; .ltorg" * (target in (THUMB, ARM))
    copies = [f".balign 32; copy{n}: {load}; {step.format(n // 2)}; {call}{pool}" for n in range(3)]
    image = _linked(tmp_path, target, "; ".join([*copies, ".balign 32"]))
    found = References.concat([scanning.code_references(image), scanning.data_references(image)])

    def blanked(name):
        start = image.symbols.position[row_of(image, name)]
        code = np.append(image.numbers_at(start + np.arange(20), "u1"), [0] * 8).astype(np.uint8)
        sites = found.source[(found.source >= start) & (found.source < start + 16)] - start
        scanning.blank_operands(image, code, sites, sites >= 0, 20 - sites)
        return code.tobytes()

    assert blanked("copy0") == blanked("copy1") != blanked("copy2")
