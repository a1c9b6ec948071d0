"""Source files by their place in the repository, and not in the folder where they were built."""

import os
from dataclasses import replace
from pathlib import Path

from binheft.ledger.load import Parts
from binheft.model.ledger import Labels
from binheft.model.names import Names

_OF_FILES = ("unit", "source")


def from_repository(parts: Parts, stage: Path) -> Parts:
    """What was generated keeps `build/` in front."""
    folders = [os.fsencode(f"{own.as_posix()}/") for own in (stage / "source", stage)]

    def shortened(names: Names) -> Names:
        for folder in folders:
            cut = names.startswith(folder) * len(folder)
            names = Names(names.blob, names.starts + cut, names.lengths - cut)
        return names

    def relabelled(view: str, labels: Labels) -> Labels:
        names = shortened(labels.names) if view in _OF_FILES else labels.names
        return replace(labels, names=names, scopes=labels.scopes and shortened(labels.scopes))

    ledgers = {
        name: replace(own, labels={view: relabelled(view, own.labels[view]) for view in own.labels})
        for name, own in parts.ledgers.items()
    }
    return replace(parts, ledgers=ledgers)
