"""Finding the flags that make a project's build smallest, and proving them."""

import shutil
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from binheft.build.commands import Progress, shown, silent
from binheft.build.fingerprint import digest, fingerprint, stamps
from binheft.build.lock import locked
from binheft.build.out import REPORTS, make_out, require_out
from binheft.build.project import is_linked
from binheft.build.source_copy import list_sources, own_folder
from binheft.cache import cache_folder
from binheft.ledger.analysis import read_ledger
from binheft.levers.lever import Sign
from binheft.model.errors import BinheftError
from binheft.model.shrink import MOST_BUILDS, Shrinking
from binheft.model.size import Needs
from binheft.shrink.baseline import build_baseline
from binheft.shrink.bench import Bench
from binheft.shrink.builder import Builder
from binheft.shrink.choices import Chooser
from binheft.shrink.goal import read_goal
from binheft.shrink.probe import Probe
from binheft.shrink.prospects import levers_for, survey
from binheft.shrink.recipes import RECIPE_FILES, require_unused
from binheft.shrink.result import about_paths, proved_result, toolchain_text
from binheft.shrink.search import Search
from binheft.shrink.stage import Journal, Stage, Tree
from binheft.shrink.systems import Setup, System, find_setup


def run_shrink(
    out: Path,
    config_path: Path | None = None,
    *,
    metric: str = "stripped",
    allow: str | Sequence[str] = (),
    check: str | None = None,
    run: str | None = None,
    max_slowdown: str | float | None = None,
    builds: int = MOST_BUILDS,
    artifact: str | None = None,
    build_system: str | None = None,
    toolchain: str | None = None,
    progress: Progress = silent,
    detail: Progress = silent,
) -> Shrinking:
    """Build copies of the project in the cache, and leave the recipe and the best build in `out`.

    `progress` hears of each step, `detail` of how a long one is getting on.
    """
    goal = read_goal(metric, allow, max_slowdown, builds)
    require_out(out)
    setup = find_setup(config_path, build_system, toolchain, check, run)
    if goal.max_slowdown is not None and not setup.run:
        raise BinheftError("--max-slowdown needs a workload to time: give --run COMMAND")
    require_unused(out.resolve(), setup)
    for line in _introduction(setup):
        progress(line)
    out = make_out(out)
    logs, root = own_folder(out / "shrink-logs"), setup.project.root
    ours = [path for name in (*REPORTS, *RECIPE_FILES) for path in out.glob(name)]
    sources = list_sources(root, ours, ignored_too=True)
    home = own_folder(cache_folder("shrink", digest(root, out)[:8]))
    with locked(home, str(root), progress):
        # So that a --run or --check may say either target/ or $BINHEFT_BUILD/.
        is_cargo = setup.system == System.CARGO and not setup.configured
        stage = Stage(home, sources, "target" if is_cargo else None)
        journal = Journal(logs / "journal.json", fingerprint(setup.project, stamps(sources.files)))
        if journal:
            progress(f"going on from the builds that {logs} records")
        else:
            stage.clear()
            journal.save()
        builder = Builder(setup, stage, logs, detail)
        for note in sources.notes:
            progress(note)
        baseline = build_baseline(builder, artifact, progress)
        progress(f"shrinking {baseline.artifact.name}, built with {toolchain_text(baseline)}")
        prospects = survey(baseline, goal, stage.root)
        before = read_ledger(baseline.artifact, needs=Needs(("section",))).totals()
        bench = Bench(builder, baseline, goal, journal)
        bench.write_order(baseline.toolchain.linker)
        shutil.copytree(bench.files, home / "probe", dirs_exist_ok=True)
        probe = Probe(baseline.toolchain, home / "probe")
        chooser = Chooser(
            baseline.toolchain,
            probe,
            setup.no_docs or "MACRO",
            is_linked(baseline.artifact),
            baseline.commands,
        )
        search = Search(bench, chooser, prospects, progress)
        steps = search.run(levers_for(prospects))
        result = proved_result(bench, search, steps, before, out, progress)
        notes = (*result.notes, *search.notes, *bench.start.notes, *sources.notes)
        notes += tuple(about_paths(prospects.signs[Sign.SOURCE_PATHS], stage.root, root))
        stage.drop(Tree.KEPT)
    return replace(result, notes=tuple(dict.fromkeys(map(builder.plain, notes))))


def _introduction(setup: Setup) -> Iterator[str]:
    if setup.included:
        yield "found no project, so shrinking the included runtime"
        return
    found = "the config's [build]" if setup.configured else setup.build_file
    yield f"found {found}: {setup.system}; it is built in a copy, by"
    yield from (f"  {line.strip()}" for line in shown(setup.project.command).splitlines())
    yield f"and tested by: {shown(setup.check)}" if setup.check else "and has no tests to run"
