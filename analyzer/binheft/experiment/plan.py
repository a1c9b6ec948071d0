"""An experiment once it is built: what there is to measure."""

from dataclasses import dataclass
from pathlib import Path

from binheft.build.invocations import Invocation, Miss, optimisation_levels
from binheft.levers.toolchain import Toolchain
from binheft.model.experiment import BASELINE, BOTH, GC_DATA, NO_DOCS
from binheft.model.memory import MemoryOptions, Subject

MATRIX = {
    BASELINE: (False, False),
    GC_DATA: (True, False),
    NO_DOCS: (False, True),
    BOTH: (True, True),
}
"""Whether each has data elimination, and whether its doc strings are compiled out."""


@dataclass(frozen=True)
class Built:
    name: str
    flags: str
    artifacts: tuple[Path, ...]
    """The linked file first."""
    link_inputs: tuple[Path, ...]
    """The objects and archives that the linked file was made of, or none if they are unknown."""
    subject: Subject | None
    reused: tuple[str, ...] = ()
    """Libraries that lay among the sources, and were not built with its flags."""
    commands: tuple[Invocation, ...] = ()
    """Those that a project's own build was seen to run."""
    misses: tuple[Miss, ...] = ()

    @property
    def optimisation(self) -> str:
        return ", ".join(optimisation_levels(self.commands))


@dataclass(frozen=True)
class Plan:
    subject: str
    toolchain: str
    """Empty when the project's command chose it."""
    held: str
    variants: tuple[Built, ...]
    options: MemoryOptions
    matrix: bool
    own_build: bool = False
    """The project's command built it, and may have ignored the toolchain."""
    change: str = ""
    focus: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()


def toolchain_text(toolchain: Toolchain) -> str:
    return f"{toolchain.name} {toolchain.version}".strip()
