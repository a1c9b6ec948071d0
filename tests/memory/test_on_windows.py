"""Commands measured by Windows Python, under wine, with no compiler that works there."""

import json
import subprocess

import psutil
import pytest

from tests.memory.measuring import MIB
from tests.platforms import windows

_SCRIPT = """
import json
from binheft.memory.measure import measure
from binheft.model.errors import BinheftError
from binheft.model.memory import MemoryOptions, Subject

def outcome(words, **options):
    try:
        (result,) = measure([Subject("it", tuple(words.split()))], MemoryOptions(1, **options))
    except BinheftError as error:
        return str(error)
    figures = {name: metric.median for name, metric in result.metrics.items()}
    return {**figures, "output": result.output, "sampled": list(result.lower_bounds)}

print(json.dumps({
    "empty": outcome("app 0"),
    "full": outcome(r".\\app 16384 close"),
    "script": outcome("start_app"),
    "line": outcome("app 16384 serve", at="line", line="ready"),
    "crash": outcome("app 0 crash"),
    "hang": outcome("app 0 hang", timeout=2),
}))
"""


@pytest.fixture(scope="module")
def outcomes(built, tmp_path_factory):
    folder = tmp_path_factory.mktemp("windows")
    program = built("windows.c", "app.exe", compiler="x86_64-w64-mingw32-gcc")
    (folder / "app.exe").write_bytes(program.read_bytes())
    (folder / "start_app.bat").write_bytes(b"@app 16384 done\r\n")
    (folder / "script.py").write_text(_SCRIPT)
    command, env = windows.python_command(folder / "script.py"), windows.environment(folder)
    done = subprocess.run(command, env=env, cwd=folder, input=b"", capture_output=True, timeout=600)
    assert done.returncode == 0, done.stderr
    running = (own.info for own in psutil.process_iter(["name", "cwd"]))
    left = [own for own in running if own == {"name": "app.exe", "cwd": str(folder)}]
    return {**json.loads(done.stdout), "left": left}


@pytest.mark.parametrize("case", ["full", "line"])
def test_a_brief_program_is_read_at_its_checkpoint(outcomes, case):
    for name in ("rss", "private"):
        assert outcomes[case][name] - outcomes["empty"][name] == pytest.approx(16 * MIB, abs=MIB)
    assert outcomes[case]["sampled"] == []


def test_a_script_is_followed_into_its_program(outcomes):
    assert outcomes["script"]["output"] == "done\n"
    assert outcomes["script"]["rss"] > outcomes["full"]["rss"]


def test_a_crash_or_a_hang_gives_its_cause_and_leaves_nothing(outcomes):
    assert "access violation" in outcomes["crash"]
    assert "still running" in outcomes["hang"]
    assert outcomes["left"] == []
