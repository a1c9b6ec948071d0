"""The user's own project: the [build] table, and building by its command."""

import difflib
import glob
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from binheft.build.commands import Command, Progress, run_logged, shown, silent, split_words
from binheft.config import Config, for_system
from binheft.model.errors import BinheftError

BUILD_VARIABLE = "BINHEFT_BUILD"
"""Names a folder for the build's output."""
OBJECT_SUFFIXES = (".o", ".obj")
ARCHIVE_SUFFIXES = (".a", ".lib", ".rlib")

_VARIABLE = re.compile(r"\$(\w+)|\$\{(\w+)\}|%(\w+)%")


@dataclass(frozen=True)
class Project:
    root: Path
    """The config's folder, where the command runs."""
    command: Command
    artifacts: tuple[str, ...]
    """Paths or patterns."""
    run: Command | None = None
    """What exercises the build, for measuring memory."""
    environment: Mapping[str, str] = field(default_factory=dict)
    timeout: float | None = None
    check: Command | None = None
    """Its tests."""


def read_project(config: Config) -> Project:
    if "build" not in config.tables:
        raise BinheftError(f"{config.path}: has no [build] table with command and artifacts")
    known = ("command", "artifacts", "run", "env", "timeout", "check")
    table = config.checked("[build]", config.tables["build"], known)
    for key in ("command", "artifacts"):
        if not table.get(key):
            raise config.error("[build]", f"'{key}' is missing")
    timeout = table.get("timeout")
    if timeout is not None and (type(timeout) not in (int, float) or not timeout > 0):
        raise config.error("[build] timeout", "must be a number of seconds above 0")
    return Project(
        root=config.path.parent.resolve(),
        command=config.command("[build] command", table["command"]),
        artifacts=tuple(map(for_system, config.texts("[build] artifacts", table["artifacts"]))),
        run=config.command("[build] run", table["run"]) if "run" in table else None,
        environment=read_environment(config, "[build] env", table.get("env", {})),
        timeout=timeout,
        check=config.command("[build] check", table["check"]) if "check" in table else None,
    )


def read_environment(config: Config, where: str, table: object) -> dict[str, str]:
    if not isinstance(table, Mapping):
        raise config.error(where, 'must be a table, such as { CC = "clang" }')
    for name, value in table.items():
        if not re.fullmatch(r"[^=\0]+", name):
            raise config.error(where, f"'{name}' cannot name a variable")
        if type(value) not in (str, int) or "\0" in str(value):
            raise config.error(where, f"{name} must be a string, in quotes")
    return {for_system(name): for_system(str(value)) for name, value in table.items()}


def program_words(config: Config, where: str, command: Command | None) -> tuple[str, ...]:
    """Of a program that is to be measured."""
    if not isinstance(command, str):
        return tuple(command or ())
    try:
        words = split_words(command)
    except BinheftError as error:
        raise config.error(where, str(error)) from error
    if not words or re.match(r"\w+=", words[0]):
        raise config.error(where, "must start with a program; set a variable with 'env NAME=value'")
    return tuple(words)


def expand_variables(text: str, variables: Mapping[str, str]) -> str:
    """With $NAME, ${NAME} and %NAME% replaced where the variable is set."""
    return _VARIABLE.sub(lambda match: variables.get(match[match.lastindex or 0], match[0]), text)


def project_environment(project: Project, build: Path) -> dict[str, str]:
    """The variables of the build and of its run."""
    # Inherited, $PWD would lead a build of a copy back to the user's own files.
    folders = {BUILD_VARIABLE: str(build.resolve()), "PWD": str(project.root)}
    variables = {**os.environ, **folders}
    own = {name: expand_variables(value, variables) for name, value in project.environment.items()}
    # Visual Studio's and Xcode's generators ignore the build type, and would build Debug.
    chosen = re.findall(r"CMAKE_BUILD_TYPE(?::\w+)?=[\"']?(\w+)", shown(project.command))
    configuration = {"CMAKE_CONFIG_TYPE": chosen[-1]} if chosen else {}
    return {**configuration, **own, **folders}


def expanded(project: Project, words: Sequence[str], build: Path) -> tuple[str, ...]:
    variables = {**os.environ, **project_environment(project, build)}
    return tuple(expand_variables(word, variables) for word in words)


def build_project(
    project: Project, *, what: str, build: Path, log: Path, progress: Progress = silent
) -> list[Path]:
    """Run the command in `project.root` and return the artifacts, the linked ones first."""
    build.mkdir(parents=True, exist_ok=True)
    progress(what)
    run_in_project(project, project.command, what=what, build=build, log=log, progress=progress)
    return find_artifacts(project, what=what, build=build)


def run_in_project(
    project: Project,
    command: Command,
    *,
    what: str,
    build: Path,
    log: Path,
    progress: Progress = silent,
) -> None:
    environment = project_environment(project, build)
    if not isinstance(command, str):
        command = expanded(project, command, build)
    elif os.name == "nt":
        # cmd.exe does not know $NAME. As in sh, flags that are not set are nothing.
        unset = dict.fromkeys(re.findall(r"\w+FLAGS|LDLIBS", command), "")
        command = expand_variables(command, {**unset, **os.environ, **environment})
    run_logged(
        command,
        what=what,
        directory=project.root,
        log=log,
        environment=environment,
        timeout=project.timeout,
        progress=progress,
    )


def run_words(project: Project, words: Sequence[str], build: Path) -> tuple[str, ...]:
    """Of a program that the build made, under the name that it has on this system."""
    has_folder = bool(words and re.search(r"[/\\$%]", words[0]))
    made = matching_files(project, words[0], build) if has_folder else []
    words = expanded(project, words, build)
    return (str(made[0]), *words[1:]) if made else words


def find_artifacts(project: Project, *, what: str, build: Path) -> list[Path]:
    # Keyed by the real file, so that libfoo.so and its link libfoo.so.1 count once.
    found: dict[Path, Path] = {}
    for pattern in project.artifacts:
        matches = matching_files(project, pattern, build)
        if not matches:
            wanted = project.root / expanded(project, [pattern], build)[0]
            made = [path.name for path in wanted.parent.glob("*") if path.is_file()]
            near = difflib.get_close_matches(wanted.name, made, 1)
            hint = f" (there is {near[0]})" if near else ""
            raise BinheftError(f"{what} did not make {wanted}{hint}; check 'artifacts' in [build]")
        for path in matches:
            found.setdefault(path.resolve(), path)
    return sorted(found.values(), key=lambda path: not is_linked(path))


def is_linked(artifact: Path) -> bool:
    return artifact.suffix.lower() not in OBJECT_SUFFIXES + ARCHIVE_SUFFIXES


def is_shared(artifact: Path) -> bool:
    return bool(re.search(r"(?i)\.(so(\.\d+)*|dylib|dll|pyd|node|bundle)$", artifact.name))


def matching_files(project: Project, pattern: str, build: Path) -> list[Path]:
    """As it is written, or else as another system names and places the same file."""
    variables = {**os.environ, **project_environment(project, build)}
    folder, slash, name = pattern.replace("\\", "/").rpartition("/")
    configuration = variables.get("CMAKE_CONFIG_TYPE")
    for place in (folder + slash, *([f"{folder}{slash}{configuration}/"] if configuration else [])):
        for spelling in _spellings(name):
            if found := _matches(project, place + spelling, variables):
                return found
    return []


def _spellings(name: str) -> Iterator[str]:
    yield name
    if shared := re.fullmatch(r"(?:lib)?(.+?)\.(so[.\d*]*|([.\d]*\.)?dylib|dll)", name):
        yield from (form.format(shared[1]) for form in ("lib{}.so", "lib{}.dylib", "{}.dll"))
        yield f"lib{shared[1]}.dll"
    elif static := re.fullmatch(r"(?:lib)?(.+)\.(a|lib)", name):
        yield from (f"lib{static[1]}.a", f"{static[1]}.lib")
    else:
        yield name.removesuffix(".exe") if name.endswith(".exe") else f"{name}.exe"


def _matches(project: Project, pattern: str, variables: Mapping[str, str]) -> list[Path]:
    if (exact := project.root / expand_variables(pattern, variables)).is_file():
        return [exact]
    escaped = {name: glob.escape(value) for name, value in variables.items()}
    names = glob.glob(expand_variables(pattern, escaped), root_dir=project.root, recursive=True)
    return [path for name in sorted(names) if (path := project.root / name).is_file()]
