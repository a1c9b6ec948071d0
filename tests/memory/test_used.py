"""Which functions ran, against what the programs are written to do, callgrind and a relink."""

import csv
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from binheft.memory import workload
from binheft.memory.used import find_used
from binheft.model.errors import BinheftError
from binheft.model.memory import Subject
from binheft.model.used import UsedOptions
from binheft.reports.document import Explorer
from binheft.reports.pages.used import used_page
from tests.memory.measuring import KIB, growth, measured, subject, survivors
from tests.tools import binheft, binheft_json, by_name, refusal, run, tool

OPTIONAL = {"never", "plain", "in_thread", "in_child", "after_exec", "in_handler", "after_line"}
FUNCTIONS, FUNCTION_SIZE = 1024, 2 * KIB


@pytest.fixture(scope="module")
def calls(built):
    return built("calls.c", "calls", "-O2", "-fno-inline", "-fno-ipa-cp", "-pthread")


@pytest.fixture(scope="module")
def wide(tmp_path_factory):
    """An object of 2 MiB of functions, of which `sparse` runs one in 16 of the first half."""
    folder = tmp_path_factory.mktemp("wide")
    lines = [
        f'.section .text.f{n},"ax"; .type f{n},@function; f{n}: .cfi_startproc; ret;'
        f".fill {FUNCTION_SIZE - 1},1,0x90; .cfi_endproc; .size f{n},.-f{n}"
        for n in range(FUNCTIONS)
    ]
    ran = "".join(f"call f{n};" for n in range(0, FUNCTIONS // 2, 16))
    lines.append(
        f'.section .text.sparse,"ax"; .globl sparse; .type sparse,@function; sparse: {ran}'
    )
    lines.append('ret; .size sparse,.-sparse; .section .note.GNU-stack,""')
    run("gcc", "-c", "-xassembler", "-", "-o", folder / "wide.o", stdin="\n".join(lines) + "\n")
    run("gcc", "-shared", folder / "wide.o", "-o", folder / "libwide.so.1.2")
    return folder / "libwide.so.1.2"


def used(target, *modules, **options):
    usage = find_used(target, UsedOptions(modules, **options))
    return usage, {row.name for row in usage.rows if row.figures.ran}


@pytest.mark.parametrize(
    ("steps", "expected"),
    [
        ("", set()),
        ("plain", {"plain"}),
        ("threads", {"in_thread"}),
        ("fork", {"in_child", "plain"}),
        ("plain exec", {"plain", "after_exec"}),
        ("trap", {"in_handler"}),
        ("invalid", {"in_handler"}),
        ("fault", {"in_handler"}),
    ],
)
def test_exactly_the_functions_that_were_called_ran(calls, steps, expected):
    assert used(subject(calls, steps), "calls")[1] & OPTIONAL == expected


@pytest.mark.parametrize("mishap", [0, 1, 2])
def test_a_cold_part_is_seen_wherever_it_is_entered(calls, tmp_path, mishap):
    address = re.search(r"(\w{8}) t split.cold", run("nm", calls))[1]
    run("objcopy", "--strip-all", calls, tmp_path / "calls")
    for program, name in (
        (calls, "split.cold"),
        (tmp_path / "calls", f"[function at 0x{address}]"),
    ):
        rows = {
            row.name: row.figures
            for row in used(subject(program, f"split {mishap}"), "calls")[0].rows
        }
        assert bool(rows[name].ran) == bool(mishap)


def test_bytes_that_only_look_like_a_jump_leave_no_mark(tmp_path):
    """Those of `sub $N,%ecx`, with an N that leads into an instruction of main."""
    source = """
    .globl main; .type main,@function; .type decoy,@function
    decoy: .byte 0x81, 0xe9; .long main + 2 - 1f; 1: ret; .size decoy,.-decoy
    main: mov $0x11223344,%eax; sub $0x11223344,%eax; shr $8,%eax; ret; .size main,.-main
    .section .note.GNU-stack,""
    """
    run("gcc", "-xassembler", "-", "-o", tmp_path / "app", stdin=source)
    assert used(subject(tmp_path / "app"), "app")[1] & {"main", "decoy"} == {"main"}


def test_all_libraries_are_watched_through_threads_forks_and_signals(calls):
    usage, ran = used(subject(calls, "threads fork trap exec"), by=("module", "symbol"))
    assert {"calls", "libc.so.6", "ld-linux-x86-64.so.2"} <= usage.modules.keys()
    assert ran & OPTIONAL == OPTIONAL - {"never", "after_line"}
    assert any("pthread_barrier_wait" in name for name in ran)


def test_forks_among_busy_threads_disturb_nothing(busy):
    assert {"keep_busy()", "in_child()"} <= used(subject(busy), by=("symbol",))[1]


def test_a_static_program_and_a_script_are_followed(built):
    static = built("calls.c", "static calls", "-static", "-pthread", "-fno-inline", "-w")
    script = Subject("script", ("sh", "-c", f"'{static}' threads; '{static}' plain"))
    assert used(script, str(static))[1] & OPTIONAL == {"in_thread", "plain"}


def test_a_server_is_watched_up_to_its_line(calls):
    assert used(subject(calls, "plain serve"), "calls", line="ready")[1] & OPTIONAL == {"plain"}


def test_it_agrees_with_callgrind(allocate, tmp_path):
    flags = "--tool=callgrind", "--demangle=no", "--compress-strings=no", "--show-below-main=yes"
    out = f"--callgrind-out-file={tmp_path}/out"
    subprocess.run([tool("valgrind"), *flags, out, allocate], capture_output=True, check=True)
    entered = set(re.findall(r"(?m)^fn=([^'\n]+)", (tmp_path / "out").read_text()))
    places = re.findall(r"(?m)^(\w+) \w+ [tTW] (\S+)", run("nm", "-S", allocate))
    theirs = {address for address, name in places if name in entered}
    names = {
        row.owner.symbol for row in used(subject(allocate), "allocate")[0].rows if row.figures.ran
    }
    assert {address for address, name in places if name in names} == theirs
    assert 5 < len(theirs) < len(places)


@pytest.mark.parametrize("stripped", [False, True])
def test_the_three_states_of_a_library_that_is_opened_and_closed(calls, wide, tmp_path, stripped):
    library = tmp_path / wide.name
    run("objcopy", *["--strip-all"] * stripped, wide, library)
    steps = "open", library, "sparse"
    totals = binheft_json("used", "--module=LibWide", "--", calls, *steps)["totals"]
    assert totals["ran"] == pytest.approx(32 * FUNCTION_SIZE, abs=KIB)
    assert totals["functions_ran"] == pytest.approx(33, abs=6)
    # The kernel maps 64 KiB at a time, and the end of the code holds what runs at load.
    assert totals["ran"] + totals["idle"] == pytest.approx(1024 * KIB + 64 * KIB, abs=128 * KIB)
    states = "ran", "idle", "unloaded", "unwatched"
    sizes = re.findall(r"(\w+) \w\w +AX", run("readelf", "-SW", library))
    assert sum(totals[name] for name in states) == totals["code"] == sum(int(s, 16) for s in sizes)


def test_what_was_resident_is_what_memory_reads(wide):
    target = Subject("wide", library=wide, call="sparse")
    rows = used(target, wide.name, by=("section",))[0].rows
    theirs = {row.name: row.resident for row in measured(target, by="section")[0].rows}
    assert next(row for row in rows if row.name == ".text").figures.resident == theirs[".text"]


def test_views_nest_and_match_and_the_treemap_has_the_same_figures(wide):
    flags = "--load", wide, "--call=sparse", "--by=section,symbol", "--match=^f(16|17|1000)$"
    records = by_name(
        list(csv.DictReader(binheft("used", *flags, "--format=csv").stdout.splitlines()))
    )
    for name, state in {"f16": "ran", "f17": "idle", "f1000": "unloaded"}.items():
        if name != "f1000" or records[name]["idle"] == "0":
            assert (records[name]["section"], int(records[name][state])) == (".text", FUNCTION_SIZE)
    assert len(records) == 3
    usage, _ = used(Subject("wide", library=wide, call="sparse"), wide.name)
    page = used_page(usage)
    leaves = next(block for block in page.blocks if isinstance(block, Explorer)).leaves()
    sums = [int(leaves.measures[0].after[leaves.states.codes == code].sum()) for code in range(3)]
    assert sums == [page.data["totals"][name] for name in ("ran", "idle", "unloaded")]
    assert "no proof that any code is dead" in page.notes[0]


@pytest.mark.parametrize("linker", ["lld", "gold"])
def test_linking_as_advised_saves_what_was_predicted(wide, tmp_path, linker):
    flags = "--load", wide, "--call=sparse", "--order-file", "an order.txt"
    order = binheft_json("used", *flags, cwd=tmp_path)["order"]
    names = (tmp_path / "an order.txt").read_text().split()
    assert names[names.index("sparse") :][:33] == ["sparse", *(f"f{n}" for n in range(0, 512, 16))]
    advice = next(row for row in order["linkers"] if row["linker"] == linker)
    run("sh", "-c", advice["needs"].partition("; ")[2], cwd=tmp_path)
    link = "gcc", "-shared", wide.with_name("wide.o"), *shlex.split(advice["flags"])
    run(*link, "-o", "ordered.so", cwd=tmp_path)
    pair = [
        Subject("wide", library=path, call="sparse") for path in (wide, tmp_path / "ordered.so")
    ]
    before, after = (
        next(row.resident for row in result.rows if row.name == ".text")
        for result in measured(*pair, by="section")
    )
    assert before - after == pytest.approx(order["saving"], rel=0.15)
    assert growth(*measured(*pair), "rss") < -700 * KIB


def test_an_order_needs_names_which_a_debug_file_can_give(wide, tmp_path):
    run("objcopy", "--strip-all", wide, tmp_path / "lib.so")
    flags = "--load", tmp_path / "lib.so", "--call=sparse", "--order-file", tmp_path / "order"
    assert "lib.so is stripped" in refusal("used", *flags)
    assert not (tmp_path / "order").exists()
    assert binheft("used", *flags, "--debug-file", wide).returncode == 0
    assert "f16" in (tmp_path / "order").read_text().split()


@pytest.mark.parametrize(
    ("steps", "cause"),
    [
        ("trace", "uses ptrace itself"),
        ("invalid fault", "handles both SIGILL and SIGSEGV"),
        ("plain check", "only once its functions were marked"),
    ],
)
def test_a_program_that_cannot_be_watched_is_refused(calls, steps, cause):
    with pytest.raises(BinheftError, match=cause):
        used(subject(calls, steps), "calls")


@pytest.mark.parametrize(("step", "cause"), [("crash", "SIGSEGV"), ("hang", "still running")])
def test_a_failing_program_leaves_nothing_behind(behave, tmp_path, step, cause):
    with pytest.raises(BinheftError, match=cause):
        used(subject(behave, f"pid daemon {step}", tmp_path), timeout=2 if step == "hang" else 60)
    assert survivors(tmp_path) == []


def test_a_daemon_is_ended_in_both_runs(behave, tmp_path):
    usage, _ = used(subject(behave, "daemon", tmp_path), "behave")
    assert "left processes running" in " ".join(usage.notes)
    assert survivors(tmp_path) == []


def test_where_it_cannot_work_it_says_so_in_a_line(built, calls, monkeypatch):
    command = built("forbid.c", "forbid"), sys.executable, "-m", "binheft", "used", "--", calls
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    assert "tracing is forbidden here" in done.stderr
    monkeypatch.setattr(workload.platform, "machine", lambda: "aarch64")
    with pytest.raises(BinheftError, match="only for x86-64 programs on Linux"):
        used(subject(calls))


def test_wrong_arguments(calls):
    for options, cause in [
        (UsedOptions(("call",)), "did not load 'call'; did you mean 'calls'"),
        (UsedOptions(by=("symbols",)), "did you mean 'symbol'"),
        (UsedOptions(order_file=calls), "is a binary file"),
        (UsedOptions(order_file=Path("/")), "is a directory"),
    ]:
        with pytest.raises(BinheftError, match=cause):
            find_used(subject(calls), options)
