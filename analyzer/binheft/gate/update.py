"""Moving a config's limits to today's figures, and leaving the rest of its text alone."""

import json
import re
import tomllib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from binheft.build.commands import Progress
from binheft.files import write_atomically
from binheft.gate.amounts import with_headroom, written
from binheft.gate.check import Gate
from binheft.gate.record import snapshot_of_build
from binheft.gate.running import Runnable, Runner
from binheft.gate.targets import select
from binheft.ledger.load import is_snapshot
from binheft.ledger.snapshot import write_snapshot
from binheft.model.errors import BinheftError
from binheft.model.gate import RUN_METRICS, Amount, Budget, ConfigChange, LimitChange, Rules
from binheft.model.size import Companions

_LIMIT = re.compile(
    r"""(?P<key>\b(?:max|warn)["']?[ \t]*=[ \t]*)(?P<value>"+[^"\n]*"+|'+[^'\n]*'+|[\w+]+)""", re.I
)


def update_rules(
    rules: Rules, files: Sequence[Path], companions: Companions, progress: Progress
) -> ConfigChange:
    """Nothing is written until everything is measured."""
    assert rules.config is not None
    selection = select(rules, files, companions, with_strings=True)
    gate = Gate(selection, Runner(rules, progress))
    values: dict[int, int] = {}
    notes = []
    needs: dict[Runnable, set[str]] = {}
    for index, budget in enumerate(rules.budgets):
        if budget in selection.partial:
            notes.append(f"{budget.where} is also for files that were not given, and stays.")
            continue
        for check, subjects in gate.check(budget):
            highest = check.interval[1] if check.interval else check.value
            values[index] = max(values.get(index, 0), highest)
            if budget.metric in RUN_METRICS:
                needs.setdefault(subjects[0], set()).add(budget.metric)
    baseline = rules.baseline
    changes, text = _edited(rules.config, rules, values)
    if baseline and (selection.skipped or selection.partial or not selection.build.is_live):
        baseline = None
        notes.append(f"{rules.baseline} is left as it was; run without a FILE to renew it.")
    elif baseline and baseline.exists() and not is_snapshot(baseline):
        baseline = None
        notes.append(f"{rules.baseline} is not a snapshot, and is left as it was.")
    elif baseline:
        snapshot = snapshot_of_build(selection.build.targets, needs, gate.runner, rules.root)
        write_snapshot(snapshot, baseline)
    if changes:
        write_atomically(rules.config, text)
    return ConfigChange(rules.config, False, tuple(changes), baseline, tuple(notes))


def _moved_limits(budget: Budget, value: int, headroom: Amount) -> dict[str, int]:
    """The lower of `warn` and `max` gets the headroom, and the other keeps its distance."""
    limits = {key: int(budget.limits[key]) for key in ("max", "warn") if key in budget.limits}
    # A limit of 0 that holds says "none at all", which needs no room.
    if not limits or value == min(limits.values()) == 0:
        return {}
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
