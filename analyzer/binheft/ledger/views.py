"""One ledger, summed by the views that a query asks for."""

from dataclasses import replace

import numpy as np

from binheft.ledger.demangle import display_name
from binheft.ledger.explained import shares_of, with_bounds
from binheft.ledger.groupings import Grouping, Groupings, grouping_of
from binheft.ledger.regions import by_region
from binheft.ledger.selection import explorer_views, stand_in_notes, tree_of, with_default_views
from binheft.ledger.tree import Node
from binheft.model.arrays import NOWHERE, Bools, filled, stable_order
from binheft.model.ledger import Ledger
from binheft.model.size import Breakdown, Query, Size, SizeResult, SizeRow


def size_result(ledger: Ledger, query: Query) -> SizeResult:
    query, ledger = with_default_views(query, ledger), with_bounds(ledger)
    if "region" in query.by:
        ledger = by_region(ledger)
    groupings = Groupings(ledger)
    aliases = _Aliases(ledger, groupings.of("symbol")) if "symbol" in query.by else None

    def make_row(node: Node, children: tuple[SizeRow, ...]) -> SizeRow:
        return SizeRow(
            node.name,
            *node.figures.after,
            inferred=node.inferred,
            count=node.instances,
            aliases=aliases.of(node.group) if aliases and node.view == "symbol" else (),
            folded=node.folded,
            children=children,
            owner=node.owner,
            chip=node.figures.chip_after,
        )

    def breakdown() -> Breakdown:
        return tree_of(groupings, replace(query, by=explorer_views(query, ledger))).breakdown()

    rows = tree_of(groupings, query).rows(query.top, make_row)
    return SizeResult(
        ledger.name,
        ledger.format,
        ledger.architecture,
        query,
        ledger.totals(),
        Size(sum(row.file for row in rows), sum(row.vm for row in rows)),
        rows,
        *shares_of(ledger),
        ledger.sources,
        (*ledger.notes, *stand_in_notes(query, ledger)),
        breakdown,
        ledger.delivery,
        ledger.firmware,
    )


class _Aliases:
    """The other names of each group of the symbol view."""

    def __init__(self, ledger: Ledger, symbols: Grouping) -> None:
        labels = ledger.labels["symbol"]
        group = filled(len(labels.names), NOWHERE)
        group[labels.codes] = symbols.codes
        owner = group[ledger.aliases.symbol]
        order = stable_order(owner + 1)
        self._bounds = np.cumsum(np.bincount(owner + 1, minlength=len(symbols) + 1))
        self._symbols, self._names = symbols, ledger.aliases.names.take(order)

    def of(self, group: int) -> tuple[str, ...]:
        first, stop = self._bounds[group], self._bounds[group + 1]
        if first == stop:
            return ()
        own = self._symbols.labels.names.raw(group)
        others = {self._names.raw(row) for row in range(first, stop)} - {own}
        return tuple(sorted(set(map(display_name, others)) - {display_name(own)})) if others else ()


def view_rows(ledger: Ledger, view: str, name: str) -> Bools:
    """The rows that have this name in a view. A namespace may be an inner one, `a::b`."""
    inner = view == "namespace" and "::" in name
    grouping = grouping_of(ledger, "symbol" if inner else view)
    if inner:
        from binheft.ledger.qualified import scope_of

        scopes = (scope_of(display_name(raw)) for raw in grouping.labels.names.tolist())
        found = [f"{scope}::".startswith(f"{name}::") for scope in scopes]
    else:
        found = [text == name for text in grouping.all_texts()]
    return np.array(found, bool)[grouping.codes]
