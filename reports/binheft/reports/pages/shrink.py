"""The page of `binheft shrink`."""

from collections.abc import Iterator, Sequence
from typing import Any

from binheft.model.gate import COUNT_METRICS, INVENTORY_METRICS, RUN_METRICS
from binheft.model.shrink import Shrinking, Status, Step
from binheft.reports.document import (
    Block,
    Cell,
    Column,
    Document,
    Facts,
    Highlight,
    Highlights,
    Row,
    Table,
    Unit,
    Waterfall,
)
from binheft.reports.pages.breakdown import explorer, walk
from binheft.reports.pages.memory import changes_json, metric_unit, verdict_text
from binheft.reports.pages.titles import TITLES
from binheft.reports.text import counted, format_figure, in_a_sentence

_PARTS = ("code", "rodata", "data", "bss", "unwind", "linking")
_OF_A_RUN = ("cpu_seconds", "wall_seconds", "rss", "private", "peak_rss")
_FIELDS = (
    "name",
    "title",
    "status",
    "delta",
    "flags",
    "reason",
    "risks",
    "price",
    "cpu_seconds",
    "rss",
)


def shrink_page(result: Shrinking, brief: bool = False) -> Document:
    """`brief` is for a terminal, which also gets the path of the whole report."""
    kept = result.having(Status.KEPT)
    blocks: list[Block] = [_highlights(result)]
    if kept and _unit(result) == "bytes":
        blocks += [_waterfall(result, kept)]
    blocks += [*_kept_table(result), _recipe(result), *_run_table(result)]
    blocks += [*_rejected_table(result), *_risky_table(result, brief)]
    if not brief:
        blocks += [*_left(result), _other_table(result)]
    return Document(
        f"Shrinking {result.subject}",
        _headline(result),
        blocks,
        _data(result),
        [{**_record(step), "risks": " ".join(step.risks)} for step in result.steps],
        result.notes,
        fields=_FIELDS,
    )


def _unit(result: Shrinking) -> Unit:
    return "count" if result.metric in COUNT_METRICS else "bytes"


def _measure(result: Shrinking) -> str:
    own = {"stripped": "stripped size", "download": "download size"}
    own |= {name: name.replace("_", " ") for name in INVENTORY_METRICS}
    return own.get(result.metric) or in_a_sentence(TITLES.get(result.metric, result.metric))


def _headline(result: Shrinking) -> str:
    before, after = (format_figure(n, _unit(result)) for n in (result.before, result.after))
    what = f"{_measure(result)} {'with' if result.metric in RUN_METRICS else 'of'} {result.subject}"
    if not result.having(Status.KEPT):
        untried = sum(not step.hopeless for step in result.having(Status.NOT_TRIED))
        more = f" {counted(untried, 'step')} could not be tried: see --builds." * bool(untried)
        return (
            f"No step that was allowed and tried lowers the {what}, which stays at {before}.{more}"
        )
    # Rounded down, so that nearly all is never called all.
    share = 1000 * (result.before - result.after) // result.before / 1000
    checked = "Its tests pass" if result.check else "Nothing was checked: no tests ran"
    if result.checksum:
        checked = (
            f"{'Its tests pass' if result.check else 'No tests ran'}, and its checksum is the same"
        )
    return f"The {what} goes from {before} to {after}, {share:.1%} less. {checked}."


def _highlights(result: Shrinking) -> Highlights:
    cards = [Highlight(_measure(result).capitalize(), result.after, _unit(result), result.before)]
    changes = result.memory.changes if result.memory else {}
    for name in ("cpu_seconds", "rss") if changes else ("code", "rodata"):
        if name in changes and name != result.metric:
            own = changes[name]
            card = Highlight(
                TITLES[name], own.after, metric_unit(name), own.before, "", own.changed
            )
            cards.append(card)
        elif not changes and name != result.metric:
            after, before = result.left.totals[name], result.totals_before[name]
            cards.append(Highlight(TITLES[name], after, before=before))
    return Highlights([*cards, Highlight("Full compiles", result.builds, "count")])


def _waterfall(result: Shrinking, kept: Sequence[Step]) -> Waterfall:
    steps = [
        (step.parts[0].title + ", and more" * (len(step.parts) > 1), step.delta or 0)
        for step in kept
    ]
    if rest := result.after - result.before - sum(delta for _, delta in steps):
        steps.append(("The clean build", rest))
    return Waterfall(f"{_measure(result).capitalize()}, step by step", steps, result.before)


def _change(result: Shrinking, title: str = "Change") -> Column:
    return Column(title, _unit(result), signed=True)


def _kept_table(result: Shrinking) -> Iterator[Table]:
    kept, size = result.having(Status.KEPT), result.before
    ran = any(step.cpu_seconds is not None for step in kept)
    columns = [Column("Step"), _change(result), Column("Then", _unit(result))]
    columns += [Column("CPU time", "seconds"), Column("RSS", "bytes")] * ran
    old = result.memory.before.metrics if result.memory else {}
    first = [old[name].median if name in old else None for name in ("cpu_seconds", "rss")]
    rows = [Row(["As it comes", "", size, *first * ran, result.optimisation])]
    for step in kept:
        size += step.delta or 0
        main, *others = step.parts
        figures = [step.delta, size, *[step.cpu_seconds, step.rss] * ran]
        rows.append(Row([main.title, *figures, main.flags]))
        rows += [Row([f"+ {part.title}", *[""] * len(figures), part.flags]) for part in others]
    if kept:
        yield Table("Kept", [*columns, Column("Flags", "name")], rows)


def _rejected_table(result: Shrinking) -> Iterator[Table]:
    if rejected := result.having(Status.REJECTED):
        rows = [Row([step.title, step.delta, step.reason]) for step in rejected]
        yield Table("Rejected", [Column("Step"), _change(result), Column("Why", longest=200)], rows)


def _risky_table(result: Shrinking, brief: bool) -> Iterator[Table]:
    risky = [step for step in result.having(Status.NOT_ALLOWED) if not step.hopeless]
    risky.sort(key=lambda step: (step.delta or 0, step.delta is not None))
    shown = [step for step in risky if not brief or step.delta is None or step.delta < 0]
    columns = [Column("Step"), Column("--allow"), _change(result, "Would add"), Column("Price")]
    columns += [Column("Flags", "name"), Column("Remark")] * (not brief)
    cells: Iterator[list[Cell]] = (
        [s.title, " ".join(s.risks), s.delta, s.price, s.flags, s.reason if s.delta is None else ""]
        for s in shown
    )
    caption = ["A figure is of that step alone on top of those kept, untested."] * any(
        step.delta is not None for step in shown
    )
    if brief and any(step.delta is None for step in shown):
        caption.append("Where there is no figure, the report says why.")
    if more := len(risky) - len(shown):
        caption.append(f"{more} more would save nothing.")
    if risky:
        rows = [Row(own[: len(columns)]) for own in cells]
        yield Table("Off unless you allow their risk", columns, rows, caption=" ".join(caption))


def _other_table(result: Shrinking) -> Table:
    idle = (Status.NO_GAIN, Status.NOT_TRIED)
    others = [step for step in result.steps if step.hopeless or step.status in idle]
    columns = [Column("Step"), Column("Status"), _change(result), Column("Flags", "name")]
    rows = [Row([s.title, s.status.replace("-", " "), s.delta, s.flags, s.reason]) for s in others]
    return Table("No gain, or not tried", [*columns, Column("Why")], rows, detail=True)


def _run_table(result: Shrinking) -> Iterator[Table]:
    changes = result.memory.changes if result.memory else {}
    rows = [
        Row([TITLES[name], own.before, own.after, verdict_text(name, own)], unit=metric_unit(name))
        for name in _OF_A_RUN
        if (own := changes.get(name))
    ]
    columns = [
        Column("Metric"),
        Column("Before", "bytes"),
        Column("After", "bytes"),
        Column("Verdict"),
    ]
    if rows:
        yield Table("Time and memory", columns, rows)


def _recipe(result: Shrinking) -> Facts:
    guards = [f"'{result.check}' passes" if result.check else "no tests ran; give --check COMMAND"]
    guards += [f"it prints '{result.checksum}'"] if result.checksum else []
    guards += [f"its API is exported ({counted(result.api, 'symbol')})"] if result.api else []
    built = f"{result.build_system}, {result.toolchain}; {counted(result.builds, 'full compile')}"
    proved = ", the last a clean build with the recipe alone" * bool(result.flags)
    items = [("Use it", result.usage), ("Flags", result.flags or "none")]
    parts = [part for step in result.having(Status.KEPT) for part in step.parts]
    items += (
        [("Price", " ".join(prices))]
        if (prices := dict.fromkeys(p.price for p in parts if p.price))
        else []
    )
    items += [("Checked", "; ".join(guards)), ("Built with", built + proved)]
    return Facts("The recipe", [*items, ("Best build", str(result.artifact))])


def _left(result: Shrinking) -> Iterator[Block]:
    before, after = result.totals_before, result.left.totals
    columns = [Column("Part"), Column("Before", "bytes"), Column("Left", "bytes")]
    parts = [name for name in _PARTS if before[name] or after[name]]
    rows = [Row([TITLES[n], before[n], after[n], after[n] - before[n]]) for n in parts]
    yield Table("What is left", [*columns, Column("Change", "bytes", signed=True)], rows)
    rows = [
        Row([row.name, row.file], len(above), row.inferred and not row.children, folded=row.folded)
        for above, row in walk(result.left.rows)
    ]
    columns = [Column("Section > symbol", "name", longest=100), Column("File", "bytes")]
    yield Table("Where it is", columns, rows, detail=True)
    yield explorer("Explore what is left", result.left.breakdown)
    if result.findings:
        columns = [Column("Finding"), Column("About", "bytes"), Column("Fix")]
        rows = [Row([f.title, f.bytes, f.fix], approximate=not f.exact) for f in result.findings]
        caption = "'binheft savings' on the best build lists what each is made of."
        yield Table("What takes a change to the source", columns, rows, caption=caption)


def _record(step: Step) -> dict[str, Any]:
    return {name: getattr(step, name) for name in _FIELDS}


def _data(result: Shrinking) -> dict[str, Any]:
    plain = ("metric", "before", "after", "builds", "usage", "flags", "check", "checksum")
    return {
        **{name: getattr(result, name) for name in (*plain, "build_system", "toolchain")},
        "artifact": str(result.artifact),
        "recipe": str(result.recipe),
        "steps": [_record(step) for step in result.steps],
        "totals": {"before": result.totals_before, "after": result.left.totals},
        "metrics": changes_json(result.memory.changes) if result.memory else {},
    }
