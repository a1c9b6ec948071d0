"""Seeing the commands that a build runs, and having the last word in them.

Compilers that are found by PATH or CC get a stand-in that runs watcher.py. The others, and all
on Windows but CMake's, are known from what the build prints.
"""

import os
import re
import shlex
import shutil
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from binheft.build import watcher
from binheft.build.commands import shown
from binheft.build.invocations import Invocation, Tool, tool_named
from binheft.build.project import Project, expand_variables, project_environment
from binheft.build.trees import is_binary, remove_tree
from binheft.levers.toolchain import Flags

_WATCHER = (sys.executable, "-I", "-S", watcher.__file__)
_CACHES = ("ccache", "sccache", "distcc")
_NO_FLAGS = Flags()


@dataclass(frozen=True)
class Watch:
    folder: Path
    project: Project
    """With the variables that make its build watched."""
    build: Path

    def commands(self, log: Path) -> list[Invocation]:
        """The last for each file that is still there, which leaves out a configure's trials."""
        found: dict[object, Invocation] = {}
        for own in self.everything(log):
            if own.tool == Tool.RUSTC:
                found[own] = own
            elif made := tuple(filter(_is_product, own.outputs)):
                # A compiler that has no stand-in runs the linker's.
                found[made] = found.get(made, own) if own.tool == Tool.LD else own
        return list(found.values())

    def everything(self, log: Path) -> Iterator[Invocation]:
        """Those that were printed, then those that were watched, which are more exact."""
        variables = {**os.environ, **project_environment(self.project, self.build)}
        last = {Tool.CL: variables.get("_CL_", ""), Tool.LINK: variables.get("_LINK_", "")}
        for own in (*self._printed(log, variables), *self._watched()):
            yield replace(
                own, arguments=(*own.arguments, *watcher.split_line(last.get(own.tool, "")))
            )

    def _watched(self) -> Iterator[Invocation]:
        for record in sorted((self.folder / "ran").iterdir()):
            directory, *words = os.fsdecode(record.read_bytes()).split("\0")
            if words and (own := Invocation.of(words, Path(directory), Tool.DRIVER)):
                yield own

    def restore_inputs(self, tree: Path) -> None:
        """Put back what the build linked and then deleted."""
        store = self.folder / "inputs"
        for kept in filter(Path.is_file, list(store.rglob("*"))):
            place = tree / kept.relative_to(store)
            if not place.exists() and _is_wanted(place):
                place.parent.mkdir(parents=True, exist_ok=True)
                kept.rename(place)
        remove_tree(store)

    def _printed(self, log: Path, variables: Mapping[str, str]) -> Iterator[Invocation]:
        entered = self.project.root
        for line in os.fsdecode(log.read_bytes()).splitlines():
            if found := re.search(r"Entering directory [`'](.*)'", line):
                entered = self.project.root / found[1]
            directory = entered
            for step in re.split(r" && |; ", _bare(expand_variables(line, variables))):
                words = watcher.split_line(step)
                if words[:1] == ["cd"]:
                    directory = directory / words[-1]
                elif own := Invocation.of(words, directory):
                    if not any(map(Path.exists, own.outputs)):
                        own = replace(own, directory=self.build)
                    arguments = watcher.with_response_files([*own.arguments], str(own.directory))
                    if any(word.startswith(("-", "/")) for word in arguments):
                        yield replace(own, arguments=tuple(arguments))


def _bare(line: str) -> str:
    """Without what Cargo, and Ninja on Windows, put around a command."""
    wrapped = re.search(r'Running `(.*)`$|cmd\.exe /C "(.*)"$', line.rstrip())
    return wrapped[wrapped.lastindex or 0] if wrapped else line


def _is_wanted(path: Path) -> bool:
    """Not a file of the trials with which a build system gets to know its compiler."""
    trial = r"/CMakeFiles/([\d.]+[^/]*|CMakeTmp|CMakeScratch|_CMake[^/]*|ShowIncludes)/"
    return not re.search(f"{trial}|/meson-private/|/conftest[^/]*$", path.as_posix())


def _is_product(path: Path) -> bool:
    """What libtool is asked for is a text file."""
    return path.is_file() and _is_wanted(path) and is_binary(path)


def watch(
    project: Project,
    folder: Path,
    build: Path,
    last_word: Flags = _NO_FLAGS,
    keep_inputs_of: Path | None = None,
) -> Watch:
    """`last_word` goes at the end of each command. `folder` keeps the records of earlier builds."""
    (folder / "ran").mkdir(parents=True, exist_ok=True)
    given = {**os.environ, **project_environment(project, build)}
    added = {watcher.FOLDER: str(folder), "CARGO_TERM_VERBOSE": "true", "CARGO_TERM_COLOR": "never"}
    if "cmake" in shown(project.command):
        added["VERBOSE"] = "1"
        # A compiler that a toolchain file names by its path has no stand-in.
        for name in (f"CMAKE_{language}_{{}}_LAUNCHER" for language in ("C", "CXX")):
            launchers = (name.format("COMPILER"), name.format("LINKER"))
            added |= dict.fromkeys(launchers if last_word else (), ";".join(_WATCHER))
    if any(re.fullmatch(r"/[^/]+", word) for word in last_word.words):
        # cl and link read these after their command line, under MSBuild too.
        for name, words in (("_CL_", last_word.compile), ("_LINK_", last_word.link)):
            added[name] = " ".join((given.get(name, ""), *words)).strip()
    else:
        added[watcher.COMPILE] = "\n".join(last_word.compile)
        added[watcher.LINK] = "\n".join(last_word.link)
    if keep_inputs_of:
        added[watcher.KEEP] = str(keep_inputs_of)
    if os.name != "nt":
        added |= _stand_ins(folder / "bin", given)
    return Watch(folder, replace(project, environment={**project.environment, **added}), build)


def _stand_ins(folder: Path, given: Mapping[str, str]) -> dict[str, str]:
    """Write them, and return the variables that lead to them."""
    search = [place for place in given.get("PATH", os.defpath).split(os.pathsep) if place]
    programs: dict[str, str] = {}
    for place in filter(os.path.isabs, reversed(search)):
        with suppress(OSError):
            named = (name for name in os.listdir(place) if _gets_stand_in(name))
            paths = (os.path.join(place, name) for name in named)
            programs |= {os.path.basename(path): path for path in paths if shutil.which(path)}
    variables = {}
    for name in ("CC", "CXX"):
        program, *rest = watcher.split_line(given.get(name, "")) or [""]
        path = shutil.which(program, path=os.pathsep.join(search))
        if path and os.path.isabs(path) and program not in programs:
            programs[os.path.basename(path)] = path
            variables[name] = shlex.join([os.path.basename(path), *rest])
            # Build systems look for the archiver beside the compiler.
            search.append(os.path.dirname(path))
    folder.mkdir(exist_ok=True)
    for name, path in programs.items():
        real = f'{shlex.quote(path)} "$@"'
        (folder / name).write_bytes(
            os.fsencode(
                f'#!/bin/sh\n[ -z "${watcher.FOLDER}" ] && exec {real}\n'
                f"exec {shlex.join(_WATCHER)} {real}\n"
            )
        )
        (folder / name).chmod(0o755)
    return {**variables, "PATH": os.pathsep.join([str(folder), *search])}


def _gets_stand_in(name: str) -> bool:
    """`link` is also a program of coreutils, and rustc is seen in what Cargo prints."""
    return name in _CACHES or (name != "link" and tool_named(name) not in (None, Tool.RUSTC))
