"""Finding a project's build system, and the commands that build and test it."""

import os
import re
import shutil
import sys
from collections.abc import Iterator
from dataclasses import dataclass, replace
from enum import StrEnum
from pathlib import Path

from binheft.build.commands import Command, shown, split_words
from binheft.build.project import Project, program_words, read_project
from binheft.build.runtime import NO_DOCS, SOURCE
from binheft.build.settings import read_settings
from binheft.build.toolchains import find_toolchain, project_toolchain, toolchain_variables
from binheft.config import Config, find_config
from binheft.model.errors import BinheftError, suggestion

_BUILD = '"$BINHEFT_BUILD"'
_MAKEFILES = ("GNUmakefile", "makefile", "Makefile")


class System(StrEnum):
    """In the order of preference, for a project that has several."""

    CARGO = "Cargo"
    CMAKE = "CMake"
    MESON = "Meson"
    MAKE = "Make"
    CONFIGURE = "configure"
    SCRIPT = "a script"


# Each system's program, its file, and what only the topmost of such files holds.
_SIGNS = {
    System.CARGO: ("cargo", ("Cargo.toml",), rb""),
    System.CMAKE: (
        "cmake",
        ("CMakeLists.txt",),
        rb"(?im)^\W*(project|cmake_minimum_required)\s*\(",
    ),
    System.MESON: ("meson", ("meson.build",), rb"(?m)^\W*project\s*\("),
    System.MAKE: ("make", _MAKEFILES, rb""),
    System.CONFIGURE: ("make", ("configure",), rb""),
}


@dataclass(frozen=True)
class Setup:
    system: System
    project: Project
    """With no artifacts if they are to be found by building."""
    check: Command | None = None
    check_is_guessed: bool = False
    run: tuple[str, ...] = ()
    configured: bool = False
    """The command is the user's own."""
    others: tuple[System, ...] = ()
    """The build systems that the project has besides."""
    included: bool = False
    """There was no project, so it is the included runtime."""
    no_docs: str | None = None
    checkpoint: str | None = None
    runs: int | None = None

    @property
    def build_file(self) -> Path | None:
        return _build_file(self.system, self.project.root)


def find_setup(
    config_path: Path | None,
    build_system: str | None,
    toolchain: str | None,
    check: str | None,
    run: str | None,
) -> Setup:
    """The arguments win over the config, and the config over what is found."""
    config = find_config(config_path)
    settings = read_settings(config or Config(Path(), {}))
    target = None if toolchain else settings.target
    toolchain = toolchain or settings.toolchain
    variables = (
        toolchain_variables(project_toolchain(toolchain, target)) if toolchain or target else {}
    )
    if config and "build" in config.tables:
        setup = _configured(config)
    else:
        start = config_path.resolve().parent if config_path else Path.cwd().resolve()
        setup = _found(start, build_system, variables) or _included(toolchain, target)
    environment = {**setup.project.environment, **variables}
    setup = replace(
        setup,
        project=replace(setup.project, environment=environment),
        no_docs=setup.no_docs or settings.no_docs,
        checkpoint=settings.checkpoint,
        runs=settings.runs,
    )
    if check is not None:
        wanted = check.strip().lower() not in ("", "none")
        setup = replace(setup, check=check if wanted else None, check_is_guessed=False)
    try:
        return setup if run is None else replace(setup, run=tuple(split_words(run)))
    except BinheftError as error:
        raise BinheftError(f"--run: {error}") from error


def _build_file(system: System, folder: Path) -> Path | None:
    _, names, mark = _SIGNS.get(system, ("", (), b""))
    # Listed, so that a file system that ignores case does not find `makefile` for `Makefile`.
    present = (folder / name for name in names if name in os.listdir(folder))
    return next((f for f in present if f.is_file() and re.search(mark, f.read_bytes())), None)


def _configured(config: Config) -> Setup:
    project = read_project(config)
    text = shown(project.command)
    patterns = {
        System.CARGO: r"\bcargo (\+\S+ )?(build|b|rustc)\b",
        System.MESON: r"\bmeson setup\b",
        System.CMAKE: r"\bcmake\b",
        # With -C, -f or cd, the Makefile at the top may not be read.
        System.MAKE: r"(?s)^(?!.*(configure|\bcd |\s-[Cf])).*\b(g|mingw32-)?make\b",
    }
    found = (system for system, pattern in patterns.items() if re.search(pattern, text))
    needs_its_file = (System.CMAKE, System.MAKE)
    system = next(
        (own for own in found if own not in needs_its_file or _build_file(own, project.root)),
        System.SCRIPT,
    )
    folder = re.search(r"""(?:--build|-C) *("[^"]+"|'[^']+'|\S+)""", text)
    check = project.check or _usual_check(system, project.root, folder[1] if folder else _BUILD)
    run = program_words(config, "[build] run", project.run)
    return Setup(system, project, check, not project.check, run, configured=True)


def _found(start: Path, typed: str | None, variables: dict[str, str]) -> Setup | None:
    names = {system.lower(): system for system in _SIGNS}
    if typed and typed.strip().lower() not in names:
        raise BinheftError(f"unknown build system '{typed}'; {suggestion(typed, names)}")
    wanted = [names[typed.strip().lower()]] if typed else list(_SIGNS)
    for folder in _up_to_the_checkout(start):
        if present := [system for system in wanted if _build_file(system, folder)]:
            system = next((own for own in present if _program(own)), present[0])
            if not _program(system):
                raise BinheftError(
                    f"this is a {system} project, but {_SIGNS[system][0]} is not on PATH"
                )
            setup = _usual(system, folder, {**os.environ, **variables}, bool(variables))
            return replace(setup, others=tuple(own for own in present if own != system))
    if typed:
        raise BinheftError(f"{start} has no {_SIGNS[wanted[0]][1][-1]}")
    return None


def _up_to_the_checkout(start: Path) -> Iterator[Path]:
    """Outside git, a build file further up may belong to anything."""
    folders = [start, *start.parents]
    top = next((at for at, folder in enumerate(folders) if (folder / ".git").exists()), 0)
    yield from folders[: top + 1]


def _program(system: System) -> str | None:
    name = _SIGNS[system][0]
    return next(filter(shutil.which, ("make", "mingw32-make") if name == "make" else [name]), None)


def _usual(system: System, root: Path, variables: dict[str, str], chosen: bool) -> Setup:
    """`chosen`: the user has named a toolchain, which `variables` have."""
    make = _program(System.MAKE) or "make"
    # A Makefile's own `CC =` wins over the environment. On Windows, commands are seen if printed.
    make += ' CC="$CC" CXX="$CXX" AR="$AR"' * chosen + " --trace" * (os.name == "nt")
    environment = {}
    if system == System.CMAKE:
        command = f"cmake -S . -B {_BUILD} {_cmake_options(variables)}\ncmake --build {_BUILD}"
        if "CMAKE_BUILD_PARALLEL_LEVEL" not in variables:
            environment["CMAKE_BUILD_PARALLEL_LEVEL"] = str(os.cpu_count() or 1)
    elif system == System.MESON:
        command = f"meson setup {_BUILD} --buildtype=release\nmeson compile -C {_BUILD}"
    elif system == System.CARGO:
        command, environment = "cargo build --release", {"CARGO_TARGET_DIR": "$BINHEFT_BUILD"}
    else:
        command = f"./configure\n{make}" if system == System.CONFIGURE else make
    project = Project(root, command, (), environment=environment)
    return Setup(system, project, _usual_check(system, root, _BUILD, make), check_is_guessed=True)


def _cmake_options(variables: dict[str, str]) -> str:
    options = ["-DCMAKE_BUILD_TYPE=Release"]
    compiler = variables.get("CC") or variables.get("CXX") or ""
    # Outside a developer's prompt, only Visual Studio's own generator finds its compiler.
    has_compiler = compiler or any(map(shutil.which, ("cc", "gcc", "clang", "cl")))
    if "CMAKE_GENERATOR" not in variables and has_compiler and shutil.which("ninja"):
        options.append("-G Ninja")
    for_windows = re.search("mingw|windows", compiler) and os.name != "nt"
    if for_windows and "CMAKE_TOOLCHAIN_FILE" not in variables:
        options.append("-DCMAKE_SYSTEM_NAME=Windows")
        options += ["-DCMAKE_CROSSCOMPILING_EMULATOR=wine"] if shutil.which("wine") else []
    return " ".join(options)


def _usual_check(system: System, root: Path, folder: str, make: str = "make") -> str | None:
    if system in (System.MAKE, System.CONFIGURE):
        rules = b"\n".join(f.read_bytes() for f in root.glob("*[Mm]akefile*") if f.is_file())
        for target in ("check", "test", "tests"):
            if re.search(rf"(?m)^([\w.-]+ +)*{target}( +[\w.-]+)* *:(?!=)".encode(), rules):
                return f"{make} {target}"
    return {
        System.CMAKE: f"ctest --test-dir {folder} --output-on-failure",
        System.MESON: f"meson test -C {folder} --print-errorlogs",
        System.CARGO: "cargo test --release",
    }.get(system)


def _included(toolchain: str | None, target: str | None) -> Setup:
    name = find_toolchain(toolchain, target).name
    command = (sys.executable, "-m", "binheft.shrink.included", name, *filter(None, [target]))
    project = Project(SOURCE, command, ("$BINHEFT_BUILD/libtensor.so",))
    return Setup(
        System.SCRIPT, project, run=("$BINHEFT_BUILD/host",), included=True, no_docs=NO_DOCS
    )
