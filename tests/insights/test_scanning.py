"""Scanned references against the relocations that the linker applied, and literals as planted."""

import random
import re
from pathlib import Path

import numpy as np
import pytest

from binheft.formats.binary import open_binary
from binheft.formats.scanning import code_references, data_references
from binheft.formats.x86 import operands_at
from binheft.insights.strings import list_strings
from tests.insights.builds import PRELUDE, build
from tests.tools import run

OPERANDS = """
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
    library = build(tmp_path, {"a.c": OPERANDS}, flags=flags).library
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
    ],
)
def test_each_function_reaches_the_symbols_that_its_relocations_name(tmp_path, command):
    (tmp_path / "a.c").write_text(PRELUDE + OPERANDS)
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
    named = re.findall(r"^(\w+) +\w+ R_\w+ +\w+ ([a-z]+) ", listing, re.M)
    expected = {(name_at(int(site, 16)), name) for site, name in named}
    found = _pairs(image, data_references(image)) | _pairs(image, code_references(image))
    assert len(expected) > 12
    assert expected <= {(name_at(source), name_at(target)) for source, target in found}


def _array(kind, name, values):
    return f"const {kind} {name}[] = {{{', '.join(map(str, values))}}};\n"


@pytest.mark.parametrize("tools", ["gcc", "clang", "msvc-style"])
def test_literals_of_every_width_are_found_and_tables_are_not(tmp_path, tools):
    chance = random.Random(1)
    source = _array("unsigned char", "noise", chance.randbytes(20000))
    source += _array("unsigned char", "steps", [*(48 + n // 4 for n in range(200)), 0])
    source += _array("short", "registers", [*range(65, 120), 0, *range(40, 90, 2), 0])
    source += _array("int", "small", [chance.randrange(128) for _ in range(4000)])
    source += _array("float", "reals", [chance.random() for _ in range(4000)])
    texts = {
        '"plain words\\n\\tand a second line"': ("plain words\n\tand a second line", 31),
        '"größer als die Länge"': ("größer als die Länge", 24),
        'u"sixteen bits a letter"': ("sixteen bits a letter", 44),
        'U"thirty-two bits a letter"': ("thirty-two bits a letter", 100),
    }
    for index, literal in enumerate(texts):
        source += f"API const void *text{index}(void) {{ return {literal}; }}\n"
    source += 'API const char in_array[] = "an array with a name";'
    source += "API const void *tables[] = {noise, steps, registers, small, reals};"
    built = build(tmp_path, {"a.c": source}, tools)
    for path in (built.library, *built.inputs):
        rows = {row.text: row for row in list_strings(path).rows}
        for index, (text, size) in enumerate(texts.values()):
            assert rows[text].size == size
            assert rows[text].owner == f"text{index}" or tools == "msvc-style"
        assert rows["an array with a name"].owner == "in_array"
        tables = ("noise", "steps", "registers", "small", "reals")
        assert sum(row.size for row in rows.values() if row.owner in tables) < 40


def test_no_literal_is_lost_at_the_edge_of_a_chunk(tmp_path):
    texts = [f"message number {n} of a long table" + "." * (n % 7) for n in range(40000)]
    lines = "".join(f'.asciz "{text}"\n' for text in texts)
    (tmp_path / "a.s").write_text(f".section .rodata\n{lines}")
    run("as", "a.s", "-o", "a.o", cwd=tmp_path)
    assert np.array_equal(
        sorted(row.text for row in list_strings(tmp_path / "a.o").rows), sorted(texts)
    )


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
