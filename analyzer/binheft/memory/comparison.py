"""What changed between two measurements whose runs were interleaved."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import replace
from typing import TypeVar

from binheft.ledger.demangle import FUNCTION_PREFIX
from binheft.memory.holders import HolderKey
from binheft.memory.procfs import ANONYMOUS
from binheft.memory.verdict import judge
from binheft.model.memory import (
    CallerRow,
    Holder,
    Measurement,
    MemoryComparison,
    PrivateAccount,
    PrivateRow,
    ResidentRow,
)
from binheft.model.owners import Owner

_Row = TypeVar("_Row", ResidentRow, CallerRow, Holder, PrivateRow)
_Key = TypeVar("_Key", bound=Hashable)
_NAMELESS = FUNCTION_PREFIX.decode()


def compare_measurements(before: Measurement, after: Measurement) -> MemoryComparison:
    changes = {
        name: judge(name, metric, after.metrics[name])
        for name, metric in before.metrics.items()
        if name in after.metrics
    }
    if "pss" in changes and not (changes["rss"].changed or changes["private"].changed):
        # On its own, PSS moves because other processes started or stopped sharing a library.
        changes["pss"] = replace(changes["pss"], changed=False)
    notes = [
        note if note in before.notes and note in after.notes else f"{side}: {note}"
        for side, measurement in (("Before", before), ("After", after))
        for note in measurement.notes
    ]
    if before.system and after.system and before.system != after.system:
        notes.append(
            f"One ran on {before.system} and one on {after.system}: they count differently."
        )
    names = _Names(before, after)
    rows = [
        ResidentRow(name, module, file, resident, dirty, outer, owner)
        for (outer, name, module, owner), (file, resident, dirty) in _differences(
            before.rows, after.rows, names.of_row
        )
        if resident or dirty
    ]
    callers = [
        CallerRow(*key, *figures)
        for key, figures in _differences(
            before.callers, after.callers, lambda row: (names(row.name), names(row.module))
        )
    ]
    # Against a side whose heap was refused, all of the other's would look new.
    counted = "heap_peak" in changes
    pairs = _paired(before.holders, after.holders, names.of_holder) if counted else {}
    holders = [(_holder(key, old), _holder(key, new)) for key, (old, new) in pairs.items()]
    return MemoryComparison(
        before,
        after,
        changes,
        tuple(sorted(rows, key=lambda row: -max(abs(row.resident), abs(row.dirty)))),
        tuple(sorted(callers, key=lambda row: -row.weight)) if counted else (),
        tuple(dict.fromkeys(notes)),
        tuple(holders),
        _account_change(before.account, after.account, names),
    )


def _holder(key: HolderKey, figures: Sequence[int]) -> Holder:
    (stack, module, kind, initializer), (peak, final, private) = key, figures
    return Holder(stack, module, kind, peak, final, private, initializer)


class _Names:
    """Gives a function or module the name that it has in both builds."""

    def __init__(self, *sides: Measurement) -> None:
        old, new = map(_files_of, sides)
        # `old.so` and `new.so` are one module, if each is the only file that the other side lacks.
        lone = len(old - new) == len(new - old) == 1
        self._renamed = dict(zip(old - new, new - old, strict=True)) if lone else {}
        self._owners = {(row.module, row.name): row.owner for side in sides for row in side.rows}

    def __call__(self, name: str) -> str:
        # An address names a function in one build only.
        if name.startswith(_NAMELESS):
            return "[unnamed functions]"
        return self._renamed.get(name, name)

    def of_row(self, row: ResidentRow) -> tuple[tuple[str, ...], str, str, Owner | None]:
        name, module = self(row.name), self(row.module)
        return tuple(map(self, row.outer)), name, module, self._owners.get((module, name))

    def of_holder(self, holder: Holder) -> HolderKey:
        stack = tuple(map(self, holder.stack))
        return stack, self(holder.module), holder.kind, holder.initializer


def _files_of(side: Measurement) -> set[str]:
    modules = {row.module for row in side.rows if row.file is not None}
    modules.update(row.module for row in side.callers)
    modules.update(row.module for row in (side.account.rows if side.account else ()))
    return modules - {ANONYMOUS}


def _paired(
    before: Sequence[_Row], after: Sequence[_Row], key: Callable[[_Row], _Key]
) -> dict[_Key, list[list[int]]]:
    """For each key, the sums of its rows' figures before, and after."""
    width = max((len(row.figures) for row in (*before[:1], *after[:1])), default=0)
    sums: dict[_Key, list[list[int]]] = defaultdict(lambda: [[0] * width, [0] * width])
    for side, rows in enumerate((before, after)):
        for row in rows:
            own = sums[key(row)][side]
            own[:] = (a + (b or 0) for a, b in zip(own, row.figures, strict=True))
    return sums


def _differences(
    before: Sequence[_Row], after: Sequence[_Row], key: Callable[[_Row], _Key]
) -> Iterable[tuple[_Key, list[int]]]:
    """After less before, where that is not zero."""
    for own, (old, new) in _paired(before, after, key).items():
        if old != new:
            yield own, [b - a for a, b in zip(old, new, strict=True)]


def _account_change(
    before: PrivateAccount | None, after: PrivateAccount | None, names: _Names
) -> PrivateAccount | None:
    if before is None or after is None:
        return None
    found = _differences(before.rows, after.rows, lambda row: names(row.module))
    rows = [PrivateRow(module, *figures) for module, figures in found]
    rows.sort(key=lambda row: -abs(sum(row.figures)))
    return PrivateAccount(after.total - before.total, tuple(rows))
