"""Holds the figures of real packages against other tools.

python -m benchmarks.packages

GPU code is held against NVIDIA's cuobjdump, which needs no GPU. What `savings` says that an
architecture adds to the download is held against deflating the library without it. The share of a
file in a compressed tar is held against compressing the tar again without that file.
"""

import gzip
import io
import json
import lzma
import re
import subprocess
import sys
import tarfile
import tempfile
import zipfile
import zlib
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from benchmarks.corpus import CACHE
from benchmarks.timing import BINHEFT
from binheft.formats.binary import open_binary
from binheft.formats.cuda import gpu_containers
from binheft.formats.cuda_kernels import kernels_in
from binheft.ledger.gpu import entries_of

FOLDER = CACHE.parent / "packages"
_PIP = (sys.executable, "-m", "pip", "download", "--no-deps", "--only-binary=:all:")
_LINUX = "--platform=manylinux2014_x86_64"
_SOURCES = {
    "nvidia_nvjpeg_cu12-*manylinux*.whl": (*_PIP, _LINUX, "nvidia-nvjpeg-cu12==12.4.0.76"),
    "nvidia_nvjpeg-*manylinux*.whl": (*_PIP, _LINUX, "nvidia-nvjpeg==13.3.2.43"),
    "nvidia_nvjpeg_cu12-*win*.whl": (
        *_PIP,
        "--platform=win_amd64",
        "nvidia-nvjpeg-cu12==12.4.0.76",
    ),
    "hermes-engine-*.tgz": ("npm", "pack", "hermes-engine@0.11.0"),
    "react-native-plaid-*.tgz": ("npm", "pack", "react-native-plaid-link-sdk@13.2.0"),
    "opensbi_*.deb": ("apt-get", "download", "opensbi"),
    "nvidia_cuda_cuobjdump-*.whl": (*_PIP, "nvidia-cuda-cuobjdump"),
}
_LARGEST_FILES = 3


def _run(*command: str | Path, cwd: Path = FOLDER) -> bytes:
    return subprocess.run(command, cwd=cwd, check=True, capture_output=True).stdout


def _fetch(pattern: str) -> Path:
    FOLDER.mkdir(parents=True, exist_ok=True)
    if not any(FOLDER.glob(pattern)):
        _run(*_SOURCES[pattern])
    return max(FOLDER.glob(pattern))


def _binheft(*words: str | Path) -> Any:
    return json.loads(_run(*BINHEFT, *words, "--format=json"))


def _extracted(wheel: Path, name: str, folder: Path) -> Path:
    with zipfile.ZipFile(wheel) as archive:
        member = next(path for path in archive.namelist() if re.search(name, path))
        return Path(archive.extract(member, folder))


def _by_cuobjdump(program: Path, library: Path) -> dict[str, tuple[int, int, int]]:
    """For each architecture of machine code: its cubins, their bytes and their kernels."""
    cubins, sizes, kernels = Counter[str](), Counter[str](), Counter[str]()
    with tempfile.TemporaryDirectory() as scratch:
        _run(program, "--extract-elf", "all", library, cwd=Path(scratch))
        for cubin in Path(scratch).iterdir():
            name = cubin.suffixes[-2][1:]
            cubins[name] += 1
            sizes[name] += cubin.stat().st_size
            kernels[name] += _run("readelf", "-SW", cubin).count(b"] .text.")
    return {name: (cubins[name], sizes[name], kernels[name]) for name in cubins}


def _as_elf(dll: Path) -> Path:
    """The cuobjdump for Linux does not open a PE."""
    section, elf = dll.with_suffix(".bin"), dll.with_suffix(".o")
    _run("objcopy", "--output-target=binary", "--only-section=.nv_fatb", dll, section)
    targets = ("--input-target=binary", "--output-target=elf64-x86-64")
    _run("objcopy", *targets, "--rename-section=.data=.nv_fatbin", section, elf)
    return elf


def _gpu_row(wheel: Path, program: Path, folder: Path) -> str:
    library = _extracted(wheel, r"\.(so\.\d+|dll)$", folder)
    codes = {code["name"]: code for code in _binheft("size", wheel)["gpu"]}
    (container,) = gpu_containers(open_binary(library).images[0])
    kernels = Counter[str]()
    for member, found in zip(container.members, kernels_in(container), strict=True):
        kernels[member.name] += len(found or ())
    ours = {
        name: (code["entries"], code["unpacked"], kernels[name])
        for name, code in codes.items()
        if name.startswith("sm_")
    }
    ptx = sum(code["entries"] for name, code in codes.items() if name.startswith("compute_"))
    readable = _as_elf(library) if library.suffix == ".dll" else library
    agrees = ours == _by_cuobjdump(program, readable)
    agrees &= ptx == _run(program, "--list-ptx", readable).count(b"PTX file")

    findings = {own["kind"]: own for own in _binheft("savings", library)["findings"]}
    content, errors = library.read_bytes(), []
    whole = len(zlib.compress(content))
    for item in findings["gpu-architectures"]["items"][::4]:
        without = bytearray(content)
        spans = zip(container.members, *entries_of(container), strict=True)
        for member, offset, size in reversed(list(spans)):
            if member.name == item["name"]:
                del without[offset : offset + size]
        errors.append(abs(item["bytes"] / (whole - len(zlib.compress(without))) - 1))
    counts = f"{sum(own[0] for own in ours.values())} | {ptx} | {ours['sm_90'][1]:,}"
    return f"| {library.name} | {counts} | {'equal' if agrees else 'DIFFER'} | {max(errors):.1%} |"


def _share_errors(package: Path, entries: list[dict[str, Any]]) -> Iterator[float]:
    is_deb = package.suffix == ".deb"
    compress: Callable[[bytes], bytes] = lzma.compress if is_deb else gzip.compress
    plain = _run("dpkg-deb", "--fsys-tarfile", package) if is_deb else _run("zcat", package)
    whole = len(compress(plain))
    with tarfile.open(fileobj=io.BytesIO(plain)) as archive:
        members = {member.name.removeprefix("./"): member for member in archive}
    for entry in entries[:_LARGEST_FILES]:
        member = members[entry["name"]]
        rest = plain[: member.offset_data] + plain[member.offset_data + member.size :]
        yield entry["download"] / (whole - len(compress(rest))) - 1


def main() -> None:
    *packages, oracle = map(_fetch, _SOURCES)
    print("| package | bytes | `download` | share of the largest files, to what each adds |")
    print("|---|--:|--:|--:|")
    for package in packages:
        result, shares = _binheft("size", package), "exact"
        if package.suffix != ".whl":
            shares = ", ".join(f"{e:+.0%}" for e in _share_errors(package, result["entries"]))
        sizes = f"{package.stat().st_size:,} | {result['totals']['download']:,}"
        print(f"| {package.name} | {sizes} | {shares} |")
    print("\n| library | cubins | PTX | sm_90, unpacked | to cuobjdump | download, worst error |")
    print("|---|--:|--:|--:|---|--:|")
    with tempfile.TemporaryDirectory() as scratch:
        program = _extracted(oracle, "bin/cuobjdump$", Path(scratch))
        program.chmod(0o755)
        for wheel in (package for package in packages if package.suffix == ".whl"):
            print(_gpu_row(wheel, program, Path(scratch)))


if __name__ == "__main__":
    main()
