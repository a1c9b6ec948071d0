"""binheft gate"""

import argparse
import os
import sys
from functools import partial
from pathlib import Path

from binheft.cli.output import add_output_flags, chosen_format, emit, progress
from binheft.cli.query import add_companion_flags, companions_of
from binheft.gate.check import run_gate
from binheft.gate.rules import gather_rules
from binheft.gate.update import update_rules
from binheft.model.errors import BinheftError
from binheft.model.gate import BAN_KINDS, LIMITS, GateResult
from binheft.reports.document import Document
from binheft.reports.github import annotations
from binheft.reports.gitlab import metrics_report
from binheft.reports.junit import junit_report
from binheft.reports.pages.config import config_page
from binheft.reports.pages.gate import gate_page
from binheft.reports.render import render

EXAMPLES = (
    "binheft gate                              # the budgets of binheft.toml",
    "binheft gate libfoo.so --max file=2MiB --forbid import=printf",
    "binheft gate libfoo.so --baseline main.binheft --max-growth rodata=2%",
    "binheft gate firmware.elf --map firmware.map --max region:FLASH=90%",
    "binheft gate app.apk --max download=20MB --forbid alignment-below=16k",
    "binheft gate --github --also junit=size.xml",
    "binheft gate --update",
)
_FORMATS = {"junit": ".xml", "gitlab": ""}
_EXIT_CODES = {"fail": 1, "unknown": 2}
_LIMIT_HELP = {
    "max": "fail above this size, or N%% of a region",
    "max_growth": "fail above this growth since the baseline, a size or N%%",
    "warn": "warn above this size",
    "warn_growth": "warn above this growth",
}


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "files",
        nargs="*",
        type=_named_path,
        metavar="FILE",
        help="a binary, snapshot, folder or package (default: the config's paths)",
    )
    parser.add_argument("--config", type=Path, metavar="FILE", help="the config to read")
    parser.add_argument(
        "--baseline", type=_named_path, metavar="FILE", help="the earlier build, or its snapshot"
    )
    parser.add_argument(
        "--since",
        metavar="COMMIT",
        help="read Binary-Size trailers from the commits after this one (default: the last commit)",
    )
    parser.add_argument(
        "--update",
        action="store_true",
        help="move the config's max and warn limits, and its baseline, to today's sizes",
    )
    rules = parser.add_argument_group("rules without a config (each may be repeated)")
    for limit, meaning in _LIMIT_HELP.items():
        flag = f"--{limit.replace('_', '-')}"
        rules.add_argument(flag, action="append", default=[], metavar="METRIC=SIZE", help=meaning)
    rules.add_argument(
        "--forbid",
        action="append",
        default=[],
        metavar="KIND=PATTERN",
        help=f"fail on a matching {', '.join(BAN_KINDS)}",
    )
    add_companion_flags(parser)
    add_output_flags(parser, _FORMATS)
    ci = parser.add_argument_group("CI")
    ci.add_argument(
        "--also",
        action="append",
        default=[],
        type=_further_report,
        metavar="FORMAT=FILE",
        help="write one more report; may be repeated",
    )
    ci.add_argument(
        "--github", action="store_true", help="add annotations and the step summary on GitHub"
    )


def run(arguments: argparse.Namespace) -> int:
    limits = {limit: getattr(arguments, limit) for limit in LIMITS}
    if arguments.update and (any(limits.values()) or arguments.forbid or arguments.baseline):
        raise BinheftError("--update moves the config's limits and baseline, not those of flags")
    rules = gather_rules(
        arguments.config, arguments.files, limits, arguments.forbid, arguments.baseline
    )
    companions = companions_of(arguments)
    report = partial(progress, transient=True)
    if arguments.update:
        emit(config_page(update_rules(rules, arguments.files, companions, report)), arguments)
        return 0
    result = run_gate(rules, arguments.files, companions, arguments.since, report)
    page = gate_page(result)
    own_formats = {
        "junit": partial(junit_report, result),
        "gitlab": partial(metrics_report, result),
    }
    # On a terminal, such a report would only repeat the line below.
    is_bare = len(result.unknown) == len(result.outcomes) and not arguments.output
    shown = [] if is_bare and chosen_format(arguments) == "table" else [arguments]
    for flags in (*shown, *arguments.also):
        emit(page, flags, own_formats)
    if arguments.github:
        _tell_github(result, page)
    if reasons := list(dict.fromkeys(map(str, result.unknown))):
        progress(f"binheft: {reasons[0]}" + f" (and {len(reasons) - 1} more)" * (len(reasons) > 1))
    return _EXIT_CODES.get(result.verdict, 0)


def _named_path(typed: str) -> Path:
    """An unset variable in a script would otherwise mean this folder, and no growth."""
    if not typed:
        raise BinheftError("a file's name is empty; is a variable unset?")
    return Path(typed)


def _further_report(typed: str) -> argparse.Namespace:
    """Read as --format and --output are, and with their checks."""
    format, _, path = typed.partition("=")
    if not path:
        raise BinheftError(f"--also {typed}: write FORMAT=FILE, such as junit=size.xml")
    parser = argparse.ArgumentParser()
    add_output_flags(parser, _FORMATS)
    return parser.parse_args([f"--format={format}", f"--output={path}"])


def _tell_github(result: GateResult, page: Document) -> None:
    workspace = Path(os.environ.get("GITHUB_WORKSPACE", ".")).resolve()

    def locate(source: str) -> str | None:
        file = Path(os.path.realpath(source)) if source.isprintable() else workspace
        inside = os.path.isfile(file) and file.is_relative_to(workspace)
        return file.relative_to(workspace).as_posix() if inside else None

    # The runner reads commands from stderr too, and stdout may be JSON for another program.
    for line in annotations(result, locate):
        print(line, file=sys.stderr)
    if summary := os.environ.get("GITHUB_STEP_SUMMARY"):
        with open(summary, "a", encoding="utf-8") as file:
            file.write(render(page, "markdown"))
