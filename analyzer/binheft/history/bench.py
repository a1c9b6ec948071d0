"""Building and running a project's revisions."""

from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import partial

from binheft.build.commands import Progress, silent
from binheft.build.git import Repository
from binheft.build.project import expanded, program_words, project_environment, read_project
from binheft.build.revisions import Stage, open_stage, repository_of
from binheft.config import Config
from binheft.memory.measure import measure
from binheft.model.history import Revision
from binheft.model.memory import Measurement, MemoryOptions, Subject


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
        return open_stage(self.repository, self.project, settings.rebuild, settings.progress)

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
