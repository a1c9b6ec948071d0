"""Each metric against a planted size or another tool."""

import random
import re
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest

from benchmarks.corpus import fetch
from binheft.formats.binary import open_binary
from binheft.gate import text_runs
from binheft.model.image import Ranges
from tests.gate.driver import CORE, cli, fat_library, library, refused, report, value
from tests.tools import run

DOC = (
    "Computes the sum of two tensors, element by element. Both of the inputs must have the same "
    "type, and the result has that type too."
)
PROGRAM = f"""
#include <cstdlib>
namespace big {{ extern const char a[3000] = {{1}}; namespace inner {{ char b[700] = {{2}}; }} }}
namespace bigger {{ char c[5000]; }}
thread_local char per_thread[96] = {{3}};
const char *doc() {{ return "{DOC}"; }}
int seed = std::rand();
"""


def test_sizes_are_those_of_the_section_headers():
    file = library("libfoo.so", compiler="g++", a_cpp=PROGRAM)
    table = run("size", "-A", file)
    size = {name: int(bytes) for name, bytes in re.findall(r"^(\.\S+) +(\d+)", table, re.M)}
    assert value(file, "file") == file.stat().st_size
    assert value(file, "rodata") == size[".rodata"]
    assert value(file, "tls") == 96
    assert value(file, "global_data") == size[".rodata"] + size[".data"] + size[".bss"] + 96
    for section in (".text", ".bss", ".debug_info"):
        assert value(file, f"section:{section}") == size[section]


def test_inventory_metrics():
    file = library("libfoo.so", compiler="g++", a_cpp=PROGRAM)
    exported = run("nm", "--dynamic", "--defined-only", file).splitlines()
    assert value(file, "exported_symbols") == len(exported) == 6
    init_array = re.search(r"\.init_array +(\d+)", run("size", "-A", file))
    assert value(file, "Static-Initialisers") == int(init_array[1]) // 8
    assert value(file, "doc_strings") == len(DOC) + 1


def test_exports_of_a_real_dll():
    listed = run("llvm-readobj", "--coff-exports", fetch("attach_amd64.dll"))
    assert value(fetch("attach_amd64.dll"), "exported_symbols") == listed.count("Ordinal:") > 0


def test_a_namespace_holds_its_inner_ones_and_no_namesake():
    file = library("libfoo.so", "-fvisibility=hidden", "g++", a_cpp=PROGRAM)
    assert value(file, "namespace:big") == 3700
    assert value(file, "namespace:big::inner") == 700
    assert "did you mean 'bigger'?" in refused("gate", file, "--max", "namespace:biger=1k")
    run("strip", file)
    assert "is stripped" in refused("gate", file, "--max", "namespace:big=1M")


def test_a_library_needs_the_linker_map():
    Path("part.c").write_text("const char part[9000] = {1};")
    run("gcc", "-c", "-fPIC", "-fvisibility=hidden", "part.c")
    run("ar", "rc", "libpart.a", "part.o")
    source = "extern const char part[]; int get(int i) { return part[i]; }"
    file = library("libfoo.so", "libpart.a -Wl,-Map=link.txt", core_c=source)
    assert "linker map" in refused("gate", file, "--max", "library:libpart.a=1M")
    assert value(file, "library:libpart.a", "--map", "link.txt") == 9000


def test_an_archive_with_compiler_ir_has_only_a_file_size():
    Path("a.c").write_text(CORE)
    run("clang", "-c", "-flto", "a.c", "-o", "ir.o")
    run("clang", "-c", "a.c")
    run("llvm-ar", "rc", "mixed.a", "a.o", "ir.o")
    cli("snapshot", "mixed.a", "--output", "mixed.binheft")
    for file in ("mixed.a", "mixed.binheft"):
        assert value(file, "file") == Path("mixed.a").stat().st_size
        assert "compiler IR" in refused("gate", file, "--max", "code=1M")
        assert "compiler IR" in refused("gate", file, "--forbid", "import=puts")


def test_an_object_has_no_count_of_initializers():
    Path("a.cpp").write_text(PROGRAM)
    run("g++", "-c", "a.cpp")
    assert "need a linked file" in refused("gate", "a.o", "--max", "static_initializers=9")


def test_slices_add_up_and_one_can_be_chosen_from_a_snapshot():
    fat_library("fat.dylib", CORE + "#ifdef __arm64__\nint a = 1, b = 2;\n#endif")
    cli("snapshot", "fat.dylib", "--output", "fat.binheft")
    for file in ("fat.dylib", "fat.binheft"):
        assert value(file, "exported_symbols") == 4
        assert value(file, "exported_symbols", "--arch", "aarch64") == 3
        assert value(file, "exported_symbols", "--arch", "x86_64") == 1
        assert value(file, "file", "--arch", "arm64") == Path("arm64.thin").stat().st_size


def test_new_exports_and_initializers_are_named_with_their_source():
    library("old/libfoo.so", compiler="g++", core_cpp=CORE)
    library("libfoo.so", compiler="g++", core_cpp=CORE, late_cpp="int get(); int late = get();")
    limits = ["--max-growth=exported_symbols=0", "--max-growth=static_initializers=0"]
    exports, initializers = report("gate", "libfoo.so", "--baseline=old/libfoo.so", *limits)[
        "budgets"
    ]
    assert exports["symbols"] == [{"name": "late", "source": "late.cpp", "bytes": None}]
    assert initializers["delta"] == 1
    assert [cause["source"] for cause in initializers["symbols"]] == ["late.cpp"]


@pytest.mark.parametrize("chunk", [1, 5, 64, 1 << 22])
def test_runs_of_text_are_those_of_a_regular_expression(chunk, monkeypatch):
    letters = [b"\0", b"\xc8", b"\x82", b"\n", b"A", b"B", b"~", "é".encode(), "€".encode()]
    data = b"head" + b"".join(random.Random(1).choices(letters, k=600)) + b"tail"
    Path("a.c").write_text(f"const unsigned char data[] = {{{', '.join(map(str, data))}}};")
    run("gcc", "-c", "a.c")
    image = open_binary(Path("a.o")).images[0]
    monkeypatch.setattr(text_runs, "_CHUNK", chunk)
    cuts = np.array([0, 50, 53, 400, len(data)])
    start = image.sections.start[image.sections.named(".rodata")[0]]
    runs = text_runs.narrow_runs(image, Ranges(start + cuts[:-1], np.diff(cuts)))
    spans = zip(image.sections.offset_of(runs.position), runs.size, strict=True)
    found = [image.data[at : at + size].tobytes() for at, size in spans]
    text = re.compile(rb"(?:[\n -~]|[\xc2-\xdf][\x80-\xbf]|\xe2[\x80-\xbf]{2})+")
    expected = [own for at, end in pairwise(cuts) for own in text.findall(data[at:end])]
    assert found == [own for own in expected if len(own) >= 4]
