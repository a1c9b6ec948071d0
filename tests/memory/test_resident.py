"""Resident memory and time, against amounts that the programs plant."""

import os
import shlex
import sys

import pytest

from binheft.memory.comparison import compare_measurements
from binheft.model.memory import Subject
from tests.memory.measuring import KIB, MIB, growth, measured, subject
from tests.tools import binheft, binheft_json, run


@pytest.mark.parametrize("way", ["replace", "cut"])
def test_a_peak_is_read_before_memory_goes_in_any_way(hold, way):
    (result,) = measured(subject(hold, way), at="peak", runs=3)
    assert result.metrics["rss"].low > 8 * MIB


def test_a_small_program_does_not_inherit_the_size_of_python(behave):
    ballast = b"x" * (100 * MIB)
    (result,) = measured(subject(behave))
    assert 200 * KIB < result.metrics["peak_rss"].median < 3 * MIB < len(ballast)
    assert result.metrics["private"].median < result.metrics["pss"].median


def test_rss_is_what_the_kernel_tells_the_program_itself():
    (result,) = measured(Subject("cat", ("cat", "/proc/self/smaps_rollup")))
    told = int(result.output.split("Rss:")[1].split()[0]) * KIB
    # It runs a little more code between that reading and its exit.
    assert result.metrics["rss"].median == pytest.approx(told, abs=256 * KIB)


def test_a_planted_64_kib_is_found_within_8(behave):
    before, after = (shlex.join([str(behave), "dirty", size]) for size in ("128", "192"))
    # On a busy machine an odd run maps fewer pages of the C library. Many runs outvote it.
    metrics = binheft_json("memory", "--runs=25", "--before", before, "--after", after)["metrics"]
    for name in ("private", "rss", "peak_rss"):
        assert metrics[name]["delta"] == pytest.approx(64 * KIB, abs=8 * KIB)
        assert metrics[name]["after"] - metrics[name]["before"] == metrics[name]["delta"]
        assert metrics[name]["changed"] is True


def test_a_program_against_itself_has_not_changed_in_memory(behave):
    changes = compare_measurements(*measured(*[subject(behave, "dirty 500")] * 2, runs=5)).changes
    assert not any(changes[name].changed for name in ("peak_rss", "rss", "pss", "private"))


def test_the_runs_are_interleaved(tmp_path):
    order = tmp_path / "order"
    measured(*(Subject(x, ("sh", "-c", f"printf {x} >> {order}")) for x in "ab"), runs=6)
    text = order.read_text()
    assert [sorted(text[at : at + 2]) for at in range(0, len(text), 2)] == [["a", "b"]] * 6


def test_each_subject_is_put_in_place_before_each_run(tmp_path):
    shared = tmp_path / "text"
    subjects = [
        Subject(x, ("cat", str(shared)), prepare=lambda x=x: shared.write_text(x)) for x in "ab"
    ]
    results = measured(*subjects, runs=4)
    assert [(r.output, r.output_varies) for r in results] == [("a", False), ("b", False)]


def test_memory_given_back_shows_in_the_peak_and_at_the_peak(behave):
    pair = subject(behave, "dirty 4 release"), subject(behave, "dirty 20484 release")
    before, after = measured(*pair)
    assert growth(before, after, "private") == pytest.approx(0, abs=8 * KIB)
    assert growth(before, after, "peak_rss") == pytest.approx(20 * MIB, abs=MIB)
    assert "--at peak" in " ".join(after.notes)
    assert growth(*measured(*pair, at="peak"), "private") == pytest.approx(20 * MIB, abs=16 * KIB)


def test_a_peak_before_an_exec_counts(behave):
    (result,) = measured(subject(behave, "dirty 65536 exec"))
    assert result.metrics["peak_rss"].median == pytest.approx(65 * MIB, abs=2 * MIB)
    assert result.metrics["rss"].median < 3 * MIB


def test_a_line_is_read_before_the_program_goes_on(behave):
    # Neither flushes, and the memory goes straight after the line.
    pair = [subject(behave, f"dirty {size} print ready release hang") for size in (4, 1028)]
    before, after = measured(*pair, runs=3, at="line", line="ready")
    assert growth(before, after, "private") == pytest.approx(MIB, abs=8 * KIB)
    assert after.output == "ready\n"


def test_a_server_may_remove_its_lock_between_runs(behave, tmp_path):
    server = subject(behave, "child lock print ready hang", tmp_path)
    measured(server, runs=3, at="line", line="ready")
    assert not (tmp_path / "lock").exists()


@pytest.mark.parametrize(
    "steps", ["child dirty {}", "dirty {} child", "thread {}", "exec dirty {}"]
)
def test_children_threads_and_execs_count_once(behave, steps):
    before, after = measured(*(subject(behave, steps.format(size)) for size in (4, 4100)))
    assert growth(before, after, "private") == pytest.approx(4 * MIB, abs=16 * KIB)
    assert after.processes == (2 if "child" in steps else 1)


@pytest.mark.parametrize("trace", [True, False])
def test_a_launcher_does_not_stand_in_for_its_program(behave, trace):
    # The children together are larger than the program is at its exit.
    children = f"{behave} {'child ' * 20} sleep 50"
    script = f"{children}; exec {behave} dirty 1024 dirty 40960 release"
    (result,) = measured(Subject("launcher", ("sh", "-c", script)), trace=trace)
    assert result.processes == 1
    assert result.metrics["private"].median == pytest.approx(MIB, abs=256 * KIB)


def test_the_command_of_a_shell_is_read_though_another_follows_it(behave):
    (result,) = measured(Subject("script", ("sh", "-c", f"{behave} dirty 8192; exec true")))
    assert result.metrics["private"].median == pytest.approx(8 * MIB, abs=512 * KIB)
    assert "2 processes are added up, as one of them exited" in " ".join(result.notes)


def test_a_vfork_does_not_count_its_parent_twice():
    code = "import subprocess; held = b'x' * (64 << 20); subprocess.run('true')"
    (result,) = measured(Subject("python", (sys.executable, "-S", "-c", code)), at="peak")
    assert 64 * MIB < result.metrics["rss"].median < 96 * MIB


def test_cpu_time_leaves_out_waiting_and_takes_in_children(behave):
    (result,) = measured(subject(behave, "sleep 200 child spin 100"))
    assert result.metrics["cpu_seconds"].median == pytest.approx(0.1, abs=0.05)
    assert result.metrics["wall_seconds"].median >= 0.29
    assert [at for at, _ in result.timeline] == sorted(at for at, _ in result.timeline)


def test_a_command_sees_its_own_signals_and_the_environment(behave):
    measured(subject(behave, "signal"))
    script = 'echo "$COLOUR"; grep SigIgn /proc/self/status'
    (result,) = measured(Subject("sh", ("sh", "-c", script), environment={"COLOUR": "teal"}))
    assert result.output == "teal\n" + run("grep", "SigIgn", "/proc/self/status")


def test_a_plain_run_needs_no_compiler(behave, tmp_path):
    environment = {**os.environ, "PATH": "", "BINHEFT_CACHE": str(tmp_path / "cache")}
    document = binheft_json("memory", "--runs", "1", "--", behave, env=environment)
    assert {"peak_rss", "rss", "pss", "private", "wall_seconds"} <= document["metrics"].keys()
    assert not (tmp_path / "cache").exists()


def test_assignments_and_quotes_in_a_compared_command(behave):
    line = "SIZE={} sh -c 'exec {} dirty $SIZE'"
    pair = "--before", line.format(2048, behave), "--after", line.format(1024, behave)
    assert binheft("memory", "--runs", "2", *pair).stdout.startswith(
        "Private memory fell by 1.00 MiB"
    )


@pytest.mark.parametrize("format", ["table", "markdown", "csv", "html"])
def test_every_format_shows_the_rows(tables, format):
    flags = "--runs", "1", "--by", "section", "--heap", "--format", format
    done = binheft("memory", "--load", tables, *flags)
    assert (done.returncode, done.stderr) == (0, "")
    assert ".rodata" in done.stdout
