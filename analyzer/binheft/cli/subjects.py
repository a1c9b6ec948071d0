"""The flags that say what to run, and the subjects that they name."""

import argparse
import os
import re
import shlex
from collections.abc import Sequence
from itertools import takewhile
from pathlib import Path

from binheft.build.commands import split_words
from binheft.memory.locate import LIBRARY_NAME
from binheft.model.errors import BinheftError
from binheft.model.memory import MEMORY_VIEWS, MemoryOptions, Subject


def add_subject_flags(group: argparse._ArgumentGroup) -> None:
    add = group.add_argument
    add("command", nargs="*", metavar="COMMAND", help="a program and its arguments, after --")
    add("--load", type=Path, metavar="LIB", help="load this shared library or Python extension")
    add("--call", metavar="FUNCTION", help="then call this function of it, without arguments")
    add(
        "--timeout",
        type=float,
        default=MemoryOptions.timeout,
        metavar="SECONDS",
        help="give up on a run after this long (default: %(default)g)",
    )


def add_row_flags(group: argparse._ArgumentGroup, purpose: str) -> None:
    add = group.add_argument
    views = f"{purpose}, nested in this order: {', '.join(MEMORY_VIEWS)}"
    add("--by", action="append", default=[], metavar="VIEW[,VIEW...]", help=views)
    add("--match", metavar="REGEX", help="keep only rows whose name matches")
    add("--top", type=int, default=20, metavar="N", help="rows to show; 0 is all (default: 20)")


def checked_top(arguments: argparse.Namespace) -> int:
    if arguments.top < 0:
        raise BinheftError("--top takes a number of rows, or 0 for all")
    return int(arguments.top)


def subject_of(arguments: argparse.Namespace) -> Subject:
    if bool(arguments.command) == (arguments.load is not None):
        raise BinheftError("give one of: -- COMMAND, or --load LIB")
    if arguments.load is not None:
        return Subject(str(arguments.load), library=arguments.load, call=arguments.call)
    environment, words = _assignments(arguments.command)
    return Subject(
        shlex.join(arguments.command), words, call=arguments.call, environment=environment
    )


def _assignments(words: Sequence[str]) -> tuple[dict[str, str], tuple[str, ...]]:
    """The `NAME=value` words in front of a command, and the command."""
    given = list(takewhile(re.compile(r"[A-Za-z_]\w*=").match, words))
    return dict(word.split("=", 1) for word in given), tuple(words[len(given) :])


def typed_subject(line: str, call: str | None) -> Subject:
    """A command line as a shell would split it, with any `NAME=value` in front."""
    try:
        typed = [line] if os.path.isfile(line) else split_words(line)
    except BinheftError as error:
        raise BinheftError(f"{line}: {error}") from error
    environment, words = _assignments(typed)
    # Left as typed, LD_LIBRARY_PATH=$PWD/old would run the same library on both sides.
    environment = {name: _expanded(value) for name, value in environment.items()}
    words = (*map(_expanded, words[:1]), *words[1:])
    if len(words) == 1 and LIBRARY_NAME.search(words[0]):
        return Subject(line, library=Path(words[0]), call=call, environment=environment)
    return Subject(line, words, call=call, environment=environment)


def _expanded(text: str) -> str:
    return os.path.expandvars(os.path.expanduser(text))
