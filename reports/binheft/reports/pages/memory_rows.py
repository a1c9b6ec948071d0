"""Nesting and folding the rows of `memory` and `used`, each of which lies in one module."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from binheft.model.folding import folded
from binheft.model.memory import ResidentRow
from binheft.model.owners import Owner
from binheft.model.used import CodeRow
from binheft.reports.document import Cell, Column, Row, Table
from binheft.reports.pages.breakdown import path_cells, path_fields
from binheft.reports.pages.identity import identity_cells

Leaf = ResidentRow | CodeRow
Figures = Sequence[Any]
"""Those of a Leaf, or their sums."""


@dataclass(frozen=True, slots=True)
class Branch:
    name: str
    module: str
    """Empty if it has parts of several."""
    figures: Figures
    owner: Owner | None = None
    children: Sequence[Branch] = ()
    folded: int = 0


def summed(rows: Sequence[Leaf | Branch]) -> list[int]:
    return [sum(filter(None, own)) for own in zip(*(row.figures for row in rows), strict=True)]


@dataclass(frozen=True)
class Nesting:
    views: Sequence[str]
    rank: Callable[[Branch], Any]
    """The sort key of rows that stand side by side."""

    def branches(self, leaves: Sequence[Leaf], top: int, depth: int = 0) -> list[Branch]:
        """Unless a view tells modules apart, equal names in two of them stay two rows."""
        groups: dict[tuple[str, str], list[Leaf]] = defaultdict(list)
        for leaf in leaves:
            module = "" if "module" in self.views else leaf.module
            groups[(*leaf.outer, leaf.name)[depth], module].append(leaf)
        rows = [self._branch(name, own, top, depth) for (name, _), own in groups.items()]
        rows.sort(key=self.rank)
        return folded(
            rows, top, lambda name, rest: Branch(name, "", summed(rest), folded=len(rest))
        )

    def _branch(self, name: str, leaves: list[Leaf], top: int, depth: int) -> Branch:
        first = leaves[0]
        module = first.module if all(leaf.module == first.module for leaf in leaves) else ""
        figures = summed(leaves) if len(leaves) > 1 else first.figures
        if any(len(leaf.outer) == depth for leaf in leaves):
            return Branch(name, module, figures, first.owner)
        return Branch(name, module, figures, children=self.branches(leaves, top, depth + 1))

    def table(
        self,
        title: str,
        leaves: Sequence[Leaf],
        top: int,
        columns: Sequence[Column],
        cells: Callable[[Figures], Sequence[Cell]],
        total: str = "",
    ) -> Table:
        modules = {leaf.module for leaf in leaves}
        several = len(modules) > 1 and "module" not in self.views
        only = f" of {min(modules)}" if len(modules) == 1 and "module" not in self.views else ""

        def rows(top: int) -> list[Row]:
            found = []
            for above, row in _walk(self.branches(leaves, top)):
                module = [row.module * (not above and row.module != row.name)] * several
                found.append(
                    Row([row.name, *module, *cells(row.figures)], len(above), folded=row.folded)
                )
            if total and leaves:
                found.append(Row([total, *[""] * several, *cells(summed(leaves))], total=True))
            return found

        names = [Column(", ".join(self.views).capitalize() + only, "name")]
        names += [Column("Module", "name")] * several
        return Table(title, [*names, *columns], rows(top), whole=lambda: rows(0))

    def records(
        self, branches: Sequence[Branch], fields: Callable[[Figures], dict[str, Cell]]
    ) -> list[dict[str, Cell]]:
        """The innermost rows only, so that a column adds up."""
        return [
            {
                **path_cells(self.views, above, row.name),
                "module": row.module,
                **fields(row.figures),
                **self._identity(row.owner),
            }
            for above, row in _walk(branches)
            if not row.children
        ]

    def record_fields(self, figures: Sequence[str]) -> list[str]:
        names = [*path_fields(self.views), "module", *figures, *self._identity(None)]
        return list(dict.fromkeys(names))

    def _identity(self, owner: Owner | None) -> dict[str, str]:
        return identity_cells(owner) if self.views[-1] == "symbol" else {}


def branches_json(
    branches: Sequence[Branch], fields: Callable[[Figures], dict[str, Cell]]
) -> list[dict[str, Any]]:
    return [
        {
            "name": row.name,
            "module": row.module,
            **fields(row.figures),
            **({"folded": row.folded} if row.folded else {}),
            **({"children": branches_json(row.children, fields)} if row.children else {}),
        }
        for row in branches
    ]


def _walk(
    rows: Sequence[Branch], above: tuple[str, ...] = ()
) -> Iterator[tuple[tuple[str, ...], Branch]]:
    for row in rows:
        yield above, row
        yield from _walk(row.children, (*above, row.name))
