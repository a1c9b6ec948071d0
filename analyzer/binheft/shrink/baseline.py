"""The project as it comes: what it makes, and with what."""

import os
from dataclasses import dataclass
from pathlib import Path

from binheft.build.commands import Progress
from binheft.build.identify import toolchain_used
from binheft.build.invocations import Invocation, Tool, optimisation_levels
from binheft.build.project import find_artifacts, is_shared
from binheft.levers.toolchain import Flags, Toolchain, Words
from binheft.model.errors import BinheftError
from binheft.shrink.artifacts import (
    choose_artifact,
    cmake_targets,
    link_of,
    making,
    products,
    sources_of,
)
from binheft.shrink.builder import Builder
from binheft.shrink.interface import Interface, read_interface
from binheft.shrink.recipes import Recipe, meson_options
from binheft.shrink.stage import Tree
from binheft.shrink.systems import System


@dataclass(frozen=True)
class Baseline:
    """Its paths are those on the stage, and so are right for every tree."""

    artifact: Path
    toolchain: Toolchain
    sources: frozenset[Path]
    commands: tuple[Invocation, ...]
    """Those that made the artifact."""
    interfaces: dict[Path, Interface]
    """Of the artifact, and of every other shared library."""
    only_programs: bool
    recipe: Recipe

    @property
    def levels(self) -> Words:
        return optimisation_levels(self.commands)


def build_baseline(builder: Builder, named: str | None, progress: Progress) -> Baseline:
    setup, stage = builder.setup, builder.stage
    if stage.flags_of(Tree.BASELINE) is None:
        progress("building it as it comes")
        stage.start()
        try:
            builder.run(setup.project.command, "building it as it comes")
        except BinheftError as error:
            others = " or ".join(own.lower() for own in setup.others)
            hint = f"; it can also be built with --build-system {others}" if others else ""
            raise BinheftError(f"{error}{hint}", error.detail) from error
        stage.name(Tree.BASELINE, Flags())
    stage.present(Tree.BASELINE)
    artifact = _artifact(builder, named)
    everything = builder.commands()
    sources = sources_of(artifact, everything)
    commands = making(artifact, sources, everything)
    toolchain = toolchain_used(commands)
    if toolchain is None:
        raise BinheftError(
            f"no compiler was seen to make {artifact.name}; have the build use $CC and $CXX, or "
            "print its commands"
        )
    libraries = [path for path in products([stage.build, stage.root]) if is_shared(path)]
    found = {
        path: read_interface(path, link_of(path, everything), stage.root, stage.build)
        for path in dict.fromkeys([artifact, *libraries])
    }
    return Baseline(
        artifact,
        toolchain,
        sources,
        tuple(commands),
        {path: interface for path, interface in found.items() if interface},
        only_programs=not libraries,
        recipe=Recipe(
            setup,
            toolchain,
            tuple(sorted({_name(own) for own in everything if own.tool == Tool.DRIVER})),
            _programs_with(sources, everything),
            "".join(optimisation_levels(commands)[:1]),
            meson_options(stage.folder) if setup.system == System.MESON else {},
        ),
    )


def _artifact(builder: Builder, named: str | None) -> Path:
    project, stage = builder.project, builder.stage
    if project.artifacts and not named:
        found = find_artifacts(project, what="the build", build=stage.build)[0].resolve()
    else:
        found = choose_artifact(stage.root, stage.build, builder.setup.project.root.name, named)
    if not found.is_relative_to(stage.folder):
        raise BinheftError(
            f"{found}: every build would write this same file; in [build], use a relative path or "
            "$BINHEFT_BUILD"
        )
    return found


def _name(command: Invocation) -> str:
    return os.path.basename(command.program[0])


def _programs_with(sources: frozenset[Path], commands: list[Invocation]) -> Words:
    """CMake's executables that compile some of these."""
    links = (own for own in commands if own.links and not is_shared(own.outputs[0]))
    linked = cmake_targets(word for own in links for word in own.arguments)
    compiles = (own for own in commands if sources.intersection(own.sources))
    return tuple(sorted(linked & cmake_targets(path for own in compiles for path in own.outputs)))
