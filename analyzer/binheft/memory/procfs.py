"""Reading a Linux process's memory from /proc. One that has gone reads as empty."""

import mmap
import os
import re
import sys
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from binheft.memory.runs import ProcessReading

PAGE = mmap.PAGESIZE
ANONYMOUS = "[anonymous]"
"""What we call a mapping that the kernel does not name."""
# Bits 63, 61 and 56 of a pagemap entry, as they lie in its top byte.
PRESENT, FILE_BACKED, EXCLUSIVE = 0x80, 0x20, 0x01

_LARGEST_MODULE = 16 << 30
_PAGES_A_READ = 1 << 17
_MAPPING = re.compile(
    rb"^([0-9a-f]+)-([0-9a-f]+) (\S{4}) ([0-9a-f]+) \S+ \d+ *(.*)\n((?:[A-Z].*\n)*)", re.MULTILINE
)


@dataclass(frozen=True, slots=True)
class Mapping:
    start: int
    end: int
    permissions: str
    offset: int
    path: str
    """A file, a name such as `[heap]`, or empty."""
    fields: bytes

    @property
    def rss(self) -> int:
        return field_size(self.fields, b"Rss")

    @property
    def dirty(self) -> int:
        """Not Private_Dirty, which also counts a file that was just written and not yet synced."""
        if self.permissions.endswith("s"):
            return sum(field_size(self.fields, n) for n in (b"Private_Dirty", b"Shared_Dirty"))
        return field_size(self.fields, b"Anonymous")


def field_size(text: bytes, name: bytes) -> int:
    """The bytes on the line `name: N kB`, or 0."""
    _, found, rest = (b"\n" + text).partition(b"\n" + name + b":")
    return int(rest.split(None, 1)[0]) * 1024 if found else 0


def mappings_of(text: bytes) -> list[Mapping]:
    """From the text of smaps or maps."""
    return [
        Mapping(
            int(start, 16),
            int(end, 16),
            permissions.decode(),
            int(offset, 16),
            os.fsdecode(path.replace(b"\\012", b"\n")),
            fields,
        )
        for start, end, permissions, offset, path, fields in _MAPPING.findall(text)
    ]


def module_mappings(mappings: Sequence[Mapping]) -> Iterator[Mapping]:
    """Those of files that hold code, and the anonymous one after each, where its .bss goes on."""
    modules = {m.path for m in mappings if "x" in m.permissions and m.path.startswith("/")}
    module_end = -1
    for mapping in mappings:
        if mapping.path in modules:
            module_end = mapping.end
            yield mapping
        elif mapping.start == module_end and mapping.path in ("", "[heap]"):
            yield mapping


def figures_of(processes: Sequence[ProcessReading]) -> dict[str, int]:
    figures = {"rss": 0, "pss": 0, "private": 0}
    for process in processes:
        mappings = mappings_of(process.smaps)
        stack = [mapping for mapping in mappings if mapping.path == "[stack]"]
        figures["rss"] += sum(mapping.rss for mapping in mappings)
        figures["pss"] += sum(field_size(mapping.fields, b"Pss") for mapping in mappings)
        if process.shared_private is None:
            anonymous = sum(field_size(mapping.fields, b"Anonymous") for mapping in mappings)
            figures["private"] += anonymous - sum(mapping.dirty for mapping in stack)
        else:
            share = sum(field_size(mapping.fields, b"Pss") for mapping in stack)
            figures["private"] += process.shared_private - share
    return figures


def read(task: int, name: str) -> bytes:
    try:
        with open(f"/proc/{task}/{name}", "rb") as file:
            return file.read()
    except OSError:
        return b""


def quick_rss(task: int) -> int:
    """From the kernel's running count, which costs nothing to read but may lag a little."""
    fields = read(task, "statm").split()
    return int(fields[1]) * PAGE if fields else 0


def quick_anonymous(task: int) -> int:
    """The same, less the pages of files."""
    fields = read(task, "statm").split()
    return (int(fields[1]) - int(fields[2])) * PAGE if fields else 0


def high_water(task: int) -> int:
    return field_size(read(task, "status"), b"VmHWM")


def process_of(task: int) -> int:
    found = re.search(rb"^Tgid:\s*(\d+)", read(task, "status"), re.MULTILINE)
    return int(found[1]) if found else task


def program_of(task: int) -> str:
    try:
        return os.readlink(f"/proc/{task}/exe")
    except OSError:
        return ""


def cpu_seconds(process: int) -> float:
    """Its own, and that of the children it has waited for."""
    fields = read(process, "stat").rpartition(b")")[2].split()
    try:
        # The clock id that clock_getcpuclockid(3) makes.
        own = time.clock_gettime(~process << 3 | 2)
    except OSError:
        return 0.0
    return own + sum(map(int, fields[13:15])) / os.sysconf("SC_CLK_TCK")


def descendants() -> list[int]:
    me = os.getpid()
    if not os.path.exists(f"/proc/{me}/task/{me}/children"):
        import psutil

        return [child.pid for child in psutil.Process().children(recursive=True)]
    found = [me]
    for process in found:
        try:
            tasks = os.listdir(f"/proc/{process}/task")
        except OSError:
            continue
        for task in tasks:
            found += map(int, read(process, f"task/{task}/children").split())
    return found[1:]


def read_process(task: int, alone: bool, pages: bool) -> ProcessReading:
    smaps = read(task, "smaps")
    rollup = b"" if alone else read(task, "smaps_rollup")
    return ProcessReading(
        os.path.basename(program_of(task)),
        smaps,
        field_size(rollup, b"Pss_Anon") if b"\nPss_Anon:" in rollup else None,
        _read_pages(task, mappings_of(smaps)) if pages else {},
    )


def page_flags(task: int, start: int, end: int) -> bytes:
    """The flag byte of each page from one address to another. Raises OSError."""
    top_byte = slice(7 if sys.byteorder == "little" else 0, None, 8)
    stop = -(-end // PAGE)
    with open(f"/proc/{task}/pagemap", "rb", buffering=0) as pagemap:
        return b"".join(
            os.pread(pagemap.fileno(), min(_PAGES_A_READ, stop - at) * 8, at * 8)[top_byte]
            for at in range(start // PAGE, stop, _PAGES_A_READ)
        )


def _read_pages(task: int, mappings: Sequence[Mapping]) -> dict[int, bytes]:
    try:
        return {
            m.start: page_flags(task, m.start, min(m.end, m.start + _LARGEST_MODULE))
            for m in module_mappings(mappings)
            if m.rss
        }
    except OSError:
        return {}
