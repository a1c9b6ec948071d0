"""The Python API. Each function gives what its command does, as a DataFrame.

The rows are those of the command's CSV, none folded. `attrs` has its `headline` and the rest of
its JSON, such as `totals` and `notes`. What the command refuses raises BinheftError.
"""

import shlex
from collections.abc import Sequence
from dataclasses import replace
from os import PathLike, fspath
from pathlib import Path

import pandas as pd

from binheft.config import find_config
from binheft.gate import record
from binheft.gate.check import run_gate
from binheft.gate.rules import read_rules
from binheft.graph.program import LinkOptions
from binheft.insights.savings import find_savings
from binheft.insights.strings import compare_strings, list_strings
from binheft.insights.why import explain
from binheft.ledger.comparison import compare_ledgers
from binheft.ledger.load import load_ledger, load_pair
from binheft.ledger.selection import checked_query
from binheft.ledger.views import size_result
from binheft.memory.comparison import compare_measurements
from binheft.memory.measure import measure
from binheft.model.errors import BinheftError, suggestion
from binheft.model.memory import MEMORY_VIEWS, Measurement, MemoryOptions, Subject
from binheft.model.size import Companions, Explain, Needs
from binheft.reports.document import Document
from binheft.reports.pages.compare import compare_page
from binheft.reports.pages.gate import gate_page
from binheft.reports.pages.memory import memory_comparison_page, memory_page
from binheft.reports.pages.savings import savings_page
from binheft.reports.pages.size import size_page
from binheft.reports.pages.strings import strings_page
from binheft.reports.pages.why import why_page

File = str | PathLike[str]
Words = str | Sequence[str]

# pandas copies `attrs` whole into every derived frame, so the long lists stay out.
_IN_THE_ROWS = ("rows", "findings")


def size(
    file: File,
    *,
    by: Words = (),
    only: Words = (),
    match: str | None = None,
    debug_file: File | None = None,
    map_file: File | None = None,
    arch: str | None = None,
) -> pd.DataFrame:
    """Where a binary's bytes are: a column for each outer view, then `name`, `file` and `vm`."""
    query = checked_query(_words(by), _words(only), match, 0)
    companions = Companions(_path(debug_file), _path(map_file), arch)
    ledger = load_ledger(Path(file), companions, Needs(query.by, Explain.YES))
    return _frame(size_page(size_result(ledger, query)))


def compare(
    before: File,
    after: File,
    *,
    by: Words = (),
    only: Words = (),
    match: str | None = None,
    debug_files: tuple[File | None, File | None] = (None, None),
    map_files: tuple[File | None, File | None] = (None, None),
    arch: str | None = None,
) -> pd.DataFrame:
    """The rows that differ between two builds, largest change first."""
    query = checked_query(_words(by), _words(only), match, 0)
    old, new = (Companions(_path(debug_files[i]), _path(map_files[i]), arch) for i in (0, 1))
    pair = load_pair(Path(before), Path(after), new, Needs(query.by, Explain.YES), old)
    return _frame(compare_page(compare_ledgers(*pair, query)))


def strings(
    file: File,
    after: File | None = None,
    *,
    docs: bool = False,
    source: File | None = None,
    arch: str | None = None,
) -> pd.DataFrame:
    """String literals by size. With `after`, which of them left and why the others stayed."""
    options = (Companions(arch=arch), docs, _path(source))
    if after is None:
        return _frame(strings_page(list_strings(Path(file), *options), 0))
    return _frame(strings_page(compare_strings(Path(file), Path(after), *options), 0))


def savings(
    files: File | Sequence[File], *, roots: Words = (), arch: str | None = None
) -> pd.DataFrame:
    """What could be removed from one linked binary, or from objects and archives."""
    found = find_savings(_paths(files), _words(roots), Companions(arch=arch), top=0)
    return _frame(savings_page(found))


def why(
    files: File | Sequence[File], symbol: str, *, roots: Words = (), arch: str | None = None
) -> pd.DataFrame:
    """The shortest chain of references that keeps a symbol or string."""
    options = LinkOptions(_words(roots))
    return _frame(why_page(explain(_paths(files), symbol, Companions(arch=arch), options, 0)))


def measure_memory(
    subject: File | Sequence[File],
    *,
    runs: int = MemoryOptions.runs,
    heap: bool = False,
    by: str | None = None,
    timeout: float = MemoryOptions.timeout,
) -> pd.DataFrame:
    """Run a command, given as a list of words, or load a library, given as a path."""
    (result,) = _measured([subject], MemoryOptions(runs=runs, heap=heap, by=by, timeout=timeout))
    return _frame(memory_page(result, 0))


def compare_memory(
    before: File | Sequence[File],
    after: File | Sequence[File],
    *,
    runs: int = MemoryOptions.runs,
    heap: bool = False,
    timeout: float = MemoryOptions.timeout,
) -> pd.DataFrame:
    """Two commands or libraries in interleaved runs, and whether each metric really changed."""
    results = _measured([before, after], MemoryOptions(runs=runs, heap=heap, timeout=timeout))
    return _frame(memory_comparison_page(compare_measurements(*results), 0))


def save_snapshot(files: File | Sequence[File], output: File) -> None:
    """Write a snapshot, which stands in for the files in `size`, `compare` and the gate."""
    record.save_snapshot(_paths(files), Path(output))


def check_budgets(config: File | None = None, *, baseline: File | None = None) -> pd.DataFrame:
    """A row for each budget of a binheft.toml. `attrs["verdict"]` is pass, warn or fail."""
    found = find_config(_path(config))
    if found is None:
        raise BinheftError("no binheft.toml is here; run 'binheft init FILE'")
    rules = read_rules(found)
    if not rules.budgets and not rules.bans:
        raise BinheftError(f"{found.path}: has no budgets")
    rules = replace(rules, baseline=_path(baseline) or rules.baseline)
    return _frame(gate_page(run_gate(rules, [], Companions())))


def _frame(page: Document) -> pd.DataFrame:
    frame = pd.DataFrame(list(page.records), columns=None if page.records else list(page.fields))
    described = {"headline": page.headline, **page.data, "notes": list(page.notes)}
    frame.attrs = {name: value for name, value in described.items() if name not in _IN_THE_ROWS}
    return frame


def _measured(
    subjects: Sequence[File | Sequence[File]], options: MemoryOptions
) -> list[Measurement]:
    if options.by is not None and options.by not in MEMORY_VIEWS:
        raise BinheftError(f"unknown view '{options.by}'; {suggestion(options.by, MEMORY_VIEWS)}")
    results = measure([_subject(subject) for subject in subjects], options)
    for result in results:
        if reason := result.not_run or result.no_heap:
            raise BinheftError(f"{result.name}: not measured: {reason}")
    return results


def _subject(given: File | Sequence[File]) -> Subject:
    if isinstance(given, str | PathLike):
        return Subject(fspath(given), library=Path(given))
    words = tuple(fspath(word) for word in given)
    return Subject(shlex.join(words), words)


def _path(file: File | None) -> Path | None:
    return None if file is None else Path(file)


def _paths(files: File | Sequence[File]) -> list[Path]:
    paths = [Path(files)] if isinstance(files, str | PathLike) else [Path(file) for file in files]
    if not paths:
        raise BinheftError("no file was given")
    return paths


def _words(words: Words) -> list[str]:
    return [words] if isinstance(words, str) else list(words)
