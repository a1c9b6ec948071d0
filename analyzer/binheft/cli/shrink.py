"""binheft shrink"""

import argparse
from pathlib import Path

from binheft.build.commands import interrupt_on_termination
from binheft.build.toolchains import TOOLCHAINS
from binheft.cli.experiment import add_out_flag, publish
from binheft.cli.output import add_output_flags, progress
from binheft.levers.lever import Risk
from binheft.model.shrink import MOST_BUILDS

EXAMPLES = (
    "binheft shrink",
    "binheft shrink --allow interposition,function-addresses,exports",
    "binheft shrink --artifact libfoo.so --check 'make check'",
    "binheft shrink --run './app bench' --max-slowdown 5%",
    "binheft shrink --run './app bench' --metric rss",
)


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "--config",
        type=Path,
        metavar="FILE",
        help="how to build (default: the nearest binheft.toml, else the build system found here)",
    )
    add("--metric", default="stripped", metavar="M", help="any of the gate's (default: stripped)")
    add(
        "--allow",
        action="append",
        default=[],
        metavar="RISK,...",
        help=f"what may change for the program: {', '.join(Risk)}, or all",
    )
    add(
        "--check",
        metavar="COMMAND",
        help="the tests that each step must pass, or none (default: the build system's own)",
    )
    add("--run", metavar="COMMAND", help="a workload, for time, memory and its checksum line")
    add(
        "--max-slowdown",
        metavar="PERCENT",
        help="reject a step after which the run is slower by more",
    )
    add(
        "--builds",
        type=int,
        default=MOST_BUILDS,
        metavar="N",
        help=f"the most full compiles, with the first and the last (default: {MOST_BUILDS})",
    )
    add("--artifact", metavar="NAME", help="the file to shrink, if the build makes several")
    add("--build-system", metavar="NAME", help="cargo, cmake, meson, make or configure")
    add("--toolchain", metavar="NAME", help=f"{', '.join(TOOLCHAINS)} (default: the build's own)")
    add_out_flag(parser, "the recipe, the best build")
    add_output_flags(parser)


def run(arguments: argparse.Namespace) -> int:
    from binheft.reports.pages.shrink import shrink_page
    from binheft.shrink.run import run_shrink

    interrupt_on_termination()
    try:
        result = run_shrink(
            arguments.out,
            arguments.config,
            metric=arguments.metric,
            allow=arguments.allow,
            check=arguments.check,
            run=arguments.run,
            max_slowdown=arguments.max_slowdown,
            builds=arguments.builds,
            artifact=arguments.artifact,
            build_system=arguments.build_system,
            toolchain=arguments.toolchain,
            progress=progress,
            detail=lambda text: progress(text, transient=True),
        )
    except KeyboardInterrupt:
        progress("Run the same command again to go on from here.")
        raise
    publish(shrink_page(result), shrink_page(result, brief=True), arguments)
    return 0
