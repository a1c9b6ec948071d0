"""Budgets for firmware, downloads and Android's pages."""

import os
import re
import zipfile
from pathlib import Path

import pytest

from tests.gate.driver import CORE, budget, cli, configure, library, refused, report, unknown
from tests.tools import run

SCRIPT = """
MEMORY { FLASH (rx) : ORIGIN = 0x8000000, LENGTH = 64K
         RAM (rwx) : ORIGIN = 0x20000000, LENGTH = 20K }
SECTIONS { .text : { *(.text*) *(.rodata*) } >FLASH
           .data : { *(.data*) } >RAM AT>FLASH
           .bss : { *(.bss*) } >RAM }
"""
REGIONS = """[gate]
regions = [
    { name = "FLASH", origin = 0x08000000, length = "64K" },
    { name = "RAM", origin = "0x20000000", length = 20480 },
]
"""


def firmware(name, constants=4000, variables=2000):
    """What the linker says that each region has in use."""
    Path("chip.ld").write_text(SCRIPT)
    Path("main.c").write_text(
        f"const char font[{constants}] = {{1}}; char state[{variables}] = {{1}}; char zero[1000];"
        "void start(void) { volatile int i = 0; zero[i] = font[i] + state[i]++; }"
    )
    flags = f"-mcpu=cortex-m3 -mthumb -nostdlib -g -Os -Tchip.ld -Wl,-e,start,-Map={name}.txt"
    table = run(
        "arm-none-eabi-gcc", *flags.split(), "-Wl,--print-memory-usage", "main.c", "-o", name
    )
    return {region: int(size) for region, size in re.findall(r"(\w+): +(\d+) B", table)}


def checks(*words):
    return {own["metric"]: own for own in report("gate", *words)["budgets"]}


def test_a_share_of_capacity_from_the_map_or_the_config():
    used = firmware("fw.elf")
    metrics = ("region:FLASH", "flash", "region:RAM", "ram")
    by_flags = checks("fw.elf", "--map=fw.elf.txt", *(f"--max={own}=10%" for own in metrics))
    configure(REGIONS + "".join(budget("fw.elf", own, max="10%") for own in metrics))
    for found in (by_flags, checks()):
        assert [(own["value"], own["max"], own["status"]) for own in found.values()] == [
            *[(used["FLASH"], 6553, "pass")] * 2,
            *[(used["RAM"], 2048, "fail")] * 2,
        ]
        assert found["region:RAM"]["symbols"][0]["name"] == "state"
    assert "% of 20.0 KiB), " in cli("gate").out.splitlines()[0]
    assert report("gate", "--update")["limits"] == []


def test_a_capacity_that_is_not_known_is_not_guessed():
    firmware("fw.elf")
    assert "needs the capacity" in unknown("fw.elf", "--max=flash=90%")
    assert "--map" in unknown("fw.elf", "--max=region:RAM=1M")
    assert "did you mean 'RAM'" in unknown("fw.elf", "--map=fw.elf.txt", "--max=region:SRAM=1M")
    assert "firmware" in unknown(library("a.so", core_c=CORE), "--max=ram=1M")
    configure(budget("fw.elf", "flash", max="50%", capacity="8k"))
    assert (checks()["flash"]["max"], checks()["flash"]["status"]) == (4096, "fail")
    configure('[gate]\nregions = [{ name = "RAM", length = "8k" }]')
    assert "'origin' is missing" in refused("gate")


def test_the_growth_of_a_region_since_a_binary_without_its_map():
    before, after = firmware("old.elf"), firmware("fw.elf", variables=2500)
    found = checks(
        "fw.elf", "--map=fw.elf.txt", "--baseline=old.elf", "--max-growth=region:FLASH=0"
    )
    assert found["region:FLASH"]["delta"] == after["FLASH"] - before["FLASH"]
    assert found["region:FLASH"]["symbols"][0]["name"] == "state"


@pytest.mark.parametrize("flags", [["--map=fw.elf.txt"], []], ids=["map", "no map"])
def test_init_gives_firmware_budgets_that_fit_its_chip(flags):
    firmware("fw.elf")
    limits = report("init", "fw.elf", *flags)["limits"]
    regions = {"region:FLASH", "region:RAM"} if flags else set()
    assert {own["metric"] for own in limits} == {"flash", "ram", *regions}
    assert all(own["after"] <= 20 << 10 for own in limits if own["metric"].lower().endswith("ram"))
    assert report("gate")["verdict"] == "pass"
    firmware("fw.elf", constants=4600)
    assert [metric for metric, own in checks().items() if own["broken"]] == ["flash"]


def package(name, **files):
    with zipfile.ZipFile(name, "w", zipfile.ZIP_DEFLATED) as archive:
        for entry, content in files.items():
            archive.writestr(entry.replace("__", "/").replace("_", "."), content)
    return Path(name)


def test_a_data_file_breaks_the_download_that_init_budgets():
    code = library("a.so", core_c=CORE).read_bytes()
    old = package("foo-1.0.whl", foo__a_so=code)
    cli("init", old)
    size = old.stat().st_size
    old.unlink()
    new = package("foo-1.1.whl", foo__a_so=code, foo__weights_bin=os.urandom(90000))
    download = checks()["download"]
    assert (download["status"], download["delta"]) == ("fail", new.stat().st_size - size)
    assert sum(own["bytes"] for own in download["symbols"]) == download["delta"]
    assert "foo/weights.bin" in cli("gate").out.splitlines()[0]


def test_android_wants_its_64_bit_libraries_aligned_to_16_kib():
    def built(target, page):
        flags = f"--target={target} -fuse-ld=lld -nostdlib -Wl,-z,max-page-size={page}"
        return library("a.so", flags, "clang", core_c=CORE).read_bytes()

    arm = built("armv7-linux-androideabi", 4096)
    package("good.aar", jni__v7__a_so=arm, jni__v8__a_so=built("aarch64-linux-android", 16384))
    package("bad.aar", jni__v7__a_so=arm, jni__v8__a_so=built("aarch64-linux-android", 4096))
    cli("snapshot", "bad.aar", "--output=bad.binheft")
    assert report("gate", "good.aar", "--forbid=alignment-below=16k")["verdict"] == "pass"
    for file in ("bad.aar", "bad.binheft"):
        (check,) = report("gate", file, "--forbid=alignment-below=16k")["forbidden"]
        assert check["matches"][0]["name"] == "bad.aar/jni/v8/a.so, aligned to 4.00 KiB"
        assert (check["status"], check["count"]) == ("fail", 1)
    cli("init", "good.aar")
    Path("bad.aar").replace("good.aar")
    assert report("gate")["forbidden"][0]["status"] == "fail"
    run("gcc", "-c", "core.c")
    assert "linked ELF" in unknown("core.o", "--forbid=alignment-below=16k")
