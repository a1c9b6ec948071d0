"""`binheft strings`."""

import argparse
from pathlib import Path

from binheft.cli.output import add_output_flags, emit
from binheft.cli.query import add_companion_flags, companions_of
from binheft.cli.savings import add_top_flag, top_of
from binheft.insights.strings import compare_strings, list_strings
from binheft.reports.pages.strings import strings_page

EXAMPLES = (
    "binheft strings libfoo.so",
    "binheft strings libfoo.so --docs --source src",
    "binheft strings with-docs.dll without-docs.dll --docs",
)


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("file", type=Path, metavar="FILE", help="a binary, object, archive or package")
    add("after", nargs="?", type=Path, metavar="AFTER", help="a later build, to see what survived")
    add("--docs", action="store_true", help="keep only documentation")
    add(
        "--source", type=Path, metavar="DIR", help="find each literal in the C and C++ sources here"
    )
    add_top_flag(parser, "rows of each table", 20)
    add_companion_flags(parser)
    add_output_flags(parser)


def run(arguments: argparse.Namespace) -> int:
    top = top_of(arguments)
    options = (companions_of(arguments), arguments.docs, arguments.source)
    if arguments.after is None:
        result = list_strings(arguments.file, *options)
    else:
        result = compare_strings(arguments.file, arguments.after, *options)
    emit(strings_page(result, top), arguments)
    return 0
