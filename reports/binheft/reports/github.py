"""A gate's problems as the workflow commands that GitHub shows as annotations."""

from collections.abc import Callable
from itertools import accumulate

from binheft.model.gate import GateResult, Outcome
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
_LONGEST = 400


def annotations(result: GateResult, locate: Callable[[str], str | None]) -> list[str]:
    """One line a problem. `locate` gives a source file's path in the repository, if it has one."""
    lines = []
    for problem in problems_of(result):
        properties = {"title": f"binheft: {rule_name(problem)} of {subject_of(problem)}"}
        source = main_source(problem)
        if source and not source.endswith((".o", ".obj")) and (file := locate(source)):
            properties |= {"file": file, "line": "1"}
        listed = ",".join(f"{key}={_property(value)}" for key, value in properties.items())
        message = "%0A".join(map(_data, _message(problem)))
        lines.append(f"::{_COMMANDS[problem.status]} {listed}::{message}")
    return lines


def _message(problem: Outcome) -> list[str]:
    """The log shows it as one line, so it has only as many causes as stay readable there."""
    lines = [sentence(problem), *cause_lines(problem)]
    kept = max(1, sum(length <= _LONGEST for length in accumulate(map(len, lines))))
    return lines[:kept] + ["The job's summary has the rest."] * (kept < len(lines))


def _data(text: str) -> str:
    return printable(text).replace("%", "%25")


def _property(text: str) -> str:
    return _data(text).replace(":", "%3A").replace(",", "%2C")
