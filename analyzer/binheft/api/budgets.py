"""The gate, its config and its baselines."""

from pathlib import Path

import pandas as pd

from binheft.api.values import (
    File,
    Files,
    Words,
    companions_of,
    frame_of,
    path_of,
    paths_of,
    some_paths_of,
    words_of,
)
from binheft.gate import record
from binheft.gate.check import require_known, run_gate
from binheft.gate.rules import gather_rules
from binheft.gate.starter import write_starter
from binheft.gate.update import update_rules
from binheft.reports.pages.config import config_page
from binheft.reports.pages.gate import gate_page


def check_budgets(
    config: File | None = None,
    *,
    files: Files = (),
    baseline: File | None = None,
    since: str | None = None,
    max: Words = (),
    max_growth: Words = (),
    warn: Words = (),
    warn_growth: Words = (),
    forbid: Words = (),
    debug_file: File | None = None,
    map_file: File | None = None,
    arch: str | None = None,
) -> pd.DataFrame:
    """A row for each budget. `attrs["verdict"]` is pass, warn or fail; unknown raises."""
    given = {"max": max, "max_growth": max_growth, "warn": warn, "warn_growth": warn_growth}
    limits, paths = {name: words_of(words) for name, words in given.items()}, paths_of(files)
    rules = gather_rules(path_of(config), paths, limits, words_of(forbid), path_of(baseline))
    result = run_gate(rules, paths, companions_of(debug_file, map_file, arch), since)
    require_known(result)
    return frame_of(gate_page(result))


def init_budgets(
    files: Files, *, config: File | None = None, map_file: File | None = None
) -> pd.DataFrame:
    """Write a config and a baseline from today's sizes. A row for each limit."""
    companions = companions_of(None, map_file, None)
    return frame_of(config_page(write_starter(some_paths_of(files), path_of(config), companions)))


def update_budgets(
    config: File | None = None,
    *,
    files: Files = (),
    debug_file: File | None = None,
    map_file: File | None = None,
    arch: str | None = None,
) -> pd.DataFrame:
    """Move a config's limits and baseline to today's sizes. A row for each limit."""
    paths = paths_of(files)
    rules = gather_rules(path_of(config), paths)
    companions = companions_of(debug_file, map_file, arch)
    return frame_of(config_page(update_rules(rules, paths, companions)))


def save_snapshot(
    files: Files | None,
    output: File,
    *,
    config: File | None = None,
    memory: bool = False,
    heap: bool = False,
    download: bool = False,
    allow_empty: bool = False,
    debug_file: File | None = None,
    map_file: File | None = None,
    arch: str | None = None,
) -> None:
    """Write a snapshot of the files or, for None, of what the config's budgets measure."""
    record.save_snapshot(
        [] if files is None else some_paths_of(files),
        Path(output),
        companions_of(debug_file, map_file, arch),
        path_of(config),
        memory=memory,
        heap=heap,
        download=download,
        allow_empty=allow_empty,
    )
