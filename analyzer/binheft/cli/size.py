"""binheft size."""

import argparse
from pathlib import Path

from binheft.cli.output import add_output_flags, emit
from binheft.cli.query import add_query_flags, companions_of, query_of, views_to_load
from binheft.ledger.load import load_ledger
from binheft.ledger.views import size_result
from binheft.reports.pages.size import size_page

EXAMPLES = (
    "binheft size libfoo.so",
    "binheft size libfoo.so --by symbol --only rodata",
    "binheft size foo.dll --by class,library,symbol --top 5",
    "binheft size libfoo.a --by member --output sizes.html",
)


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "file", type=Path, metavar="FILE", help="a binary, archive, snapshot, folder, wheel or zip"
    )
    add_query_flags(parser)
    add_output_flags(parser)


def run(arguments: argparse.Namespace) -> int:
    query = query_of(arguments)
    ledger = load_ledger(arguments.file, companions_of(arguments), views_to_load(arguments))
    emit(size_page(size_result(ledger, query)), arguments)
    return 0
