"""Building an experiment's variants, measuring them, and comparing each with the first."""

from collections import Counter
from dataclasses import replace
from pathlib import Path

from binheft.build.commands import Progress, silent
from binheft.build.out import make_out, require_out
from binheft.build.toolchains import find_toolchain
from binheft.config import Config, find_config
from binheft.experiment.caveats import caveats, run_caveats
from binheft.experiment.included import build_included, scenario_named
from binheft.experiment.own_project import build_own_project
from binheft.experiment.plan import Built, Plan
from binheft.experiment.sizes import (
    Sized,
    changed_families,
    changed_owners,
    largest_place,
    lost_exports,
    measure_size,
)
from binheft.insights.savings import find_savings
from binheft.insights.strings import compare_strings, list_strings
from binheft.memory.comparison import compare_measurements
from binheft.memory.measure import measure
from binheft.model.errors import BinheftError
from binheft.model.experiment import (
    BOTH,
    GC_DATA,
    NO_DOCS,
    Effect,
    Experiment,
    Prediction,
    Variant,
)
from binheft.model.memory import MAX_RUNS, Measurement
from binheft.model.strings import StringsResult


def run_experiment(
    out: Path,
    config_path: Path | None = None,
    toolchain: str | None = None,
    target: str | None = None,
    scenario: str | None = None,
    runs: int | None = None,
    progress: Progress = silent,
    detail: Progress = silent,
) -> Experiment:
    """Build under `out` and measure. `progress` hears of each step, `detail` of each run."""
    if runs is not None and not 1 <= runs <= MAX_RUNS:
        raise BinheftError(f"--runs must be from 1 to {MAX_RUNS}, not {runs}")
    require_out(out)
    if scenario is not None and config_path:
        raise BinheftError("the scenarios are in the included runtime; drop --scenario or --config")
    scenario = None if scenario is None else scenario_named(scenario)
    config = None if scenario else _project_config(config_path, progress)
    if config:
        plan = build_own_project(config, toolchain, target, out, progress)
    else:
        plan = build_included(find_toolchain(toolchain, target), scenario, make_out(out), progress)
    if runs:
        plan = replace(plan, options=replace(plan.options, runs=runs))
    return _measure(plan, progress, detail)


def _project_config(path: Path | None, progress: Progress) -> Config | None:
    config = find_config(path)
    if config is None or path or config.tables.keys() & {"build", "experiment", "variant"}:
        return config
    progress(f"{config.path} has no [build] table, so this is the included runtime")
    return None


def _measure(plan: Plan, progress: Progress, detail: Progress) -> Experiment:
    progress("measuring sizes")
    sizes = [measure_size(built) for built in plan.variants]
    variants = [
        Variant(
            built.name,
            built.flags,
            sized.artifacts,
            len(sized.exports.names) if sized.exports else None,
            ran,
            built.optimisation,
        )
        for built, sized, ran in zip(
            plan.variants, sizes, _run(plan, progress, detail), strict=True
        )
    ]
    effects = [
        _effect(variants[0], variant, sizes[0], sized, plan.matrix)
        for variant, sized in zip(variants[1:], sizes[1:], strict=True)
    ]
    experiment = Experiment(
        plan.subject,
        _toolchain(plan, sizes[0].ledger.compiler),
        plan.held,
        tuple(variants),
        tuple(effects),
        plan.matrix,
        plan.change,
        plan.focus,
        included=not plan.own_build,
    )
    if plan.matrix:
        progress("comparing with what the baseline predicts")
        experiment = _with_insights(experiment, plan.variants, sizes[0])
    notes = [*caveats(experiment, sizes[0], plan.variants), *sizes[0].notes, *plan.notes]
    of_runs = tuple(dict.fromkeys(run_caveats(experiment)))
    return replace(experiment, notes=tuple(dict.fromkeys(notes)), run_notes=of_runs)


def _toolchain(plan: Plan, recorded: str) -> str:
    if plan.own_build and plan.toolchain and recorded:
        return f"{plan.toolchain} was asked for; the file records {recorded}"
    return plan.toolchain or recorded


def _run(plan: Plan, progress: Progress, detail: Progress) -> list[Measurement]:
    subjects = [built.subject for built in plan.variants if built.subject]
    if not subjects:
        reason = "[build] has no run command"
        return [Measurement(built.name, plan.options, not_run=reason) for built in plan.variants]
    progress(f"running each variant {plan.options.runs} time{'s' * (plan.options.runs > 1)}")
    return measure(subjects, replace(plan.options, by="module"), detail)


def _effect(
    baseline: Variant, variant: Variant, before: Sized, after: Sized, matrix: bool
) -> Effect:
    ran = not (baseline.measurement.not_run or variant.measurement.not_run)
    memory = compare_measurements(baseline.measurement, variant.measurement) if ran else None
    own = {each.path.resolve().name for each in (*baseline.artifacts, *variant.artifacts)}
    rows, lost = memory.rows if memory else (), lost_exports(before, after)
    return Effect(
        variant.name,
        {name: total - baseline.totals[name] for name, total in variant.totals.items()},
        changed_owners(before, after),
        largest_place(before, after),
        () if matrix else changed_families(before, after),
        memory,
        # Linux maps a file's pages in aligned runs, so moving libc changes how many it maps.
        sum(row.clean for row in rows if row.name not in own and row.file == 0),
        lambda: changed_owners(before, after, loaded=False).breakdown(),
        lost,
        exports_nothing=bool(lost and before.exports and len(lost) == len(before.exports.api)),
    )


def _with_insights(experiment: Experiment, built: tuple[Built, ...], baseline: Sized) -> Experiment:
    saved = {effect.name: -effect.totals["global_data"] for effect in experiment.effects}
    library = built[0].artifacts[0]
    sources = {"linked file": find_savings([library], companions=baseline.companions)}
    if built[0].link_inputs:
        sources = {"objects": find_savings(built[0].link_inputs), **sources}
    asked = [("unreferenced-data", source, saved[GC_DATA]) for source in sources]
    doc_strings, docs_left = None, 0
    if NO_DOCS in saved:
        # `savings` counts no byte twice, so its doc strings are those that data elimination keeps.
        asked.append(("doc-strings", "linked file", saved[BOTH] - saved[GC_DATA]))
        linked = {variant.name: variant.artifacts[0] for variant in built}
        doc_strings = compare_strings(library, linked[NO_DOCS], docs=True)
        docs_left = _survivors(doc_strings, linked[BOTH])
    predictions = tuple(
        Prediction(
            kind,
            source,
            sources[source].bytes_of(kind),
            actual,
            exact=source == "objects"
            and all(found.exact for found in sources[source].findings if found.kind == kind),
        )
        for kind, source, actual in asked
    )
    return replace(
        experiment, predictions=predictions, doc_strings=doc_strings, docs_left=docs_left
    )


def _survivors(baseline: StringsResult, variant: Path) -> int:
    """The bytes of the baseline's doc strings that the variant has too."""
    old = Counter((row.text, row.size) for row in baseline.rows if row.status != "added")
    new = Counter((row.text, row.size) for row in list_strings(variant, docs=True).rows)
    return sum(size * count for (_, size), count in (old & new).items())
