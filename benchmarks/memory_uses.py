"""Holders, `used` and order files on real programs: python -m benchmarks.memory_uses [CHECK...]

It needs llvm-14-dev, lld, heaptrack and valgrind.
"""

import bisect
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from benchmarks.corpus import CACHE, fetch
from binheft.memory.comparison import compare_measurements
from binheft.memory.measure import measure_fully
from binheft.memory.ordering import order_for
from binheft.memory.used import find_used
from binheft.model.memory import HolderKind, MemoryOptions, PrivateAccount, Subject
from binheft.model.units import format_size
from binheft.model.used import CodeUse, UsedOptions

_BUILT = CACHE.parent / "llvm-backend"
_HOST = r"""
#include <llvm-c/Core.h>
#include <llvm-c/IRReader.h>
#include <llvm-c/TargetMachine.h>
#include <stdlib.h>
#include <string.h>

static const char SUM[] =
    "define i64 @sum(i64* %values, i64 %count) {\n"
    "entry:\n  br label %loop\n"
    "loop:\n"
    "  %at = phi i64 [0, %entry], [%next, %loop]\n"
    "  %sum = phi i64 [0, %entry], [%more, %loop]\n"
    "  %place = getelementptr i64, i64* %values, i64 %at\n"
    "  %value = load i64, i64* %place\n"
    "  %more = add i64 %sum, %value\n"
    "  %next = add i64 %at, 1\n"
    "  %done = icmp eq i64 %next, %count\n"
    "  br i1 %done, label %end, label %loop\n"
    "end:\n  ret i64 %more\n}\n";

int main(int count, char **words) {
    const char *triple = "x86_64-linux-gnu";
    LLVMInitializeX86TargetInfo(), LLVMInitializeX86Target(), LLVMInitializeX86TargetMC();
    LLVMInitializeX86AsmPrinter();
    char *error;
    LLVMTargetRef target;
    if (LLVMGetTargetFromTriple(triple, &target, &error))
        return 1;
    LLVMTargetMachineRef machine = LLVMCreateTargetMachine(
        target, triple, "", "", LLVMCodeGenLevelDefault, LLVMRelocPIC, LLVMCodeModelDefault);
    for (int round = count > 1 ? atoi(words[1]) : 1; round--;) {
        LLVMModuleRef module;
        LLVMMemoryBufferRef object;
        LLVMMemoryBufferRef text = LLVMCreateMemoryBufferWithMemoryRange(SUM, strlen(SUM), "", 1);
        if (LLVMParseIRInContext(LLVMGetGlobalContext(), text, &module, &error) ||
            LLVMTargetMachineEmitToMemoryBuffer(machine, module, LLVMObjectFile, &error, &object))
            return 1;
        LLVMDisposeMemoryBuffer(object);
        LLVMDisposeModule(module);
    }
}
"""
_SCRIPT = "import argparse, decimal, json; json.loads(json.dumps(list(map(str, range({})))))"


def _output(*command: str | Path, subject: Subject | None = None, cwd: Path | None = None) -> str:
    words = [*command, *(subject.command if subject else ())]
    environment = {**os.environ, **(subject.environment if subject else {})}
    done = subprocess.run(words, cwd=cwd, env=environment, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"{words[0]} failed:\n{done.stderr}")
    return done.stdout


def _llvm_config(*question: str) -> list[str]:
    return shlex.split(_output("llvm-config-14", "--link-static", *question))


def _link_backend(folder: Path, *flags: str) -> Path:
    """LLVM 14's x86 back end as a shared library that exports its C API, with a host beside it."""
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "exports").write_text("{ global: LLVM*; local: *; };")
    (folder / "host.c").write_text(_HOST)
    wanted = [f"-Wl,-u,{name}" for name in set(re.findall(r"\b(LLVM\w+)\(", _HOST))]
    archives = _llvm_config("--ldflags", "--libs", "x86codegen", "irreader")
    link = ["-shared", "-fuse-ld=lld", "-Wl,--gc-sections,--version-script=exports,--threads=1"]
    system = ["-lz", "-l:libtinfo.so.6"]
    _output(
        "g++", *link, *flags, *sorted(wanted), *archives, *system, "-o", "libx86.so", cwd=folder
    )
    include = f"-I{_llvm_config('--includedir')[0]}"
    _output("gcc", include, "host.c", "libx86.so", "-Wl,-rpath,$ORIGIN", "-o", "host", cwd=folder)
    return folder / "libx86.so"


def _backend(rounds: int = 1) -> tuple[Subject, Path]:
    if not (_BUILT / "host").exists():
        _link_backend(_BUILT)
    return Subject("LLVM", (str(_BUILT / "host"), str(rounds))), _BUILT / "libx86.so"


def _python(size: int = 20000) -> tuple[Subject, Path]:
    """Debian's debug build, which has symbols, with every object taken from malloc."""
    program = CACHE.parent / "python3.11d"
    if not program.exists():
        shutil.copy(fetch("py311d"), program)
    variables = {"PYTHONMALLOC": "malloc", "PYTHONHASHSEED": "0", "PYTHONHOME": "/usr"}
    command = str(program), "-SB", "-c", _SCRIPT.format(size)
    return Subject("Python", command, environment=variables), program


def _plain(name: str) -> str:
    """As two demanglers agree on it."""
    return re.sub(r"\s|\[clone [^]]*\]|\(\.[\w.]+\)|\.(isra|part|constprop)\.\d+", "", name)


def holders(scratch: Path) -> Iterator[str]:
    """Each of heaptrack's stacks is charged to its innermost function that we call a holder."""
    for subject, _ in (_backend(), _python()):
        (result,) = measure_fully([subject], MemoryOptions(runs=1, heap=True))
        ours = Counter[str]()
        for holder in result.holders:
            ours[_plain(holder.name)] += holder.peak * (holder.kind is HolderKind.HEAP)
        _output("heaptrack", "-o", scratch / subject.name, subject=subject)
        report = ["--flamegraph-cost-type=peak", "--shorten-templates=0", f"-F{scratch}/stacks"]
        _output("heaptrack_print", *report, next(scratch.glob(f"{subject.name}.*")))
        theirs = Counter[str]()
        for line in (scratch / "stacks").read_text().splitlines():
            stack, _, size = line.rpartition(" ")
            names = (_plain(re.sub(r" \([\w.+-]+\)$", "", frame)) for frame in stack.split(";"))
            theirs[next((n for n in reversed(list(names)) if ours[n]), "[none]")] += int(size)
        yield f"{subject.name}: peak {ours.total():,} B; heaptrack {theirs.total():,} B"
        for name, held in ours.most_common(10):
            yield f"  {held:>11,} {theirs[name]:>11,}  {name[:70]}"


def _named(account: PrivateAccount | None) -> str:
    assert account is not None
    share = 1 - account.unheld / account.total
    return f"adds {format_size(account.total)} of private memory; {share:.1%} has a named holder"


def numpy(scratch: Path) -> Iterator[str]:
    ready = "; print('ready', flush=True); __import__('time').sleep(60)"
    options = MemoryOptions(runs=1, heap=True)
    for when, tail, own in (
        ("while it runs", ready, replace(options, at="line", line="ready")),
        ("at its exit, after Python has freed its objects", "", options),
    ):
        pair = [Subject(s, (sys.executable, "-c", s + tail)) for s in ("pass", "import numpy")]
        account = compare_measurements(*measure_fully(pair, own)).account
        yield f"import numpy, {when}, {_named(account)}"


def _run_under_callgrind(subject: Subject, module: Path, scratch: Path) -> set[int]:
    """The addresses of the module's instructions that were executed."""
    flags = ["--dump-instr=yes", "--dump-line=no", "--compress-pos=no", "--compress-strings=no"]
    flags.append(f"--callgrind-out-file={scratch}/calls")
    _output("valgrind", "--tool=callgrind", *flags, subject=subject)
    addresses, inside = set(), False
    for line in (scratch / "calls").read_text(errors="replace").splitlines():
        if line.startswith("ob="):
            inside = Path(line[3:]).name == module.name
        elif inside and line.startswith("0x"):
            addresses.add(int(line.split()[0], 16))
    return addresses


def callgrind(scratch: Path) -> Iterator[str]:
    for subject, module in (_backend(), _python()):
        rows = [line.split() for line in _output("nm", "-S", "--defined-only", module).splitlines()]
        rows = [row for row in rows if len(row) == 4 and row[2] in "tTwW"]
        sizes = {int(row[0], 16): int(row[1], 16) for row in rows}
        starts, theirs = sorted(sizes), set()
        for address in _run_under_callgrind(subject, module, scratch):
            start = starts[bisect.bisect_right(starts, address) - 1]
            if start <= address < start + sizes[start]:
                theirs.add(start)
        # The rows tell static namesakes apart, which the names of an order file do not.
        usage = find_used(subject, UsedOptions(modules=(str(module),)))
        ours = Counter(row.owner.symbol for row in usage.rows if row.owner and row.figures.ran)
        named = [(int(row[0], 16), row[3]) for row in rows]
        known = Counter(name for start, name in named if start in theirs)
        ours = Counter({name: ours[name] for _, name in named})
        both = (ours & known).total()
        either = ours.total() + len(theirs) - both
        yield (
            f"{subject.name}: of {len(starts):,} functions we saw {ours.total():,} run and "
            f"callgrind {len(theirs):,}; {both / either:.2%} of those are common to both"
        )


def slowdown(scratch: Path) -> Iterator[str]:
    """With every library watched. The least of three runs, since it is wall time."""
    for subject, _ in (_backend(900), _python(1000000)):
        runs = [find_used(subject, UsedOptions()) for _ in range(3)]
        plain = min(usage.seconds for usage in runs)
        watched = min(usage.watched_seconds for usage in runs)
        ran = CodeUse.total(runs[0].modules.values()).functions_ran
        yield (
            f"{subject.name}: {plain:.2f} s, and {watched:.2f} s ({watched / plain - 1:+.0%}) "
            f"while {ran:,} functions are seen to run"
        )


def order(scratch: Path) -> Iterator[str]:
    subject, library = _backend()
    found = order_for(subject, library)
    (scratch / "order.txt").write_text(found.text)
    _link_backend(scratch, "-Wl,--symbol-ordering-file=order.txt")
    pair = [subject, replace(subject, command=(str(scratch / "host"), "1"))]
    before, after = (m.metrics["rss"].median for m in measure_fully(pair, MemoryOptions(runs=3)))
    saved = before - after
    yield (
        f"LLVM: RSS falls from {format_size(before)} to {format_size(after)}, by "
        f"{saved / before:.1%}; {format_size(found.saving)} was predicted, "
        f"{found.saving / saved - 1:+.1%} from what was saved"
    )


def main() -> None:
    checks = {check.__name__: check for check in (holders, numpy, callgrind, slowdown, order)}
    if unknown := set(sys.argv[1:]) - checks.keys():
        sys.exit(f"unknown check {unknown.pop()}; choose from {', '.join(checks)}")
    for name in sys.argv[1:] or checks:
        with tempfile.TemporaryDirectory(dir=CACHE.parent) as folder:
            for line in checks[name](Path(folder)):
                print(line, flush=True)


if __name__ == "__main__":
    main()
