"""Git revisions, and what building them showed."""

from dataclasses import dataclass

from binheft.model.causes import Causes, Compared
from binheft.model.memory import MemoryComparison


@dataclass(frozen=True)
class Revision:
    commit: str | None
    """The full hash; None for the working tree."""
    subject: str = ""
    author: str = ""
    date: str = ""
    """When it was committed, in ISO 8601."""

    @property
    def label(self) -> str:
        return self.commit[:8] if self.commit else "the working tree"


WORKING_TREE = Revision(None)


@dataclass(frozen=True)
class BuiltPair:
    """A comparison of two revisions."""

    sizes: Compared
    before: Revision
    after: Revision
    command: str
    memory: MemoryComparison | None
    """None when the project has no run command, or it cannot run here."""
    notes: tuple[str, ...]


@dataclass(frozen=True)
class Step:
    revision: Revision
    value: float | None
    error: str | None
    """Why there is no value."""
    delta: float | None
    """Since the last step that has a value."""
    share: float | None
    """That change as a fraction of what it changed."""
    commits: int
    """How many commits the change is spread over: more than one after a gap."""
    moved: bool
    """It changed, and for a measured metric by more than the noise."""
    causes: Causes | None
    """None where nothing changed, and for a measured metric."""


@dataclass(frozen=True)
class History:
    span: str
    metric: str
    steps: tuple[Step, ...]
    """The oldest first."""
    movers: tuple[int, ...]
    """Indexes of the steps that moved, the largest change first."""
    notes: tuple[str, ...]
