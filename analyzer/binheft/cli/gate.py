"""binheft gate"""

import argparse
import os
import sys
from dataclasses import replace
from functools import partial
from pathlib import Path

from binheft.cli.output import add_output_flags, emit, progress
from binheft.cli.query import add_companion_flags, companions_of
from binheft.config import find_config
from binheft.gate.check import run_gate
from binheft.gate.rules import flag_bans, flag_budgets, read_rules
from binheft.gate.update import update_rules
from binheft.model.errors import BinheftError
from binheft.model.gate import BAN_KINDS, LIMITS, GateResult, Rules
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
    "binheft gate --github --also junit=size.xml",
    "binheft gate --update",
)
_FORMATS = {"junit": ".xml", "gitlab": ""}
_LIMIT_HELP = {
    "max": "fail above this size",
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
        help="a binary, snapshot, directory, wheel or zip (default: the config's paths)",
    )
    parser.add_argument("--config", type=Path, metavar="FILE", help="the config to read")
    parser.add_argument(
        "--baseline", type=_named_path, metavar="FILE", help="the earlier build, or its snapshot"
    )
    parser.add_argument(
        "--since",
        metavar="COMMIT",
        help="read Binary-Size trailers from the commits after this one (default: HEAD^)",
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
    rules, companions = _rules(arguments), companions_of(arguments)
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
    for flags in (arguments, *arguments.also):
        emit(page, flags, own_formats)
    if arguments.github:
        _tell_github(result, page)
    return 1 if result.verdict == "fail" else 0


def _rules(arguments: argparse.Namespace) -> Rules:
    budgets = flag_budgets({limit: getattr(arguments, limit) for limit in LIMITS})
    bans = flag_bans(arguments.forbid)
    if arguments.update and (budgets or bans or arguments.baseline):
        raise BinheftError("--update moves the config's limits and baseline, not those of flags")
    one_off = arguments.files and (budgets or bans) and not arguments.config
    config = None if one_off else find_config(arguments.config)
    rules = read_rules(config) if config else Rules()
    rules = replace(
        rules,
        budgets=rules.budgets + budgets,
        bans=rules.bans + bans,
        baseline=arguments.baseline or rules.baseline,
    )
    if not rules.budgets and not rules.bans:
        problem = f"{config.path}: has no budgets" if config else "no binheft.toml is here"
        raise BinheftError(f"{problem}; run 'binheft init FILE', or give FILE --max METRIC=SIZE")
    return rules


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
