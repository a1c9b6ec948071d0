"""What changed between two measurements whose runs were interleaved."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from binheft.memory.verdict import judge
from binheft.model.memory import CallerRow, Measurement, MemoryComparison, ResidentRow

_Row = ResidentRow | CallerRow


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
    rows = [ResidentRow(*row) for row in _differences(before.rows, after.rows) if any(row[3:])]
    callers = [CallerRow(*row) for row in _differences(before.callers, after.callers)]
    return MemoryComparison(
        before,
        after,
        changes,
        tuple(sorted(rows, key=lambda row: -max(abs(row.resident), abs(row.dirty)))),
        tuple(sorted(callers, key=lambda row: -row.weight)),
        tuple(dict.fromkeys(notes)),
    )


def _differences(before: Sequence[_Row], after: Sequence[_Row]) -> list[tuple[Any, ...]]:
    """The fields of each row that differs, with after less before for its figures."""
    renamed = _renamed_modules(before, after)
    sums: dict[tuple[str, str], list[int]] = {}
    for sign, rows in ((-1, before), (1, after)):
        for row in rows:
            module = renamed.get(row.module, row.module)
            # An address names a function in one build only.
            name = "[unnamed functions]" if row.name.startswith("[function at ") else row.name
            key = module if name == row.module else name, module
            earlier = sums.get(key, [0] * len(row.figures))
            sums[key] = [a + sign * (b or 0) for a, b in zip(earlier, row.figures, strict=True)]
    return [(*key, *figures) for key, figures in sums.items() if any(figures)]


def _renamed_modules(before: Sequence[_Row], after: Sequence[_Row]) -> dict[str, str]:
    """`old.so` and `new.so` are one module, if each is the only file that the other side lacks."""
    old, new = ({row.module for row in rows if row.module[:1] != "["} for rows in (before, after))
    if len(old - new) == len(new - old) == 1:
        return {(old - new).pop(): (new - old).pop()}
    return {}
