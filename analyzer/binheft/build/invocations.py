"""The compile and link commands that a build ran, and whether some flags reached them."""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import Enum
from functools import cache, cached_property
from itertools import pairwise
from pathlib import Path

from binheft.build.watcher import C_SOURCE, COMPILE_ONLY, CXX_SOURCE
from binheft.levers.toolchain import Flags, Words


class Tool(Enum):
    """Each with the names of its programs, which may also end with a version."""

    CL = r"cl|clang-cl"
    DRIVER = r"(.*-)?(g?cc|[cg]\+\+|clang(\+\+)?)|em(cc|\+\+)"
    """Compiles and links with the flags of gcc."""
    RUSTC = r"rustc"
    LINK = r"link|lld-link"
    LD = r"(.*-)?ld(64)?(\.(bfd|gold|lld|mold))?"


_PROGRAMS = {
    tool: re.compile(rf"(?:{tool.value})(-[\d.]+)?(-posix|-win32)?(\.exe)?", re.IGNORECASE)
    for tool in Tool
}


@cache
def tool_named(program: str) -> Tool | None:
    name = re.split(r"[/\\]", program)[-1]
    if name.startswith("-"):
        return None
    return next((tool for tool, names in _PROGRAMS.items() if names.fullmatch(name)), None)


@dataclass(frozen=True)
class Invocation:
    tool: Tool
    program: Words
    """Several words for `zig cc`."""
    arguments: Words
    directory: Path

    @staticmethod
    def of(
        words: Sequence[str], directory: Path, assumed: Tool | None = None
    ) -> "Invocation | None":
        """Launchers in front, such as ccache, are left out."""
        tools = [tool_named(word) for word in words]
        if assumed and not any(tools[:4]):
            tools[0] = assumed
        at, tool = next(((at, tool) for at, tool in enumerate(tools) if tool), (0, None))
        if tool is None:
            return None
        is_zig = at and Path(words[at - 1]).stem.lower() in ("zig", "ziglang")
        start = max(0, at - 3) if is_zig and "-m" in words[:at] else at - bool(is_zig)
        arguments = tuple(words[at + 1 :])
        if tool == Tool.RUSTC:
            arguments = tuple(re.sub(r"(^|\0)-C\0", r"\1-C", "\0".join(arguments)).split("\0"))
        tool = Tool.CL if "--driver-mode=cl" in arguments else tool
        return Invocation(tool, tuple(words[start : at + 1]), arguments, directory)

    @cached_property
    def sources(self) -> tuple[Path, ...]:
        """Of C and C++."""
        if self.tool not in (Tool.DRIVER, Tool.CL):
            return ()
        pattern = f"(?!-)({C_SOURCE}|{CXX_SOURCE})"
        return tuple(self.path(word) for word in self.arguments if re.fullmatch(pattern, word))

    @property
    def compiles_cxx(self) -> bool:
        return any(re.fullmatch(CXX_SOURCE, source.name) for source in self.sources)

    @cached_property
    def links(self) -> bool:
        archives = self.tool == Tool.LINK and "/lib" in map(str.lower, self.arguments[:1])
        stops = not COMPILE_ONLY.isdisjoint(self.arguments) and self.tool != Tool.LD
        return self.tool != Tool.RUSTC and not (archives or stops or "-r" in self.arguments)

    @cached_property
    def outputs(self) -> tuple[Path, ...]:
        microsoft = self.tool in (Tool.CL, Tool.LINK)
        attached = r"(?i:[-/]out:)(.+)" if self.links else r"[-/]Fo:?(.+)"
        attached = f"{attached}|[-/]Fe:?(.+)" if microsoft else r"-o(.+)"
        named = [m[m.lastindex or 0] for w in self.arguments if (m := re.fullmatch(attached, w))]
        named += [word for flag, word in pairwise(self.arguments) if flag == "-o"]
        if self.links:
            first = self.sources[0].stem if microsoft and self.sources else "a.out"
            output = self.path(named[-1] if named else first)
            # Compilers for Windows add the suffix by themselves.
            completed = Path(f"{str(output).removesuffix('.out')}.exe")
            return (completed if completed.exists() and not output.is_file() else output,)
        if named and not named[-1].endswith(("/", "\\")):
            return (self.path(named[-1]),)
        folder, suffix = self.path(named[-1] if named else "."), ".obj" if microsoft else ".o"
        return tuple(folder / f"{source.stem}{suffix}" for source in self.sources)

    def path(self, word: str) -> Path:
        return Path(os.path.normpath(self.directory / word))

    def setting(self, flag: str) -> str | None:
        """Of its arguments that set what `flag` sets, the one that wins."""
        key = _what_it_sets(flag)
        return next((w for w in reversed(self._settings) if _what_it_sets(w) == key), None)

    @cached_property
    def _settings(self) -> Words:
        """A linker that is run by itself takes `-Wl,a,b` as `a b`."""
        if self.tool != Tool.LD:
            return self.arguments
        pairs = (f"{first},{second}" for first, second in pairwise(self.arguments))
        return tuple(f"-Wl,{word}" for word in (*pairs, *self.arguments))


@cache
def _what_it_sets(flag: str) -> str:
    flag = flag.removeprefix("/clang:")
    if re.fullmatch(r"[-/]O([0-3gsxzd]|fast)?", flag):
        return "-O"
    if macro := re.fullmatch(r"[-/][DU](\w+)(=.*)?", flag):
        return f"-D{macro[1]}"
    if switch := re.fullmatch(r"[-/](G[wyRSLF])-?", flag):
        return f"/{switch[1]}"
    if option := re.fullmatch(r"(?i)[-/]opt:(no|safe)?(ref|icf)", flag):
        return f"/opt:{option[2].lower()}"
    if re.fullmatch(r"-f(no-)?pi[ec]", flag, re.IGNORECASE):
        return "-fpie"
    if switch := re.fullmatch(r"(-f|-C|-Wl,--|-Wl,-z,)(?:no-?)?([\w-]+)(=.*)?", flag):
        return switch[1] + re.sub("(?<=stack-protector).*", "", switch[2])
    return re.sub(r"(?<=^-Wl,-O)\d$|(?<=[,:])[^,]*binheft-\w+\.txt$|(?<=trimfile:).*", "", flag)


@dataclass(frozen=True)
class Miss:
    """A flag that some commands did not heed."""

    flag: str
    winner: str | None
    """What came later and undid it. None if it was not there at all."""
    command: Invocation
    missed: int
    commands: int
    """How many should have had it."""

    @property
    def is_total(self) -> bool:
        return self.missed == self.commands

    def __str__(self) -> str:
        first = (*self.command.sources, *self.command.outputs, Path("the crate"))[0].name
        others = f" and {self.missed - 1} more of {self.commands}" if self.missed > 1 else ""
        if self.winner:
            return f"{self.flag} lost to a later {self.winner} for {first}{others}"
        return f"{self.flag} did not reach the command for {first}{others}"


def misses(flags: Flags, commands: Sequence[Invocation]) -> Iterator[Miss]:
    """For each flag that did not take effect in every command that it is meant for."""
    compiles = [own for own in commands if own.sources or own.tool == Tool.RUSTC]
    meant = (
        ((*flags.compile, *_as_rustc_flags(flags.profile)), compiles),
        (flags.cxx, [own for own in compiles if own.compiles_cxx]),
        (flags.link, [own for own in commands if own.links]),
    )
    for words, takers in meant:
        for flag in {_what_it_sets(word): word for word in words}.values():
            missed = [own for own in takers if not _heeds(own, flag)]
            if missed:
                winner = missed[0].setting(flag) if flag in missed[0].arguments else None
                yield Miss(flag, winner, missed[0], len(missed), len(takers))


def _heeds(command: Invocation, flag: str) -> bool:
    if command.tool == Tool.LD and not flag.startswith("-Wl,"):
        return False
    winner = command.setting(flag)
    # A recipe spells a path in its own way.
    has_path = bool(re.search(r"binheft-\w+\.txt|prefix|trimfile", flag))
    return winner is not None and (has_path or winner[1:].lower() == flag[1:].lower())


def _as_rustc_flags(profile: Words) -> Iterator[str]:
    """Cargo passes no flag for a setting that is off."""
    for line in profile:
        key, _, value = line.replace('"', "").partition(" = ")
        if value != "false":
            yield f"-C{key}" if value == "true" else f"-C{key}={value}"


def optimisation_levels(commands: Sequence[Invocation]) -> Words:
    """Those that the compiles really had, the most used first."""
    levels = [own.setting("-O") or "-O0" for own in commands if own.sources]
    return tuple(sorted(dict.fromkeys(levels), key=lambda level: -levels.count(level)))
