"""binheft used: which functions of which libraries a workload runs."""

import argparse
from functools import partial
from pathlib import Path

from binheft.cli.output import add_output_flags, emit, progress
from binheft.cli.subjects import add_row_flags, add_subject_flags, checked_top, subject_of
from binheft.memory.used import find_used
from binheft.model.used import UsedOptions
from binheft.reports.pages.used import used_page

EXAMPLES = (
    "binheft used -- ./app --input data.bin",
    "binheft used --module libfoo.so --by namespace,symbol --output used.html -- ./app",
    "binheft used --module libfoo.so --order-file order.txt -- ./app",
)


def configure(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("what to run")
    add_subject_flags(group)
    group.add_argument("--at-line", metavar="TEXT", help="stop when it prints TEXT, then end it")
    group = parser.add_argument_group("what to show")
    add = group.add_argument
    add(
        "--module",
        action="append",
        default=[],
        metavar="NAME",
        help="watch this program or library; may be repeated (default: all that it loads)",
    )
    add_row_flags(group, "group the code by these")
    add(
        "--order-file",
        type=Path,
        metavar="F",
        help="write the functions that ran to F, for the linker to put side by side",
    )
    add("--debug-file", type=Path, metavar="F", help="the module's debug file, or a folder of them")
    add_output_flags(parser)


def run(arguments: argparse.Namespace) -> int:
    top = checked_top(arguments)
    options = UsedOptions(
        modules=tuple(arguments.module),
        by=tuple(arguments.by),
        match=arguments.match,
        order_file=arguments.order_file,
        line=arguments.at_line or "",
        timeout=arguments.timeout,
        debug_file=arguments.debug_file,
    )
    usage = find_used(subject_of(arguments), options, partial(progress, transient=True))
    emit(used_page(usage, top), arguments)
    return 0
