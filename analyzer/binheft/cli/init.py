"""binheft init"""

import argparse
from pathlib import Path

from binheft.cli.output import add_output_flags, emit
from binheft.config import config_in
from binheft.model.size import Companions
from binheft.reports.pages.config import config_page

EXAMPLES = (
    "binheft init build/libfoo.so",
    "binheft init dist/*.whl --config pyproject.toml",
)


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "files", nargs="+", type=Path, metavar="FILE", help="a binary, directory, wheel or zip"
    )
    parser.add_argument(
        "--config",
        type=Path,
        metavar="FILE",
        help="the file to write or add to (default: this folder's config, else binheft.toml)",
    )
    add_output_flags(parser)


def run(arguments: argparse.Namespace) -> int:
    from binheft.gate.starter import write_starter

    existing = None if arguments.config else config_in(Path())
    config = arguments.config or (existing.path if existing else Path("binheft.toml"))
    emit(config_page(write_starter(arguments.files, config, Companions())), arguments)
    return 0
