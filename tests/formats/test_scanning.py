"""Scanned references against the relocations that the linker applied, and against objdump."""

import re
from pathlib import Path

import numpy as np
import pytest

from binheft.formats.binary import open_binary
from binheft.formats.machines.x86_encoding import operands_at
from binheft.formats.scanning import code_references, data_references
from tests.planted import compiled
from tests.tools import run

OPERANDS = """
#define API __attribute__((visibility("default")))
#define OPAQUE __attribute__((noinline))
char byte; short half; int word; long wide; double real; float vector[8]; int table[99];
int (*callback)(int);
OPAQUE int callee(int i) { return table[i]; }
OPAQUE int taken(int i) { return i + word; }
API void stores(void) { byte = 1; half = 2; word = 3; wide = 4; callback = taken; }
API int tests(void) { return byte == 7 || half > 300 || word == 100000 || wide & 8; }
API double arithmetic(double x) { return x * real + word; }
API void vectors(void) { for (int i = 0; i < 8; i++) vector[i] *= vector[i]; }
API int calls(int i) { return callee(i) + 1; }
API int jumps(int i) { return callee(i + 1); }
"""


def _pairs(image, found):
    address = image.sections.address_of
    return set(zip(address(found.source).tolist(), address(found.target).tolist(), strict=True))


@pytest.mark.parametrize("flags", [(), ("-O3", "-mavx2"), ("-O3", "-march=skylake-avx512")])
def test_rip_relative_targets_are_objdumps(tmp_path, flags):
    command = f"gcc -O2 -fPIC -shared -fvisibility=hidden {' '.join(flags)}"
    library = compiled(tmp_path, "a.so", command, OPERANDS)
    (image,) = open_binary(library).images
    # __TMC_END__ marks the end of .data, and so is in no section.
    operands = re.findall(r"\(%rip\).*# +(\w+) <(?!__TMC_END__)", run("objdump", "-d", library))
    listed = {int(target, 16) for target in operands}
    found = _pairs(image, data_references(image)) | _pairs(image, code_references(image))
    assert len(listed) > 10
    assert listed <= {target for _, target in found}
    assert {target for _, target in _pairs(image, data_references(image))} <= listed


@pytest.mark.parametrize(
    "command",
    [
        ("gcc", "-fno-pie", "-no-pie"),
        ("clang-19", "-fno-pie", "-no-pie", "-fuse-ld=lld"),
        ("clang-19", "--target=aarch64-linux-gnu", "-fuse-ld=lld", "-mno-global-merge"),
        ("clang-19", "--target=aarch64-linux-gnu", "-fuse-ld=lld", "-mcmodel=tiny"),
        ("gcc", "-fno-pie", "-no-pie", "-mcmodel=large"),
        ("gcc", "-fpie", "-pie", "-mcmodel=large"),
        ("gcc", "-fpie", "-pie", "-mcmodel=medium", "-mlarge-data-threshold=1"),
        ("clang-19", "-fpie", "-pie", "-mcmodel=large", "-fuse-ld=lld"),
        *(
            ("clang-19", f"--target={target}", "-fuse-ld=lld", "-mno-global-merge", *flags)
            for target in ("thumbv7a-linux-gnueabihf", "armv7a-linux-gnueabihf")
            for flags in (("-fno-pie", "-no-pie"), ("-fpie", "-pie"))
        ),
        ("clang-19", "--target=riscv64-linux-gnu", "-fuse-ld=lld", "-fpie", "-pie"),
        ("clang-19", "--target=riscv32-linux-gnu", "-fuse-ld=lld", "-fno-pie", "-no-pie"),
    ],
)
def test_each_function_reaches_the_symbols_that_its_relocations_name(tmp_path, command):
    (tmp_path / "a.c").write_text(OPERANDS)
    flags = ("-O2", "-w", "-ffunction-sections", "-nostdlib", "-Wl,-e,calls", "-Wl,--emit-relocs")
    run(*command, *flags, "a.c", "-o", "a", cwd=tmp_path)
    (image,) = open_binary(tmp_path / "a").images
    symbols = [
        (int(start, 16), int(size, 16), name)
        for start, size, name in re.findall(
            r"(\w+) (\w+) \w (\w+)", run("llvm-nm-19", "-S", tmp_path / "a")
        )
    ]

    def name_at(address):
        return next(
            (name for start, size, name in symbols if start <= address < start + size), None
        )

    listing = run("llvm-readelf-19", "-r", tmp_path / "a")
    named = re.findall(r"^(\w+) +\w+ R_\w+ +\w+ +([a-z]+)\b", listing, re.M)
    expected = {(name_at(int(site, 16)), name) for site, name in named}
    found = _pairs(image, data_references(image)) | _pairs(image, code_references(image))
    assert len(expected) > 12
    assert expected <= {(name_at(source), name_at(target)) for source, target in found}


def test_decoding_tells_operands_from_other_bytes_as_objdump_does():
    library = Path(run("gcc", "-print-file-name=libm.so.6").strip())
    (image,) = open_binary(library).images
    listing = run("objdump", "-d", "-j", ".text", "--insn-width=16", library)
    lines = re.findall(r"^ +(\w+):\t([0-9a-f ]+)\t(.*)", listing, re.M)
    address = np.array([int(line[0], 16) for line in lines])
    start = image.sections.offset_of(image.sections.at_address(address))
    # Those whose last four bytes are a displacement, each decoded from ten instructions before.
    rows = np.array(
        [n for n, line in enumerate(lines) if "(%rip)" in line[2] and "$" not in line[2]]
    )
    rows = np.array([n for n in rows if n >= 10 and not re.match("v?cmp|vf", lines[n][2])])
    place = start[rows] + [len(lines[n][1].split()) - 4 for n in rows]
    assert len(rows) > 1000
    assert operands_at(image.data, start[rows - 10], place)[0].all()
    assert not operands_at(image.data, start[rows - 10], place + 1)[0].any()
    assert operands_at(image.data, place - 64, place)[0].mean() > 0.99
