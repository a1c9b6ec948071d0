"""binheft experiment"""

import argparse
import re
from pathlib import Path

from binheft.build.commands import interrupt_on_termination
from binheft.build.toolchains import TOOLCHAINS
from binheft.cli.output import add_output_flags, emit, progress
from binheft.experiment.included import SCENARIOS
from binheft.files import write_atomically
from binheft.model.errors import BinheftError

EXAMPLES = (
    "binheft experiment",
    "binheft experiment --toolchain clang-cl",
    "binheft experiment --toolchain zig --target aarch64-macos",
    "binheft experiment --scenario zero-fill",
    "binheft experiment --config examples/onnx/binheft.toml",
)

_USUAL_OUT = Path("binheft-out")
_REPORTS = {"report.html": "html", "report.md": "markdown", "report.json": "json"}
_OUR_REPORT = rb'<title>Experiment on |<sub>binheft .* Experiment on |"checksums_agree":'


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
    parser.add_argument(
        "--out",
        type=Path,
        default=_USUAL_OUT,
        metavar="DIR",
        help="where the builds and report.html go (default: binheft-out)",
    )
    add_output_flags(parser)


def run(arguments: argparse.Namespace) -> int:
    from binheft.experiment.run import run_experiment
    from binheft.reports.pages.experiment import experiment_page
    from binheft.reports.render import render

    interrupt_on_termination()
    out = arguments.out.expanduser()
    for name in _REPORTS:
        _require_ours(out / name)
    experiment = run_experiment(
        out,
        arguments.config,
        arguments.toolchain,
        arguments.target,
        arguments.scenario,
        arguments.runs,
        progress,
        detail=lambda text: progress(text, transient=True),
    )
    document = experiment_page(experiment)
    for name, format in _REPORTS.items():
        write_atomically(out / name, render(document, format).encode())
    if out == _USUAL_OUT:
        write_atomically(out / ".gitignore", b"*\n")
    emit(document, arguments)
    if experiment.checksums_agree is False:
        raise BinheftError(f"the variants print different checksums; see {out / 'report.html'}")
    progress(f"Report: {out / 'report.html'}")
    return 0


def _require_ours(report: Path) -> None:
    """`--out .` must not cost the user a report.md of their own."""
    if report.is_file() and not re.search(_OUR_REPORT, report.read_bytes()):
        raise BinheftError(f"{report}: is not an experiment's report; give --out another folder")
