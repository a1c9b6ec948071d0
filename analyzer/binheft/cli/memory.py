"""binheft memory: the memory and time of a command or a library, or of two compared."""

import argparse
import os
import re
import shlex
from collections.abc import Sequence
from functools import partial
from itertools import takewhile
from pathlib import Path

from binheft.build.commands import split_words
from binheft.cli.output import add_output_flags, emit, progress
from binheft.memory.comparison import compare_measurements
from binheft.memory.launch import LIBRARY_NAME
from binheft.memory.measure import measure
from binheft.model.errors import BinheftError, suggestion
from binheft.model.memory import MEMORY_VIEWS, MemoryOptions, Subject
from binheft.reports.pages.memory import memory_comparison_page, memory_page

EXAMPLES = (
    "binheft memory -- ./app --input data.bin",
    "binheft memory --load libfoo.so --by section",
    "binheft memory --heap --before './old/app' --after './new/app'",
    "binheft memory --at-line 'listening on' --by module -- ./server",
)


def configure(parser: argparse.ArgumentParser) -> None:
    defaults = MemoryOptions()
    add = parser.add_argument_group("what to measure").add_argument
    add("command", nargs="*", metavar="COMMAND", help="a program and its arguments, after --")
    add("--load", type=Path, metavar="LIB", help="load this shared library in a small host")
    add("--call", metavar="FUNCTION", help="then call this function of it, without arguments")
    add("--before", metavar="COMMAND", help="compare this command line, or library...")
    add("--after", metavar="COMMAND", help="...with this one, in interleaved runs")
    group = parser.add_argument_group("how")
    add = group.add_argument
    add("--runs", type=int, default=defaults.runs, metavar="N", help="(default: %(default)s)")
    add("--heap", action="store_true", help="also count allocations, zeroing and copies, by caller")
    add("--by", type=_view, choices=MEMORY_VIEWS, help="show whose the resident memory is")
    add("--top", type=int, default=20, metavar="N", help="rows to show; 0 is all (default: 20)")
    checkpoint = group.add_mutually_exclusive_group().add_argument
    checkpoint(
        "--at", type=str.lower, choices=("exit", "peak"), help="when to read it (default: exit)"
    )
    checkpoint("--at-line", metavar="TEXT", help="read it when it prints TEXT, then end it")
    add(
        "--timeout",
        type=float,
        default=defaults.timeout,
        metavar="SECONDS",
        help="give up on a run after this long (default: %(default)g)",
    )
    add("--no-trace", action="store_true", help="for programs that cannot run under ptrace")
    add_output_flags(parser)


def run(arguments: argparse.Namespace) -> int:
    if arguments.top < 0:
        raise BinheftError("--top takes a number of rows, or 0 for all")
    options = MemoryOptions(
        runs=arguments.runs,
        heap=arguments.heap,
        by=arguments.by,
        at="line" if arguments.at_line is not None else arguments.at or "exit",
        line=arguments.at_line or "",
        timeout=arguments.timeout,
        trace=not arguments.no_trace,
    )
    subjects = _subjects(arguments)
    if arguments.call and not all(subject.library for subject in subjects):
        raise BinheftError("--call names a function of a library, so it needs --load")
    results = measure(subjects, options, partial(progress, transient=True))
    for result in results:
        if result.not_run is not None:
            raise BinheftError(f"{result.name}: not run: {result.not_run}")
        if result.no_heap is not None:
            raise BinheftError(f"{result.name}: --heap: {result.no_heap}")
    if len(results) == 1:
        emit(memory_page(results[0], arguments.top), arguments)
    else:
        emit(memory_comparison_page(compare_measurements(*results), arguments.top), arguments)
    return 0


def _view(typed: str) -> str:
    view = typed.strip().lower()
    if view not in MEMORY_VIEWS:
        raise BinheftError(f"unknown view '{typed}'; {suggestion(typed, MEMORY_VIEWS)}")
    return view


def _subjects(arguments: argparse.Namespace) -> list[Subject]:
    pair = [arguments.before, arguments.after]
    compared = pair != [None, None]
    if bool(arguments.command) + (arguments.load is not None) + compared != 1:
        raise BinheftError("give one of: -- COMMAND, --load LIB, or --before and --after")
    if compared and None in pair:
        raise BinheftError("--before and --after go together")
    if compared:
        return [_typed_subject(line, arguments.call) for line in pair]
    if arguments.load is not None:
        return [Subject(str(arguments.load), library=arguments.load, call=arguments.call)]
    environment, words = _assignments(arguments.command)
    return [Subject(shlex.join(arguments.command), words, environment=environment)]


def _assignments(words: Sequence[str]) -> tuple[dict[str, str], tuple[str, ...]]:
    """The `NAME=value` words in front of a command, and the command."""
    given = list(takewhile(re.compile(r"[A-Za-z_]\w*=").match, words))
    return dict(word.split("=", 1) for word in given), tuple(words[len(given) :])


def _typed_subject(line: str, call: str | None) -> Subject:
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
    return Subject(line, words, environment=environment)


def _expanded(text: str) -> str:
    return os.path.expandvars(os.path.expanduser(text))
