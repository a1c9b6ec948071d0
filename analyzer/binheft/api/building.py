"""The commands that build a project."""

from pathlib import Path

import pandas as pd

from binheft.api.values import File, Words, frame_of, path_of, words_of
from binheft.experiment import run as experiment
from binheft.history.bench import settings_for
from binheft.history.compare import compare_builds
from binheft.history.timeline import follow
from binheft.ledger.selection import checked_query
from binheft.model.shrink import MOST_BUILDS
from binheft.reports.pages.experiment import experiment_page
from binheft.reports.pages.history import history_page
from binheft.reports.pages.revisions import revisions_page
from binheft.reports.pages.shrink import shrink_page
from binheft.shrink.run import run_shrink


def shrink_project(
    config: File | None = None,
    *,
    metric: str = "stripped",
    allow: Words = (),
    check: str | None = None,
    run: str | None = None,
    max_slowdown: str | None = None,
    builds: int = MOST_BUILDS,
    artifact: str | None = None,
    build_system: str | None = None,
    toolchain: str | None = None,
    out: File = "binheft-out",
) -> pd.DataFrame:
    """A row for each step that was considered. `attrs["recipe"]` is the file to include."""
    result = run_shrink(
        Path(out),
        path_of(config),
        metric=metric,
        allow=words_of(allow),
        check=check,
        run=run,
        max_slowdown=max_slowdown,
        builds=builds,
        artifact=artifact,
        build_system=build_system,
        toolchain=toolchain,
    )
    return frame_of(shrink_page(result))


def run_experiment(
    config: File | None = None,
    *,
    toolchain: str | None = None,
    target: str | None = None,
    scenario: str | None = None,
    runs: int | None = None,
    out: File = "binheft-out",
) -> pd.DataFrame:
    """Each variant's figures. `attrs["checksums_agree"]` says whether they compute the same."""
    result = experiment.run_experiment(
        Path(out), path_of(config), toolchain, target, scenario, runs
    )
    return frame_of(experiment_page(result))


def compare_revisions(
    revisions: str,
    *,
    by: Words = (),
    only: Words = (),
    match: str | None = None,
    causes: bool = True,
    config: File | None = None,
    runs: int | None = None,
    heap: bool = False,
    rebuild: bool = False,
) -> pd.DataFrame:
    """Build two git revisions, `A..B`, and compare them as `compare` does."""
    query = checked_query(words_of(by), words_of(only), match, 0)
    settings = settings_for(path_of(config), runs, heap, rebuild)
    return frame_of(revisions_page(compare_builds(revisions, query, settings, causes)))


def follow_history(
    revisions: str,
    *,
    metric: str = "file",
    builds: int = 30,
    config: File | None = None,
    runs: int | None = None,
    rebuild: bool = False,
) -> pd.DataFrame:
    """One metric at each commit of `A..B`."""
    return frame_of(history_page(follow(revisions, metric, builds, path_of(config), runs, rebuild)))
