"""Windows programs under wine, psutil's sampling as macOS uses it, and forbidden tracing."""

import itertools
import json
import os
import sys
import time
from dataclasses import replace

import psutil
import pytest

from binheft.experiment.run import run_experiment
from binheft.memory import launch, native
from binheft.memory import sampled as sampling
from binheft.memory.native import UnavailableError, load_host
from binheft.memory.runs import Job
from binheft.memory.sampled import run_sampled
from binheft.model.errors import BinheftError
from binheft.model.memory import Subject
from binheft.reports.pages.memory import memory_page
from tests.memory.measuring import KIB, MIB, growth, measured, subject, survivors
from tests.tools import run, tool

MINGW = "x86_64-w64-mingw32-gcc"


@pytest.fixture
def windows(built):
    tool("wine")
    return built("windows.c", "planted program.exe", compiler=MINGW)


def test_a_windows_program_runs_under_wine_and_is_labelled(windows):
    text = 'two "quoted" words\\'
    before, after = measured(
        subject(windows, "0"), Subject("b", (str(windows), "8192", text)), heap=True
    )
    for name in ("rss", "peak_rss", "private"):
        assert growth(before, after, name) == pytest.approx(8 * MIB, abs=MIB)
    assert (after.system, after.output) == ("wine", f"{text}\n")
    assert "wine's figures" in after.notes[0]
    assert "pss" not in after.metrics
    assert "only for Linux" in after.no_heap


def test_a_windows_program_that_crashes_or_hangs(windows):
    with pytest.raises(BinheftError, match="access violation"):
        measured(subject(windows, "0 crash"))
    with pytest.raises(BinheftError, match="still running"):
        measured(subject(windows, "0 hang"), timeout=2)
    lines = [" ".join(p.info["cmdline"] or ()) for p in psutil.process_iter(["cmdline"])]
    assert not [line for line in lines if windows.parent.name in line and "0 hang" in line]


def test_a_dll_is_loaded_under_wine(built):
    library = built("tables.c", "tables.dll", "-shared", "-DPAGED=", compiler=MINGW)
    (result,) = measured(Subject("dll", library=library, call="work"))
    assert result.phases[2].metrics["private"].median == pytest.approx(2 * MIB, abs=256 * KIB)
    with pytest.raises(BinheftError, match="cannot be loaded"):
        measured(Subject("dll", library=library, call="absent"))


def test_only_what_a_debugger_causes_is_kept_from_a_windows_program(windows):
    assert measured(subject(windows, "0 close"))[0].output == "close\n"
    with pytest.raises(BinheftError, match="crashed with a breakpoint"):
        measured(subject(windows, "0 break"))


def test_a_dll_finds_its_input_empty_and_free(tmp_path):
    source = """
    #include <stdio.h>
    #include <stdlib.h>
    #include <sys/stat.h>
    __attribute__((constructor)) static void look(void) {
        struct stat status;
        if (fstat(0, &status) || getchar() != EOF) abort();
    }
    """
    run(MINGW, "-shared", "-xc", "-", "-o", tmp_path / "input.dll", stdin=source)
    (result,) = measured(Subject("dll", library=tmp_path / "input.dll"), timeout=20)
    assert len(result.phases) == 2


def test_a_start_that_wine_fails_is_repeated(windows, tmp_path, monkeypatch):
    marker = tmp_path / "failed"
    every_other = f"rm '{marker}' || {{ touch '{marker}'; exit 1; }}"
    (tmp_path / "wine").write_text(f'#!/bin/sh\n{every_other}\nexec {tool("wine")} "$@"\n')
    (tmp_path / "wine").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    (result,) = measured(Subject("program", (str(windows), "0", "done")), runs=2)
    assert (result.not_run, result.output) == (None, "done\n")


def test_without_wine_it_is_not_run(windows, monkeypatch):
    monkeypatch.setenv("PATH", "")
    assert "wine is not installed" in measured(subject(windows, "0"))[0].not_run


def sampled(program, steps, directory=None, timeout=60, **options):
    arguments = (str(program), *steps.split())
    return run_sampled(
        Job(str(program), arguments, directory, dict(os.environ), timeout, **options)
    )


def test_sampling_sees_a_child_and_its_peak(behave):
    result = sampled(behave, "child dirty 32768 print done flush hang", line=b"done")
    assert (result.reached_line, result.stdout) == (True, b"done\n")
    assert result.peak_rss == pytest.approx(34 * MIB, abs=2 * MIB)


@pytest.fixture
def as_on_macos(monkeypatch):
    """A system with neither /proc nor ptrace, whose programs happen to be ELF files."""
    monkeypatch.setattr(launch, "_SYSTEM", "another system")


def test_a_brief_program_is_read_at_its_exit_without_tracing(as_on_macos, behave):
    before, after = measured(*(subject(behave, f"dirty {n}") for n in (4, 4100)), runs=5)
    assert growth(before, after, "rss") == pytest.approx(4 * MIB, abs=512 * KIB)
    assert list(after.lower_bounds) == ["peak_rss"]
    assert "cannot be followed on another system" in after.notes[0]


def test_a_line_that_is_not_flushed_is_seen_while_sampling(as_on_macos, behave):
    server = subject(behave, "dirty 8192 print ready hang")
    (result,) = measured(server, at="line", line="ready", timeout=20)
    assert result.metrics["rss"].median > 8 * MIB


def test_a_last_sample_is_called_one_and_says_why(as_on_macos, behave, monkeypatch):
    def no_compiler():
        raise UnavailableError("a C compiler is needed")

    monkeypatch.setattr(native, "exit_hook", no_compiler)
    (result,) = measured(subject(behave, "dirty 4096 sleep 300"))
    assert {"rss", "peak_rss"} <= result.lower_bounds.keys()
    assert "a C compiler is needed" in " ".join(result.notes)
    assert "in a sample before its exit" in memory_page(result).headline


def test_a_missed_run_is_repeated_and_never_an_error(as_on_macos, behave, monkeypatch):
    misses = {"sometimes": itertools.cycle([True, False]), "always": itertools.repeat(True)}

    def missing(job):
        result = run_sampled(job)
        return replace(result, reading=None) if next(misses[job.arguments[-1]]) else result

    monkeypatch.setattr(sampling, "run_sampled", missing)
    sometimes, always = measured(*(subject(behave, f"print {name}") for name in misses), runs=3)
    assert len(sometimes.metrics["rss"].samples) == 3
    assert (always.metrics, always.output) == ({}, "always\n")
    assert "could not be read" in always.not_run


def test_the_included_experiment_runs_with_the_sampler(as_on_macos, tmp_path):
    variants = run_experiment(tmp_path / "out", toolchain="gcc", runs=5).variants
    for measurement in (variant.measurement for variant in variants):
        assert (measurement.not_run, len(measurement.metrics["rss"].samples)) == (None, 5)
        assert "checksum" in measurement.output.lower()
        assert "only for Linux" in measurement.no_heap


def test_sampling_ends_a_hanging_tree(behave, tmp_path):
    assert sampled(behave, "pid child pid hang", str(tmp_path), timeout=2).status is None
    # The child is not ours to wait for, so it dies a moment after it is signalled.
    deadline = time.monotonic() + 30
    while survivors(tmp_path) and time.monotonic() < deadline:
        time.sleep(0.05)
    assert survivors(tmp_path) == []


def test_sampling_follows_the_load_host(tables):
    result = sampled(load_host(), f"{tables} work", pauses=True)
    _, loaded, called = (reading.figures["rss"] for reading in result.pauses)
    assert called - loaded == pytest.approx(2 * MIB, abs=512 * KIB)


def test_where_tracing_is_forbidden_the_exit_is_still_read(built, behave):
    command = built("forbid.c", "forbid"), sys.executable, "-m", "binheft", "memory", "--runs", "5"
    pair = "--before", f"{behave} dirty 128", "--after", f"{behave} dirty 192"
    document = json.loads(run(*command, "--format", "json", *pair))
    assert document["metrics"]["private"]["delta"] == pytest.approx(64 * KIB, abs=8 * KIB)
    notes = " ".join(document["notes"])
    assert "Tracing is forbidden here" in notes
    assert "Address randomisation cannot be turned off" in notes


def test_untraced_libraries_lines_and_static_programs(built, behave, tables):
    (library,) = measured(Subject("tables", library=tables), trace=False)
    assert library.phases[1].metrics["private"].median == pytest.approx(320 * KIB, abs=32 * KIB)
    server = subject(behave, "dirty 4096 print ready hang")
    static = subject(built("behave.c", "static", "-static", "-pthread"), "dirty 4096 sleep 2000")
    for result, lost in [
        (measured(server, trace=False, at="line", line="ready")[0], "a moment later"),
        (measured(static, trace=False)[0], "the last sample"),
    ]:
        assert result.metrics["private"].median == pytest.approx(4 * MIB, abs=256 * KIB)
        assert lost in " ".join(result.notes)


def test_a_sanitized_program_runs_untraced(built):
    program = built("behave.c", "sanitized", "-fsanitize=address", "-pthread")
    before, after = measured(*(subject(program, f"dirty {n}") for n in (4, 8196)), trace=False)
    assert growth(before, after, "private") == pytest.approx(8 * MIB, abs=MIB)
