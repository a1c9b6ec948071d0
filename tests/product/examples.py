"""The files that the manual's commands name, beside those of the `project` fixture."""

import zipfile
from contextlib import chdir
from pathlib import Path

from tests.packages import fatbins
from tests.packages.packing import noise
from tests.tools import run

FIRMWARE = """
#include <stdio.h>
int readings[256], count = 1;
void report(void) { printf("%d\\n", readings[count]); }
void reset(void) { for (;;) report(); }
__attribute__((section(".vectors"), used)) void (*const vectors[])(void) = {0, reset};
"""
LINKER_SCRIPT = """
MEMORY { FLASH : ORIGIN = 0x8000000, LENGTH = 128K  RAM : ORIGIN = 0x20000000, LENGTH = 20K }
ENTRY(reset)
SECTIONS {
  .text : { KEEP(*(.vectors)) *(.text*) *(.rodata*) } >FLASH
  .ARM.exidx : { *(.ARM.exidx*) } >FLASH
  .data : { *(.data*) } >RAM AT>FLASH
  .bss : { *(.bss*) end = .; } >RAM
}
"""
CODEC = {
    "CMakeLists.txt": """
cmake_minimum_required(VERSION 3.20)
project(codec C)
add_library(codec SHARED codec.c)
set_target_properties(codec PROPERTIES C_VISIBILITY_PRESET hidden)
add_executable(check check.c)
target_link_libraries(check codec)
enable_testing()
add_test(NAME check COMMAND check)
""",
    "codec.c": """
const int used[256] = {1}, legacy[16384] = {2};
__attribute__((visibility("default"))) int decode(int i) { return used[i]; }
""",
    "check.c": "int decode(int); int main(void) { return decode(1); }",
}


def add_packages(project: Path) -> None:
    for folder, weights in ((project / "old", 100_000), (project, 400_000)):
        with zipfile.ZipFile(folder / "foo.whl", "w", zipfile.ZIP_DEFLATED) as wheel:
            wheel.write(folder / "libfoo.so", "foo/libfoo.so")
            wheel.writestr("foo/weights.bin", noise(weights))


def add_gpu_code(project: Path) -> None:
    with chdir(project):
        entries = (
            fatbins.entry(fatbins.CUBIN, number, fatbins.cubin(add=size, multiply=3 * size))
            for number, size in ((80, 4096), (90, 6144))
        )
        fatbins.embedded("libkernels.so", fatbins.fatbin(*entries))


def add_firmware(project: Path) -> None:
    (project / "chip.ld").write_text(LINKER_SCRIPT)
    (project / "main.c").write_text(FIRMWARE)
    compiler = ("arm-none-eabi-gcc", "-mcpu=cortex-m3", "-Os", "-fno-inline", "-ffunction-sections")
    linking = ("--specs=nosys.specs", "-nostartfiles", "-Wl,-Tchip.ld,--gc-sections")
    run(*compiler, *linking, "main.c", "-Wl,-Map=firmware.map", "-o", "firmware.elf", cwd=project)


def add_codec(project: Path) -> None:
    (project / "codec").mkdir()
    for name, text in CODEC.items():
        (project / "codec" / name).write_text(text)


FOR_PAGE = {
    "packages.md": add_packages,
    "gpu.md": add_gpu_code,
    "firmware.md": add_firmware,
    "shrink.md": add_codec,
}
