"""Firmware: regions against the linker's own count, and what lies in flash and in RAM."""

import re

import pytest

from benchmarks import firmware
from benchmarks.firmware import BOARDS, calling, link, memory_usage
from binheft.formats.memory_map import declared_regions
from binheft.formats.scanning import code_references
from binheft.model.regions import Firmware, Placement, Region, RegionUse
from tests.formats.oracle import edges, image_of
from tests.planted import compiled, rows_of
from tests.tools import binheft, binheft_json, run

CORTEX_M = "arm-none-eabi-gcc -mcpu=cortex-m3 -mthumb -Os -nostdlib -Wl,-e,start"
RV32 = "clang-19 --target=riscv32 -march=rv32imac -Os -nostdlib -fuse-ld=lld -Wl,-e,start"
MEMORY = (
    "MEMORY { FLASH : ORIGIN = 0x8000000, LENGTH = 64K RAM : ORIGIN = 0x20000000, LENGTH = 20K }"
)
REGIONS = (Region("FLASH", 0x8000000, 64 << 10), Region("RAM", 0x20000000, 20 << 10))
PROGRAM = """
const char font[6001] = {1}; char settings[701] = {1}, zeroed[903]; volatile int i;
__attribute__((section(".fast"), noinline)) int fast(int x) { return x * settings[x]; }
__attribute__((constructor)) void early(void) { i = 1; }
void start(void) { zeroed[i] = font[i] + fast(i) + "a message in flash"[i]; }
"""
TEXT = ".text : { *(.text*) *(.fast) } >FLASH .rodata : { *(.*rodata*) } >FLASH"
INIT = ".init_array : { KEEP(*(.init_array)) } >FLASH"
DATA = ".data : { *(.data*) *(.sdata*) } >RAM AT>FLASH"
BSS = ".bss : { *(.bss*) *(.sbss*) } >RAM"
LAYOUTS = {
    "plain": f"{TEXT} {INIT} {DATA} {BSS}",
    "zeroed first": f"{TEXT} {INIT} {BSS} {DATA}",
    "flash after data": f"{DATA} {BSS} {TEXT} {INIT}",
    "aligned": f"{TEXT} {INIT} {DATA} {BSS} .mark : ALIGN(256) {{ _mark = .; }} >RAM",
    "code in RAM": f".fast : {{ *(.fast) }} >RAM AT>FLASH {TEXT} {INIT} {DATA} {BSS}",
    "stack on top": f"{TEXT} {INIT} {DATA} {BSS} .stack 0x20004c00 (NOLOAD) : {{ . += 1K; }} >RAM",
}


def _linked(folder, compiler, sections, source=PROGRAM):
    (folder / "a.ld").write_text(f"{MEMORY} SECTIONS {{ {sections} /DISCARD/ : {{ *(.eh*) }} }}")
    (folder / "a.c").write_text(source)
    flags = ("-Ta.ld", "-Wl,--print-memory-usage,-Map=a.map", "a.c", "-o", "a.elf")
    return folder / "a.elf", memory_usage(run(*compiler.split(), *flags, cwd=folder))


def _sizes(path):
    return {
        name: int(size) for name, size in re.findall(r"(\.\S+) +(\d+)", run("size", "-A", path))
    }


def _use(used):
    return tuple(RegionUse(region.name, used[region.name], region.capacity) for region in REGIONS)


@pytest.mark.parametrize("compiler", [CORTEX_M, RV32], ids=["GNU ld", "lld"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_regions_are_the_linkers(tmp_path, compiler, layout):
    path, used = _linked(tmp_path, compiler, LAYOUTS[layout])
    assert image_of(path).firmware.with_regions(REGIONS).use() == _use(used)


@pytest.mark.parametrize("board", ["cortex-m3", "cortex-m3-lld", "rv32imac", "rv32imac-lld"])
def test_with_a_real_c_library(tmp_path, board):
    used = link(BOARDS[board], tmp_path, "a.elf", "-Wl,--emit-relocs", *calling("printf"))
    regions = image_of(tmp_path / "a.elf").firmware.with_regions(BOARDS[board].regions).use()
    assert {region.name: region.used for region in regions} == used
    relocated, scanned = firmware.symbol_pairs(tmp_path / "a.elf")
    assert len(relocated) > 50
    assert relocated <= scanned
    assert len(scanned) < 1.2 * len(relocated)


@pytest.mark.parametrize("board", ["cortex-m3", "rv32imac"])
@pytest.mark.parametrize("others", [(), ("strtod", "sin")])
def test_what_printf_takes_with_it_is_what_a_relink_saves(tmp_path, board, others):
    foretold, saved = firmware.foretold_and_saved(BOARDS[board], tmp_path, "printf", others)
    assert foretold == pytest.approx(saved, rel=0.1)


def test_size_opens_with_flash_and_ram_and_the_maps_regions(tmp_path):
    spare = ".settings 0x800f000 (NOLOAD) : { . += 512; } >FLASH"
    path, used = _linked(tmp_path, f"{CORTEX_M} -g", f"{LAYOUTS['plain']} {spare}")
    result, sizes = binheft_json("size", path, "--map", tmp_path / "a.map"), _sizes(path)
    assert result["regions"] == [use._asdict() for use in _use(used)]
    # .init_array and .settings are marked writable, but are in flash.
    stored = sum(sizes[name] for name in (".text", ".rodata", ".init_array", ".data"))
    assert result["totals"]["flash"] == stored
    assert result["totals"]["ram"] == sizes[".data"] + sizes[".bss"]
    assert [row["name"] for row in result["rows"][:3]] == [".rodata", ".data", ".bss"]
    assert re.search("flash.*RAM", binheft("size", path).stdout.splitlines()[0])


@pytest.mark.parametrize("newline", [b"\n", b"\r\n"])
def test_regions_of_a_map(tmp_path, newline):
    _linked(tmp_path, CORTEX_M, LAYOUTS["plain"])
    assert declared_regions((tmp_path / "a.map").read_bytes().replace(b"\n", newline)) == REGIONS


def test_a_stack_that_the_linker_does_not_count_is_noted(tmp_path):
    stack = ".stack_dummy (COPY) : { . += 1024; } >RAM"
    path, used = _linked(tmp_path, CORTEX_M, f"{LAYOUTS['plain']} {stack}")
    image = image_of(path)
    assert image.firmware.with_regions(REGIONS).use() == _use(used)
    assert ".stack_dummy (1,024 B)" in image.notes[0]


def test_a_region_that_is_too_small_overflows():
    placed = (Placement(".text", 0, 120, 0), Placement(".data", 1 << 20, 30, 120, in_ram=True))
    use = Firmware(placed, (Region("FLASH", 0, 100), Region("RAM", 1 << 20, 50))).use()
    assert use == (RegionUse("FLASH", 150, 100), RegionUse("RAM", 30, 50))


@pytest.mark.parametrize(
    ("reserved", "expected"),
    [
        (".stack (NOLOAD) : { . += 1024; } >RAM", {"[stack]": 1024}),
        (
            "._user_heap_stack : ALIGN(8) { end = .; _end = .; . += 512; . += 1024; } >RAM",
            {"[heap and stack]": 1536},
        ),
        (
            ".room (NOLOAD) : { __HeapBase = .; . += 512; __HeapLimit = .; __StackLimit = .; "
            ". += 1024; __StackTop = .; } >RAM",
            {"[heap]": 512, "[stack]": 1024},
        ),
        (".room (NOLOAD) : { end = .; . += 768; _estack = .; } >RAM", {"[stack]": 768}),
    ],
)
def test_reservations_are_named(tmp_path, reserved, expected):
    path, _ = _linked(tmp_path, CORTEX_M, f"{LAYOUTS['plain']} {reserved}")
    rows = binheft_json("size", path, "--by", "symbol", "--only", "bss", "--top", "0")["rows"]
    sizes = {row["name"].partition(" (")[0]: row["vm"] for row in rows if row["vm"] > 8}
    assert sizes == {"zeroed": 903} | expected


@pytest.mark.parametrize(
    "compiler", [CORTEX_M, RV32, "gcc -Os -nostdlib -static -Wl,-e,start,--build-id=none"]
)
def test_class_goes_by_what_the_bytes_are(tmp_path, compiler):
    sections = (
        ".text : { *(.text*) *(.*rodata*) } >FLASH "
        f"{INIT} .data : {{ *(.data*) *(.sdata*) *(.fast) }} >RAM AT>FLASH {BSS}"
    )
    path, _ = _linked(tmp_path, compiler, sections)
    totals = binheft_json("size", path)["totals"]
    functions = re.findall(r" (\d+) FUNC", run("readelf", "-sW", path))
    assert totals["code"] == pytest.approx(sum(map(int, functions)), abs=32)
    assert totals["data"] == pytest.approx(701, abs=32)
    assert totals["rodata"] == pytest.approx(6001 + 19, abs=48)
    assert "a message in flash" in binheft("strings", path).stdout


def test_tables_that_a_script_gathers_are_in_use(tmp_path):
    source = """
        volatile int i; typedef void (*const Entry)(void);
        extern Entry __commands_start[], __commands_end[];
        #define COMMAND(name) static void name(void) { i = sizeof #name; } \\
            __attribute__((used, section(".commands"))) Entry name##_entry = name;
        COMMAND(one) COMMAND(three) COMMAND(eleven)
        const char unused[500] = {1};
        void start(void) { for (Entry *e = __commands_start; e < __commands_end; e++) (*e)(); }
    """
    constants = "__rodata_start = .; *(.rodata*) __rodata_end = .;"
    commands = "__commands_start = .; KEEP(*(.commands)) __commands_end = .;"
    sections = f".text : {{ *(.text*) }} >FLASH .rodata : {{ {constants} {commands} }} >FLASH {BSS}"
    path, _ = _linked(tmp_path, CORTEX_M, sections, source)
    kept = {n: binheft_json("why", path, n)["chain"] for n in ("one", "three", "eleven", "unused")}
    assert [name for name, chain in kept.items() if not chain] == ["unused"]


def test_stripped_static_functions_are_not_taken_for_data(tmp_path):
    worker = "static __attribute__((noinline)) void work(void) {" + "i = i * 3 + 1;" * 50 + "}"
    source = f"{PROGRAM} {worker} void last(void) {{ work(); }}"
    sections = f".text : {{ *(.text*) *(.fast) *(.rodata*) }} >FLASH {INIT} {DATA} {BSS}"
    path, _ = _linked(tmp_path, CORTEX_M, sections, source)
    whole = binheft_json("size", path)["totals"]["code"]
    run("arm-none-eabi-strip", "-x", path)
    assert binheft_json("size", path)["totals"]["code"] >= whole > 400


def test_overlays_at_one_address_stay_apart(tmp_path):
    source = "volatile int i; void start(void) {}" + "".join(
        f'__attribute__((section(".{name}"), noipa)) int {name}_leaf(void) {{ {body} return i; }}'
        f'__attribute__((section(".{name}"))) int {name}(void) {{ return {name}_leaf() + 1; }}'
        for name, body in (("big", "i++;" * 40), ("small", ""))
    )
    overlay = "OVERLAY : AT(0x8001000) { .big { *(.big) } .small { *(.small) } } >RAM"
    path, _ = _linked(tmp_path, CORTEX_M, f".text : {{ *(.text*) }} >FLASH {overlay} {BSS}", source)
    image, sizes = image_of(path), _sizes(path)
    calls = {pair for pair in edges(image, code_references(image)) if pair[1].endswith("+0")}
    assert calls == {("big", "big_leaf+0"), ("small", "small_leaf+0")}
    rows = rows_of(path, "symbol", "--only", "code")
    assert rows["small"]["vm"] + rows["small_leaf"]["vm"] == pytest.approx(sizes[".small"], abs=3)
    assert binheft_json("size", path)["totals"]["ram"] == sizes[".big"] + sizes[".bss"]


@pytest.mark.parametrize(
    "command",
    [
        "gcc",
        "gcc -static",
        "gcc -shared -fPIC -nostdlib",
        "gcc -static -nostdlib -Wl,-e,main",
        "clang-19 --target=armv7a-linux-gnueabihf -static -nostdlib -fuse-ld=lld -Wl,-e,main",
    ],
)
def test_programs_for_an_operating_system_are_not_firmware(tmp_path, command):
    assert image_of(compiled(tmp_path, "a.out", command, "int main(void) {}")).firmware is None
