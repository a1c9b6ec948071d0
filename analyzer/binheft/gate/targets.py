"""Finding what each rule is about: files on disk, or parts of a snapshot or package."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path, PurePosixPath

from binheft.gate.capture import capture
from binheft.gate.paths import distinct_files, ends_alike, expand, files_of, is_match
from binheft.ledger.load import is_snapshot, ledger_of, parts_of, snapshot_of
from binheft.model.errors import BinheftError, suggestion
from binheft.model.gate import Ban, Budget, Rules
from binheft.model.ledger import Ledger
from binheft.model.size import Companions
from binheft.model.snapshot import Artifact, Interval, Inventory


@dataclass(eq=False)
class Target:
    """A binary or a package. Its artifact's path is its name in reports."""

    artifact: Artifact
    file: Path | None = None
    """Where it is on disk; None for what is in a snapshot or a zip."""
    companions: Companions = field(default_factory=Companions)

    @property
    def name(self) -> str:
        return self.artifact.path

    @property
    def is_package(self) -> bool:
        return bool(self.artifact.binaries[0].member)

    @property
    def inventories(self) -> list[Inventory]:
        return [own for binary in self.artifact.binaries for own in binary.inventories]

    @property
    def stripped(self) -> bool:
        return any(inventory.stripped for inventory in self.inventories)

    @cached_property
    def ledger(self) -> Ledger:
        return ledger_of(parts_of(self.name, [self.artifact]))

    @cached_property
    def members(self) -> list["Target"]:
        """Each binary of a package on its own; for a binary, itself."""
        if not self.is_package:
            return [self]
        folder = self.file if self.file and self.file.is_dir() else None
        return [
            Target(
                Artifact(f"{self.name}/{binary.member}", (replace(binary, member=""),)),
                folder / binary.member if folder and (folder / binary.member).exists() else None,
                self.companions,
            )
            for binary in self.artifact.binaries
        ]


@dataclass
class Build:
    """One side of a gate."""

    targets: list[Target] = field(default_factory=list)
    commands: dict[str, dict[str, Interval]] = field(default_factory=dict)
    """The figures that a snapshot recorded."""
    is_live: bool = True
    """No snapshot stands in for it, so its commands can be run."""

    def add(self, path: Path, companions: Companions, with_strings: bool) -> None:
        if is_snapshot(path):
            snapshot = snapshot_of(path, companions)
            if not all(own.inventories for saved in snapshot.artifacts for own in saved.binaries):
                raise BinheftError(f"{path}: holds sizes only; make one with 'binheft snapshot'")
            self.targets += map(Target, snapshot.artifacts)
            self.commands |= snapshot.commands
            self.is_live = False
        else:
            artifact = capture(path, path.as_posix(), companions, with_strings)
            self.targets.append(Target(artifact, path, companions))


@dataclass(frozen=True)
class Selection:
    build: Build
    targets: dict[Budget | Ban, list[Target]]
    """For each rule about files that applies."""
    skipped: list[Budget | Ban]
    partial: list[Budget | Ban]
    """The rules whose paths match files on disk that were not given."""


def select(
    rules: Rules, files: Sequence[Path], companions: Companions, with_strings: bool
) -> Selection:
    """The rules apply to `files`, or without any to what their paths match on disk."""
    about_files: list[Budget | Ban] = [budget for budget in rules.budgets if not budget.command]
    about_files += rules.bans
    on_disk = {} if files else {rule: files_of(rule, rules.root) for rule in about_files}
    build = Build()
    for path in distinct_files(files or [path for found in on_disk.values() for path in found]):
        build.add(path, companions_for(path, rules, companions), with_strings)
    if files:
        return _select_given(about_files, build, rules.root)
    if not build.is_live:
        raise BinheftError(f"{rules.config}: a path matches a snapshot; give that as FILE instead")
    if about_files and not build.targets:
        raise BinheftError(f"{about_files[0].where}: names no file; add 'path', or give a FILE")
    targets = {
        rule: targets_at(paths, build.targets) or build.targets for rule, paths in on_disk.items()
    }
    return Selection(build, targets, [], [])


def _select_given(rules: Sequence[Budget | Ban], build: Build, root: Path) -> Selection:
    on_disk = {pattern: expand(pattern, root) for rule in rules for pattern in rule.patterns}
    matches = _matches(on_disk, build.targets)
    given = {os.path.realpath(own.file) for found in matches.values() for own in found if own.file}
    selection = Selection(build, {}, [], [])
    for rule in rules:
        for pattern in rule.patterns:
            # Someone who names one of several binaries means to check that one.
            if not matches[pattern] and not (build.is_live and on_disk[pattern]):
                raise _no_match(rule, pattern, build)
        if not rule.patterns and not build.targets:
            raise BinheftError(f"{rule.where}: is about files, and the snapshot holds none")
        found = list(dict.fromkeys(own for pattern in rule.patterns for own in matches[pattern]))
        here = {os.path.realpath(path) for pattern in rule.patterns for path in on_disk[pattern]}
        is_partial = bool(here & given and here - given)
        if is_partial:
            selection.partial.append(rule)
        if not rule.patterns:
            selection.targets[rule] = build.targets
        elif found and not (is_partial and isinstance(rule, Budget) and rule.total):
            selection.targets[rule] = found
        else:
            selection.skipped.append(rule)
    used = {own for found in selection.targets.values() for own in found}
    for target in build.targets:
        if build.is_live and used.isdisjoint([target, *target.members]):
            hint = f"; {suggestion(target.name, on_disk)}" if on_disk else ""
            raise BinheftError(f"{target.name}: no budget is for this file alone{hint}")
    return selection


def targets_at(paths: Sequence[Path], targets: Sequence[Target]) -> list[Target]:
    real = set(map(os.path.realpath, paths))
    return [target for target in targets if target.file and os.path.realpath(target.file) in real]


def companions_for(path: Path, rules: Rules, given: Companions) -> Companions:
    """Flags come first; then the debug file and map of any budget on this file."""
    for budget in rules.budgets:
        own = budget.companions
        if not (own.debug_file or own.map_file):
            continue
        found = [file for pattern in budget.patterns for file in expand(pattern, rules.root)]
        if len(distinct_files(found)) > 1:
            raise BinheftError(f"{budget.where}: a debug file or map fits one file, not several")
        if not is_snapshot(path) and (
            not budget.patterns or len(distinct_files([path, *found])) == len(found[:1])
        ):
            given = Companions(
                given.debug_file or own.debug_file, given.map_file or own.map_file, given.arch
            )
    return given


def _matches(on_disk: dict[str, list[Path]], targets: list[Target]) -> dict[str, list[Target]]:
    """By where they are on disk; failing that by the end of their path, then by their name."""
    members = [member for target in targets if target.is_package for member in target.members]
    saved = [[own for own in pool if own.file is None] for pool in (targets, members)]
    exact = {
        pattern: targets_at(paths, targets)
        or targets_at(paths, members)
        or [own for own in saved[0] if is_match(pattern, own.name)]
        or [own for own in saved[1] if is_match(pattern, own.name)]
        for pattern, paths in on_disk.items()
    }
    # x86/libfoo.so, which has a budget of its own, is not meant by that of arm/libfoo.so.
    placed = {own for found in exact.values() for own in found}
    pools = [[own for own in pool if own not in placed] for pool in (targets, members)]
    # A snapshot keeps the folders that tell its files apart, so those must agree.
    movable = [[own for own in pools[0] if own.file], pools[1]]

    def by_name(pattern: str) -> Iterator[list[Target]]:
        for part, among in ((pattern, pools), (PurePosixPath(pattern).name, movable)):
            for pool in among:
                yield [own for own in pool if ends_alike(part, own.name)]

    return {
        pattern: exact[pattern] or next(filter(None, by_name(pattern)), []) for pattern in exact
    }


def _no_match(rule: Budget | Ban, pattern: str, build: Build) -> BinheftError:
    names = [member.name for target in build.targets for member in target.members]
    hint = suggestion(pattern, names) if names else "the snapshot holds no binary"
    return BinheftError(f"{rule.where}: '{pattern}' matches nothing given; {hint}")
