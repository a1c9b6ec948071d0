"""binheft init"""

import argparse
from pathlib import Path

from binheft.cli.output import add_output_flags, emit
from binheft.model.size import Companions
from binheft.reports.pages.config import config_page

EXAMPLES = (
    "binheft init build/libfoo.so",
    "binheft init firmware.elf --map firmware.map",
    "binheft init dist/*.whl --config pyproject.toml",
)


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "files", nargs="+", type=Path, metavar="FILE", help="a binary, folder or package"
    )
    parser.add_argument(
        "--config",
        type=Path,
        metavar="FILE",
        help="the file to write or add to (default: this folder's config, else binheft.toml)",
    )
    parser.add_argument(
        "--map", type=Path, metavar="FILE", help="the linker map, which has a firmware's regions"
    )
    add_output_flags(parser)


def run(arguments: argparse.Namespace) -> int:
    from binheft.gate.starter import write_starter

    change = write_starter(arguments.files, arguments.config, Companions(map_file=arguments.map))
    emit(config_page(change), arguments)
    return 0
