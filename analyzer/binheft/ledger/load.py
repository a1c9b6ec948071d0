"""The ledger of whatever the user names: a binary, a snapshot or a package."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from binheft.formats.magic import HEAD_SIZE, FileType, file_type, package_type
from binheft.ledger.analysis import read_ledger
from binheft.ledger.combine import combined, empty_ledger, only_asked
from binheft.model.delivery import Delivery, Download, Skipped
from binheft.model.errors import BinheftError
from binheft.model.frozen import frozen
from binheft.model.ledger import Labels, Ledger
from binheft.model.size import Companions, Needs

if TYPE_CHECKING:
    from binheft.model.snapshot import Artifact, Snapshot

# The rest of a snapshot's magic number is there to reveal converted line endings.
_SNAPSHOT_MAGIC = b"\x89binheft"
_STANDARD_NEEDS = Needs()


@frozen
class Parts:
    """The binaries of one input."""

    name: str
    ledgers: dict[str, Ledger]
    """By path within the input."""
    is_package: bool
    notes: tuple[str, ...] = ()
    download: Download | None = None
    skipped: tuple[Skipped, ...] = ()


def is_snapshot(path: Path) -> bool:
    return _first_bytes(path).startswith(_SNAPSHOT_MAGIC)


def is_package(path: Path) -> bool:
    return path.is_dir() or package_type(_first_bytes(path)) is not None


def load_ledger(
    path: Path, companions: Companions, needs: Needs = _STANDARD_NEEDS, download: bool = False
) -> Ledger:
    """A package always has its download. `download` asks for that of a binary or a folder."""
    return ledger_of(_read_parts(path, companions, needs, download))


def load_pair(
    before: Path,
    after: Path,
    companions: Companions,
    needs: Needs,
    before_companions: Companions,
    download: bool = False,
) -> tuple[Ledger, Ledger]:
    """`companions` are those of `after`. A snapshot has no use for a folder of debug files."""
    if is_search_folder(before_companions.debug_file) and is_snapshot(before):
        before_companions = shared_with(before, companions)
    old = _read_parts(before, before_companions, needs, download)
    return paired_ledgers(old, _read_parts(after, companions, needs, download))


def shared_with(path: Path, companions: Companions) -> Companions:
    """A map or debug file fits one binary. A folder of debug files can serve another too."""
    usable = is_search_folder(companions.debug_file) and not is_snapshot(path)
    return Companions(companions.debug_file if usable else None, None, companions.arch)


def ledger_of(parts: Parts) -> Ledger:
    if parts.is_package:
        labelled = [
            replace(own, labels={**own.labels, "binary": Labels.constant(name, len(own.file))})
            for name, own in parts.ledgers.items()
        ]
        whole = combined(labelled, parts.name) if labelled else empty_ledger(parts.name)
        whole = replace(whole, notes=(*_alike_once(whole.notes), *parts.notes))
    else:
        whole = replace(next(iter(parts.ledgers.values())), name=parts.name)
    delivery = replace(whole.delivery, download=parts.download, skipped=parts.skipped)
    return replace(whole, delivery=delivery)


def _alike_once(notes: Sequence[str]) -> list[str]:
    """Each of a package's libraries may lack a debug file. Such notes differ in one word."""
    alike: dict[str, list[str]] = defaultdict(list)
    for note in notes:
        alike[note.partition(" ")[2]].append(note)
    return [
        f"{first} The same goes for {len(others):,} more." if others else first
        for first, *others in alike.values()
    ]


def paired_ledgers(before: Parts, after: Parts) -> tuple[Ledger, Ledger]:
    """Both ledgers, in which a binary and its counterpart have the later one's name."""
    from binheft.ledger.pairing import pair_paths
    from binheft.ledger.snapshot_upgrade import comparable

    renamed: dict[str, str] = {}
    if before.is_package or after.is_package:
        pairs = pair_paths(list(before.ledgers), list(after.ledgers))
        renamed = {old: new for new, old in sorted(pairs.items()) if old != new}
        ledgers = {renamed.get(name, name): ledger for name, ledger in before.ledgers.items()}
        before = replace(before, ledgers=ledgers, is_package=True)
        after = replace(after, is_package=True)
    old, new, notes = comparable(ledger_of(before), ledger_of(after))
    notes += [f"{later} is compared with {earlier}." for earlier, later in renamed.items()]
    # A note that both sides have is shown as one about the comparison.
    return replace(old, notes=(*old.notes, *notes)), replace(new, notes=(*new.notes, *notes))


def parts_of(name: str, artifacts: Sequence[Artifact]) -> Parts:
    several = len(artifacts) > 1

    def within(artifact: Artifact, path: str) -> str:
        return "/".join(filter(None, (artifact.path * several, path))) or artifact.path

    def delivery(artifact: Artifact) -> Delivery:
        is_package = artifact.is_package
        download = (
            artifact.download if is_package else artifact.binaries[0].ledger.delivery.download
        )
        if download and several:
            paths = (within(artifact, own.path * is_package) for own in download.entries)
            entries = zip(download.entries, paths, strict=True)
            download = replace(download, entries=tuple(e._replace(path=p) for e, p in entries))
        skipped = tuple(own._replace(path=within(artifact, own.path)) for own in artifact.skipped)
        return Delivery(download=download, skipped=skipped)

    ledgers = {within(own, b.member): b.ledger for own in artifacts for b in own.binaries}
    notes = tuple(note for artifact in artifacts for note in artifact.notes)
    whole = Delivery.of_all([delivery(artifact) for artifact in artifacts])
    is_package = len(artifacts) != 1 or artifacts[0].is_package
    return Parts(name, ledgers, is_package, notes, whole.download, whole.skipped)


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


def _read_parts(path: Path, companions: Companions, needs: Needs, download: bool) -> Parts:
    # Snapshots and packages are imported on demand, so a plain binary does not pay for them.
    if is_snapshot(path):
        artifacts = snapshot_of(path, companions).artifacts
        if not artifacts:
            raise BinheftError(f"{path}: holds no binary")
        parts = parts_of(str(path), artifacts)
        if download and not parts.download:
            raise BinheftError(f"{path}: has no download; make the snapshot with --download")
        is_wanted = download or not parts.ledgers or (parts.download and parts.download.is_package)
        return parts if is_wanted else replace(parts, download=None)
    if is_package(path):
        from binheft.ledger.packages import opened_package

        refuse_companions(path, companions, "a package")
        # An Analysis is of no use once its unpacked file is gone, and cannot leave its process.
        needs = needs if path.is_dir() else replace(needs, keep=None)
        with opened_package(path, companions.arch, download) as package:
            ledgers = package.each(
                partial(_member_ledger, companions, needs), here=bool(needs.keep)
            )
        return Parts(str(path), ledgers, True, package.notes, package.download, package.skipped)
    parts = Parts(str(path), {path.name: _ledger(path, companions, needs)}, False)
    if download:
        from binheft.ledger.download import deflated

        return replace(parts, download=deflated(path))
    return parts


def _member_ledger(companions: Companions, needs: Needs, file: Path, name: str) -> Ledger:
    return as_member(only_asked(_ledger(file, companions, needs), needs.views), file, name)


def as_member(ledger: Ledger, file: Path, name: str) -> Ledger:
    """Named by its place in a package, and not by where it was unpacked."""
    folder = f"{file.parent}{os.sep}"
    notes = tuple(note.replace(str(file), name).replace(folder, "") for note in ledger.notes)
    return replace(ledger, name=name, notes=notes)


def _ledger(file: Path, companions: Companions, needs: Needs) -> Ledger:
    if file_type(_first_bytes(file)) is FileType.ARCHIVE:
        from binheft.ledger.archives import batched_ledger

        if ledger := batched_ledger(file, companions, needs):
            return ledger
    return read_ledger(file, companions, needs)


def _first_bytes(path: Path) -> bytes:
    """Empty for what is not a readable file: whoever opens it next says why."""
    try:
        if not path.is_file():
            return b""
        with path.open("rb") as file:
            return file.read(HEAD_SIZE)
    except OSError:
        return b""
