"""Reading compile and link commands, and one config on every system."""

from pathlib import Path

import pytest

from binheft.build.commands import for_cmd
from binheft.build.invocations import Invocation, misses
from binheft.build.project import Project, find_artifacts, run_words
from binheft.build.watcher import split_line
from binheft.levers.toolchain import Flags


def command(line):
    return Invocation.of(split_line(line), Path("/build"))


@pytest.mark.parametrize(
    ("line", "output", "links"),
    [
        ("ccache /opt/bin/arm-none-eabi-gcc -c ../a.c", "a.o", False),
        ("[3/9] clang++-19 -MT x.o -o 'my dir/x.o' -c x.cc", "my dir/x.o", False),
        ("cl.exe /nologo /Foobj/ /c a.cpp", "obj/a.obj", False),
        ("cmake -E vs_link_dll -- link.exe /nologo a.obj /out:a.dll /dll", "a.dll", True),
        ("x86_64-w64-mingw32-g++-posix a.o -oapp.exe", "app.exe", True),
        ("zig cc -target aarch64-macos a.c", "a.out", True),
    ],
)
def test_what_a_command_makes(line, output, links):
    assert (command(line).outputs, command(line).links) == ((Path("/build", output),), links)


@pytest.mark.parametrize(
    ("flags", "line", "expected"),
    [
        (Flags(("-Os", "-Oz")), "cc -O3 -Os -Oz -c a.c", []),
        (Flags(("-Os",)), "cc -Os -O3 -c a.c", ["-Os lost to a later -O3 for a.c"]),
        (Flags(("-Os",)), "cc -O3 -c a.c", ["-Os did not reach the command for a.c"]),
        (Flags(("-DX",)), "cc -DX -UX -c a.c", ["-DX lost to a later -UX for a.c"]),
        (Flags(("-flto",)), "cc -flto -fno-lto -c a.c", ["-flto lost to a later -fno-lto for a.c"]),
        (Flags(cxx=("-fno-rtti",)), "cc -c a.c", []),
        (Flags(("/Gw",)), "cl /Gw -Gw- /c a.c", ["/Gw lost to a later -Gw- for a.c"]),
        (Flags(link=("/OPT:REF",)), "link /opt:noref /opt:ref /out:a.exe", []),
        (Flags(link=("-Wl,-z,norelro",)), "ld -z norelro a.o", []),
        (Flags(profile=('opt-level = "s"', "lto = true")), "rustc -C opt-level=s -C lto a.rs", []),
        (
            Flags(profile=("lto = true",)),
            "rustc -C opt-level=3",
            ["-Clto did not reach the command for the crate"],
        ),
    ],
)
def test_the_last_word_wins(flags, line, expected):
    assert [str(miss) for miss in misses(flags, [command(line)])] == expected


@pytest.mark.parametrize(
    "made",
    [
        ("libfoo.so", "libbar.a", "demo"),
        ("libfoo.dylib", "libbar.a", "demo"),
        ("libfoo.dll", "libbar.a", "demo.exe"),
        ("Release/foo.dll", "Release/bar.lib", "Release/demo.exe"),
    ],
)
def test_one_config_finds_what_each_system_makes(tmp_path, made):
    (tmp_path / "Release").mkdir()
    paths = [tmp_path / name for name in made]
    for path in paths:
        path.touch()
    wanted = ("$BINHEFT_BUILD/libfoo.so", "$BINHEFT_BUILD/libbar.a")
    project = Project(tmp_path, "cmake -DCMAKE_BUILD_TYPE=Release", wanted)
    assert find_artifacts(project, what="", build=tmp_path) == paths[:2]
    assert run_words(project, ["$BINHEFT_BUILD/demo", "-v"], tmp_path) == (str(paths[2]), "-v")


def test_shell_lines_for_cmd():
    lines = "\n# Configure first.\n./setup --with a/b \\\n  --more\nbin/build /fast\n"
    assert for_cmd(lines) == ".\\setup --with a/b    --more && bin\\build /fast"
