"""Finding the file that a subject names, and saying in one line why it cannot be started."""

import errno
import math
import os
import platform
import re
import shutil
import sys
from pathlib import Path

from binheft.formats.binary import open_binary, same_architecture
from binheft.formats.magic import HEAD_SIZE, FileType, describe_unknown, file_type
from binheft.memory.native import UnavailableError
from binheft.model.errors import BinheftError
from binheft.model.memory import MemoryOptions, Subject

LIBRARY_NAME = re.compile(r"\.(so(\.\d+)*|dll|pyd|dylib)$", re.IGNORECASE)


def check_subject(subject: Subject, options: MemoryOptions) -> None:
    if not 0 < options.timeout < math.inf:
        raise BinheftError(f"the timeout must be a number of seconds above 0: {options.timeout:g}")
    if (options.at == "line") != bool(options.line):
        raise BinheftError("a checkpoint at a line needs the text that the program prints")
    if subject.library is None and not (subject.command and subject.command[0]):
        raise BinheftError("the command to run is empty")
    if any("\0" in word for word in subject.command):
        raise BinheftError(f"{subject.name}: a command cannot hold a NUL character")
    if subject.library is not None and options.at == "line":
        raise BinheftError(f"{subject.name}: a library is read once loaded, not at a line")
    if subject.call and subject.library is None:
        raise BinheftError("--call names a function of a library, so it needs --load")


def locate(subject: Subject, environment: dict[str, str]) -> Path:
    directory = subject.directory or Path()
    if not directory.is_dir():
        raise BinheftError(f"{directory}: no such folder to run {subject.name} in")
    if subject.library is not None:
        return (directory / subject.library).absolute()
    word = subject.command[0]
    here = _with_suffix((directory / word).absolute(), environment)
    # Windows looks in the working folder first.
    if os.path.dirname(word) or (sys.platform == "win32" and here.is_file()):
        return here
    if found := shutil.which(word, path=environment.get("PATH")):
        return Path(found).absolute()
    if not here.is_file():
        words = "; give the command's words apart, without quotes" if " " in word else ""
        raise BinheftError(f"{word}: command not found{words}")
    return here


def _with_suffix(path: Path, environment: dict[str, str]) -> Path:
    """On Windows `app` means `app.exe`, even beside a script or a folder called `app`."""
    known = environment.get("PATHEXT", ".com;.exe;.bat;.cmd") if sys.platform == "win32" else ""
    suffixes = filter(None, known.lower().split(";"))
    return next(filter(Path.is_file, (Path(f"{path}{suffix}") for suffix in suffixes)), path)


def is_script(path: Path) -> bool:
    return _head(path).startswith(b"#!")


def _head(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(HEAD_SIZE)


def checked_type(subject: Subject, path: Path) -> FileType:
    shown = subject.library or subject.command[0]
    try:
        if path.exists() and not path.is_file():
            raise BinheftError(
                f"{shown}: is a {'directory' if path.is_dir() else 'pipe or device'}"
            )
        head = _head(path)
    except OSError as error:
        raise BinheftError(f"{shown}: {error.strerror}") from error
    kind = file_type(head)
    script = subject.library is None and (head.startswith(b"#!") or sys.platform == "win32")
    if kind is FileType.UNKNOWN and not script:
        raise BinheftError(f"{shown}: {describe_unknown(head) if head else 'is empty'}")
    if len(subject.command) == 1 and LIBRARY_NAME.search(path.name):
        raise BinheftError(f"{shown}: is a library, not a program; measure it with --load")
    return kind


def start_error(name: str, path: Path, number: int) -> BinheftError:
    if number == errno.EACCES:
        return BinheftError(f"{name}: cannot be run: permission denied; is it marked executable?")
    if number not in (errno.ENOEXEC, errno.ENOENT):
        return BinheftError(f"{name}: cannot be run: {os.strerror(number)}")
    first_line = _head(path).partition(b"\n")[0]
    if first_line.startswith(b"#!"):
        ends = "; it has Windows line ends" if first_line.endswith(b"\r") else ""
        interpreter = os.fsdecode(first_line[2:].strip())
        return BinheftError(f"{name}: its interpreter '{interpreter}' cannot be run{ends}")
    check_runs_here(name, path)
    return UnavailableError("the dynamic loader that it names is not installed")


def check_runs_here(name: str, path: Path) -> None:
    images = open_binary(path).images
    if not images[0].linked:
        raise BinheftError(f"{name}: is an object file or static library; link it first")
    if not any(same_architecture(image.architecture, platform.machine()) for image in images):
        built_for = " and ".join(image.architecture for image in images)
        raise UnavailableError(f"it is for {built_for}, and this machine is {platform.machine()}")
