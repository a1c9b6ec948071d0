"""Runs binheft on seeded truncations and mutations of small files, and counts the failures.

python -m benchmarks.fuzz [--cases N] [--seed S] [--only TARGET...] [--readers] [--keep FOLDER]

A run passes when it gives figures that add up, or one line and exit 2, within the limits below.
The line must blame the file: one that reports a fault in binheft is a failure.
"""

import argparse
import contextlib
import gzip
import io
import json
import lzma
import os
import random
import resource
import shutil
import signal
import sys
import tempfile
import traceback
import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path

import zstandard

from benchmarks.corpus import CORPUS, fetch
from benchmarks.samples import build
from binheft.cli import main as binheft
from binheft.formats import scanning
from binheft.formats.binary import open_binary
from binheft.model.errors import BinheftError
from binheft.model.image import Image

MEMORY_LIMIT = 2 << 30
CPU_SECONDS = 10
WALL_SECONDS = 120

_SNAPSHOT_HEADER = 40
_EVERY_VIEW = "class,section,member,library,unit,symbol"
_READ_TABLES = "tables $bad"
"""No command of binheft: reads every table of an Image, which is far quicker."""
_ON_BINARY = (
    f"size $bad --by {_EVERY_VIEW}",
    "compare $good $bad --by symbol",
    "strings $bad",
    "savings $bad",
)
_ON_DWARF = (_ON_BINARY[0], "size $bad --by source,inlined")
_ON_FIRMWARE = (*_ON_BINARY, "size $bad --by region")
_ON_GPU = (*_ON_BINARY, "size $bad --by gpu,symbol")
_READ_IN_PART = ("map", "WebAssembly", "CUDA", "MiniDebugInfo")
"""These have no end mark, or are read as far as they go."""
_OUR_FAULT = "a fault in binheft"
_XZ_MAGIC = b"\xfd7zXZ"
_EXTREMES = (0, 1, 2, 0x7F, 0x80, 0xFF, 0x7FFF, 0x8000, 2**31 - 1, 2**31, 2**63 - 1, 2**63, -1, -8)


@dataclass(frozen=True)
class Packing:
    """Damage goes inside the compression, so that its checksum does not give it away."""

    start: Callable[[bytes], int]
    unpack: Callable[[bytes], bytes]
    pack: Callable[[bytes], bytes]
    keeps_size: bool = False

    def repacked(self, file: bytes, content: bytes) -> bytes:
        start, packed = self.start(file), self.pack(content)
        return file[:start] + packed + file[start + len(packed) :] * self.keeps_size


_SNAPSHOT = Packing(
    lambda _: _SNAPSHOT_HEADER,
    zstandard.decompress,
    zstandard.ZstdCompressor(write_checksum=True).compress,
)
_GZIP = Packing(lambda _: 0, gzip.decompress, gzip.compress)
_MINI_DEBUG_INFO = Packing(
    lambda file: file.index(_XZ_MAGIC),
    lambda packed: lzma.LZMADecompressor().decompress(packed),
    partial(lzma.compress, preset=1),
    keeps_size=True,
)


@dataclass(frozen=True)
class Target:
    """`name` is damaged. `maker` is the sample whose build writes it, if it is not one itself."""

    kind: str
    name: str
    commands: tuple[str, ...] = _ON_BINARY
    maker: str = ""
    part: bytes = b""
    """Damage only the sections whose names start so."""
    packing: Packing | None = None


def _binaries(kind: str, names: str) -> list[Target]:
    return [Target(kind, name) for name in names.split()]


def _companion(kind: str, name: str, binary: str, flag: str) -> Target:
    return Target(kind, name, (f"size $folder/{binary} {flag} $bad --by {_EVERY_VIEW}",), binary)


TARGETS = [
    *_binaries("ELF", "elf.so lld.so dwarf4.so stripped.so a-elf.o b-elf.o a-mips.o a-crel.o"),
    *_binaries("ELF", "a.out arm.so arm64.so riscv.so b-arm.o"),
    *(Target("ELF", "a.out", part=part) for part in (b".eh_frame", b".gcc_except", b".rela")),
    *(Target("Mach-O", "arm64.dylib", part=part) for part in (b"__unwind", b"[chained", b"[Mach")),
    Target("exidx", "arm.so", part=b".ARM.ex"),
    Target("Go", "go.elf"),
    Target("Go", "go.elf", part=b".gopclntab"),
    Target("MiniDebugInfo", "mini.so", part=b".gnu_debugdata"),
    Target("MiniDebugInfo", "mini.so", packing=_MINI_DEBUG_INFO),
    *(Target("firmware", name, _ON_FIRMWARE) for name in ("thumb.elf", "riscv.elf")),
    Target("Objective-C", "classes.dylib"),
    Target("Objective-C", "classes.dylib", part=b"__objc"),
    Target("CUDA", "code.fatbin", _ON_GPU),
    Target("CUDA", "gpu.o", _ON_GPU, part=b".nv_fatbin"),
    *_binaries("PE", "x64.dll x86.dll woa.dll mingw.dll attach_amd64.dll attach_x86.dll"),
    *_binaries("COFF", "a-x86.obj b-x64.obj b-woa.obj b-mingw.obj b-big.obj"),
    *_binaries(
        "Mach-O", "arm64.dylib x86_64-opcodes.dylib fat.dylib b-arm64.o b-x86_64.o a-i386.o"
    ),
    *_binaries("WebAssembly", "module.wasm b-wasm.o"),
    *_binaries("archive", "elf.a x64.lib host-x64.lib arm64.a fat.a wasm.a thin.a npymath.lib"),
    *(
        Target("DWARF", name, _ON_DWARF, part=b".debug")
        for name in ("elf.so", "lld.so", "dwarf4.so", "mold.so", "a-elf.o", "a-mips.o")
    ),
    _companion("DWARF", "elf.debug", "stripped.so", "--debug-file"),
    _companion("PDB", "attach_amd64.pdb", "attach_amd64.dll", "--debug-file"),
    _companion("PDB", "x64.pdb", "x64.dll", "--debug-file"),
    _companion("PDB", "x86.pdb", "x86.dll", "--debug-file"),
    *(
        _companion("map", f"{name}.map", name, "--map")
        for name in ("elf.so", "lld.so", "mold.so", "x64.dll", "arm64.dylib", "thumb.elf")
    ),
    _companion("map", "x64.dll.lldmap", "x64.dll", "--map"),
    Target("snapshot", "elf.snapshot", _ON_BINARY[:2], "elf.so"),
    Target("snapshot", "elf.snapshot", _ON_BINARY[:2], "elf.so", packing=_SNAPSHOT),
    Target("snapshot", "thumb.snapshot", _ON_BINARY[:2], "thumb.elf", packing=_SNAPSHOT),
    Target("snapshot", "package.snapshot", _ON_BINARY[:2], "package.zip", packing=_SNAPSHOT),
    *(Target("package", f"package.{kind}") for kind in ("zip", "tar", "tar.gz", "deb", "conda")),
    Target("package", "package.tar.gz", packing=_GZIP),
]


def damage(content: bytes, places: list[int], chance: random.Random, may_cut: bool) -> bytes:
    """A cut, or a few overwritten fields. `places` is where a change is likely to matter."""
    if may_cut and chance.random() < 0.15:
        return content[: chance.choice(places) + 1 if chance.random() < 0.8 else -1]
    changed = bytearray(content)
    for _ in range(chance.choice((1, 1, 2, 4, 16))):
        # The headers are a small part of a file, and everything hangs on them.
        at = chance.choice(places[:300] if chance.random() < 0.25 else places)
        width = chance.choice((1, 1, 2, 4, 4, 8))
        at -= at % min(width, 4) if chance.random() < 0.7 else 0
        old = int.from_bytes(content[at : at + width], "little")
        nearby, flipped = old + chance.randint(-16, 16), old ^ 1 << chance.randrange(8 * width)
        value = chance.choice((chance.choice(_EXTREMES), chance.getrandbits(64), nearby, flipped))
        changed[at : at + width] = (value % 256**width).to_bytes(width, "little")
    return bytes(changed[: len(content)])


def _places(path: Path, content: bytes, part: bytes) -> list[int]:
    """The bytes that are not zero, since tables are dense and filler is not."""
    spans = [range(len(content))]
    if part:
        sections = open_binary(path).images[0].sections
        rows = sections.name.startswith(part)
        ends = sections.file_offset + sections.file_size
        spans = list(map(range, sections.file_offset[rows].tolist(), ends[rows].tolist()))
    return [at for span in spans for at in span if content[at]]


def _read_tables(path: Path) -> str:
    try:
        for image in open_binary(path).images:
            for name, table in vars(Image).items():
                if isinstance(table, cached_property):
                    getattr(image, name)
            scanning.code_references(image)
            scanning.data_references(image)
    except BinheftError:
        return "refused"
    return "answered"


def judge(words: list[str]) -> str:
    """Runs one command in this process: `answered`, `refused`, or what went wrong."""
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings():
        warnings.simplefilter("error", RuntimeWarning)
        output, errors = Path(folder, "result.json"), io.StringIO()
        try:
            with contextlib.redirect_stderr(errors):
                if words[0] == "tables":
                    return _read_tables(Path(words[1]))
                status = binheft([*words, "--top", "0", "--output", str(output)])
        except Exception as error:
            frames = traceback.extract_tb(error.__traceback__)
            frame = [frame for frame in frames if "site-packages" not in frame.filename][-1]
            return f"{error!r:.100} at {os.path.relpath(frame.filename)}:{frame.lineno}"
        lines = errors.getvalue().splitlines()
        if lines and _OUR_FAULT in lines[-1]:
            return lines[-1]
        if status == 2 and len(lines) == 1:
            return "out of memory" if lines[0].endswith("out of memory") else "refused"
        if status:
            return f"exit {status} with {len(lines)} lines"
        result = json.loads(output.read_bytes())
    if words[0] == "size":
        for column in ("file", "vm"):
            sizes = [row[column] for row in result["rows"]]
            if sum(sizes) != result["totals"][column] or min(sizes, default=0) < 0:
                return f"the {column} column does not add up"
        path = Path(words[1])
        is_binary = path.suffix != ".snapshot" and not path.name.startswith("package.")
        if is_binary and result["totals"]["file"] != path.stat().st_size:
            return "the total is not the file's size"
    return "answered"


def judge_confined(commands: list[list[str]]) -> str:
    """The first failure of these commands in a forked process; else the first one's verdict."""
    reader, writer = os.pipe()
    if not (child := os.fork()):
        try:
            resource.setrlimit(resource.RLIMIT_AS, (MEMORY_LIMIT, MEMORY_LIMIT))
            resource.setrlimit(resource.RLIMIT_CPU, (CPU_SECONDS, CPU_SECONDS + 1))
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
            signal.alarm(WALL_SECONDS)
            verdicts = [judge(words) for words in commands]
            failures = [
                f"{words[0]}: {verdict}"
                for words, verdict in zip(commands, verdicts, strict=True)
                if verdict not in ("answered", "refused")
            ]
            os.write(writer, (failures or verdicts)[0].encode())
        finally:
            os._exit(0)
    os.close(writer)
    with os.fdopen(reader) as pipe:
        verdict = pipe.read()
    status = os.waitpid(child, 0)[1]
    if os.WIFSIGNALED(status):
        return f"ended by {signal.Signals(os.WTERMSIG(status)).name}"
    return verdict or "ended without a verdict"


def _sample(name: str, folder: Path) -> Path:
    """Files from Microsoft's own tools have tables that lld does not write."""
    return Path(shutil.copy(fetch(name), folder)) if name in CORPUS else build(name, folder)


def fuzz(target: Target, folder: Path, cases: int, seed: int) -> Iterator[tuple[str, Path]]:
    """The verdict on each damaged copy, and its path until the next is made."""
    good, source = folder / target.name, _sample(target.maker or target.name, folder)
    if not good.exists() and target.kind != "snapshot":
        _sample(target.name, folder)
    if target.kind == "snapshot":
        with open(os.devnull, "w") as nowhere, contextlib.redirect_stdout(nowhere):
            binheft(["snapshot", str(source), "--output", str(good)])
    bad = folder / "damaged" / target.name
    bad.parent.mkdir(exist_ok=True)
    paths = {"$good": good, "$bad": bad, "$folder": folder}
    commands = [command.split() for command in target.commands]
    for name, path in paths.items():
        commands = [[word.replace(name, str(path)) for word in words] for words in commands]
    # This also imports what the commands need, once for all the forks.
    shutil.copy(good, bad)
    for words in commands:
        verdict = judge(words)
        if verdict != "answered" and (words[0], verdict) != ("savings", "refused"):
            raise RuntimeError(f"{target.name} fails before it is damaged: {verdict}")
    file, packing = good.read_bytes(), target.packing
    content = packing.unpack(file[packing.start(file) :]) if packing else file
    places = _places(good, content, target.part)
    for case in range(cases):
        chance = random.Random(f"{seed} {target.kind} {target.name} {target.part!r} {case}")
        damaged = damage(content, places, chance, may_cut=not target.part)
        bad.write_bytes(packing.repacked(file, damaged) if packing else damaged)
        verdict = judge_confined(commands)
        # An archive's last newline is only padding, as are the zeros that end a tar.
        whole = content.rstrip(b"\n\0") if target.kind in ("archive", "package") else content
        unnoticed = len(damaged) < len(whole) and target.kind not in _READ_IN_PART
        yield "a cut went unnoticed" if unnoticed and verdict == "answered" else verdict, bad


def main() -> int:
    parser = argparse.ArgumentParser(description="Run binheft on damaged files.")
    parser.add_argument("--cases", type=int, default=200, help="for each target")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--only", nargs="+", default=[], metavar="TARGET", help="a kind or a file")
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="save the files that fail")
    parser.add_argument("--readers", action="store_true", help="only read each binary's tables")
    arguments = parser.parse_args()
    targets = [t for t in TARGETS if not arguments.only or {t.kind, t.name} & set(arguments.only)]
    if not targets:
        parser.error(f"choose from {', '.join(sorted({target.kind for target in TARGETS}))}")
    if arguments.readers:
        binaries = [t for t in targets if not t.maker and t.kind not in ("package", "DWARF")]
        targets = [replace(target, commands=(_READ_TABLES,)) for target in binaries]
    counts = {target.kind: Counter[str]() for target in targets}
    with tempfile.TemporaryDirectory() as folder:
        for target in targets:
            verdicts = fuzz(target, Path(folder), arguments.cases, arguments.seed)
            for case, (verdict, path) in enumerate(verdicts):
                failed = verdict not in ("answered", "refused")
                counts[target.kind]["failed" if failed else verdict] += 1
                if failed:
                    print(f"{target.kind} {target.name} case {case}: {verdict}", file=sys.stderr)
                if failed and arguments.keep:
                    arguments.keep.mkdir(parents=True, exist_ok=True)
                    shutil.copy(path, arguments.keep / f"{target.kind}-{case}-{target.name}")
    counts["all"] = sum(counts.values(), Counter())
    print("| input | tried | answered | refused | failed |\n|---|--:|--:|--:|--:|")
    for kind, count in counts.items():
        figures = (count.total(), count["answered"], count["refused"], count["failed"])
        print(f"| {kind} | {' | '.join(f'{figure:,}' for figure in figures)} |")
    return 1 if counts["all"]["failed"] else 0


if __name__ == "__main__":
    sys.exit(main())
