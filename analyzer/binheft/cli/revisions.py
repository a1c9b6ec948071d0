"""binheft compare --revisions, and the flags that it shares with binheft history."""

import argparse
from functools import partial
from pathlib import Path

from binheft.cli.output import progress
from binheft.cli.query import query_of
from binheft.model.errors import BinheftError
from binheft.reports.document import Document


def add_revision_flags(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("git revisions, built by the config's [build] command")
    group.add_argument(
        "--revisions",
        metavar="A..B",
        help="A..B; A...B to start from their merge base; or A against the working tree",
    )
    add_build_flags(group)
    group.add_argument("--heap", action="store_true", help="also count allocations and copies")


def add_build_flags(group: argparse._ArgumentGroup) -> None:
    add = group.add_argument
    add("--config", type=Path, metavar="F", help="(default: the nearest binheft.toml)")
    add("--rebuild", action="store_true", help="build again what is cached")
    add(
        "--runs",
        type=int,
        metavar="N",
        help="of the run command, a revision; 0 is none (default: 11)",
    )


def compare_revisions(arguments: argparse.Namespace) -> Document:
    # Imported here, so that a comparison of two files does not pay for them.
    from binheft.build.commands import interrupt_on_termination
    from binheft.history.bench import settings_for
    from binheft.history.compare import compare_builds
    from binheft.reports.pages.revisions import revisions_page

    query = query_of(arguments)
    if arguments.debug_file or arguments.map or arguments.arch:
        raise BinheftError("--debug-file, --map and --arch describe one binary, not a revision")
    if arguments.download:
        raise BinheftError("--download is for two files; revisions keep only the sizes of theirs")
    detail = partial(progress, transient=True)
    settings = settings_for(
        arguments.config, arguments.runs, arguments.heap, arguments.rebuild, progress, detail
    )
    interrupt_on_termination()
    pair = compare_builds(arguments.revisions, query, settings, arguments.causes is not False)
    return revisions_page(pair)
