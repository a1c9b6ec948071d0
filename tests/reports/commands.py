"""A small project, and a line for each kind of report on it, with its part of the schema."""

import zipfile
from contextlib import chdir
from pathlib import Path

from tests.packages import fatbins
from tests.packages.packing import noise
from tests.tools import run

PROGRAM = """
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
const char unused[SIZE] = {1};
const char table[SIZE] = {2};
const char *doc = "Computes the sum of two tensors, element by element. Both of the inputs must "
                  "have the same type, and the result has that type too.";
int work(void) { return *(char *)memset(malloc(SIZE), table[rand() % 2], SIZE) + puts(doc); }
int main(void) { work(); printf("checksum 1\\n"); return 0; }
"""
CONFIG = """
[build]
command = 'gcc -g $CFLAGS app.c $LDFLAGS -o "$BINHEFT_BUILD/app"'
artifacts = "$BINHEFT_BUILD/app"
run = "$BINHEFT_BUILD/app"

[[variant]]
name = "plain"

[[variant]]
name = "small"
cflags = "-Os"
"""
FIRMWARE = "const char table[SIZE] = {1}; int count = 1; int start(void) { return table[count++]; }"
LINKER_SCRIPT = """
MEMORY { FLASH : ORIGIN = 0x8000000, LENGTH = 128K  RAM : ORIGIN = 0x20000000, LENGTH = 20K }
SECTIONS { .text : { *(.text*) *(.rodata*) } >FLASH  .data : { *(.data*) } >RAM AT>FLASH }
"""
CASES = {
    "size new --by section,symbol --top 2": "size",
    "size new --by family": "size",
    "size package": "size",
    "size lib.a --by member": "size",
    "compare lib.a package": "compare",
    "savings lib.a --root main": "savings",
    "gate --update --config budgets.toml": "init",
    "compare old new --by class,symbol --top 2": "compare",
    "compare --revisions HEAD~..HEAD --runs 2 --heap": "compare",
    "strings new --source .": "strings",
    "strings old new --source .": "strings",
    "savings new": "savings",
    "why new table": "why",
    "why new unused": "why",
    "memory --runs 1 --heap --by section --top 1 --load lib.so --call work": "memory",
    "memory --runs 1 --heap --by module --before ./old --after ./new": "memory_comparison",
    "used --module new --by symbol --top 2 -- ./new": "used",
    "used --load lib.so --call work --module lib.so --order-file order.txt": "used",
    "experiment --runs 2": "experiment",
    "shrink --builds 4 --out shrunk": "shrink",
    "size holed": "size",
    "gate holed --max code=1M --forbid symbol=x": "gate",
    "compare old renamed --by symbol": "compare",
    "size new.whl": "size",
    "size gpu.o --by gpu,symbol": "size",
    "size new.elf --map new.map": "size",
    "compare old.whl new.whl": "compare",
    "compare old.elf new.elf --map old.map --map new.map --by symbol": "compare",
    "savings new.whl": "savings",
    "strings new.whl": "strings",
    "gate new.elf --map new.map --max region:FLASH=10%": "gate",
    "snapshot old --output other.binheft": "snapshot",
    "history HEAD~..HEAD --metric rodata": "history",
    "gate new --baseline old --max-growth rodata=1k --warn file=1k --forbid symbol=table": "gate",
    "init new --config fresh/binheft.toml": "init",
}


def exit_code_of(line: str) -> int:
    """The gates fail, but for the one that cannot see all of its folder."""
    return 2 if line.startswith("gate holed") else int(CASES.get(line) == "gate")


def make_project(folder: Path) -> Path:
    (folder / "fresh").mkdir()
    (folder / "binheft.toml").write_text(CONFIG)
    (folder / "chip.ld").write_text(LINKER_SCRIPT)
    with chdir(folder):
        kernels = fatbins.cubin(add=900, multiply=300)
        code = fatbins.fatbin(*(fatbins.entry(2, number, kernels) for number in (80, 90)))
        fatbins.embedded("gpu.o", code, "gcc -c")
    identity = ("-c", "user.name=Test", "-c", "user.email=test@example.invalid")
    run("git", "init", cwd=folder)
    for name, size in (("old", 4096), ("new", 65536)):
        (folder / "app.c").write_text(PROGRAM.replace("SIZE", str(size)))
        run("git", "add", "app.c", cwd=folder)
        run("git", *identity, "commit", "--no-gpg-sign", "-m", name, cwd=folder)
        run("gcc", "-g", "-Wl,--emit-relocs", "app.c", "-o", name, cwd=folder)
        with zipfile.ZipFile(folder / f"{name}.whl", "w", zipfile.ZIP_DEFLATED) as wheel:
            wheel.write(folder / name, "tool/app")
            for copy in ("tool/weights.bin", "tool/copy.bin"):
                wheel.writestr(copy, noise(size))
        arm = ("arm-none-eabi-gcc", "-mcpu=cortex-m3", "-nostdlib", "-Tchip.ld", "-e", "start")
        linked = (f"-DSIZE={size}", f"-Wl,-Map={name}.map", "-o", f"{name}.elf")
        run(*arm, *linked, "-xc", "-", stdin=FIRMWARE, cwd=folder)
    run("gcc", "-shared", "-fPIC", "app.c", "-o", "lib.so", cwd=folder)
    run("gcc", "-c", "app.c", cwd=folder)
    run("ar", "rc", "lib.a", "app.o", cwd=folder)
    (folder / "package").mkdir()
    run("cp", "lib.so", "new", "package", cwd=folder)
    run("cp", "-r", "package", "holed", cwd=folder)
    (folder / "holed/empty.so").touch()
    run("objcopy", "--redefine-sym", "table=lookup_table", "old", "renamed", cwd=folder)
    (folder / "budgets.toml").write_text('[[budget]]\npath = "new"\nmetric = "file"\nmax = 1\n')
    return folder
