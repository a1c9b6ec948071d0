"""The page of `binheft used`."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from binheft.model.arrays import Ints, ints
from binheft.model.units import format_size
from binheft.model.used import CodeUse, Order, Usage
from binheft.reports.document import (
    Block,
    Cell,
    Column,
    Document,
    Explorer,
    Glossary,
    Highlight,
    Highlights,
    Leaves,
    Level,
    Measure,
    Row,
    Table,
)
from binheft.reports.pages.memory_rows import Figures, Nesting, branches_json
from binheft.reports.text import format_figure, shortened

_STATES = {
    "ran": "Ran",
    "idle": "Resident, never ran",
    "unloaded": "Never loaded",
    "unwatched": "Not watched",
}
_MEANINGS = (
    "The whole of each function that was entered, by any thread or process.",
    "In memory only because it lies near code that ran.",
    "On pages that stayed on disk.",
    "Resident, and in no known function: padding and the linker's stubs, mostly.",
)


def used_page(usage: Usage, top: int = 20) -> Document:
    use = CodeUse.total(row.figures for row in usage.rows)
    nesting = Nesting(usage.views, lambda row: _rank(CodeUse(*row.figures)))
    cards = [Highlight(_STATES[name], getattr(use, name)) for name in ("ran", "idle", "unloaded")]
    blocks: list[Block] = [
        Highlights([*cards, *_saving_card(usage.order)]),
        Explorer("Explore", lambda: _leaves(usage)),
        _rows_table(usage, nesting, top),
    ]
    branches = nesting.branches(usage.rows, top)
    data: dict[str, Any] = {
        "name": usage.name,
        "by": list(usage.views),
        "totals": _fields(CodeUse.total(usage.modules.values())),
        "modules": [{"name": name, **_fields(own)} for name, own in usage.modules.items()],
        "rows": branches_json(branches, _fields),
        "rss": usage.rss,
        "seconds": {"plain": usage.seconds, "watched": usage.watched_seconds},
    }
    if usage.order:
        blocks += _order_blocks(usage, usage.order)
        data["order"] = _order_json(usage, usage.order)
    return Document(
        f"Code that {usage.name} used",
        _headline(usage, use),
        [*blocks, _glossary(usage)],
        data,
        nesting.records(branches, _fields),
        [*usage.notes, *["No row matches --match."] * (not usage.rows)],
        fields=nesting.record_fields(["code", *CodeUse._fields]),
    )


def _rank(use: CodeUse) -> tuple[int, int]:
    return -use.resident, -use.code


def _fields(figures: Figures) -> dict[str, Cell]:
    use = CodeUse(*figures)
    return {"code": use.code, **use._asdict()}


def _headline(usage: Usage, use: CodeUse) -> str:
    where = (
        next(iter(usage.modules)) if len(usage.modules) == 1 else f"{len(usage.modules)} modules"
    )
    who = shortened(usage.workload, 80)
    text = (
        f"{who} ran {use.functions_ran:,} of the {use.functions:,} "
        f"{'selected ' * bool(usage.match)}functions in {where}: {format_size(use.ran)} of "
        f"{format_size(use.code)} of code. {format_size(use.idle)} more was resident but never ran."
    )
    if usage.order is None:
        return text
    if not usage.order.saving:
        return f"{text} Too little of it is resident for an order to save any."
    return (
        f"{text} Linking in the order written would save about {format_size(usage.order.saving)}."
    )


def _rows_table(usage: Usage, nesting: Nesting, top: int) -> Table:
    states = [name for name in _STATES if any(getattr(row.figures, name) for row in usage.rows)]
    counted = list(usage.views) != ["symbol"]

    def cells(figures: Figures) -> list[Cell]:
        use = CodeUse(*figures)
        counts = [use.functions, use.functions_ran] * counted
        return [use.code, *(getattr(use, name) for name in states), *counts]

    columns = [Column(title, "bytes") for title in ("Code", *map(_STATES.__getitem__, states))]
    columns += [Column("Functions", "count"), Column("Of those, ran", "count")] * counted
    total = "Selected" if usage.match else "Total"
    return nesting.table(
        f"Code by {', '.join(usage.views)}", usage.rows, top, columns, cells, total
    )


def _leaves(usage: Usage) -> Leaves:
    """A leaf for each state that a row has bytes in."""
    views, rows = usage.explored()
    sizes = ints([[getattr(row.figures, name) for name in _STATES] for row in rows])
    sizes = sizes.reshape(len(rows), len(_STATES))
    row, state = np.nonzero(sizes)
    paths = [(*own.outer, own.name) for own in rows]
    levels = [_level(view, [path[at] for path in paths], row) for at, view in enumerate(views)]
    states = Level("State", list(_STATES.values()), state)
    return Leaves(levels, [Measure("Code", sizes[row, state])], states=states)


def _level(view: str, names: Sequence[str], rows: Ints) -> Level:
    codes = {name: code for code, name in enumerate(dict.fromkeys(names))}
    return Level(view.capitalize(), list(codes), ints([codes[name] for name in names])[rows])


def _saving_card(order: Order | None) -> list[Highlight]:
    saving = order.saving if order else 0
    return [Highlight("An order would save", saving, approximate=True)] if saving else []


def _order_blocks(usage: Usage, order: Order) -> list[Block]:
    rows = [
        Row(["Now", order.resident, usage.rss]),
        Row(["Predicted", order.predicted, usage.rss - order.saving], approximate=True),
    ]
    titles = f"Resident code of {', '.join(order.modules)}", "RSS"
    return [
        Table(
            "With the functions that ran side by side",
            [Column("Link"), *(Column(title, "bytes") for title in titles)],
            rows,
            caption=f"Wrote {len(order.names):,} names to {usage.order_file}. These pages are "
            "clean, so private memory will not change.",
        ),
        Table(
            "How to link in that order",
            [Column("Linker"), Column("Flags", "name"), Column("It needs")],
            [Row(advice) for advice in usage.advice],
        ),
    ]


def _order_json(usage: Usage, order: Order) -> dict[str, Any]:
    return {
        "file": usage.order_file,
        "names": len(order.names),
        "modules": list(order.modules),
        "resident": order.resident,
        "predicted": order.predicted,
        "saving": order.saving,
        "linkers": [advice._asdict() for advice in usage.advice],
    }


def _glossary(usage: Usage) -> Glossary:
    plain, watched = (format_figure(s, "seconds") for s in (usage.seconds, usage.watched_seconds))
    runs = (
        f"One as it is, for what was resident, took {plain}. One that stopped at the first call "
        f"of each function took {watched}."
    )
    return Glossary([*zip(_STATES.values(), _MEANINGS, strict=True), ("Runs", runs)])
