"""Making findings out of atoms, so that each atom is in one finding at most."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

from binheft.graph.program import Program
from binheft.model.arrays import Bools, Ints, factorize, ints, sum_by
from binheft.model.savings import Finding, Item


def ranked_items(
    size: Ints,
    describe: Callable[[Ints], list[tuple[str, str]]],
    top: int,
    count: Ints | None = None,
) -> list[Item]:
    """The `top` largest, then one item for the rest. `describe` gives names and origins."""
    count = np.ones_like(size) if count is None else count
    order = ints(np.argsort(-size, kind="stable"))
    shown, rest = (order[:top], order[top:]) if 0 < top < len(order) - 1 else (order, order[:0])
    items = [
        Item(name, int(size[row]), origin, int(count[row]))
        for row, (name, origin) in zip(shown, describe(shown), strict=True)
    ]
    if len(rest):
        items.append(
            Item(
                f"[{len(rest)} others]",
                int(size[rest].sum()),
                "",
                int(count[rest].sum()),
                len(rest),
            )
        )
    return items


def atom_items(
    program: Program, rows: Ints, size: Ints, top: int, count: Ints | None = None
) -> list[Item]:
    def describe(shown: Ints) -> list[tuple[str, str]]:
        names = map(program.name_of, rows[shown].tolist())
        return list(zip(names, program.origins_of(rows[shown]), strict=True))

    return ranked_items(size, describe, top, count)


@dataclass
class Survey:
    program: Program
    top: int
    unclaimed: Bools = field(init=False)
    """The atoms in the program that no finding has yet."""
    notes: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.unclaimed = self.program.taking_part.copy()

    def finding(
        self,
        kind: str,
        title: str,
        fix: str,
        rows: Ints,
        *,
        exact: bool,
        counted: bool = True,
        size: Ints | None = None,
        group: Ints | None = None,
        count: Ints | None = None,
        padded: bool = False,
        besides: Sequence[Item] = (),
    ) -> list[Finding]:
        """A finding that claims these atoms, or none if there are none.

        `size` is what each is worth, if not all of it. Those of one `group` make one item.
        `besides` are stored bytes that go with them but are no atoms.
        """
        if not len(rows) and not besides:
            return []
        program, atoms = self.program, self.program.atoms
        self.unclaimed[rows] = False
        size = atoms.size[rows] if size is None else size
        stored = program.stored(rows)
        file, vm = int(np.minimum(size, stored).sum()), int(size.sum())
        if group is None:
            items = atom_items(program, rows, size, self.top, count)
        else:
            codes, first = factorize(group)
            sums = sum_by(codes, size, len(first))
            items = atom_items(program, rows[first], sums, self.top, ints(np.bincount(codes)))
        items += besides
        file, vm = (total + sum(item.bytes for item in besides) for total in (file, vm))
        padding = (atoms.room - atoms.size)[rows]
        if padded and padding.any():
            items.append(Item("[alignment padding]", int(padding.sum())))
            file, vm = file + int(padding[stored > 0].sum()), vm + int(padding.sum())
        return [Finding(kind, title, vm, file, vm, exact, fix, tuple(items), counted)]
