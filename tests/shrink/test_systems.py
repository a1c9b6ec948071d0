"""`shrink` with no config on each build system, against builds by hand with its recipe."""

import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.shrink.projects import (
    CMAKE,
    DEAD,
    MAKE,
    MESON,
    STUBBORN_MAKE,
    planted,
    shrink,
    step_with,
    stripped,
    write,
)
from tests.tools import binheft, run

NEEDS_ITS_DEFINE = "#ifndef FROM_THE_PROJECT\n#error\n#endif\n"


def listing(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def by_cmake(folder, recipe):
    include = [f"-DCMAKE_PROJECT_INCLUDE={recipe}"] if recipe else []
    run("cmake", "-B", "hand", "-G", "Ninja", "-DCMAKE_BUILD_TYPE=Release", *include, cwd=folder)
    run("ninja", "-C", "hand", "plant", cwd=folder)
    return folder / "hand/libplant.so"


def by_meson(folder, recipe):
    machine = ["--native-file", recipe] if recipe else []
    run("meson", "setup", "hand", "--buildtype=release", *machine, cwd=folder)
    run("ninja", "-C", "hand", "libplant.so", cwd=folder)
    return folder / "hand/libplant.so"


def by_make(folder, recipe):
    if recipe:
        shutil.copytree(Path(recipe).parent, folder, dirs_exist_ok=True)
    run("make", "-B", "-f", "Makefile", *(["-f", Path(recipe).name] if recipe else []), cwd=folder)
    return folder / "libplant.so"


@pytest.mark.parametrize(
    ("files", "by_hand"),
    [
        ({"CMakeLists.txt": CMAKE}, by_cmake),
        (
            {"meson.build": MESON, "plant.h": f"{NEEDS_ITS_DEFINE}unsigned first(unsigned);"},
            by_meson,
        ),
        ({"Makefile": MAKE}, by_make),
        ({"Makefile": STUBBORN_MAKE}, by_make),
    ],
    ids=["cmake", "meson", "make", "make that ignores its flags"],
)
def test_the_recipe_gives_by_hand_what_was_reported(tmp_path, files, by_hand):
    folder = planted(tmp_path / "my project", files)
    untouched = listing(folder)
    report = shrink(folder, "--builds=5", "--out", tmp_path / "the out")
    assert listing(folder) == untouched
    assert report["builds"] <= 5
    assert step_with(report, "-Os")["delta"] <= -4096
    assert step_with(report, "--gc-sections")["delta"] == pytest.approx(-DEAD, abs=4096)
    kept = [step["delta"] for step in report["steps"] if step["status"] == "kept"]
    assert max(kept) < 0 and sum(kept) == report["after"] - report["before"]
    assert (report["check"] is None) == (files.get("Makefile") == STUBBORN_MAKE)

    assert stripped(by_hand(folder, None)) == report["before"]
    shutil.rmtree(folder / "hand", ignore_errors=True)
    assert stripped(by_hand(folder, report["recipe"])) == report["after"]
    assert stripped(report["artifact"]) == report["after"]


def test_cargo(tmp_path):
    manifest = '[package]\nname = "my-app"\nversion = "1.0.0"\n[profile.release]\nopt-level = 3\n'
    source = 'fn main() { println!("{}", std::env::args().count()); }'
    folder = write(tmp_path / "app", {"Cargo.toml": manifest, "src/main.rs": source})
    report = shrink(
        folder, "--builds=3", "--allow=function-addresses", "--run=$BINHEFT_BUILD/release/my-app"
    )
    assert not (folder / "Cargo.lock").exists()
    assert report["check"] is None
    assert step_with(report, "--icf=all")["delta"] is not None
    assert step_with(report, "panic")["status"] == "not-allowed"
    run("cargo", "build", "--release", "--config", report["recipe"], cwd=folder)
    assert report["after"] < report["before"]
    assert stripped(folder / "target/release/my-app") == pytest.approx(report["after"], abs=256)


def test_a_script_for_a_dll_by_clang_cl(tmp_path):
    config = """[build]
    command = '''
    clang --driver-mode=cl --target=x86_64-pc-windows-msvc /O2 /GS- /c /Foplant.obj plant.c
    lld-link /dll /noentry /nodefaultlib /export:first /out:plant.dll plant.obj
    '''
    artifacts = "plant.dll"
    """
    folder = planted(tmp_path / "p", {"binheft.toml": config})
    report = shrink(folder, "--builds=5")
    assert step_with(report, "/OPT:REF")["delta"] == pytest.approx(-DEAD, abs=1024)
    assert step_with(report, "/O1")["status"] == "kept"
    assert Path(report["artifact"]).stat().st_size == report["after"]


def test_a_search_goes_on_after_an_interrupt_and_compiles_nothing_twice(tmp_path):
    os.mkfifo(pause := tmp_path / "pause")
    compiler = tmp_path / "counting-cc"
    compiler.write_text(f"""#!/bin/sh
    case "$*" in *plant.c*)
      case "$*" in *-fdata-sections*) [ -p {pause} ] && echo > {pause} && sleep 600;; esac
      echo "$*" >> {tmp_path}/compiles;;
    esac
    exec gcc "$@"
    """)
    compiler.chmod(0o755)
    folder = planted(tmp_path / "p", {"Makefile": MAKE})
    environment = {**os.environ, "CC": str(compiler)}
    command = [
        "env",
        "--default-signal=INT",
        sys.executable,
        "-m",
        "binheft",
        "shrink",
        "--builds=5",
    ]
    with subprocess.Popen(command, cwd=folder, env=environment, stderr=subprocess.PIPE) as process:
        pause.read_text()
        process.send_signal(signal.SIGINT)
        assert b"Run the same command again" in process.communicate()[1]
    pause.unlink()
    report = shrink(folder, "--builds=5", env=environment)
    compiles = (tmp_path / "compiles").read_text().splitlines()
    assert len(compiles) == report["builds"] == 5
    assert sum(step["delta"] is not None for step in report["steps"]) > 5, "the others relink"

    (folder / "plant.c").write_text("unsigned first(unsigned x) { return 1; }")
    assert shrink(folder, "--builds=1", env=environment)["before"] < report["before"] - DEAD


def test_an_earlier_build_and_ignored_files_in_a_checkout(tmp_path):
    files = {"Makefile": f"include config.mk\n{MAKE}", "config.mk": ""}
    folder = planted(tmp_path / "p", {**files, ".gitignore": "config.mk\n*.o\n*.so\n"})
    run("git", "init", "-q", cwd=folder)
    run("make", cwd=folder)
    status = run("git", "status", "--porcelain", cwd=folder)
    (folder / "docs").mkdir()
    assert step_with(shrink(folder / "docs", "--builds=3"), "--gc-sections")["status"] == "kept"
    assert run("git", "status", "--porcelain", cwd=folder) == status


def test_of_several_programs_it_asks_which(tmp_path):
    program = "int main(void) { return 0; }"
    files = {"one.c": program, "two.c": program + "int more;", "test_all.c": program}
    folder = write(tmp_path / "p", {**files, "Makefile": "all: one two test_all\n"})
    done = binheft("shrink", cwd=folder)
    assert done.returncode == 2
    assert done.stderr.endswith("makes one, two; say which to shrink with --artifact NAME\n")
    done = binheft("shrink", "--artifact=two", "--builds=1", cwd=folder)
    assert done.stdout.startswith(
        "No step that was allowed and tried lowers the stripped size of two"
    )


def test_a_static_library_gets_the_levers_of_the_compiler(tmp_path):
    rules = "CFLAGS = -O3\nlibplant.a: plant.o\n\tar rc $@ $^\n"
    report = shrink(planted(tmp_path / "p", {"Makefile": rules}), "--builds=3")
    assert step_with(report, "-Os")["status"] == "kept"
    assert not any("-Wl," in step["flags"] or "-flto" in step["flags"] for step in report["steps"])


def test_a_project_that_does_not_build_shows_its_command_and_log(tmp_path):
    done = binheft(
        "shrink",
        cwd=planted(tmp_path / "p", {"Makefile": MAKE, "plant.c": "int = ;", "configure": ""}),
    )
    assert (done.returncode, done.stdout) == (2, "")
    assert "--build-system configure" in done.stderr
    assert "$ make" in done.stderr and "plant.c:1:5: error" in done.stderr


def test_no_link_leads_a_build_back_into_the_checkout_and_no_report_names_the_copy(tmp_path):
    rules = "all:\n\t$(CC) $(CFLAGS) $(CURDIR)/app.c -o app\n\tdate > here/stamp\n"
    source = "#include <stdio.h>\nint main(void) { puts(__FILE__); }"
    folder = write(tmp_path / "p", {"Makefile": rules, "app.c": source, "notes/a": ""})
    (folder / "here").symlink_to(folder / "notes")
    shrink(folder, "--builds=1", env={**os.environ, "BINHEFT_CACHE": str(tmp_path / "kept")})
    assert os.listdir(folder / "notes") == ["a"]
    assert not any("/kept/" in own.read_text() for own in folder.glob("binheft-out/report.*"))


def test_with_no_project_it_shrinks_the_included_runtime(tmp_path):
    report = shrink(tmp_path, "--toolchain=zig", "--builds=4")
    assert step_with(report, "--gc-sections")["delta"] < -85_000
    assert report["checksum"].startswith("checksum")
    assert report["metrics"]["rss"]["after"] < report["metrics"]["rss"]["before"]
