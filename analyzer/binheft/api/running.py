"""The commands that run a program. A subject is a list of words, or the path of a library."""

import shlex
from os import PathLike, fspath
from pathlib import Path
from typing import Literal

import pandas as pd

from binheft.api.values import File, Files, Words, frame_of, path_of, words_of
from binheft.memory.comparison import compare_measurements
from binheft.memory.measure import measure_fully
from binheft.memory.used import find_used
from binheft.model.errors import BinheftError
from binheft.model.memory import MemoryOptions, Subject
from binheft.model.used import UsedOptions
from binheft.reports.pages.memory import memory_comparison_page, memory_page
from binheft.reports.pages.used import used_page


def measure_memory(
    subject: Files,
    *,
    call: str | None = None,
    runs: int = MemoryOptions.runs,
    heap: bool = False,
    by: Words | None = None,
    match: str | None = None,
    at: Literal["exit", "peak"] = "exit",
    at_line: str | None = None,
    timeout: float = MemoryOptions.timeout,
    trace: bool = True,
) -> pd.DataFrame:
    """The memory and time of a command, or of loading a library."""
    options = _options(runs, heap, by, match, at, at_line, timeout, trace)
    (result,) = measure_fully([_subject(subject, call)], options)
    return frame_of(memory_page(result, 0))


def compare_memory(
    before: Files,
    after: Files,
    *,
    call: str | None = None,
    runs: int = MemoryOptions.runs,
    heap: bool = False,
    by: Words | None = None,
    match: str | None = None,
    at: Literal["exit", "peak"] = "exit",
    at_line: str | None = None,
    timeout: float = MemoryOptions.timeout,
    trace: bool = True,
) -> pd.DataFrame:
    """Two commands or libraries in interleaved runs, and whether each metric really changed."""
    options = _options(runs, heap, by, match, at, at_line, timeout, trace)
    results = measure_fully([_subject(before, call), _subject(after, call)], options)
    return frame_of(memory_comparison_page(compare_measurements(*results), 0))


def used(
    subject: Files,
    *,
    call: str | None = None,
    modules: Words = (),
    by: Words = (),
    match: str | None = None,
    order_file: File | None = None,
    at_line: str | None = None,
    timeout: float = UsedOptions.timeout,
    debug_file: File | None = None,
) -> pd.DataFrame:
    """The bytes of code that ran, that were resident but did not run, and that never loaded."""
    options = UsedOptions(
        modules=tuple(words_of(modules)),
        by=tuple(words_of(by)),
        match=match,
        order_file=path_of(order_file),
        line=at_line or "",
        timeout=timeout,
        debug_file=path_of(debug_file),
    )
    return frame_of(used_page(find_used(_subject(subject, call), options), 0))


def _options(
    runs: int,
    heap: bool,
    by: Words | None,
    match: str | None,
    at: Literal["exit", "peak"],
    at_line: str | None,
    timeout: float,
    trace: bool,
) -> MemoryOptions:
    if at not in (("exit", "peak") if at_line is None else ("exit",)):
        raise BinheftError(f"at is 'exit' or 'peak', and does not go with at_line; not {at!r}")
    return MemoryOptions(
        runs=runs,
        heap=heap,
        by=",".join(words_of(by or ())),
        match=match,
        at=at if at_line is None else "line",
        line=at_line or "",
        timeout=timeout,
        trace=trace,
    )


def _subject(given: Files, call: str | None) -> Subject:
    if isinstance(given, str | PathLike):
        return Subject(fspath(given), library=Path(given), call=call)
    words = tuple(fspath(word) for word in given)
    return Subject(shlex.join(words), words, call=call)
