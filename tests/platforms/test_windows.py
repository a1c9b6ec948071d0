"""binheft itself on Windows Python, under wine."""

import json
import re
import shutil
import subprocess

import pytest

from tests.planted import compiled
from tests.platforms import windows
from tests.tools import ROOT

DEAD = 40 * 1024
# `zig cc` cannot keep its cache under wine, so zig stands in for clang-cl, with no SDK.
CMAKE_LISTS = """
cmake_minimum_required(VERSION 3.20)
set(CMAKE_C_COMPILER_ID_RUN ON)
set(CMAKE_C_COMPILER_FORCED ON)
project(app C)
set(CMAKE_C_COMPILE_OBJECT "<CMAKE_C_COMPILER> /O2 /GS- <FLAGS> /Fo<OBJECT> /c <SOURCE>")
set(runtime Z:/usr/x86_64-w64-mingw32/lib/libmsvcrt.a)
set(link "${CMAKE_C_COMPILER} lld-link /nodefaultlib /entry:start /subsystem:console <OBJECTS>")
set(CMAKE_C_LINK_EXECUTABLE "${link} ${runtime} /out:<TARGET> <LINK_FLAGS>")
add_executable(app app.c)
enable_testing()
add_test(NAME runs COMMAND app)
"""
APP = f"""
__declspec(dllimport) int printf(const char *, ...);
__declspec(dllimport) void exit(int);
const char live[64] = {{1}}, dead[{DEAD}] = {{1}};
volatile int first;
void start(void) {{ exit(printf("checksum %d\\n", live[first]) < 0); }}
"""


@pytest.fixture(scope="module")
def env(tmp_path_factory):
    environment = windows.environment(tmp_path_factory.mktemp("windows"))
    yield {**environment, "CMAKE_GENERATOR": "Ninja"}
    subprocess.run(["wineserver", "--wait"], env=environment, timeout=120)


def report(*arguments, status=0, **options):
    done = windows.binheft(arguments[0], "--format=json", *arguments[1:], **options)
    assert done.returncode == status, done.stderr
    return json.loads(done.stdout)


def dll(folder, name, size):
    source = f"__declspec(dllexport) const char table[{size}] = {{1}};"
    return compiled(folder, name, "x86_64-w64-mingw32-gcc -shared", source)


def test_the_main_job(env, tmp_path):
    variants = report("experiment", "--runs=3", env=env, cwd=tmp_path)["variants"]
    baseline, eliminated = (v["artifacts"][0]["totals"]["rodata"] for v in variants[:2])
    assert baseline - eliminated >= 85_000
    assert [variant["system"] for variant in variants] == ["Windows"] * 4
    assert "Data elimination saves" in (tmp_path / "binheft-out/report.html").read_text("utf-8")


@pytest.fixture
def project(tmp_path):
    folder = tmp_path / "my project"
    folder.mkdir()
    (folder / "CMakeLists.txt").write_text(CMAKE_LISTS)
    (folder / "app.c").write_text(APP)
    return folder


def test_the_config_of_the_manual(env, project):
    manual = (ROOT / "docs/config.md").read_text()
    (project / "binheft.toml").write_text(re.search(r"```toml\n(\[build\].*?)```", manual, re.S)[1])
    found = report("experiment", "--toolchain=clang-cl", "--runs=2", env=env, cwd=project)
    before, after = (v["artifacts"][0]["totals"]["rodata"] for v in found["variants"][:2])
    assert before - after == pytest.approx(DEAD, abs=64)
    assert found["checksums_agree"] is True


def test_shrink(env, project):
    found = report("shrink", "--toolchain=clang-cl", "--builds=4", env=env, cwd=project)
    assert found["before"] - found["after"] >= DEAD
    assert "ctest" in found["check"]


def test_the_gate_expands_a_pattern_and_writes_utf8(env, tmp_path):
    dll(tmp_path, "größe-名.dll", DEAD), dll(tmp_path, "small.dll", 16)
    done = windows.binheft("gate", "*.dll", "--max", "rodata=20k", env=env, cwd=tmp_path)
    assert done.returncode == 1, done.stderr
    assert "größe-名.dll" in done.stdout.splitlines()[0]
    assert "small.dll" in done.stdout


def test_a_passing_gate_passes_though_its_reader_has_left(env, tmp_path):
    command = windows.python_command("-m", "binheft", "gate", "a.dll", "--max", "rodata=1M")
    dll(tmp_path, "a.dll", 16)
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(command, env=env, cwd=tmp_path, **pipes) as process:
        process.stdout.close()
        assert process.wait(300) == 0, process.stderr.read()


def test_a_package_is_read_and_saved(env, tmp_path):
    (tmp_path / "lib").mkdir()
    dll(tmp_path / "lib", "a.dll", DEAD), dll(tmp_path / "lib", "b.dll", DEAD)
    shutil.make_archive(tmp_path / "p", "zip", tmp_path, "lib")
    report("snapshot", "p.zip", "--output", "p.binheft", env=env, cwd=tmp_path)
    found = report("size", "p.binheft", "--by=symbol", "--only=rodata", env=env, cwd=tmp_path)
    assert found["totals"]["download"] == (tmp_path / "p.zip").stat().st_size
    assert sum(row["vm"] for row in found["rows"] if "table" in row["name"]) >= 2 * DEAD


def test_memory_finds_a_planted_change(env, tmp_path):
    source = "char a[%d]; int main(void) { for (int i = 0; i < sizeof a; i += 512) a[i] = 1; }"
    for name, size in (("old.exe", 1 << 20), ("new.exe", 9 << 20)):
        compiled(tmp_path, name, "x86_64-w64-mingw32-gcc", source % size)
    sides = ("--before", r".\old", "--after", r".\new")
    found = report("memory", "--runs=3", *sides, env=env, cwd=tmp_path)
    assert found["metrics"]["rss"]["delta"] == pytest.approx(8 << 20, rel=0.1)


def test_what_needs_linux_says_so_in_one_line(env, tmp_path):
    compiled(tmp_path, "app.exe", "x86_64-w64-mingw32-gcc", "int main(void) {}")
    done = windows.binheft("used", "--", r".\app", env=env, cwd=tmp_path)
    assert (done.returncode, len(done.stderr.splitlines())) == (2, 1)
    assert "Linux" in done.stderr
