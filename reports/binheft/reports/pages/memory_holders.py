"""Who holds the heap and the mappings: tables, a flame graph and JSON, for one build or two."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

from binheft.model.folding import folded, split_top
from binheft.model.memory import Holder, HolderKind, PrivateAccount, PrivateRow
from binheft.model.units import format_size
from binheft.reports.document import Block, Cell, Column, FlameGraph, Row, Table
from binheft.reports.text import abbreviated

_SHOWN_SHARE = 0.02
"""A log shows the several stacks of one function as far as each has this share of everything."""
_SHOWN_CALLERS, _CALLER_LENGTH = 3, 48
_KINDS = {HolderKind.HEAP: "heap", HolderKind.MAPPING: "mmap"}
_UNHELD = "[no holder: what malloc keeps spare, and the loader's]"


@dataclass(frozen=True)
class _Group:
    """Holders that have something in common, added up."""

    name: str
    members: Sequence[Holder]
    folded: int = 0

    @property
    def figures(self) -> list[int]:
        return [sum(own) for own in zip(*(each.figures for each in self.members), strict=True)]

    def common(self, field: Callable[[Holder], str]) -> str:
        values = set(map(field, self.members))
        return values.pop() if len(values) == 1 else ""


def _weight(figures: Sequence[int]) -> tuple[int, ...]:
    return tuple(-abs(figure) for figure in figures)


def _grouped(
    holders: Sequence[Holder], name: Callable[[Holder], str], apart: Callable[[Holder], Hashable]
) -> list[_Group]:
    members: dict[tuple[str, Hashable], list[Holder]] = defaultdict(list)
    for holder in holders:
        members[name(holder), apart(holder)].append(holder)
    groups = [_Group(own, found) for (own, _), found in members.items()]
    return sorted(groups, key=lambda group: _weight(group.figures))


def _folded(groups: Sequence[_Group], top: int, noun: str = "") -> list[_Group]:
    def merge(name: str, rest: Sequence[_Group]) -> _Group:
        return _Group(name, [holder for group in rest for holder in group.members], len(rest))

    return folded(groups, top, merge, noun)


@dataclass(frozen=True)
class Holdings:
    holders: Sequence[Holder]
    """In a comparison, after less before."""
    account: PrivateAccount | None
    flame: FlameGraph
    signed: bool = False

    @staticmethod
    def of(holders: Sequence[Holder], account: PrivateAccount | None) -> Holdings:
        held = [holder for holder in holders if holder.peak]
        return Holdings(holders, account, _flame(held, [holder.peak for holder in held]))

    @staticmethod
    def changed(pairs: Sequence[tuple[Holder, Holder]], account: PrivateAccount | None) -> Holdings:
        changes = [
            replace(
                new,
                peak=new.peak - old.peak,
                final=new.final - old.final,
                private=new.private - old.private,
            )
            for old, new in pairs
            if (old.peak, old.final) != (new.peak, new.final)
        ]
        changes.sort(key=lambda own: (_weight(own.figures), own.stack))
        held = [(old, new) for old, new in pairs if old.peak or new.peak]
        flame = _flame([new for _, new in held], [new.peak for _, new in held])
        return Holdings(
            changes, account, replace(flame, before=[old.peak for old, _ in held]), True
        )

    def sentence(self) -> str:
        largest = next(iter(self._by_function()), None)
        if largest is None or not (size := largest.figures[0]):
            return ""
        name = abbreviated(largest.name, 60)
        if self.signed:
            direction = "more" if size > 0 else "less"
            return f" At the peak, {name} holds {format_size(abs(size))} {direction}."
        return f" At the peak, {name} holds most: {format_size(size)}."

    def blocks(self, top: int) -> list[Block]:
        blocks: list[Block] = [self.flame] if self.flame.stacks else []
        if self.holders:
            blocks.append(self._holders_table(top))
            blocks.append(self._sums_table("Held by module", "Module", self._by_module(), top))
        if sources := self._by_source():
            blocks.append(
                self._sums_table("Held by static initialisers", "Source file", sources, top)
            )
        if self.account and (self.account.rows or self.account.total):
            blocks.append(self._account_table(self.account, top))
        return blocks

    def data(self, top: int) -> dict[str, Any]:
        def sums(field: str, groups: Sequence[_Group]) -> list[dict[str, Any]]:
            return [{field: own.name, **_figures_json(own)} for own in _folded(groups, top)]

        stacks = _folded([_Group(holder.name, [holder]) for holder in self.holders], top)
        data: dict[str, Any] = {
            "holders": [
                {
                    "stack": [own.name] if own.folded else list(own.members[0].stack),
                    "module": own.common(lambda holder: holder.module),
                    **_figures_json(own),
                    "initializer": own.common(lambda holder: holder.initializer) or None,
                }
                for own in stacks
            ],
            "holders_by_module": sums("module", self._by_module()),
            "initializers": sums("source", self._by_source()),
        }
        if account := self.account:
            rows = list(map(asdict, _folded_account(account, top)))
            data["private_by_module"] = {
                "total": account.total,
                "unheld": account.unheld,
                "rows": rows,
            }
        return data

    def _by_function(self) -> list[_Group]:
        return _grouped(self.holders, lambda own: own.name, lambda own: (own.module, own.kind))

    def _by_module(self) -> list[_Group]:
        return _grouped(self.holders, lambda own: own.module, lambda own: own.kind)

    def _by_source(self) -> list[_Group]:
        early = [holder for holder in self.holders if holder.initializer]
        return _grouped(early, lambda own: own.initializer, lambda own: own.kind)

    def _columns(self) -> list[Column]:
        sizes = [Column(title, "bytes", self.signed) for title in ("At the peak", "At the end")]
        return [Column("From"), *sizes]

    def _holders_table(self, top: int) -> Table:
        least = _SHOWN_SHARE * sum(abs(holder.peak) for holder in self.holders)

        def rows(top: int) -> list[Row]:
            found = []
            for group in _folded(self._by_function(), top, "functions"):
                stacks = [_Group(_callers(own), [own]) for own in group.members]
                alone = len(stacks) == 1
                module = group.common(lambda holder: holder.module)
                callers = stacks[0].name if alone else f"{len(stacks):,} stacks"
                found.append(
                    Row([group.name, callers, module, *_cells(group)], folded=group.folded)
                )
                large = sum(abs(own.peak) >= least for own in group.members) if top else len(stacks)
                if large and not alone and not group.folded:
                    found += [
                        Row(["", own.name, "", *_cells(own)], 1, folded=own.folded)
                        for own in _folded(stacks, large, "stacks")
                    ]
            return found

        names = [Column("Function", "name", longest=64), Column("Called from", "name")]
        names.append(Column("Module", "name"))
        title = "Change in who holds the memory" if self.signed else "Who holds the memory"
        caption = "Of the heap, the bytes that are live. Of memory from mmap, what is resident."
        return Table(
            title, [*names, *self._columns()], rows(top), caption=caption, whole=lambda: rows(0)
        )

    def _sums_table(self, title: str, heading: str, groups: Sequence[_Group], top: int) -> Table:
        def rows(top: int) -> list[Row]:
            return [
                Row([own.name, *_cells(own)], folded=own.folded) for own in _folded(groups, top)
            ]

        columns = [Column(heading, "name"), *self._columns()]
        return Table(title, columns, rows(top), whole=lambda: rows(0))

    def _account_table(self, account: PrivateAccount, top: int) -> Table:
        def rows(top: int) -> list[Row]:
            shown, rest = map(len, split_top(account.rows, top))
            return [
                *(
                    Row([row.module, *row.figures, sum(row.figures)], folded=rest * (at == shown))
                    for at, row in enumerate(_folded_account(account, top))
                ),
                Row([_UNHELD, "", "", "", account.unheld]),
                Row(["Total", *_merged("", account.rows).figures, account.total], total=True),
            ]

        titles = "Own pages", "Heap", "From mmap", "Private"
        columns = [Column("Module", "name"), *(Column(own, "bytes", self.signed) for own in titles)]
        caption = (
            "What is resident at the checkpoint of a run under the heap probe. A module's own "
            "pages hold its variables and relocations. What was freed by then has no holder."
        )
        return Table(
            "Private memory by module", columns, rows(top), caption=caption, whole=lambda: rows(0)
        )


def _flame(holders: Sequence[Holder], sizes: Sequence[int]) -> FlameGraph:
    return FlameGraph("Held at the peak", [holder.stack[::-1] for holder in holders], sizes)


def _callers(holder: Holder) -> str:
    callers = holder.stack[1:]
    shown = [abbreviated(name, _CALLER_LENGTH) for name in callers[:_SHOWN_CALLERS]]
    return ", from ".join(shown)


def _cells(group: _Group) -> list[Cell]:
    peak, final, _ = group.figures
    return [group.common(lambda holder: _KINDS[holder.kind]), peak, final]


def _figures_json(group: _Group) -> dict[str, Any]:
    entry: dict[str, Any] = {"kind": group.common(lambda holder: holder.kind.value) or None}
    entry.update(zip(("peak", "final", "private"), group.figures, strict=True))
    return entry | ({"folded": group.folded} if group.folded else {})


def _merged(name: str, rows: Sequence[PrivateRow]) -> PrivateRow:
    return PrivateRow(name, *map(sum, zip((0, 0, 0), *(row.figures for row in rows), strict=True)))


def _folded_account(account: PrivateAccount, top: int) -> list[PrivateRow]:
    return folded(account.rows, top, _merged)
