"""The page of `binheft experiment`."""

from collections.abc import Iterator, Sequence
from functools import partial

from binheft.model.experiment import BOTH, GC_DATA, NO_DOCS, Effect, Experiment, Variant
from binheft.model.memory import MEMORY_METRICS, SMALLEST_RESIDENT_CHANGE
from binheft.model.size import ChangeRow, SizeRow
from binheft.model.units import format_size
from binheft.reports.document import (
    BarChart,
    Block,
    Cell,
    Column,
    Document,
    Facts,
    Highlight,
    Highlights,
    Row,
    Series,
    Table,
    Waterfall,
)
from binheft.reports.pages.breakdown import explorer
from binheft.reports.pages.experiment_data import experiment_data, experiment_records
from binheft.reports.pages.experiment_headline import headline
from binheft.reports.pages.memory import metric_unit
from binheft.reports.pages.memory_owners import callers_table
from binheft.reports.pages.strings import survivor_blocks
from binheft.reports.pages.titles import TITLES
from binheft.reports.text import in_a_sentence

_SIZES = ("file", "code", "rodata", "data", "bss", "tls", "global_data", "unwind", "linking")
_SWITCHES = {GC_DATA: "data elimination", NO_DOCS: "no doc strings", BOTH: "both switches"}
_KINDS = {"unreferenced-data": "Unreferenced data", "doc-strings": "Doc strings, if all leave"}
_INTERACTION = "both − sum"
_RSS = ("peak_rss", "rss", "pss")
_TOP = 5


def experiment_page(experiment: Experiment, brief: bool = False) -> Document:
    """`brief` is for a terminal, where the included runtime shows only its main table."""
    first, last = experiment.variants[0], experiment.effects[-1]
    blocks: list[Block] = [
        _highlights(experiment),
        *_charts(experiment),
        explorer(f"Explore {last.name} against {first.name}", last.breakdown),
        _size_table(experiment),
        *_memory_table(experiment),
    ]
    for effect in experiment.effects:
        blocks += _effect_blocks(experiment, effect)
    if experiment.predictions:
        blocks.append(_prediction_table(experiment))
    if experiment.doc_strings:
        blocks += survivor_blocks(experiment.doc_strings, _TOP)
    blocks.append(_method(experiment))
    notes = (*experiment.notes, *experiment.run_notes)
    if (
        brief
        and experiment.included
        and experiment.matrix
        and experiment.checksums_agree is not False
    ):
        blocks, notes = [_size_table(experiment)], experiment.notes
    return Document(
        f"Experiment on {experiment.subject}",
        headline(experiment),
        blocks,
        experiment_data(experiment),
        experiment_records(experiment),
        notes,
        verdict="fail" if experiment.checksums_agree is False else None,
    )


def _highlights(experiment: Experiment) -> Highlights:
    last = experiment.variants[-1].name
    if experiment.focus:
        wanted = [(name, last) for name in experiment.focus]
    elif experiment.interaction:
        wanted = [("rodata", GC_DATA), ("rodata", NO_DOCS), ("private", NO_DOCS), ("file", BOTH)]
    else:
        wanted = [(name, last) for name in ("file", "code", "global_data", "private")]
    baseline = experiment.variants[0]
    variants = {variant.name: variant for variant in experiment.variants}
    cards = []
    for name, variant_name in wanted:
        before, after = baseline.figures.get(name), variants[variant_name].figures.get(name)
        effect = experiment.effect(variant_name)
        change = effect.memory.changes.get(name) if effect and effect.memory else None
        switch = _SWITCHES[variant_name].capitalize() if experiment.matrix else variant_name
        label = TITLES[name] if experiment.focus else f"{switch}: {in_a_sentence(TITLES[name])}"
        unit = "count" if name == "exports" else metric_unit(name)
        if before is not None and after is not None:
            significant = change is None or change.changed
            cards.append(Highlight(label, after, unit, before, significant=significant))
    return Highlights(cards)


def _charts(experiment: Experiment) -> Iterator[Block]:
    variants = experiment.variants
    if experiment.interaction:
        alone = [(_SWITCHES[e.name], e.totals["global_data"]) for e in experiment.effects[:2]]
        steps = [*alone, ("interaction", int(experiment.interaction["global_data"]))]
        yield Waterfall("Change in global data with both switches", steps)
    else:
        shown = ("code", "rodata", "data", "bss")
        series = [Series(v.name, [v.totals[name] for name in shown]) for v in variants]
        yield BarChart("Loaded size", "bytes", [TITLES[name] for name in shown], series)
    bars = [_memory_bars(variant) for variant in variants]
    if charted := [title for title in bars[0] if all(title in each for each in bars)]:
        series = [
            Series(variant.name, *zip(*(each[title] for title in charted), strict=True))
            for variant, each in zip(variants, bars, strict=True)
        ]
        yield BarChart("Memory, with its noise", "bytes", charted, series)


def _memory_bars(variant: Variant) -> dict[str, tuple[float, float, float]]:
    """Medians with their intervals. The linked file's RSS is a truer figure than the process's."""
    own, metrics = variant.resident, variant.measurement.metrics
    names = ("rss", "private") if own is None else ("private",)
    bars = {TITLES[n]: (m.median, m.low, m.high) for n in names if (m := metrics.get(n))}
    return bars if own is None else {"RSS of the linked file": (own, own, own), **bars}


def _change_titles(experiment: Experiment) -> list[str]:
    names = [effect.name for effect in experiment.effects]
    return [*names, _INTERACTION] if experiment.interaction else names


def _against_first(experiment: Experiment, figures: Sequence[int | None]) -> list[int | None]:
    """The first variant's figure, each other's change from it, and then their interaction."""
    first, *others = figures
    changes = [None if first is None or other is None else other - first for other in others]
    if experiment.interaction:
        known = [change for change in changes if change is not None]
        changes.append(known[2] - known[0] - known[1] if known == changes else None)
    return [first, *changes]


def _size_table(experiment: Experiment) -> Table:
    variants, baseline = experiment.variants, experiment.variants[0]

    cells = partial(_against_first, experiment)
    rows = [Row([baseline.artifacts[0].path.name, *cells([v.totals["file"] for v in variants])])]
    for name in _SIZES[1:]:
        if any(figures := [variant.totals[name] for variant in variants]):
            rows.append(Row([TITLES[name], *cells(figures)], 1, total=name == "global_data"))
    if len({variant.exports for variant in variants}) > 1:
        exports = cells([variant.exports for variant in variants])
        rows.append(Row([TITLES["exports"], *exports], 1, unit="count"))
    by_name = [{a.path.name: a for a in variant.artifacts[1:]} for variant in variants]
    for name in dict.fromkeys(name for artifacts in by_name for name in artifacts):
        found = [artifacts.get(name) for artifacts in by_name]
        rows.append(Row([name, *cells([a.totals["file"] if a else None for a in found])]))
        if any(shares := [a.contribution if a else None for a in found]):
            rows.append(Row([f"Loaded with {baseline.artifacts[0].path.name}", *cells(shares)], 1))
    columns = [Column("File"), Column(baseline.name, "bytes")]
    columns += [Column(title, "bytes", signed=True) for title in _change_titles(experiment)]
    return Table("Size, and each variant's change", columns, rows)


def _change_cell(name: str, effect: Effect) -> Cell:
    change = effect.memory.changes.get(name) if effect.memory else None
    if change is None:
        return "not run"
    if change.changed and name in _RSS and effect.rss_is_biased:
        return f"~{format_size(change.delta, signed=True)}"
    if change.changed:
        return change.delta
    return "unclear" if not change.conclusive else "noise" if change.delta else "same"


def _resident_cell(delta: int) -> Cell:
    return delta if abs(delta) > SMALLEST_RESIDENT_CHANGE else "noise" if delta else "same"


def _interaction_is_measurable(name: str, effects: Sequence[Effect]) -> bool:
    if name in _RSS and any(effect.rss_is_biased for effect in effects):
        return False
    changes = [effect.memory.changes[name] for effect in effects if effect.memory]
    return any(c.changed for c in changes) and all(c.changed or c.conclusive for c in changes)


def _memory_table(experiment: Experiment) -> Iterator[Table]:
    baseline, interaction = experiment.variants[0].measurement, experiment.interaction
    rows = []
    for name in (name for name in MEMORY_METRICS if name in baseline.metrics):
        metric = baseline.metrics[name]
        cells: list[Cell] = [metric.median, metric.high - metric.low]
        cells += [_change_cell(name, effect) for effect in experiment.effects]
        if interaction:
            real = name in interaction and _interaction_is_measurable(name, experiment.effects)
            cells.append(interaction[name] if real else "")
        rows.append(Row([TITLES[name], *cells], unit=metric_unit(name)))
    if None not in (resident := [variant.resident for variant in experiment.variants]):
        first, *deltas = _against_first(experiment, resident)
        own = [_resident_cell(delta or 0) for delta in deltas]
        label = f"RSS of {experiment.variants[0].artifacts[0].path.name}"
        rows.insert(0, Row([label, first, "", *own]))
    columns = [Column("Metric"), Column(baseline.name, "bytes"), Column("Interval", "bytes")]
    columns += [Column(title, "bytes", signed=True) for title in _change_titles(experiment)]
    if rows:
        title = "Memory and time" + (", under wine" if baseline.system == "wine" else "")
        yield Table(title, columns, rows)


def _effect_blocks(experiment: Experiment, effect: Effect) -> Iterator[Block]:
    if experiment.matrix and effect.name == BOTH:
        return
    it = "the change" if experiment.change else effect.name
    if any(row.delta.vm for row in effect.owners.rows):
        columns = [Column(" > ".join(effect.owners.query.by).capitalize(), "name")]
        columns += [Column("Before", "bytes"), Column("After", "bytes")]
        yield Table(
            f"What {it} does to the loaded size",
            [*columns, Column("Change", "bytes", signed=True)],
            list(_owner_rows(effect.owners.rows, 0)),
        )
    if effect.families:
        titles = ("Instances before", "after")
        columns = [Column("Template", "name"), *(Column(title, "count") for title in titles)]
        columns += [Column("Size before", "bytes"), Column("after", "bytes")]
        nothing = SizeRow("", 0, 0, count=0)
        sides = [(f.name, f.before or nothing, f.after or nothing) for f in effect.families]
        rows = [Row([name, old.count, new.count, old.vm, new.vm]) for name, old, new in sides]
        yield Table(f"What {it} does to template families", columns, rows)
    if not experiment.matrix and effect.memory and effect.memory.callers:
        table = callers_table(effect.memory.callers, _TOP, signed=True)
        yield Table(f"What {it} does to the heap", table.columns, table.rows)


def _owner_rows(rows: Sequence[ChangeRow], depth: int) -> Iterator[Row]:
    whole = sum(abs(row.delta.vm) for row in rows)
    for row in (row for row in rows if row.delta.vm):
        inferred = row.inferred and not row.children
        yield Row([row.name, row.before.vm, row.after.vm, row.delta.vm], depth, inferred)
        # The parts of a change that is itself small would only bury the large one.
        if 10 * abs(row.delta.vm) >= whole:
            yield from _owner_rows(row.children, depth + 1)


def _prediction_table(experiment: Experiment) -> Table:
    columns = [Column("Saving"), Column("Predicted from")]
    columns += [Column("Predicted", "bytes"), Column("Actual", "bytes")]
    rows = [
        Row(
            [
                _KINDS[p.kind],
                f"{p.source}, {'exact' if p.exact else 'estimate'}",
                p.predicted,
                p.actual,
                p.predicted - p.actual,
            ]
        )
        for p in experiment.predictions
    ]
    if left := experiment.docs_left:
        docs = experiment.predictions[-1]
        removable = docs.predicted - left
        label = f"less the {format_size(left)} that stay in {BOTH}"
        rows.append(Row([label, "", removable, docs.actual, removable - docs.actual], 1))
    difference = Column("Off by", "bytes")
    return Table("Predicted from the baseline, beside actual", [*columns, difference], rows)


def _method(experiment: Experiment) -> Facts:
    levels = {variant.optimisation for variant in experiment.variants}
    shared = levels.pop() if len(levels) == 1 else None
    held = f"{shared or ''} {experiment.held}".strip()
    items = [("Toolchain", experiment.toolchain), ("Every variant", held)]
    for variant in experiment.variants:
        level = f"(compiled at {variant.optimisation})" * bool(variant.optimisation and not shared)
        items.append((variant.name, f"{variant.flags} {level}".strip()))
    if experiment.checksums_agree:
        checksum = next(variant.checksum for variant in experiment.variants if variant.checksum)
        items.append(("All print", checksum))
    elif experiment.checksums_agree is False:
        items += [(f"{v.name} prints", v.checksum or "no checksum") for v in experiment.variants]
    measurement = experiment.variants[0].measurement
    if not measurement.not_run:
        runs = f"{measurement.options.runs} of each, interleaved, on {measurement.system}"
        items.append(("Runs", f"{runs}; medians, and the width of their 95% interval"))
    if experiment.interaction:
        items.append(
            (_INTERACTION, "the change with both switches, less the changes of each alone")
        )
    return Facts("How it was built and run", [(label, text) for label, text in items if text])
