"""`binheft savings`."""

import argparse
from pathlib import Path

from binheft.cli.output import add_output_flags, chosen_format, emit
from binheft.cli.query import add_companion_flags, companions_of
from binheft.graph.toolchain import LINKERS
from binheft.insights.savings import find_savings
from binheft.model.errors import BinheftError
from binheft.reports.pages.savings import savings_page

EXAMPLES = (
    "binheft savings libfoo.so",
    "binheft savings foo.whl",
    "binheft savings api.o libcore.a",
    "binheft savings libcore.a --root parse --root render",
)


def configure(parser: argparse.ArgumentParser) -> None:
    add_link_flags(parser)
    add_top_flag(parser, "items of each finding", 5)
    add_companion_flags(parser)
    add_output_flags(parser)


def run(arguments: argparse.Namespace) -> int:
    to_name, to_show = tops_of(arguments)
    savings = find_savings(
        arguments.files,
        arguments.root,
        companions_of(arguments),
        whole_archive=arguments.whole_archive,
        linker=arguments.linker,
        top=to_name,
    )
    emit(savings_page(savings, to_show), arguments)
    return 0


def add_link_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "files",
        nargs="+",
        type=Path,
        metavar="FILE",
        help="one linked binary or package, or objects and archives in link order",
    )
    add(
        "--root",
        action="append",
        default=[],
        metavar="SYMBOL",
        help="a symbol that must stay, mangled or not; may be repeated",
    )
    add("--whole-archive", action="store_true", help="load every member of the archives")
    add(
        "--linker",
        type=str.lower,
        choices=[linker.value for linker in LINKERS],
        help="what links the objects (default: bfd for GCC, lld for clang, link for MSVC)",
    )


def add_top_flag(parser: argparse.ArgumentParser, what: str, default: int) -> None:
    parser.add_argument(
        "--top",
        type=int,
        metavar="N",
        help=f"{what}, with the rest folded into one; 0 shows all "
        f"(default: {default}; all in JSON and CSV)",
    )
    parser.set_defaults(default_top=default)


def top_of(arguments: argparse.Namespace) -> int:
    if arguments.top is None:
        return 0 if chosen_format(arguments) in ("json", "csv") else int(arguments.default_top)
    if arguments.top < 0:
        raise BinheftError("--top takes a number of rows, or 0 for all")
    return int(arguments.top)


def tops_of(arguments: argparse.Namespace) -> tuple[int, int]:
    """How many rows to work out, and how many of those to show at first. HTML holds them all."""
    top = top_of(arguments)
    return (0, top) if chosen_format(arguments) == "html" else (top, 0)
