"""Resident pages by module, section and symbol, and the cost of loading."""

import csv
import os
import re
import sysconfig

import pytest

from benchmarks.corpus import fetch
from binheft.model.memory import Subject
from binheft.model.units import format_size
from binheft.reports.pages.memory import memory_page
from tests.memory.measuring import KIB, MIB, growth, measured, subject
from tests.tools import binheft, binheft_json, by_name, refusal, run


def loaded(library, view, **options):
    (result,) = measured(Subject("library", library=library, **options), by=view)
    assert sum(row.resident for row in result.rows) == result.metrics["rss"].median
    assert all(0 <= row.dirty <= row.resident for row in result.rows)
    return result, {row.name: row for row in result.rows if row.module == library.resolve().name}


@pytest.mark.parametrize("linker", ["bfd", "lld", "mold"])
def test_each_table_is_in_the_state_that_its_library_left_it(built, linker):
    library = built("tables.c", f"lib{linker}.so", "-shared", "-fPIC", f"-fuse-ld={linker}")
    result, rows = loaded(library, "symbol")
    # A symbol is also charged its few bytes of symbol table and relocations.
    for name, resident, dirty in [
        ("read_table", 256, 0),
        ("written_data", 128, 128),
        ("written_zeros", 192, 192),
        ("only_read_zeros", 0, 0),
    ]:
        found = (rows[name].resident, rows[name].dirty) if name in rows else (0, 0)
        assert found == pytest.approx((resident * KIB, dirty * KIB), abs=200), name
    unread = result.unread[0]
    assert (unread.name, unread.file) == ("unread_table", 8 * MIB)
    # The kernel maps pages near those that are read: up to 2 MiB on each side.
    assert unread.resident <= 4 * MIB


def test_a_program_at_a_fixed_address(built, tmp_path):
    (tmp_path / "main.c").write_text("int main(void) { return 0; }")
    program = built("tables.c", "fixed", "-no-pie", str(tmp_path / "main.c"))
    (result,) = measured(subject(program), by="symbol")
    row = next(row for row in result.rows if row.name == "written_zeros")
    assert (row.module, row.resident, row.dirty) == ("fixed", 192 * KIB, 192 * KIB)


def test_modules_match_what_the_kernel_tells_the_program():
    (result,) = measured(Subject("cat", ("cat", "/proc/self/smaps")), by="module")
    rows = {row.name: row for row in result.rows}
    told = re.findall(r"(?ms)/cat\n.*?^Rss: +(\d+).*?^Anonymous: +(\d+)", result.output)
    assert rows["cat"].resident == pytest.approx(sum(int(rss) for rss, _ in told) * KIB, abs=4096)
    assert rows["cat"].dirty == sum(int(dirty) for _, dirty in told) * KIB
    assert rows["[stack]"].file is None
    dirty = sum(row.dirty for row in result.rows)
    assert dirty - rows["[stack]"].dirty == result.metrics["private"].median


def test_loading_is_apart_from_running(tables):
    result, _ = loaded(tables, "module", call="work")
    private = {phase.name: phase.metrics["private"].median for phase in result.phases}
    assert private["load"] == pytest.approx(320 * KIB, abs=32 * KIB)
    assert private["call"] == pytest.approx(2 * MIB, abs=16 * KIB)
    assert sum(private.values()) == result.metrics["private"].median


def test_folded_rows_still_add_up(tables):
    document = binheft_json(
        "memory", "--runs", "2", "--load", tables, "--by", "Section", "--top", "2"
    )
    assert [row["module"] for row in document["rows"]] == [tables.name, tables.name, ""]
    assert sum(row["resident"] for row in document["rows"]) == document["metrics"]["rss"]["median"]


def test_two_libraries_are_compared_section_by_section(built, tables):
    larger = built("tables.c", "liblarger.so", "-shared", "-fPIC", "-DEXTRA=65536")
    flags = "--runs", "3", "--by", "section", "--top", "0"
    document = binheft_json("memory", "--before", tables, "--after", larger, *flags)
    assert document["metrics"]["private"]["delta"] == pytest.approx(64 * KIB, abs=8 * KIB)
    row = by_name([row for row in document["rows"] if row["module"] == larger.name])[".bss"]
    assert row["dirty"] == pytest.approx(64 * KIB, abs=8 * KIB)


@pytest.mark.parametrize("preloaded", [False, True])
def test_equal_libraries_are_equal_however_they_reached_the_disk(behave, tmp_path, preloaded):
    content = fetch("ort23.so").read_bytes()
    fresh, cold = paths = [tmp_path / "a.so", tmp_path / "b.so"]
    fresh.write_bytes(content)
    with cold.open("wb", buffering=0) as file:
        file.write(content)
        os.fsync(file.fileno())
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    subjects = [
        Subject("host", (str(behave),), environment={"LD_PRELOAD": str(path)})
        if preloaded
        else Subject("library", library=path)
        for path in paths
    ]
    assert growth(*measured(*subjects, runs=5), "rss") == pytest.approx(0, abs=8 * KIB)


def test_onnxruntime_by_section():
    library = fetch("ort23.so")
    _, rows = loaded(library, "section")
    listing = run("readelf", "-SW", library)
    for name in (".text", ".rodata", ".data.rel.ro"):
        size = int(re.search(rf" {re.escape(name)} +\w+ +\w+ \w+ (\w+)", listing)[1], 16)
        assert 0 < rows[name].resident <= rows[name].file == size
    assert rows[".text"].dirty == 0
    assert rows[".data.rel.ro"].dirty > 0.9 * rows[".data.rel.ro"].file


def test_views_nest_and_add_up_at_each_level(tables):
    flags = "--runs=1", "--load", tables, "--by", "Section,symbol", "--top=0"
    document = binheft_json("memory", *flags)
    assert sum(row["resident"] for row in document["rows"]) == document["metrics"]["rss"]["median"]
    sections = by_name([row for row in document["rows"] if row["module"] == tables.name])
    assert by_name(sections[".bss"]["children"])["written_zeros"]["dirty"] == 192 * KIB
    for row in sections.values():
        assert sum(child["resident"] for child in row["children"]) == row["resident"]


def test_match_keeps_rows_whether_or_not_they_are_resident(tables):
    flags = "--runs=1", "--load", tables, "--by=module", "--by=symbol", "--match=_zeros$"
    records = list(csv.DictReader(binheft("memory", *flags, "--format=csv").stdout.splitlines()))
    dirty = {(row["module"], row["name"]): int(row["dirty"]) for row in records}
    assert dirty == pytest.approx(
        {(tables.name, "written_zeros"): 192 * KIB, (tables.name, "only_read_zeros"): 0}, abs=200
    )
    assert "not a regular expression" in refusal("memory", "--match=(", "--", "true")


def test_the_cards_of_a_library_count_what_its_headline_does(tables):
    (result,) = measured(Subject("tables", library=tables, call="work"))
    page = memory_page(result)
    rss, private, _ = (card.value for card in page.blocks[0].items)
    assert f"{format_size(rss)} resident, {format_size(private)} of it private" in page.headline
    assert private == pytest.approx(2 * MIB + 320 * KIB, abs=48 * KIB)


_EXTENSION = """
#include <Python.h>
static PyObject *work(PyObject *self, PyObject *unused) {
    return PyLong_FromVoidPtr(memset(malloc(2 << 20), 1, 2 << 20));
}
static PyMethodDef methods[] = {{"work", work, METH_NOARGS}, {0}};
static PyModuleDef module = {PyModuleDef_HEAD_INIT, "fast", 0, -1, methods};
void *volatile table;
PyMODINIT_FUNC PyInit_fast(void) {
    table = memset(malloc(1 << 20), 1, 1 << 20);
    return PyImport_ImportModule(NEEDS) ? PyModule_Create(&module) : NULL;
}
"""


def extension(path, needs):
    path.parent.mkdir(parents=True, exist_ok=True)
    flags = f"-I{sysconfig.get_path('include')}", f'-DNEEDS="{needs}"', "-fno-builtin"
    run("gcc", "-shared", "-fPIC", *flags, "-xc", "-", "-o", path, stdin=_EXTENSION)
    return path


def test_a_python_extension_is_imported_under_any_file_name(tmp_path):
    library = extension(tmp_path / "old build.so", "sys")
    (result,) = measured(Subject("fast", library=library, call="work"), heap=True)
    _, load, call = (phase.metrics["private"].median for phase in result.phases)
    assert (load, call) == pytest.approx((MIB, 2 * MIB), abs=128 * KIB)
    held = [(holder.name, holder.final) for holder in result.holders[:2]]
    assert held == [("work", 2 * MIB), ("PyInit_fast", MIB)]
    assert result.metrics["heap_final"].median < 3 * MIB + 64 * KIB


def test_a_python_extension_is_imported_with_its_package(tmp_path):
    library = extension(tmp_path / "package" / "core" / "fast.abi3.so", "package.helpers")
    assert "No module named 'package'" in refusal("memory", "--load", library)
    for name in ("__init__.py", "helpers.py"):
        (tmp_path / "package" / name).touch()
    assert "package.core.fast" in measured(Subject("fast", library=library))[0].notes[0]
    other = library.rename(library.with_name("fast.cpython-31-x86_64-linux-gnu.so"))
    assert "is an extension for python3.1," in refusal("memory", "--load", other)
