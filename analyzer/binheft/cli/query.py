"""The flags that choose views, rows and debug information."""

import argparse
from pathlib import Path

from binheft.cli.output import chosen_format
from binheft.ledger.load import is_search_folder
from binheft.ledger.selection import checked_query
from binheft.model.ledger import CLASSES
from binheft.model.size import VIEWS, Companions, Explain, Needs, Query


def add_query_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--by",
        action="append",
        metavar="VIEW[,VIEW...]",
        help=f"group by these, nested in this order: {', '.join(VIEWS)} (default: section)",
    )
    parser.add_argument(
        "--only",
        action="append",
        metavar="CLASS[,CLASS...]",
        help=f"keep only these classes: {', '.join(CLASSES)}, global_data",
    )
    parser.add_argument("--match", metavar="REGEX", help="keep only rows whose name matches")
    parser.add_argument(
        "--top",
        type=int,
        default=Query().top,
        metavar="N",
        help="rows at each level, the rest folded into one; 0 shows all (default: %(default)s)",
    )
    add_companion_flags(parser)


def add_companion_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--debug-file",
        type=Path,
        action="append",
        metavar="F",
        help="the PDB, dSYM or separate debug file, or a folder that holds it",
    )
    parser.add_argument(
        "--map", type=Path, action="append", metavar="F", help="the linker's map file"
    )
    parser.add_argument("--arch", metavar="A", help="one slice of a fat Mach-O file")


def query_of(arguments: argparse.Namespace) -> Query:
    return checked_query(arguments.by or (), arguments.only or (), arguments.match, arguments.top)


def companions_of(arguments: argparse.Namespace) -> Companions:
    """Those of the only binary, or of the later of two."""
    return Companions(
        (arguments.debug_file or [None])[-1], (arguments.map or [None])[-1], arguments.arch
    )


def earlier_companions_of(arguments: argparse.Namespace) -> Companions:
    """A flag given twice is for BEFORE and then AFTER. One folder serves both."""
    debug_files, maps = arguments.debug_file or [], arguments.map or []
    debug_files = debug_files[:-1] or [path for path in debug_files if is_search_folder(path)]
    return Companions(next(iter(debug_files), None), next(iter(maps[:-1]), None), arguments.arch)


def views_to_load(arguments: argparse.Namespace) -> Needs:
    """An HTML report can be explored down to symbols, and JSON has a field for the share."""
    output = chosen_format(arguments)
    views = (*query_of(arguments).by, *["symbol"] * (output == "html"))
    return Needs(views, Explain.YES if output == "json" else Explain.IF_QUICK)
