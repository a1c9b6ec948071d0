"""The toolchain that a build really used, from the commands that it ran."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise

from binheft.build.invocations import Invocation, Tool
from binheft.build.toolchains import answer, format_of, version_in
from binheft.levers.toolchain import Compiler, Linker, Toolchain, Words
from binheft.model.platforms import Format

# What chooses the machine and the tools, as against what is asked of them.
_CHOOSING = re.compile(
    r"--(target|sysroot|driver-mode|gcc-toolchain|ld-path)=.*|--?specs=.*|-m(?!llvm).+|-B.+"
    r"|-fuse-ld=.*|-nostdlib|-nostartfiles"
)
_WITH_VALUE = ("-target", "-arch", "-isysroot", "--sysroot", "-B")
_GREETINGS = {"LLD": Linker.LLD, "mold": Linker.MOLD, "GNU gold": Linker.GOLD}


def toolchain_used(commands: Sequence[Invocation]) -> Toolchain | None:
    """Its `cc` compiles and its `cxx` or `direct_linker` links, each for the build's machine."""
    rust = [own for own in commands if own.tool == Tool.RUSTC]
    compiles = rust or [own for own in commands if own.sources]
    if not compiles:
        return None
    usual = Counter(own.program for own in compiles).most_common(1)[0][0]
    compile = next(own for own in reversed(compiles) if own.program == usual)
    link = next((own for own in reversed(commands) if own.links), compile)
    cc, linking = _for_its_machine(compile), _for_its_machine(link)
    greeting = answer(*cc, "-vV" if rust else "--version")
    if rust:
        asked = [word for flag, word in pairwise(compile.arguments) if flag == "--target"]
        compiler, triple = Compiler.RUSTC, "".join(asked) or greeting
    elif compile.tool == Tool.CL:
        compiler, triple = Compiler.CLANG_CL if "clang" in greeting else Compiler.MSVC, "windows"
    else:
        compiler = Compiler.CLANG if "clang" in greeting else Compiler.GCC
        triple = answer(*cc, "-dumpmachine")
    format = format_of(triple)
    direct = link.tool in (Tool.LD, Tool.LINK)
    return Toolchain(
        format,
        compiler,
        _linker(link, linking, format, triple),
        "zig" if len(compile.program) > 1 else compiler,
        version_in(greeting),
        cc,
        cxx=() if direct or link.tool == Tool.RUSTC else linking,
        direct_linker=linking if direct else (),
    )


def _for_its_machine(command: Invocation) -> Words:
    words = list(command.program)
    for earlier, word in pairwise(("", *command.arguments)):
        chooses = _CHOOSING.fullmatch(word) and not word.startswith(("-machine", "-manifest"))
        if command.tool in (Tool.DRIVER, Tool.CL) and (chooses or {earlier, word} & {*_WITH_VALUE}):
            words.append(word)
    return tuple(words)


def _linker(link: Invocation, linking: Words, format: Format, triple: str) -> Linker:
    named = " ".join(linking)
    if link.tool in (Tool.LINK, Tool.CL) or "msvc" in triple:
        return Linker.LLD_LINK if "lld" in named else Linker.LINK
    if format == Format.WASM:
        return Linker.WASM_LD
    if format == Format.MACHO:
        return Linker.LD64_LLD if "-fuse-ld=lld" in named else Linker.LD64
    if len(link.program) > 1:
        return Linker.LLD
    greeting = answer(*linking, "-Wl,--version" if link.tool == Tool.DRIVER else "--version")
    found = (linker for word, linker in _GREETINGS.items() if re.search(rf"\b{word} ", greeting))
    return next(found, Linker.BFD)
