"""Causes in words, tables and JSON, for the pages of the gate, `compare` and `history`."""

from collections.abc import Sequence
from typing import Any

from binheft.model.causes import Cause, CauseKind, Causes, folded
from binheft.model.units import format_size
from binheft.reports.document import Column, Row, Table
from binheft.reports.text import abbreviated, counted

_LONGEST_NAME = 100
_PREFIXES = {
    CauseKind.FLAGS: "compiler flags: ",
    CauseKind.COMPILER: "the compiler: ",
    CauseKind.DEPENDENCY: "the dependency ",
}


def cause_text(cause: Cause, signed: bool = True) -> str:
    """`check in src/check.h (+2.34 KiB), inlined in 60 functions`."""
    name = _PREFIXES.get(cause.kind, "") + abbreviated(cause.name, _LONGEST_NAME)
    source = f" in {_tail(cause.source)}" if cause.source else ""
    remark = cause_remark(cause)
    return (
        f"{name}{source} ({format_size(cause.delta, signed=signed)}){', ' * bool(remark)}{remark}"
    )


def cause_label(cause: Cause) -> str:
    """The same in full and without its figure, for a table that has one column of text."""
    name = _PREFIXES.get(cause.kind, "") + cause.name + f" in {cause.source}" * bool(cause.source)
    return ", ".join(filter(None, (name, cause_remark(cause))))


def cause_remark(cause: Cause) -> str:
    """How it came to weigh what it does; empty for a symbol that simply changed."""
    remarks = []
    if cause.renamed_from:
        remarks.append(f"renamed from {abbreviated(cause.renamed_from, _LONGEST_NAME)}")
    # gcc splits a function, and inlines the one part in the other.
    if cause.kind is CauseKind.INLINED and cause.host != cause.name:
        host = abbreviated(cause.host, _LONGEST_NAME // 2) or counted(cause.count, "function")
        remarks.append(f"inlined in {host}")
    elif cause.kind in (CauseKind.FLAGS, CauseKind.COMPILER, CauseKind.SHARED) and cause.count:
        remarks.append(f"across {counted(cause.count, 'function')}")
    elif cause.kind is CauseKind.SYMBOL and cause.count > 1:
        remarks.append(f"in {cause.count:,} instances")
    if cause.callers:
        remarks.append(f"with the calls to it in {counted(cause.callers, 'function')}")
    listed = abbreviated(cause.parts[0].name, _LONGEST_NAME // 2) if cause.parts else ""
    listed += f" and {cause.part_count - 1:,} more" * (cause.part_count > 1)
    if cause.dependency:
        remarks.append(f"which brings in a new dependency, {cause.dependency} ({listed})")
    elif cause.parts and cause.kind in (CauseKind.SYMBOL, CauseKind.INLINED, CauseKind.RENAMED):
        remarks.append(f"which brings in {listed}")
    elif cause.parts and cause.kind in (CauseKind.DEPENDENCY, CauseKind.INSTANCES):
        remarks.append(f"with {listed}")
    return ", ".join(remarks)


def causes_table(
    title: str, causes: Causes, top: int, signed: bool = True, detail: bool = False
) -> Table:
    """The rows add up to the change. `signed` is False where there is no earlier build."""
    remarks = any(map(cause_remark, causes.rows))
    sources = any(cause.source for cause in causes.rows)

    def rows(listed: Sequence[Cause]) -> list[Row]:
        return [
            _row(
                cause,
                _PREFIXES.get(cause.kind, "") + cause.name,
                *[cause.source] * sources,
                *[cause_remark(cause)] * remarks,
            )
            for cause in listed
        ]

    columns = [Column("Cause" if signed else "Symbol", "name", longest=72), _figure(signed)]
    columns += [Column("Source", "name")] * sources + [Column("How", longest=72)] * remarks
    shown = rows(folded(causes.rows, top))
    return Table(title, columns, shown, detail, whole=lambda: rows(causes.rows))


def sources_table(title: str, causes: Causes, top: int, signed: bool = True) -> Table:
    """The same change by the file that each cause is written in. It is folded away."""

    def rows(listed: Sequence[Cause]) -> list[Row]:
        return [_row(cause, _PREFIXES.get(cause.kind, "") + cause.name) for cause in listed]

    shown = rows(folded(causes.sources, top))
    columns = [Column("Source", "name"), _figure(signed)]
    return Table(title, columns, shown, True, whole=lambda: rows(causes.sources))


def cause_json(cause: Cause) -> dict[str, Any]:
    entry: dict[str, Any] = {
        "kind": cause.kind.value,
        "name": cause.name + cause.qualifier,
        "delta": cause.delta,
        "source": cause.source or None,
        "count": cause.count,
    }
    for name in ("host", "callers", "renamed_from", "dependency"):
        if value := getattr(cause, name):
            entry[name] = value
    if cause.parts:
        entry["parts"] = [part._asdict() for part in cause.parts]
        entry["part_count"] = cause.part_count
    return entry


def _tail(path: str) -> str:
    """A path ends with what tells it from others."""
    return path if len(path) <= _LONGEST_NAME else f"…{path[1 - _LONGEST_NAME :]}"


def _figure(signed: bool) -> Column:
    return Column("Change" if signed else "Size", "bytes", signed)


def _row(cause: Cause, name: str, *cells: str) -> Row:
    return Row([name, cause.delta, *cells], folded=cause.count * (cause.kind is CauseKind.OTHERS))
