"""Compiling the C helpers that ship beside this file, once for each source and compiler."""

import contextlib
import hashlib
import importlib.util
import os
import platform
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from binheft.cache import cache_folder
from binheft.formats.binary import open_binary, same_architecture
from binheft.model.errors import BinheftError

_PRELOADED = ("-shared", "-fPIC", "-fno-builtin", "-fvisibility=hidden", "-funwind-tables")
_INSTALL_ZIG = "pip install ziglang"


class UnavailableError(BinheftError):
    """This machine cannot do it, though nothing is wrong with the input."""


def load_host() -> Path:
    return _compiled("load_host", _compiler(), ("-ldl",) if sys.platform == "linux" else ())


def exit_hook() -> Path:
    return _compiled("exit_hook", _compiler(), _PRELOADED, ".so")


def heap_probe() -> Path:
    compiler = _compiler()
    # An unwinder of its own: loading the shared one would change the program's allocations.
    unwinder = "-lunwind" if "ziglang" in compiler else "-static-libgcc"
    return _compiled("probe", compiler, (*_PRELOADED, unwinder, "-ldl", "-lpthread"), ".so")


def windows_host(architecture: str) -> Path:
    """By the first compiler that can build it for this processor."""
    cpu = {"x86": "i686", "arm64": "aarch64"}.get(architecture, architecture)
    names = [f"{cpu}-w64-mingw32-gcc", *["cl", "clang-cl", "gcc", "clang"] * (os.name == "nt")]
    compilers: list[tuple[str, ...]] = [(found,) for found in map(shutil.which, names) if found]
    with contextlib.suppress(UnavailableError):
        compilers.append((*_zig(""), "-target", f"{cpu.replace('i686', 'x86')}-windows-gnu"))
    failures = []
    for compiler in compilers:
        flags = () if _is_like_cl(compiler) else ("-municode",)
        try:
            host = _compiled("windows_host", compiler, flags, ".exe")
            if same_architecture(open_binary(host).images[0].architecture, architecture):
                return host
            failures.append(f"{Path(compiler[0]).name} does not build for {architecture}")
        except UnavailableError as error:
            failures.append(str(error))
    advice = "install mingw-w64" if os.name != "nt" else "use a Developer Command Prompt"
    cause = "".join(f"{failure}; " for failure in failures[:1])
    raise UnavailableError(f"a compiler for Windows is needed: {cause}{advice}, or {_INSTALL_ZIG}")


def _is_like_cl(compiler: tuple[str, ...]) -> bool:
    return Path(compiler[0]).stem.lower() in ("cl", "clang-cl")


def _compiler() -> tuple[str, ...]:
    if found := next(filter(None, map(shutil.which, ("cc", "gcc", "clang"))), None):
        return (found,)
    zig = _zig(f"a C compiler is needed: install one, or {_INSTALL_ZIG}")
    # zig takes ten seconds to build its runtime library, of which these need nothing on x86-64.
    return (*zig, "-rtlib=none") if platform.machine() == "x86_64" else zig


def _zig(otherwise: str) -> tuple[str, ...]:
    if importlib.util.find_spec("ziglang") is None:
        raise UnavailableError(otherwise)
    return (sys.executable, "-m", "ziglang", "cc")


def _compiled(
    name: str, compiler: tuple[str, ...], flags: tuple[str, ...], suffix: str = ""
) -> Path:
    source = Path(__file__).with_name(f"{name}.c")
    # One home folder may serve machines with different processors and C libraries.
    recipe = repr((compiler, flags, platform.machine(), platform.libc_ver())).encode()
    parts = [source, *sorted(source.parent.glob(f"{name}_*.h"))]
    key = hashlib.sha256(recipe + b"".join(map(Path.read_bytes, parts))).hexdigest()[:16]
    target = cache_folder("helpers", key).absolute() / f"{name}{suffix}"
    if target.is_file():
        return target
    try:
        with tempfile.TemporaryDirectory(dir=target.parent) as folder:
            built = Path(folder, target.name)
            output = ("-nologo", f"-Fe{built}") if _is_like_cl(compiler) else ("-o", str(built))
            done = subprocess.run(
                [*compiler, "-O2", str(source), *output, *flags],
                # cl leaves its object file in the working folder.
                cwd=folder,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
                errors="replace",
            )
            if done.returncode:
                lines = (done.stderr + done.stdout).strip().splitlines() or ["no message"]
                reason = next((line for line in lines if "error" in line), lines[0])
                program = "zig" if "ziglang" in compiler else Path(compiler[0]).name
                raise UnavailableError(f"{program} could not compile {source.name}: {reason}")
            os.replace(built, target)
    except OSError as error:
        raise UnavailableError(
            f"{error.filename}: {error.strerror}; set BINHEFT_CACHE to a folder that can be written"
        ) from error
    return target
