"""Writing and reading snapshots."""

from dataclasses import replace
from functools import partial
from itertools import compress
from pathlib import Path

from binheft.files import map_file, write_atomically
from binheft.formats.binary import having_slice, reading, same_architecture
from binheft.ledger.combine import only_slice
from binheft.ledger.snapshot_file import (
    ColumnReader,
    ColumnWriter,
    Json,
    damaged,
    field,
)
from binheft.ledger.snapshot_ledger import read_labels, read_ledger, write_ledger
from binheft.ledger.snapshot_records import Codecs, read_fields, write_fields
from binheft.ledger.snapshot_version1 import from_version_1
from binheft.model.arrays import combined_codes, ints
from binheft.model.delivery import Omission, Skipped
from binheft.model.ledger import Ledger
from binheft.model.names import Names
from binheft.model.snapshot import Artifact, Binary, Snapshot, Strings


def write_snapshot(snapshot: Snapshot, path: Path) -> int:
    """Returns the size of the file."""
    columns = ColumnWriter()
    codecs: Codecs = {
        Names: columns.names,
        Strings: partial(_write_strings, columns=columns),
        Ledger: partial(write_ledger, columns=columns),
    }
    with reading(path):
        content = columns.finish(write_fields(snapshot, codecs))
    write_atomically(path, content)
    return len(content)


def read_snapshot(path: Path, arch: str | None = None) -> Snapshot:
    with reading(path):
        columns = ColumnReader(map_file(path))
        codecs: Codecs = {
            Names: columns.names,
            Strings: partial(_read_strings, columns=columns),
            Ledger: partial(read_ledger, columns=columns),
        }
        snapshot = Snapshot(**read_fields(Snapshot, columns.index, codecs))
        artifacts = list(map(_with_names, snapshot.artifacts))
        if columns.version == 1:
            artifacts = list(map(from_version_1, artifacts))
        if arch:
            artifacts = [_of_architecture(artifact, arch) for artifact in artifacts]
        return replace(snapshot, artifacts=tuple(artifacts))


def _with_names(artifact: Artifact) -> Artifact:
    if not artifact.binaries and not artifact.download:
        raise damaged(f"{artifact.path} has no binary")
    binaries = (
        replace(own, ledger=replace(own.ledger, name=own.member or artifact.path))
        for own in artifact.binaries
    )
    return replace(artifact, binaries=tuple(binaries))


def _of_architecture(artifact: Artifact, arch: str) -> Artifact:
    held = artifact.binaries
    kept = list(compress(held, having_slice(arch, [own.ledger.architectures for own in held])))
    others = [Skipped(own.member, Omission.OTHER_ARCHITECTURE) for own in held if own not in kept]
    binaries = [
        Binary(
            binary.member,
            only_slice(binary.ledger, arch),
            tuple(own for own in binary.inventories if same_architecture(own.architecture, arch)),
        )
        for binary in kept
    ]
    return replace(artifact, binaries=tuple(binaries), skipped=(*artifact.skipped, *others))


def _write_strings(strings: Strings, columns: ColumnWriter) -> Json:
    return {
        "text": columns.names(strings.text),
        "size": columns.integers(strings.size),
        "section": _write_repeated(strings.section, columns),
        "owner": _write_repeated(strings.owner, columns),
        "doc": columns.integers(ints(strings.is_doc)),
    }


def _read_strings(record: Json, columns: ColumnReader) -> Strings:
    text = columns.names(field(record, "text", dict))
    section, owner = (
        read_labels(field(record, key, dict), len(text), columns) for key in ("section", "owner")
    )
    return Strings(
        text,
        columns.integers(field(record, "size", dict), len(text)),
        section.names.take(section.codes),
        # Older snapshots have our own labels here, in brackets.
        owner.names.only(~owner.names.startswith(b"[")).take(owner.codes),
        columns.integers(field(record, "doc", dict), len(text), below=2).astype(bool),
    )


def _write_repeated(names: Names, columns: ColumnWriter) -> Json:
    place, first = combined_codes([names.starts, names.lengths])
    codes, each_once = names.take(first).unique()
    return {"codes": columns.integers(codes[place]), "names": columns.names(each_once)}
