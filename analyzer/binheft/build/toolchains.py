"""Finding a C++ toolchain, and the flags that switch data elimination in it."""

import importlib.util
import os
import platform
import re
import shutil
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

from binheft.build.commands import shown
from binheft.levers.toolchain import Compiler, Flags, Linker, Toolchain, Words
from binheft.model.errors import BinheftError, suggestion
from binheft.model.platforms import Format

_INSTALL_ZIG = "add the extra that brings one: pip install '.[zig]' in binheft's source"
_CLANG_SUFFIXES = ("", *(f"-{version}" for version in range(30, 10, -1)))
_ARCHITECTURES = {"amd64": "x86_64", "x64": "x86_64", "arm64": "aarch64", "i686": "x86"}


def dead_code_removal(toolchain: Toolchain) -> Flags:
    """What every variant has, so that dead code leaves them all and only data differs."""
    if toolchain.microsoft:
        return Flags(("/Gy",), ("/OPT:REF", "/INCREMENTAL:NO"))
    if toolchain.format == Format.MACHO:
        return Flags(link=toolchain.link_flags)
    return Flags(
        ("-ffunction-sections",),
        (*toolchain.link_flags, *to_collect(toolchain), "-Wl,--gc-sections"),
    )


def data_elimination(toolchain: Toolchain, on: bool) -> Flags:
    if toolchain.microsoft:
        return Flags(("/Gw" if on else "/Gw-",))
    if toolchain.format != Format.MACHO:
        return Flags(("-fdata-sections" if on else "-fno-data-sections",))
    if on:
        return Flags(link=("-Wl,-dead_strip",))
    # Apple's linker strips only when asked; zig's unless it is told not to.
    return Flags(link=("-Wl,--no-gc-sections",) if toolchain.name == "zig" else ())


class _MissingError(BinheftError):
    """A toolchain's program is not installed."""


def find_toolchain(name: str | None = None, target: str | None = None) -> Toolchain:
    """The named toolchain, or the first that this machine has. Only zig takes a target."""
    name = name.strip().lower() if name else "zig" if target else None
    if name is None:
        return _first_installed()
    if name not in TOOLCHAINS:
        raise BinheftError(f"unknown toolchain '{name}'; {suggestion(name, TOOLCHAINS)}")
    if target and name != "zig":
        raise BinheftError(f"toolchain {name} takes no target; use zig to build for {target}")
    try:
        return _zig(target) if target else TOOLCHAINS[name]()
    except _MissingError as error:
        raise BinheftError(f"toolchain {name}: {error}") from error


def project_toolchain(name: str | None, target: str | None) -> Toolchain:
    """As `find_toolchain`, for a user's project, which needs this system's C library."""
    found = find_toolchain(name, target)
    if found.name != "zig" or found.format != Format.PE or target:
        return found
    zig, chosen = found.cc[0], ("-target", f"{found.architecture}-windows-gnu")
    cc, cxx = (zig, "cc", *chosen), (zig, "c++", *chosen)
    return Toolchain(
        Format.PE, Compiler.CLANG, Linker.LLD, "zig", found.version, cc, cxx, (zig, "ar")
    )


def to_collect(toolchain: Toolchain) -> Words:
    """What else a link needs to drop anything. `zig cc` keeps all of a PE that has a PDB."""
    needs_it = (toolchain.name, toolchain.format, toolchain.linker) == (
        "zig",
        Format.PE,
        Linker.LLD,
    )
    return ("-s",) if needs_it else ()


def toolchain_variables(toolchain: Toolchain) -> dict[str, str]:
    """What makes a build system use it."""
    programs = {"CC": toolchain.cc, "CXX": toolchain.cxx, "AR": toolchain.archiver}
    # CMake and make take a backslash for an escape.
    return {
        name: shown([word.replace(os.sep, "/") for word in words])
        for name, words in programs.items()
    }


def _first_installed() -> Toolchain:
    usual = {"win32": ("msvc", "gcc"), "darwin": ("clang",)}.get(sys.platform, ("gcc", "clang"))
    for name in (*usual, "zig"):
        try:
            return TOOLCHAINS[name]()
        except _MissingError:
            continue
    raise BinheftError(f"no C++ compiler found; install {' or '.join(usual)}, or {_INSTALL_ZIG}")


def _program(*names: str, advice: str = "") -> str:
    for name in names:
        if shutil.which(name):
            return name
    raise _MissingError(f"{names[0]} is not on PATH{advice and '; '}{advice}")


def answer(*command: str) -> str:
    try:
        done = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace"
        )
    except OSError as error:
        raise _MissingError(f"{command[0]} cannot be run: {error.strerror}") from error
    return done.stdout + done.stderr


def version_text(program: str) -> str:
    return answer(program, "--version")


def version_in(greeting: str) -> str:
    number = re.search(r"\d+\.\d+(\.\d+)?|\d+(?=-(win32|posix))", greeting)
    return number[0] if number else ""


def _version(*command: str) -> str:
    return version_in(answer(*command))


def format_of(triple: str) -> Format:
    if re.search("windows|mingw|cygwin", triple):
        return Format.PE
    if "wasm" in triple:
        return Format.WASM
    return Format.MACHO if re.search("darwin|macos", triple) else Format.ELF


def _gnu(name: str, prefix: str = "") -> Toolchain:
    cxx, cc, archiver = (_program(prefix + program) for program in ("g++", "gcc", "ar"))
    format = format_of(answer(cc, "-dumpmachine"))
    linker = Linker.LD64 if format == Format.MACHO else Linker.BFD
    version = _version(cc, "--version")
    return Toolchain(format, Compiler.GCC, linker, name, version, (cc,), (cxx,), (archiver,))


def _clang() -> Toolchain:
    cxx = _program(*(f"clang++{suffix}" for suffix in _CLANG_SUFFIXES))
    suffix = cxx.removeprefix("clang++")
    cc = _program(f"clang{suffix}")
    triple = answer(cc, "-dumpmachine")
    if "msvc" in triple:
        return _clang_cl()
    format = format_of(triple)
    has_lld = format != Format.MACHO and any(map(shutil.which, (f"ld.lld{suffix}", "ld.lld")))
    archiver = _program("ar", f"llvm-ar{suffix}")
    return Toolchain(
        format,
        Compiler.CLANG,
        Linker.LLD if has_lld else Linker.LD64 if format == Format.MACHO else Linker.BFD,
        "clang",
        _version(cc, "--version"),
        (cc,),
        (cxx,),
        (archiver,),
        link_flags=("-fuse-ld=lld",) if has_lld else (),
    )


def _clang_cl() -> Toolchain:
    for suffix in _CLANG_SUFFIXES:
        if shutil.which(f"clang{suffix}") and shutil.which(f"lld-link{suffix}"):
            return _llvm_for_windows("clang-cl", (f"clang{suffix}",), (f"lld-link{suffix}",))
    try:
        zig = _zig_program()
    except _MissingError as error:
        raise _MissingError(f"clang and lld-link are not on PATH; {_INSTALL_ZIG}") from error
    return _llvm_for_windows("clang-cl", (zig, "clang"), (zig, "lld-link"))


def _llvm_for_windows(
    name: str, clang: Words, linker: Words, architecture: str = "x86_64"
) -> Toolchain:
    machine = "i686" if architecture == "x86" else architecture
    compiler = (*clang, "--driver-mode=cl", f"--target={machine}-pc-windows-msvc")
    return Toolchain(
        Format.PE,
        Compiler.CLANG_CL,
        Linker.LLD_LINK,
        name,
        _version(clang[0], "version") if name == "zig" else _version(*clang, "--version"),
        compiler,
        compiler,
        archiver=(*linker, "/lib"),
        direct_linker=linker,
        freestanding=True,
        architecture=architecture,
    )


def _msvc() -> Toolchain:
    advice = "run binheft in a Developer Command Prompt, or use clang-cl, which has /Gw too"
    cl = (_program("cl", advice=advice),)
    # The `link` of coreutils, which Git for Windows brings, may come first on PATH.
    beside = Path(shutil.which(*cl) or "").parent
    lib, link = ((shutil.which(name, path=beside) or _program(name),) for name in ("lib", "link"))
    return Toolchain(
        Format.PE, Compiler.MSVC, Linker.LINK, "msvc", _version(*cl), cl, cl, lib, link
    )


def _zig_program() -> str:
    package = importlib.util.find_spec("ziglang")
    folder = package and package.origin and Path(package.origin).parent
    packaged = folder and shutil.which("zig", path=folder)
    return packaged or _program("zig", advice=_INSTALL_ZIG)


def _zig(target: str | None = None) -> Toolchain:
    zig = _zig_program()
    linux = "linux-gnu" if platform.libc_ver()[0] == "glibc" else "linux-musl"
    system = {"win32": "windows", "darwin": "macos"}.get(sys.platform, linux)
    typed = (target or f"{platform.machine()}-{system}").strip().lower()
    architecture, _, system = typed.partition("-")
    architecture = _ARCHITECTURES.get(architecture, architecture)
    # As clang and rustc spell a target, it has a vendor, and macOS is darwin.
    system = re.sub("^(pc|unknown|apple)-", "", system).replace("darwin", "macos")
    if not re.match("linux|macos|windows", system):
        examples = "x86_64-linux-gnu, aarch64-macos or x86_64-windows"
        raise BinheftError(f"target '{target}' is not for Linux, macOS or Windows, like {examples}")
    if system.startswith("windows"):
        # `zig cc` links a PE with no way to ask for /OPT:REF, so nothing would be dropped.
        return _llvm_for_windows("zig", (zig, "clang"), (zig, "lld-link"), architecture)
    chosen = ("-target", f"{architecture}-{'linux-gnu' if system == 'linux' else system}")
    format = format_of(system)
    return Toolchain(
        format,
        Compiler.CLANG,
        Linker.LLD if format == Format.ELF else Linker.LD64,
        "zig",
        _version(zig, "version"),
        (zig, "cc", *chosen),
        (zig, "c++", *chosen),
        archiver=(zig, "ar"),
        # `zig cc` cannot write a map.
        direct_linker=(zig, "ld.lld") if format == Format.ELF else (),
        # zig would spend over a minute building libc++ for each target.
        freestanding=True,
    )


TOOLCHAINS: dict[str, Callable[[], Toolchain]] = {
    "gcc": lambda: _gnu("gcc"),
    "clang": _clang,
    "mingw": lambda: _gnu("mingw", "x86_64-w64-mingw32-"),
    "clang-cl": _clang_cl,
    "msvc": _msvc,
    "zig": _zig,
}
