"""What is kept of a build, so that it can be compared and gated without its files."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from binheft.model.arrays import Bools, Ints
from binheft.model.delivery import Download, Skipped
from binheft.model.ledger import Ledger
from binheft.model.names import Names


@dataclass(frozen=True)
class Strings:
    text: Names
    size: Ints
    section: Names
    owner: Names
    """The symbol that holds or uses each; empty where none does."""
    is_doc: Bools


@dataclass(frozen=True)
class Inventory:
    """What a gate can ask of one slice besides its bytes. Symbol names are still mangled."""

    architecture: str
    exports: Names
    imports: Names
    initializers: Names | None
    """The functions run at load; None where they cannot be found."""
    strings: Strings
    fragments: Strings
    """Text in data that is no terminated literal, such as Rust's strings."""
    marks: Names = field(default_factory=Names.of)
    """Defined symbols that own no bytes: absolute ones, and labels inside another."""
    pieces: Strings | None = None
    """Text that instructions hold or load a few letters at a time, in the order of the code.
    None in a snapshot from before that was looked for."""
    nameless_constant: str = ""
    """A function that uses a constant whose name may have been stripped before the link."""
    stripped: bool = False
    """Only in version 1, whose ledgers do not say what they lack."""
    thorough: bool = True
    """Version 1 has no imports by copy relocation, and no text outside data sections."""


@dataclass(frozen=True, eq=False)
class Binary:
    member: str
    """Its path within a package; empty for a file on its own."""
    ledger: Ledger
    inventories: tuple[Inventory, ...] = ()
    """One a slice. There are none where only sizes are kept, as for a revision's build."""


class Interval(NamedTuple):
    median: int
    low: int
    high: int


@dataclass(frozen=True)
class Artifact:
    """A binary, or a package of them."""

    path: str
    binaries: tuple[Binary, ...]
    notes: tuple[str, ...] = ()
    memory: dict[str, Interval] = field(default_factory=dict)
    """By metric, when the library is loaded on its own."""
    download: Download | None = None
    """Of a package. That of a binary is in its ledger."""
    skipped: tuple[Skipped, ...] = ()

    @property
    def is_package(self) -> bool:
        return not self.binaries or bool(self.binaries[0].member)


@dataclass(frozen=True)
class Snapshot:
    artifacts: tuple[Artifact, ...]
    commands: dict[str, dict[str, Interval]] = field(default_factory=dict)
    """The memory figures of each command line, by metric."""
    folder: str = ""
    """Where the artifacts' paths start from, as a path from the config's or the user's folder."""


class SavedSnapshot(NamedTuple):
    snapshot: Snapshot
    path: Path
    size: int
    notes: tuple[str, ...]
