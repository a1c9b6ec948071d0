"""Building the included runtime: a static library, a shared library over it, and a host."""

import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import binheft.fixtures
from binheft.build.commands import run_logged
from binheft.build.toolchains import data_elimination, dead_code_removal
from binheft.levers.toolchain import Flags, Toolchain, Words
from binheft.model.platforms import Format

SOURCE = Path(binheft.fixtures.__file__).resolve().parent / "runtime"
NO_DOCS = "TENSOR_NO_DOC_STRINGS"

_MACHINES = {"x86_64": "x64", "aarch64": "arm64"}


@dataclass(frozen=True)
class Switches:
    gc_data: bool = False
    no_docs: bool = False
    defines: Words = ()

    def flags(self, toolchain: Toolchain) -> Flags:
        defines = (NO_DOCS, *self.defines) if self.no_docs else self.defines
        return data_elimination(toolchain, self.gc_data) + Flags(tuple(f"-D{d}" for d in defines))


@dataclass(frozen=True)
class RuntimeBuild:
    library: Path
    archive: Path
    host: Path
    map_file: Path | None
    """None where the linker writes none: zig's, for Mach-O."""
    objects: tuple[Path, ...]
    """Those linked into the library directly, ahead of the archive."""


def build_runtime(
    toolchain: Toolchain, folder: Path, switches: Switches | None = None, debug: bool = True
) -> RuntimeBuild:
    """Build one variant of the experiment in `folder`."""
    flags = held_flags(toolchain) + (switches or Switches()).flags(toolchain)
    return build_with_flags(toolchain, folder, flags, debug)


def build_with_flags(toolchain: Toolchain, folder: Path, flags: Flags, debug: bool) -> RuntimeBuild:
    """A Microsoft-style toolchain writes a PDB even without `debug`, as that leaves the library's
    size alone."""
    folder = folder.absolute()
    if not toolchain.microsoft:
        # zig writes debug information unless told not to.
        flags += Flags(("-g" if debug else "-g0",))
    schemas = sorted((SOURCE / "schemas").glob("*.cpp"))
    direct = sorted((SOURCE / "tensor").glob("*.cpp"))
    if toolchain.freestanding:
        direct.append(SOURCE / "support" / "freestanding.cpp")
    host = SOURCE / "host" / "host.c"

    suffix = ".obj" if toolchain.microsoft else ".o"
    objects = {source: f"objects/{source.stem}{suffix}" for source in (*schemas, *direct, host)}
    (folder / "objects").mkdir(parents=True, exist_ok=True)

    def run(product: str, command: Words) -> None:
        log = folder / "logs" / f"{Path(product).name}.log"
        # An archiver would add to the old archive, and a failed step would leave it looking new.
        for stale in (folder / product, log):
            stale.unlink(missing_ok=True)
        run_logged(command, what=f"building {folder.name}/{product}", directory=folder, log=log)

    def compile(source: Path) -> None:
        run(objects[source], _compile_command(toolchain, flags, source, objects[source]))

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        list(pool.map(compile, objects))

    library, archive, program = _file_names(toolchain)
    members, linked = [objects[path] for path in schemas], [objects[path] for path in direct]
    link = _microsoft_links if toolchain.microsoft else _gnu_links
    for product, command in link(toolchain, flags, members, linked, objects[host]).items():
        run(product, command)
    map_file = folder / f"{library}.map"
    return RuntimeBuild(
        folder / library,
        folder / archive,
        folder / program,
        map_file if writes_map(toolchain) else None,
        tuple(folder / name for name in linked),
    )


def usual_flags(toolchain: Toolchain) -> Flags:
    """Those of a release build that nobody has tuned for size."""
    if toolchain.microsoft:
        return Flags(("/O2",), ("/DEBUG", "/OPT:NOICF"))
    return Flags(("-O2", "-fvisibility=hidden"))


def held_flags(toolchain: Toolchain) -> Flags:
    """The flags that every variant of the runtime shares."""
    return usual_flags(toolchain) + dead_code_removal(toolchain)


def _file_names(toolchain: Toolchain) -> tuple[str, str, str]:
    """Of the shared library, the static library and the host."""
    if toolchain.format == Format.PE:
        return "tensor.dll", "schemas.lib" if toolchain.microsoft else "libschemas.a", "host.exe"
    return (
        f"libtensor.{'so' if toolchain.format == Format.ELF else 'dylib'}",
        "libschemas.a",
        "host",
    )


def writes_map(toolchain: Toolchain) -> bool:
    return toolchain.name != "zig" or bool(toolchain.direct_linker)


def _compile_command(toolchain: Toolchain, flags: Flags, source: Path, output: str) -> Words:
    command = [*toolchain.cc, f"-I{SOURCE}"]
    is_cxx = source.suffix == ".cpp"
    flags = Flags(flags.compile + flags.cxx) if is_cxx else flags
    if toolchain.freestanding:
        command.append("-DTENSOR_FREESTANDING")
    if toolchain.microsoft:
        command += ["/nologo", "/Z7", "/std:c++17" if is_cxx else "/TC", *flags.compile]
        if not toolchain.freestanding:
            command += ["/MD", "/EHsc", "/Zc:externConstexpr", "/constexpr:steps2000000"]
            return (*command, "/c", f"/Fo{output}", str(source))
        command += ["/GS-", "/GR-", "/Zl", "/clang:-ffp-contract=off"]
        command += ["/clang:-fno-c++-static-destructors"] if is_cxx else []
        # After `--`, a path that starts with a slash is not taken for a flag.
        return (*command, "/c", f"/Fo{output}", "--", str(source))
    # A fused multiply-add rounds differently, which would change the checksum with the CPU.
    command += ["-ffp-contract=off", *flags.compile]
    command += ["-fPIC"] if toolchain.format != Format.PE else []
    command += ["-std=c++17"] if is_cxx else []
    if is_cxx and toolchain.freestanding:
        command += ["-fno-exceptions", "-fno-rtti", "-fno-c++-static-destructors"]
    if toolchain.format == Format.PE and source.stem == "tables":
        # GNU ld keeps every PE function that has unwind data, and so every table that one reads.
        command += ["-fno-exceptions", "-fno-asynchronous-unwind-tables"]
    return (*command, "-c", str(source), "-o", output)


def _gnu_links(
    toolchain: Toolchain, flags: Flags, members: Sequence[str], linked: Sequence[str], host: str
) -> dict[str, Words]:
    library, archive, program = _file_names(toolchain)
    option = "-map" if toolchain.format == Format.MACHO else "-Map"
    mapping = [f"-Wl,{option},{library}.map"] if writes_map(toolchain) else []
    own, search = {
        Format.ELF: ([f"-Wl,-soname,{library}", *mapping], ["-Wl,-rpath,$ORIGIN"]),
        # Static, so that the host needs no DLLs of the compiler's beside it.
        Format.PE: (["-static", *mapping], []),
        Format.MACHO: ([f"-Wl,-install_name,@loader_path/{library}", *mapping], []),
    }[toolchain.format]
    # Without these, zig first spends half a minute on UBSan and compiler-rt, which we never call.
    cc = (*toolchain.cc, "-O2", "-rtlib=none") if toolchain.name == "zig" else toolchain.cc
    driver = cc if toolchain.freestanding else toolchain.cxx
    options = [*flags.link, *own]
    if toolchain.direct_linker:
        driver = toolchain.direct_linker
        options = [word for option in options for word in option.split(",")[1:]]
    return {
        archive: (*toolchain.archiver, "rcs", archive, *members),
        library: (*driver, "-shared", *options, *linked, archive, "-o", library),
        program: (*cc, *flags.link, host, library, *search, "-o", program),
    }


def _microsoft_links(
    toolchain: Toolchain, flags: Flags, members: Sequence[str], linked: Sequence[str], host: str
) -> dict[str, Words]:
    library, archive, program = _file_names(toolchain)
    steps = {archive: (*toolchain.archiver, "/nologo", f"/out:{archive}", *members)}
    link = (*toolchain.direct_linker, "/nologo", *flags.link)
    if toolchain.freestanding:
        imports = "objects/msvcrt.lib"
        machine = _MACHINES.get(toolchain.architecture, toolchain.architecture)
        definition = f"/def:{SOURCE / 'support' / 'msvcrt.def'}"
        steps[imports] = (
            *toolchain.direct_linker,
            definition,
            f"/machine:{machine}",
            f"/out:{imports}",
        )
        link += ("/nodefaultlib", imports)
    # The bare name keeps the build folder's path, and so its length, out of .rdata.
    own = ("/dll", f"/map:{library}.map", "/pdbaltpath:%_PDB%", f"/out:{library}")
    steps[library] = (*link, *own, *linked, archive)
    steps[program] = (*link, "/subsystem:console", f"/out:{program}", host, "tensor.lib")
    return steps
