"""Building and running a project's revisions."""

from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from binheft.build.commands import Progress, silent
from binheft.build.git import Repository
from binheft.build.project import expanded, program_words, project_environment, read_project
from binheft.build.revisions import Stage, open_stage, repository_of
from binheft.causes.uses import keep_uses
from binheft.config import Config, find_config
from binheft.history.paths import from_repository
from binheft.ledger.load import Parts
from binheft.memory.measure import measure
from binheft.model.errors import BinheftError
from binheft.model.history import Revision
from binheft.model.memory import MAX_RUNS, Measurement, MemoryOptions, Subject


@dataclass(frozen=True)
class Settings:
    config: Config
    memory: MemoryOptions | None
    """None to leave the project's run command alone."""
    rebuild: bool = False
    progress: Progress = silent
    """Hears of each build."""
    detail: Progress = silent
    """Hears of each run."""


def settings_for(
    config: Path | None = None,
    runs: int | None = None,
    heap: bool = False,
    rebuild: bool = False,
    progress: Progress = silent,
    detail: Progress = silent,
) -> Settings:
    """Without `config`, the nearest. `runs` are of the run command, for each revision."""
    runs = MemoryOptions().runs if runs is None else runs
    if not 0 <= runs <= MAX_RUNS:
        raise BinheftError(f"--runs takes a number from 0 to {MAX_RUNS}")
    if heap and not runs:
        raise BinheftError("the heap is counted by running the program, so --runs cannot be 0")
    found = find_config(config)
    if found is None:
        raise BinheftError("no binheft.toml here: its [build] table says how to build a revision")
    memory = MemoryOptions(runs=runs, heap=heap) if runs else None
    return Settings(found, memory, rebuild, progress, detail)


class Bench:
    """A project's repository and run command, checked before anything is built."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.project = read_project(settings.config)
        self.repository: Repository = repository_of(self.project)
        run = self.project.run if settings.memory else None
        self._run = program_words(settings.config, "[build] run", run)
        if settings.memory and settings.memory.heap and not run:
            raise settings.config.error("[build]", "'run' is missing, which heap counts need")

    @property
    def runs(self) -> bool:
        return bool(self._run)

    def stage(self) -> AbstractContextManager[Stage]:
        settings = self.settings
        return open_stage(
            self.repository, self.project, settings.rebuild, settings.progress, keep_uses
        )

    def binaries(self, stage: Stage, revision: Revision, step: str = "") -> Parts:
        return from_repository(stage.binaries(revision, self.runs, step), stage.folder)

    def measure(self, stage: Stage, *revisions: Revision) -> list[Measurement]:
        """In interleaved runs, each at the path where it was built."""
        assert self.settings.memory is not None
        environment = project_environment(stage.project, stage.build)
        command = expanded(stage.project, self._run, stage.build)
        subjects = [
            Subject(
                revision.label,
                command,
                directory=stage.project.root,
                environment=environment,
                prepare=partial(stage.present, revision),
            )
            for revision in revisions
        ]
        return measure(subjects, self.settings.memory, self.settings.detail)
