"""How to fetch a real library, and build it with each toolchain.

Sources are downloaded into .cache/sources. Debian's need a `deb-src` line among apt's sources.
"""

import re
import subprocess
import sys
import tarfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

CACHE = Path(__file__).resolve().parent.parent / ".cache"
_HIDDEN = ("-fPIC", "-fvisibility=hidden")
_CLANG = ("clang-19", *_HIDDEN, "-fuse-ld=lld")
_ZIG = (sys.executable, "-m", "ziglang", "cc", *_HIDDEN, "-g0", "-fno-sanitize=undefined")
# Clang does not find what is in Debian's `12-win32` folder by itself.
_MINGW = "/usr/lib/gcc/x86_64-w64-mingw32/12-win32"
_CLANG_MINGW = (
    *("clang-19", "--target=x86_64-w64-mingw32", "-fuse-ld=lld", f"-L{_MINGW}"),
    *("-cxx-isystem", f"{_MINGW}/include/c++"),
    *("-cxx-isystem", f"{_MINGW}/include/c++/x86_64-w64-mingw32"),
)
# What these link is never run, so the system's libraries may be missing.
_LLD_LINK = (
    *("lld-link-19", "/dll", "/noentry", "/nodefaultlib", "/debug"),
    *("/opt:noref,noicf", "/pdbaltpath:%_PDB%"),
)
_LD64 = (
    *("ld64.lld-19", "-dylib", "-undefined", "dynamic_lookup", "-install_name", "library"),
    *("-platform_version", "macos", "15", "15", "-arch"),
)


@dataclass(frozen=True)
class Tools:
    compiler: tuple[str, ...]
    linker_name: str | None
    """For `--linker`, where there is a choice."""
    suffix: str = ".so"
    linker: tuple[str, ...] = ()
    """One that is run by itself. Without it, the compiler links."""


TOOLCHAINS = {
    "gcc": Tools(("gcc", *_HIDDEN), "bfd"),
    "gcc-lld": Tools(("gcc", *_HIDDEN, "-fuse-ld=lld"), "lld"),
    "gcc-fixed": Tools(("gcc", "-fno-pie", "-no-pie"), "bfd"),
    "clang": Tools(_CLANG, "lld"),
    "gcc-arm64": Tools(("aarch64-linux-gnu-gcc", *_HIDDEN), "bfd"),
    "clang-arm64": Tools((*_CLANG, "--target=aarch64-linux-gnu"), "lld"),
    "mingw": Tools(("x86_64-w64-mingw32-gcc",), None, ".dll"),
    "clang-mingw": Tools(_CLANG_MINGW, None, ".dll"),
    "clang-msvc": Tools(
        ("clang-19", "--target=x86_64-pc-windows-msvc", "-g", "-gcodeview"), None, ".dll", _LLD_LINK
    ),
    "macos-arm64": Tools((*_ZIG, "--target=aarch64-macos"), None, ".dylib", (*_LD64, "arm64")),
    "macos-x86_64": Tools((*_ZIG, "--target=x86_64-macos"), None, ".dylib", (*_LD64, "x86_64")),
}
_API = """
#ifdef _WIN32
#define API __declspec(dllexport)
#else
#define API __attribute__((visibility("default")))
#endif
"""


def run(*command: str | Path, cwd: Path | None = None) -> str:
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"{' '.join(map(str, command))} failed:\n{done.stdout}{done.stderr}")
    return done.stdout


@dataclass(frozen=True)
class PyPI:
    package: str
    version: str

    def unpacked(self, folder: Path) -> Path:
        root = folder / f"{self.package}-{self.version}"
        if not root.exists():
            pip = [sys.executable, "-m", "pip", "download", "--no-deps", "--no-binary"]
            run(*pip, self.package, f"{self.package}=={self.version}", cwd=folder)
            with tarfile.open(f"{root}.tar.gz") as archive:
                archive.extractall(folder, filter="data")
        return root


@dataclass(frozen=True)
class Debian:
    package: str

    def unpacked(self, folder: Path) -> Path:
        if not any(folder.glob(f"{self.package}-*/")):
            run("apt-get", "source", self.package, cwd=folder)
        return next(folder.glob(f"{self.package}-*/"))


@dataclass(frozen=True)
class Sources:
    origin: PyPI | Debian
    patterns: tuple[str, ...]
    flags: tuple[str, ...]
    client: str
    suffix: str = ".c"


@dataclass(frozen=True)
class Archives:
    """As Debian ships them, under a program. They have sections enough for a relink to do."""

    libraries: tuple[str, ...]
    flags: tuple[str, ...]
    client: str
    needed: tuple[str, ...] = ()
    suffix: str = ".cpp"


@dataclass(frozen=True)
class Build:
    library: Path
    inputs: tuple[Path, ...]
    """The objects and archives, in link order."""


def build(
    subject: Sources | Archives,
    toolchain: str,
    stem: Path,
    compiling: Sequence[str],
    linking: Sequence[str],
) -> Build:
    """Its folder's name starts with `stem`. What an earlier run left there is used again."""
    tools = TOOLCHAINS[toolchain]
    folder = Path("".join([f"{stem}-{toolchain.removesuffix('-lld')}", *sorted(set(compiling))]))
    inputs = _compiled(subject, tools, folder, compiling)
    library = folder / re.sub("[/:]", "-", "".join([toolchain, *linking, tools.suffix]))
    if not library.exists():
        _link(subject, tools, inputs, linking, library)
    return Build(library, inputs)


def _compiled(
    subject: Sources | Archives, tools: Tools, folder: Path, flags: Sequence[str]
) -> tuple[Path, ...]:
    client, archive = folder / "client.o", folder / "library.a"
    root, sources, archives = folder, [], [archive]
    if isinstance(subject, Sources):
        (CACHE / "sources").mkdir(parents=True, exist_ok=True)
        root = subject.origin.unpacked(CACHE / "sources")
        sources = [path for pattern in subject.patterns for path in sorted(root.glob(pattern))]
        sources = [path for path in sources if path.stem != "main"]
    else:
        found = (run(*tools.compiler, f"-print-file-name={own}") for own in subject.libraries)
        archives = [Path(line.strip()) for line in found]
    flags = [*flags, *subject.flags, *["-std=c++17"] * (subject.suffix == ".cpp")]
    if not archive.exists():
        folder.mkdir(parents=True, exist_ok=True)
        members = [_compile(path, tools, flags, root, folder) for path in sources]
        run("llvm-ar-19", "rcs", archive, *members)
    if not client.exists():
        client.with_suffix(subject.suffix).write_text(_API + subject.client)
        _compile(client.with_suffix(subject.suffix), tools, ["-g", *flags], root, folder)
    return (client, *archives)


def _compile(source: Path, tools: Tools, flags: Sequence[str], root: Path, folder: Path) -> Path:
    output, compiler = folder / f"{source.stem}.o", tools.compiler
    if tools.linker == _LLD_LINK:
        # Microsoft's headers are not to be had here, so mingw's are expanded first.
        expanded = output.with_suffix(".i" if source.suffix == ".c" else ".ii")
        expand = (*_CLANG_MINGW, "-D__USE_MINGW_ANSI_STDIO=0", "-E")
        run(*expand, *flags, source, "-o", expanded, cwd=root)
        source, flags = expanded, [*flags, "-fno-ms-extensions", "-fno-ms-compatibility"]
    elif source.suffix != ".c":
        # Zig finds the headers of C++ only under that name.
        compiler = tuple("c++" if word == "cc" else word for word in compiler)
    run(*compiler, "-O2", "-w", *flags, "-c", source, "-o", output, cwd=root)
    return output


def _imports_for(inputs: Sequence[Path]) -> Path:
    """An import library in place of Microsoft's runtime, with all that these files lack."""
    needed, defined = (
        set(run("llvm-nm-19", "--format=just-symbols", which, *inputs).split())
        for which in ("--undefined-only", "--defined-only")
    )
    names = sorted({name.removeprefix("__imp_") for name in needed - defined} - {"__ImageBase"})
    listing = inputs[0].with_name("runtime.def")
    listing.write_text("\n".join(["LIBRARY runtime", "EXPORTS", *(f'"{own}"' for own in names)]))
    run("llvm-dlltool-19", "-m", "i386:x86-64", "-d", listing, "-l", listing.with_suffix(".lib"))
    return listing.with_suffix(".lib")


def _link(
    subject: Sources | Archives,
    tools: Tools,
    inputs: Sequence[Path],
    flags: Sequence[str],
    library: Path,
) -> None:
    if tools.linker:
        words = [word for flag in flags for word in flag.removeprefix("-Wl,").split(",")]
        output = ["-o", str(library)]
        if tools.linker == _LLD_LINK:
            output = [str(_imports_for(inputs)), f"/out:{library}"]
        run(*tools.linker, *words, *inputs, *output)
        return
    # Beside the shared library, lld would export all that both define.
    shared_runtime = subject.suffix == ".cpp" and all(own.name != "libstdc++.a" for own in inputs)
    own = ["-lstdc++"] * shared_runtime
    own += ["-shared"] if isinstance(subject, Sources) else subject.needed
    run(*tools.compiler, *flags, *inputs, *own, "-lm", "-o", library)
