"""Some levers and a linker, and the flags that they come to."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from binheft.build.invocations import Invocation, misses
from binheft.build.toolchains import to_collect
from binheft.levers.lever import MACRO, Lever
from binheft.levers.table import COLLECT, LTO, OTHER_LINKER
from binheft.levers.toolchain import Compiler, Flags, Linker, Toolchain, Words, choosing
from binheft.shrink.probe import Probe


@dataclass(frozen=True)
class Choice:
    levers: tuple[Lever, ...]
    linker: Linker
    flags: Flags


@dataclass(frozen=True)
class Chooser:
    toolchain: Toolchain
    probe: Probe
    macro: str
    links: bool
    """False for a static library."""
    commands: Sequence[Invocation]
    """Of the project as it comes."""

    @cached_property
    def _had(self) -> frozenset[str]:
        """With sections of their own already, collecting and folding take only a relink."""
        apart = COLLECT.compilers[self.toolchain.compiler].compile
        return frozenset(word for word in apart if not any(misses(Flags((word,)), self.commands)))

    @cached_property
    def _against_folding(self) -> Words:
        """/DEBUG turns folding off, and /OPT:REF would turn it on again."""
        given = " ".join(word for own in self.commands if own.links for word in own.arguments)
        is_off = re.search(r"(?i)[-/]debug\b", given) and not re.search(
            r"(?i)[-/]opt:(ref|icf)", given
        )
        return ("/OPT:NOICF",) if is_off and self.toolchain.linker.microsoft else ()

    def compile_flags(self, lever: Lever) -> Flags:
        """Those that it has with any linker."""
        flags = next(filter(None, (self.own_flags(lever, own) for own in Linker)), Flags())
        return replace(flags, link=())

    def own_flags(self, lever: Lever, linker: Linker) -> Flags | None:
        flags = lever.flags(replace(self.toolchain, linker=linker))
        if flags is None:
            return None
        new = tuple(word for word in flags.compile if word not in self._had)
        flags = replace(flags, compile=new).replacing(MACRO, self.macro)
        if lever is COLLECT:
            flags += Flags(link=to_collect(self.toolchain) + self._against_folding)
        return flags if self.links else replace(flags, link=())

    def linker_flags(self, linker: Linker) -> Flags:
        return Flags() if linker == self.toolchain.linker else choosing(linker)

    @cached_property
    def linkers(self) -> tuple[Linker, ...]:
        """The build's own first. zig has one linker, whatever it is told."""
        own = self.toolchain
        can_choose = self.links and own.cxx and own.name != "zig"
        others = own.other_linkers if can_choose else ()
        return (own.linker, *(new for new in others if not self.probe.refusal(choosing(new))))

    def refusal(self, lever: Lever, linker: Linker) -> str:
        """Why this lever cannot be had with this linker, or nothing."""
        flags = self.own_flags(lever, linker)
        if flags is None:
            return f"{linker} has no flag for it"
        return self.probe.refusal(self.linker_flags(linker) + flags)

    def choice(self, levers: Sequence[Lever], linker: Linker) -> Choice:
        """A lever that this linker lacks keeps only its compile flags, so that a relink will do."""
        flags = self.linker_flags(linker)
        for lever in levers:
            if self.refusal(lever, linker):
                flags += self.compile_flags(lever)
            else:
                flags += self.own_flags(lever, linker) or Flags()
        if LTO in levers and self.toolchain.compiler in (Compiler.GCC, Compiler.CLANG):
            # The code is made in the link, which must be told how.
            making = (
                w
                for w in (*sorted(self._had), *flags.compile)
                if re.match(r"-O|-f\w+-sections|-fno-(pie|plt|as|un)", w)
            )
            flags += Flags(link=tuple(making))
        last = {line.partition(" = ")[0]: line for line in flags.profile}
        return Choice(tuple(levers), linker, replace(flags, profile=(*last.values(),)).distinct())

    def ways(self, base: Choice, new: Sequence[Lever]) -> list[Choice]:
        """With the same linker if that can be, or else with each other that can."""
        needed = [*new, *(lever for lever in base.levers if not lever.linkers)]

        def will_do(linker: Linker) -> bool:
            return not any(self.refusal(lever, linker) for lever in needed)

        if OTHER_LINKER not in new and will_do(base.linker):
            linkers = [base.linker]
        else:
            linkers = [other for other in self.linkers if other != base.linker and will_do(other)]
        return [self.choice((*base.levers, *new), linker) for linker in linkers]
