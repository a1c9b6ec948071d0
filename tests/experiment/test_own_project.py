"""The experiment on a small project of the user's, with planted sizes."""

import json
import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from binheft.build.commands import run_logged
from binheft.model.errors import BinheftError
from tests.tools import binheft, binheft_json, by_name, refusal, run, tool

PROGRAM = """
#include <stdio.h>
#ifndef EXTRA
#define EXTRA 64
#endif
#ifndef ANSWER
#define ANSWER 7
#endif
const char dead[40000] = {1};
const char live[EXTRA] = {ANSWER};
#ifndef NO_HELP
const char help[8000] = "Usage";
#else
const char help[64] = "";
#endif
int main(int argc, char** argv) {
  if (argc > 5) puts(help + argc);
  printf("checksum %d\\n", live[argc - 1]);
}
"""
OUT_OF_TREE = """
[build]
command = 'cc -O2 $CFLAGS app.c $LDFLAGS -o "$BINHEFT_BUILD/app"'
artifacts = "$BINHEFT_BUILD/app"
run = "$BINHEFT_BUILD/app"
[experiment]
runs = 1
"""
CMAKE = "cmake_minimum_required(VERSION 3.16)\nproject(app C)\nadd_executable(app app.c)\n"
IN_TREE = '[build]\ncommand = "make app"\nartifacts = ["app"]\n'


def variants(**flags):
    return "".join(f'[[variant]]\nname = "{n}"\ncflags = "{text}"\n' for n, text in flags.items())


@pytest.fixture
def project(tmp_path):
    def write(config):
        folder = tmp_path / "my project"
        folder.mkdir(exist_ok=True)
        (folder / "app.c").write_text(PROGRAM)
        (folder / "binheft.toml").write_text(config, newline="")
        return folder

    return write


def ends(pid):
    """An orphan stays a zombie in a container whose first process reaps nothing."""
    with suppress(psutil.NoSuchProcess):
        for _ in range(600):
            if psutil.Process(pid).status() == psutil.STATUS_ZOMBIE:
                break
            time.sleep(0.1)
        else:
            return False
    return True


def rodata_changes(report):
    return {effect["name"]: effect["totals"]["rodata"] for effect in report["effects"]}


def test_matrix_from_a_config_as_notepad_saves_it(project):
    config = "\ufeff" + (OUT_OF_TREE + 'No-Docs = "-DNO_HELP"\n').replace("\n", "\r\n")
    report = binheft_json("experiment", cwd=project(config))
    planted = {"gc-data": -40000, "no-docs": -7936, "both": -47936}
    assert rodata_changes(report) == pytest.approx(planted, abs=64)
    assert {variant["checksum"] for variant in report["variants"]} == {"checksum 7"}
    assert len({len(variant["artifacts"][0]["path"]) for variant in report["variants"]}) == 1


def test_cmake_sees_a_change_of_flags_between_runs(project):
    build = """
    [build]
    command = '''
    cmake -S . -B "$BINHEFT_BUILD" -G Ninja
    cmake --build "$BINHEFT_BUILD"
    '''
    artifacts = "$BINHEFT_BUILD/ap?"
    """
    for extra in (1088, 4160):
        folder = project(build + variants(plain="", larger=f"-DEXTRA={extra}"))
        (folder / "CMakeLists.txt").write_text(CMAKE)
        report = binheft_json("experiment", cwd=folder)
        assert rodata_changes(report) == {"larger": extra - 64}
    assert report["variants"][0]["not_run"] == "[build] has no run command"


@pytest.mark.parametrize("in_git", [False, True])
def test_a_build_among_its_sources_gets_a_copy_for_each_variant(project, in_git):
    folder = project(IN_TREE + variants(plain="", larger="-DEXTRA=4160"))
    if in_git:
        run("git", "init", "-q", cwd=folder)
    run("make", "app.o", "app", cwd=folder)
    before = {path: path.read_bytes() for path in folder.iterdir() if path.is_file()}
    assert rodata_changes(binheft_json("experiment", cwd=folder)) == {"larger": 4096}
    assert {path: path.read_bytes() for path in folder.iterdir() if path.is_file()} == before

    (folder / "app.c").write_text(PROGRAM.replace("EXTRA 64", "EXTRA 128"))
    assert rodata_changes(binheft_json("experiment", cwd=folder)) == {"larger": 4032}
    assert len(list(folder.rglob("app.c"))) == 3


def test_different_checksums_fail_after_the_report_is_written(project):
    folder = project(OUT_OF_TREE + variants(right="", wrong="-DANSWER=8"))
    done = binheft("experiment", cwd=folder)
    assert done.returncode == 2
    assert "different checksums" in done.stderr.splitlines()[-1]
    report = json.loads((folder / "binheft-out" / "report.json").read_text())
    assert report["checksums_agree"] is False
    assert by_name(report["variants"])["wrong"]["checksum"] == "checksum 8"


def test_a_switch_that_does_nothing_is_called_so(project):
    exported = OUT_OF_TREE.replace("-O2", "-O2 -rdynamic")
    done = binheft("experiment", cwd=project(exported))
    text = " ".join(done.stdout.split())
    assert "Data elimination saves no data" in text
    assert "-fvisibility=hidden" in text

    unused = OUT_OF_TREE + variants(plain="", larger="-DMISSPELT=4160")
    notes = binheft_json("experiment", cwd=project(unused))["notes"]
    assert "larger equals plain in every size." in notes


def test_flags_reach_a_makefile_that_sets_its_own(project):
    folder = project(IN_TREE)
    (folder / "Makefile").write_text("CFLAGS = -O1\nLDFLAGS =\napp: app.o\n")
    report = binheft_json("experiment", cwd=folder)
    assert rodata_changes(report) == pytest.approx({"gc-data": -40000}, abs=64)
    assert {variant["optimisation"] for variant in report["variants"]} == {"-O1"}


def test_a_variants_level_wins_over_the_build_type_and_both_are_reported(project):
    command = 'cmake -B "$BINHEFT_BUILD" -DCMAKE_BUILD_TYPE=Release; cmake --build "$BINHEFT_BUILD"'
    config = f"[build]\ncommand = '{command}'\nartifacts = '$BINHEFT_BUILD/app'\n"
    folder = project(config + variants(plain="", small="-Os"))
    (folder / "CMakeLists.txt").write_text(CMAKE)
    (folder / "app.c").write_text(f"#ifdef __OPTIMIZE_SIZE__\n#define EXTRA 4160\n#endif{PROGRAM}")
    text = " ".join(binheft("experiment", cwd=folder).stdout.split())
    assert "plain (compiled at -O3) small -Os (compiled at -Os)" in text
    assert "-O2" not in text
    report = json.loads((folder / "binheft-out" / "report.json").read_text())
    assert rodata_changes(report) == pytest.approx({"small": 4096}, abs=64)


def test_flags_that_cannot_arrive_are_named(project):
    folder = project(IN_TREE + variants(plain="", small="-Os"))
    (folder / "Makefile").write_text(f"app:\n\t{tool('gcc')} $(CFLAGS) -O3 app.c -o app\n")
    notes = binheft_json("experiment", cwd=folder)["notes"]
    assert "In small, -Os lost to a later -O3 for app.c." in notes


def test_flags_are_spelled_for_the_compiler_that_the_build_runs(project):
    build = """
    [build]
    command = '''
    clang --driver-mode=cl --target=x86_64-pc-windows-msvc /O2 /GS- /c /Foa.obj a.c
    lld-link /dll /noentry /nodefaultlib /export:get /out:a.dll a.obj
    '''
    artifacts = "liba.so"
    """
    folder = project(build)
    (folder / "a.c").write_text(
        "const char dead[40000] = {1}, live[64] = {1}; char get(int i) { return live[i]; }"
    )
    report = binheft_json("experiment", cwd=folder)
    assert [variant["flags"] for variant in report["variants"]] == ["/Gw-", "/Gw"]
    assert rodata_changes(report) == pytest.approx({"gc-data": -40000}, abs=64)


def test_a_library_that_exports_nothing_is_not_the_winner(project):
    config = '[build]\ncommand = "cc -shared -fPIC app.c -o libapp.so"\nartifacts = "libapp.so"\n'
    config += variants(plain="", trimmed="-DNO_HELP", hidden="-fvisibility=hidden -fdata-sections")
    done = binheft("experiment", cwd=project(config + 'ldflags = "-Wl,--gc-sections"'))
    headline = done.stdout.splitlines()[0]
    assert headline.startswith("Against plain, trimmed lowers")
    assert headline.endswith("With hidden it exports none of its API.")


@pytest.mark.parametrize("in_git", [False, True])
def test_no_source_is_left_out_of_a_copy_for_its_name(project, in_git):
    names = ("report.c", "variants/a.c", "in-place/b.c", "teapot.obj")
    command = f"cat {' '.join(names)} app.c | cc -xc - -o app"
    folder = project(f'[build]\ncommand = "{command}"\nartifacts = "app"\n{variants(a="", b="")}')
    for number, name in enumerate((*names, "in-place/CMakeCache.txt", "in-place/CMakeLists.txt")):
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(f"const char table{number}[100000] = {{1}};")
    if in_git:
        run("git", "init", "-q", cwd=folder)
        run("git", "add", ".", cwd=folder)
    report = binheft_json("experiment", "--out", ".", cwd=folder)
    rodata = report["variants"][1]["artifacts"][0]["totals"]["rodata"]
    assert rodata == pytest.approx(448_064, abs=256)


def test_flags_for_one_variant_do_not_cost_it_the_default_optimisation(project, monkeypatch):
    for name in ("CFLAGS", "CXXFLAGS", "LDFLAGS"):
        monkeypatch.delenv(name, raising=False)
    folder = project(IN_TREE + variants(plain="", larger="-DEXTRA=4160") + 'ldflags = "-lm"')
    (folder / "Makefile").write_text("CFLAGS ?= -O2\nLDFLAGS ?= -s\n")
    (folder / "app.c").write_text(f"#ifndef __OPTIMIZE__\n#error\n#endif\n{PROGRAM}")
    totals = binheft_json("experiment", cwd=folder)["effects"][0]["totals"]
    assert (totals["code"], totals["debug"], totals["rodata"]) == (0, 0, 4096)


def test_the_linked_file_leads_and_its_map_names_the_static_library(project):
    build = """
    [build]
    command = '''
    cc $CFLAGS -c app.c
    ar rc libapp.a app.o
    cc $LDFLAGS libapp.a -Wl,-Map=app.map -o app
    '''
    artifacts = ["libapp.a", "app"]
    """
    report = binheft_json("experiment", cwd=project(build))
    names = [Path(artifact["path"]).name for artifact in report["variants"][0]["artifacts"]]
    assert names == ["app", "libapp.a"]
    place = report["effects"][0]["place"]
    assert (place["section"], place["library"]) == (".rodata", "libapp.a")
    assert place["delta"] == pytest.approx(-40000, abs=64)

    notes = binheft_json("experiment", cwd=project(build.replace(', "app"', "")))["notes"]
    assert any("libapp.a is not linked" in note for note in notes)


def test_cmake_in_the_tree_ignores_the_users_build_and_reuses_its_own(project):
    command = "cmake -B out -G Ninja && cmake --build out"
    folder = project(f'[build]\ncommand = "{command}"\nartifacts = "out/app"')
    (folder / "CMakeLists.txt").write_text(CMAKE)
    run("sh", "-c", command, cwd=folder)
    times = []
    for _ in range(2):
        report = binheft_json("experiment", cwd=folder)
        assert rodata_changes(report) == pytest.approx({"gc-data": -40000}, abs=64)
        times.append(Path(report["variants"][1]["artifacts"][0]["path"]).stat().st_mtime_ns)
    assert times[0] == times[1]


def test_a_build_that_ignores_the_toolchain_shows_its_own(project):
    folder = project(OUT_OF_TREE.replace("'cc", "'gcc"))
    asked, recorded = binheft_json("experiment", "--toolchain=clang", cwd=folder)[
        "toolchain"
    ].split("the file records")
    assert ("clang" in asked, "clang" in recorded, "GCC" in recorded) == (True, False, True)


def test_a_version_script_is_not_taken_for_a_linker_map(project):
    config = OUT_OF_TREE.replace("'cc", """'echo "{ local: *; };" > "$BINHEFT_BUILD/app.map"; cc""")
    report = binheft_json("experiment", cwd=project(config))
    assert rodata_changes(report) == pytest.approx({"gc-data": -40000}, abs=64)
    assert any("map was not used" in note for note in report["notes"])


def test_a_server_is_read_at_its_checkpoint_with_each_variants_settings(project):
    folder = project(
        OUT_OF_TREE
        + """checkpoint = "listening"
        heap = false
        [[variant]]
        name = "small"
        env = { PAGES = 1 }
        [[variant]]
        name = "large"
        env = { PAGES = 1 }
        command = 'cc app.c -o "$BINHEFT_BUILD/app" -DMORE=256'
        """
    )
    (folder / "app.c").write_text("""
    #include <stdio.h>
    #include <stdlib.h>
    #include <unistd.h>
    #ifndef MORE
    #define MORE 0
    #endif
    volatile char pool[1 << 21];
    int main(void) {
      for (int page = atoi(getenv("PAGES")) + MORE; page; --page) pool[page * 4096] = 1;
      puts("listening");
      fflush(stdout);
      pause();
    }""")
    metrics = binheft_json("experiment", cwd=folder)["effects"][0]["metrics"]
    assert metrics["private"]["delta"] == pytest.approx(2**20, abs=8192)
    assert "allocations" not in metrics


def test_variant_names_stay_text(project):
    names = '[[variant]]\nname = "../../<i>"\n[[variant]]\nname = "$(touch x)"\n'
    folder = project(OUT_OF_TREE + names)
    report = binheft_json("experiment", cwd=folder)
    assert list(by_name(report["variants"])) == ["../../<i>", "$(touch x)"]
    for variant in report["variants"]:
        assert Path(variant["artifacts"][0]["path"]).is_relative_to(folder / "binheft-out")
    assert "../<i>" not in (folder / "binheft-out" / "report.html").read_text()
    assert not (folder / "x").exists()


def test_a_failed_build_shows_its_command_and_the_end_of_its_log(project):
    config = '[build]\ncommand = """\nseq 500\ncc missing.c\necho later\n"""\nartifacts = "a"\n'
    done = binheft("experiment", cwd=project(config))
    assert (done.returncode, done.stdout) == (2, "")
    assert "building baseline failed with exit status 1" in done.stderr
    shown = [line.removeprefix("  | ") for line in done.stderr.splitlines()]
    assert {"$ seq 500", "cc missing.c", "500"} <= set(shown)
    assert not {"400", "later"} & set(shown)
    assert "missing.c: No such file" in done.stderr


@pytest.mark.parametrize(
    ("build", "cause"),
    [
        ('command = "true"\nartifacts = "$BINHEFT_BUILD/app"', "did not make"),
        ('command = "cc app.c -o app.exe"\nartifacts = "app.ex"', "(there is app.exe)"),
        ('command = "cc app.c -o SHARED"\nartifacts = "SHARED"', "every variant would write"),
        ('command = "echo text > app"\nartifacts = "app"', "/app: "),
        ('command = ["no-such-builder"]\nartifacts = "app"', "no-such-builder: No such file"),
    ],
)
def test_a_build_that_gives_nothing_to_measure(project, tmp_path, build, cause):
    done = binheft(
        "experiment", cwd=project("[build]\n" + build.replace("SHARED", f"{tmp_path}/x"))
    )
    assert done.returncode == 2
    assert cause in done.stderr
    assert "Traceback" not in done.stderr


def test_a_build_past_its_timeout_leaves_no_process(tmp_path):
    command = f"{sys.executable} -c 'import time; time.sleep(600)' & echo $! > pid; wait"
    with pytest.raises(BinheftError, match="stopped after 1 s"):
        run_logged(command, what="building", directory=tmp_path, log=tmp_path / "log", timeout=1)
    assert ends(int((tmp_path / "pid").read_text()))


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_experiment_ends_its_build(project, tmp_path, number):
    os.mkfifo(pipe := tmp_path / "pid")
    folder = project(f'[build]\ncommand = "sleep 600 & echo $! > {pipe}; wait"\nartifacts = "a"')
    # A shell that starts us in the background makes us ignore SIGINT.
    command = ["env", "--default-signal=INT", sys.executable, "-m", "binheft", "experiment"]
    with subprocess.Popen(command, cwd=folder, stderr=subprocess.PIPE) as process:
        sleeper = int(pipe.read_text())
        while psutil.Process(process.pid).status() != psutil.STATUS_SLEEPING:
            time.sleep(0.01)
        process.send_signal(number)
        assert b"Traceback" not in process.communicate()[1]
    assert ends(sleeper)


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ('[build]\nartifacts = "a"', "'command' is missing"),
        ('[build]\ncommand = "make"\nartefacts = "a"', "did you mean 'artifacts'"),
        ('[build]\ncommand = 3\nartifacts = "a"', "must be a string"),
        (IN_TREE + 'run = "./app | tee log"', "needs a shell"),
        (IN_TREE + "timeout = 0", "above 0"),
        (IN_TREE + "[experiment]\nruns = true", "whole number"),
        (IN_TREE + '[experiment]\nno_docs = "a b"', "must name a macro"),
        (IN_TREE + '[variant]\nname = "a"', "double brackets"),
        (IN_TREE + variants(a=""), "from 2 to 32"),
        (IN_TREE + variants(a="") * 2, "is taken"),
        (variants(a="", b=""), "has no [build] table"),
    ],
)
def test_a_faulty_config_is_refused_before_anything_is_built(project, config, cause):
    folder = project(config)
    message = refusal("experiment", cwd=folder)
    assert "binheft.toml" in message
    assert cause in message
    assert not (folder / "binheft-out").exists()


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (("--toolchain", "clangcl"), "did you mean 'clang-cl'"),
        (("--toolchain", "msvc"), "cl is not on PATH"),
        (("--toolchain", "gcc", "--target", "aarch64-macos"), "use zig"),
        (("--target", "wasm32-wasi"), "not for Linux, macOS or Windows"),
        (("--scenario", "zerofill"), "did you mean 'zero-fill'"),
        (("--runs", "0"), "--runs must be"),
        (("--out", __file__), "is a file"),
    ],
)
def test_faulty_flags(tmp_path, flags, cause):
    assert cause in refusal("experiment", *flags, cwd=tmp_path)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("built_before", [False, True])
def test_objects_left_among_the_sources_are_not_shared_by_variants(project, built_before):
    folder = project(
        """[build]
        command = 'make && cp app "$BINHEFT_BUILD"'
        artifacts = "$BINHEFT_BUILD/app"
        """
        + variants(plain="-DEXTRA=128", larger="-DEXTRA=4224")
    )
    (folder / "Makefile").write_text("app: app.o\n")
    if built_before:
        run("make", cwd=folder)
    assert rodata_changes(binheft_json("experiment", cwd=folder)) == {"larger": 4096}


def test_pwd_is_each_variants_own_copy(project):
    config = '[build]\ncommand = ["make"]\nartifacts = "app"\nrun = "$PWD/app"\n'
    folder = project(config + variants(plain="", other="-DANSWER=8"))
    (folder / "Makefile").write_text('all:\n\t$(CC) $(CFLAGS) app.c -o "$(PWD)/app"\n')
    done = binheft("experiment", "--runs=1", cwd=folder, env={**os.environ, "PWD": str(folder)})
    assert "checksum 7" in done.stdout and "checksum 8" in done.stdout
    assert not (folder / "app").exists()


def test_a_link_that_leaves_the_project_still_leads_somewhere_in_its_copy(project, tmp_path):
    folder = project(IN_TREE + variants(plain="", larger="-DEXTRA=4160"))
    (folder / "app.c").rename(tmp_path / "shared.c")
    (folder / "app.c").symlink_to("../shared.c")
    for _ in range(2):
        assert rodata_changes(binheft_json("experiment", cwd=folder)) == {"larger": 4096}


def test_a_rust_project_is_told_that_cflags_do_not_reach_it(project):
    folder = project('[build]\ncommand = "rustc app.rs"\nartifacts = "app"\n')
    (folder / "app.rs").write_text("fn main() {}")
    notes = " ".join(binheft_json("experiment", cwd=folder)["notes"])
    assert "RUSTFLAGS" in notes and "Makefile" not in notes


def test_out_replaces_its_own_reports_and_no_others(project):
    folder = project(IN_TREE + variants(plain="", other="-O1"))
    for _ in range(2):
        assert binheft("experiment", "--out", ".", cwd=folder).returncode == 0
    (folder / "report.md").write_text("What binheft found")
    assert "report.md" in refusal("experiment", "--out", ".", cwd=folder)
    assert (folder / "report.md").read_text() == "What binheft found"


@pytest.mark.parametrize("in_git", [False, True])
def test_a_library_of_an_earlier_build_is_left_out_or_pointed_out(project, in_git):
    folder = project(IN_TREE + variants(plain="", larger="-DEXTRA=4160"))
    rules = "app: liba.a\n\t$(CC) $^ -o $@\nliba.a:\n\t$(CC) $(CFLAGS) -c app.c; ar rc $@ app.o\n"
    (folder / "Makefile").write_text(rules)
    run("make", cwd=folder)
    if in_git:
        run("git", "init", cwd=folder)
    report = binheft_json("experiment", cwd=folder)
    assert rodata_changes(report) == {"larger": 4096 * in_git}
    assert any("every variant: liba.a" in note for note in report["notes"]) != in_git
