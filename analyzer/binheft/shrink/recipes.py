"""Flags as a file that the project's build system takes, and a build that uses that file."""

import json
import os
import re
import shlex
import textwrap
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from binheft.build.commands import Command, shown
from binheft.build.fingerprint import digest
from binheft.files import write_atomically
from binheft.levers.lever import RECIPE, SOURCE
from binheft.levers.toolchain import Compiler, Flags, Toolchain, Words
from binheft.model.errors import BinheftError
from binheft.shrink.systems import Setup, System

_NAME, _WRAPPERS = "binheft-shrink", "binheft-bin"
RECIPE_FILES = (f"{_NAME}.*", _WRAPPERS, "binheft-exports.txt", "binheft-order.txt")
_CMAKE = """\
include_guard(GLOBAL)

function({function} folder)
  get_property(targets DIRECTORY "${{folder}}" PROPERTY BUILDSYSTEM_TARGETS)
  foreach(target IN LISTS targets)
    get_target_property(type ${{target}} TYPE)
    if(type MATCHES "(STATIC|SHARED|MODULE|OBJECT)_LIBRARY"{programs})
      set_property(TARGET ${{target}} APPEND PROPERTY COMPILE_OPTIONS{compile})
    endif()
    if(type MATCHES "(SHARED|MODULE)_LIBRARY|EXECUTABLE")
      set_property(TARGET ${{target}} APPEND PROPERTY LINK_OPTIONS{link})
    endif()
  endforeach()
  get_property(children DIRECTORY "${{folder}}" PROPERTY SUBDIRECTORIES)
  foreach(child IN LISTS children)
    {function}("${{child}}")
  endforeach()
endfunction()

# Once every target is defined, so that these come after the project's own flags.
cmake_language(DEFER DIRECTORY "${{CMAKE_SOURCE_DIR}}" CALL {function} "${{CMAKE_SOURCE_DIR}}")
"""
_WRAPPER = """\
#!/bin/sh
# Runs the compiler of this name, or the one in the first argument, with our flags last.
here=$(cd "$(dirname "$0")" && pwd) program=${{0##*/}}
if [ "$program" = with-flags ]; then program=$1; shift; fi
rest= IFS=:
for place in $PATH; do [ "$place" -ef "$here" ] || rest=$rest:$place; done
PATH=${{rest#:}}
unset IFS
source= objects= stops=
for word; do
  case $word in
    -c|-S|-E|-M|-MM|-r|*.gch|*.pch) stops=yes ;;
    *.c|*.m) source=${{source:-c}} ;;
    *.cc|*.cpp|*.cxx|*.c++|*.C|*.mm) source=c++ ;;
    -o|*.o|*.obj|*.a|@*) objects=yes ;;
  esac
done
[ -n "$source" ] && set -- "$@" {compile}
[ "$source" = c++ ] && set -- "$@" {cxx}
[ -z "$stops" ] && [ -n "$source$objects" ] && set -- "$@" {link}
exec "$program" "$@"
"""


@dataclass(frozen=True)
class Recipe:
    setup: Setup
    toolchain: Toolchain
    compilers: Words
    """The names by which the build runs them."""
    programs: Words
    """CMake's executables that get the compile flags. Tests are built as any client would be."""
    level: str
    """What the build optimises at, which setting CFLAGS may take away."""
    own_options: Mapping[str, Words] = field(default_factory=dict)
    """Meson's `c_args` and the like as the project has them, which a machine file replaces."""
    forceful: bool = False
    """Puts the flags at the end of each command, for a build that overrides or ignores them."""

    @property
    def can_force(self) -> bool:
        if self.toolchain.compiler == Compiler.RUSTC:
            # With this variable set, Cargo ignores the flags of a config file.
            is_set = "RUSTFLAGS" in {**os.environ, **self.setup.project.environment}
            return is_set and self._system == System.CARGO
        return not self.forceful and (os.name != "nt" or self.toolchain.microsoft)

    @property
    def works_by_variables(self) -> bool:
        """Which a build is free to ignore."""
        return self._system in (System.MAKE, System.SCRIPT)

    @property
    def _system(self) -> System:
        system = self.setup.system
        is_script = system == System.CONFIGURE or (self.forceful and system != System.MAKE)
        return System.SCRIPT if is_script else system

    @property
    def name(self) -> str:
        suffixes = {System.CMAKE: "cmake", System.MESON: "ini", System.CARGO: "toml"}
        script = "mk" if self._system == System.MAKE else "cmd" if os.name == "nt" else "sh"
        return f"{_NAME}.{suffixes.get(self._system, script)}"

    def usage(self, file: Path) -> str:
        name = file.name
        word, brought = shown([file.as_posix()]), "Copy the binheft-* files beside the"
        return {
            System.CMAKE: f"{brought} top CMakeLists.txt, and add to it: include({name})",
            System.MESON: f"Set up a new build folder with: meson setup {self._machine} {word}",
            System.CARGO: f"Build with: cargo build --release --config {word}",
            System.MAKE: f"{brought} Makefile, make clean, and end it with: include {name}",
            System.SCRIPT: f"Run this in the shell before a clean build: {_sourcing(file)}",
        }[self._system]

    @property
    def _machine(self) -> str:
        return (
            "--cross-file"
            if "--cross-file" in shown(self.setup.project.command)
            else "--native-file"
        )

    def write(self, flags: Flags, folder: Path, root: Path, heading: str = "") -> Path:
        """`root` is the folder of the sources that it will be used on."""
        writers: dict[System, Callable[[Flags, Path, Path], str]] = {
            System.CMAKE: self._cmake,
            System.MESON: self._meson,
            System.CARGO: self._cargo,
            System.MAKE: self._make,
            System.SCRIPT: self._script,
        }
        file = folder / self.name
        mark = "@rem" if file.suffix == ".cmd" else "#"
        lines = [*textwrap.wrap(heading, 96), self.usage(Path(".", self.name))]
        text = "".join(f"{mark} {line}\n" for line in lines) + "\n"
        write_atomically(file, os.fsencode(text + writers[self._system](flags, folder, root)))
        return file

    def applied(self, command: Command, file: Path) -> Command:
        """The command that builds or tests with the recipe, once `include` has been called."""
        word, text = shown([file.as_posix()]), shown(command)
        if not isinstance(command, str) and os.name != "nt":
            # Its words may hold variables, which the shell must expand.
            text = " ".join(_double_quoted(word) for word in command)
        if self._system == System.MESON:
            text = re.sub(r"\b(meson compile|ninja)(?= -C)", r"\1 -v", text)
            return text.replace("meson setup", f"meson setup {self._machine} {word}")
        if self._system == System.CARGO:
            return re.sub(r"\bcargo( \+\S+)?(?= )", lambda m: f"{m[0]} --config {word}", text)
        return f"{_sourcing(file)}\n{text}" if self._system == System.SCRIPT else command

    def include(self, file: Path, root: Path) -> None:
        """Add the line that a user would add, to the copy of the project at `root`."""
        relative = Path(os.path.relpath(file, root)).as_posix()
        lines = {System.CMAKE: f'include("{relative}")', System.MAKE: f"include {relative}"}
        if self._system in lines and self.setup.build_file:
            target, line = root / self.setup.build_file.name, f"\n{lines[self._system]}\n".encode()
            content, status = target.read_bytes(), target.stat()
            if not content.endswith(line):
                # It may be a link to the user's own file. A new one would be generated again.
                target.unlink()
                target.write_bytes(content + line)
                if self._system == System.MAKE:
                    for path in (target, file):
                        os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))

    def _cmake(self, flags: Flags, folder: Path, root: Path) -> str:
        function = f"binheft_shrink_{digest(flags)[:4]}"
        flags = filled(flags, "${CMAKE_CURRENT_FUNCTION_LIST_DIR}", "${CMAKE_SOURCE_DIR}")
        compile = [f"$<$<COMPILE_LANGUAGE:C,CXX>:{word}>" for word in flags.compile]
        compile += [f"$<$<COMPILE_LANGUAGE:CXX>:{word}>" for word in flags.cxx]
        return _CMAKE.format(
            function=function,
            programs="".join(f'\n       OR target STREQUAL "{name}"' for name in self.programs),
            compile="".join(f'\n        "{word}"' for word in compile),
            link="".join(f'\n        "{word}"' for word in flags.link),
        )

    def _meson(self, flags: Flags, folder: Path, root: Path) -> str:
        flags = filled(flags, folder, root)
        options = {"c_args": flags.compile, "cpp_args": flags.compile + flags.cxx}
        options |= {"c_link_args": flags.link, "cpp_link_args": flags.link}
        return "[built-in options]\n" + "".join(
            f"{name} = {[*self.own_options.get(name, ()), *words]!r}\n"
            for name, words in options.items()
            if words
        )

    def _cargo(self, flags: Flags, folder: Path, root: Path) -> str:
        profile = re.search(r"--profile[= ](\S+)", shown(self.setup.project.command))
        lines = [f"[profile.{profile[1] if profile else 'release'}]"]
        lines += flags.profile
        if words := _rustflags(filled(flags, folder, root)):
            # Cargo joins the flags of one table, and ignores [build] if a [target] has any.
            places = (self.setup.project.root, *self.setup.project.root.parents)
            configs = (file for place in places for file in place.glob(".cargo/config*"))
            in_build = any(re.search(rb"\[build\][^\[]*rustflags", f.read_bytes()) for f in configs)
            lines += ["", "[build]" if in_build else "[target.'cfg(all())']"]
            lines.append(f"rustflags = {json.dumps(words, ensure_ascii=False)}")
        return "\n".join(lines) + "\n"

    def _make(self, flags: Flags, folder: Path, root: Path) -> str:
        lines = ["BINHEFT_RECIPE := $(abspath $(dir $(lastword $(MAKEFILE_LIST))))"]
        if self._wrap(flags, folder, root):
            lines.append(f"export PATH := $(BINHEFT_RECIPE)/{_WRAPPERS}:$(PATH)")
            for name in ("CC", "CXX"):
                lines += [
                    f"ifneq ($(findstring /,$(firstword $({name}))),)",
                    f"override {name} := with-flags $({name})",
                    "endif",
                ]
            # GNU make before 4.3 looks for a simple command on the PATH that it was started with.
            return "\n".join([*lines, "SHELL := env $(SHELL)\n"])
        flags = filled(flags, '"$(BINHEFT_RECIPE)"', '"$(CURDIR)"')
        for name, words in self._variables(flags).items():
            how = "override" if name in ("CFLAGS", "CXXFLAGS", "LDFLAGS") else "export"
            lines.append(f"{how} {name} {':=' if 'CARGO' in name else '+='} {' '.join(words)}")
        return "\n".join(lines) + "\n"

    def _script(self, flags: Flags, folder: Path, root: Path) -> str:
        if self._wrap(flags, folder, root):
            lines = [f'export PATH={shlex.quote(str(folder / _WRAPPERS))}:"$PATH"']
            for name in ("CC", "CXX"):
                lines.append(f'case ${{{name}-}} in /*) export {name}="with-flags ${name}" ;; esac')
            return "\n".join(lines) + "\n"
        lines = []
        for name, words in self._variables(filled(flags, folder, root)).items():
            usual = self.level if name in ("CFLAGS", "CXXFLAGS") else ""
            if "CARGO" in name:
                lines.append(f"{'@set' if os.name == 'nt' else 'export'} {name}={words[0]}")
            elif os.name == "nt":
                lines.append(f'@set "{name}=%{name}% {shown(words)}"')
            else:
                lines.append(f'export {name}="${{{name}-{usual}}} "{shlex.quote(" ".join(words))}')
        return "\n".join(lines) + "\n"

    def _variables(self, flags: Flags) -> dict[str, Words]:
        if self.toolchain.compiler == Compiler.RUSTC:
            settings = (line.replace('"', "").partition(" = ") for line in flags.profile)
            names = {f"CARGO_PROFILE_RELEASE_{k.upper()}": (v,) for k, _, v in settings}
            variables = {name.replace("-", "_"): value for name, value in names.items()}
            return variables | ({"RUSTFLAGS": _rustflags(flags)} if _rustflags(flags) else {})
        cxx = flags.compile + flags.cxx
        usual = {"CFLAGS": flags.compile, "CXXFLAGS": cxx, "LDFLAGS": flags.link}
        # Microsoft's tools, and LLVM's like them, read these after their command line.
        chosen = {"_CL_": cxx, "_LINK_": flags.link} if self.forceful else usual
        return {name: words for name, words in chosen.items() if words}

    def _wrap(self, flags: Flags, folder: Path, root: Path) -> bool:
        """Write stand-ins for the compilers, if this recipe works by them."""
        if not self.forceful or self.toolchain.compiler not in (Compiler.GCC, Compiler.CLANG):
            return False
        flags = filled(flags, "$here/..", re.sub(r'([$`"\\])', r"\\\1", str(root)))
        parts = {"compile": flags.compile, "cxx": flags.cxx, "link": flags.link}
        script = _WRAPPER.format(**{name: _shell_words(words) for name, words in parts.items()})
        for name in ("with-flags", *self.compilers):
            write_atomically(folder / _WRAPPERS / name, os.fsencode(script))
            (folder / _WRAPPERS / name).chmod(0o755)
        return True


def filled(flags: Flags, folder: Path | str, root: Path | str) -> Flags:
    """With the places of the recipe's files and of the sources."""
    folder, root = (p.as_posix() if isinstance(p, Path) else p for p in (folder, root))
    return flags.replacing(RECIPE, f"{folder}/").replacing(SOURCE, root)


def require_unused(out: Path, setup: Setup) -> None:
    """A recipe that the project includes where it lies is part of the project."""
    file, place = setup.build_file, "" if out == setup.project.root else f"{out.name}/"
    if file and os.fsencode(place + _NAME) in file.read_bytes():
        raise BinheftError(f"{file} includes the recipe in {out}; give --out another folder")


def meson_options(stage: Path) -> dict[str, Words]:
    """The flags that a build under `stage` was set up with."""
    listings = stage.glob("**/meson-info/intro-buildoptions.json")
    options = (option for listing in listings for option in json.loads(listing.read_bytes()))
    return {own["name"]: tuple(own["value"]) for own in options if own["name"].endswith("_args")}


def _rustflags(flags: Flags) -> Words:
    return (*flags.compile, *(f"-Clink-arg={word}" for word in flags.link))


def _sourcing(file: Path) -> str:
    if os.name == "nt":
        return f'call "{file}"'
    return f". {shlex.quote(str(file) if file.is_absolute() else f'./{file}')}"


def _double_quoted(word: str) -> str:
    return (
        word
        if re.fullmatch(r"[\w./=+-]+", word)
        else '"' + re.sub(r'([`"\\])', r"\\\1", word) + '"'
    )


def _shell_words(words: Iterable[str]) -> str:
    return " ".join(word if re.fullmatch(r"[\w,=+-]+", word) else f'"{word}"' for word in words)
