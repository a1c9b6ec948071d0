"""Finding the flags that make a project's build smallest, and proving them."""

import os
import shutil
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from binheft.build.commands import Progress, shown, silent
from binheft.build.fingerprint import digest, fingerprint, stamps
from binheft.build.lock import locked
from binheft.build.out import REPORTS, make_out, require_out
from binheft.build.products import read_product
from binheft.build.project import is_linked
from binheft.build.source_copy import list_sources, own_folder, reused_libraries
from binheft.build.trees import remove_tree
from binheft.cache import cache_folder
from binheft.insights.savings import find_savings
from binheft.ledger.analysis import read_ledger
from binheft.ledger.views import size_result
from binheft.levers.lever import Sign
from binheft.levers.table import EXPORTS_FILE, ORDER_FILE
from binheft.model.arrays import ints
from binheft.model.errors import BinheftError
from binheft.model.ledger import Ledger
from binheft.model.memory import MemoryComparison
from binheft.model.names import Names
from binheft.model.shrink import MOST_BUILDS, Shrinking, Step
from binheft.model.size import Needs, Query
from binheft.model.units import format_size
from binheft.shrink.baseline import Baseline, build_baseline
from binheft.shrink.bench import Bench
from binheft.shrink.builder import Builder
from binheft.shrink.choices import Choice, Chooser
from binheft.shrink.goal import read_goal
from binheft.shrink.probe import Probe
from binheft.shrink.prospects import levers_for, survey
from binheft.shrink.recipes import RECIPE_FILES, require_unused
from binheft.shrink.search import Search, shown_flags
from binheft.shrink.stage import Journal, Stage, Tree
from binheft.shrink.systems import Setup, find_setup

_PATH_START, _WORTH_A_NOTE = 20, 256
_PROOF = "the recipe alone"
_SHIPPED = ("code", "rodata", "data", "tls", "unwind", "linking", "other")
_INCLUDED = (
    "No CMake, Meson, Cargo or Make project was found here, so this is the included runtime. It "
    "was written to have much to remove: run 'binheft shrink' in your own project's folder."
)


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
        stage = Stage(home, sources)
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
        progress(f"shrinking {baseline.artifact.name}, built with {_toolchain(baseline)}")
        prospects = survey(baseline, stage.root)
        before = read_ledger(baseline.artifact, needs=Needs(("section",))).totals()
        bench = Bench(builder, baseline, goal, journal)
        bench.write_order(baseline.toolchain.linker)
        shutil.copytree(bench.files, home / "probe", dirs_exist_ok=True)
        probe = Probe(baseline.toolchain, home / "probe")
        chooser = Chooser(
            baseline.toolchain, probe, setup.no_docs or "MACRO", is_linked(baseline.artifact)
        )
        search = Search(bench, chooser, prospects, progress)
        steps = search.run(levers_for(prospects, goal))
        result = _result(bench, search, steps, before, out, progress)
        notes = (*result.notes, *search.notes, *bench.start.notes, *sources.notes)
        notes += tuple(_about_paths(prospects.signs[Sign.SOURCE_PATHS], stage.root, root))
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


def _toolchain(baseline: Baseline) -> str:
    own = baseline.toolchain
    linker = f" and {own.linker}" if is_linked(baseline.artifact) else ""
    return f"{own.name} {own.version}".strip() + linker


def _prove(
    bench: Bench, best: Choice, copy: Path, progress: Progress
) -> tuple[int, MemoryComparison | None]:
    """The metric in a clean build, whose artifact goes to `copy` before the tests can change it."""
    trees = bench.trees
    is_unproven = best.flags.link and not bench.links_arrive and trees.recipe.works_by_variables
    if is_unproven and trees.recipe.can_force and bench.builds + 2 > bench.goal.builds:
        # No build is left with which to find out that the plain recipe is not enough.
        bench.force()
    while True:
        bench.builds += 1
        progress(f"[build {bench.builds} of {bench.goal.builds}] a clean build with {_PROOF}")
        bench.write_order(best.linker)
        trees.build(best.flags, _PROOF, clean=True)
        if not trees.needs_force():
            break
        bench.force()
    size = bench.measured(best)
    shutil.copy(bench.baseline.artifact, copy)
    verdict, memory = bench.judge(best, _PROOF, precisely=True)
    if (problem := size.problem or verdict.problem) or size.value is None:
        copy.unlink()
        raise BinheftError(
            f"each step passed, but not a clean build with all of them: {problem}",
            f"The flags were {shown_flags(best)}",
        )
    return size.value, memory


def _result(
    bench: Bench,
    search: Search,
    steps: Sequence[Step],
    totals: dict[str, int],
    out: Path,
    progress: Progress,
) -> Shrinking:
    setup, baseline, best = bench.builder.setup, bench.baseline, search.best
    copy = own_folder(out / "shrunk") / baseline.artifact.name
    after, memory = best.value, None
    if best.choice.levers:
        after, memory = _prove(bench, best.choice, copy, progress)
    else:
        bench.builder.stage.present(Tree.BASELINE)
        shutil.copy(baseline.artifact, copy)
    recipe, flags = bench.trees.recipe, best.choice.flags
    for earlier in (path for name in RECIPE_FILES for path in out.glob(name)):
        remove_tree(earlier) if earlier.is_dir() else earlier.unlink()
    for name in (name for name in (EXPORTS_FILE, ORDER_FILE) if name in str(flags)):
        shutil.copy(bench.files / name, out)
    heading = (
        f"From 'binheft shrink'. With {_toolchain(baseline)}, the metric '{bench.goal.metric}' of "
        f"{copy.name} goes from {bench.start.value:,} to {after:,}."
    )
    file = recipe.write(flags, out, setup.project.root, heading)
    interface = baseline.interfaces.get(baseline.artifact)
    findings = find_savings([copy]).findings if is_linked(copy) else ()
    return Shrinking(
        subject=copy.name,
        build_system=setup.system,
        toolchain=_toolchain(baseline),
        optimisation=", ".join(baseline.levels),
        metric=bench.goal.metric,
        before=bench.start.value,
        after=after,
        builds=bench.builds,
        artifact=copy,
        recipe=file,
        usage=recipe.usage(file),
        flags=shown_flags(best.choice),
        steps=tuple(steps),
        check=shown(setup.check) if setup.check and bench.start.has_tests else None,
        checksum=bench.start.checksum,
        api=len(interface.api) if interface else None,
        totals_before=totals,
        left=size_result(
            _ledger(copy, bench.builder.stage.home), Query(("section", "symbol"), _SHIPPED, top=8)
        ),
        findings=tuple(finding for finding in findings if not finding.lever),
        memory=memory,
        notes=tuple(_notes(bench, best.value, after)),
    )


def _ledger(file: Path, home: Path) -> Ledger:
    """A string is named by its first characters, which in `__FILE__` are the path of our copy."""
    ledger = read_product(file).ledger
    symbols, start = ledger.labels["symbol"], os.fsencode(home.as_posix())[:_PATH_START]
    rows = ints([row for row, name in enumerate(symbols.names.tolist()) if start in name])
    names = symbols.names.replaced(rows, Names.of(["[path of a source file]"] * len(rows)))
    return replace(ledger, labels={**ledger.labels, "symbol": replace(symbols, names=names)})


def _about_paths(size: int, copy: Path, root: Path) -> Iterator[str]:
    more = size - size * len(str(root)) // len(str(copy))
    if abs(more) >= _WORTH_A_NOTE:
        yield (
            "It holds the paths of its sources, and was built in a copy. In your own folder they "
            f"take {format_size(abs(more))} {'less' if more > 0 else 'more'}."
        )


def _notes(bench: Bench, searched: int, proved: int) -> Iterator[str]:
    builder, artifact = bench.builder, bench.baseline.artifact
    if builder.setup.included:
        yield _INCLUDED
    if proved != searched:
        yield f"The steps add up to {searched:,}, and the clean build measured {proved:,}."
    if not is_linked(artifact):
        yield (
            f"{artifact.name} is a static library, so no lever of the linker applies. For those, "
            "shrink the program or shared library that is linked from it (--artifact)."
        )
    elif not bench.start.can_relink:
        yield "This build's link cannot be repeated by itself, so every step took a full build."
    if bench.trees.recipe.forceful:
        yield (
            "The build overrides or ignores the usual way to give it flags, so the recipe puts "
            "them at the end of each compiler's command."
        )
    if reused := reused_libraries(builder.stage.folder / "source"):
        named = {word for own in bench.baseline.commands for word in own.arguments}
        if linked := [name for name in reused if any(Path(name).name in word for word in named)]:
            yield f"Linked as they are, and not built with the flags: {', '.join(linked[:5])}."
