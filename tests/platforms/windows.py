"""Windows Python under wine, with this checkout's binheft, and zig, CMake and Ninja for Windows.

python -m tests.platforms.windows ARGUMENTS…    runs binheft there
"""

import fcntl
import hashlib
import os
import shutil
import subprocess
import sys
import tomllib
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import Any

from packaging.requirements import Requirement

from tests.tools import ROOT, run, tool

_TOOLS = ("ziglang", "cmake", "ninja", "tzdata")


def windows_path(path: Path) -> str:
    return "Z:" + str(path).replace("/", "\\")


def _requirements() -> list[str]:
    """pip would judge markers by this system, not by the one that it installs for."""
    declared = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    return [
        f"{requirement.name}{requirement.specifier}"
        for requirement in map(Requirement, [*declared, *_TOOLS])
        if not requirement.marker or requirement.marker.evaluate({"sys_platform": "win32"})
    ]


@cache
def _installed() -> Path:
    requirements = _requirements()
    digest = hashlib.sha256(" ".join(requirements).encode()).hexdigest()[:12]
    folder = (ROOT / ".cache").resolve() / f"windows-{digest}"
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / "installed").exists():
            shutil.rmtree(folder / "python", ignore_errors=True)
            create = ["micromamba", "create", "--yes", "--platform=win-64", "--channel=conda-forge"]
            run(*create, "--prefix", folder / "python", "python=3.11")
            install = [sys.executable, "-m", "pip", "install", "--only-binary=:all:", "--upgrade"]
            wanted = ["--platform=win_amd64", "--python-version=3.11", *requirements]
            run(*install, "--target", folder / "python/Lib/site-packages", *wanted)
            (folder / "installed").touch()
    return folder


def environment(scratch: Path) -> dict[str, str]:
    """`scratch` gets the package, laid out as it is once installed."""
    installed = _installed()
    packages = installed / "python/Lib/site-packages"
    for name in ("binheft", "binheft.reports", "binheft.fixtures"):
        copy = scratch.joinpath("site", *name.split("."))
        shutil.copytree(str(files(name)), copy, dirs_exist_ok=True)
    programs = [installed / "python", packages / "cmake/data/bin", packages / "bin"]
    return {
        "PATH": os.environ["PATH"],
        "HOME": str(scratch),
        "LANG": "C.UTF-8",
        "WINEPREFIX": str(installed / "prefix"),
        "WINEDEBUG": "-all",
        # wine's own C runtime lacks functions that numpy calls.
        "WINEDLLOVERRIDES": "ucrtbase=n,b;mscoree,mshtml=",
        "WINEPATH": ";".join(map(windows_path, programs)),
        "PYTHONPATH": windows_path(scratch / "site"),
        "BINHEFT_CACHE": windows_path(scratch / "cache"),
    }


def python_command(*arguments: str | Path) -> list[str]:
    words = (windows_path(word) if isinstance(word, Path) else word for word in arguments)
    return [tool("wine"), str(_installed() / "python/python.exe"), *words]


def binheft(
    *arguments: str | Path, env: dict[str, str], **options: Any
) -> subprocess.CompletedProcess[str]:
    """Its streams are pipes: Windows Python cannot start with a Unix terminal or file for one."""
    return subprocess.run(
        python_command("-m", "binheft", *arguments),
        env=env,
        input="",
        capture_output=True,
        encoding="utf-8",
        timeout=1200,
        **options,
    )


if __name__ == "__main__":
    done = binheft(*sys.argv[1:], env=environment(ROOT / "build/windows"))
    print(done.stdout, end="")
    print(done.stderr, end="", file=sys.stderr)
    sys.exit(done.returncode)
