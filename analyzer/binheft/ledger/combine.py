"""Several ledgers as one: the slices of a fat file, a package, or both sides of a comparison."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from binheft.model.arrays import NOWHERE, factorize, filled, ints, joined, offsets_of, sum_by
from binheft.model.image import Kind
from binheft.model.ledger import Aliases, Labels, Ledger
from binheft.model.names import Names
from binheft.model.sections import Class
from binheft.model.size import Query

_LABELS_OF_VIEW = {"namespace": "symbol", "family": "symbol", "directory": "unit"}


def combined(ledgers: Sequence[Ledger], name: str) -> Ledger:
    """The rows of each in turn, with the labels that all of them have."""
    views = [view for view in ledgers[0].labels if all(view in other.labels for other in ledgers)]
    aliases = Aliases()
    if "symbol" in views:
        bases = offsets_of(ints([len(ledger.labels["symbol"].names) for ledger in ledgers]))
        aliases = Aliases(
            joined([own.aliases.symbol + base for own, base in zip(ledgers, bases, strict=True)]),
            Names.concat([ledger.aliases.names.packed() for ledger in ledgers]),
        )
    return Ledger(
        name,
        ", ".join(_each_once(name for own in ledgers for name in own.format.split(", "))),
        ", ".join(_each_once(name for own in ledgers for name in own.architecture.split(", "))),
        "; ".join(_each_once(ledger.compiler for ledger in ledgers)),
        joined([ledger.file for ledger in ledgers]),
        joined([ledger.vm for ledger in ledgers]),
        joined([ledger.classes for ledger in ledgers]),
        joined([ledger.kinds for ledger in ledgers]),
        np.concatenate([ledger.inferred for ledger in ledgers]),
        {view: Labels.concat([ledger.labels[view] for ledger in ledgers]) for view in views},
        aliases,
        _explained(ledgers),
        _each_once(source for ledger in ledgers for source in ledger.sources),
        _each_once(note for ledger in ledgers for note in ledger.notes),
    )


def condensed(ledger: Ledger, query: Query) -> Ledger:
    """Only the labels that the query needs, and one row for all that it cannot tell apart."""
    needed = {_LABELS_OF_VIEW.get(view, view) for view in query.by}
    labels = {view: own for view, own in ledger.labels.items() if view in needed}
    keys = [(own.codes, len(own.names)) for own in labels.values()]
    keys += [(ledger.classes, len(Class))] * bool(query.only or "class" in needed)
    keys += [(ledger.kinds, len(Kind))] * ("kind" in needed)
    group, count = keys[0] if keys else (np.zeros(len(ledger.file), np.int8), 1)
    for codes, more in keys[1:]:
        group, firsts = factorize(ints(group) * more + codes)
        count = len(firsts)
    row = filled(count, NOWHERE)
    row[group] = np.arange(len(group))
    inferred = np.zeros(count, bool)
    inferred[group[ledger.inferred]] = True
    used = row >= 0
    return replace(
        replace(ledger, labels=labels).take(row[used]),
        file=sum_by(group, ledger.file, count)[used],
        vm=sum_by(group, ledger.vm, count)[used],
        inferred=inferred[used],
    )


def _each_once(texts: Iterable[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(filter(None, texts)))


def _explained(ledgers: Sequence[Ledger]) -> float | None:
    explained = total = 0.0
    for ledger in ledgers:
        if ledger.explained is None:
            return None
        read_only = ledger.totals()["rodata"]
        explained += ledger.explained * read_only
        total += read_only
    return explained / total if total else 1.0
