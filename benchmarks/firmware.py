"""Holds what binheft says of firmware against the linker, on programs linked with real C libraries.

python -m benchmarks.firmware [--only BOARD...]

- Regions: against `--print-memory-usage`.
- References: the pairs of symbols that the scan joins, against those of `--emit-relocs`.
- `why`: what a function would take with it, against a link without the call to it.
"""

import argparse
import json
import re
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from binheft.formats import scanning
from binheft.formats.binary import open_binary
from binheft.model.arrays import containing, pick
from binheft.model.image import References
from binheft.model.regions import Region

PROGRAM = r"""
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
extern char _sidata[], _sdata[], _edata[], _sbss[], _ebss[], _estack[], end[];
volatile int port; volatile double reading = 1.5;
char settings[300] = {1}; static char scratch[1000]; const short curve[500] = {1, 2, 3};
#ifdef __PICOLIBC__
static int put(char c, FILE *file) { return port = c; }
static FILE console = FDEV_SETUP_STREAM(put, 0, 0, _FDEV_SETUP_WRITE);
FILE *const stdout = &console;
#endif
__attribute__((noinline)) void report(void) {
#ifdef WITH_printf
    printf("%s is %d\n", settings, port);
#endif
    port = 0;
}
__attribute__((noinline)) void parse(void) {
#ifdef WITH_strtod
    reading = strtod(scratch, 0);
#endif
#ifdef WITH_sin
    reading = sin(reading);
#endif
    port = 1;
}
void Reset_Handler(void) {
    memcpy(_sdata, _sidata, _edata - _sdata);
    memset(_sbss, 0, _ebss - _sbss);
    for (;;) { scratch[port] = curve[port] + settings[port]++; report(); parse(); }
}
void Tick_Handler(void) { port++; }
__attribute__((section(".vectors"), used))
void *const vectors[] = {_estack, Reset_Handler, Tick_Handler};
"""
SCRIPT = """
ENTRY(Reset_Handler)
MEMORY {
  FLASH (rx) : ORIGIN = FLASH_ORIGIN, LENGTH = 127K
  RAM (rwx) : ORIGIN = 0x20000000, LENGTH = 20K
  SPARE (rw) : ORIGIN = 0x30000000, LENGTH = 4K
}
SECTIONS {
  .text : { KEEP(*(.vectors)) *(.text*) CONSTANTS } >FLASH
  .rodata : { *(.rodata*) *(.srodata*) } >FLASH
  .ARM.exidx : { *(.ARM.exidx*) } >FLASH
  .eh_frame : { *(.eh_frame) } >FLASH
  .data : ALIGN(8) {
    _sdata = .; *(.data*) __global_pointer$ = . + 0x400; *(.sdata*) . = ALIGN(4); _edata = .;
  } >RAM AT>FLASH
  .tdata : { *(.tdata*) } >RAM AT>FLASH
  .tbss : { *(.tbss*) } >RAM
  _sidata = LOADADDR(.data);
  .bss : { _sbss = .; *(.sbss*) *(.bss*) *(COMMON) _ebss = .; } >RAM
  .heap (NOLOAD) : ALIGN(8) { end = .; __heap_start = .; . += 0x200; __heap_end = .; } >RAM
  .stack (NOLOAD) : ALIGN(16) { . += 0x400; _estack = .; } >RAM
}
"""
CALLED = ("printf", "strtod", "sin")
_ARM = "arm-none-eabi-gcc --specs=nosys.specs"
_RISCV = "riscv64-unknown-elf-gcc --specs=picolibc.specs"


@dataclass(frozen=True)
class Board:
    compiler: str
    lld: bool = False
    origin: int = 0x8000000
    constants_in_text: bool = False

    @property
    def regions(self) -> tuple[Region, ...]:
        return (
            Region("FLASH", self.origin, 127 << 10),
            Region("RAM", 0x20000000, 20 << 10),
            Region("SPARE", 0x30000000, 4 << 10),
        )


BOARDS = {
    "cortex-m3": Board(f"{_ARM} -mcpu=cortex-m3 -mthumb"),
    "rv32imac": Board(f"{_RISCV} -march=rv32imac -mabi=ilp32"),
    "cortex-m3-lld": Board(f"{_ARM} -mcpu=cortex-m3 -mthumb", lld=True),
    "rv32imac-lld": Board(f"{_RISCV} -march=rv32imac -mabi=ilp32", lld=True),
    # No rule of the scan was written with the following in view.
    "cortex-m0-nano": Board(f"{_ARM} --specs=nano.specs -mcpu=cortex-m0 -mthumb", origin=0),
    "cortex-m4f": Board(
        f"{_ARM} -mcpu=cortex-m4 -mthumb -mfloat-abi=hard -mfpu=fpv4-sp-d16", constants_in_text=True
    ),
    "arm7tdmi": Board(f"{_ARM} -mcpu=arm7tdmi -marm"),
    "rv32i": Board(f"{_RISCV} -march=rv32i -mabi=ilp32", constants_in_text=True),
    "rv64imac": Board(f"{_RISCV} -march=rv64imac -mabi=lp64 -mcmodel=medany"),
}


def _run(*command: str | Path, cwd: Path) -> str:
    done = subprocess.run(list(map(str, command)), cwd=cwd, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"{command} failed:\n{done.stdout}{done.stderr}")
    return done.stdout


def link(board: Board, folder: Path, name: str, *flags: str) -> dict[str, int]:
    """Builds `name` and its map, and returns the bytes that the linker says each region uses."""
    (folder / "main.c").write_text(PROGRAM)
    script = SCRIPT.replace("FLASH_ORIGIN", hex(board.origin))
    script = script.replace("CONSTANTS", "*(.rodata*)" * board.constants_in_text)
    (folder / "board.ld").write_text(script)
    if board.lld and not (folder / "ld").exists():
        (folder / "ld").write_text('#!/bin/sh\nexec ld.lld-19 "$@"\n')
        (folder / "ld").chmod(0o755)
    usage = _run(
        *board.compiler.split(),
        *["-B.", "-fno-use-linker-plugin"] * board.lld,
        *[
            "-Os",
            "-g",
            "-ffunction-sections",
            "-fdata-sections",
            "-nostartfiles",
            "main.c",
            "-Tboard.ld",
        ],
        *(f"-Wl,--gc-sections,--print-memory-usage,-Map={name}.map", "-o", name, *flags),
        # picolibc has its mathematics in libc.
        *["-lm"] * board.compiler.startswith(_ARM),
        cwd=folder,
    )
    return memory_usage(usage)


def memory_usage(printed: str) -> dict[str, int]:
    units = {"B": 1, "KB": 1 << 10, "MB": 1 << 20, "GB": 1 << 30}
    rows = re.findall(r"^ *(\w+): +(\d+) (\w+)", printed, re.M)
    return {name: int(count) * units[unit] for name, count, unit in rows}


def symbol_pairs(path: Path) -> tuple[set[tuple[int, int]], set[tuple[int, int]]]:
    """The symbols that refer to one another: by readelf's relocations, and by our scan."""
    (image,) = open_binary(path).images
    symbols = image.symbols.take((image.symbols.size > 0) & (image.symbols.position >= 0))
    order = np.lexsort((symbols.size, symbols.position))
    starts, ends = symbols.position[order], (symbols.position + symbols.size)[order]

    def pairs(found: References) -> set[tuple[int, int]]:
        source, target = (
            pick(starts, containing(starts, ends, column)).tolist()
            for column in (found.source, found.target)
        )
        return {(a, b) for a, b in zip(source, target, strict=True) if a != b and min(a, b) >= 0}

    listed = []
    for table in _run("llvm-readelf-19", "-rW", path, cwd=path.parent).split("Relocation section"):
        if not re.match(r" '\.rela?\.(debug|ARM|eh_frame)", table):
            listed += re.findall(r"^(\w+) +\w+ (R_\w+) +(\w+) +(\S+)(?: +([+-] \w+))?", table, re.M)
    sections, sites, targets = image.sections, [], []
    for site, kind, value, name, addend in listed:
        target = int(value, 16) + int(addend.replace(" ", "") or "0", 16)
        if kind == "R_ARM_ABS32":
            target = int(image.numbers_at(sections.at_address(np.array([int(site, 16)])), "<u4")[0])
        elif "GPREL" in kind or "TPREL" in kind or "PCREL_LO" in kind or name.startswith(".text"):
            continue
        sites.append(int(site, 16))
        targets.append(target)
    relocated = References.between(*(sections.at_address(np.array(a)) for a in (sites, targets)))
    finders = (scanning.code_references, scanning.data_references, scanning.stored_pointers)
    return pairs(relocated), pairs(References.concat([find(image) for find in finders]))


def calling(*functions: str) -> list[str]:
    return [f"-DWITH_{function}" for function in functions]


def _binheft(*words: str, cwd: Path) -> Any:
    return json.loads(_run(sys.executable, "-m", "binheft", *words, "--format", "json", cwd=cwd))


def foretold_and_saved(
    board: Board, folder: Path, function: str, others: Sequence[str] = ()
) -> tuple[int, int]:
    """The flash that `why` says would leave with a function, and what a link without it saves."""
    before = link(board, folder, "with.elf", *calling(function, *others))
    after = link(board, folder, "without.elf", *calling(*others))
    retained = _binheft("why", "with.elf", function, cwd=folder)["retained"]
    return retained["file"], before["FLASH"] - after["FLASH"]


def _row(board: Board, folder: Path) -> list[str]:
    used = link(board, folder, "all.elf", "-Wl,--emit-relocs", *calling(*CALLED))
    (image,) = open_binary(folder / "all.elf").images
    assert image.firmware
    regions = image.firmware.with_regions(board.regions).use()
    expected, found = symbol_pairs(folder / "all.elf")
    cells = ["equal" if {use.name: use.used for use in regions} == used else "DIFFER"]
    cells.append(f"{len(expected & found)} of {len(expected)}")
    for function, others in (("printf", ()), ("printf", CALLED[1:]), ("sin", ())):
        foretold, saved = foretold_and_saved(board, folder, function, others)
        cells.append(f"{foretold:,} for {saved:,} ({foretold / saved - 1:+.1%})")
    return cells


def main() -> None:
    parser = argparse.ArgumentParser(description="Hold firmware figures against the linker.")
    parser.add_argument("--only", nargs="+", choices=BOARDS, default=list(BOARDS), metavar="BOARD")
    print("| board | regions | references found | printf | printf beside strtod and sin | sin |")
    print("|---|---|--:|--:|--:|--:|")
    for name in parser.parse_args().only:
        with tempfile.TemporaryDirectory() as folder:
            print(f"| {name} | {' | '.join(_row(BOARDS[name], Path(folder)))} |", flush=True)


if __name__ == "__main__":
    main()
