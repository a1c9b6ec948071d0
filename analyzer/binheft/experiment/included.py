"""The experiments on the included runtime."""

import shutil
from dataclasses import dataclass
from pathlib import Path

from binheft.build.commands import Progress
from binheft.build.runtime import RuntimeBuild, Switches, build_runtime, held_flags, writes_map
from binheft.experiment.plan import MATRIX, Built, Plan, toolchain_text
from binheft.levers.toolchain import Toolchain
from binheft.model.errors import BinheftError, suggestion
from binheft.model.memory import MemoryOptions, Subject

_BY_CONSTRUCTION = (
    "The included runtime was written to show this, so its savings are not typical of real code. "
    "Describe your own build in a binheft.toml to measure that."
)
# Enough inferences for the time to be the model's, and not that of starting a process.
_SCENARIO_INFERENCES = 100
_SCENARIO_RUNS = 21


@dataclass(frozen=True)
class Scenario:
    define: str
    """Selects the `before` code."""
    change: str
    focus: tuple[str, ...]


SCENARIOS = {
    "zero-fill": Scenario(
        "TENSOR_ZERO_FILL",
        "Not zeroing the buffers that the LSTM overwrites",
        ("zeroed", "rss", "cpu_seconds"),
    ),
    "dynamic-shapes": Scenario(
        "TENSOR_FIXED_SHAPES",
        "Sizing the weights at run time",
        ("code", "global_data", "heap_final", "cpu_seconds"),
    ),
    "copies": Scenario(
        "TENSOR_SHAPES_BY_VALUE",
        "Passing shapes by reference to internal helpers",
        ("allocations", "copied", "exports"),
    ),
}


def scenario_named(typed: str) -> str:
    name = typed.strip().lower().replace("_", "-")
    if name not in SCENARIOS:
        raise BinheftError(f"unknown scenario '{typed}'; {suggestion(name, SCENARIOS)}")
    return name


def build_included(
    toolchain: Toolchain, scenario_name: str | None, out: Path, progress: Progress
) -> Plan:
    """The 2×2 matrix, or a scenario's before and after."""
    scenario = SCENARIOS[scenario_name] if scenario_name else None
    if scenario:
        variants = {"before": Switches(defines=(scenario.define,)), "after": Switches()}
    else:
        variants = {name: Switches(*switches) for name, switches in MATRIX.items()}
    arguments = (str(_SCENARIO_INFERENCES),) if scenario else ()

    built = []
    for number, (name, switches) in enumerate(variants.items(), 1):
        progress(f"[{number}/{len(variants)}] building {name} with {toolchain_text(toolchain)}")
        folder = out / (scenario_name or "") / name
        # Without a map, only the debug map in a Mach-O file names the static library.
        build = build_runtime(toolchain, folder, switches, debug=not writes_map(toolchain))
        host = _staged(build, out / "run" / str(number))
        built.append(
            Built(
                name,
                str(switches.flags(toolchain)),
                (build.library, build.archive),
                (*build.objects, build.archive),
                Subject(name, command=(str(host), *arguments)),
            )
        )
    return Plan(
        f"the included runtime, {scenario_name}" if scenario else "the included runtime",
        toolchain_text(toolchain),
        str(held_flags(toolchain)),
        tuple(built),
        MemoryOptions(runs=_SCENARIO_RUNS, heap=True) if scenario else MemoryOptions(heap=True),
        matrix=scenario is None,
        change=scenario.change if scenario else "",
        focus=scenario.focus if scenario else (),
        notes=(_BY_CONSTRUCTION,),
    )


def _staged(build: RuntimeBuild, folder: Path) -> Path:
    """A copy of the host and library. The loader puts their path on the heap, so every variant
    runs from a path of the same length."""
    folder.mkdir(parents=True, exist_ok=True)
    for path in (build.library, build.host):
        shutil.copy(path, folder)
    return folder.absolute() / build.host.name
