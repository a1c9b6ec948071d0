"""The experiment on a user's project, built by its own command."""

import os
import re
import sys
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from binheft.build.commands import Progress
from binheft.build.fingerprint import fingerprint
from binheft.build.identify import toolchain_used
from binheft.build.invocations import Invocation, Tool, misses
from binheft.build.out import REPORTS, make_out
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
    run_words,
)
from binheft.build.settings import Settings, VariantSettings, read_settings
from binheft.build.source_copy import (
    copy_sources,
    holds_objects,
    list_sources,
    own_folder,
    reused_libraries,
)
from binheft.build.toolchains import (
    data_elimination,
    dead_code_removal,
    project_toolchain,
    toolchain_variables,
)
from binheft.build.trees import BUILD_TREE_MARKS, remove_tree
from binheft.build.watcher import split_line
from binheft.build.watching import watch
from binheft.config import Config, for_system
from binheft.experiment.plan import MATRIX, Built, Plan, toolchain_text
from binheft.levers.toolchain import Compiler, Flags, Linker, Toolchain
from binheft.model.errors import BinheftError
from binheft.model.memory import MemoryOptions, Subject
from binheft.model.platforms import Format

_FOLDER_NAME_LENGTH = 28
_COMPILE_VARIABLES = ("CFLAGS", "CXXFLAGS")


@dataclass(frozen=True)
class _Variants:
    """Spelled for one kind of toolchain."""

    each: tuple[VariantSettings, ...]
    held: Flags
    usual: Flags
    """Given in case the build has no optimisation of its own, and so never forced on it."""


class _OtherToolchainError(Exception):
    """The build runs a compiler that takes other flags than it was given."""

    def __init__(self, variants: _Variants) -> None:
        self.variants = variants


def build_own_project(
    config: Config, toolchain_name: str | None, target: str | None, out: Path, progress: Progress
) -> Plan:
    """The config's variants, or else the matrix. The arguments win over [experiment]."""
    project, settings = read_project(config), read_settings(config)
    run = program_words(config, "[build] run", project.run)
    if not (toolchain_name or target):
        toolchain_name, target = settings.toolchain, settings.target
    chosen = project_toolchain(toolchain_name, target) if toolchain_name or target else None
    likely = chosen or replace(_likely_toolchain(), link_flags=())
    # No build system would find the zig that pip installed.
    chosen = likely if likely.name == "zig" and not settings.variants else chosen
    builds = _Builds(project, settings, chosen, run, make_out(out), progress)
    variants = _variants(project, settings, likely)
    try:
        built = builds.all(variants, is_a_guess=True)
    except _OtherToolchainError as error:
        progress("the build uses another kind of compiler: starting again with its flags")
        variants = error.variants
        built = builds.all(variants, is_a_guess=False)
    notes = []
    if not (settings.variants or settings.no_docs):
        notes.append(
            "To measure doc strings too, set no_docs in [experiment] to the macro that compiles "
            "them out."
        )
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
        str(variants.held),
        tuple(built),
        options,
        matrix=not settings.variants,
        own_build=True,
        notes=tuple(notes),
    )


def _likely_toolchain() -> Toolchain:
    """A build system may find a compiler that is not on PATH, as CMake does Visual Studio's."""
    with suppress(BinheftError):
        return project_toolchain(None, None)
    if sys.platform == "win32":
        return Toolchain(Format.PE, Compiler.MSVC, Linker.LINK)
    return Toolchain(Format.ELF, Compiler.GCC, Linker.BFD)


def _variants(project: Project, settings: Settings, toolchain: Toolchain) -> _Variants:
    macro = Flags((f"-D{settings.no_docs}",))
    matrix = tuple(
        VariantSettings(
            name, data_elimination(toolchain, gc_data) + (macro if no_docs else Flags())
        )
        for name, (gc_data, no_docs) in MATRIX.items()
        if settings.no_docs or not no_docs
    )
    each = settings.variants or matrix
    # Setting CFLAGS takes away the -O2 that configure and `CFLAGS ?=` would default to.
    given = any(name in os.environ or name in project.environment for name in _COMPILE_VARIABLES)
    is_lost = any(own.flags.compile for own in each) and not (toolchain.microsoft or given)
    held = Flags() if settings.variants else dead_code_removal(toolchain)
    return _Variants(each, held, Flags(("-O2",) * is_lost))


@dataclass(frozen=True)
class _Builds:
    project: Project
    settings: Settings
    toolchain: Toolchain | None
    """The one that the user asked for."""
    run: tuple[str, ...]
    out: Path
    progress: Progress

    def all(self, variants: _Variants, is_a_guess: bool) -> list[Built]:
        built = []
        for number, variant in enumerate(variants.each, 1):
            project = self._with_variant(variant, variants)
            folder = own_folder(self.out / "variants" / _folder_name(project, variant.name))
            step = f"[{number}/{len(variants.each)}] "
            try:
                built.append(self._build(project, variant, variants.held, folder, step))
            except BinheftError:
                # Even CMake's first trial of the compiler may have failed on our flags.
                tried = watch(project, folder / "watch", folder / "build")
                self._require_fit(variants, tried.everything(folder / "build.log"), is_a_guess)
                raise
            self._require_fit(variants, built[-1].commands, is_a_guess)
            is_a_guess = False
        return built

    def _require_fit(
        self, variants: _Variants, ran: Iterable[Invocation], is_a_guess: bool
    ) -> None:
        used = toolchain_used([c for c in ran if c.tool != Tool.RUSTC]) if is_a_guess else None
        if used and self.toolchain and used.format == self.toolchain.format:
            used = self.toolchain if used.microsoft == self.toolchain.microsoft else used
        if used and (fitting := _variants(self.project, self.settings, used)) != variants:
            raise _OtherToolchainError(fitting)

    def _with_variant(self, variant: VariantSettings, variants: _Variants) -> Project:
        environment = toolchain_variables(self.toolchain) if self.toolchain else {}
        environment |= {**self.project.environment, **variant.environment}
        environment["BINHEFT_VARIANT"] = for_system(variant.name)
        shared = variants.usual + variants.held
        flags, anywhere = shared + variant.flags, sum((own.flags for own in variants.each), shared)
        # A variable set for one variant is set for all, or only the others would keep its default.
        added = dict.fromkeys(_COMPILE_VARIABLES, flags.compile) if anywhere.compile else {}
        added |= {"LDFLAGS": flags.link} if anywhere.link else {}
        for name, words in added.items():
            earlier = environment.get(name, os.environ.get(name, ""))
            environment[name] = " ".join((earlier, *words)).strip()
        command = variant.command or self.project.command
        return replace(self.project, command=command, environment=environment)

    def _build(
        self, project: Project, variant: VariantSettings, held: Flags, folder: Path, step: str
    ) -> Built:
        build, log = folder / "build", folder / "build.log"
        # Plain make would keep objects that an edit to a header or to the Makefile has outdated.
        if not _has_build_tree(folder):
            remove_tree(folder)
        (own_folder(folder) / log.name).write_bytes(b"")
        typed = held + variant.flags
        flags = Flags(*(tuple(split_line(" ".join(own))) for own in (typed.compile, typed.link)))

        def make(project: Project) -> tuple[list[Path], list[Invocation]]:
            watched = watch(project, folder / "watch", build, last_word=flags)
            made = build_project(
                watched.project,
                what=f"building {variant.name}",
                build=build,
                log=log,
                progress=lambda text: self.progress(step + text),
            )
            return made, watched.commands(log)

        wanted = expanded(project, project.artifacts, build)
        is_apart = all(Path(own).is_relative_to(build) for own in wanted)
        artifacts, commands = make(project) if is_apart else ([], [])
        if not artifacts or _shares_objects(project, build):
            # The build writes among its sources, where a variant would find another's files.
            stale = [
                path for own in project.artifacts for path in matching_files(project, own, build)
            ]
            sources = list_sources(project.root, [*(self.out / name for name in REPORTS), *stale])
            for note in sources.notes:
                self.progress(note)
            if artifacts:
                remove_tree(folder / "watch")
            project = replace(project, root=copy_sources(sources, folder / "source"))
            artifacts, commands = make(project)
        for path in artifacts:
            if not path.resolve().is_relative_to(folder):
                raise BinheftError(
                    f"{path}: every variant would write this same file; build it under "
                    "$BINHEFT_BUILD"
                )
        objects = [path for path in artifacts[1:] if path.suffix.lower() in OBJECT_SUFFIXES]
        archives = [path for path in artifacts[1:] if not is_linked(path) and path not in objects]
        subject = Subject(
            variant.name,
            command=run_words(project, self.run, build),
            directory=project.root,
            environment=project_environment(project, build),
        )
        settings = [f"{name}={value}" for name, value in variant.environment.items()]
        commands = [own for own in commands if own.tool != Tool.RUSTC]
        return Built(
            variant.name,
            " ".join([*settings, str(variant.flags)]).strip(),
            tuple(artifacts),
            (*objects, *archives) if objects else (),
            subject if self.run else None,
            tuple(reused_libraries(folder / "source")),
            tuple(commands),
            tuple(misses(flags, commands)),
        )


def _folder_name(project: Project, name: str) -> str:
    """New for each way of building, since CMake and make would keep what the old flags made.
    All are of one length, as paths end up in binaries and on the heap."""
    readable = re.sub(r"[^\w-]", "_", name, flags=re.ASCII)[:15]
    return f"{readable}-{fingerprint(project, sys.executable) * 3}"[:_FOLDER_NAME_LENGTH]


def _has_build_tree(folder: Path) -> bool:
    return any(any(folder.rglob(mark)) for mark in BUILD_TREE_MARKS)


def _shares_objects(project: Project, build: Path) -> bool:
    """As after `make && cp app $BINHEFT_BUILD`, which compiles only for the first variant."""
    if _has_build_tree(build) or holds_objects(build):
        return False
    return holds_objects(project.root)
