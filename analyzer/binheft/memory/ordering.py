"""An order file: the functions that ran, to be linked side by side, and what that will save."""

import shlex
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from binheft.levers.lever import RECIPE
from binheft.levers.table import ORDER_FILE, ORDER_FUNCTIONS
from binheft.levers.toolchain import Compiler, Linker, choosing
from binheft.memory.native import UnavailableError
from binheft.memory.workload import Watched, run_workload
from binheft.model.arrays import among, factorize, filled, ints
from binheft.model.image import Kind
from binheft.model.memory import Subject
from binheft.model.symbols import SymbolFlag
from binheft.model.used import Order, OrderAdvice, UsedOptions

_FAULT_AROUND = 64 << 10
"""Linux maps the aligned 64 KiB around a fault. On average, half of that lies beyond the ordered
functions, and half before the stubs at the end of the code."""
_FUNCTION_ALIGNMENT = 16


def order_for(
    subject: Subject,
    library: Path,
    timeout: float = UsedOptions.timeout,
    progress: Callable[[str], None] | None = None,
) -> Order:
    """For one file of a workload. Raises UnavailableError if it cannot be had here."""
    options = UsedOptions(modules=(str(library.absolute()),), timeout=timeout)
    return order_of(run_workload(subject, options, progress or (lambda _: None)).modules)


def order_of(modules: Sequence[Watched]) -> Order:
    names: list[str] = []
    resident = predicted = 0
    for module in modules:
        if module.functions.analysis.lacks_symbols:
            raise UnavailableError(
                f"{module.name} is stripped, and an order file needs the names of its functions: "
                "run the unstripped build, or give --debug-file"
            )
        own, size = _ordered(module)
        use = module.use
        names += own
        resident += use.resident
        predicted += min(use.resident, size + _FAULT_AROUND)
    return Order(
        tuple(dict.fromkeys(names)), tuple(own.name for own in modules), resident, predicted
    )


def _ordered(module: Watched) -> tuple[list[str], int]:
    """Every name of each function that ran, and the bytes that stay resident in that order."""
    analysis = module.functions.analysis
    symbols, ranges = analysis.symbols, analysis.attribution
    symbols = symbols.take(symbols.has(SymbolFlag.FUNCTION) & (symbols.position >= 0))
    function = ints(ranges.owner[ranges.at(symbols.position)])
    entered = module.functions.entered(module.called)
    rank = filled(len(ranges.names), len(entered))
    rank[entered[::-1]] = np.arange(len(entered))[::-1]
    ran = np.flatnonzero(rank[function] < len(entered))
    ran = ran[np.argsort(rank[function[ran]], kind="stable")]
    # The linker goes by name, so it also moves the static namesakes of a function that ran.
    keys = symbols.name.hashes().view(np.int64)
    moved = symbols.take(among(keys, keys[ran]))
    sizes = moved.size[factorize(moved.position)[1]]
    size = int((-(-sizes // _FUNCTION_ALIGNMENT) * _FUNCTION_ALIGNMENT).sum())
    # A function without a name stays where it is, with all that lies around it.
    size += int((entered >= len(analysis.symbols)).sum()) * _FAULT_AROUND
    size += int(module.columns["unwatched"][ranges.kind != Kind.PADDING].sum())
    return [name.partition("@")[0] for name in symbols.name.take(ran).texts()], size


def order_advice(path: str) -> tuple[OrderAdvice, ...]:
    """For each linker that takes an order. The file is as lld wants it."""
    rewritten = {Linker.GOLD: ".text.", Linker.LD64: "_", Linker.LD64_LLD: "_"}
    advice = []
    for linker, flags in ORDER_FUNCTIONS.linkers.items():
        own = f"{path}.{linker}" if linker in rewritten else path
        flags = flags.replacing(RECIPE + ORDER_FILE, own)
        if linker in (Linker.LLD, Linker.GOLD):
            flags, needs = choosing(linker) + flags, [f"{ORDER_FUNCTIONS.compilers[Compiler.GCC]}"]
        elif linker.microsoft:
            needs = [f"{ORDER_FUNCTIONS.compilers[Compiler.MSVC]}; C++ names will not match"]
        else:
            needs = []
        if linker in rewritten:
            needs.append(f"sed 's/^/{rewritten[linker]}/' {shlex.quote(path)} > {shlex.quote(own)}")
        words = " ".join(flags.link) if linker.microsoft else shlex.join(flags.link)
        advice.append(OrderAdvice(str(linker), words, "; ".join(needs)))
    return tuple(advice)
