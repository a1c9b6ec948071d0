"""What a gate measures: files on disk, or parts of a snapshot or package."""

import os
import posixpath
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from binheft.gate.capture import capture
from binheft.gate.paths import distinct_files, expand
from binheft.ledger.analysis import Analysis
from binheft.ledger.load import is_snapshot, ledger_of, parts_of, snapshot_of
from binheft.model.errors import BinheftError
from binheft.model.gate import Rules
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
    folder: str = ""
    """What the snapshot that it is in left off the front of its path."""
    _analyses: list[Analysis] = field(default_factory=list)

    @property
    def name(self) -> str:
        return self.artifact.path

    @property
    def recorded_path(self) -> str:
        return posixpath.normpath(posixpath.join(self.folder, self.name))

    @property
    def is_package(self) -> bool:
        return self.artifact.is_package

    @property
    def inventories(self) -> list[Inventory]:
        return [own for binary in self.artifact.binaries for own in binary.inventories]

    def analyses(self) -> list[Analysis]:
        """Of each slice of a binary on disk. Those in a folder are read again for it."""
        if self.file and not self._analyses:
            capture(self.file, self.name, self.companions, False, keep=self._analyses.append)
        return self._analyses

    @cached_property
    def ledger(self) -> Ledger:
        return ledger_of(parts_of(self.name, [self.artifact]))

    @property
    def members(self) -> list["Target"]:
        """Each binary of a package on its own; for a binary, itself."""
        # Held by itself, it would keep its file mapped, and so locked on Windows.
        return self._contents if self.is_package else [self]

    @cached_property
    def _contents(self) -> list["Target"]:
        folder = self.file if self.file and self.file.is_dir() else None
        return [
            Target(
                Artifact(f"{self.name}/{binary.member}", (replace(binary, member=""),)),
                folder / binary.member if folder and (folder / binary.member).exists() else None,
                self.companions,
                self.folder,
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

    @property
    def members(self) -> list[Target]:
        return [member for target in self.targets for member in target.members]

    def add(
        self, path: Path, companions: Companions, with_strings: bool, with_download: bool = False
    ) -> None:
        if is_snapshot(path):
            snapshot = snapshot_of(path, companions)
            if not all(own.inventories for saved in snapshot.artifacts for own in saved.binaries):
                raise BinheftError(f"{path}: holds sizes only; make one with 'binheft snapshot'")
            self.targets += [Target(own, folder=snapshot.folder) for own in snapshot.artifacts]
            self.commands |= snapshot.commands
            self.is_live = False
        else:
            kept: list[Analysis] = []
            name = path.as_posix()
            artifact = capture(path, name, companions, with_strings, with_download, kept.append)
            self.targets.append(Target(artifact, path, companions, _analyses=kept))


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
