"""The function signatures and source paths that asserts and other checks carry."""

import re
from collections.abc import Callable

import numpy as np

from binheft.insights.findings import WORTH_A_FINDING, Advice, Survey, pulling
from binheft.levers.table import NO_ASSERTS, SOURCE_PATHS
from binheft.model.arrays import Ints, among, gather, ints
from binheft.model.savings import Finding, LeftOut
from binheft.model.strings import StringTable

_SHORTEST = 12
# `__PRETTY_FUNCTION__` and `__FUNCSIG__`: a result or a scope, then a name and its parameters.
_SIGNATURE = re.compile(
    rb"(?=[^(%\n]*(?:::|__cdecl ))(?:[\w:<>,*&~{}'` \[\]-]|\(anonymous \w+\)|\(\*\))*"
    rb"(?:[\w>]|operator ?\S{1,3})\([^\n%]*?(?:[)>]| const| noexcept| &&?| mutable"
    rb"| \[(?:with )?[^\n]* = [^\n]*\])"
)
_NO_SIGNATURE = re.compile(
    rb"^[^(<]*(?:[:,] |(?: [a-z]{2,}){4} )|^[^\[]*(?:\) [=!<>|]|\)(?:\.\w|->)| && \w)"
)
_PATH = re.compile(
    rb"(?:[A-Za-z]:)?[\w.+@~-]*(?:[/\\][\w.+@~ -]*)+"
    rb"\.(?:[ch](?:c|h|pp|xx)?|in[cl]|[it]pp|tcc|cuh?|mm?|rs)(?::\d+)?"
)


def function_signatures(survey: Survey) -> list[Finding]:
    table = survey.strings
    text = table.text
    rows = np.flatnonzero(text.lengths >= _SHORTEST)
    rows = rows[among(text.blob[(text.starts + text.lengths - 1)[rows]], tuple(b")]t&>e"))]
    rows = _passing(table, rows, is_signature)
    own = "Have your own checks and logs name the function by __func__, or not at all."
    advice = pulling(NO_ASSERTS, survey.program.toolchain, LeftOut.PART, f"{own} For assert: {{}}")
    return _finding(survey, "function-signatures", "Function signatures in checks", advice, rows)


def source_paths(survey: Survey) -> list[Finding]:
    table = survey.strings
    text = table.text
    # Only a text with a dot near its end is worth a closer look.
    rows = np.flatnonzero(text.lengths >= _SHORTEST)
    ends = gather(text.blob, (text.starts + text.lengths)[rows] - _SHORTEST, f"V{_SHORTEST}")
    rows = rows[(ends.view(np.uint8).reshape(-1, _SHORTEST) == ord(".")).any(axis=1)]
    rows = _passing(table, rows, is_source_path)
    advice = pulling(SOURCE_PATHS, survey.program.toolchain, LeftOut.PART)
    return _finding(survey, "source-paths", "Paths of source files in checks", advice, rows)


def is_signature(text: bytes) -> bool:
    head = text[: text.find(b"(") + 1]
    return (
        (b"::" in head or b"__cdecl" in text)
        and bool(_SIGNATURE.fullmatch(text))
        and not _NO_SIGNATURE.search(text)
    )


def is_source_path(text: bytes) -> bool:
    return (b"/" in text or b"\\" in text) and bool(_PATH.fullmatch(text))


def _passing(table: StringTable, rows: Ints, test: Callable[[bytes], bool]) -> Ints:
    return ints(rows[np.fromiter(map(test, table.text.take(rows).tolist()), bool, len(rows))])


def _finding(
    survey: Survey, kind: str, title: str, advice: Advice | None, rows: Ints
) -> list[Finding]:
    if survey.strings.size[rows].sum() < WORTH_A_FINDING:
        return []
    return survey.of_strings(kind, title, advice, rows)
