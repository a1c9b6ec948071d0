"""binheft experiment"""

import argparse
from pathlib import Path

from binheft.build.commands import interrupt_on_termination
from binheft.build.out import REPORTS, USUAL_OUT
from binheft.build.toolchains import TOOLCHAINS
from binheft.cli.output import add_output_flags, chosen_format, emit, progress
from binheft.experiment.included import SCENARIOS
from binheft.files import write_atomically
from binheft.model.errors import BinheftError
from binheft.reports.document import Document
from binheft.reports.render import render

EXAMPLES = (
    "binheft experiment",
    "binheft experiment --toolchain clang-cl",
    "binheft experiment --toolchain zig --target aarch64-macos",
    "binheft experiment --scenario zero-fill",
    "binheft experiment --config examples/onnx/binheft.toml",
)


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--config",
        type=Path,
        metavar="FILE",
        help="the project to build (default: the nearest binheft.toml, else the included runtime)",
    )
    parser.add_argument(
        "--toolchain", metavar="NAME", help=f"{', '.join(TOOLCHAINS)} (default: the first found)"
    )
    parser.add_argument("--target", help="what zig builds for, such as aarch64-macos")
    parser.add_argument(
        "--scenario",
        metavar="NAME",
        help=f"another experiment on the included runtime: {', '.join(SCENARIOS)}",
    )
    parser.add_argument(
        "--runs", type=int, metavar="N", help="runs of each variant (default: 11; 21 in a scenario)"
    )
    add_out_flag(parser, "the builds")
    add_output_flags(parser)


def add_out_flag(parser: argparse.ArgumentParser, what: str) -> None:
    parser.add_argument(
        "--out",
        type=lambda typed: Path(typed).expanduser(),
        default=USUAL_OUT,
        metavar="DIR",
        help=f"where {what} and report.html go (default: {USUAL_OUT})",
    )


def run(arguments: argparse.Namespace) -> int:
    from binheft.experiment.run import run_experiment
    from binheft.reports.pages.experiment import experiment_page

    interrupt_on_termination()
    experiment = run_experiment(
        arguments.out,
        arguments.config,
        arguments.toolchain,
        arguments.target,
        arguments.scenario,
        arguments.runs,
        progress,
        detail=lambda text: progress(text, transient=True),
    )
    publish(experiment_page(experiment), experiment_page(experiment, brief=True), arguments)
    if experiment.checksums_agree is False:
        report = arguments.out / "report.html"
        raise BinheftError(f"the variants print different checksums; see {report}")
    return 0


def publish(whole: Document, brief: Document, arguments: argparse.Namespace) -> None:
    """Write the reports in --out, and then the one that the flags ask for."""
    for name, format in REPORTS.items():
        write_atomically(arguments.out / name, render(whole, format).encode())
    is_printed = chosen_format(arguments) == "table" and arguments.output is None
    emit(brief if is_printed else whole, arguments)
    progress(f"Report: {arguments.out / 'report.html'}")
