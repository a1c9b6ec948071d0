"""A short name for all that decides a build, besides the project's own files."""

import hashlib
import os
import re
import shutil
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from binheft import __version__
from binheft.build.commands import shown
from binheft.build.git import git
from binheft.build.project import Project
from binheft.build.toolchains import version_text
from binheft.model.errors import BinheftError

# What compilers and build systems read without being told to.
_BUILD_VARIABLES = re.compile(
    r"CC|CXX|CPP|AS|AR|LD|_?CL_?|_?LINK_?|(?!MAKE|M)\w*FLAGS|LDLIBS|LIBS?|INCLUDE|CMAKE_\w+"
    r"|CARGO_(PROFILE|BUILD|TARGET|INCREMENTAL)\w*|RUSTC\w*|RUSTUP_TOOLCHAIN|CUDA\w+|NVCC_\w+"
    r"|CPATH|C(PLUS)?_INCLUDE_PATH|LIBRARY_PATH|COMPILER_PATH|GCC_EXEC_PREFIX|LD_RUN_PATH"
    r"|PKG_CONFIG\w*|SDKROOT|DEVELOPER_DIR|\w+_DEPLOYMENT_TARGET|SOURCE_DATE_EPOCH"
)
# A shell changes these from one command to the next.
_SHELL_VARIABLES = {"PWD", "OLDPWD", "SHLVL", "_"}
# With a target in front or a version behind, as in arm-none-eabi-gcc and clang-19.
_TOOL = re.compile(
    r"(.*-)?(g?cc|[cg]\+\+|clang(\+\+)?|cl|as|ar|ld(\.\w+)?|lld|link|mold|rustc|nvcc|emcc|zig"
    r"|cmake|meson)(-[\d.]+|-posix|-win32)?(\.exe)?"
)
_INPUT_SUFFIXES = (".c", ".cc", ".cpp", ".h", ".hpp", ".cmake", ".mk", ".ld", ".o", ".a", ".lib")
_SCRIPTS = (
    *("*[Mm]akefile*", "*.mk", "*CMakeLists.txt", "*.cmake", "*CMakePresets.json", "*meson.build"),
    *("*configure*", "*build.rs", "*build.zig", "*build*.py", "*setup.py", "*.sh", "*.bat"),
)


def fingerprint(project: Project, *more: object, commit: str | None = None) -> str:
    """Of the command, the variables that it or the project's build scripts name, and the tools.

    The scripts are read at `commit`, or as they are now.
    """
    text = " ".join([shown(project.command), *project.artifacts, *project.environment.values()])
    named = set(re.findall(r"\w+", f"{text} {_scripts(project.root, commit)}")) - _SHELL_VARIABLES
    variables = {
        name: value
        for name, value in sorted(os.environ.items())
        if name in named or _BUILD_VARIABLES.fullmatch(name)
    }
    words = set(re.findall(r"(?:\b[A-Za-z]:)?[\w+./\\-]+", " ".join([text, *variables.values()])))
    search = project.environment.get("PATH", "") + os.pathsep + os.environ.get("PATH", "")
    # A relative path is a file of the project.
    outside = {word for word in words if os.path.isabs(word) or not os.path.dirname(word)}
    names = outside | _tools_on(search)
    files = {path for name in names if (path := shutil.which(name, path=search))}
    files |= {word for word in outside if os.path.isabs(word) and word.endswith(_INPUT_SUFFIXES)}
    # The stand-ins of rustup, ccache and Xcode stay as they are when what they run changes.
    asked = {"cc", "c++", *filter(_TOOL.fullmatch, map(os.path.basename, outside))}
    asked |= {"rustc"} if "cargo" in words else set()
    programs = sorted(filter(None, (shutil.which(name, path=search) for name in asked)))
    settings = replace(project, run=None, timeout=None)
    versions = list(map(version_text, programs))
    return digest(__version__, settings, variables, stamps(map(Path, files)), versions, more)


def stamps(files: Iterable[Path]) -> list[tuple[Path, int, int]]:
    """What changes when one of the files is replaced."""
    found = {file: file.stat() for file in files if file.is_file()}
    return sorted((file, status.st_size, status.st_mtime_ns) for file, status in found.items())


def digest(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:12]


def _scripts(folder: Path, commit: str | None) -> str:
    as_they_are = [(way, "--exclude-standard", "-e.") for way in ("--untracked", "--no-index")]
    for where in [("-e.", commit)] if commit else as_they_are:
        # Git also refuses when no file matches.
        with suppress(BinheftError):
            return git(folder, "grep", "-h", "-I", *where, "--", *_SCRIPTS)
    return ""


def _tools_on(search: str) -> set[str]:
    """Any of them may be the one that a build script picks."""
    names: set[str] = set()
    for folder in search.split(os.pathsep):
        with suppress(OSError):
            names.update(filter(_TOOL.fullmatch, os.listdir(folder)))
    return names
