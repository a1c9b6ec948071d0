"""Writing and reading snapshots."""

from dataclasses import replace
from pathlib import Path

from binheft.files import map_file, write_atomically
from binheft.formats.binary import no_such_slice, reading, same_architecture
from binheft.ledger.combine import only_slice
from binheft.ledger.snapshot_file import (
    ColumnReader,
    ColumnWriter,
    Json,
    damaged,
    field,
    items,
    optional,
)
from binheft.ledger.snapshot_ledger import read_labels, read_ledger, write_ledger
from binheft.ledger.snapshot_records import read_fields, write_fields
from binheft.ledger.snapshot_version1 import from_version_1
from binheft.model.arrays import ints
from binheft.model.delivery import Omission, Skipped
from binheft.model.names import Names
from binheft.model.snapshot import Artifact, Binary, Interval, Inventory, Snapshot, Strings

# The other fields of each are plain records.
_OF_ARTIFACT = ("binaries", "memory")
_OF_INVENTORY = ("exports", "imports", "initializers", "strings", "fragments", "marks", "pieces")


def write_snapshot(snapshot: Snapshot, path: Path) -> int:
    """Returns the size of the file."""
    columns = ColumnWriter()
    index = {
        "artifacts": [_write_artifact(artifact, columns) for artifact in snapshot.artifacts],
        "commands": {line: _write_memory(memory) for line, memory in snapshot.commands.items()},
        "folder": snapshot.folder,
    }
    with reading(path):
        content = columns.finish(index)
    write_atomically(path, content)
    return len(content)


def read_snapshot(path: Path, arch: str | None = None) -> Snapshot:
    with reading(path):
        columns = ColumnReader(map_file(path))
        artifacts = [
            _read_artifact(record, columns) for record in items(columns.index, "artifacts", dict)
        ]
        if columns.version == 1:
            artifacts = list(map(from_version_1, artifacts))
        if arch:
            artifacts = [_of_architecture(artifact, arch) for artifact in artifacts]
        commands = field(columns.index, "commands", dict)
        memory = {line: _read_memory(field(commands, line, dict)) for line in commands}
        folder = field(columns.index, "folder", str) if columns.version > 1 else ""
        return Snapshot(tuple(artifacts), memory, folder)


def _of_architecture(artifact: Artifact, arch: str) -> Artifact:
    held = {own: own.ledger.architectures for own in artifact.binaries}
    kept = [own for own in held if any(same_architecture(name, arch) for name in held[own])]
    if held and not kept:
        raise no_such_slice(arch, (name for names in held.values() for name in names))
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


def _write_artifact(artifact: Artifact, columns: ColumnWriter) -> Json:
    return write_fields(artifact, besides=_OF_ARTIFACT) | {
        "memory": _write_memory(artifact.memory),
        "binaries": [
            {
                "member": binary.member,
                "ledger": write_ledger(binary.ledger, columns),
                "inventories": [_write_inventory(own, columns) for own in binary.inventories],
            }
            for binary in artifact.binaries
        ],
    }


def _read_artifact(record: Json, columns: ColumnReader) -> Artifact:
    fields = read_fields(Artifact, record, besides=_OF_ARTIFACT)
    binaries = []
    for binary in items(record, "binaries", dict):
        member = field(binary, "member", str)
        ledger = read_ledger(field(binary, "ledger", dict), member or fields["path"], columns)
        inventories = [_read_inventory(own, columns) for own in items(binary, "inventories", dict)]
        binaries.append(Binary(member, ledger, tuple(inventories)))
    if not binaries and not fields.get("download"):
        raise damaged(f"{fields['path']} has no binary")
    memory = _read_memory(field(record, "memory", dict))
    return Artifact(binaries=tuple(binaries), memory=memory, **fields)


def _write_inventory(inventory: Inventory, columns: ColumnWriter) -> Json:
    initializers = inventory.initializers
    return write_fields(inventory, besides=_OF_INVENTORY) | {
        "exports": columns.names(inventory.exports),
        "imports": columns.names(inventory.imports),
        "marks": columns.names(inventory.marks),
        "initializers": None if initializers is None else columns.names(initializers),
        "strings": _write_strings(inventory.strings, columns),
        "fragments": _write_strings(inventory.fragments, columns),
        "pieces": inventory.pieces and _write_strings(inventory.pieces, columns),
    }


def _read_inventory(record: Json, columns: ColumnReader) -> Inventory:
    initializers, marks = optional(record, "initializers", dict), optional(record, "marks", dict)
    pieces = optional(record, "pieces", dict)
    return Inventory(
        exports=columns.names(field(record, "exports", dict)),
        imports=columns.names(field(record, "imports", dict)),
        initializers=None if initializers is None else columns.names(initializers),
        strings=_read_strings(field(record, "strings", dict), columns),
        fragments=_read_strings(field(record, "fragments", dict), columns),
        marks=Names.of() if marks is None else columns.names(marks),
        pieces=None if pieces is None else _read_strings(pieces, columns),
        **read_fields(Inventory, record, besides=_OF_INVENTORY),
    )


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
    codes, each_once = names.unique()
    return {"codes": columns.integers(codes), "names": columns.names(each_once)}


def _write_memory(memory: dict[str, Interval]) -> Json:
    return {
        metric: {"median": figure.median, "low": figure.low, "high": figure.high}
        for metric, figure in memory.items()
    }


def _read_memory(record: Json) -> dict[str, Interval]:
    memory = {
        metric: Interval(*(field(figure, key, int) for key in ("median", "low", "high")))
        for metric, figure in record.items()
    }
    if any(abs(value) >= 2**62 for figure in memory.values() for value in figure):
        raise damaged("a memory figure is impossible")
    return memory
