"""`binheft why`."""

import argparse

from binheft.cli.output import add_output_flags, emit
from binheft.cli.query import add_companion_flags, companions_of
from binheft.cli.savings import add_link_flags, add_top_flag, tops_of
from binheft.graph.program import LinkOptions
from binheft.insights.why import explain
from binheft.reports.pages.why import why_page

EXAMPLES = (
    "binheft why libfoo.so foo::kTable",
    'binheft why libfoo.so "Computes the matrix product"',
    "binheft why api.o libcore.a crc_table",
)


def configure(parser: argparse.ArgumentParser) -> None:
    add_link_flags(parser)
    parser.add_argument(
        "symbol",
        metavar="SYMBOL",
        help="a name, mangled or not, a part of one, an address, or a piece of a string's text",
    )
    add_top_flag(parser, "rows of each list", 10)
    add_companion_flags(parser)
    add_output_flags(parser)


def run(arguments: argparse.Namespace) -> int:
    options = LinkOptions(arguments.root, arguments.whole_archive, arguments.linker)
    to_name, to_show = tops_of(arguments)
    why = explain(arguments.files, arguments.symbol, companions_of(arguments), options, to_name)
    emit(why_page(why, to_show), arguments)
    return 0
