"""Which file of a build is to shrink, and which commands made it."""

import filecmp
import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from binheft.build.invocations import Invocation, Tool
from binheft.build.project import ARCHIVE_SUFFIXES, OBJECT_SUFFIXES, is_linked, is_shared
from binheft.build.source_copy import LONG_AGO
from binheft.build.trees import type_of
from binheft.formats.binary import open_binary
from binheft.formats.magic import FileType
from binheft.model.errors import BinheftError, suggestion

_PRODUCTS = (
    FileType.ELF,
    FileType.PE,
    FileType.MACHO,
    FileType.FAT,
    FileType.WASM,
    FileType.ARCHIVE,
)
_WORKINGS = re.compile(r"CMakeFiles|meson-private|.*\.(p|dSYM)|\.fingerprint|incremental")
_NOT_SHIPPED = re.compile(r"test|(?<![a-z])(check|example|demo|sample|bench|fuzz)|gmock", re.I)
_INSTALL_LISTS = ("cmake_install.cmake", "intro-installed.json")
_BUILD_FILES = ("CMakeLists.txt", "meson.build", "Cargo.toml")


def products(folders: Sequence[Path]) -> list[Path]:
    """The programs and libraries that a build has made there."""
    return [
        path
        for path in dict.fromkeys(path for top in folders for path in _files(top))
        if not path.is_symlink()
        and path.suffix.lower() not in (*OBJECT_SUFFIXES, ".lo", ".rlib", ".debug", ".dwo")
        and path.stat().st_mtime != LONG_AGO
        and type_of(path) in _PRODUCTS
    ]


def _files(top: Path) -> Iterator[Path]:
    for folder, subfolders, files in os.walk(top):
        by_cargo = ".fingerprint" in subfolders
        subfolders[:] = (
            [] if by_cargo else sorted(n for n in subfolders if not _WORKINGS.fullmatch(n))
        )
        yield from filter(Path.is_file, (Path(folder, name) for name in sorted(files)))


def choose_artifact(root: Path, build: Path, project: str, typed: str | None) -> Path:
    """The one that was named, or else the one that the project is there to make."""
    made = products([build, root])
    names = {path: path.relative_to(build if path.is_relative_to(build) else root) for path in made}
    if not made:
        raise BinheftError(
            "the build made no program, shared library or static library; a Rust library needs "
            'crate-type = ["cdylib"], and another build needs a [build] table in binheft.toml'
        )
    if typed:
        wanted = typed.replace("\\", "/").removeprefix("./").removeprefix("$BINHEFT_BUILD/")
        ways: tuple[Callable[[Path], object], ...] = (
            lambda path: names[path] == Path(wanted),
            lambda path: path.match(wanted),
            lambda path: path.name.startswith(f"{Path(wanted).name}."),
            lambda path: _stem(path.name) == _stem(Path(wanted).name),
        )
        found = next(filter(None, (list(filter(way, made)) for way in ways)), None)
        if not found:
            hint = suggestion(typed, [path.name for path in made])
            raise BinheftError(f"the build did not make '{typed}'; {hint}")
        made = found
    lists = [path for top in (build, root) for name in _INSTALL_LISTS for path in top.rglob(name)]
    installed = b"".join(map(Path.read_bytes, lists))
    own_names = {_stem(project), *_declared_names(root)}
    preferences: tuple[Callable[[Path], object], ...] = (
        lambda path: _stem(path.name) in own_names or not _NOT_SHIPPED.search(str(names[path])),
        lambda path: os.fsencode(f'/{path.name}"') in installed,
        lambda path: not re.match("subprojects|_deps|third|extern|vendor|deps", str(names[path])),
        is_shared,
        is_linked,
        lambda path: _stem(path.name) in own_names,
    )
    for prefers in preferences:
        made = list(filter(prefers, made)) or made
    if not all(filecmp.cmp(made[0], other, shallow=False) for other in made[1:]):
        listed = ", ".join(names[path].as_posix() for path in made[:12]) + ", ..." * (
            len(made) > 12
        )
        raise BinheftError(f"the build makes {listed}; say which to shrink with --artifact NAME")
    return made[0]


def _stem(name: str) -> str:
    """`foo` for libfoo.so.1, foo.dll and the folder foo-1.2."""
    return re.sub(r"^lib|[-_]v?\d.*|\..*", "", name.lower()).replace("-", "_")


def _declared_names(root: Path) -> Iterator[str]:
    for file in filter(Path.is_file, (root / name for name in _BUILD_FILES)):
        declared = r"""(?im)^\s*(?:project\s*\(|name\s*=)\s*["']?([\w.-]+)"""
        if found := re.search(declared, file.read_text("utf-8-sig", "replace")):
            yield _stem(found[1])


def link_of(artifact: Path, commands: Sequence[Invocation]) -> Invocation | None:
    """The build may have copied or stripped what it linked."""
    links = [own for own in reversed(commands) if own.links]
    ways: tuple[Callable[[Path], bool], ...] = (
        artifact.samefile,
        lambda output: filecmp.cmp(output, artifact, shallow=False),
        lambda output: _stem(output.name) == _stem(artifact.name),
    )
    return next((own for same in ways for own in links if same(own.outputs[0])), None)


def archives_of(link: Invocation) -> list[Path]:
    """The static libraries of which it takes only what it needs."""
    folders = [link.path(word[2:]) for word in link.arguments if word.startswith("-L")]
    found, whole = [], False
    for word in link.arguments:
        if "whole-archive" in word:
            whole = "--no-whole-archive" not in word
        elif not whole and word.lower().endswith(ARCHIVE_SUFFIXES):
            found.append(link.path(word))
        elif not whole and word.startswith("-l"):
            name = word[3:] if word.startswith("-l:") else f"lib{word[2:]}.a"
            found += [folder / name for folder in folders]
    return [path for path in found if path.is_file() and not is_linked(path)]


def sources_of(artifact: Path, commands: Sequence[Invocation]) -> frozenset[Path]:
    """The source files whose code is in it, or all if that cannot be told."""
    link = link_of(artifact, commands) if is_linked(artifact) else None
    named = [link.path(word) for word in link.arguments] if link else [artifact]
    members: set[str] = set()
    for archive in {*(archives_of(link) if link else ()), *filter(_is_archive, named)}:
        with suppress(BinheftError):
            members.update(map(os.path.basename, open_binary(archive).images[0].members.texts()))
    inputs = set(named)
    feeding = [c for c in commands if any(o in inputs or o.name in members for o in c.outputs)]
    feeding = feeding if any(own.sources for own in feeding) else list(commands)
    return frozenset(source for own in feeding for source in own.sources)


def _is_archive(path: Path) -> bool:
    return path.suffix.lower() in ARCHIVE_SUFFIXES and os.path.isfile(path)


def making(
    artifact: Path, sources: frozenset[Path], commands: Sequence[Invocation]
) -> list[Invocation]:
    """The commands that flags must reach, with the link last."""
    crates = [own for own in commands if own.tool == Tool.RUSTC]
    wanted = _stem(artifact.name)
    crates = [own for own in crates if wanted in map(_stem, own.arguments[:2])][-1:] or crates[-1:]
    link = link_of(artifact, commands) if is_linked(artifact) else None
    compiles = [own for own in commands if not own.links and sources.intersection(own.sources)]
    return [*(crates or compiles), *filter(None, [link])]


def cmake_targets(paths: Iterable[Path | str]) -> set[str]:
    """Those whose objects these are."""
    return {name for path in paths for name in re.findall(r"([\w.+-]+)\.dir[/\\]", str(path))}
