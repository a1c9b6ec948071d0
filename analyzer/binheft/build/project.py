"""The user's own project: the [build] table, and building by its command."""

import difflib
import glob
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from binheft.build.commands import Command, Progress, run_logged, silent, split_words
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


def read_project(config: Config) -> Project:
    if "build" not in config.tables:
        raise BinheftError(f"{config.path}: has no [build] table with command and artifacts")
    known = ("command", "artifacts", "run", "env", "timeout")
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


def _expand(text: str, variables: Mapping[str, str]) -> str:
    """With $NAME, ${NAME} and %NAME% replaced where the variable is set."""
    return _VARIABLE.sub(lambda match: variables.get(match[match.lastindex or 0], match[0]), text)


def project_environment(project: Project, build: Path) -> dict[str, str]:
    """The variables of the build and of its run."""
    # Inherited, $PWD would lead a build of a copy back to the user's own files.
    folders = {BUILD_VARIABLE: str(build.resolve()), "PWD": str(project.root)}
    variables = {**os.environ, **folders}
    own = {name: _expand(value, variables) for name, value in project.environment.items()}
    return {**own, **folders}


def expanded(project: Project, words: Sequence[str], build: Path) -> tuple[str, ...]:
    variables = {**os.environ, **project_environment(project, build)}
    return tuple(_expand(word, variables) for word in words)


def build_project(
    project: Project, *, what: str, build: Path, log: Path, progress: Progress = silent
) -> list[Path]:
    """Run the command in `project.root` and return the artifacts, the linked ones first."""
    build.mkdir(parents=True, exist_ok=True)
    command = project.command
    progress(what)
    run_logged(
        command if isinstance(command, str) else expanded(project, command, build),
        what=what,
        directory=project.root,
        log=log,
        environment=project_environment(project, build),
        timeout=project.timeout,
        progress=progress,
    )
    return _find_artifacts(project, what=what, build=build)


def _find_artifacts(project: Project, *, what: str, build: Path) -> list[Path]:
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


def matching_files(project: Project, pattern: str, build: Path) -> list[Path]:
    variables = {**os.environ, **project_environment(project, build)}
    pattern = pattern.replace("\\", "/")
    if (exact := project.root / _expand(pattern, variables)).is_file():
        return [exact]
    escaped = {name: glob.escape(value) for name, value in variables.items()}
    names = glob.glob(_expand(pattern, escaped), root_dir=project.root, recursive=True)
    return [path for name in sorted(names) if (path := project.root / name).is_file()]
