"""Budgets on what a running program takes."""

import json
from pathlib import Path

import pytest

from binheft.gate.check import judged
from binheft.model.gate import Budget
from binheft.model.memory import Measurement, Metric
from binheft.model.snapshot import Interval
from tests.gate.driver import budget, configure, library, unknown
from tests.tools import binheft, refusal, run

MIB = 1 << 20
APP = """
#include <stdlib.h>
#include <string.h>
void *volatile kept;
void fill_cache(void) { kept = malloc(SIZE); memset(kept, 1, SIZE); }
int main(void) { fill_cache(); return 0; }
"""
CONFIG = """
[gate]
runs = 2
[[budget]]
command = "./app"
metric = "heap_peak"
max_growth = "1 MiB"
[[budget]]
command = ["./app"]
metric = "private"
max_growth = "1 MiB"
"""


def gate(*words):
    done = binheft("gate", *words, "--format=json")
    assert done.returncode < 2, done.stderr
    return json.loads(done.stdout)["budgets"]


@pytest.mark.parametrize(
    ("metric", "limits", "now", "status"),
    [
        ("rss", {"max": 100_000}, (104_000, 100_000, 108_000), "pass"),
        ("rss", {"max": 100_000}, (104_000, 100_001, 108_000), "fail"),
        ("rss", {"max_growth": 20_000}, (90_000, 80_000, 95_000), "pass"),
        ("rss", {"max_growth": 20_000}, (90_000, 80_001, 95_000), "fail"),
        ("rss", {"max_growth": 0}, (68_192,) * 3, "pass"),
        ("rss", {"max_growth": 0}, (68_193,) * 3, "fail"),
        ("heap_peak", {"max_growth": 0}, (60_001,) * 3, "fail"),
    ],
)
def test_a_limit_breaks_only_past_the_noise(metric, limits, now, status):
    before = Interval(55_000, 50_000, 60_000)
    assert judged(Budget("", metric, limits), "app", Interval(*now), before).status == status


def test_a_command_grows_from_its_recorded_figures():
    Path("app.c").write_text(APP)
    run("gcc", "-g", f"-DSIZE={MIB}", "app.c", "-o", "app")
    configure(CONFIG)
    assert binheft("snapshot", "--output", "old.binheft").returncode == 0
    assert [own["status"] for own in gate("--baseline=old.binheft")] == ["pass", "pass"]

    run("gcc", "-g", f"-DSIZE={4 * MIB}", "app.c", "-o", "app")
    heap, private = gate("--baseline=old.binheft")
    assert (heap["status"], private["status"]) == ("fail", "fail")
    assert heap["delta"] == 3 * MIB
    assert heap["symbols"][0]["name"] == "fill_cache"
    assert private["delta"] == pytest.approx(3 * MIB, abs=64 << 10)

    binheft("snapshot", "--output", "new.binheft")
    Path("app").unlink()
    assert gate("new.binheft", "--baseline=old.binheft")[0]["delta"] == 3 * MIB
    assert "app" in refusal("gate", "--baseline=old.binheft")
    assert "no binary" in refusal("size", "new.binheft")


def test_a_library_is_loaded_to_be_measured():
    source = f"""char pool[{2 * MIB}];
    __attribute__((constructor)) void touch(void) {{ __builtin_memset(pool, 1, sizeof pool); }}"""
    library("libfoo.so", a_c=source)
    configure("[gate]\nruns = 2\n" + budget("libfoo.so", "private", max="1 MiB"))
    (check,) = gate()
    assert (check["status"], check["symbols"][0]["name"]) == ("fail", "pool")
    assert 2 * MIB <= check["value"] < 3 * MIB

    binheft("snapshot", "libfoo.so", "--output", "sizes.binheft")
    assert "no private is recorded" in refusal("gate", "sizes.binheft")
    binheft("snapshot", "libfoo.so", "--memory", "--config=binheft.toml", "--output=all.binheft")
    assert gate("all.binheft")[0]["value"] == pytest.approx(check["value"], abs=64 << 10)


def test_a_command_that_fails_is_not_a_pass():
    configure('[[budget]]\ncommand = "false"\nmetric = "rss"\nmax = "1 GiB"')
    done = binheft("gate")
    assert (done.returncode, done.stdout) == (2, "")


OWN_ALLOCATOR = """
static char pool[8 << 20], *next = pool;
void *malloc(size_t size) { return (next += size + 15 & ~15) - (size + 15 & ~15); }
void *calloc(size_t count, size_t size) { return malloc(count * size); }
void free(void *block) {}
"""


@pytest.mark.parametrize("flags", ["own.c", "-static", "-l:libjemalloc.so.2"])
@pytest.mark.parametrize("metric", ["heap_peak", "allocated"])
def test_a_heap_that_was_not_seen_is_not_a_pass(flags, metric):
    Path("app.c").write_text(APP)
    Path("own.c").write_text("#include <stddef.h>" + OWN_ALLOCATOR)
    run("gcc", f"-DSIZE={4 * MIB}", "app.c", flags, "-o", "app")
    configure(f'[gate]\nruns = 1\n[[budget]]\ncommand = "./app"\nmetric = "{metric}"\nmax = "1M"')
    assert binheft("gate").returncode in (1, 2)


BY_ITS_OWN_NAME = """
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>
#define MAPPED mmap(0, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)
__attribute__((noinline)) static void *TAKE(size_t size) { return FROM; }
int main(void) { memset(TAKE(4 << 20), 1, 100); }
"""


def heap_budget(metric, limit, *flags):
    Path("app.c").write_text(BY_ITS_OWN_NAME)
    run("gcc", "app.c", *flags, "-o", "app")
    rule = f'command = "./app"\nmetric = "{metric}"\nmax = "{limit}"'
    configure(f"[gate]\nruns = 1\n[[budget]]\n{rule}")


@pytest.mark.parametrize(
    ("metric", "flags"),
    [
        ("heap_peak", "-s -DFROM=MAPPED"),
        ("allocations", "-s -DFROM=MAPPED"),
        ("heap_final", "-s -DFROM=sbrk(size)"),
        ("heap_peak", "-DFROM=MAPPED -DTAKE=arena_get"),
    ],
)
def test_memory_that_an_allocator_of_its_own_may_hand_out_is_not_a_pass(metric, flags):
    heap_budget(metric, "1000000", *flags.split())
    assert "maps memory (4.00 MiB in all)" in unknown()


@pytest.mark.parametrize(("limit", "flags"), [("1M", "-DTAKE=frame_buffer"), ("5M", "-s")])
def test_a_mapping_that_is_no_heap_or_fits_the_budget_passes(limit, flags):
    heap_budget("heap_peak", limit, "-DFROM=MAPPED", flags)
    assert gate()[0]["status"] == "pass"


def test_a_peak_that_was_only_sampled_is_not_a_pass(monkeypatch):
    def sampled(subjects, options, progress):
        metrics = {"peak_rss": Metric(MIB, MIB, MIB, (MIB,))}
        return [Measurement("true", options, metrics=metrics, lower_bounds={"peak_rss": "sampled"})]

    monkeypatch.setattr("binheft.memory.measure.measure", sampled)
    configure('[[budget]]\ncommand = "true"\nmetric = "peak_rss"\nmax = "2M"')
    assert "may be higher than was seen: sampled" in unknown()
