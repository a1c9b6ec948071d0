"""Several ledgers as one, such as the slices of a fat file or a package's binaries; and back."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from functools import reduce
from operator import or_

import numpy as np

from binheft.formats.binary import having_slice, same_architecture
from binheft.ledger.groupings import ELSEWHERE, labels_of
from binheft.model.arrays import (
    Ints,
    combined_codes,
    factorize,
    filled,
    ints,
    joined,
    narrowed,
    offsets_of,
    sum_by,
)
from binheft.model.delivery import Delivery
from binheft.model.image import Kind
from binheft.model.ledger import Aliases, Labels, Ledger
from binheft.model.names import Names
from binheft.model.owners import Role
from binheft.model.platforms import Architecture, Format
from binheft.model.sections import Class
from binheft.model.size import CAUSE_LABELS

LABELS = ("section", "segment", "member", "slice", "symbol", "unit", "library")
"""Those of every ledger that was read in full."""
_ROWS_FOR_THREADS = 1 << 20
_FEW_NAMES = 2 << 20


def combined(ledgers: Sequence[Ledger], name: str) -> Ledger:
    """The rows of each in turn, with the labels that all have or have a stand-in for."""
    shared = set.intersection(*(set(ledger.labels) for ledger in ledgers))
    shared |= {*ELSEWHERE, *(CAUSE_LABELS if {"symbol", "unit"} <= shared else ())}
    views = list(_each_once(view for own in ledgers for view in own.labels if view in shared))
    needed = [ledger.needed for ledger in ledgers if ledger.needed is not None]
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
        ", ".join(_each_once(name for own in ledgers for name in own.architectures)),
        "; ".join(_each_once(ledger.compiler for ledger in ledgers)),
        joined([ledger.file for ledger in ledgers]),
        joined([ledger.vm for ledger in ledgers]),
        joined([ledger.classes for ledger in ledgers]),
        joined([ledger.kinds for ledger in ledgers]),
        np.concatenate([ledger.inferred for ledger in ledgers]),
        _joined_labels(ledgers, views),
        aliases,
        _each_once(source for ledger in ledgers for source in ledger.sources),
        _each_once(note for ledger in ledgers for note in ledger.notes),
        delivery=Delivery.of_all([ledger.delivery for ledger in ledgers]),
        lacks=reduce(or_, (ledger.lacks for ledger in ledgers)),
        firmware=ledgers[0].firmware if len(ledgers) == 1 else None,
        needed=_each_once(name for own in needed for name in own) if needed else None,
        load_alignment=min(filter(None, (own.load_alignment for own in ledgers)), default=0),
        account=min(ledger.account for ledger in ledgers),
        revision=min(ledger.revision for ledger in ledgers),
        open_ended=_each_once(name for ledger in ledgers for name in ledger.open_ended),
    )


def _joined_labels(ledgers: Sequence[Ledger], views: Sequence[str]) -> dict[str, Labels]:
    parts = [[labels_of(ledger, view) for ledger in ledgers] for view in views]
    if sum(len(ledger.file) for ledger in ledgers) < _ROWS_FOR_THREADS:
        return dict(zip(views, map(Labels.concat, parts), strict=True))
    from concurrent.futures import ThreadPoolExecutor

    # numpy lets other threads run while it copies.
    with ThreadPoolExecutor() as pool:
        return dict(zip(views, pool.map(Labels.concat, parts), strict=True))


def empty_ledger(name: str) -> Ledger:
    """Of a package that holds no binary."""
    labels = {view: Labels(ints(), Names.of()) for view in (*LABELS, "binary")}
    return Ledger(
        name, Format.ARCHIVE, Architecture.UNKNOWN, "", labels=labels, delivery=Delivery({})
    )


def listing(like: Ledger, names: Sequence[str], sizes: Ints, role: Role) -> Ledger:
    """A row for each of some things that are no part of a binary, so named in every view."""
    count = len(names)
    labels = Labels(np.arange(count), Names.of(names), roles=filled(count, role))
    return replace(
        like,
        file=sizes,
        vm=sizes,
        classes=filled(count, Class.OTHER),
        kinds=filled(count, Kind.STRUCTURE),
        inferred=np.zeros(count, bool),
        labels=dict.fromkeys(like.labels, labels),
        aliases=Aliases(),
    )


def only_slice(ledger: Ledger, arch: str) -> Ledger:
    slices = ledger.labels["slice"]
    names = slices.names.texts()
    having_slice(arch, [ledger.architectures])
    chosen = np.array([same_architecture(name, arch) for name in names], bool)
    if chosen.all():
        return ledger
    ledger, name = ledger.take(chosen[slices.codes]), names[int(chosen.argmax())]
    stripped = (ledger.delivery.stripped or {}).get(name)
    return replace(
        ledger,
        architecture=name,
        delivery=replace(ledger.delivery, stripped=None if stripped is None else {name: stripped}),
    )


def only_asked(ledger: Ledger, views: Collection[str]) -> Ledger:
    """Without the labels that nothing but their own view reads. They are slow to join."""
    unasked = {"segment", "member"}.difference(views)
    return replace(ledger, labels={v: own for v, own in ledger.labels.items() if v not in unasked})


def condensed(ledger: Ledger) -> Ledger:
    """The same in less memory: the owners that are used, and a row for each set of them."""
    aliases, labels = ledger.aliases, {}
    for view, own in ledger.labels.items():
        used = own.used(aliases.symbol if view == "symbol" else None)
        owners, code = own.owners(used), np.zeros(len(own.names), np.int32)
        code[used] = owners.codes
        # Finding the copies of a symbol takes more time than a few of them take memory.
        if view != "symbol" or owners.names.lengths.sum() > _FEW_NAMES:
            code[used], first = _equal_owners(owners)
            owners = owners.owners(first)
        labels[view] = replace(owners, codes=code.take(own.codes), names=owners.names.packed())
        if view == "symbol":
            aliases = Aliases(code[aliases.symbol], aliases.names.packed())
    ledger = replace(ledger, labels=labels, aliases=aliases)
    group, first = rows_with_equal_owners(ledger)
    file, vm = (narrowed(sum_by(group, sizes, len(first))) for sizes in (ledger.file, ledger.vm))
    return replace(ledger.take(first), file=file, vm=vm)


def _equal_owners(owners: Labels) -> tuple[Ints, Ints]:
    # Scopes and members are few, and each is in their blob once, so its place tells it.
    homes = [(own.starts + 1) * (own.lengths > 0) for own in (owners.scopes, owners.members) if own]
    numbers = [column for column in (owners.ordinals, owners.roles) if column is not None]
    return combined_codes([factorize(owners.names.hashes())[0], *homes, *numbers])


def rows_with_equal_owners(ledger: Ledger) -> tuple[Ints, Ints]:
    """A group for each row, and each group's first row. No view can tell such rows apart."""
    inferred = ledger.inferred.view(np.int8)
    # Several labels may go by one column, as those of a section do.
    codes = {id(label.codes): label.codes for _, label in sorted(ledger.labels.items())}
    group, first = combined_codes([*codes.values(), ledger.classes, ledger.kinds, inferred])
    # In the order of the file, neighbours are alike and no enum's numbering shows.
    is_first = np.zeros(len(group), bool)
    is_first[first] = True
    return (np.cumsum(is_first) - 1)[first][group], np.flatnonzero(is_first)


def _each_once(texts: Iterable[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(filter(None, texts)))
