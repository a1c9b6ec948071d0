import sys

import pytest

from benchmarks import fuzz
from tests.tools import ROOT, run


@pytest.mark.parametrize("kind", sorted({target.kind for target in fuzz.TARGETS}))
def test_damaged_files_are_answered_or_refused(kind):
    table = run(sys.executable, "-m", "benchmarks.fuzz", "--cases=3", "--only", kind, cwd=ROOT)
    tried, answered, refused, failed = map(int, table.splitlines()[-1].split("|")[2:6])
    assert (tried, failed) == (answered + refused, 0)
    assert tried >= 3


@pytest.mark.parametrize(
    ("fault", "verdict"),
    [
        ("raise KeyError(1)", "KeyError(1) at"),
        ("os.abort()", "ended by SIGABRT"),
        ("while True: pass", "ended by SIGXCPU"),
        ("bytearray(3 << 30)", "MemoryError()"),
        ("print('a\\nb', file=sys.stderr); return 2", "exit 2 with 2 lines"),
    ],
)
def test_the_fuzzer_sees_each_kind_of_failure(fault, verdict):
    script = (
        "import os, sys; from benchmarks import fuzz\n"
        f"def faulty(words):\n    {fault}\n"
        "fuzz.binheft, fuzz.CPU_SECONDS = faulty, 1\n"
        "print(fuzz.judge_confined([['size']]))"
    )
    assert verdict in run(sys.executable, "-c", script, cwd=ROOT)


def test_a_readers_own_bug_is_not_blamed_on_the_file(sample, monkeypatch):
    monkeypatch.setattr("binheft.formats.elf.image.describe", lambda *_, **__: [][0])
    verdict = fuzz.judge(["size", str(sample("elf.so"))])
    assert "a fault in binheft" in verdict
    assert "IndexError" in verdict
