"""Who holds the heap and the mappings, against planted sizes and against DHAT."""

import json
import subprocess
from collections import Counter

import pytest

from binheft.memory.comparison import compare_measurements
from binheft.model.memory import HolderKind, Subject
from binheft.reports.document import FlameGraph
from binheft.reports.pages.memory import memory_comparison_page
from tests.memory.measuring import KIB, MIB, measured, subject
from tests.tools import binheft_json, refusal, run, tool

HOARD = 2000 * 1000


def held(target, **options):
    (result,) = measured(target, heap=True, **options)
    assert result.no_heap is None
    heap = [holder for holder in result.holders if holder.kind is HolderKind.HEAP]
    peak, final = (result.metrics[name].median for name in ("heap_peak", "heap_final"))
    assert (sum(own.peak for own in heap), sum(own.final for own in heap)) == (peak, final)
    assert final <= peak
    return result, {holder.name: holder for holder in reversed(result.holders)}


def test_the_holder_of_the_peak_comes_first_and_past_its_wrapper(hold):
    document = binheft_json("memory", "--runs=1", "--heap", "--", hold, "churn", "hoard", "borrow")
    found = [(row["stack"], row["peak"], row["final"]) for row in document["holders"]]
    assert found == [(["borrow", "main"], 3 * MIB, 0), (["hoard", "main"], HOARD, HOARD)]
    (module,) = document["holders_by_module"]
    assert (module["module"], module["peak"]) == ("hold", 3 * MIB + HOARD)


def test_a_later_smaller_holder_has_nothing_at_the_peak(hold):
    _, holders = held(subject(hold, "borrow hoard"))
    assert (holders["hoard"].peak, holders["hoard"].final) == (0, HOARD)


def test_holders_match_dhat(allocate, tmp_path):
    flags = "--tool=dhat", f"--dhat-out-file={tmp_path}/out", "--read-inline-info=no"
    subprocess.run([tool("valgrind"), *flags, allocate], capture_output=True, check=True)
    report, theirs, ours = json.loads((tmp_path / "out").read_text()), Counter(), Counter()
    for point in report["pps"]:
        frames = " ".join(report["ftbl"][frame] for frame in point["fs"])
        theirs["work::with_containers()" in frames] += point["gb"]
    for holder in held(subject(allocate))[0].holders:
        ours[holder.name == "work::with_containers()"] += holder.peak
    assert ours == theirs


@pytest.mark.parametrize("flags", ["-O0", "-O2 -fomit-frame-pointer -no-pie"])
def test_stacks_are_whole_through_recursion_signals_and_threads(built, flags):
    kept = "-pthread", "-fno-builtin", "-fno-inline", "-fno-optimize-sibling-calls"
    program = built("hold.c", f"hold{flags}", *kept, *flags.split())
    _, holders = held(subject(program, "descend interrupted thread"))
    assert holders["descend"].stack == (*["descend"] * 101, "main")
    assert holders["handle"].stack[-2:] == ("interrupted", "main")
    assert (holders["in_thread"].stack, holders["in_thread"].final) == (("in_thread",), 4444)


def test_mappings_count_what_is_resident_and_name_who_mapped_them(hold):
    _, holders = held(subject(hold, "arena grow scratch"))
    sizes = {name: (own.peak, own.final) for name, own in holders.items()}
    assert sizes == {"arena": (4 * MIB,) * 2, "grow": (2 * MIB,) * 2, "scratch": (6 * MIB, 0)}
    assert {holder.kind for holder in holders.values()} == {HolderKind.MAPPING}


def test_a_deep_stack_is_held_by_whoever_started_its_thread(hold):
    result, _ = held(subject(hold, "thread start_worker"))
    (stack,) = (holder for holder in result.holders if holder.kind is HolderKind.MAPPING)
    assert stack.stack == ("start_worker", "main")
    assert stack.peak == stack.final == pytest.approx(MIB, abs=32 * KIB)


@pytest.mark.parametrize(
    ("steps", "options", "borrowed"),
    [
        ("", {}, 0),
        ("serve scratch", {"at": "line", "line": "ready"}, 0),
        ("borrow", {"at": "peak"}, 3 * MIB),
        ("", {"trace": False}, 0),
    ],
)
def test_private_memory_is_accounted_for(hold, steps, options, borrowed):
    result, holders = held(subject(hold, f"hoard lazy arena {steps}"), **options)
    assert (holders["lazy"].final, holders["hoard"].private) == (16 * MIB, HOARD)
    assert holders["lazy"].private == pytest.approx(MIB, abs=8 * KIB)
    account = result.account
    assert account.total == pytest.approx(result.metrics["private"].median, abs=48 * KIB)
    assert (account.rows[0].module, account.rows[0].mapped) == ("hold", 4 * MIB)
    assert account.rows[0].heap == pytest.approx(HOARD + MIB + borrowed, abs=16 * KIB)
    assert 0 <= account.unheld < 128 * KIB


@pytest.mark.parametrize("compiler", ["g++", "clang++"])
@pytest.mark.parametrize("shared", [False, True])
def test_initialisers_are_told_apart_by_file_though_they_end_in_a_jump(tmp_path, compiler, shared):
    sizes = {"first.cpp": 30000, "second.cpp": 50000, "third.cpp": 70000}
    for name, size in sizes.items():
        entry = f"void add(int); static struct E {{ E() {{ add({size}); }} }} entry;"
        (tmp_path / name).write_text(f"namespace {{ }} {entry}".replace("E", name[:-4]))
    registry = "char *volatile doc; void add(int n) { doc = new char[n]; } int main() { add(9); }"
    (tmp_path / "registry.cpp").write_text(registry)
    flags = "-shared", "-fPIC"
    run(compiler, "-O2", *flags * shared, *sizes, "registry.cpp", "-o", "out", cwd=tmp_path)
    target = Subject("out", library=tmp_path / "out") if shared else subject(tmp_path / "out")
    holders = [holder for holder in held(target)[0].holders if holder.name == "add(int)"]
    assert {holder.initializer: holder.final for holder in holders} == sizes


def test_two_builds_differ_by_stack(hold):
    pair = measured(subject(hold, "hoard lazy"), subject(hold, "hoard hoard lazy grow"), heap=True)
    page = memory_comparison_page(compare_measurements(*pair))
    changes = {tuple(row["stack"]): row["peak"] for row in page.data["holders"]}
    assert changes == {("hoard", "main"): HOARD, ("grow", "main"): 2 * MIB}
    (flame,) = (block for block in page.blocks if isinstance(block, FlameGraph))
    sides = dict(zip(flame.stacks, zip(flame.before, flame.sizes, strict=True), strict=True))
    assert sides["main", "hoard"] == (HOARD, 2 * HOARD)
    assert sides["main", "lazy"] == (16 * MIB, 16 * MIB)


@pytest.mark.parametrize(
    ("steps", "peak", "final"),
    [
        ("hoard child hoard", 2 * HOARD, 2 * HOARD),
        ("child hoard child hoard child hoard", HOARD, HOARD),
        ("hoard child borrow", HOARD + 3 * MIB, HOARD),
        ("lazy again hoard", 16 * MIB, HOARD),
    ],
)
@pytest.mark.parametrize("trace", [True, False])
def test_a_level_is_that_of_one_process_with_what_it_inherited(hold, steps, peak, final, trace):
    result, holders = held(subject(hold, steps), trace=trace)
    assert [result.metrics[name].median for name in ("heap_peak", "heap_final")] == [peak, final]
    assert (holders["hoard"].stack, holders["hoard"].final) == (("hoard", "main"), final)


def test_forks_among_busy_threads_disturb_nothing(busy):
    result, _ = held(subject(busy))
    one_thread = sum(size * 4000 + 1 for size in range(1, 40))
    assert one_thread <= result.metrics["heap_peak"].median <= 4 * one_thread + MIB
    assert "keep_busy()" in result.holders[0].stack


def test_a_process_that_has_exited_holds_nothing_at_the_line(hold):
    result, _ = held(subject(hold, "child lazy hoard serve"), at="line", line="ready")
    assert result.metrics["heap_final"].median == HOARD


@pytest.mark.parametrize(
    ("steps", "trace", "cause"),
    [
        ("clean hoard", True, "hold was executed with a cleared environment"),
        ("child clean", True, "hold was executed with a cleared environment"),
        ("child confined", True, "a child of hold could not write its counts"),
        ("clean hoard", False, "executed a program without the probe"),
    ],
)
def test_a_program_that_loses_the_probe_has_no_heap_figures(hold, steps, trace, cause):
    (result,) = measured(subject(hold, steps), heap=True, trace=trace)
    assert cause in result.no_heap
    assert ("rss" in result.metrics, "heap_peak" in result.metrics) == (True, False)


def test_a_static_child_is_not_left_out_silently(built, hold):
    static = built("behave.c", "static", "-static", "-pthread")
    assert "linked statically" in refusal("memory", "--heap", "--", "sh", "-c", f"{hold}; {static}")


_EVERY_NEW = """
#include <new>
struct alignas(256) Wide { char bytes[1024]; };
void *volatile kept;
extern "C" void every_new() {
    kept = new char[1000], kept = new long, kept = new (std::nothrow) char[2000];
    kept = new Wide, kept = new (std::nothrow) Wide[2];
    for (int round = 0; round < 100; round++) {
        delete (Wide *)(kept = new Wide);
        delete[] (char *)(kept = new char[50000]);
        delete (long *)(kept = new long);
    }
    try { kept = new char[1ul << 60]; } catch (std::bad_alloc &) { kept = new char[7]; }
}
int main() { every_new(); }
"""


@pytest.mark.parametrize("allocator", ["libjemalloc.so.2", "libtcmalloc_minimal.so.4", "", "load"])
def test_operator_new_counts_the_same_with_any_allocator(tmp_path, allocator):
    flags = {"": [], "load": ["-shared", "-fPIC"]}.get(allocator, [f"-l:{allocator}"])
    output = tmp_path / "app"
    run(
        "g++",
        "-std=c++17",
        "-xc++",
        "-",
        "-Wl,--no-as-needed",
        *flags,
        "-o",
        output,
        stdin=_EVERY_NEW,
    )
    loaded = Subject("app", library=output, call="every_new")
    result, _ = held(loaded if allocator == "load" else subject(output))
    own = [holder for holder in result.holders if holder.stack[0] == "every_new"]
    assert {holder.kind for holder in own} == {HolderKind.HEAP}
    live = 1000 + 8 + 2000 + 3 * 1024
    assert sum(holder.peak for holder in own) == live + 50000
    # Throwing in a library that was loaded late allocates the C++ runtime's thread-local block.
    assert sum(holder.final for holder in own) == live + 7 + 32 * (allocator == "load")


@pytest.mark.parametrize(
    ("source", "flags", "cause"),
    [
        (
            "void *__libc_malloc(); void *malloc(long n) { return __libc_malloc(n); } main() {}",
            [],
            "app has a malloc of its own",
        ),
        (
            "void *mallocx(unsigned long, int); int main() { mallocx(1000, 0); }",
            ["-l:libjemalloc.so.2"],
            "app calls jemalloc directly",
        ),
    ],
)
def test_an_allocator_that_cannot_be_seen_is_refused(tmp_path, source, flags, cause):
    run("gcc", "-w", "-xc", "-", *flags, "-o", tmp_path / "app", stdin=source)
    assert cause in measured(subject(tmp_path / "app"), heap=True)[0].no_heap


def test_an_operator_new_with_memory_of_its_own_is_refused(tmp_path):
    pool = "static char pool[99]; void *operator new(unsigned long) { return pool; }"
    run("g++", "-shared", "-fPIC", "-xc++", "-", "-o", tmp_path / "pool.so", stdin=pool)
    source = "int *volatile kept; int main() { kept = new int; }"
    run("g++", "-xc++", "-", "-xnone", tmp_path / "pool.so", "-o", tmp_path / "app", stdin=source)
    assert "takes operator new from" in measured(subject(tmp_path / "app"), heap=True)[0].no_heap


def test_a_failure_under_the_probe_costs_only_the_heap_figures():
    fussy = Subject("fussy", ("sh", "-c", 'test -z "$LD_PRELOAD"'))
    (result,) = measured(fussy, heap=True)
    assert (result.no_heap, "rss" in result.metrics) == (
        "under the heap probe, it exited with status 1",
        True,
    )
