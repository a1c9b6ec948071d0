"""binheft size."""

import argparse
from pathlib import Path

from binheft.cli.output import add_output_flags, emit
from binheft.cli.query import add_query_flags, companions_of, query_of, views_to_load
from binheft.reports.pages.size import size_page
from binheft.sizing import measure_size

EXAMPLES = (
    "binheft size libfoo.so",
    "binheft size libfoo.so --by symbol --only rodata",
    "binheft size foo.dll --by class,library,symbol --top 5",
    "binheft size libfoo.a --by member --output sizes.html",
    "binheft size foo-1.0-py3-none-any.whl --download --format csv",
    "binheft size libfoo.so --by gpu,symbol",
    "binheft size firmware.elf --map firmware.map --by region,symbol",
)


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "file",
        type=Path,
        metavar="FILE",
        help="a binary, archive, snapshot, folder or package (wheel, zip, APK, tar, .deb, .conda)",
    )
    add_query_flags(parser)
    parser.add_argument(
        "--download",
        action="store_true",
        help="work out the deflated size of a binary or folder; of a package, list only its files",
    )
    parser.add_argument(
        "--config", type=Path, metavar="FILE", help="the config that gives firmware its regions"
    )
    add_output_flags(parser)


def run(arguments: argparse.Namespace) -> int:
    result = measure_size(
        arguments.file,
        query_of(arguments),
        companions_of(arguments),
        views_to_load(arguments),
        download=arguments.download,
        config=arguments.config,
    )
    emit(size_page(result, files_only=arguments.download and not arguments.by), arguments)
    return 0
