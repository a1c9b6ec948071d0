"""Making two ledgers comparable, when a snapshot's was cut by older rules than the other.

Those rules gave some bytes other owners and classes, and the file is no longer there to read
again. So whatever has not changed in size takes the newer account on both sides, and what has
changed takes the older classes.
"""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from binheft.formats.cuda import GPU_SECTIONS
from binheft.formats.cuda_names import without_build_ids
from binheft.ledger.combine import combined
from binheft.ledger.comparison import with_names_of
from binheft.ledger.download import paired_downloads
from binheft.ledger.layers import SYMBOL_KINDS
from binheft.model.arrays import Bools, Hashes, Ints, among, factorize, filled, sum_by
from binheft.model.ledger import ACCOUNT, Labels, Ledger
from binheft.model.names import combined_hashes
from binheft.model.platforms import Architecture, Format
from binheft.model.sections import Class

_NOT_OPENED_BEFORE = re.compile(
    r"\.(apks|xapk|[du]?deb|conda|tar(\.\w+)?|t[gbx]z2?|tzst)/|\.fatbin$", re.IGNORECASE
)


def comparable(before: Ledger, after: Ledger) -> tuple[Ledger, Ledger, list[str]]:
    """Both, less the differences that no change made; and what could not be compared."""
    notes: list[str] = []
    if before.delivery.gpu or after.delivery.gpu:
        before, after = without_build_ids(before), without_build_ids(after)
    if _is_older(before, after):
        before, after, notes = _in_one_account(before, after)
    elif _is_older(after, before):
        after, before, notes = _in_one_account(after, before)
    if before.delivery.download and after.delivery.download:
        old, new = paired_downloads(before.delivery.download, after.delivery.download)
        before = replace(before, delivery=replace(before.delivery, download=old))
        after = replace(after, delivery=replace(after.delivery, download=new))
    return before, after, notes


def _is_older(ledger: Ledger, other: Ledger) -> bool:
    """Whether it was cut by earlier rules, of those that bear on it."""
    families = (Architecture(name).family for name in ledger.architectures)
    revised = Format.PE in ledger.format.split(", ") or Architecture.ARM64 in families
    revised |= "inlined" in ledger.labels
    return ledger.account < other.account or (revised and ledger.revision < other.revision)


class _Groups:
    """The rows of an older and a newer ledger, joined by some views."""

    def __init__(self, old: Ledger, new: Ledger, views: Sequence[str]) -> None:
        codes, first = factorize(np.append(_keys(old, views), _keys(new, views)))
        self.old, self.new = np.split(codes, [len(old.file)])
        self.count = len(first)
        self.equal: Bools = np.equal(*self.sums(old.file, new.file))
        self.equal &= np.equal(*self.sums(old.vm, new.vm))

    def sums(self, old: Ints, new: Ints) -> tuple[Ints, Ints]:
        return sum_by(self.old, old, self.count), sum_by(self.new, new, self.count)

    def holding(self, old: Bools | bool = False, new: Bools | bool = False) -> Bools:
        """The groups that have any of these rows."""
        found = np.zeros(self.count, bool)
        found[self.old[old]] = found[self.new[new]] = True
        return found


def _keys(ledger: Ledger, views: Sequence[str]) -> Hashes:
    labels = (ledger.labels[view] for view in views)
    return combined_hashes(*(own.names.hashes()[own.codes] for own in labels))


def _in_one_account(old: Ledger, new: Ledger) -> tuple[Ledger, Ledger, list[str]]:
    place = [view for view in ("binary", "slice") if view in old.labels and view in new.labels]
    files, sections = _Groups(old, new, place), _Groups(old, new, [*place, "section"])
    owners = _Groups(old, new, [*place, "section", "symbol"]) if "symbol" in new.labels else None
    moved = _moved_symbols(old, new, owners) if owners else np.zeros(len(old.file), bool)
    same_section = sections.equal & ~sections.holding(old=moved)
    old_same, new_same = same_section[sections.old], same_section[sections.new]
    if owners:
        was, now = (~rows for rows in _of_edited_symbols(old, new, owners, ~old_same, ~new_same))
        rest_same = np.equal(*sections.sums(old.file * was, new.file * now))
        rest_same &= np.equal(*sections.sums(old.vm * was, new.vm * now))
        old_same, new_same = rest_same[sections.old] & was, rest_same[sections.new] & now
    # The rows that are no sections of the file, such as padding, may have been cut anew.
    declared = _named(old, "section") & ~old_same
    same_file = files.equal & ~files.holding(old=declared)
    unseen = _unseen(old, new, files)
    old_same |= same_file[files.old]
    new_same |= same_file[files.new] | unseen
    notes = [
        f"{old.name} was written by an earlier binheft, which did not open {name}, so that is "
        "not compared."
        for name in _names(new, "binary", unseen)
    ]
    if old_same.all() and new_same.all():
        delivery = replace(new.delivery, download=None, skipped=old.delivery.skipped)
        delivery = old.delivery if old.account == ACCOUNT else delivery
        return replace(new, name=old.name, delivery=delivery), new, notes

    changed = _names(new, "section", ~new_same) or _names(old, "section", ~old_same)
    if old.account < ACCOUNT:
        new = _in_older_terms(old, new, sections, ~new_same)
        old = replace(old, delivery=replace(old.delivery, gpu=new.delivery.gpu))
    if owners:
        old_same |= owners.equal[owners.old]
        new_same |= owners.equal[owners.new]
    # Both kinds of row must call a source file by one name.
    parts = combined([with_names_of(old, new).take(~old_same), new.take(new_same)], old.name)
    rows = {column: getattr(parts, column) for column in ("file", "vm", "classes", "kinds")}
    views = [view for view in parts.labels if view in old.labels or view == "gpu"]
    old = replace(
        old,
        **rows,
        inferred=parts.inferred,
        labels={view: parts.labels[view] for view in views},
        aliases=parts.aliases,
    )
    more = f" and {len(changed) - 3} more" if len(changed) > 3 else ""
    notes.append(
        f"{old.name} was written by an earlier binheft, which named some bytes differently. In "
        f"what has changed since ({', '.join(changed[:3])}{more}), a small row may only have "
        "moved to another name. A new snapshot ends that."
    )
    return old, new, notes


def _moved_symbols(old: Ledger, new: Ledger, owners: _Groups) -> Bools:
    """The older rows of symbols that have changed, even if their section has kept its size."""
    own = [among(side.kinds, SYMBOL_KINDS) & _named(side, "symbol") for side in (old, new)]
    was, now = owners.sums(old.vm * own[0], new.vm * own[1])
    # The newer rules put a bound on an inferred size, and may pick another of a symbol's names.
    differs = np.where(owners.holding(old=old.inferred, new=new.inferred), now > was, now != was)
    labels = old.labels["symbol"]
    is_alias = among(labels.names.hashes(), new.aliases.names.hashes())[labels.codes]
    return own[0] & differs[owners.old] & ~is_alias & ~_in_gpu_section(old)


def _of_edited_symbols(
    old: Ledger, new: Ledger, owners: _Groups, old_changed: Bools, new_changed: Bools
) -> list[Bools]:
    """Each side's rows of the symbols that differ in a changed section, wherever they are.

    A table keeps its size when one function's entry takes the place of another's.
    """
    sides = ((old, old_changed, owners.old), (new, new_changed, owners.new))
    names = [_keys(side, ["symbol"]) for side, _, _ in sides]
    edited = [
        own[changed & ~owners.equal[group] & among(side.kinds, SYMBOL_KINDS)]
        for own, (side, changed, group) in zip(names, sides, strict=True)
    ]
    return [among(own, np.concatenate(edited)) for own in names]


def _in_older_terms(old: Ledger, new: Ledger, sections: _Groups, changed: Bools) -> Ledger:
    """Where a section has changed, it has one class, and has owners only if it had before."""
    a_row = filled(sections.count, -1)
    by_size = np.argsort(np.maximum(old.file, old.vm))
    a_row[sections.old[by_size]] = by_size
    earlier = a_row[sections.new]
    changed = changed & (earlier >= 0)
    if not changed.any():
        return new
    of_one_class = ~sections.holding(old=old.classes != old.classes[a_row[sections.old]])
    reclassed = changed & of_one_class[sections.new]
    # The file's copy of a PE's .data stops short by the same rule in both.
    reclassed &= (old.classes[earlier] != Class.DATA) | (new.classes != Class.BSS)
    labels, delivery = dict(new.labels), new.delivery
    if "symbol" in labels:
        was_named = sections.holding(old=_named(old, "symbol") & ~_in_gpu_section(old))
        folded = changed & ~was_named[sections.new]
        both = Labels.concat([labels["symbol"], old.labels["symbol"]])
        rows = np.arange(len(earlier))
        labels["symbol"] = both.take(np.where(folded, len(rows) + earlier, rows))
    if (changed & _in_gpu_section(new)).any():
        labels.pop("gpu", None)
        delivery = replace(delivery, gpu=())
    classes = np.where(reclassed, old.classes[earlier], new.classes)
    return replace(new, classes=classes, labels=labels, delivery=delivery)


def _unseen(old: Ledger, new: Ledger, files: _Groups) -> Bools:
    """The newer rows of the binaries in a package that the older rules did not find."""
    if old.account == ACCOUNT or "binary" not in old.labels or "binary" not in new.labels:
        return np.zeros(len(new.file), bool)
    labels = new.labels["binary"]
    hidden = np.array(
        [bool(_NOT_OPENED_BEFORE.search(name)) for name in labels.names.texts()], bool
    )
    is_new = ~files.holding(old=np.ones(len(old.file), bool))
    unseen: Bools = hidden[labels.codes] & is_new[files.new]
    return unseen


def _in_gpu_section(ledger: Ledger) -> Bools:
    sections = ledger.labels["section"]
    return sections.names.equals(*GPU_SECTIONS)[sections.codes]


def _named(ledger: Ledger, view: str) -> Bools:
    return ledger.labels[view].named[ledger.labels[view].codes]


def _names(ledger: Ledger, view: str, rows: Bools) -> list[str]:
    if not rows.any():
        return []
    labels = ledger.labels[view].take(rows)
    return list(dict.fromkeys(labels.names.take(labels.used()).texts()))
