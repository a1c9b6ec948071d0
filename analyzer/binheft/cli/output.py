"""The flags that every command has for its report, and writing it."""

import argparse
import errno
import os
import shutil
import sys
from collections.abc import Callable, Mapping
from pathlib import Path

from binheft.files import write_atomically
from binheft.model.errors import BinheftError, suggestion
from binheft.reports import terminal
from binheft.reports.document import Document
from binheft.reports.render import FORMATS, render
from binheft.reports.text import log_line, printable, shortened

_PICTURES = ("png", "svg")
_ALIASES = {"md": "markdown", "text": "table"}
_NOT_REPORTS = {
    ".toml": "a config is named by --config",
    ".binheft": "a snapshot is made by 'binheft snapshot'",
}


def add_output_flags(
    parser: argparse.ArgumentParser, extra: Mapping[str, str] | None = None
) -> None:
    """`extra` has the command's own formats, each with the suffix that implies it, or ""."""
    extra = extra or {}
    formats = [*FORMATS, *_PICTURES, *extra]

    def known_format(typed: str) -> str:
        name = _ALIASES.get(typed.strip().lower(), typed.strip().lower())
        if name not in formats:
            raise BinheftError(f"unknown format '{typed}'; {suggestion(typed, formats)}")
        return name

    group = parser.add_argument_group("output")
    group.add_argument(
        "--format",
        type=known_format,
        choices=formats,
        metavar="FORMAT",
        help=f"{', '.join(formats)} (default: by the suffix of --output, else table)",
    )
    group.add_argument(
        "-o", "--output", type=_report_path, metavar="FILE", help="write to FILE, not to stdout"
    )
    suffixes = {suffix: name for name, format in FORMATS.items() for suffix in format.suffixes}
    suffixes |= {f".{name}": name for name in _PICTURES}
    suffixes |= {suffix: name for name, suffix in extra.items() if suffix}
    parser.set_defaults(formats_by_suffix=suffixes)


def chosen_format(arguments: argparse.Namespace) -> str:
    suffix = arguments.output.suffix.lower() if arguments.output else ""
    name: str = arguments.format or arguments.formats_by_suffix.get(suffix, "table")
    return name


def emit(
    document: Document,
    arguments: argparse.Namespace,
    extra: Mapping[str, Callable[[], str]] | None = None,
) -> None:
    """Write the report as the flags ask. `extra` renders each of the command's own formats."""
    format = chosen_format(arguments)
    if extra and format in extra:
        content = extra[format]().encode()
    elif format in _PICTURES:
        from binheft.reports.charts import picture

        if format == "png" and arguments.output is None and sys.stdout.isatty():
            raise BinheftError("a terminal cannot show a PNG file: add --output chart.png")
        content = picture(document, format)
    elif format == "table" and arguments.output is None:
        show(document)
        return
    else:
        content = render(document, format).encode()
    if arguments.output is None:
        write_stdout(content)
        return
    write_atomically(arguments.output, content)
    suffix = arguments.output.suffix.lower()
    if suffix and not arguments.format and suffix not in arguments.formats_by_suffix:
        progress(f"note: '{suffix}' names no format, so {arguments.output} holds a text table")
    elif sys.stderr.isatty():
        progress(document.headline)
        progress(f"Wrote {arguments.output}")


def show(document: Document) -> None:
    """Print the report as tables, fitted to the terminal if there is one."""
    interactive = sys.stdout.isatty()
    screen = terminal.Screen(
        width=shutil.get_terminal_size().columns if interactive else None,
        colour=interactive and not os.environ.get("NO_COLOR") and _has_escapes(),
        unicode=sys.stdout.encoding.lower().startswith("utf"),
    )
    write_stdout(terminal.render(document, screen).encode(sys.stdout.encoding, "backslashreplace"))


def write_stdout(content: bytes) -> None:
    progress("", transient=True)
    try:
        sys.stdout.flush()
        rest = memoryview(content)
        # With PYTHONUNBUFFERED, a write to a disk that fills up takes a part and raises nothing.
        while rest:
            rest = rest[sys.stdout.buffer.write(rest) :]
        sys.stdout.buffer.flush()
    except OSError as error:
        # Python would try what is left again at its exit, and print a second complaint.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        # A reader that leaves, as `| head` does, has all it wants: the exit status stands.
        if error.errno != errno.EPIPE and (os.name, error.errno) != ("nt", errno.EINVAL):
            raise BinheftError(f"standard output: cannot write: {error.strerror}") from error


def progress(text: str, transient: bool = False) -> None:
    """A line on stderr. A transient one shows on a terminal only, until the next line."""
    line = log_line(printable(text))
    erase = "\x1b[K" if sys.stderr.isatty() and _has_escapes() else ""
    if not transient:
        print(erase + line, file=sys.stderr, flush=True)
    elif erase:
        line = shortened(line, shutil.get_terminal_size().columns - 1, "...")
        print(erase + line, end="\r", file=sys.stderr, flush=True)


def _has_escapes() -> bool:
    """Windows' old console prints escape sequences as text; Windows Terminal sets WT_SESSION."""
    if os.name == "nt" and not {"WT_SESSION", "TERM", "TERM_PROGRAM"} & os.environ.keys():
        return False
    return os.environ.get("TERM") != "dumb"


def _report_path(typed: str) -> Path | None:
    """Checked while the flags are read, so that a slip does not cost a long build or a binary."""
    if typed in ("-", "/dev/stdout"):
        return None
    path = Path(typed).expanduser()
    if path.is_dir() or typed.endswith(("/", os.sep)):
        raise BinheftError(f"{path}: is a directory; --output takes the name of a file")
    if meant := _NOT_REPORTS.get(path.suffix.lower()):
        raise BinheftError(f"{path}: --output is for this command's report; {meant}")
    if path.is_file() and path.suffix.lower() != ".png":
        with path.open("rb") as file:
            if b"\0" in file.read(4096):
                raise BinheftError(f"{path}: is a binary file, which a report will not replace")
    folder = next(parent for parent in path.absolute().parents if parent.exists())
    if not folder.is_dir():
        raise BinheftError(f"{path}: cannot write: {folder} is not a directory")
    if not path.exists() and not os.access(folder, os.W_OK):
        raise BinheftError(f"{path}: cannot write in {folder}")
    return path
