"""Making the snapshot of a build."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from binheft.build.commands import Progress, silent
from binheft.config import find_config
from binheft.gate.capture import capture
from binheft.gate.paths import distinct_files, expand, no_match, relative_path
from binheft.gate.rules import read_rules
from binheft.gate.running import Runnable, Runner, name_of
from binheft.gate.selection import rules_about_files
from binheft.gate.targets import Target, companions_for, targets_at
from binheft.ledger.load import is_package, is_snapshot
from binheft.ledger.snapshot import write_snapshot
from binheft.model.errors import BinheftError
from binheft.model.gate import RUN_METRICS, Rules
from binheft.model.size import Companions
from binheft.model.snapshot import Artifact, SavedSnapshot, Snapshot

_NO_COMPANIONS = Companions()
# A baseline cannot be asked later, so it has the download of a binary that is quick to deflate.
_DEFLATED_UNASKED = 4 << 20


def save_snapshot(
    files: Sequence[Path],
    output: Path,
    companions: Companions = _NO_COMPANIONS,
    config: Path | None = None,
    progress: Progress = silent,
    *,
    memory: bool = False,
    heap: bool = False,
    download: bool = False,
    allow_empty: bool = False,
) -> SavedSnapshot:
    """Of `files`, each loaded for `memory` or `heap`; without any, of what the config measures.

    `download` asks for that of every binary and folder. With `allow_empty`, the rules' paths may
    all match nothing.
    """
    if output == Path("-"):
        raise BinheftError("a snapshot is not written to stdout; give --output a file's name")
    found = find_config(config) if config or not files else None
    rules = read_rules(found) if found else Rules()
    metrics = ["rss"] * memory + ["allocations"] * heap
    download |= any(budget.metric == "download" for budget in rules.budgets)
    _require_replaceable(output)
    runner = Runner(rules, progress)
    if files:
        targets = _captured(files, rules, companions, download)
        needs: dict[Runnable, set[str]] = {own: set(metrics) for own in targets if metrics}
        snapshot = snapshot_of_build(targets, needs, runner)
    elif rules.config is None or metrics:
        raise BinheftError(f"give a FILE{'' if metrics else ', or run where there is a config'}")
    else:
        snapshot = _snapshot_of_config(runner, companions, download, allow_empty)
    size = write_snapshot(snapshot, output)
    return SavedSnapshot(snapshot, output, size, tuple(dict.fromkeys(runner.notes)))


def _snapshot_of_config(
    runner: Runner, companions: Companions, download: bool, allow_empty: bool
) -> Snapshot:
    """Everything that the rules measure. An older commit may lack some of today's files."""
    rules = runner.rules
    every = rules_about_files(rules)
    files = {pattern: expand(pattern, rules.root) for rule in every for pattern in rule.patterns}
    if not any(files.values()) and not allow_empty:
        if rule := next((own for own in every if own.patterns), None):
            raise BinheftError(f"{rule.where}: {no_match(rule.patterns[0], rules.root)}")
        if not any(budget.command for budget in rules.budgets):
            raise BinheftError(f"{rules.config}: no budget has a 'path'; give a FILE")
    runner.notes += [f"'{pattern}' matches nothing." for pattern in files if not files[pattern]]
    matched = [path for found in files.values() for path in found]
    targets = _captured(matched, rules, companions, download)
    needs: dict[Runnable, set[str]] = {}
    for budget in rules.budgets:
        paths = [path for pattern in budget.patterns for path in files[pattern]]
        chosen = targets_at(paths, targets) if budget.patterns else targets
        subjects: list[Runnable] = [budget.command] if budget.command else [*chosen]
        for subject in subjects if budget.metric in RUN_METRICS else ():
            needs.setdefault(subject, set()).add(budget.metric)
    return snapshot_of_build(targets, needs, runner, rules.root)


def snapshot_of_build(
    targets: Sequence[Target],
    needs: dict[Runnable, set[str]],
    runner: Runner,
    root: Path | None = None,
) -> Snapshot:
    """Paths start from `root`, or from the folder that all the files are under."""
    figures = {subject: runner.figures(subject, sorted(needs[subject])) for subject in needs}
    start = (root or Path()).resolve()
    places = {
        own: Path(os.path.normpath(start / relative_path(own.file, start)))
        for own in targets
        if own.file
    }
    if len({place.anchor.lower() for place in places.values()}) > 1:
        raise BinheftError("the files of one snapshot must be on one drive")
    folder = os.path.commonpath([place.parent for place in places.values()] or [start])
    if root and Path(folder).is_relative_to(start):
        folder = str(start)
    artifacts: dict[str, Artifact] = {}
    for target in targets:
        name = places[target].relative_to(folder).as_posix() if target.file else target.name
        memory = figures.get(target, target.artifact.memory)
        if name in artifacts:
            raise BinheftError(f"{name} is given twice")
        artifacts[name] = replace(target.artifact, path=name, memory=memory)
    commands = {name_of(own): found for own, found in figures.items() if isinstance(own, tuple)}
    # A place outside the project would make the bytes differ from machine to machine.
    within = Path(folder).relative_to(start).parts if Path(folder).is_relative_to(start) else ()
    return Snapshot(
        tuple(artifacts[name] for name in sorted(artifacts)), commands, "/".join(within)
    )


def _require_replaceable(path: Path) -> None:
    """`snapshot a.so --output b.so` must not cost b.so."""
    if path.is_dir() or (path.is_file() and path.stat().st_size and not is_snapshot(path)):
        raise BinheftError(f"{path}: exists and is not a snapshot, so it is not replaced")


def _captured(
    files: Sequence[Path], rules: Rules, companions: Companions, download: bool
) -> list[Target]:
    targets = []
    for path in distinct_files(files):
        if is_snapshot(path):
            raise BinheftError(f"{path}: is a snapshot already")
        own = companions_for(path, rules, companions)
        is_quick = path.is_file() and path.stat().st_size <= _DEFLATED_UNASKED
        with_download = download or (is_quick and not is_package(path))
        targets.append(Target(capture(path, path.as_posix(), own, True, with_download), path, own))
    return targets
