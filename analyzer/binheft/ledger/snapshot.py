"""Writing and reading snapshots."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from binheft.files import map_file, write_atomically
from binheft.formats.binary import same_architecture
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
from binheft.model.arrays import ints
from binheft.model.errors import BinheftError, MalformedError
from binheft.model.image import Kind
from binheft.model.names import Names
from binheft.model.sections import Class
from binheft.model.snapshot import Artifact, Binary, Interval, Inventory, Snapshot, Strings


def write_snapshot(snapshot: Snapshot, path: Path) -> int:
    """Returns the size of the file."""
    columns = ColumnWriter()
    index = {
        "artifacts": [_write_artifact(artifact, columns) for artifact in snapshot.artifacts],
        "commands": {line: _write_memory(memory) for line, memory in snapshot.commands.items()},
    }
    try:
        content = columns.finish(index)
    except MalformedError as error:
        raise BinheftError(f"{path}: {error}") from error
    write_atomically(path, content)
    return len(content)


def read_snapshot(path: Path, arch: str | None = None) -> Snapshot:
    try:
        columns = ColumnReader(map_file(path))
        artifacts = [
            _read_artifact(record, columns) for record in items(columns.index, "artifacts", dict)
        ]
        if arch:
            artifacts = [
                replace(own, binaries=tuple(_slice(binary, arch) for binary in own.binaries))
                for own in artifacts
            ]
        commands = field(columns.index, "commands", dict)
        memory = {line: _read_memory(field(commands, line, dict)) for line in commands}
        return Snapshot(tuple(artifacts), memory)
    except MalformedError as error:
        raise BinheftError(f"{path}: {error}") from error


def _slice(binary: Binary, arch: str) -> Binary:
    ledger, slices = binary.ledger, binary.ledger.labels["slice"]
    names = slices.names.texts()
    chosen = np.array([same_architecture(name, arch) for name in names], bool)
    if not chosen.any():
        raise MalformedError(f"has no {arch} slice; it holds {ledger.architecture}")
    if chosen.all():
        return binary
    ledger = ledger.take(chosen[slices.codes])
    read_only = ledger.vm * (ledger.classes == Class.RODATA)
    unnamed = int(read_only[ledger.kinds == Kind.UNNAMED].sum())
    explained = 1 - unnamed / max(1, int(read_only.sum()))
    ledger = replace(ledger, architecture=names[int(chosen.argmax())], explained=explained)
    kept = tuple(own for own in binary.inventories if same_architecture(own.architecture, arch))
    return replace(binary, ledger=ledger, inventories=kept)


def _write_artifact(artifact: Artifact, columns: ColumnWriter) -> Json:
    return {
        "path": artifact.path,
        "notes": list(artifact.notes),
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
    path = field(record, "path", str)
    binaries = []
    for binary in items(record, "binaries", dict):
        member = field(binary, "member", str)
        ledger = read_ledger(field(binary, "ledger", dict), member or path, columns)
        inventories = [_read_inventory(own, columns) for own in items(binary, "inventories", dict)]
        binaries.append(Binary(member, ledger, tuple(inventories)))
    if not binaries:
        raise damaged(f"{path} has no binary")
    memory = _read_memory(field(record, "memory", dict))
    return Artifact(path, tuple(binaries), tuple(items(record, "notes", str)), memory)


def _write_inventory(inventory: Inventory, columns: ColumnWriter) -> Json:
    initializers = inventory.initializers
    return {
        "architecture": inventory.architecture,
        "stripped": inventory.stripped,
        "opaque": inventory.opaque,
        "exports": columns.names(inventory.exports),
        "imports": columns.names(inventory.imports),
        "initializers": None if initializers is None else columns.names(initializers),
        "strings": _write_strings(inventory.strings, columns),
        "fragments": _write_strings(inventory.fragments, columns),
    }


def _read_inventory(record: Json, columns: ColumnReader) -> Inventory:
    initializers = optional(record, "initializers", dict)
    return Inventory(
        architecture=field(record, "architecture", str),
        stripped=field(record, "stripped", bool),
        opaque=field(record, "opaque", bool),
        exports=columns.names(field(record, "exports", dict)),
        imports=columns.names(field(record, "imports", dict)),
        initializers=None if initializers is None else columns.names(initializers),
        strings=_read_strings(field(record, "strings", dict), columns),
        fragments=_read_strings(field(record, "fragments", dict), columns),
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
        owner.names.take(owner.codes),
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
