"""A gate's problems as the workflow commands that GitHub shows as annotations."""

from collections.abc import Callable

from binheft.model.gate import GateResult
from binheft.reports.pages.gate_text import (
    cause_lines,
    main_source,
    problems_of,
    rule_name,
    sentence,
    subject_of,
)
from binheft.reports.text import printable

_COMMANDS = {"unknown": "error", "fail": "error", "warn": "warning", "waived": "notice"}


def annotations(result: GateResult, locate: Callable[[str], str | None]) -> list[str]:
    """One line a problem. `locate` gives a source file's path in the repository, if it has one."""
    lines = []
    for problem in problems_of(result):
        properties = {"title": f"binheft: {rule_name(problem)} of {subject_of(problem)}"}
        source = main_source(problem)
        if source and not source.endswith((".o", ".obj")) and (file := locate(source)):
            properties |= {"file": file, "line": "1"}
        listed = ",".join(f"{key}={_property(value)}" for key, value in properties.items())
        message = "%0A".join(map(_data, [sentence(problem), *cause_lines(problem)]))
        lines.append(f"::{_COMMANDS[problem.status]} {listed}::{message}")
    return lines


def _data(text: str) -> str:
    return printable(text).replace("%", "%25")


def _property(text: str) -> str:
    return _data(text).replace(":", "%3A").replace(",", "%2C")
