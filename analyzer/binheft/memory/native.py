"""Compiling the C helpers that ship beside this file, once for each source and compiler."""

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
    cpu = {"x86": "i686", "arm64": "aarch64"}.get(architecture, architecture)
    if mingw := shutil.which(f"{cpu}-w64-mingw32-gcc"):
        compiler: tuple[str, ...] = (mingw,)
    else:
        zig = _zig(f"a compiler for Windows is needed: install mingw-w64, or {_INSTALL_ZIG}")
        compiler = (*zig, "-target", f"{cpu.replace('i686', 'x86')}-windows-gnu")
    return _compiled("windows_host", compiler, ("-municode", "-lpsapi"), ".exe")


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
    target = cache_folder("helpers", key) / f"{name}{suffix}"
    if target.is_file():
        return target
    try:
        with tempfile.TemporaryDirectory(dir=target.parent) as folder:
            built = Path(folder, target.name)
            done = subprocess.run(
                [*compiler, "-O2", str(source), "-o", str(built), *flags],
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
                errors="replace",
            )
            if done.returncode:
                reason = next(iter(done.stderr.strip().splitlines()), "no message")
                raise UnavailableError(f"{compiler[0]} could not compile {source.name}: {reason}")
            os.replace(built, target)
    except OSError as error:
        raise BinheftError(
            f"{target.parent}: {error.strerror}; set BINHEFT_CACHE to a folder that can be written"
        ) from error
    return target
