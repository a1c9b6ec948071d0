"""A ledger as the columns of a snapshot."""

from enum import IntEnum

import numpy as np

from binheft.ledger.snapshot_file import (
    ColumnReader,
    ColumnWriter,
    Json,
    damaged,
    field,
    items,
    optional,
)
from binheft.model.arrays import Ints, distinct, factorize, ints, joined, sum_by
from binheft.model.image import Kind
from binheft.model.ledger import Aliases, Labels, Ledger
from binheft.model.sections import Class

_REQUIRED_LABELS = ("section", "segment", "member", "slice", "symbol", "unit", "library")


def write_ledger(ledger: Ledger, columns: ColumnWriter) -> Json:
    group, first = _rows_with_equal_owners(ledger)
    labels: Json = {}
    for view, label in sorted(ledger.labels.items()):
        aliased = ledger.aliases.symbol if view == "symbol" else ints()
        used = distinct(joined([label.codes[first], aliased]))
        labels[view] = {
            "codes": columns.integers(ints(np.searchsorted(used, label.codes[first]))),
            "names": columns.names(label.names.take(used)),
        }
        if label.scopes is not None:
            labels[view]["scopes"] = columns.names(label.scopes.take(used))
        if view == "symbol":
            aliases = {
                "symbol": columns.integers(ints(np.searchsorted(used, aliased))),
                "names": columns.names(ledger.aliases.names),
            }
    return {
        "format": ledger.format,
        "architecture": ledger.architecture,
        "compiler": ledger.compiler,
        "explained": ledger.explained,
        "sources": list(ledger.sources),
        "notes": list(ledger.notes),
        "file": columns.integers(sum_by(group, ledger.file, len(first))),
        "vm": columns.integers(sum_by(group, ledger.vm, len(first))),
        "class": _write_words(ledger.classes[first], Class, columns),
        "kind": _write_words(ledger.kinds[first], Kind, columns),
        "inferred": columns.integers(ints(ledger.inferred[first])),
        "labels": labels,
        "aliases": aliases,
    }


def read_ledger(record: Json, name: str, columns: ColumnReader) -> Ledger:
    file = columns.integers(field(record, "file", dict))
    rows = len(file)
    stored = field(record, "labels", dict)
    labels = {
        view: read_labels(field(stored, view, dict), rows, columns) for view in _REQUIRED_LABELS
    }
    aliases = field(record, "aliases", dict)
    aliased = columns.integers(field(aliases, "symbol", dict), below=len(labels["symbol"].names))
    explained = optional(record, "explained", float)
    if explained is not None and not 0 <= explained <= 1:
        raise damaged("'explained' is not a share")
    return Ledger(
        name=name,
        format=field(record, "format", str),
        architecture=field(record, "architecture", str),
        compiler=field(record, "compiler", str),
        file=file,
        vm=columns.integers(field(record, "vm", dict), rows),
        classes=_read_words(field(record, "class", dict), rows, Class, columns),
        kinds=_read_words(field(record, "kind", dict), rows, Kind, columns),
        inferred=columns.integers(field(record, "inferred", dict), rows, below=2).astype(bool),
        labels=labels,
        aliases=Aliases(aliased, columns.names(field(aliases, "names", dict), len(aliased))),
        explained=explained,
        sources=tuple(items(record, "sources", str)),
        notes=tuple(items(record, "notes", str)),
    )


def _rows_with_equal_owners(ledger: Ledger) -> tuple[Ints, Ints]:
    """A group for each row, and each group's first row. No view can tell such rows apart."""
    first = group = ints(ledger.inferred)
    codes = [label.codes for _, label in sorted(ledger.labels.items())]
    for column in (ledger.classes, ledger.kinds, *codes):
        group, first = factorize(group * (int(column.max(initial=0)) + 1) + ints(column))
    # In the order of the file, neighbours are alike and no enum's numbering shows.
    order = np.argsort(first)
    rank = np.empty_like(order)
    rank[order] = np.arange(len(order))
    return rank[group], first[order]


def _write_words(values: Ints, words: type[IntEnum], columns: ColumnWriter) -> Json:
    """Members are stored by name, so that the enum is free to change its numbers."""
    used = sorted(map(words, distinct(values).tolist()), key=lambda member: member.name)
    code = np.zeros(max(words) + 1, np.int64)
    code[ints(used)] = np.arange(len(used))
    return {
        "words": [member.name.lower() for member in used],
        "codes": columns.integers(code[values]),
    }


def _read_words(record: Json, rows: int, words: type[IntEnum], columns: ColumnReader) -> Ints:
    known = {member.name.lower(): int(member) for member in words}
    stored = items(record, "words", str)
    if unknown := [word for word in stored if word not in known]:
        raise damaged(f"'{unknown[0]}' is no {words.__name__.lower()} that this binheft knows")
    codes = columns.integers(field(record, "codes", dict), rows, below=len(stored))
    return ints([known[word] for word in stored])[codes]


def read_labels(record: Json, rows: int, columns: ColumnReader) -> Labels:
    names = columns.names(field(record, "names", dict))
    scopes = optional(record, "scopes", dict)
    return Labels(
        columns.integers(field(record, "codes", dict), rows, below=len(names)),
        names,
        None if scopes is None else columns.names(scopes, len(names)),
    )
