"""Trying flags on a program of three lines, before a whole build is spent on them."""

import os
import re
import subprocess
from pathlib import Path

from binheft.levers.toolchain import Compiler, Flags, Toolchain, Words
from binheft.model.platforms import Format
from binheft.shrink.recipes import filled

_PROGRAM = """\
const char *names[] = {"a", "b"};
int main(int count, char **words) { return !words || names[count & 1][1]; }
"""
# Some tools go on after a flag that they do not know.
_COMPLAINT = re.compile(
    r"(?im)^.*(D9002|LNK4044|unknown (-z|arg|opt)|unrecognized|ignored|(not |un)supported).*$"
)


class Probe:
    """A stage that fails with no flags, as a link for another machine may, is passed over."""

    def __init__(self, toolchain: Toolchain, folder: Path) -> None:
        """`folder` has the files that flags name."""
        self._toolchain, self._folder = toolchain, folder
        self._answers: dict[Flags, list[str]] = {}

    def refusal(self, flags: Flags) -> str:
        """What the toolchain says against these flags, or nothing."""
        stages = zip(self._stages(Flags()), self._stages(flags), strict=False)
        return next((own for plain, own in stages if own and not plain), "")

    def _stages(self, flags: Flags) -> list[str]:
        if flags not in self._answers:
            answers = self._answers[flags] = []
            for command in self._commands(filled(flags, self._folder, self._folder)):
                answers.append(self._complaint(command))
                if answers[-1]:
                    break
        return self._answers[flags]

    def _commands(self, flags: Flags) -> list[Words]:
        own = self._toolchain
        source = "probe.cpp" if flags.cxx else "probe.c"
        (self._folder / source).write_text(_PROGRAM)
        compile, run = (*flags.compile, *flags.cxx), (str(self._folder / "probe.exe"),)
        if own.compiler == Compiler.RUSTC:
            (self._folder / "probe.rs").write_text("fn main() {}")
            rustc = [(*own.cc, *flags.compile, "--emit=metadata", "probe.rs")]
            link = (*own.cxx, source, *flags.link, "-o", "probe.exe")
            return [*rustc, link, run] if own.cxx else rustc
        if own.linker.microsoft:
            make = ("/c", "/Foprobe.obj") if own.microsoft else ("-c", "-o", "probe.obj")
            bare = ("/dll", "/noentry", "/nodefaultlib", "/out:probe.dll", *flags.link)
            link = (*own.direct_linker, "probe.obj", *bare)
            return [(*own.cc, *compile, *make, source), *([link] if own.direct_linker else [])]
        commands = [(*own.cc, *compile, "-c", source, "-o", "probe.o")]
        link = (*own.cxx, "probe.o", *flags.link, "-o", "probe.exe")
        # A PE would be started under wine, where that is set up.
        runs = os.name == "nt" or own.format != Format.PE
        return [*commands, link, *([run] * runs)] if own.cxx else commands

    def _complaint(self, command: Words) -> str:
        try:
            done = subprocess.run(
                command,
                cwd=self._folder,
                env={**os.environ, "LC_ALL": "C"},
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
                errors="replace",
            )
        except OSError as error:
            return f"{command[0]}: {error.strerror}"
        said = (done.stderr + done.stdout).replace(f"{self._folder}{os.sep}", "").strip()
        if found := _COMPLAINT.search(said):
            return found[0].strip()
        return (said.partition("\n")[0] or "it fails") if done.returncode else ""
