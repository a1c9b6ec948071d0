"""binheft history: one metric across git commits."""

import argparse
from functools import partial

from binheft.cli.output import add_output_flags, emit
from binheft.cli.revisions import add_build_flags, settings_of
from binheft.ledger.metrics import parse_metric
from binheft.model.ledger import METRICS
from binheft.model.memory import HEAP_METRICS, MEMORY_METRICS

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
        type=partial(parse_metric, plain=(*METRICS, "stripped", "flash", "ram", *MEMORY_METRICS)),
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
    from binheft.history.timeline import follow
    from binheft.reports.pages.history import history_page

    settings = settings_of(arguments, heap=arguments.metric in HEAP_METRICS)
    history = follow(arguments.span, arguments.metric, arguments.builds, settings)
    emit(history_page(history), arguments)
    return 0
