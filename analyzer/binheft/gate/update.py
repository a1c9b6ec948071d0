"""Moving a config's limits to today's figures, and leaving the rest of its text alone."""

import json
import posixpath
import re
import tomllib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from binheft.build.commands import Progress, silent
from binheft.files import write_atomically
from binheft.gate.amounts import with_headroom, written
from binheft.gate.baseline import Baseline
from binheft.gate.check import Gate
from binheft.gate.record import snapshot_of_build
from binheft.gate.running import Runnable
from binheft.gate.selection import rules_about_files
from binheft.gate.targets import Target
from binheft.ledger.load import is_snapshot
from binheft.ledger.pairing import pair_paths
from binheft.ledger.snapshot import write_snapshot
from binheft.model.errors import BinheftError
from binheft.model.gate import (
    RUN_METRICS,
    Amount,
    Budget,
    ConfigChange,
    LimitChange,
    Rules,
    Unknown,
)
from binheft.model.size import Companions
from binheft.model.snapshot import Snapshot

_LIMIT = re.compile(
    r"""(?P<key>\b(?:max|warn)["']?[ \t]*=[ \t]*)(?P<value>"+[^"\n]*"+|'+[^'\n]*'+|[\w+]+)""", re.I
)


def update_rules(
    rules: Rules, files: Sequence[Path], companions: Companions, progress: Progress = silent
) -> ConfigChange:
    """Nothing is written until everything is measured."""
    assert rules.config is not None
    gate = Gate(rules, files, companions, with_strings=True, progress=progress)
    selection = gate.selection
    old = gate.baseline if isinstance(gate.baseline, Baseline) else None
    for_any_file = any(not rule.patterns for rule in rules_about_files(rules))
    there = old.unpaired()[0] if old and files and for_any_file else []
    ungiven = ", ".join(own.name for own in there)
    notes: list[str] = []
    values: dict[int, int] = {}
    needs: dict[Runnable, set[str]] = {}
    for ban in rules.bans:
        for reason in selection.lacking.get(ban, ()):
            raise BinheftError(f"{ban.where}: {reason}")
    for index, budget in enumerate(rules.budgets):
        if budget in selection.partial or (ungiven and not budget.patterns and not budget.command):
            notes.append(f"{budget.where} is also for files that were not given, and stays.")
            continue
        for found in gate.check(budget, with_baseline=False):
            if isinstance(found, Unknown):
                raise BinheftError(str(found))
            highest = found.check.interval[1] if found.check.interval else found.check.value
            values[index] = max(values.get(index, 0), highest)
            if budget.metric in RUN_METRICS:
                needs.setdefault(found.subjects[0], set()).add(budget.metric)
    baseline = rules.baseline
    changes, text = _edited(rules.config, rules, values)
    if baseline and (selection.skipped or selection.partial or not selection.build.is_live):
        baseline = None
        notes.append(f"{rules.baseline} is left as it was; run without a FILE to renew it.")
    elif baseline and ungiven:
        baseline = None
        notes.append(f"{rules.baseline} is left as it was; give {ungiven} too to renew it.")
    elif baseline and baseline.exists() and not is_snapshot(baseline):
        baseline = None
        notes.append(f"{rules.baseline} is not a snapshot, and is left as it was.")
    elif baseline:
        snapshot = snapshot_of_build(selection.build.targets, needs, gate.runner, rules.root)
        notes += _lost(old, selection.build.targets, snapshot) if old else ()
        notes += [f"The baseline now holds only {companions.arch} code."] * bool(companions.arch)
        write_snapshot(snapshot, baseline)
    if changes:
        write_atomically(rules.config, text)
    return ConfigChange(rules.config, False, tuple(changes), baseline, tuple(notes))


def _lost(old: Baseline, today: Sequence[Target], snapshot: Snapshot) -> Iterator[str]:
    """What the baseline has that the one which replaces it will not."""
    there, gone = old.unpaired()
    dropped = [own.name for own in (*there, *gone)]
    for new in (own for own in today if own in old.pairs):
        earlier = old.pairs[new]
        if posixpath.basename(new.name) != posixpath.basename(earlier.name):
            yield f"{new.name} takes the place of {earlier.name} in the baseline."
        if earlier.artifact.memory and not any(own.memory for own in snapshot.artifacts):
            dropped.append(f"the memory of {earlier.name}")
        if new.is_package:
            kept = pair_paths(
                *([own.member for own in side.artifact.binaries] for side in (earlier, new))
            )
            dropped += [
                f"{earlier.name}/{own.member}"
                for own in earlier.artifact.binaries
                if own.member not in kept.values()
            ]
        elif new.ledger.lacks & ~earlier.ledger.lacks:
            yield f"{new.name} shows fewer names than it did in the old baseline."
    dropped += [f"the memory of {line}" for line in old.build.commands.keys() - snapshot.commands]
    if dropped:
        yield f"No longer in the baseline: {', '.join(dropped)}."


def _moved_limits(budget: Budget, value: int, headroom: Amount) -> dict[str, int]:
    """The lower of `warn` and `max` gets the headroom, and the other keeps its distance."""
    # A share of the capacity is set by the chip or the registry, and not by today's size.
    sizes = {key: limit for key, limit in budget.limits.items() if isinstance(limit, int)}
    limits = {key: sizes[key] for key in ("max", "warn") if key in sizes}
    # A limit of 0 that holds says "none at all", which needs no room.
    if not limits or value == min(limits.values()) == 0:
        return {}
    headroom = headroom if budget.headroom is None else budget.headroom
    shift = with_headroom(value, budget.metric, headroom) - min(limits.values())
    return {key: limit + shift for key, limit in limits.items() if shift}


def _edited(path: Path, rules: Rules, values: Mapping[int, int]) -> tuple[list[LimitChange], bytes]:
    """`values` has the largest figure of each budget measured, by its place in the file."""
    changes, edits = [], {}
    for index, value in values.items():
        budget = rules.budgets[index]
        subject = ", ".join(budget.patterns) or " ".join(budget.command)
        for key, limit in _moved_limits(budget, value, rules.headroom).items():
            edits[index, key] = json.dumps(written(limit, budget.metric))
            before = int(budget.limits[key])
            changes.append(LimitChange(subject, budget.metric, key, value, before, limit))
    try:
        return changes, _with_limits(path.read_bytes().decode(), edits).encode()
    except (tomllib.TOMLDecodeError, KeyError) as error:
        raise BinheftError(f"{path}: its limits cannot be told apart; edit it by hand") from error


def _with_limits(text: str, edits: Mapping[tuple[int, str], str]) -> str:
    """Replaces values where they stand. tomlkit would regroup the tables, away from their comments.

    Whatever looks like a limit is first given its own offset as a value. Parsing that shows which
    are real, and whose.
    """
    numbered = _LIMIT.sub(lambda match: f"{match['key']}{match.start()}", text)
    document = tomllib.loads(numbered.removeprefix("\N{BYTE ORDER MARK}"))
    tables = _lowered(document.get("tool", {}).get("binheft", document)).get("budget", [])
    tables = tables if isinstance(tables, list) else [tables]
    unplaced = {_lowered(tables[index])[key]: value for (index, key), value in edits.items()}
    edited = _LIMIT.sub(
        lambda match: match["key"] + unplaced.pop(match.start(), match["value"]), text
    )
    if unplaced:
        raise KeyError(unplaced)
    return edited


def _lowered(table: Mapping[str, Any]) -> dict[str, Any]:
    return {key.lower(): value for key, value in table.items()}
