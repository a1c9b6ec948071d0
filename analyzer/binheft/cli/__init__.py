"""The command line: one module a command, and the one place where errors become exit codes."""

import argparse
import gc
import importlib
import io
import os
import signal
import sys
from collections.abc import Collection, Sequence
from itertools import pairwise
from typing import NoReturn

from binheft.model.errors import BinheftError, suggestion

# Each names a module here that has EXAMPLES, `configure(parser)` and `run(arguments) -> int`.
COMMANDS = {
    "size": "show where a binary's bytes are",
    "compare": "show what changed between two binaries or git revisions",
    "strings": "list string literals, and the doc strings that survived a change",
    "savings": "list what could be removed, and how",
    "shrink": "make a library or program smaller by real builds, and prove it",
    "why": "show the chain of references that keeps a symbol",
    "memory": "measure a program's or library's memory and time",
    "used": "show which functions a workload runs, and order them to cut memory",
    "experiment": "build variants of a project and compare their size and memory",
    "snapshot": "save a binary's measurements, to stand in for it later",
    "history": "follow a metric across git commits",
    "gate": "check a build against size budgets",
    "init": "write a binheft.toml with budgets from today's sizes",
    "completion": "print a shell completion script",
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise BinheftError(f"{message} (see '{self.prog} --help')")


def build_parser(commands: Collection[str] = COMMANDS) -> argparse.ArgumentParser:
    """The parser, with the flags of `commands` only: importing the others would cost time."""
    from binheft import __version__

    parser = _Parser(
        prog="binheft",
        description="Why is this native library so big, and what did my change do to it?",
        epilog="examples:\n  binheft size libfoo.so --by symbol\n  binheft compare old.dll new.dll",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=f"binheft {__version__}")
    subparsers = parser.add_subparsers(dest="subcommand", metavar="COMMAND", required=True)
    # Only help and errors list the other commands, and each parser takes time to make.
    for name in commands if set(commands) <= set(COMMANDS) else COMMANDS:
        summary = COMMANDS[name]
        subparser = subparsers.add_parser(
            name,
            help=summary,
            description=f"{summary[0].upper()}{summary[1:]}.",
            formatter_class=argparse.RawDescriptionHelpFormatter,
            # An abbreviation that works today would break when a flag is added.
            allow_abbrev=False,
        )
        if name in commands:
            module = importlib.import_module(f"binheft.cli.{name}")
            subparser.epilog = "examples:\n" + "\n".join(f"  {line}" for line in module.EXAMPLES)
            module.configure(subparser)
            subparser.set_defaults(handler=module.run)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command. Returns 0 for success, 1 for over budget, 2 when it could not be done."""
    words = list(sys.argv[1:] if argv is None else argv) or ["--help"]
    # A closed stream, as after `>&-`, is None.
    sys.stdout = sys.stdout or io.TextIOWrapper(io.FileIO(os.devnull, "w"))
    sys.stderr = sys.stderr or io.TextIOWrapper(io.FileIO(os.devnull, "w"))
    if os.name == "nt" and "PYTHONIOENCODING" not in os.environ:
        # Redirected text would be in the local code page, which lacks most of Unicode.
        for stream in (sys.stdout, sys.stderr):
            if isinstance(stream, io.TextIOWrapper):
                stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    try:
        if words[0] not in COMMANDS and not words[0].startswith("-"):
            raise BinheftError(f"unknown command '{words[0]}'; {suggestion(words[0], COMMANDS)}")
        arguments = _parse(_quickly_imported(words[0]), words)
        status: int = arguments.handler(arguments)
        sys.stdout.flush()
        return status
    except BinheftError as error:
        return _fail(str(error), error.detail)
    except BrokenPipeError:
        # The reader has all it wants, as with `| head`. Keep the exit-time flush quiet too.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    except OSError as error:
        return _fail(f"{error.filename}: {error.strerror}" if error.filename else str(error))
    except MemoryError:
        return _fail("out of memory")
    except KeyboardInterrupt:
        _fail("interrupted")
        return 128 + signal.SIGINT
    except Exception as error:
        import traceback

        # Python would exit with 1, which means "over budget".
        if os.environ.get("BINHEFT_TRACEBACK"):
            traceback.print_exc()
        place = traceback.extract_tb(error.__traceback__)[-1]
        return _fail(
            f"a fault in binheft, not in your input: {error!r} at "
            f"{os.path.basename(place.filename)}:{place.lineno}; BINHEFT_TRACEBACK=1 shows more"
        )


def _parse(parser: argparse.ArgumentParser, words: list[str]) -> argparse.Namespace:
    """Files may stand between flags, which argparse allows only in a parser with no commands."""
    if words[0] in COMMANDS and "--" not in words:
        (commands,) = [a for a in parser._actions if isinstance(a, argparse._SubParsersAction)]
        own: argparse.ArgumentParser = commands.choices[words[0]]
        return own.parse_intermixed_args(_expanded(own, words) if os.name == "nt" else words[1:])
    return parser.parse_args(words)


def _expanded(parser: argparse.ArgumentParser, words: list[str]) -> list[str]:
    """The words after the command. Windows' shells leave `*.dll` to the program."""
    import glob

    valued = {flag for a in parser._actions if a.nargs != 0 for flag in a.option_strings}
    expanded = []
    for previous, word in pairwise(words):
        is_pattern = {"*", "?"} & set(word) and previous not in valued
        found = sorted(glob.glob(word.replace("[", "[[]"))) if is_pattern else []
        expanded += found or [word]
    return expanded


def _quickly_imported(command: str) -> argparse.ArgumentParser:
    # We do no linear algebra, and starting its threads doubles the cost of importing numpy.
    threads_were_unset = "OPENBLAS_NUM_THREADS" not in os.environ
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Modules are never garbage, so searching them for it, now or at exit, is wasted.
    gc.disable()
    try:
        importlib.import_module("numpy")
        return build_parser([command])
    finally:
        gc.freeze()
        gc.enable()
        if threads_were_unset:
            # The programs that we build and measure must not inherit it.
            del os.environ["OPENBLAS_NUM_THREADS"]


def _fail(message: str, detail: str = "") -> int:
    from binheft.reports.text import printable

    lines = [f"binheft: {message}", *(f"  | {line}" for line in detail.splitlines())]
    print("\n".join(map(printable, lines)), file=sys.stderr)
    return 2
