"""binheft snapshot"""

import argparse
from functools import partial
from pathlib import Path

from binheft.cli.output import emit, progress
from binheft.cli.query import add_companion_flags, companions_of
from binheft.gate.record import save_snapshot
from binheft.reports.pages.snapshot import snapshot_page
from binheft.reports.render import FORMATS

EXAMPLES = (
    "binheft snapshot build/libfoo.so --output main.binheft",
    "binheft snapshot --output main.binheft    # what the config's budgets measure",
    "binheft compare main.binheft build/libfoo.so --by symbol",
)


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "files",
        nargs="*",
        type=Path,
        metavar="FILE",
        help="a binary, folder or package (default: what the config's budgets measure)",
    )
    parser.add_argument(
        "-o", "--output", type=Path, required=True, metavar="FILE", help="the snapshot to write"
    )
    parser.add_argument("--config", type=Path, metavar="FILE", help="the config to read")
    parser.add_argument(
        "--memory", action="store_true", help="load each FILE and record its resident memory"
    )
    parser.add_argument("--heap", action="store_true", help="and record its heap counts too")
    parser.add_argument(
        "--download",
        action="store_true",
        help="record the deflated size of large binaries and of folders too",
    )
    parser.add_argument(
        "--allow-empty",
        action="store_true",
        help="succeed even if no path of the config matches, as before a library's first commit",
    )
    add_companion_flags(parser)
    parser.add_argument(
        "--format",
        type=str.lower,
        choices=list(FORMATS),
        metavar="FORMAT",
        help=f"of the summary on stdout: {', '.join(FORMATS)}",
    )


def run(arguments: argparse.Namespace) -> int:
    saved = save_snapshot(
        arguments.files,
        arguments.output,
        companions_of(arguments),
        arguments.config,
        partial(progress, transient=True),
        memory=arguments.memory,
        heap=arguments.heap,
        download=arguments.download,
        allow_empty=arguments.allow_empty,
    )
    emit(snapshot_page(saved), argparse.Namespace(format=arguments.format or "table", output=None))
    return 0
