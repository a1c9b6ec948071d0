"""Putting a build with some flags on the stage, by the least work that gives it."""

import json
import shutil
from dataclasses import dataclass, field, replace
from pathlib import Path

from binheft.build.commands import shown
from binheft.build.invocations import Invocation, Miss, Tool, misses
from binheft.build.project import is_linked, is_shared
from binheft.levers.toolchain import Compiler, Flags
from binheft.model.errors import BinheftError
from binheft.shrink.artifacts import link_of, making
from binheft.shrink.baseline import Baseline
from binheft.shrink.builder import Builder
from binheft.shrink.recipes import Recipe, filled
from binheft.shrink.stage import Tree
from binheft.shrink.systems import System

# Files in a tree: one that has the artifact's link command, and one that marks a tree in
# which the artifact alone is built.
_LINKED, _PARTIAL = "link.json", "partial"


def compiled_part(flags: Flags) -> Flags:
    return replace(flags, link=())


@dataclass
class Trees:
    builder: Builder
    baseline: Baseline
    recipe: Recipe
    files: Path
    """Has the files that flags name."""
    can_relink: bool = True
    misses: list[Miss] = field(default_factory=list)
    """Of the last build."""
    tree: Tree = Tree.TRIAL
    _flags: Flags | None = None
    _relinked: bool = False

    def establish(self, flags: Flags, name: str) -> None:
        """Afterwards the artifact on the stage has these flags, and `tree` is what holds it."""
        stage = self.builder.stage
        if flags == self._flags:
            stage.present(self.tree)
            return
        self._flags, self.misses = None, []
        self._relinked = self.can_relink and self._find(compiled_part(flags))
        if self._relinked and (link := self._link()):
            self._relink(link, flags, name)
            if link.outputs[0] != self.baseline.artifact:
                self.baseline.artifact.unlink()
                shutil.copy2(link.outputs[0], self.baseline.artifact)
        else:
            self.build(flags, name)
        self._flags = flags

    def copy_baseline(self) -> Invocation | None:
        """Put a copy on the stage, and return its link if that compiles nothing."""
        self.builder.stage.start(Tree.BASELINE)
        self._finish(Flags())
        return self._link()

    def build(self, flags: Flags, name: str, clean: bool = False) -> None:
        builder, stage, command = self.builder, self.builder.stage, self.builder.project.command
        self._flags, self._relinked = None, False
        is_ours = builder.setup.system == System.CMAKE and not builder.setup.configured
        if is_ours and not (clean or self.recipe.forceful):
            # CMake compiles again just what the flags change, which leaves out the tests.
            stage.start(Tree.BASELINE if stage.flags_of(Tree.KEPT) is None else Tree.KEPT)
            builder.forget_commands()
            artifact = self.baseline.artifact
            if (stage.build / "build.ninja").exists() and artifact.is_relative_to(stage.build):
                (stage.folder / _PARTIAL).touch()
                target = shown([artifact.relative_to(stage.build).as_posix()])
                command = f"{shown(command)} --target {target}"
        else:
            stage.start()
        shutil.copytree(self.files, stage.recipe, dirs_exist_ok=True)
        self.recipe.include(self.recipe.write(flags, stage.recipe, stage.root), stage.root)
        builder.run(command, f"building {name}", self.recipe)
        if not self.baseline.artifact.is_file():
            raise BinheftError(f"it made no {self.baseline.artifact.name}")
        commands = self._finish(flags)
        # What is given in _CL_ and _LINK_ comes last, and is in no command.
        unseen = self.recipe.forceful and self.baseline.toolchain.microsoft
        self.misses = [] if unseen else list(misses(flags, commands))
        self._flags = flags

    def needs_force(self) -> bool:
        """A project may keep one file at its own flags on purpose, but not most."""
        return self.recipe.can_force and any(
            2 * miss.missed > miss.commands or (self.recipe.works_by_variables and not miss.winner)
            for miss in self.misses
        )

    def complete(self, name: str) -> None:
        """Bring all else that the project builds up to the flags of the artifact."""
        builder, stage = self.builder, self.builder.stage
        assert self._flags is not None
        if (stage.folder / _PARTIAL).exists():
            builder.run(builder.project.command, f"building {name}", self.recipe)
            (stage.folder / _PARTIAL).unlink()
        if self._relinked and (own := self._link()):
            others = (c for c in builder.commands() if c.links and c.outputs != own.outputs)
            for link in (link for link in others if self._may_hold_its_code(link.outputs[0])):
                self._relink(link, self._flags, name)

    def keep(self, flags: Flags) -> None:
        """After a resumed search's earlier steps, there is no such tree, and no need of one."""
        stage = self.builder.stage
        built = stage.flags_of(Tree.TRIAL)
        if built is not None and compiled_part(built) == compiled_part(flags):
            stage.present(Tree.TRIAL)
            stage.name(Tree.KEPT, built)
            self.tree = Tree.KEPT

    def _find(self, compiled: Flags) -> bool:
        stage = self.builder.stage
        for tree in (Tree.KEPT, Tree.TRIAL):
            if (built := stage.flags_of(tree)) is not None and compiled_part(built) == compiled:
                stage.present(tree)
                self.tree = tree
                return True
        return not compiled and bool(self.copy_baseline())

    def _finish(self, flags: Flags) -> list[Invocation]:
        """Name the tree, and return the commands that made its artifact."""
        artifact, stage = self.baseline.artifact, self.builder.stage
        commands = self.builder.commands()
        link = link_of(artifact, commands) if is_linked(artifact) else None
        # Tests may link another build in the artifact's place, so this is noted before they run.
        words = (
            [str(link.directory), *link.program, *link.arguments]
            if link and not link.sources
            else []
        )
        (stage.folder / _LINKED).write_text(json.dumps(words))
        stage.name(Tree.TRIAL, flags)
        self.tree = Tree.TRIAL
        return making(artifact, self.baseline.sources, commands)

    def _link(self) -> Invocation | None:
        words = json.loads((self.builder.stage.folder / _LINKED).read_text())
        return Invocation.of(words[1:], Path(words[0]), Tool.DRIVER) if words else None

    def _relink(self, link: Invocation, flags: Flags, name: str) -> None:
        stage = self.builder.stage
        shutil.copytree(self.files, stage.recipe, dirs_exist_ok=True)
        old, new = stage.flags_of(self.tree) or Flags(), filled(flags, stage.recipe, stage.root)
        self.builder.relink(link, old, new, f"building {name}")

    def _may_hold_its_code(self, output: Path) -> bool:
        """Cargo also links build scripts and macros, which only the compiler runs."""
        is_rust = self.baseline.toolchain.compiler == Compiler.RUSTC
        return not (is_rust and (is_shared(output) or output.name.startswith("build_script")))
