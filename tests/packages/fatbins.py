"""CUDA fat binaries of planted sizes. Their "machine code" is the host assembler's."""

import struct
from pathlib import Path

import lz4.block
import zstandard

from tests.packages.packing import noise, saved
from tests.tools import run

HEADER, ENTRY_HEADER = 16, 64
PTX, CUBIN = 1, 2
LZ4, ZSTD, SUFFIX_A = 0x2000, 0x8000, 0x100000


def cubin(**kernels):
    """Each keyword is a kernel, and the size of its code, half of which does not compress."""
    lines = []
    for name, size in kernels.items():
        saved(f"{name}.code", noise(size // 2, seed=size) + bytes(size - size // 2))
        lines += [f'.section .text.{name},"ax"', f'.incbin "{name}.code"']
    run("as", "-o", "kernels.cubin", stdin="\n".join([*lines, ""]))
    return Path("kernels.cubin").read_bytes()


def entry(kind, number, content, flags=0):
    stored = content
    if flags & LZ4:
        stored = lz4.block.compress(content, store_size=False)
    elif flags & ZSTD:
        stored = zstandard.compress(content)
    compressed = stored is not content
    payload = stored + bytes(-len(stored) % 8)
    sizes = (ENTRY_HEADER, len(payload), len(stored) * compressed)
    return (
        struct.pack(
            "<HHIQI8xI8xQ8xQ", kind, 0x101, *sizes, number, flags, len(content) * compressed
        )
        + payload
    )


def fatbin(*entries):
    body = b"".join(entries)
    return struct.pack("<IHHQ", 0xBA55ED50, 1, HEADER, len(body)) + body


def embedded(name, content, command="gcc -shared", section=".nv_fatbin", source="host.c"):
    """As clang embeds it: under one symbol of the host's, with the size of it all."""
    data = ",".join(map(str, content))
    Path(source).write_text(
        f'__attribute__((section("{section}"), aligned(8), used))\n'
        f"static const unsigned char image[] = {{{data}}};\n"
        "const void *wrapper = image;\n"
    )
    run(*command.split(), source, "-o", name)
    return Path(name)
