"""`binheft shrink` on real projects, beside flags that were picked by hand.

python -m benchmarks.shrink [NAME...]

Both sides may take the same risks. The hand-picked flags are given to each build system in its own
way, with no help from binheft, and every size is that of the file after GNU strip.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tarfile
import zlib
from dataclasses import dataclass, field
from pathlib import Path

CACHE = Path(__file__).resolve().parent.parent / ".cache" / "shrink"
RISKS = "interposition,function-addresses,exports"

_SMALL = "-Oz -ffunction-sections -fdata-sections -fmerge-all-constants"
_ELF = f"{_SMALL} -fno-semantic-interposition -fno-plt"
_LINK = "-Wl,--gc-sections -Wl,-Bsymbolic-functions"
_STD = "{ global: *; local: _ZNSt*; _ZNKSt*; _ZSt*; _ZTISt*; _ZTSSt*; _ZN9__gnu_cxx*; };"
_INLINES, _SCRIPT = "-fvisibility-inlines-hidden", "-Wl,--version-script={script}"
_GOLD = "-fuse-ld=gold -Wl,--rosegment -Wl,--icf=all -Wl,-O2"
_LLD = "-fuse-ld=lld -Wl,--icf=all -Wl,-O2"
_MOLD = "-fuse-ld=mold -Wl,--icf=all"
_CMAKE = (
    "cmake -B out -G Ninja -DCMAKE_BUILD_TYPE=Release '-DCMAKE_C_FLAGS_RELEASE={c} -DNDEBUG' "
    "'-DCMAKE_CXX_FLAGS_RELEASE={c} -DNDEBUG' '-DCMAKE_SHARED_LINKER_FLAGS={ld}' "
)
_MINGW = "x86_64-w64-mingw32"
_AS_DLL = "-DBUILD_SHARED_LIBS=ON -DCMAKE_SYSTEM_NAME=Windows -DCMAKE_CROSSCOMPILING_EMULATOR=wine"
_DLL_CONFIG = f"""[build]
command = '''
cmake -B "$BINHEFT_BUILD" -G Ninja -DCMAKE_BUILD_TYPE=Release {_AS_DLL}
cmake --build "$BINHEFT_BUILD"
'''
artifacts = "$BINHEFT_BUILD/libyaml.dll"
"""
_CARGO = (
    "CARGO_PROFILE_RELEASE_OPT_LEVEL={c} CARGO_PROFILE_RELEASE_LTO=true "
    "CARGO_PROFILE_RELEASE_CODEGEN_UNITS=1 RUSTFLAGS='{ld}' cargo build --release"
)


def _gcc(compile: str, link: str) -> tuple[tuple[str, str], ...]:
    """lld cannot do GCC's LTO, so each is tried without the other."""
    with_lto = (
        (f"{compile} -flto", f"{compile} -flto {link} {other}") for other in ("", _GOLD, _MOLD)
    )
    return (*with_lto, (compile, f"{link} {_LLD}"))


@dataclass(frozen=True)
class Project:
    kind: str
    packages: tuple[str, ...]
    """A source package of Debian, or the -dev packages of a crate and of what it needs."""
    build: str
    """With {c} and {ld} for the flags."""
    artifact: str
    picks: tuple[tuple[str, str], ...]
    arguments: tuple[str, ...] = ()
    environment: dict[str, str] = field(default_factory=dict)
    config: str = ""
    strip: str = "strip"


PROJECTS = {
    "jsoncpp": Project(
        "C++, CMake, gcc",
        ("libjsoncpp",),
        _CMAKE + "&& cmake --build out --target jsoncpp_lib",
        "out/lib/libjsoncpp.so",
        _gcc(f"{_ELF} {_INLINES}", f"{_LINK} {_SCRIPT}"),
    ),
    "bzip2": Project(
        "C, Make, gcc",
        ("bzip2",),
        "make bzip2 'CFLAGS={c} -D_FILE_OFFSET_BITS=64' 'LDFLAGS={ld}'",
        "bzip2",
        _gcc(_ELF, "-Wl,--gc-sections"),
    ),
    "xml-rs": Project(
        "Rust, Cargo",
        ("librust-xml-rs-dev", "librust-lazy-static-dev", "librust-doc-comment-dev"),
        _CARGO,
        "target/release/xml-analyze",
        tuple((level, "-Clink-arg=-Wl,--icf=all -Clink-arg=-Wl,-O2") for level in "sz"),
        ("--check", "cargo test --release --test event_reader --test event_writer"),
    ),
    "tinyxml2": Project(
        "C++, Meson, gcc",
        ("tinyxml2",),
        "CXXFLAGS='{c}' LDFLAGS='{ld}' meson setup out --buildtype=release -Dtests=false "
        "&& ninja -C out",
        "out/libtinyxml2.so",
        _gcc(f"{_ELF} {_INLINES}", f"{_LINK} {_SCRIPT}"),
        ("--build-system", "meson"),
    ),
    "cjson": Project(
        "C, CMake, clang",
        ("cjson",),
        _CMAKE + "&& cmake --build out --target cjson",
        "out/libcjson.so",
        tuple((f"{_ELF} {lto}", f"{_LINK} {ld}") for lto in ("", "-flto") for ld in (_LLD, _MOLD)),
        environment={"CC": "clang"},
    ),
    "libyaml": Project(
        "C, CMake, mingw, PE",
        ("libyaml",),
        f"{_CMAKE}{_AS_DLL} && cmake --build out --target yaml",
        "out/libyaml.dll",
        # With LTO, GNU ld writes an import library with which the tests do not start.
        tuple((f"{_SMALL} {level}", "-Wl,--gc-sections") for level in ("-Os", "-Oz")),
        environment={"CC": f"{_MINGW}-gcc", "WINEDEBUG": "-all"},
        config=_DLL_CONFIG,
        strip=f"{_MINGW}-strip",
    ),
}


def _unpacked(name: str, project: Project, folder: Path) -> Path:
    """A fresh copy of the sources as their authors released them."""
    downloads = CACHE / "downloads" / name
    is_crate = project.packages[0].startswith("librust-")
    if not any(downloads.glob("*.deb" if is_crate else "*.orig.tar.*")):
        downloads.mkdir(parents=True, exist_ok=True)
        verb = ["download"] if is_crate else ["source", "--download-only"]
        subprocess.run(["apt-get", "-qq", *verb, *project.packages], cwd=downloads, check=True)
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    if not is_crate:
        with tarfile.open(next(downloads.glob("*.orig.tar.*z*"))) as archive:
            archive.extractall(folder)
        return next(folder.iterdir())
    for package in downloads.glob("*.deb"):
        subprocess.run(["dpkg", "--extract", package, folder], check=True)
    registry = folder / "usr/share/cargo/registry"
    root = next(registry.glob(f"{name}-*")).rename(folder / name)
    (root / ".cargo").mkdir()
    (root / ".cargo/config.toml").write_text(
        f'[source.crates-io]\nreplace-with = "debian"\n[source.debian]\ndirectory = "{registry}"\n'
    )
    return root


def _stripped(file: Path, project: Project) -> int:
    copy = CACHE / f"stripped-{os.getpid()}"
    subprocess.run([project.strip, "-o", copy, file], check=True)
    size = copy.stat().st_size
    copy.unlink()
    return size


def _by_hand(name: str, project: Project, environment: dict[str, str]) -> int:
    """Each build is kept, so that a second run of the benchmark measures only binheft again."""
    sizes = []
    for compile, link in project.picks:
        folder = CACHE / "by-hand" / f"{name}-{zlib.crc32(f'{compile} {link}'.encode()):08x}"
        if not (folder / "built").exists():
            root = _unpacked(name, project, folder)
            (root / "std.map").write_text(_STD)
            command = project.build.format(c=compile, ld=link.format(script=root / "std.map"))
            subprocess.run(
                command, shell=True, cwd=root, env=environment, stdout=sys.stderr, check=True
            )
            shutil.copy(root / project.artifact, folder / "built")
        sizes.append(_stripped(folder / "built", project))
    return min(sizes)


def _row(name: str, project: Project) -> str:
    environment = {**os.environ, "BINHEFT_CACHE": str(CACHE / "work"), **project.environment}
    best = _by_hand(name, project, environment)
    root = _unpacked(name, project, CACHE / "sources" / name)
    if project.config:
        (root / "binheft.toml").write_text(project.config)
    out = CACHE / "reports" / name
    shrink = [sys.executable, "-m", "binheft", "shrink", "--allow", RISKS, "--out", str(out)]
    printed = subprocess.check_output([*shrink, *project.arguments], cwd=root, env=environment)
    (out / "printed.txt").write_bytes(printed)
    report = json.loads((out / "report.json").read_bytes())
    before, after = report["before"], _stripped(Path(report["artifact"]), project)
    cells = [name, project.kind, f"{before:,}", f"{after:,}", f"{1 - after / before:.1%}"]
    cells += [f"{best:,}", f"{(before - after) / (before - best):.1%}", str(report["builds"])]
    return f"| {' | '.join(cells)} | {'pass' if report['check'] else 'none'} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(PROJECTS))
    names = parser.parse_args().names or PROJECTS
    print("| Project | Kind | Before | shrink | Saved | By hand | Share of that | Builds | Tests |")
    print("|---|---|--:|--:|--:|--:|--:|--:|---|")
    for name in names:
        print(_row(name, PROJECTS[name]), flush=True)


if __name__ == "__main__":
    main()
