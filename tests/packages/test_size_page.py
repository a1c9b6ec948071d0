"""What `size` opens with for firmware, held against the linker's own account."""

import csv
import io
import re
from pathlib import Path

from tests.gate.driver import cli, configure, report
from tests.tools import run

SCRIPT = """
MEMORY {
  FLASH (rx) : ORIGIN = 0x8000000, LENGTH = 64K
  RAM (rwx) : ORIGIN = 0x20000000, LENGTH = 4K
}
SECTIONS {
  .text : { *(.text*) *(.rodata*) } >FLASH
  .data : { *(.data*) } >RAM AT>FLASH
  .bss : { *(.bss*) } >RAM
}
"""
SOURCE = """
const char table[4000] = {1}; char copied[2000] = {1}; char zeroed[1072];
void start(int i) { zeroed[i] = table[i] + copied[i]++; }
"""
REGIONS = """[gate]
regions = [
  { name = "FLASH", origin = 0x8000000, length = "64K" },
  { name = "RAM", origin = 0x20000000, length = "4K" },
]
"""


def test_firmware_opens_with_use_against_capacity():
    Path("chip.ld").write_text(SCRIPT)
    flags = (
        "-mcpu=cortex-m3 -nostdlib -g -Os -Tchip.ld -Wl,-e,start,--print-memory-usage,-Map=m.txt"
    )
    usage = run("arm-none-eabi-gcc", *flags.split(), "-xc", "-", "-o", "a.elf", stdin=SOURCE)
    flash = int(re.search(r"FLASH: +(\d+) B", usage)[1])
    regions = [
        {"name": "FLASH", "used": flash, "capacity": 64 << 10},
        {"name": "RAM", "used": 3072, "capacity": 4 << 10},
    ]
    assert report("size", "a.elf", "--map=m.txt")["regions"] == regions
    assert "`regions` in the config would show" in cli("size", "a.elf").out
    cli("snapshot", "a.elf", "--map=m.txt", "--output=a.binheft")
    assert report("size", "a.binheft")["regions"] == regions

    configure(REGIONS)
    document = report("size", "a.elf")
    assert (document["regions"], document["totals"]["flash"]) == (regions, flash)
    headline = cli("size", "a.elf").out.splitlines()[0]
    assert "3.00 KiB of RAM. RAM is 75.0% full, with 1.00 KiB of 4.00 KiB free" in headline
    rows = csv.DictReader(io.StringIO(cli("size", "a.elf", "--by=symbol", "--format=csv").out))
    assert {(row["name"], row["flash"], row["ram"]) for row in list(rows)[:3]} == {
        ("table", "4000", "0"),
        ("copied", "2000", "2000"),
        ("zeroed", "0", "1072"),
    }
