"""The ledger of whatever the user names: a binary, a snapshot or a package."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from binheft.formats.magic import HEAD_SIZE, package_type
from binheft.ledger.analysis import read_ledger
from binheft.ledger.combine import combined
from binheft.model.errors import BinheftError
from binheft.model.frozen import frozen
from binheft.model.ledger import Labels, Ledger
from binheft.model.size import VIEWS, Companions

if TYPE_CHECKING:
    from binheft.model.snapshot import Artifact, Snapshot

# The rest of a snapshot's magic number is there to reveal converted line endings.
_SNAPSHOT_MAGIC = b"\x89binheft"


@frozen
class Parts:
    """The binaries of one input."""

    name: str
    ledgers: dict[str, Ledger]
    """By path within the input."""
    is_package: bool
    notes: tuple[str, ...] = ()


def is_snapshot(path: Path) -> bool:
    return _first_bytes(path).startswith(_SNAPSHOT_MAGIC)


def is_package(path: Path) -> bool:
    return path.is_dir() or package_type(_first_bytes(path)) is not None


def load_ledger(path: Path, companions: Companions, views: Sequence[str] = VIEWS) -> Ledger:
    return ledger_of(_read_parts(path, companions, views))


def load_pair(
    before: Path,
    after: Path,
    companions: Companions,
    views: Sequence[str],
    before_companions: Companions,
) -> tuple[Ledger, Ledger]:
    """`companions` are those of `after`. A snapshot has no use for a folder of debug files."""
    if is_search_folder(before_companions.debug_file) and is_snapshot(before):
        before_companions = shared_with(before, companions)
    old = _read_parts(before, before_companions, views)
    return paired_ledgers(old, _read_parts(after, companions, views))


def shared_with(path: Path, companions: Companions) -> Companions:
    """A map or debug file fits one binary. A folder of debug files can serve another too."""
    usable = is_search_folder(companions.debug_file) and not is_snapshot(path)
    return Companions(companions.debug_file if usable else None, None, companions.arch)


def ledger_of(parts: Parts) -> Ledger:
    if not parts.is_package:
        return replace(next(iter(parts.ledgers.values())), name=parts.name)
    labelled = [
        replace(ledger, labels={**ledger.labels, "binary": Labels.constant(name, len(ledger.file))})
        for name, ledger in parts.ledgers.items()
    ]
    whole = combined(labelled, parts.name)
    return replace(whole, notes=(*whole.notes, *parts.notes))


def paired_ledgers(before: Parts, after: Parts) -> tuple[Ledger, Ledger]:
    """Both ledgers, in which a binary and its counterpart have the later one's name."""
    if not before.is_package and not after.is_package:
        return ledger_of(before), ledger_of(after)
    from binheft.ledger.pairing import pair_paths

    pairs = pair_paths(list(before.ledgers), list(after.ledgers))
    renamed = {old: new for new, old in sorted(pairs.items()) if old != new}
    ledgers = {renamed.get(name, name): ledger for name, ledger in before.ledgers.items()}
    notes = tuple(f"{new} is compared with {old}." for old, new in renamed.items())
    return (
        ledger_of(replace(before, ledgers=ledgers, is_package=True)),
        ledger_of(replace(after, is_package=True, notes=after.notes + notes)),
    )


def parts_of(name: str, artifacts: Sequence[Artifact]) -> Parts:
    several = len(artifacts) > 1
    ledgers = {
        "/".join(filter(None, (artifact.path * several, binary.member))) or artifact.path: (
            binary.ledger
        )
        for artifact in artifacts
        for binary in artifact.binaries
    }
    notes = tuple(note for artifact in artifacts for note in artifact.notes)
    return Parts(name, ledgers, several or bool(artifacts[0].binaries[0].member), notes)


def snapshot_of(path: Path, companions: Companions) -> Snapshot:
    from binheft.ledger.snapshot import read_snapshot

    refuse_companions(path, companions, "a snapshot")
    return read_snapshot(path, companions.arch)


def refuse_companions(path: Path, companions: Companions, what: str) -> None:
    searched = is_search_folder(companions.debug_file) and not is_snapshot(path)
    if companions.map_file or (companions.debug_file and not searched):
        raise BinheftError(f"{path}: is {what}; --debug-file and --map describe one binary")


def is_search_folder(debug_file: Path | None) -> bool:
    """As opposed to the debug file of one binary, which a dSYM folder is."""
    return debug_file is not None and debug_file.is_dir() and debug_file.suffix.lower() != ".dsym"


def _read_parts(path: Path, companions: Companions, views: Sequence[str]) -> Parts:
    # Snapshots and packages are imported on demand, so a plain binary does not pay for them.
    if is_snapshot(path):
        artifacts = snapshot_of(path, companions).artifacts
        if not artifacts:
            raise BinheftError(f"{path}: holds the memory figures of commands, and no binary")
        return parts_of(str(path), artifacts)
    if is_package(path):
        from binheft.ledger.packages import opened_package

        refuse_companions(path, companions, "a package")
        with opened_package(path, companions.arch) as package:
            ledgers = package.each(partial(_member_ledger, companions, views))
        return Parts(str(path), ledgers, True, package.notes)
    return Parts(str(path), {path.name: read_ledger(path, companions, views)}, False)


def _member_ledger(companions: Companions, views: Sequence[str], file: Path, name: str) -> Ledger:
    return replace(read_ledger(file, companions, views), name=name)


def _first_bytes(path: Path) -> bytes:
    """Empty for what is not a readable file: whoever opens it next says why."""
    try:
        if not path.is_file():
            return b""
        with path.open("rb") as file:
            return file.read(HEAD_SIZE)
    except OSError:
        return b""
