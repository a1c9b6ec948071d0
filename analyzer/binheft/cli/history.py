"""binheft history: one metric across git commits."""

import argparse
from functools import partial

from binheft.cli.output import add_output_flags, emit, progress
from binheft.cli.revisions import add_build_flags

EXAMPLES = (
    "binheft history v1.0..main",
    "binheft history HEAD~20..HEAD --metric rodata --output history.html",
    "binheft history main..feature --metric private",
)


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "span", metavar="A..B", help="the commits; A alone ends at the working tree"
    )
    parser.add_argument(
        "--metric",
        default="file",
        help="file, stripped, vm, a class, global_data, flash, ram, section:NAME, or a metric of "
        "'binheft memory' (default: file)",
    )
    parser.add_argument(
        "--builds",
        type=int,
        default=30,
        metavar="N",
        help="build at most N revisions, evenly spaced; 0 is all (default: %(default)s)",
    )
    add_build_flags(parser.add_argument_group("building"))
    add_output_flags(parser)


def run(arguments: argparse.Namespace) -> int:
    from binheft.build.commands import interrupt_on_termination
    from binheft.history.timeline import follow
    from binheft.reports.pages.history import history_page

    interrupt_on_termination()
    history = follow(
        arguments.span,
        arguments.metric,
        arguments.builds,
        arguments.config,
        arguments.runs,
        arguments.rebuild,
        progress,
        partial(progress, transient=True),
    )
    emit(history_page(history), arguments)
    return 0
