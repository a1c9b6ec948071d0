"""binheft compare --revisions, and the flags that it shares with binheft history."""

from __future__ import annotations

import argparse
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from binheft.cli.output import progress
from binheft.cli.query import query_of
from binheft.model.errors import BinheftError
from binheft.reports.document import Document

if TYPE_CHECKING:
    from binheft.history.bench import Settings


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


def settings_of(arguments: argparse.Namespace, heap: bool) -> Settings:
    # Imported here, so that a comparison of two files does not pay for them.
    from binheft.build.commands import interrupt_on_termination
    from binheft.config import find_config
    from binheft.history.bench import Settings
    from binheft.model.memory import MAX_RUNS, MemoryOptions

    runs = MemoryOptions().runs if arguments.runs is None else arguments.runs
    if not 0 <= runs <= MAX_RUNS:
        raise BinheftError(f"--runs takes a number from 0 to {MAX_RUNS}")
    if heap and not runs:
        raise BinheftError("the heap is counted by running the program, so --runs cannot be 0")
    config = find_config(arguments.config)
    if config is None:
        raise BinheftError("no binheft.toml here: its [build] table says how to build a revision")
    interrupt_on_termination()
    memory = MemoryOptions(runs=runs, heap=heap) if runs else None
    return Settings(config, memory, arguments.rebuild, progress, partial(progress, transient=True))


def compare_revisions(arguments: argparse.Namespace) -> Document:
    from binheft.history.compare import compare_builds
    from binheft.reports.pages.revisions import revisions_page

    query = query_of(arguments)
    if arguments.debug_file or arguments.map or arguments.arch:
        raise BinheftError("--debug-file, --map and --arch describe one binary, not a revision")
    if arguments.download:
        raise BinheftError("--download is for two files; revisions keep only the sizes of theirs")
    settings = settings_of(arguments, arguments.heap)
    pair = compare_builds(arguments.revisions, query, settings, arguments.causes is not False)
    return revisions_page(pair)
