"""One ledger, summed by the views that a query asks for."""

from dataclasses import replace

import numpy as np

from binheft.ledger.demangle import display_name
from binheft.ledger.groupings import Grouping, grouping_of
from binheft.ledger.painting import stable_order
from binheft.ledger.qualified import scope_of
from binheft.ledger.selection import explorer_views, select, with_default_views
from binheft.ledger.tree import Node, Tree
from binheft.model.arrays import NOWHERE, Bools, filled
from binheft.model.ledger import Ledger
from binheft.model.sections import Class
from binheft.model.size import Breakdown, Query, Size, SizeResult, SizeRow


def size_result(ledger: Ledger, query: Query) -> SizeResult:
    query = with_default_views(query, ledger)
    groupings, tree = _tree(ledger, query)
    depth = query.by.index("symbol") if "symbol" in query.by else None
    aliases = _Aliases(ledger, groupings[depth]) if depth is not None else None

    def make_row(node: Node, children: tuple[SizeRow, ...]) -> SizeRow:
        others = aliases.of(node) if aliases and node.depth == depth else ()
        file, vm = node.sums
        return SizeRow(
            node.name, file, vm, node.inferred, node.instances, others, node.folded, children
        )

    def breakdown() -> Breakdown:
        views = explorer_views(query, ledger)
        return _tree(ledger, replace(query, by=views))[1].breakdown(views)

    rows = tree.rows(query.top, lambda sums: (sums[0], sums[1]), make_row)
    return SizeResult(
        ledger.name,
        ledger.format,
        ledger.architecture,
        query,
        ledger.totals(),
        Size(sum(row.file for row in rows), sum(row.vm for row in rows)),
        rows,
        ledger.explained,
        _named_share(ledger),
        ledger.sources,
        ledger.notes,
        breakdown,
    )


def _tree(ledger: Ledger, query: Query) -> tuple[list[Grouping], Tree]:
    groupings, rows = select(ledger, query)
    kept = [grouping.take(rows) for grouping in groupings]
    return groupings, Tree(kept, [ledger.file[rows], ledger.vm[rows]], ledger.inferred[rows])


class _Aliases:
    """The other names of each group of the symbol view."""

    def __init__(self, ledger: Ledger, symbols: Grouping) -> None:
        labels = ledger.labels["symbol"]
        group = filled(len(labels.names), NOWHERE)
        group[labels.codes] = symbols.codes
        owner = group[ledger.aliases.symbol]
        order = stable_order(owner + 1)
        self._bounds = np.cumsum(np.bincount(owner + 1, minlength=len(symbols.names) + 1))
        self._symbols, self._names = symbols, ledger.aliases.names.take(order)

    def of(self, node: Node) -> tuple[str, ...]:
        first, stop = self._bounds[node.group], self._bounds[node.group + 1]
        if node.folded or first == stop:
            return ()
        own = self._symbols.names.raw(node.group)
        others = {self._names.raw(row) for row in range(first, stop)} - {own}
        return tuple(sorted(set(map(display_name, others)) - {display_name(own)})) if others else ()


def _named_share(ledger: Ledger) -> float | None:
    if "symbol" not in ledger.labels:
        return None
    labels, rows = ledger.labels["symbol"], np.flatnonzero(ledger.classes == Class.RODATA)
    named = ~labels.names.startswith(b"[")[labels.codes[rows]]
    total = int(ledger.vm[rows].sum())
    return int(ledger.vm[rows[named]].sum()) / total if total else 1.0


def view_names(ledger: Ledger, view: str) -> list[str]:
    return sorted(grouping_of(ledger, view).all_texts())


def view_rows(ledger: Ledger, view: str, name: str) -> Bools:
    """The rows that have this name in a view. A namespace may be an inner one, `a::b`."""
    inner = view == "namespace" and "::" in name
    grouping = grouping_of(ledger, "symbol" if inner else view)
    if inner:
        scopes = (scope_of(display_name(raw)) for raw in grouping.names.tolist())
        found = [f"{scope}::".startswith(f"{name}::") for scope in scopes]
    else:
        found = [text == name for text in grouping.all_texts()]
    return np.array(found, bool)[grouping.codes]
