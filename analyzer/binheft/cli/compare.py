"""binheft compare."""

import argparse
from pathlib import Path

from binheft.cli.output import add_output_flags, chosen_format, emit
from binheft.cli.query import (
    add_query_flags,
    companions_of,
    earlier_companions_of,
    query_of,
    views_to_load,
)
from binheft.cli.revisions import add_revision_flags, compare_revisions
from binheft.comparing import compare_files
from binheft.model.errors import BinheftError
from binheft.reports.pages.compare import compare_page

EXAMPLES = (
    "binheft compare old/libfoo.so new/libfoo.so",
    "binheft compare old.dll new.dll --by library,symbol --only rodata",
    "binheft compare old.so new.so --by inlined --causes",
    "binheft compare baseline.binheft libfoo.so --output change.html",
    "binheft compare --revisions main..HEAD --format markdown",
)


def configure(parser: argparse.ArgumentParser) -> None:
    what = "a binary, archive, snapshot, folder, wheel or other package"
    parser.add_argument("before", type=Path, nargs="?", metavar="BEFORE", help=what)
    parser.add_argument(
        "after",
        type=Path,
        nargs="?",
        metavar="AFTER",
        help="the same. Give --debug-file or --map twice, for BEFORE and AFTER; once is for AFTER",
    )
    add_query_flags(parser)
    parser.add_argument(
        "--causes",
        action=argparse.BooleanOptionalAction,
        help="trace the change to the edits, flags and dependencies behind it (default: for "
        "revisions, and for files small enough that it is quick)",
    )
    parser.add_argument(
        "--download", action="store_true", help="also compare the deflated size of binaries"
    )
    add_revision_flags(parser)
    add_output_flags(parser)


def run(arguments: argparse.Namespace) -> int:
    query = query_of(arguments)
    files = [path for path in (arguments.before, arguments.after) if path]
    if len(files) != (0 if arguments.revisions else 2):
        raise BinheftError("compare takes either two files, BEFORE and AFTER, or --revisions A..B")
    if arguments.revisions:
        emit(compare_revisions(arguments), arguments)
        return 0
    given = {
        "rebuild": arguments.rebuild,
        "runs": arguments.runs is not None,
        "heap": arguments.heap,
    }
    for flag in filter(given.get, given):
        raise BinheftError(f"--{flag} is for --revisions; 'binheft memory' runs two files")
    compared = compare_files(
        files[0],
        files[1],
        query,
        views_to_load(arguments),
        (earlier_companions_of(arguments), companions_of(arguments)),
        causes=arguments.causes,
        is_report=chosen_format(arguments) == "html",
        download=arguments.download,
        config=arguments.config,
    )
    emit(compare_page(*compared, files_only=arguments.download and not query.by), arguments)
    return 0
