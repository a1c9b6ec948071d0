"""Building, relinking and testing the tree that is on the stage."""

import os
import re
import shutil
from dataclasses import dataclass, replace
from pathlib import Path

from binheft.build.commands import Command, Progress, run_logged, shown
from binheft.build.invocations import Invocation, Tool
from binheft.build.project import Project, project_environment, run_in_project
from binheft.build.watching import Watch, watch
from binheft.levers.toolchain import Flags, Words
from binheft.model.errors import BinheftError
from binheft.shrink.recipes import Recipe
from binheft.shrink.stage import Stage, close_files
from binheft.shrink.systems import Setup

_LONGEST_COMMAND = 30_000
_NO_TESTS = re.compile(r"No tests were found|No tests defined|No test configuration file")


@dataclass(frozen=True)
class Builder:
    setup: Setup
    stage: Stage
    logs: Path
    progress: Progress
    """Hears how a long step is getting on."""

    @property
    def project(self) -> Project:
        return replace(self.setup.project, root=self.stage.root)

    def run(self, command: Command, what: str, recipe: Recipe | None = None) -> str:
        """Run a command of the project, with the recipe that is in the tree. Returns its output."""
        log = self._log(what)
        file = self.stage.recipe / recipe.name if recipe else None
        if recipe and file and file.exists():
            command = recipe.applied(command, file)
        try:
            run_in_project(
                self._watch().project,
                command,
                what=what,
                build=self.stage.build,
                log=log,
                progress=self.progress,
            )
        finally:
            with self.stage.log.open("ab") as whole:
                whole.write(log.read_bytes())
        self._watch().restore_inputs(self.stage.folder)
        return log.read_text("utf-8", "replace")

    def test(self, what: str, recipe: Recipe | None = None) -> bool:
        """Whether there were tests to pass."""
        if not self.setup.check:
            return False
        output = self.run(self.setup.check, what, recipe)
        # Cargo reports on each file that could have had tests.
        counts = re.findall(r"test result: ok\. (\d+) passed", output)
        return not _NO_TESTS.search(output) and (not counts or any(map(int, counts)))

    def commands(self) -> list[Invocation]:
        return self._watch().commands(self.stage.log)

    def forget_commands(self) -> None:
        """Before a build on top of an earlier one, which must also link everything again."""
        for command in self.commands():
            if command.links:
                command.outputs[0].unlink()
        shutil.rmtree(self._watch().folder / "ran")
        self.stage.log.unlink()

    def relink(self, link: Invocation, old: Flags, new: Flags, what: str) -> None:
        """Run it again with `new` in place of `old`. The build system sees no change."""
        words = list(link.arguments)
        for word in _as_taken_by(link, old.link):
            if word in words:
                del words[len(words) - 1 - words[::-1].index(word)]
        words = [word for word in words if not re.search(r"binheft-(exports|order)\.txt", word)]
        words += _as_taken_by(link, new.link)
        if sum(map(len, words)) > _LONGEST_COMMAND:
            (self.stage.folder / "link.rsp").write_bytes(os.fsencode(shown(words)))
            words = [f"@{self.stage.folder / 'link.rsp'}"]
        output, aside = link.outputs[0], self.stage.folder / "before-relink"
        status = output.stat()
        close_files()
        output.replace(aside)
        try:
            run_logged(
                (*link.program, *words),
                what=what,
                directory=link.directory,
                log=self._log(what),
                environment=project_environment(self.project, self.stage.build),
                timeout=self.project.timeout,
                progress=self.progress,
            )
            os.utime(output, ns=(status.st_atime_ns, status.st_mtime_ns))
        except BaseException:
            aside.replace(output)
            raise
        aside.unlink()

    def cause(self, error: BinheftError, what: str) -> str:
        """The line of a step's log that best says why it failed."""
        log = self.logs / _log_name(what)
        lines = log.read_text("utf-8", "replace").splitlines() if log.exists() else []
        signs = (
            r"error( \w+)?:|undefined (ref|sym)|panicked",
            r"\*\*\*[A-Z]|Assertion|\bFAIL",
            r"(?i)fail",
        )
        found = (line for sign in signs for line in lines if re.search(sign, line[:300]))
        line = next(found, str(error).partition(";")[0])
        return f"{' '.join(self.plain(line).split())[:160]} (see {self.logs.name}/{log.name})"

    def plain(self, text: str) -> str:
        """With the paths that the user knows in place of ours."""
        stage = self.stage
        places = {
            stage.root: "",
            stage.build: "$BINHEFT_BUILD/",
            stage.recipe: "",
            stage.folder: "",
        }
        for place, name in places.items():
            for spelling in (f"{place}{os.sep}", f"{place.as_posix()}/"):
                text = text.replace(spelling, name)
            text = text.replace(str(place), name.rstrip("/") or ".")
        return text

    def _watch(self) -> Watch:
        folder = self.stage.folder
        return watch(self.project, folder / "watch", self.stage.build, keep_inputs_of=folder)

    def _log(self, what: str) -> Path:
        log = self.logs / _log_name(what)
        log.write_bytes(b"")
        return log


def _log_name(what: str) -> str:
    return re.sub(r"[^\w-]+", "-", what)[:100] + ".log"


def _as_taken_by(link: Invocation, words: Words) -> Words:
    if link.tool == Tool.LD:
        return tuple(part for w in words if w.startswith("-Wl,") for part in w.split(",")[1:])
    opens = link.tool == Tool.CL and words and "/link" not in link.arguments
    return ("/link", *words) if opens else words
