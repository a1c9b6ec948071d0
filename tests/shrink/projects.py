"""A small library with savings planted in it, and build files for it."""

import tempfile
from pathlib import Path
from typing import Any

from tests.tools import binheft_json, run

DEAD = 40_000
"""The bytes of a table that nothing reads."""

LIBRARY = f"""
#include "plant.h"
__attribute__((visibility("hidden"))) const char dead[{DEAD}] = {{1}};
#define STEP(n) if (x & (1 << (n % 30))) sum = sum * (n + 3) + mix(x + n, sum);
#define TEN(n) STEP(n##0) STEP(n##1) STEP(n##2) STEP(n##3) STEP(n##4) STEP(n##5) STEP(n##6)
static unsigned mix(unsigned x, unsigned y) {{
  for (int i = 0; i < 12; ++i) x = (x ^ y) * 31 + (x >> (i & 7));
  return x;
}}
#define BODY {{ unsigned sum = 1; TEN(1) TEN(2) TEN(3) TEN(4) TEN(5) TEN(6) TEN(7) return sum; }}
unsigned first(unsigned x) BODY
"""
HEADER = "unsigned first(unsigned x);\n"
TEST = """
#include <stdio.h>
#include "plant.h"
int main(void) { printf("checksum %u\\n", first(77)); return first(0) != 1; }
"""
CMAKE = """
cmake_minimum_required(VERSION 3.16)
project(plant C)
add_library(plant SHARED plant.c)
add_executable(test_plant test.c)
target_link_libraries(test_plant plant)
enable_testing()
add_test(NAME plant COMMAND test_plant)
"""
MESON = """
project('plant', 'c', default_options: ['c_args=-DFROM_THE_PROJECT'])
plant = shared_library('plant', 'plant.c')
test('plant', executable('test_plant', 'test.c', link_with: plant))
"""
MAKE = """
CFLAGS = -O3 -fPIC
libplant.so: plant.o
\t$(CC) -shared $(LDFLAGS) plant.o -o $@
test_plant: test.c libplant.so
\t$(CC) $(CFLAGS) test.c -L. -lplant -Wl,-rpath,'$$ORIGIN' -o $@
check: test_plant
\t./test_plant
"""
STUBBORN_MAKE = """
libplant.so: plant.lo
\t@gcc -shared plant.lo -o $@
plant.lo: plant.c
\t@gcc $(CFLAGS) -O3 -fPIC -c plant.c -o $@
"""


def write(folder: Path, files: dict[str, str]) -> Path:
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder


def planted(folder: Path, files: dict[str, str]) -> Path:
    return write(folder, {"plant.c": LIBRARY, "plant.h": HEADER, "test.c": TEST, **files})


def shrink(folder: Path, *arguments: str | Path, **options: Any) -> dict[str, Any]:
    return binheft_json("shrink", *arguments, cwd=folder, **options)


def step_with(report: dict[str, Any], flag: str) -> dict[str, Any]:
    (step,) = (step for step in report["steps"] if flag in step["flags"])
    return step


def stripped(file: str | Path) -> int:
    with tempfile.TemporaryDirectory() as folder:
        run("strip", "-o", copy := Path(folder, "copy"), file)
        return copy.stat().st_size
