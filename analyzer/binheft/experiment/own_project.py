"""The experiment on a user's project, built by its own command."""

import hashlib
import os
import re
import shlex
import sys
from dataclasses import replace
from functools import partial
from pathlib import Path

from binheft.build.commands import Progress
from binheft.build.project import (
    OBJECT_SUFFIXES,
    Project,
    build_project,
    expanded,
    is_linked,
    matching_files,
    program_words,
    project_environment,
    read_project,
)
from binheft.build.source_copy import copy_sources, holds_objects, reused_libraries
from binheft.build.toolchains import data_elimination, dead_code_removal, find_toolchain
from binheft.build.trees import BUILD_TREE_MARKS, remove_tree
from binheft.config import Config, for_system
from binheft.experiment.plan import MATRIX, Built, Plan, flag_text, toolchain_text
from binheft.experiment.settings import VariantSettings, read_settings
from binheft.files import write_atomically
from binheft.levers.toolchain import Flags, Toolchain
from binheft.model.errors import BinheftError
from binheft.model.memory import MemoryOptions, Subject

_FOLDER_NAME_LENGTH = 28
# Inherited variables that a build system reads once and remembers.
_REMEMBERED = ("CC", "CXX", "CPPFLAGS", "CFLAGS", "CXXFLAGS", "LDFLAGS")
_COMPILE_VARIABLES = ("CFLAGS", "CXXFLAGS")


def build_own_project(
    config: Config, toolchain_name: str | None, target: str | None, out: Path, progress: Progress
) -> Plan:
    """The config's variants, or else the matrix. The arguments win over [experiment]."""
    project, settings = read_project(config), read_settings(config)
    run = program_words(config, "[build] run", project.run)
    if not (toolchain_name or target):
        toolchain_name, target = settings.toolchain, settings.target
    chosen = find_toolchain(toolchain_name, target) if toolchain_name or target else None
    variants, held, notes = settings.variants, Flags(), []
    if not variants:
        toolchain = chosen or find_toolchain()
        # No build system would find the zig that pip installed.
        chosen = toolchain if toolchain.name == "zig" else chosen
        variants, held = _matrix(toolchain, settings.no_docs), dead_code_removal(toolchain)
        if not settings.no_docs:
            notes.append(
                "To measure doc strings too, set no_docs in [experiment] to the macro that "
                "compiles them out."
            )

    if held.compile or any(variant.flags.compile for variant in variants):
        held = _optimisation(project, chosen) + held
    built, parent = [], out.resolve() / "variants"
    if not parent.exists():
        write_atomically(parent / ".gitignore", b"*\n")
    set_anywhere = sum((variant.flags for variant in variants), held)
    for number, variant in enumerate(variants, 1):
        step = f"[{number}/{len(variants)}] "
        own = _with_variant(project, variant, chosen, held, set_anywhere)
        built.append(_build(own, variant, run, parent, step, progress))
    if reused := built[0].reused:
        notes.append(
            f"Copied and not rebuilt, so the same in every variant: {', '.join(reused[:5])}"
            f"{', ...' * (len(reused) > 5)}. If your build makes one of these, clean it first."
        )
    options = MemoryOptions(heap=settings.heap, runs=settings.runs or MemoryOptions.runs)
    if settings.checkpoint:
        options = replace(options, at="line", line=settings.checkpoint)
    return Plan(
        built[0].artifacts[0].name,
        toolchain_text(chosen) if chosen else "",
        flag_text(held),
        tuple(built),
        options,
        matrix=not settings.variants,
        own_build=True,
        notes=tuple(notes),
    )


def _matrix(toolchain: Toolchain, macro: str | None) -> tuple[VariantSettings, ...]:
    return tuple(
        VariantSettings(
            name, data_elimination(toolchain, gc_data) + Flags((f"-D{macro}",) if no_docs else ())
        )
        for name, (gc_data, no_docs) in MATRIX.items()
        if macro or not no_docs
    )


def _optimisation(project: Project, toolchain: Toolchain | None) -> Flags:
    """Setting CFLAGS takes away the -O2 that configure and `CFLAGS ?=` would default to."""
    microsoft = toolchain.microsoft if toolchain else sys.platform == "win32"
    given = any(name in os.environ or name in project.environment for name in _COMPILE_VARIABLES)
    return Flags(() if microsoft or given else ("-O2",))


def _with_variant(
    project: Project,
    variant: VariantSettings,
    toolchain: Toolchain | None,
    held: Flags,
    set_anywhere: Flags,
) -> Project:
    environment = {}
    if toolchain:
        join = " ".join if sys.platform == "win32" else shlex.join
        environment = {"CC": join(toolchain.cc), "CXX": join(toolchain.cxx)}
        environment["AR"] = join(toolchain.archiver)
    environment |= {**project.environment, **variant.environment}
    environment["BINHEFT_VARIANT"] = for_system(variant.name)
    flags = held + variant.flags
    # A variable set for one variant is set for all, or only the others would keep its default.
    added = dict.fromkeys(_COMPILE_VARIABLES, flags.compile) if set_anywhere.compile else {}
    added |= {"LDFLAGS": flags.link} if set_anywhere.link else {}
    for name, words in added.items():
        earlier = environment.get(name, os.environ.get(name, ""))
        environment[name] = " ".join((earlier, *words)).strip()
    return replace(project, command=variant.command or project.command, environment=environment)


def _folder_name(project: Project, name: str) -> str:
    """New for each way of building, since CMake and make would keep what the old flags made.
    All are of one length, as paths end up in binaries and on the heap."""
    variables = {**os.environ, **project_environment(project, project.root)}
    named = {*_REMEMBERED, *project.environment, *re.findall(r"[$%]\{?(\w+)", str(project.command))}
    recipe = (project.root, project.command, [(key, variables.get(key)) for key in sorted(named)])
    readable = re.sub(r"[^\w-]", "_", name, flags=re.ASCII)[:16]
    return f"{readable}-{hashlib.sha256(ascii(recipe).encode()).hexdigest()}"[:_FOLDER_NAME_LENGTH]


def _build(
    project: Project,
    variant: VariantSettings,
    run: tuple[str, ...],
    parent: Path,
    step: str,
    progress: Progress,
) -> Built:
    folder = parent / _folder_name(project, variant.name)
    build, log = folder / "build", folder / "build.log"
    # Plain make would keep objects that an edit to a header or to the Makefile has outdated.
    if not _has_build_tree(folder):
        remove_tree(folder)
    log.unlink(missing_ok=True)
    make = partial(
        build_project,
        what=f"building {variant.name}",
        build=build,
        log=log,
        progress=lambda text: progress(step + text),
    )
    wanted = expanded(project, project.artifacts, build)
    artifacts = make(project) if all(Path(own).is_relative_to(build) for own in wanted) else []
    if not artifacts or _shares_objects(project, build, parent):
        # The build writes among its sources, where each variant would find the last one's files.
        stale = [path for own in project.artifacts for path in matching_files(project, own, build)]
        reports = parent.parent.glob("report.*")
        root = copy_sources(project.root, folder / "source", [parent, *reports, *stale])
        project = replace(project, root=root)
        artifacts = make(project)
    for path in artifacts:
        if not path.resolve().is_relative_to(folder):
            raise BinheftError(
                f"{path}: every variant would write this same file; build it under $BINHEFT_BUILD"
            )

    objects = [path for path in artifacts[1:] if path.suffix.lower() in OBJECT_SUFFIXES]
    archives = [path for path in artifacts[1:] if not is_linked(path) and path not in objects]
    subject = Subject(
        variant.name,
        command=expanded(project, run, build),
        directory=project.root,
        environment=project_environment(project, build),
    )
    settings = [f"{name}={value}" for name, value in variant.environment.items()]
    return Built(
        variant.name,
        " ".join([*settings, flag_text(variant.flags)]).strip(),
        tuple(artifacts),
        (*objects, *archives) if objects else (),
        subject if run else None,
        tuple(reused_libraries(folder / "source")),
    )


def _has_build_tree(folder: Path) -> bool:
    return any(any(folder.rglob(mark)) for mark in BUILD_TREE_MARKS)


def _shares_objects(project: Project, build: Path, variants: Path) -> bool:
    """As after `make && cp app $BINHEFT_BUILD`, which compiles only for the first variant."""
    if _has_build_tree(build) or holds_objects(build):
        return False
    return holds_objects(project.root, skipped=variants)
