"""binheft memory: the memory and time of a command or a library, or of two compared."""

import argparse
from functools import partial

from binheft.cli.output import add_output_flags, emit, progress
from binheft.cli.subjects import (
    add_row_flags,
    add_subject_flags,
    checked_top,
    subject_of,
    typed_subject,
)
from binheft.memory.comparison import compare_measurements
from binheft.memory.measure import measure_fully
from binheft.model.errors import BinheftError
from binheft.model.memory import MemoryOptions, Subject
from binheft.reports.pages.memory import memory_comparison_page, memory_page

EXAMPLES = (
    "binheft memory -- ./app --input data.bin",
    "binheft memory --load libfoo.so --by section,symbol --top 5",
    "binheft memory --heap --before './old/app' --after './new/app'",
    "binheft memory --at-line 'listening on' --by module -- ./server",
)


def configure(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("what to measure")
    add_subject_flags(group)
    add = group.add_argument
    add("--before", metavar="COMMAND", help="compare this command line, or library...")
    add("--after", metavar="COMMAND", help="...with this one, in interleaved runs")
    group = parser.add_argument_group("how")
    add = group.add_argument
    add("--runs", type=int, default=MemoryOptions.runs, metavar="N", help="(default: %(default)s)")
    add("--heap", action="store_true", help="also show who holds the heap, and who allocates")
    add_row_flags(group, "show whose the resident memory is")
    checkpoint = group.add_mutually_exclusive_group().add_argument
    checkpoint(
        "--at", type=str.lower, choices=("exit", "peak"), help="when to read it (default: exit)"
    )
    checkpoint("--at-line", metavar="TEXT", help="read it when it prints TEXT, then end it")
    add("--no-trace", action="store_true", help="for programs that cannot run under ptrace")
    add_output_flags(parser)


def run(arguments: argparse.Namespace) -> int:
    top = checked_top(arguments)
    options = MemoryOptions(
        runs=arguments.runs,
        heap=arguments.heap,
        by=",".join(arguments.by),
        at="line" if arguments.at_line is not None else arguments.at or "exit",
        line=arguments.at_line or "",
        timeout=arguments.timeout,
        trace=not arguments.no_trace,
        match=arguments.match,
    )
    results = measure_fully(_subjects(arguments), options, partial(progress, transient=True))
    if len(results) == 1:
        emit(memory_page(results[0], top), arguments)
    else:
        emit(memory_comparison_page(compare_measurements(*results), top), arguments)
    return 0


def _subjects(arguments: argparse.Namespace) -> list[Subject]:
    pair = [arguments.before, arguments.after]
    compared = pair != [None, None]
    if bool(arguments.command) + (arguments.load is not None) + compared != 1:
        raise BinheftError("give one of: -- COMMAND, --load LIB, or --before and --after")
    if compared and None in pair:
        raise BinheftError("--before and --after go together")
    if compared:
        return [typed_subject(line, arguments.call) for line in pair]
    return [subject_of(arguments)]
