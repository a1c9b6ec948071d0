"""binheft compare."""

import argparse
from pathlib import Path

from binheft.cli.output import add_output_flags, emit
from binheft.cli.query import (
    add_query_flags,
    companions_of,
    earlier_companions_of,
    query_of,
    views_to_load,
)
from binheft.cli.revisions import add_revision_flags, compare_revisions
from binheft.ledger.comparison import compare_ledgers
from binheft.ledger.load import load_pair
from binheft.model.errors import BinheftError
from binheft.reports.pages.compare import compare_page

EXAMPLES = (
    "binheft compare old/libfoo.so new/libfoo.so",
    "binheft compare old.dll new.dll --by library,symbol --only rodata",
    "binheft compare baseline.binheft libfoo.so --output change.html",
    "binheft compare --revisions main..HEAD --format markdown",
)


def configure(parser: argparse.ArgumentParser) -> None:
    what = "a binary, archive, snapshot, folder, wheel or zip"
    parser.add_argument("before", type=Path, nargs="?", metavar="BEFORE", help=what)
    parser.add_argument(
        "after",
        type=Path,
        nargs="?",
        metavar="AFTER",
        help="the same. Give --debug-file or --map twice, for BEFORE and AFTER; once is for AFTER",
    )
    add_query_flags(parser)
    add_revision_flags(parser)
    add_output_flags(parser)


def run(arguments: argparse.Namespace) -> int:
    query = query_of(arguments)
    files = [path for path in (arguments.before, arguments.after) if path]
    if len(files) != (0 if arguments.revisions else 2):
        raise BinheftError("compare takes either two files, BEFORE and AFTER, or --revisions A..B")
    given = [flag for flag in ("config", "rebuild", "runs", "heap") if getattr(arguments, flag)]
    if given and not arguments.revisions:
        raise BinheftError(f"--{given[0]} is for --revisions; 'binheft memory' runs two files")
    if arguments.revisions:
        emit(compare_revisions(arguments), arguments)
    else:
        pair = load_pair(
            files[0],
            files[1],
            companions_of(arguments),
            views_to_load(arguments),
            earlier_companions_of(arguments),
        )
        emit(compare_page(compare_ledgers(*pair, query)), arguments)
    return 0
