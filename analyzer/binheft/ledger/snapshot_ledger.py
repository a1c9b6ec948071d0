"""A ledger as the columns of a snapshot."""

from enum import IntEnum

import numpy as np

from binheft.ledger.combine import LABELS, rows_with_equal_owners
from binheft.ledger.snapshot_file import ColumnReader, ColumnWriter, Json, field, items
from binheft.ledger.snapshot_records import member_named, read_fields, write_fields
from binheft.model.arrays import Ints, ints, sum_by
from binheft.model.image import Kind
from binheft.model.ledger import Aliases, Labels, Ledger
from binheft.model.owners import Role
from binheft.model.sections import Class

# Any other field of a Ledger is a plain record.
_NOT_RECORDS = ("name", "file", "vm", "classes", "kinds", "inferred", "labels", "aliases")
_TEXTS_OF_OWNERS = ("scopes", "members")


def write_ledger(ledger: Ledger, columns: ColumnWriter) -> Json:
    group, first = rows_with_equal_owners(ledger)
    labels: Json = {}
    for view, label in sorted(ledger.labels.items()):
        codes, aliased = label.codes[first], ledger.aliases.symbol if view == "symbol" else ints()
        used = np.zeros(len(label.names), bool)
        used[codes] = used[aliased] = True
        rank = np.cumsum(used) - 1
        labels[view] = _write_owners(label.owners(np.flatnonzero(used)), rank[codes], columns)
        if view == "symbol":
            names = columns.names(ledger.aliases.names)
            aliases = {"symbol": columns.integers(rank[aliased]), "names": names}
    return write_fields(ledger, {}, besides=_NOT_RECORDS) | {
        "file": columns.integers(sum_by(group, ledger.file, len(first))),
        "vm": columns.integers(sum_by(group, ledger.vm, len(first))),
        "class": _write_words(ledger.classes[first], Class, columns),
        "kind": _write_words(ledger.kinds[first], Kind, columns),
        "inferred": columns.integers(ints(ledger.inferred[first])),
        "labels": labels,
        "aliases": aliases,
    }


def read_ledger(record: Json, columns: ColumnReader) -> Ledger:
    """It has no name: that is its binary's path."""
    file = columns.integers(field(record, "file", dict))
    rows = len(file)
    stored = field(record, "labels", dict)
    labels = {
        view: read_labels(field(stored, view, dict), rows, columns)
        for view in dict.fromkeys([*LABELS, *stored])
    }
    aliases = field(record, "aliases", dict)
    aliased = columns.integers(field(aliases, "symbol", dict), below=len(labels["symbol"].names))
    return Ledger(
        name="",
        file=file,
        vm=columns.integers(field(record, "vm", dict), rows),
        classes=_read_words(field(record, "class", dict), rows, Class, columns),
        kinds=_read_words(field(record, "kind", dict), rows, Kind, columns),
        inferred=columns.integers(field(record, "inferred", dict), rows, below=2).astype(bool),
        labels=labels,
        aliases=Aliases(aliased, columns.names(field(aliases, "names", dict), len(aliased))),
        **read_fields(Ledger, record, {}, besides=_NOT_RECORDS),
    )


def read_labels(record: Json, rows: int, columns: ColumnReader) -> Labels:
    names = columns.names(field(record, "names", dict))
    count = len(names)
    present = {key: field(record, key, dict) for key, place in record.items() if place is not None}
    return Labels(
        columns.integers(field(record, "codes", dict), rows, below=count),
        names,
        **{key: columns.names(present[key], count) for key in _TEXTS_OF_OWNERS if key in present},
        ordinals=columns.integers(present["ordinals"], count) if "ordinals" in present else None,
        roles=_read_words(present["roles"], count, Role, columns) if "roles" in present else None,
    )


def _write_owners(owners: Labels, codes: Ints, columns: ColumnWriter) -> Json:
    record = {"codes": columns.integers(codes), "names": columns.names(owners.names)}
    for key in _TEXTS_OF_OWNERS:
        if (texts := getattr(owners, key)) is not None:
            record[key] = columns.names(texts)
    if owners.ordinals is not None:
        record["ordinals"] = columns.integers(owners.ordinals)
    if owners.roles is not None:
        record["roles"] = _write_words(owners.roles, Role, columns)
    return record


def _write_words(values: Ints, words: type[IntEnum], columns: ColumnWriter) -> Json:
    """Members are stored by name, so that the enum is free to change its numbers."""
    numbers = np.flatnonzero(np.bincount(values)).tolist()
    used = sorted(map(words, numbers), key=lambda member: member.name)
    code = np.zeros(max(words) + 1, np.int8)
    code[ints(used)] = np.arange(len(used))
    return {
        "words": [member.name.lower() for member in used],
        "codes": columns.integers(code[values]),
    }


def _read_words(record: Json, rows: int, words: type[IntEnum], columns: ColumnReader) -> Ints:
    members = [member_named(words, word) for word in items(record, "words", str)]
    return ints(members)[columns.integers(field(record, "codes", dict), rows, below=len(members))]
